/* Deltas: reading one, applying some, and making one. Python keeps the parts' memory alive. */
#include "native.h"

static bool read_sizes(PyObject *tuple, const uint64_t **sizes, size_t rank, arena **arena) {
    size_t count = rank;
    *sizes =
        tuple == Py_None ? NULL : read_array(tuple, sizeof **sizes, read_number, &count, arena);
    return !PyErr_Occurred() && (count == rank || PyErr_BadArgument());
}

/* None stands for no tensor. */
static bool read_part(PyObject *tuple, void *item, arena **arena) {
    tl_part *part = item;
    PyObject *shape = NULL;
    PyObject *start = NULL;
    PyObject *count = NULL;
    part->struct_size = sizeof *part;
    return tuple == Py_None ||
           (PyArg_ParseTuple(tuple, "O&O&OOOO&k", read_text, &part->name, read_dtype, &part->dtype,
                             &shape, &start, &count, read_address, &part->data, &part->size) &&
            (part->shape = read_array(shape, sizeof(uint64_t), read_number, &part->rank, arena)) &&
            read_sizes(start, &part->start, part->rank, arena) &&
            read_sizes(count, &part->count, part->rank, arena));
}

typedef struct parts {
    tl_part *items;
    size_t count;
    arena *arena;
} parts;

/* Free the arena after a failure too. */
static bool read_parts(PyObject *tuple, parts *parts) {
    return (parts->items =
                read_array(tuple, sizeof(tl_part), read_part, &parts->count, &parts->arena));
}

static PyObject *open_delta(PyObject *Py_UNUSED(module), PyObject *path) {
    const char *text = PyBytes_AsString(path);
    handle *self = text ? create_handle(DELTA_TYPE, NULL) : NULL;
    tl_model_options options = usual_model_options();
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (self)
        WITHOUT_GIL(status = tl_delta_open(text, &options, &self->delta, &error));
    return result_or_fail(status, &error, (PyObject *)self);
}

static PyObject *info(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const tl_delta_info *info = tl_delta_describe(pointer_of(self));
    return Py_BuildValue("Nss", PyUnicode_DecodeFSDefault(info->path), info->base.text,
                         info->result.text);
}

static PyObject *make_side(const tl_tensor_info *tensor, uint32_t crc) {
    return tensor ? Py_BuildValue("NNI", make_dtype(tensor->dtype),
                                  make_shape(tensor->rank, tensor->shape), crc)
                  : Py_NewRef(Py_None);
}

static PyObject *tensor_at(void *delta, size_t index) {
    const tl_delta_tensor *tensor = tl_delta_get(delta, index);
    return Py_BuildValue("NNNN", make_text(tensor->name), make_side(tensor->base, tensor->base_crc),
                         make_side(tensor->result, tensor->result_crc),
                         PyBool_FromLong(tensor->changes + tensor->whole_bytes > 0));
}

static PyObject *tensors(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_list(tl_delta_describe(pointer_of(self))->tensor_count, tensor_at,
                     pointer_of(self));
}

typedef struct collector {
    PyObject *list;
    size_t word_size;
} collector;

static bool collect(void *context, const tl_changes *changes) {
    const collector *collector = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *row =
        Py_BuildValue("y#Ky#", changes->positions, (Py_ssize_t)(changes->count * sizeof(uint64_t)),
                      (unsigned long long)changes->first, changes->values,
                      (Py_ssize_t)(changes->count * collector->word_size));
    bool works = row && PyList_Append(collector->list, row) == 0;
    Py_XDECREF(row);
    PyGILState_Release(state);
    return works;
}

static PyObject *changes(PyObject *self, PyObject *tuple) {
    tl_part part = {0};
    arena *arena = NULL;
    collector collector = {read_part(tuple, &part, &arena) ? PyList_New(0) : NULL, 0};
    collector.word_size = (tl_dtype_bits(part.dtype) + 7) / 8;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (collector.list)
        WITHOUT_GIL(status = tl_delta_visit(pointer_of(self), &part, collect, &collector, &error));
    free_arena(arena);
    return result_or_fail(status, &error, collector.list);
}

RELEASERS(close_delta, free_delta, tl_delta_close)

static PyMethodDef delta_methods[] = {
    NO_ARGUMENTS(info), NO_ARGUMENTS(tensors), ONE_ARGUMENT(changes), {0}};
const type_spec delta_spec = {"tensorlift._native.Delta", free_delta, .methods = delta_methods};

static bool read_delta(PyObject *delta, void *item, arena **Py_UNUSED(arena)) {
    *(void **)item = Py_IS_TYPE(delta, types[DELTA_TYPE]) ? pointer_of(delta) : NULL;
    return *(void **)item || PyErr_BadArgument();
}

static PyObject *apply_deltas(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given[2];
    parts parts = {0};
    size_t count = 0;
    const tl_delta **deltas = NULL;
    tl_apply_options options = {sizeof options, .no_verify = true, process_context()};
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (PyArg_ParseTuple(arguments, "OO", &given[0], &given[1]) && read_parts(given[1], &parts) &&
        (deltas = read_array(given[0], sizeof(tl_delta *), read_delta, &count, &parts.arena)))
        WITHOUT_GIL(status =
                        tl_delta_apply(deltas, count, parts.items, parts.count, &options, &error));
    free_arena(parts.arena);
    return none_or_fail(status, &error);
}

static PyObject *crc_at(void *crcs, size_t index) {
    return PyLong_FromUnsignedLong(((const uint32_t *)crcs)[index]);
}

static PyObject *parts_crc(PyObject *Py_UNUSED(module), PyObject *tuple) {
    parts parts = {0};
    uint32_t *crcs = NULL;
    tl_context *context = process_context();
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (read_parts(tuple, &parts) &&
        ((crcs = calloc(parts.count + 1, sizeof *crcs)) || PyErr_NoMemory()))
        WITHOUT_GIL(status = tl_parts_crc(parts.items, parts.count, context, crcs, &error));
    PyObject *list = status == TL_OK ? make_list(parts.count, crc_at, crcs) : NULL;
    free(crcs);
    free_arena(parts.arena);
    return result_or_fail(status, &error, list);
}

static bool read_crc(PyObject *number, void *item, arena **Py_UNUSED(arena)) {
    *(uint32_t *)item = (uint32_t)PyLong_AsUnsignedLong(number);
    return !PyErr_Occurred();
}

static PyObject *content_id(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given[2];
    parts parts = {0};
    size_t count = 0;
    const uint32_t *crcs = NULL;
    tl_content_id id;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (PyArg_ParseTuple(arguments, "OO", &given[0], &given[1]) && read_parts(given[0], &parts) &&
        (crcs = read_array(given[1], sizeof *crcs, read_crc, &count, &parts.arena)) &&
        (count == parts.count || PyErr_BadArgument()))
        status = tl_content_id_of(parts.items, crcs, count, &id, &error);
    free_arena(parts.arena);
    return status == TL_OK ? PyUnicode_FromString(id.text) : fail(&error);
}

static PyObject *open_delta_writer(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    int durable = 0;
    int is_for_publisher = 0;
    if (!PyArg_ParseTuple(arguments, "ypp", &path, &durable, &is_for_publisher))
        return NULL;
    tl_delta_writer_options options = {sizeof options, is_for_publisher, is_for_publisher};
    tl_save_options saving = usual_save_options();
    saving.no_durable = !durable;
    handle *self = create_handle(DELTA_WRITER_TYPE, NULL);
    tl_error error;
    return result_or_fail(
        self ? tl_delta_writer_open(path, &options, &saving, &self->delta_writer, &error)
             : TL_ERROR_MEMORY,
        &error, (PyObject *)self);
}

static PyObject *add(PyObject *self, PyObject *arguments) {
    PyObject *given[2];
    parts bases = {0};
    parts results = {0};
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (PyArg_ParseTuple(arguments, "OO", &given[0], &given[1]) && read_parts(given[0], &bases) &&
        read_parts(given[1], &results) && (bases.count == results.count || PyErr_BadArgument()))
        WITHOUT_GIL(status = tl_delta_writer_add(pointer_of(self), bases.items, results.items,
                                                 bases.count, &error));
    free_arena(bases.arena);
    free_arena(results.arena);
    return none_or_fail(status, &error);
}

FINISHER(close_writer, tl_delta_writer_close)
RELEASERS(discard, free_writer, tl_delta_writer_discard)

static PyMethodDef writer_methods[] = {
    ROW(add, METH_VARARGS), {"close", close_writer, METH_NOARGS, NULL}, NO_ARGUMENTS(discard), {0}};
const type_spec delta_writer_spec = {"tensorlift._native.DeltaWriter", free_writer,
                                     .methods = writer_methods};

static PyObject *save_delta(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *base = NULL;
    PyObject *result = NULL;
    const char *path = NULL;
    int durable = 0;
    if (!PyArg_ParseTuple(arguments, "O!O!yp", types[MODEL_TYPE], &base, types[MODEL_TYPE], &result,
                          &path, &durable))
        return NULL;
    tl_save_options options = usual_save_options();
    options.no_durable = !durable;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status =
                    tl_save_delta(pointer_of(base), pointer_of(result), path, &options, &error));
    return none_or_fail(status, &error);
}

PyMethodDef delta_functions[] = {ONE_ARGUMENT(open_delta),
                                 ROW(apply_deltas, METH_VARARGS),
                                 ONE_ARGUMENT(parts_crc),
                                 ROW(content_id, METH_VARARGS),
                                 ROW(open_delta_writer, METH_VARARGS),
                                 ROW(save_delta, METH_VARARGS),
                                 {0}};
