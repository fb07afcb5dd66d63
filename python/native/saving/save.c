/* Saving: to a path, to bytes, in the background, or one tensor at a time. The Python side keeps
 * the tensors alive whose addresses it passes. */
#include "native.h"

bool read_number(PyObject *number, void *item, arena **Py_UNUSED(arena)) {
    *(int64_t *)item = PyLong_AsLongLong(number);
    return !PyErr_Occurred();
}

bool read_input(PyObject *tuple, void *item, arena **arena) {
    tl_input *input = item;
    PyObject *shape = NULL;
    PyObject *strides = NULL;
    int gpu = -1;
    int no_cast = 0;
    input->struct_size = sizeof *input;
    if (!PyArg_ParseTuple(tuple, "O&O&OO&O|iO&p", read_text, &input->name, read_dtype,
                          &input->dtype, &shape, read_address, &input->data, &strides, &gpu,
                          read_address, &input->cuda_stream, &no_cast))
        return false;
    input->no_cast = no_cast;
    if (gpu >= 0)
        input->device = (tl_device){TL_DEVICE_CUDA, gpu};
    input->shape = read_array(shape, sizeof(uint64_t), read_number, &input->rank, arena);
    if (!input->shape || strides == Py_None)
        return input->shape != NULL;
    size_t count = 0;
    input->strides = read_array(strides, sizeof(int64_t), read_number, &count, arena);
    return input->strides && (count == input->rank || PyErr_BadArgument());
}

static bool read_metadata(PyObject *pair, void *item, arena **Py_UNUSED(arena)) {
    tl_metadata *entry = item;
    return PyArg_ParseTuple(pair, "O&O&", read_text, &entry->key, read_text, &entry->value);
}

tl_save_options usual_save_options(void) {
    return (tl_save_options){sizeof(tl_save_options),      .progress = on_progress,
                             .progress_context = Py_None,  .on_warning = warn,
                             .context = process_context(), .credentials = wanted_credentials()};
}

bool begin_save(save_job *job, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"path",           "inputs",      "metadata", "durable",
                            "max_shard_size", "checksum",    "dtype",    "engine",
                            "progress",       "shard_count", "snapshot", NULL};
    job->path_bytes = NULL;
    job->arena = NULL;
    job->inputs = NULL;
    job->count = job->shard_count = 0;
    job->options = usual_save_options();
    tl_save_options *options = &job->options;
    PyObject *inputs = NULL;
    PyObject *metadata = Py_None;
    int checksum = 0;
    int durable = 0;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "|O&O$OpKpO&O&OkO&", names, PyUnicode_FSConverter,
            &job->path_bytes, &inputs, &metadata, &durable, &options->max_shard_size, &checksum,
            read_dtype, &options->dtype, read_engine, &options->engine, &options->progress_context,
            &job->shard_count, read_buffer, &options->snapshot))
        return false;
    job->path = job->path_bytes ? PyBytes_AsString(job->path_bytes) : "";
    options->checksum = checksum;
    options->no_durable = !durable;
    if (inputs)
        job->inputs = read_array(inputs, sizeof(tl_input), read_input, &job->count, &job->arena);
    if (metadata != Py_None && !PyErr_Occurred())
        options->metadata = read_array(metadata, sizeof(tl_metadata), read_metadata,
                                       &options->metadata_count, &job->arena);
    return !PyErr_Occurred();
}

PyObject *end_save(save_job *job, tl_status status, PyObject *result) {
    Py_XDECREF(job->path_bytes);
    free_arena(job->arena);
    return result_or_fail(status, &job->error, result);
}

static PyObject *stored_at(void *stored, size_t index) {
    const tl_tensor_info *info = (const tl_tensor_info *)stored + index;
    return Py_BuildValue("sI", tl_dtype_name(info->dtype), info->shard);
}

static PyObject *preview(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job;
    tl_tensor_info *stored = NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    if (begin_save(&job, arguments, keywords) &&
        ((stored = calloc(job.count + 1, sizeof *stored)) || PyErr_NoMemory()))
        status = tl_save_preview(job.inputs, job.count, &job.options, stored, &job.error);
    PyObject *result = status == TL_OK ? make_list(job.count, stored_at, stored) : NULL;
    free(stored);
    return end_save(&job, status, result);
}

static void note_fallback(void *kept, const char *reason) {
    *(const char **)kept = reason;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job;
    tl_status status = TL_ERROR_ARGUMENT;
    const char *fallback = NULL;
    if (begin_save(&job, arguments, keywords)) {
        job.options.on_fallback = note_fallback;
        job.options.fallback_context = &fallback;
        WITHOUT_GIL(status = tl_save(job.path, job.inputs, job.count, &job.options, &job.error));
    }
    return end_save(&job, status, status == TL_OK ? Py_BuildValue("z", fallback) : NULL);
}

static PyObject *serialize(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job;
    uint64_t size = 0;
    PyObject *bytes = NULL;
    if (begin_save(&job, arguments, keywords) &&
        tl_write_size(job.inputs, job.count, &job.options, &size, &job.error) == TL_OK)
        bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    tl_buffer_sink storage;
    tl_sink *sink = NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    if (bytes)
        status = tl_buffer_sink_init(&storage, PyBytes_AsString(bytes), size, 1, &sink, &job.error);
    if (status == TL_OK)
        WITHOUT_GIL(status = tl_write(sink, job.inputs, job.count, &job.options, NULL, &job.error));
    return end_save(&job, status, bytes);
}

static PyObject *save_async(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job;
    handle *self = begin_save(&job, arguments, keywords) ? create_handle(SAVING_TYPE, NULL) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    job.options.progress = NULL; /* It would run on a thread that Python does not know. */
    if (self)
        WITHOUT_GIL(status = tl_save_async(job.path, job.inputs, job.count, &job.options,
                                           &self->saving, &job.error));
    return end_save(&job, status, (PyObject *)self);
}

static PyObject *allocate_snapshot(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long size = 0;
    int gpu = -1;
    if (!PyArg_ParseTuple(arguments, "ki", &size, &gpu))
        return NULL;
    tl_device device = gpu < 0 ? (tl_device){0} : (tl_device){TL_DEVICE_CUDA, gpu};
    tl_buffer *buffer = NULL;
    tl_error error;
    WITHOUT_GIL(tl_snapshot_allocate(device, size, &buffer, &error));
    return buffer ? adopt_buffer(buffer) : fail(&error);
}

static void await_saving(tl_saving *saving) {
    if (saving)
        tl_saving_wait(saving, NULL);
}

FINISHER(wait_for_saving, tl_saving_wait)
RELEASERS(abandon, free_saving, await_saving)

static PyMethodDef saving_methods[] = {{"wait", wait_for_saving, METH_NOARGS, NULL}, {0}};
const type_spec saving_spec = {"tensorlift._native.Saving", free_saving, .methods = saving_methods};

static PyObject *open_recorder(PyObject *Py_UNUSED(module), PyObject *arguments,
                               PyObject *keywords) {
    save_job job;
    handle *self =
        begin_save(&job, arguments, keywords) ? create_handle(RECORDER_TYPE, NULL) : NULL;
    job.options.progress = NULL; /* A signal handler could close it in the middle of a write. */
    tl_status status = TL_ERROR_ARGUMENT;
    if (self)
        WITHOUT_GIL(status = tl_recorder_open(job.path, &job.options, &self->recorder, &job.error));
    return end_save(&job, status, (PyObject *)self);
}

static PyObject *add(PyObject *self, PyObject *tuple) {
    tl_input input = {0};
    arena *arena = NULL;
    tl_error error;
    tl_status status = TL_ERROR_ARGUMENT;
    if (read_input(tuple, &input, &arena))
        WITHOUT_GIL(status = tl_recorder_add(pointer_of(self), &input, &error));
    free_arena(arena);
    return none_or_fail(status, &error);
}

FINISHER(close_recorder, tl_recorder_close)
RELEASERS(discard, free_recorder, tl_recorder_discard)

static PyMethodDef recorder_methods[] = {
    ONE_ARGUMENT(add), {"close", close_recorder, METH_NOARGS, NULL}, NO_ARGUMENTS(discard), {0}};
const type_spec recorder_spec = {"tensorlift._native.Recorder", free_recorder,
                                 .methods = recorder_methods};

PyMethodDef save_functions[] = {WITH_KEYWORDS(save),
                                WITH_KEYWORDS(serialize),
                                WITH_KEYWORDS(preview),
                                WITH_KEYWORDS(save_async),
                                WITH_KEYWORDS(open_recorder),
                                ROW(allocate_snapshot, METH_VARARGS),
                                {0}};
