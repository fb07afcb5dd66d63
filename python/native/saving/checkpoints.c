/* The steps in a folder of checkpoints. */
#include "native.h"

static PyObject *open_checkpoints(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *folder = NULL;
    tl_checkpoints_options options = {sizeof options, .progress = on_progress,
                                      .progress_context = Py_None, .on_warning = warn,
                                      .credentials = wanted_credentials()};
    if (!PyArg_ParseTuple(arguments, "yk", &folder, &options.keep))
        return NULL;
    handle *self = create_handle(CHECKPOINTS_TYPE, NULL);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (self)
        WITHOUT_GIL(status = tl_checkpoints_open(folder, &options, &self->checkpoints, &error));
    return result_or_fail(status, &error, (PyObject *)self);
}

static PyObject *path(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_DecodeFSDefault(tl_checkpoints_path(pointer_of(self)));
}

static void note_step(void *list, const tl_step_info *step) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *row = PyErr_Occurred() ? NULL
                                     : Py_BuildValue("KNN", (unsigned long long)step->number,
                                                     PyUnicode_DecodeFSDefault(step->path),
                                                     PyBool_FromLong(step->is_foreign));
    if (row)
        PyList_Append(list, row);
    Py_XDECREF(row);
    PyGILState_Release(state);
}

static PyObject *steps(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (list)
        WITHOUT_GIL(status = tl_checkpoints_visit(pointer_of(self), note_step, list, &error));
    return result_or_fail(status, &error, list);
}

static PyObject *mark_damaged(PyObject *self, PyObject *number) {
    uint64_t step = PyLong_AsUnsignedLongLong(number);
    tl_error error;
    return PyErr_Occurred()
               ? NULL
               : none_or_fail(tl_checkpoints_mark_damaged(pointer_of(self), step, &error), &error);
}

static PyObject *begin(PyObject *self, PyObject *number) {
    uint64_t step = PyLong_AsUnsignedLongLong(number);
    const char *path = NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (!PyErr_Occurred())
        WITHOUT_GIL(status = tl_checkpoints_begin(pointer_of(self), step, &path, &error));
    return status == TL_OK && !PyErr_Occurred() ? PyUnicode_DecodeFSDefault(path) : fail(&error);
}

static PyObject *commit(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_checkpoints_commit(pointer_of(self), &error));
    return none_or_fail(status, &error);
}

static PyObject *discard(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    WITHOUT_GIL(tl_checkpoints_discard(pointer_of(self)));
    Py_RETURN_NONE;
}

RELEASERS(close_checkpoints, free_checkpoints, tl_checkpoints_close)

static PyMethodDef methods[] = {NO_ARGUMENTS(path),
                                NO_ARGUMENTS(steps),
                                ONE_ARGUMENT(mark_damaged),
                                ONE_ARGUMENT(begin),
                                NO_ARGUMENTS(commit),
                                NO_ARGUMENTS(discard),
                                {0}};
const type_spec checkpoints_spec = {"tensorlift._native.Checkpoints", free_checkpoints,
                                    .methods = methods};

PyMethodDef checkpoints_functions[] = {ROW(open_checkpoints, METH_VARARGS), {0}};
