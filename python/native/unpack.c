/* Copying the tensors out of a file that is in memory. */
#include "native.h"

typedef struct image {
    const tl_header *header;
    const char *data;
} image;

static PyObject *copy_to_tensor(void *source, size_t index) {
    const image *image = source;
    const tl_tensor_info *info = tl_header_tensor(image->header, index);
    return copy_tensor(info, image->data + info->offset);
}

static PyObject *copy_to_record(void *source, size_t index) {
    const image *image = source;
    const tl_tensor_info *info = tl_header_tensor(image->header, index);
    return Py_BuildValue(
        "N{sNsssN}", make_text(info->name), "shape", make_shape(info->rank, info->shape), "dtype",
        tl_dtype_name(info->dtype), "data",
        PyByteArray_FromStringAndSize(image->data + info->offset, (Py_ssize_t)info->size));
}

static PyObject *copy_all(PyObject *bytes, PyObject *(*copy)(void *image, size_t index)) {
    Py_buffer view;
    if (PyObject_GetBuffer(bytes, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    tl_header *header = NULL;
    tl_error error;
    PyObject *list = NULL;
    if (tl_header_parse(view.buf, (size_t)view.len, NULL, &header, &error) == TL_OK)
        list = make_list(tl_header_tensor_count(header), copy,
                         &(image){header, (const char *)view.buf + tl_header_data_offset(header)});
    else
        fail(&error);
    tl_header_free(header);
    PyBuffer_Release(&view);
    return list;
}

static PyObject *unpack(PyObject *Py_UNUSED(module), PyObject *bytes) {
    return copy_all(bytes, copy_to_tensor);
}

static PyObject *deserialize(PyObject *Py_UNUSED(module), PyObject *bytes) {
    return copy_all(bytes, copy_to_record);
}

PyMethodDef unpack_functions[] = {ONE_ARGUMENT(unpack), ONE_ARGUMENT(deserialize), {0}};
