/* Loading into memory that a framework allocates, so that it stays in the framework's books. */
#include "native.h"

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
    PyGILState_Release(state);
    return object ? address : NULL;
}

void release_owner(void *owner) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)owner);
    PyGILState_Release(state);
}
