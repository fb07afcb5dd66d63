/* The one context of the process. */
#include "native.h"

static tl_context *context;

tl_context *process_context(void) {
    if (!context)
        tl_context_open(NULL, &context, NULL);
    return context;
}

static void trim(void) {
    tl_context_trim(context);
}

/* Python warns of a fork in a process that has other threads. */
static PyObject *before_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    trim();
    Py_RETURN_NONE;
}

static PyObject *in_child(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    tl_context_close(context);
    context = NULL;
    Py_RETURN_NONE;
}

/* Trimming at the exit ends the timer while the CUDA driver is still there. */
bool watch_process(void) {
    static PyMethodDef hooks[] = {NO_ARGUMENTS(before_fork), NO_ARGUMENTS(in_child)};
    PyObject *os = PyImport_ImportModule("posix");
    PyObject *call = os ? PyObject_GetAttrString(os, "register_at_fork") : NULL;
    PyObject *none = call ? PyTuple_New(0) : NULL;
    PyObject *named = none ? Py_BuildValue("{sNsN}", "before", PyCFunction_New(&hooks[0], NULL),
                                           "after_in_child", PyCFunction_New(&hooks[1], NULL))
                           : NULL;
    PyObject *result = named ? PyObject_Call(call, none, named) : NULL;
    PyObject *made[] = {os, call, none, named, result};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(made); i++)
        Py_XDECREF(made[i]);
    Py_AtExit(trim);
    return result != NULL;
}
