/* What is behind safe_open: a file whose tensors are read on demand, and the slices of those. */
#include "native.h"

#include <stdlib.h>
#include <time.h>

#define SURELY_FITS ((uint64_t)64 << 20)

/* Its handle keeps the arguments that these borrow from. */
typedef struct file {
    PyObject *model_object;
    const tl_model *model;
    PyObject *receive; /* From a Tensor, and perhaps a shape, to the framework's tensor. */
    tl_load_options options;
    tl_reader *reader; /* NULL until the first read. */
    const tl_context *reader_context;
} file;

/* Finding it out takes longer than opening a file, so an answer serves for up to a second. */
static uint64_t available_memory(void) {
    static uint64_t available;
    static time_t asked_at;
    if (time(NULL) != asked_at) {
        asked_at = time(NULL);
        available = tl_available_memory();
    }
    return available;
}

/* Asks for views where safetensors has them, and keeps the file cached for the next run. */
static void choose_engine(file *file, bool wants_views) {
    uint64_t size = 0;
    for (size_t i = 0; i < tl_model_shard_count(file->model); i++)
        size += tl_model_shard(file->model, i)->size;
    bool has_views = wants_views && tl_model_path(file->model)[0] == '/';
    bool fits = has_views || size <= SURELY_FITS || size <= available_memory() / 2;
    file->options.engine = has_views ? TL_ENGINE_MAP : TL_ENGINE_AUTO;
    file->options.cache = fits ? TL_CACHE_KEEP : TL_CACHE_AUTO;
    if (!is_logging())
        return;
    PyObject *path = PyUnicode_DecodeFSDefault(tl_model_path(file->model));
    if (path)
        PySys_FormatStderr("tensorlift: reading %R: engine %s, cache %s\n", path,
                           tl_engine_name(file->options.engine),
                           tl_cache_name(file->options.cache));
    Py_XDECREF(path);
}

/* Returns whether a call is worth repeating, since the mount refuses mmap. */
static bool gives_up_views(file *file, const tl_load_options *tried, tl_status status) {
    bool does = status == TL_ERROR_UNSUPPORTED && tried->engine == TL_ENGINE_MAP;
    if (does)
        choose_engine(file, false);
    return does;
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *arguments) {
    file made = {.options = usual_load_options()};
    tl_load_options *options = &made.options;
    int wants_views = 0;
    int may_map = 0;
    if (!PyArg_ParseTuple(arguments, "O!Opp|iO&O", types[MODEL_TYPE], &made.model_object,
                          &made.receive, &wants_views, &may_map, &options->device.number,
                          read_address, &options->cuda_stream, &options->allocator_context))
        return NULL;
    made.model = pointer_of(made.model_object);
    options->unaligned_views = true;
    options->copy_from_mapping = may_map;
    use_allocator(options);
    choose_engine(&made, wants_views);
    handle *self = create_handle(FILE_TYPE, arguments);
    if (self && (self->pointer = malloc(sizeof made)))
        *(file *)self->pointer = made;
    else if (self)
        PyErr_NoMemory();
    return unless_raised((PyObject *)self);
}

static void free_file(PyObject *self) {
    file *file = pointer_of(self);
    if (file && file->reader)
        WITHOUT_GIL(tl_reader_close(file->reader));
    free(file);
    free_handle(self);
}

/* A fork gives the process a new context. */
static tl_load_options options_of(const file *file) {
    tl_load_options options = file->options;
    options.context = process_context();
    return options;
}

static bool open_reader(file *file) {
    if (file->reader_context && file->reader_context != process_context()) {
        tl_reader_close(file->reader); /* It is a parent's, which would keep nothing here. */
        file->reader = NULL;
    }
    tl_error error;
    while (!file->reader) {
        tl_load_options options = options_of(file);
        file->reader_context = options.context;
        tl_status status = tl_reader_open(file->model, &options, &file->reader, &error);
        if (status != TL_OK && !gives_up_views(file, &options, status))
            return fail(&error);
    }
    return true;
}

/* It takes the tensor and the shape over. The shape may be NULL. */
static PyObject *receive(const file *file, tl_tensor *tensor, PyObject *shape) {
    PyObject *loaded = adopt_tensor(tensor);
    PyObject *result = loaded && !PyErr_Occurred()
                           ? PyObject_CallFunctionObjArgs(file->receive, loaded, shape, NULL)
                           : NULL;
    Py_XDECREF(loaded);
    Py_XDECREF(shape);
    return result;
}

static PyObject *read_slice(file *file, const tl_tensor_info *info, const slicing *slicing) {
    if (!open_reader(file))
        return NULL;
    tl_request request = {sizeof request, info->name, slicing->slices,
                          .slice_count = slicing->slice_count};
    tl_tensor *tensor = NULL;
    tl_error error;
    WITHOUT_GIL(tl_reader_get(file->reader, &request, &tensor, &error));
    if (!tensor || PyErr_Occurred()) { /* Ctrl-C may have met a tensor further on. */
        tl_tensor_free(tensor);
        return fail(&error);
    }
    clear_allocator_error();
    return receive(file, tensor,
                   slicing->reshapes ? make_shape(slicing->rank, slicing->shape) : NULL);
}

static const tl_tensor_info *find(const file *file, PyObject *name) {
    tl_text text;
    if (!read_text(name, &text))
        return NULL;
    const tl_tensor_info *info = tl_model_find(file->model, text);
    if (!info)
        raise_as("", 0, PyUnicode_FromFormat("File does not contain tensor %U", name));
    return info;
}

static PyObject *get_tensor(PyObject *self, PyObject *name) {
    const tl_tensor_info *info = find(pointer_of(self), name);
    return info ? read_slice(pointer_of(self), info, &(slicing){0}) : NULL;
}

static PyObject *receive_all(const file *file, tl_tensors *tensors) {
    log_report(file->model, tl_tensors_report(tensors));
    PyObject *result = PyDict_New();
    for (size_t i = 0; result && i < tl_tensors_count(tensors); i++) {
        PyObject *name = make_text(tl_model_tensor(file->model, i)->name);
        PyObject *tensor = name ? receive(file, tl_tensors_take(tensors, i), NULL) : NULL;
        if (!tensor || PyDict_SetItem(result, name, tensor) < 0)
            Py_CLEAR(result);
        Py_XDECREF(name);
        Py_XDECREF(tensor);
    }
    return result;
}

static PyObject *get_tensors(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    file *file = pointer_of(self);
    tl_tensors *tensors = NULL;
    tl_error error;
    tl_status status = TL_OK;
    tl_load_options options;
    do {
        options = options_of(file);
        WITHOUT_GIL(status = tl_load(file->model, &options, &tensors, &error));
    } while (gives_up_views(file, &options, status));
    PyObject *result = tensors && !PyErr_Occurred() ? receive_all(file, tensors) : fail(&error);
    tl_tensors_free(tensors);
    return result;
}

static PyObject *model(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return Py_NewRef(((file *)pointer_of(self))->model_object);
}

static PyObject *gives_views(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(((file *)pointer_of(self))->options.engine == TL_ENGINE_MAP);
}

static PyMethodDef file_methods[] = {NO_ARGUMENTS(model),
                                     NO_ARGUMENTS(gives_views),
                                     ONE_ARGUMENT(get_tensor),
                                     NO_ARGUMENTS(get_tensors),
                                     {0}};

const type_spec file_spec = {"tensorlift._native.File", free_file, .methods = file_methods};

PyMethodDef file_functions[] = {ROW(open_file, METH_VARARGS), {0}};

/* A slice's handle points to its tensor's description, and keeps the file. */
static PyObject *create_slice(PyTypeObject *type, PyObject *arguments,
                              PyObject *Py_UNUSED(keywords)) {
    PyObject *file = NULL;
    PyObject *name = NULL;
    if (!PyArg_UnpackTuple(arguments, "Slice", 2, 2, &file, &name))
        return NULL;
    if (!Py_IS_TYPE(file, (PyTypeObject *)types[FILE_TYPE]))
        return raise_as("", 0, PyUnicode_FromString("File is closed"));
    const tl_tensor_info *info = find(pointer_of(file), name);
    handle *self = info ? (handle *)PyType_GenericAlloc(type, 0) : NULL;
    if (self) {
        self->pointer = (void *)info;
        self->kept = Py_NewRef(file);
    }
    return (PyObject *)self;
}

static PyObject *get_shape(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const tl_tensor_info *info = pointer_of(self);
    return make_shape(info->rank, info->shape);
}

static PyObject *get_dtype(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return make_dtype(((const tl_tensor_info *)pointer_of(self))->dtype);
}

static PyObject *get_file(PyObject *self, void *Py_UNUSED(nothing)) {
    return Py_NewRef(((handle *)self)->kept);
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(nothing)) {
    return make_text(((const tl_tensor_info *)pointer_of(self))->name);
}

/* Returns how many of the last slices a strided view can take instead, at no copy. */
static size_t count_view_slices(const file *file, const tl_tensor_info *info,
                                const slicing *slicing) {
    size_t count = 0;
    for (size_t i = 0; i < slicing->slice_count; i++) {
        if (slicing->slices[i].dimension > 0 && slicing->slices[i].step < 0)
            return 0;
        count += slicing->slices[i].dimension > 0;
    }
    return file->options.engine == TL_ENGINE_MAP && tl_dtype_bits(info->dtype) >= 8 ? count : 0;
}

static PyObject *view_columns(file *file, const tl_tensor_info *info, const slicing *whole,
                              size_t count) {
    slicing rows = {whole->slices, .slice_count = whole->slice_count - count};
    PyObject *view = read_slice(file, info, &rows);
    for (size_t i = rows.slice_count; view && i < whole->slice_count; i++) {
        const tl_slice *slice = &whole->slices[i];
        PyObject *index = PyTuple_New((Py_ssize_t)slice->dimension + 1);
        for (size_t k = 0; index && k <= slice->dimension; k++)
            PyTuple_SetItem(index, (Py_ssize_t)k,
                            k < slice->dimension
                                ? PySlice_New(NULL, NULL, NULL)
                                : PyObject_CallFunction((PyObject *)&PySlice_Type, "lll",
                                                        slice->start, slice->stop, slice->step));
        PyObject *narrower = PyErr_Occurred() ? NULL : PyObject_GetItem(view, index);
        Py_XDECREF(index);
        Py_DECREF(view);
        view = narrower;
    }
    if (!view || !whole->reshapes)
        return view;
    PyObject *reshaped =
        PyObject_CallMethod(view, "reshape", "N", make_shape(whole->rank, whole->shape));
    Py_DECREF(view);
    return reshaped;
}

/* A list or a mask is left to the framework. */
static PyObject *index_whole(file *file, const tl_tensor_info *info, PyObject *index) {
    PyObject *whole = read_slice(file, info, &(slicing){0});
    PyObject *result = whole ? PyObject_GetItem(whole, index) : NULL;
    Py_XDECREF(whole);
    return result;
}

static PyObject *get_item(PyObject *self, PyObject *given) {
    file *file = pointer_of(((handle *)self)->kept);
    const tl_tensor_info *info = pointer_of(self);
    bool is_empty_list = PyList_Check(given) && PyList_Size(given) == 0;
    PyObject *index =
        is_empty_list ? PyObject_CallFunction((PyObject *)&PySlice_Type, "i", 0) : Py_NewRef(given);
    slicing slicing = {0};
    PyObject *result = NULL;
    if (index && resolve_index(info, index, &slicing) && open_reader(file)) {
        size_t count = count_view_slices(file, info, &slicing);
        result = !slicing.slices ? index_whole(file, info, index)
                 : count > 0     ? view_columns(file, info, &slicing, count)
                                 : read_slice(file, info, &slicing);
    }
    free(slicing.slices);
    Py_XDECREF(index);
    return result;
}

/* This makes it iterable. */
static PyObject *get_row(PyObject *self, Py_ssize_t number) {
    PyObject *index = PyLong_FromSsize_t(number);
    PyObject *row = index ? PyObject_GetItem(self, index) : NULL;
    Py_XDECREF(index);
    return row;
}

static PyMethodDef slice_methods[] = {
    {"get_shape", get_shape, METH_NOARGS, "get_shape($self)\n--\n\n"},
    {"get_dtype", get_dtype, METH_NOARGS, "get_dtype($self)\n--\n\n"},
    {0}};
static PyGetSetDef slice_properties[] = {
    {"_name", .get = get_name}, {"_file", .get = get_file}, {0}};

const type_spec slice_spec = {"tensorlift._native.Slice",
                              free_handle,
                              slice_methods,
                              {SLOT(Py_tp_new, create_slice),
                               SLOT(Py_mp_subscript, get_item),
                               SLOT(Py_sq_item, get_row),
                               {Py_tp_getset, slice_properties}},
                              .is_base = true};
