/* An open model, and what its headers say. */
#include "native.h"

static PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", "hold_files", "lenient", NULL};
    PyObject *path = NULL;
    int lenient = 0;
    int hold_files = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&|$pp", names, PyUnicode_FSConverter,
                                     &path, &hold_files, &lenient))
        return NULL;
    tl_model_options options = {.struct_size = sizeof options,
                                .lenient = lenient,
                                .hold_files = hold_files,
                                .progress = on_progress,
                                .progress_context = Py_None,
                                .on_warning = warn};
    const char *text = PyBytes_AsString(path);
    tl_model *model = NULL;
    tl_error error;
    WITHOUT_GIL(tl_model_open(text, &options, &model, &error));
    Py_DECREF(path);
    handle *self = model ? create_handle(MODEL_TYPE, NULL) : (handle *)fail(&error);
    if (self)
        self->pointer = model;
    else
        tl_model_close(model);
    return unless_raised((PyObject *)self);
}

static void free_model(PyObject *self) {
    tl_model_close(pointer_of(self));
    free_handle(self);
}

static PyObject *path(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_DecodeFSDefault(tl_model_path(pointer_of(self)));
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

static PyObject *locate_shard(void *model, size_t index) {
    const tl_shard_info *shard = tl_model_shard(model, index);
    return Py_BuildValue("yK", shard->path,
                         (unsigned long long)tl_header_data_offset(shard->header));
}

static PyObject *locations(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_list(tl_model_shard_count(pointer_of(self)), locate_shard, pointer_of(self));
}

static PyObject *find(PyObject *self, PyObject *name) {
    tl_text text;
    if (!read_text(name, &text))
        return NULL;
    const tl_tensor_info *tensor = tl_model_find(pointer_of(self), text);
    return tensor ? make_entry(tensor) : Py_NewRef(Py_None);
}

static PyObject *holds_codes(PyObject *self, PyObject *name) {
    const tl_model *model = pointer_of(self);
    tl_text text;
    return read_text(name, &text)
               ? PyBool_FromLong(tl_model_holds_codes(model, tl_model_find(model, text)))
               : NULL;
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

static PyObject *available_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromUnsignedLongLong(tl_available_memory());
}

static PyMethodDef methods[] = {{"path", path, METH_NOARGS, NULL},
                                {"names", names, METH_NOARGS, NULL},
                                {"shards", shards, METH_NOARGS, NULL},
                                {"locations", locations, METH_NOARGS, NULL},
                                {"find", find, METH_O, NULL},
                                {"holds_codes", holds_codes, METH_O, NULL},
                                {"metadata", metadata, METH_NOARGS, NULL},
                                {"storage", storage, METH_NOARGS, NULL},
                                {0}};
const type_spec model_spec = {"tensorlift._native.Model", free_model, .methods = methods};

PyMethodDef model_functions[] = {
    WITH_KEYWORDS(open_model), {"available_memory", available_memory, METH_NOARGS, NULL}, {0}};
