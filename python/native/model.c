/* An open model, and what its headers say. */
#include "native.h"

tl_model_options usual_model_options(void) {
    return (tl_model_options){sizeof(tl_model_options),
                              .progress = on_progress,
                              .progress_context = Py_None,
                              .on_warning = warn,
                              .credentials = wanted_credentials(),
                              .on_wait = warn_of_wait};
}

static bool read_path(PyObject *bytes, void *item, arena **Py_UNUSED(arena)) {
    return PyBytes_AsStringAndSize(bytes, item, NULL) == 0;
}

static PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"",    "hold_files",       "lenient", "components", "variant",
                            "key", "safetensors_only", "deltas",  "version",    NULL};
    PyObject *path = NULL;
    PyObject *deltas = NULL;
    int lenient = 0;
    int hold_files = 0;
    int components = 0;
    int safetensors_only = 0;
    tl_model_options options = usual_model_options();
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&|$pppzzpOk", names,
                                     PyUnicode_FSConverter, &path, &hold_files, &lenient,
                                     &components, &options.variant, &options.key, &safetensors_only,
                                     &deltas, &options.version))
        return NULL;
    options.lenient = lenient;
    options.hold_files = hold_files;
    options.components = components;
    options.safetensors_only = safetensors_only;
    arena *arena = NULL;
    if (deltas)
        options.deltas =
            read_array(deltas, sizeof(char *), read_path, &options.delta_count, &arena);
    const char *text = PyBytes_AsString(path);
    handle *self = PyErr_Occurred() ? NULL : create_handle(MODEL_TYPE, NULL);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (self)
        WITHOUT_GIL(status = tl_model_open(text, &options, &self->model, &error));
    free_arena(arena);
    Py_DECREF(path);
    return result_or_fail(status, &error, (PyObject *)self);
}

/* A component keeps the model that owns it. */
static void free_model(PyObject *self) {
    if (!((handle *)self)->kept)
        tl_model_close(pointer_of(self));
    free_handle(self);
}

static PyObject *path(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_DecodeFSDefault(tl_model_path(pointer_of(self)));
}

static PyObject *version(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromUnsignedLongLong(tl_model_version(pointer_of(self)));
}

static PyObject *name_at(void *model, size_t index) {
    return make_text(tl_model_tensor(model, index)->name);
}

static PyObject *names(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_list(tl_model_tensor_count(pointer_of(self)), name_at, pointer_of(self));
}

static PyObject *shard_at(void *model, size_t index) {
    return PyUnicode_DecodeFSDefault(tl_model_shard(model, index)->name);
}

static PyObject *shards(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_list(tl_model_shard_count(pointer_of(self)), shard_at, pointer_of(self));
}

static PyObject *component_at(void *self, size_t index) {
    handle *component = create_handle(MODEL_TYPE, self);
    if (component)
        component->model = (tl_model *)tl_model_component(pointer_of(self), index);
    return Py_BuildValue(
        "NN", PyUnicode_DecodeFSDefault(tl_model_component_name(pointer_of(self), index)),
        component);
}

static PyObject *components(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_list(tl_model_component_count(pointer_of(self)), component_at, self);
}

static PyObject *map_shard(PyObject *self, PyObject *number) {
    const tl_model *model = pointer_of(self);
    size_t index = PyLong_AsSize_t(number);
    tl_buffer *buffer = NULL;
    tl_error error;
    WITHOUT_GIL(tl_model_map_shard(model, index, &buffer, &error));
    return buffer ? Py_BuildValue("Nk", adopt_buffer(buffer),
                                  tl_header_data_offset(tl_model_shard(model, index)->header))
                  : fail(&error);
}

/* Returns NULL with no exception if there is no such tensor. */
static const tl_tensor_info *look_up(PyObject *self, PyObject *name) {
    tl_text text;
    return read_text(name, &text) ? tl_model_find(pointer_of(self), text) : NULL;
}

static PyObject *find(PyObject *self, PyObject *name) {
    return unless_raised(make_entry(look_up(self, name)));
}

static PyObject *holds_codes(PyObject *self, PyObject *name) {
    bool holds = tl_model_holds_codes(pointer_of(self), look_up(self, name));
    return unless_raised(PyBool_FromLong(holds));
}

static PyObject *holds_scale(PyObject *self, PyObject *name) {
    bool holds = tl_model_holds_scale(pointer_of(self), look_up(self, name));
    return unless_raised(PyBool_FromLong(holds));
}

static PyObject *is_viewable(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(tl_model_is_viewable(pointer_of(self)));
}

static PyObject *metadata(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    const tl_metadata *entries = tl_model_metadata(pointer_of(self), &count);
    PyObject *result = entries ? PyDict_New() : Py_NewRef(Py_None);
    for (size_t i = 0; entries && result && i < count; i++) {
        PyObject *key = make_text(entries[i].key);
        PyObject *value = key ? make_text(entries[i].value) : NULL;
        if (!value || PyDict_SetItem(result, key, value) < 0)
            Py_CLEAR(result);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return result;
}

static PyObject *storage(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const tl_model *model = pointer_of(self);
    unsigned long long size = 0;
    bool on_network = false;
    for (size_t i = 0; i < tl_model_shard_count(model); i++) {
        size += tl_model_shard(model, i)->size;
        on_network |= tl_model_shard(model, i)->on_network;
    }
    return Py_BuildValue("KO", size, on_network ? Py_True : Py_False);
}

static PyObject *is_cached(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    bool is = false;
    WITHOUT_GIL(is = tl_model_is_cached(pointer_of(self)));
    return PyBool_FromLong(is);
}

static PyMethodDef methods[] = {NO_ARGUMENTS(path),        NO_ARGUMENTS(version),
                                NO_ARGUMENTS(names),       NO_ARGUMENTS(shards),
                                ONE_ARGUMENT(map_shard),   ONE_ARGUMENT(find),
                                ONE_ARGUMENT(holds_codes), ONE_ARGUMENT(holds_scale),
                                NO_ARGUMENTS(metadata),    NO_ARGUMENTS(storage),
                                NO_ARGUMENTS(is_cached),   NO_ARGUMENTS(is_viewable),
                                NO_ARGUMENTS(components),  {0}};
const type_spec model_spec = {"tensorlift._native.Model", free_model, .methods = methods};

PyMethodDef model_functions[] = {WITH_KEYWORDS(open_model), {0}};
