/* Loading into memory that a framework allocates, so that the framework accounts for it. */
#include "native.h"

/* A reader recovers from a failure in reading ahead, so the exception is not raised until a call
 * fails for lack of memory. */
static _Thread_local PyObject *allocator_error[3];

void clear_allocator_error(void) {
    for (size_t i = 0; i < 3; i++)
        Py_CLEAR(allocator_error[i]);
}

void raise_allocator_error(void) {
    if (allocator_error[0] && !PyErr_Occurred()) {
        PyErr_Restore(allocator_error[0], allocator_error[1], allocator_error[2]);
        allocator_error[0] = allocator_error[1] = allocator_error[2] = NULL;
    }
}

static PyObject *size_at(void *tensors, size_t index) {
    return PyLong_FromUnsignedLongLong(((const tl_tensor_info **)tensors)[index]->size);
}

/* The method takes the sizes. It is a hint, so its failure is left for `allocate` to meet. */
static void reserve_with(void *allocator, const tl_tensor_info *const *tensors, size_t count) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
        Py_XDECREF(PyObject_CallMethod(allocator, "reserve", "N",
                                       make_list(count, size_at, (void *)tensors)));
        if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear();
    }
    PyGILState_Release(state);
}

/* The method takes a name, a dtype and a shape, and returns an address and its owner. */
static void *allocate_with(void *allocator, const tl_tensor_info *tensor, void **owner) {
    PyGILState_STATE state = PyGILState_Ensure();
    void *address = NULL;
    PyObject *object = NULL;
    PyObject *result =
        PyErr_Occurred()
            ? NULL
            : PyObject_CallMethod(allocator, "allocate", "NsN", make_text(tensor->name),
                                  tl_dtype_name(tensor->dtype),
                                  make_shape(tensor->rank, tensor->shape));
    if (result && PyArg_ParseTuple(result, "O&O", read_address, &address, &object) && address)
        *owner = Py_NewRef(object);
    Py_XDECREF(result);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) {
        clear_allocator_error();
        PyErr_Fetch(&allocator_error[0], &allocator_error[1], &allocator_error[2]);
    }
    PyGILState_Release(state);
    return object ? address : NULL;
}

static void release_owner(void *owner) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)owner);
    PyGILState_Release(state);
}

void use_allocator(tl_load_options *options) {
    if (!options->allocator_context)
        return;
    options->device.kind = TL_DEVICE_CUDA;
    options->allocate = allocate_with;
    options->reserve = reserve_with;
    options->release = release_owner;
}
