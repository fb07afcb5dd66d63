/* A checkpoint from many ranks: its draft, and the writer of one shard. */
#include "native.h"

static PyObject *open_draft(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job = {0};
    handle *self = begin_save(&job, arguments, keywords) ? create_handle(DRAFT_TYPE, NULL) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_draft *draft = NULL;
    if (self) {
        WITHOUT_GIL(status =
                        tl_draft_open(job.path, job.shard_count, &job.options, &draft, &job.error));
        self->pointer = draft;
    }
    return end_save(&job, status, (PyObject *)self);
}

static PyObject *path_at(void *draft, size_t shard) {
    return PyBytes_FromString(tl_draft_path(draft, shard));
}

static PyObject *paths(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    while (pointer_of(self) && tl_draft_path(pointer_of(self), count))
        count++;
    return make_list(count, path_at, pointer_of(self));
}

static PyObject *commit(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tl_draft *draft = take_pointer(self);
    tl_error error;
    tl_status status = TL_OK;
    WITHOUT_GIL(status = tl_draft_commit(draft, &error));
    return none_or_fail(status, &error);
}

static PyObject *discard(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tl_draft *draft = take_pointer(self);
    WITHOUT_GIL(tl_draft_discard(draft));
    Py_RETURN_NONE;
}

static void free_draft(PyObject *self) {
    tl_draft_discard(pointer_of(self));
    free_handle(self);
}

static PyMethodDef draft_methods[] = {{"paths", paths, METH_NOARGS, NULL},
                                      {"commit", commit, METH_NOARGS, NULL},
                                      {"discard", discard, METH_NOARGS, NULL},
                                      {0}};
const type_spec draft_spec = {"tensorlift._native.Draft", free_draft, .methods = draft_methods};

static PyObject *open_shard_writer(PyObject *Py_UNUSED(module), PyObject *arguments,
                                   PyObject *keywords) {
    save_job job;
    handle *self =
        begin_save(&job, arguments, keywords) ? create_handle(SHARD_WRITER_TYPE, NULL) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_shard_writer *writer = NULL;
    if (self) {
        WITHOUT_GIL(status = tl_shard_writer_open(job.path, job.inputs, job.count, &job.options,
                                                  &writer, &job.error));
        self->pointer = writer;
    }
    return end_save(&job, status, (PyObject *)self);
}

static PyObject *put(PyObject *self, PyObject *arguments) {
    PyObject *tuple = NULL;
    unsigned long first = 0;
    tl_input piece = {0};
    arena *arena = NULL;
    tl_error error;
    tl_status status = TL_ERROR_ARGUMENT;
    if (PyArg_ParseTuple(arguments, "Ok", &tuple, &first) && read_input(tuple, &piece, &arena))
        WITHOUT_GIL(status = tl_shard_writer_put(pointer_of(self), &piece, first, &error));
    free_arena(arena);
    return none_or_fail(status, &error);
}

static PyObject *close_writer(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tl_shard_writer *writer = take_pointer(self);
    tl_error error;
    tl_status status = TL_OK;
    WITHOUT_GIL(status = tl_shard_writer_close(writer, &error));
    return none_or_fail(status, &error);
}

static void free_writer(PyObject *self) {
    tl_shard_writer_discard(pointer_of(self));
    free_handle(self);
}

static PyMethodDef writer_methods[] = {
    {"put", put, METH_VARARGS, NULL}, {"close", close_writer, METH_NOARGS, NULL}, {0}};
const type_spec shard_writer_spec = {"tensorlift._native.ShardWriter", free_writer,
                                     .methods = writer_methods};

PyMethodDef draft_functions[] = {WITH_KEYWORDS(open_draft), WITH_KEYWORDS(open_shard_writer), {0}};
