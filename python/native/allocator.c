/* Loading into memory that a framework allocates, so that it stays in the framework's books. */
#include "native.h"

/* A reader gets over a failure in reading ahead, so the exception is not raised until a call fails
 * for want of memory. */
static _Thread_local PyObject *refusal[3];

void forget_refusal(void) {
    for (size_t i = 0; i < 3; i++)
        Py_CLEAR(refusal[i]);
}

void raise_refusal(void) {
    if (refusal[0] && !PyErr_Occurred()) {
        PyErr_Restore(refusal[0], refusal[1], refusal[2]);
        refusal[0] = refusal[1] = refusal[2] = NULL;
    }
}

/* The callable takes a name, a dtype and a shape, and returns an address and its owner. */
void *allocate_with(void *callable, const tl_tensor_info *tensor, void **owner) {
    PyGILState_STATE state = PyGILState_Ensure();
    void *address = NULL;
    PyObject *object = NULL;
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallFunction(callable, "NsN", make_text(tensor->name),
                                                   tl_dtype_name(tensor->dtype),
                                                   make_shape(tensor->rank, tensor->shape));
    if (result && PyArg_ParseTuple(result, "O&O", read_address, &address, &object) && address)
        *owner = Py_NewRef(object);
    Py_XDECREF(result);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) {
        forget_refusal();
        PyErr_Fetch(&refusal[0], &refusal[1], &refusal[2]);
    }
    PyGILState_Release(state);
    return object ? address : NULL;
}

void release_owner(void *owner) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)owner);
    PyGILState_Release(state);
}
