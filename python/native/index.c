/* From an index expression, as NumPy reads it, to the library's slices. */
#include "native.h"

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

static bool take_dimension(slicing *slicing, const tl_tensor_info *tensor, size_t dimension,
                           PyObject *item) {
    const char *out_of_range = "Invalid index %S for dimension %zu of size %zd";
    Py_ssize_t size = (Py_ssize_t)tensor->shape[dimension];
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 1;
    Py_ssize_t count = 1;
    if (size < 0)
        return PyErr_Format(PyExc_OverflowError, "dimension %zu is too long to index", dimension);
    if (PySlice_Check(item)) {
        if (PySlice_Unpack(item, &start, &stop, &step) < 0)
            return false;
        count = PySlice_AdjustIndices(size, &start, &stop, step);
        slicing->shape[slicing->rank++] = (uint64_t)count;
    } else {
        start = PyNumber_AsSsize_t(item, NULL);
        if (PyErr_Occurred())
            return false;
        if (start < -size || start >= size)
            return raise_as("index", 0, PyUnicode_FromFormat(out_of_range, item, dimension, size));
        start += start < 0 ? size : 0;
        slicing->reshapes = true;
    }
    if (count <= 1) {
        start *= count;
        stop = start + count;
        step = 1;
    }
    if (count != size || step != 1)
        slicing->slices[slicing->slice_count++] =
            (tl_slice){dimension, start, stop < 0 ? INT64_MIN : stop, step};
    return true;
}

/* An index that is no tuple is one item. */
static PyObject *item_at(PyObject *index, size_t number) {
    return PyTuple_Check(index) ? PyTuple_GetItem(index, (Py_ssize_t)number) : index;
}

/* An ellipsis stands for `spare` dimensions. */
static bool apply(slicing *slicing, const tl_tensor_info *tensor, PyObject *index, size_t count,
                  size_t spare) {
    size_t dimension = 0;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = item_at(index, i);
        if (item == Py_None) {
            slicing->shape[slicing->rank++] = 1;
            slicing->reshapes = true;
        } else if (item == Py_Ellipsis) {
            for (; spare > 0; spare--)
                slicing->shape[slicing->rank++] = tensor->shape[dimension++];
        } else if (!take_dimension(slicing, tensor, dimension++, item)) {
            return false;
        }
    }
    while (dimension < tensor->rank)
        slicing->shape[slicing->rank++] = tensor->shape[dimension++];
    return true;
}

static bool refuse(const tl_tensor_info *tensor, PyObject *index) {
    PyObject *name = make_text(tensor->name);
    PyObject *shape = name ? make_shape(tensor->rank, tensor->shape) : NULL;
    if (shape)
        raise_as(
            "index", 0,
            PyUnicode_FromFormat("tensor %R of shape %S cannot take [%S]", name, shape, index));
    Py_XDECREF(name);
    Py_XDECREF(shape);
    return false;
}

bool resolve_index(const tl_tensor_info *tensor, PyObject *index, slicing *slicing) {
    *slicing = (struct slicing){0};
    size_t count = PyTuple_Check(index) ? (size_t)PyTuple_Size(index) : 1;
    size_t taken = 0;
    size_t ellipses = 0;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = item_at(index, i);
        bool is_mark = item == Py_None || item == Py_Ellipsis;
        if (!is_mark && !PySlice_Check(item) && !is_integer(item))
            return !PyErr_Occurred();
        taken += !is_mark;
        ellipses += item == Py_Ellipsis;
    }
    if (taken > tensor->rank || ellipses > 1)
        return refuse(tensor, index);
    slicing->slices =
        malloc(taken * sizeof(tl_slice) + (tensor->rank + count + 1) * sizeof(uint64_t));
    if (!slicing->slices)
        return PyErr_NoMemory();
    slicing->shape = (uint64_t *)(slicing->slices + taken);
    return apply(slicing, tensor, index, count, tensor->rank - taken);
}

static PyObject *slice_at(void *slices, size_t index) {
    const tl_slice *slice = (const tl_slice *)slices + index;
    return Py_BuildValue("klll", slice->dimension, slice->start, slice->stop, slice->step);
}

static PyObject *resolve(PyObject *Py_UNUSED(module), PyObject *arguments) {
    tl_tensor_info tensor = {0};
    PyObject *index = NULL;
    PyObject *shape = NULL;
    arena *arena = NULL;
    slicing slicing = {0};
    if (PyArg_ParseTuple(arguments, "O&OO", read_text, &tensor.name, &index, &shape))
        tensor.shape = read_array(shape, sizeof(uint64_t), read_number, &tensor.rank, &arena);
    PyObject *result =
        tensor.shape && resolve_index(&tensor, index, &slicing) && slicing.slices
            ? Py_BuildValue("NN", make_list(slicing.slice_count, slice_at, slicing.slices),
                            make_shape(slicing.rank, slicing.shape))
            : unless_raised(Py_NewRef(Py_None));
    free(slicing.slices);
    free_arena(arena);
    return result;
}

PyMethodDef index_functions[] = {{"resolve_index", resolve, METH_VARARGS, NULL}, {0}};
