/* Converting values between Python and the library. */
#include "native.h"

int read_text(PyObject *string, void *text) {
    if (!PyUnicode_Check(string)) {
        PyErr_Format(PyExc_TypeError, "names and metadata must be str, and %.80R is not", string);
        return false;
    }
    Py_ssize_t size = 0;
    const char *data = PyUnicode_AsUTF8AndSize(string, &size);
    *(tl_text *)text = (tl_text){data, (size_t)size};
    return data != NULL;
}

int read_dtype(PyObject *name, void *dtype) {
    tl_text text;
    *(tl_dtype *)dtype = (tl_dtype)0;
    if (name == Py_None)
        return true;
    if (read_text(name, &text) && !tl_dtype_find(text, dtype))
        PyErr_Format(PyExc_ValueError, "there is no dtype %R", name);
    return !PyErr_Occurred();
}

int read_address(PyObject *number, void *pointer) {
    *(void **)pointer = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

PyObject *make_text(tl_text text) {
    return PyUnicode_FromStringAndSize(text.data, (Py_ssize_t)text.size);
}

PyObject *make_list(size_t count, PyObject *(*make)(void *source, size_t index), void *source) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = make(source, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *make_dimension(void *shape, size_t index) {
    return PyLong_FromUnsignedLongLong(((const uint64_t *)shape)[index]);
}

PyObject *make_shape(size_t rank, const uint64_t *shape) {
    return make_list(rank, make_dimension, (void *)shape);
}

/* Each tensor's is looked up in a dict, so one that knows its hash already saves time. */
PyObject *make_dtype(tl_dtype dtype) {
    static PyObject *names[64];
    PyObject **name = (size_t)dtype < Py_ARRAY_LENGTH(names) ? &names[dtype] : NULL;
    if (name && !*name)
        *name = PyUnicode_InternFromString(tl_dtype_name(dtype));
    return name ? Py_XNewRef(*name) : PyUnicode_FromString(tl_dtype_name(dtype));
}

PyObject *make_entry(const tl_tensor_info *tensor) {
    if (!tensor)
        Py_RETURN_NONE;
    unsigned long long begin = tensor->offset;
    return Py_BuildValue("s#sNIKK", tensor->name.data, (Py_ssize_t)tensor->name.size,
                         tl_dtype_name(tensor->dtype), make_shape(tensor->rank, tensor->shape),
                         tensor->shard, begin, begin + tensor->size);
}

void free_arena(arena *first) {
    while (first) {
        arena *next = first->next;
        free(first);
        first = next;
    }
}

void *read_array(PyObject *tuple, size_t item_size, item_reader read, size_t *count,
                 arena **first) {
    if (!PyTuple_Check(tuple))
        return PyErr_Format(PyExc_TypeError, "expected a tuple, not %.80R", tuple);
    *count = (size_t)PyTuple_Size(tuple);
    arena *made = calloc(sizeof *made + *count * item_size, 1);
    if (!made)
        return PyErr_NoMemory();
    made->next = *first;
    *first = made;
    for (size_t i = 0; i < *count; i++) {
        if (!read(PyTuple_GetItem(tuple, (Py_ssize_t)i), (char *)made->bytes + i * item_size,
                  first))
            return NULL;
    }
    return made->bytes;
}

int read_engine(PyObject *name, void *result) {
    tl_engine *engine = result;
    for (*engine = TL_ENGINE_AUTO; PyUnicode_Check(name) && tl_engine_name(*engine); ++*engine) {
        if (PyUnicode_CompareWithASCIIString(name, tl_engine_name(*engine)) == 0)
            return true;
    }
    PyErr_Format(PyExc_ValueError, "engine is auto, threads, uring, map, cufile or http, not %R",
                 name);
    return false;
}

static PyObject *dtype_bits(PyObject *Py_UNUSED(module), PyObject *name) {
    tl_dtype dtype;
    return read_dtype(name, &dtype) ? PyLong_FromUnsignedLong(tl_dtype_bits(dtype)) : NULL;
}

static PyObject *dtype_cast(PyObject *Py_UNUSED(module), PyObject *arguments) {
    tl_dtype dtype;
    tl_dtype target;
    if (!PyArg_ParseTuple(arguments, "O&O&", read_dtype, &dtype, read_dtype, &target))
        return NULL;
    return Py_BuildValue("z", tl_dtype_name(tl_dtype_cast(dtype, target)));
}

static PyObject *to_size(PyObject *Py_UNUSED(module), PyObject *string) {
    tl_text text;
    uint64_t size = 0;
    if (!read_text(string, &text))
        return NULL;
    tl_text_to_size(text, &size);
    return PyLong_FromUnsignedLongLong(size);
}

/* It asks for no format, which NumPy has none of for BF16 and FP8. */
static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES) < 0)
        return NULL;
    void *address = view.buf;
    PyBuffer_Release(&view);
    return PyLong_FromVoidPtr(address);
}

PyMethodDef value_functions[] = {ONE_ARGUMENT(dtype_bits),
                                 ROW(dtype_cast, METH_VARARGS),
                                 ONE_ARGUMENT(to_size),
                                 ONE_ARGUMENT(address_of),
                                 {0}};
