/* Serving a model, and pulling or fetching one. */
#include "native.h"

static PyObject *pull(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", "", "weights_only", "progress", NULL};
    PyObject *model = NULL;
    const char *folder = NULL;
    int weights_only = 0;
    tl_pull_options options = {
        .struct_size = sizeof options, .progress = on_progress, .on_warning = warn};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!y$pO", names, types[MODEL_TYPE],
                                     &model, &folder, &weights_only, &options.progress_context))
        return NULL;
    options.weights_only = weights_only;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_pull(pointer_of(model), folder, &options, &error));
    return none_or_fail(status, &error);
}

static PyObject *fetch(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", "weights_only", "companions_only", "progress", NULL};
    PyObject *model = NULL;
    int weights_only = 0;
    int companions_only = 0;
    tl_fetch_options options = {
        .struct_size = sizeof options, .progress = on_progress, .on_warning = warn};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!$ppO", names, types[MODEL_TYPE],
                                     &model, &weights_only, &companions_only,
                                     &options.progress_context))
        return NULL;
    options.weights_only = weights_only;
    options.companions_only = companions_only;
    handle *self = create_handle(LOCAL_COPY_TYPE, NULL);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (self)
        WITHOUT_GIL(status = tl_fetch(pointer_of(model), &options, &self->copy, &error));
    return result_or_fail(status, &error, (PyObject *)self);
}

static PyObject *path(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_DecodeFSDefault(tl_local_copy_path(pointer_of(self)));
}

static void free_copy(PyObject *self) {
    tl_local_copy_close(pointer_of(self));
    free_handle(self);
}

static PyMethodDef copy_methods[] = {NO_ARGUMENTS(path), {0}};
const type_spec local_copy_spec = {"tensorlift._native.LocalCopy", free_copy,
                                   .methods = copy_methods};

static int read_path(PyObject *bytes_or_none, void *path) {
    return bytes_or_none == Py_None || PyBytes_AsStringAndSize(bytes_or_none, path, NULL) == 0;
}

static PyObject *serve(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {
        "model",    "listen",          "token",   "allow_anonymous", "resident",
        "rdma",     "tls_certificate", "tls_key", "max_connections", "idle_seconds",
        "progress", "companions",      NULL};
    PyObject *model = NULL;
    int allow_anonymous = 0;
    int resident = 0;
    int rdma = 0;
    int companions = 0;
    tl_serve_options options = {
        .struct_size = sizeof options, .progress = on_progress, .on_warning = warn};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!$zzpppO&O&nnOp", names, types[MODEL_TYPE], &model,
            &options.listen, &options.token, &allow_anonymous, &resident, &rdma, read_path,
            &options.tls_certificate, read_path, &options.tls_key, &options.max_connections,
            &options.idle_seconds, &options.progress_context, &companions))
        return NULL;
    options.allow_anonymous = allow_anonymous;
    options.resident = resident;
    options.rdma = rdma;
    options.companions = companions;
    handle *self = create_handle(SERVER_TYPE, NULL);
    if (!self)
        return NULL;
    tl_error error;
    WITHOUT_GIL(tl_serve(pointer_of(model), &options, &self->server, &error));
    if (self->server && !PyErr_Occurred())
        return Py_BuildValue("Nsz", self, tl_server_url(self->server),
                             tl_server_fallback(self->server));
    Py_DECREF(self);
    return fail(&error);
}

RELEASERS(close_server, free_server, tl_server_close)

static PyMethodDef methods[] = {{"close", close_server, METH_NOARGS, NULL}, {0}};
const type_spec server_spec = {"tensorlift._native.Server", free_server, .methods = methods};

PyMethodDef remote_functions[] = {
    WITH_KEYWORDS(pull), WITH_KEYWORDS(fetch), WITH_KEYWORDS(serve), {0}};
