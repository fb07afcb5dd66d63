/* Loading: at once, or as a stream. */
#include "native.h"

#include <string.h>

typedef struct job {
    const tl_model *model;
    tl_load_options options;
    PyObject *on_report;
    arena *arena;
    tl_error error;
} job;

static bool read_slice(PyObject *tuple, void *item, arena **Py_UNUSED(arena)) {
    tl_slice *slice = item;
    return PyArg_ParseTuple(tuple, "kLLL", &slice->dimension, &slice->start, &slice->stop,
                            &slice->step);
}

static bool read_request(PyObject *tuple, void *item, arena **arena) {
    tl_request *request = item;
    PyObject *slices = NULL;
    void *address = NULL;
    unsigned long size = 0;
    tl_device device = {.number = -1};
    request->struct_size = sizeof *request;
    if (!PyArg_ParseTuple(tuple, "O&O|O&O&kiO&", read_text, &request->name, &slices, read_dtype,
                          &request->dtype, read_address, &address, &size, &device.number,
                          read_address, &request->cuda_stream))
        return false;
    request->slices =
        read_array(slices, sizeof(tl_slice), read_slice, &request->slice_count, arena);
    if (!request->slices || !address)
        return request->slices != NULL;
    tl_error error;
    device = device.number < 0 ? (tl_device){0} : (tl_device){TL_DEVICE_CUDA, device.number};
    return tl_buffer_wrap(device, address, size, &request->buffer, &error) == TL_OK || fail(&error);
}

bool read_pattern(PyObject *string, void *item, arena **Py_UNUSED(arena)) {
    return PyArg_Parse(string, "s", item);
}

static bool read_cache(const char *cache, tl_load_options *options) {
    while (tl_cache_name(options->cache) && strcmp(tl_cache_name(options->cache), cache) != 0)
        options->cache++;
    return tl_cache_name(options->cache) ||
           PyErr_Format(PyExc_ValueError, "cache is auto, keep or bypass, not '%s'", cache);
}

tl_load_options usual_load_options(void) {
    return (tl_load_options){sizeof(tl_load_options), .progress = on_progress,
                             .progress_context = Py_None, .on_warning = warn,
                             .context = process_context()};
}

/* End the job after a failure too. */
static bool begin(job *job, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"",
                            "engine",
                            "cache",
                            "budget",
                            "requests",
                            "only",
                            "dtype",
                            "verify",
                            "tune",
                            "progress",
                            "gpu",
                            "cuda_stream",
                            "allocator",
                            "unaligned_views",
                            "copy_from_mapping",
                            "report",
                            NULL};
    job->arena = NULL;
    job->on_report = NULL;
    job->options = usual_load_options();
    tl_load_options *options = &job->options;
    PyObject *model = NULL;
    PyObject *requests = Py_None;
    PyObject *only = NULL;
    const char *cache = "auto";
    int verify = 0;
    int tune = 1;
    int unaligned_views = 0;
    int copy_from_mapping = 0;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!|$O&sKOOO&ppOiO&OppO", names, types[MODEL_TYPE], &model,
            read_engine, &options->engine, &cache, &options->budget, &requests, &only, read_dtype,
            &options->dtype, &verify, &tune, &options->progress_context, &options->device.number,
            read_address, &options->cuda_stream, &options->allocator_context, &unaligned_views,
            &copy_from_mapping, &job->on_report) ||
        !read_cache(cache, options))
        return false;
    job->model = pointer_of(model);
    options->verify = verify;
    options->no_tune = !tune;
    options->unaligned_views = unaligned_views;
    options->copy_from_mapping = copy_from_mapping;
    use_allocator(options);
    if (only)
        options->only =
            read_array(only, sizeof(char *), read_pattern, &options->only_count, &job->arena);
    if (requests != Py_None && !PyErr_Occurred())
        options->requests = read_array(requests, sizeof(tl_request), read_request,
                                       &options->request_count, &job->arena);
    return !PyErr_Occurred();
}

/* Returns the result, which it takes over, or raises the job's failure. */
static PyObject *end(job *job, tl_status status, PyObject *result) {
    for (size_t i = 0; job->options.requests && i < job->options.request_count; i++)
        tl_buffer_release(job->options.requests[i].buffer);
    free_arena(job->arena);
    return result_or_fail(status, &job->error, result);
}

bool is_logging(void) {
    const char *setting = getenv("TENSORLIFT_LOG");
    return setting && setting[0] != '\0' && strcmp(setting, "0") != 0;
}

void log_report(const tl_model *model, const tl_report *report) {
    if (report->bytes == 0 || !is_logging())
        return;
    char path[1024];
    tl_text_escape(tl_text_of(tl_model_path(model)), path, sizeof path);
    PySys_FormatStderr("tensorlift: loaded %llu bytes of %s: engine %s (%s)\n",
                       (unsigned long long)report->bytes, path, tl_engine_name(report->engine),
                       report->reason);
}

/* `callable` may be NULL. It gets the fields of LoadReport, and its exception stays set. */
static void give_report(const tl_model *model, const tl_report *report, PyObject *callable) {
    log_report(model, report);
    if (callable && !PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(
            callable, "ssNkkkkkkkkzk", tl_engine_name(report->engine), report->reason,
            PyBool_FromLong(report->tuned), report->threads, report->bytes, report->read_bytes,
            report->direct_bytes, report->verified, report->queue_depth, report->request_size,
            report->cufile_bytes, report->transport, report->rdma_bytes));
}

static PyObject *take(void *tensors, size_t index) {
    return adopt_tensor(tl_tensors_take(tensors, index));
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    job job;
    tl_tensors *tensors = NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    PyObject *result = NULL;
    if (begin(&job, arguments, keywords))
        WITHOUT_GIL(status = tl_load(job.model, &job.options, &tensors, &job.error));
    if (status == TL_OK && !PyErr_Occurred())
        give_report(job.model, tl_tensors_report(tensors), job.on_report);
    if (status == TL_OK && !PyErr_Occurred()) {
        result = Py_BuildValue("Nk", make_list(tl_tensors_count(tensors), take, tensors),
                               tl_tensors_report(tensors)->verified);
    }
    tl_tensors_free(tensors);
    return end(&job, status, result);
}

static PyObject *open_stream(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    job job;
    PyObject *kept = begin(&job, arguments, keywords)
                         ? PyTuple_Pack(keywords ? 2 : 1, PyTuple_GetItem(arguments, 0), keywords)
                         : NULL;
    handle *self = kept ? create_handle(STREAM_TYPE, kept) : NULL;
    Py_XDECREF(kept);
    tl_status status = TL_ERROR_ARGUMENT;
    if (self)
        WITHOUT_GIL(status = tl_stream_open(job.model, &job.options, &self->stream, &job.error));
    return end(&job, status, (PyObject *)self);
}

RELEASERS(close_stream, free_stream, tl_stream_close)

/* It ends by returning NULL with no exception. */
static PyObject *next_in_stream(PyObject *self) {
    tl_tensor *tensor = NULL;
    tl_error error;
    tl_status status = TL_OK;
    WITHOUT_GIL(status = tl_stream_next(pointer_of(self), &tensor, &error));
    PyObject *kept = ((handle *)self)->kept;
    if (status == TL_OK && !tensor)
        give_report(pointer_of(PyTuple_GetItem(kept, 0)), tl_stream_report(pointer_of(self)),
                    PyTuple_Size(kept) > 1
                        ? PyDict_GetItemString(PyTuple_GetItem(kept, 1), "report")
                        : NULL);
    if (status == TL_OK && !PyErr_Occurred())
        return tensor ? adopt_tensor(tensor) : NULL;
    tl_tensor_free(tensor);
    return fail(&error);
}

static PyObject *count_verified(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(tl_stream_report(pointer_of(self))->verified);
}

static PyMethodDef stream_methods[] = {{"verified", count_verified, METH_NOARGS, NULL}, {0}};
const type_spec stream_spec = {
    "tensorlift._native.Stream", free_stream, .methods = stream_methods,
    .more = {SLOT(Py_tp_iter, PyObject_SelfIter), SLOT(Py_tp_iternext, next_in_stream)}};

PyMethodDef load_functions[] = {WITH_KEYWORDS(load), WITH_KEYWORDS(open_stream), {0}};
