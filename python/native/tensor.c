/* Memory that frameworks take over without a copy, through DLPack or the buffer protocol. */
#include "native.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dlpack.h"

#define CAPSULE_NAME "dltensor" /* Whoever takes the tensor out renames the capsule. */
#define ALIGNMENT ((size_t)64)
#define WORTH_HUGE_PAGES ((size_t)2 << 20)

/* It has no Python object in it, so it may outlive the interpreter. */
typedef struct block {
    dl_tensor exported;
    atomic_size_t references;
    tl_tensor *tensor; /* One of these two has the memory, or else that follows the shape. */
    tl_buffer *buffer;
    tl_dtype dtype;
    size_t rank;
    int64_t size;
    uint64_t shape[];
} block;

static void release(dl_tensor *exported) {
    block *self = (block *)exported;
    if (--self->references > 0)
        return;
    tl_tensor_free(self->tensor);
    tl_buffer_release(self->buffer);
    free(self);
}

/* Few frameworks know DLPack's codes for FP8 and below, so those go as bytes. */
static uint8_t kind_of(tl_dtype dtype) {
    if (dtype == TL_DTYPE_BOOL || dtype == TL_DTYPE_BF16)
        return dtype == TL_DTYPE_BOOL ? DL_BOOL : DL_BFLOAT;
    char letter = tl_dtype_name(dtype)[0];
    if (letter == 'F' && tl_dtype_bits(dtype) > 8)
        return DL_FLOAT;
    return letter == 'I' ? DL_SIGNED : letter == 'C' ? DL_COMPLEX : DL_UNSIGNED;
}

static block *create_block(const tl_tensor_info *info, size_t extra) {
    block *self = malloc(sizeof *self + info->rank * sizeof *self->shape + extra);
    if (!self) {
        PyErr_NoMemory();
        return NULL;
    }
    bool is_packed = tl_dtype_bits(info->dtype) < 8;
    *self = (block){.exported = {.device_type = DL_DEVICE_CPU,
                                 .rank = is_packed ? 1 : (int32_t)info->rank,
                                 .kind = kind_of(info->dtype),
                                 .bits = is_packed ? 8 : (uint8_t)tl_dtype_bits(info->dtype),
                                 .lanes = 1,
                                 .shape = is_packed ? &self->size : (int64_t *)self->shape,
                                 .release = release},
                    .references = 1,
                    .dtype = info->dtype,
                    .rank = info->rank,
                    .size = (int64_t)info->size};
    for (size_t i = 0; i < info->rank; i++)
        self->shape[i] = info->shape[i];
    return self;
}

static PyObject *adopt_block(block *block, tl_text name) {
    PyObject *text = make_text(name);
    handle *self = text ? create_handle(TENSOR_TYPE, text) : NULL;
    Py_XDECREF(text);
    if (self)
        self->pointer = block;
    else
        release(&block->exported);
    return (PyObject *)self;
}

PyObject *adopt_tensor(tl_tensor *tensor) {
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    block *block = create_block(info, 0);
    if (!block) {
        tl_tensor_free(tensor);
        return NULL;
    }
    block->tensor = tensor;
    if (tl_tensor_device(tensor).kind == TL_DEVICE_CPU)
        block->exported.data = tl_tensor_data(tensor);
    else
        block->size = 0; /* Its memory is reached through its owner alone. */
    return adopt_block(block, info->name);
}

PyObject *adopt_buffer(tl_buffer *buffer) {
    uint64_t size = tl_buffer_size(buffer);
    block *block = create_block(
        &(tl_tensor_info){.dtype = TL_DTYPE_U8, .rank = 1, .shape = &size, .size = size}, 0);
    if (!block) {
        tl_buffer_release(buffer);
        return NULL;
    }
    block->buffer = buffer;
    block->exported.data = tl_buffer_data(buffer);
    return adopt_block(block, tl_text_of(""));
}

int read_buffer(PyObject *tensor_or_none, void *buffer) {
    if (Py_IS_TYPE(tensor_or_none, types[TENSOR_TYPE]))
        *(tl_buffer **)buffer = ((const block *)pointer_of(tensor_or_none))->buffer;
    return tensor_or_none == Py_None || *(tl_buffer **)buffer || PyErr_BadArgument();
}

/* The new pages move in as soon as they are filled, so that only one range exists twice. */
static bool replace_pages(char *data, size_t size, const int64_t *bounds, size_t count) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    for (size_t i = 0, moved = 0; fresh != MAP_FAILED && i <= count; i += 2) {
        size_t until = i < count ? (size_t)(bounds[i] - bounds[i] % getpagesize()) : size;
        if (until > moved && mremap(fresh + moved, until - moved, until - moved,
                                    MREMAP_MAYMOVE | MREMAP_FIXED, data + moved) == MAP_FAILED) {
            munmap(fresh + moved, size - moved);
            return false;
        }
        moved = until;
        if (i < count)
            memcpy(fresh + bounds[i], data + bounds[i], (size_t)(bounds[i + 1] - bounds[i]));
    }
    return fresh != MAP_FAILED;
}

/* Even the copied pages of a private mapping are lost when its file is cut short. */
static PyObject *detach(PyObject *self, PyObject *tuple) {
    const block *block = pointer_of(self);
    arena *arena = NULL;
    size_t count = 0;
    bool works = false;
    const int64_t *bounds = read_array(tuple, sizeof *bounds, read_number, &count, &arena);
    if (bounds)
        WITHOUT_GIL(works =
                        replace_pages(block->exported.data, (size_t)block->size, bounds, count));
    free_arena(arena);
    return works ? Py_NewRef(Py_None) : bounds ? PyErr_NoMemory() : NULL;
}

static void free_tensor(PyObject *self) {
    release(pointer_of(self));
    free_handle(self);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const block *block = pointer_of(self);
    return PyBuffer_FillInfo(view, self, block->exported.data, block->size, false, flags);
}

static void free_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, CAPSULE_NAME))
        release(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static PyObject *to_dlpack(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    block *block = pointer_of(self);
    PyObject *capsule = PyCapsule_New(&block->exported, CAPSULE_NAME, free_capsule);
    block->references += capsule != NULL;
    return capsule;
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(nothing)) {
    return Py_NewRef(((handle *)self)->kept);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(nothing)) {
    return make_dtype(((const block *)pointer_of(self))->dtype);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(nothing)) {
    const block *block = pointer_of(self);
    return make_shape(block->rank, block->shape);
}

static PyObject *get_owner(PyObject *self, void *Py_UNUSED(nothing)) {
    const tl_tensor *tensor = ((const block *)pointer_of(self))->tensor;
    return Py_NewRef(tensor && tl_tensor_owner(tensor) ? tl_tensor_owner(tensor) : Py_None);
}

static PyMethodDef methods[] = {NO_ARGUMENTS(to_dlpack), ONE_ARGUMENT(detach), {0}};
static PyGetSetDef properties[] = {{"name", .get = get_name},
                                   {"dtype", .get = get_dtype},
                                   {"shape", .get = get_shape},
                                   {"owner", .get = get_owner},
                                   {0}};
const type_spec tensor_spec = {
    "tensorlift._native.Tensor", free_tensor, .methods = methods,
    .more = {SLOT(Py_bf_getbuffer, get_buffer), {Py_tp_getset, properties}}};

/* The heap may have the pages already. If not, huge ones are quicker to fault in. */
static block *create_with_memory(const tl_tensor_info *info) {
    block *block = create_block(info, ALIGNMENT + info->size);
    if (!block)
        return NULL;
    char *spare = (char *)(block->shape + info->rank);
    char *data = block->exported.data = spare + -(uintptr_t)spare % ALIGNMENT;
    size_t lead = (uintptr_t)data % (size_t)getpagesize();
    if (info->size >= WORTH_HUGE_PAGES)
        madvise(data - lead, lead + info->size, MADV_HUGEPAGE);
    return block;
}

PyObject *copy_tensor(const tl_tensor_info *info, const void *bytes) {
    block *block = create_with_memory(info);
    if (!block)
        return NULL;
    if (info->size < WORTH_HUGE_PAGES)
        memcpy(block->exported.data, bytes, info->size);
    else
        WITHOUT_GIL(memcpy(block->exported.data, bytes, info->size));
    return adopt_block(block, info->name);
}

/* Its shape is that of a tensor which exists, or which the library has checked. */
static PyObject *allocate_tensor(PyObject *Py_UNUSED(module), PyObject *arguments) {
    tl_tensor_info info = {0};
    PyObject *shape = NULL;
    arena *arena = NULL;
    block *block = NULL;
    if (PyArg_ParseTuple(arguments, "O&O&O", read_text, &info.name, read_dtype, &info.dtype,
                         &shape) &&
        (info.shape = read_array(shape, sizeof(uint64_t), read_number, &info.rank, &arena))) {
        uint64_t bits = tl_dtype_bits(info.dtype);
        for (size_t i = 0; i < info.rank; i++)
            bits *= info.shape[i];
        info.size = bits / 8;
        block = create_with_memory(&info);
    }
    free_arena(arena);
    return block ? adopt_block(block, info.name) : NULL;
}

PyMethodDef tensor_functions[] = {ROW(allocate_tensor, METH_VARARGS), {0}};
