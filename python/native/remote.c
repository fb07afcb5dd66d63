/* Serving a model, and pulling one. */
#include "native.h"

static PyObject *pull(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    const char *folder = NULL;
    tl_pull_options options = {
        .struct_size = sizeof options, .progress = on_progress, .on_warning = warn};
    if (!PyArg_ParseTuple(arguments, "O!yO", types[MODEL_TYPE], &model, &folder,
                          &options.progress_context))
        return NULL;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_pull(pointer_of(model), folder, &options, &error));
    return none_or_fail(status, &error);
}

static int read_path(PyObject *bytes_or_none, void *path) {
    return bytes_or_none == Py_None || PyBytes_AsStringAndSize(bytes_or_none, path, NULL) == 0;
}

static PyObject *serve(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"model",           "listen",       "token",           "allow_anonymous",
                            "resident",        "rdma",         "tls_certificate", "tls_key",
                            "max_connections", "idle_seconds", "progress",        NULL};
    PyObject *model = NULL;
    int allow_anonymous = 0;
    int resident = 0;
    int rdma = 0;
    tl_serve_options options = {.struct_size = sizeof options, .progress = on_progress};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!$zzpppO&O&nnO", names, types[MODEL_TYPE], &model,
            &options.listen, &options.token, &allow_anonymous, &resident, &rdma, read_path,
            &options.tls_certificate, read_path, &options.tls_key, &options.max_connections,
            &options.idle_seconds, &options.progress_context))
        return NULL;
    options.allow_anonymous = allow_anonymous;
    options.resident = resident;
    options.rdma = rdma;
    handle *self = create_handle(SERVER_TYPE, NULL);
    if (!self)
        return NULL;
    tl_error error;
    WITHOUT_GIL(tl_serve(pointer_of(model), &options, &self->server, &error));
    if (self->server)
        return Py_BuildValue("Nsz", self, tl_server_url(self->server),
                             tl_server_fallback(self->server));
    Py_DECREF(self);
    return fail(&error);
}

RELEASERS(close_server, free_server, tl_server_close)

static PyMethodDef methods[] = {{"close", close_server, METH_NOARGS, NULL}, {0}};
const type_spec server_spec = {"tensorlift._native.Server", free_server, .methods = methods};

PyMethodDef remote_functions[] = {ROW(pull, METH_VARARGS), WITH_KEYWORDS(serve), {0}};
