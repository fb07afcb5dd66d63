/* From an index expression, as NumPy reads it, to the library's slices. */
#include "native.h"

/* What the items so far have made of a tensor. */
typedef struct slicing {
    PyObject *whole;      /* The tensor's shape. */
    Py_ssize_t dimension; /* The one that the next item takes. */
    PyObject *slices;     /* Those of dimensions that are not taken whole. */
    PyObject *shape;
} slicing;

static bool is_integer(PyObject *item) {
    if (PyLong_Check(item))
        return !PyBool_Check(item);
    /* An array has __index__ too, and means something else. */
    PyObject *numbers = PyImport_ImportModule("numbers");
    PyObject *integral = numbers ? PyObject_GetAttrString(numbers, "Integral") : NULL;
    bool is_one = integral && PyObject_IsInstance(item, integral) == 1;
    Py_XDECREF(integral);
    Py_XDECREF(numbers);
    return is_one;
}

/* Takes the item over, which is NULL after a failure. */
static bool append(PyObject *list, PyObject *item) {
    bool works = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return works;
}

static bool keep_whole(slicing *slicing, Py_ssize_t count) {
    for (; count > 0; count--) {
        if (PyList_Append(slicing->shape, PyList_GetItem(slicing->whole, slicing->dimension++)) < 0)
            return false;
    }
    return true;
}

static bool take_dimension(slicing *slicing, PyObject *item) {
    const char *out_of_range = "Invalid index %S for dimension %zd of size %zd";
    Py_ssize_t dimension = slicing->dimension++;
    Py_ssize_t size = PyLong_AsSsize_t(PyList_GetItem(slicing->whole, dimension));
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 1;
    Py_ssize_t count = 1;
    if (size < 0 || (PySlice_Check(item) && PySlice_Unpack(item, &start, &stop, &step) < 0))
        return false;
    if (PySlice_Check(item)) {
        count = PySlice_AdjustIndices(size, &start, &stop, step);
        if (!append(slicing->shape, PyLong_FromSsize_t(count)))
            return false;
    } else {
        start = PyNumber_AsSsize_t(item, NULL);
        if (PyErr_Occurred())
            return false;
        if (start < -size || start >= size)
            return raise_as("index", 0, PyUnicode_FromFormat(out_of_range, item, dimension, size));
        start += start < 0 ? size : 0;
    }
    if (count <= 1) {
        start *= count;
        stop = start + count;
        step = 1;
    }
    return (count == size && step == 1) ||
           append(slicing->slices, Py_BuildValue("nnLn", dimension, start,
                                                 stop < 0 ? LLONG_MIN : (long long)stop, step));
}

/* An ellipsis stands for `spare` dimensions. */
static PyObject *apply(PyObject *items, PyObject *whole, Py_ssize_t spare) {
    slicing slicing = {whole, 0, PyList_New(0), PyList_New(0)};
    bool works = slicing.slices && slicing.shape;
    for (Py_ssize_t i = 0; works && i < PyTuple_Size(items); i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        works = item == Py_None       ? append(slicing.shape, PyLong_FromLong(1))
                : item == Py_Ellipsis ? keep_whole(&slicing, spare)
                                      : take_dimension(&slicing, item);
    }
    PyObject *result = works && keep_whole(&slicing, PyList_Size(whole) - slicing.dimension)
                           ? Py_BuildValue("NO", PyList_AsTuple(slicing.slices), slicing.shape)
                           : NULL;
    Py_XDECREF(slicing.slices);
    Py_XDECREF(slicing.shape);
    return result;
}

static PyObject *resolve_items(PyObject *name, PyObject *index, PyObject *items, PyObject *whole) {
    Py_ssize_t spare = PyList_Size(whole);
    Py_ssize_t ellipses = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        bool is_mark = item == Py_None || item == Py_Ellipsis;
        if (!is_mark && !PySlice_Check(item) && !is_integer(item))
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
        spare -= !is_mark;
        ellipses += item == Py_Ellipsis;
    }
    if (spare < 0 || ellipses > 1)
        return raise_as(
            "index", 0,
            PyUnicode_FromFormat("tensor %R of shape %S cannot take [%S]", name, whole, index));
    return apply(items, whole, spare);
}

static PyObject *resolve_index(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name = NULL;
    PyObject *index = NULL;
    PyObject *whole = NULL;
    if (!PyArg_ParseTuple(arguments, "OOO!", &name, &index, &PyList_Type, &whole))
        return NULL;
    PyObject *items = PyTuple_Check(index) ? Py_NewRef(index) : PyTuple_Pack(1, index);
    PyObject *result = items ? resolve_items(name, index, items, whole) : NULL;
    Py_XDECREF(items);
    return result;
}

PyMethodDef index_functions[] = {ROW(resolve_index, METH_VARARGS), {0}};
