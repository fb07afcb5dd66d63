/* A checkpoint from many ranks: its draft, and the writer of one shard. */
#include "native.h"

static PyObject *open_draft(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    save_job job = {0};
    handle *self = begin_save(&job, arguments, keywords) ? create_handle(DRAFT_TYPE, NULL) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    if (self)
        WITHOUT_GIL(status = tl_draft_open(job.path, job.shard_count, &job.options, &self->draft,
                                           &job.error));
    return end_save(&job, status, (PyObject *)self);
}

static PyObject *path(PyObject *self, PyObject *number) {
    size_t shard = PyLong_AsSize_t(number);
    return PyErr_Occurred() ? NULL : Py_BuildValue("y", tl_draft_path(pointer_of(self), shard));
}

FINISHER(commit, tl_draft_commit)
RELEASERS(discard, free_draft, tl_draft_discard)

static PyMethodDef draft_methods[] = {
    ONE_ARGUMENT(path), NO_ARGUMENTS(commit), NO_ARGUMENTS(discard), {0}};
const type_spec draft_spec = {"tensorlift._native.Draft", free_draft, .methods = draft_methods};

static PyObject *open_shard_writer(PyObject *Py_UNUSED(module), PyObject *arguments,
                                   PyObject *keywords) {
    save_job job;
    handle *self =
        begin_save(&job, arguments, keywords) ? create_handle(SHARD_WRITER_TYPE, NULL) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    if (self)
        WITHOUT_GIL(status = tl_shard_writer_open(job.path, job.inputs, job.count, &job.options,
                                                  &self->writer, &job.error));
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

FINISHER(close_writer, tl_shard_writer_close)
RELEASERS(discard_writer, free_writer, tl_shard_writer_discard)

static PyMethodDef writer_methods[] = {
    ROW(put, METH_VARARGS), {"close", close_writer, METH_NOARGS, NULL}, {0}};
const type_spec shard_writer_spec = {"tensorlift._native.ShardWriter", free_writer,
                                     .methods = writer_methods};

PyMethodDef draft_functions[] = {WITH_KEYWORDS(open_draft), WITH_KEYWORDS(open_shard_writer), {0}};
