/* Serving a model, and pulling one. */
#include "native.h"

static PyObject *pull(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    const char *folder = NULL;
    tl_pull_options options = {.struct_size = sizeof options, .progress = watch};
    if (!PyArg_ParseTuple(arguments, "O!yO", types[MODEL_TYPE], &model, &folder,
                          &options.progress_context))
        return NULL;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_pull(pointer_of(model), folder, &options, &error));
    return status == TL_OK ? Py_NewRef(Py_None) : fail(&error);
}

static int read_path(PyObject *bytes_or_none, void *path) {
    return bytes_or_none == Py_None || PyBytes_AsStringAndSize(bytes_or_none, path, NULL) == 0;
}

static PyObject *serve(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    int flags[3] = {0};
    tl_server_options options = {.struct_size = sizeof options, .progress = watch};
    if (!PyArg_ParseTuple(arguments, "O!zzpppO&O&nnO", types[MODEL_TYPE], &model, &options.listen,
                          &options.token, &flags[0], &flags[1], &flags[2], read_path,
                          &options.tls_certificate, read_path, &options.tls_key,
                          &options.max_connections, &options.idle_seconds,
                          &options.progress_context))
        return NULL;
    options.allow_anonymous = flags[0];
    options.resident = flags[1];
    options.rdma = flags[2];
    handle *self = create_handle(SERVER_TYPE, NULL);
    if (!self)
        return NULL;
    tl_server *server = NULL;
    tl_error error;
    WITHOUT_GIL(tl_server_start(pointer_of(model), &options, &server, &error));
    self->pointer = server;
    if (server)
        return Py_BuildValue("Nsz", self, tl_server_url(server), tl_server_rdma_refusal(server));
    Py_DECREF(self);
    return fail(&error);
}

static PyObject *stop(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tl_server *server = pointer_of(self);
    ((handle *)self)->pointer = NULL;
    WITHOUT_GIL(tl_server_stop(server));
    Py_RETURN_NONE;
}

static void free_server(PyObject *self) {
    Py_DECREF(stop(self, NULL));
    free_handle(self);
}

static PyMethodDef methods[] = {{"stop", stop, METH_NOARGS, NULL}, {0}};
static PyType_Slot slots[] = {SLOT(Py_tp_dealloc, free_server), {Py_tp_methods, methods}, {0}};
PyType_Spec server_spec = {"tensorlift._native.Server", sizeof(handle), 0, PRIVATE_TYPE, slots};

PyMethodDef remote_functions[] = {
    {"pull", pull, METH_VARARGS, NULL}, {"serve", serve, METH_VARARGS, NULL}, {0}};
