/* What the extension's files share. A function that returns false or NULL has set an exception.
 * python/tensorlift/_native.pyi describes the module as Python sees it. */
#ifndef TL_NATIVE_H
#define TL_NATIVE_H

#include <Python.h>

#include <stdlib.h>

#include <tensorlift/tensorlift.h>

/* Python's slots take any function as a void pointer, which POSIX allows and ISO C does not. */
#define SLOT(number, function)                                                                     \
    { (number), __extension__(void *)(function) }

/* Rows of a PyMethodDef table. */
#define ROW(function, flags)                                                                       \
    { #function, (PyCFunction)(void (*)(void))(function), (flags), NULL }
#define NO_ARGUMENTS(function) ROW(function, METH_NOARGS)
#define ONE_ARGUMENT(function) ROW(function, METH_O)
#define WITH_KEYWORDS(function) ROW(function, METH_VARARGS | METH_KEYWORDS)

/* Runs a statement while other Python threads run too. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *paused = PyEval_SaveThread();                                               \
        statement;                                                                                 \
        PyEval_RestoreThread(paused);                                                              \
    } while (0)

typedef enum type {
    TENSOR_TYPE,
    MODEL_TYPE,
    STREAM_TYPE,
    FILE_TYPE,
    SLICE_TYPE,
    SAVING_TYPE,
    RECORDER_TYPE,
    SERVER_TYPE,
    LOCAL_COPY_TYPE,
    DRAFT_TYPE,
    SHARD_WRITER_TYPE,
    CHECKPOINTS_TYPE,
    DELTA_TYPE,
    DELTA_WRITER_TYPE,
    VERSIONS_TYPE,
    VERSION_DRAFT_TYPE,
    TYPE_COUNT,
} type;

typedef struct type_spec {
    const char *name;
    destructor free;
    PyMethodDef *methods;
    PyType_Slot more[4];
    bool is_base; /* Python makes its instances, and may derive classes from it. */
} type_spec;

extern PyTypeObject *types[TYPE_COUNT];
extern const type_spec tensor_spec, model_spec, stream_spec, file_spec, slice_spec, saving_spec,
    recorder_spec, server_spec, local_copy_spec, draft_spec, shard_writer_spec, checkpoints_spec,
    delta_spec, delta_writer_spec, versions_spec, version_draft_spec;
extern PyMethodDef model_functions[], unpack_functions[], value_functions[], load_functions[],
    save_functions[], diff_functions[], training_functions[], remote_functions[], draft_functions[],
    file_functions[], index_functions[], checkpoints_functions[], delta_functions[],
    versions_functions[], tensor_functions[], tool_functions[];

/* Every object of ours: a handle of the library, and perhaps one object that it needs. */
typedef struct handle {
    PyObject base;
    union {
        void *pointer;
        tl_model *model;
        tl_stream *stream;
        tl_saving *saving;
        tl_recorder *recorder;
        tl_server *server;
        tl_local_copy *copy;
        tl_draft *draft;
        tl_shard_writer *writer;
        tl_checkpoints *checkpoints;
        tl_delta *delta;
        tl_delta_writer *delta_writer;
        tl_versions *versions;
        tl_version_draft *version_draft;
    };
    PyObject *kept;
} handle;

/* Returns a handle whose pointer is still NULL. `kept` may be NULL. */
handle *create_handle(type type, PyObject *kept);
void free_handle(PyObject *self);

static inline void *pointer_of(PyObject *self) {
    return ((handle *)self)->pointer;
}

/* For a call that ends the library's handle. */
static inline void *take_pointer(PyObject *self) {
    void *pointer = pointer_of(self);
    ((handle *)self)->pointer = NULL;
    return pointer;
}

/* Defines a method that ends the library's handle with `call(handle, &error)`. */
#define FINISHER(method, call)                                                                     \
    static PyObject *method(PyObject *self, PyObject *Py_UNUSED(nothing)) {                        \
        void *pointer = take_pointer(self);                                                        \
        tl_error error;                                                                            \
        tl_status status = TL_OK;                                                                  \
        WITHOUT_GIL(status = call(pointer, &error));                                               \
        return none_or_fail(status, &error);                                                       \
    }

/* Defines a method and a destructor that end it with `call(handle)`, which must accept NULL. */
#define RELEASERS(method, destructor, call)                                                        \
    static PyObject *method(PyObject *self, PyObject *Py_UNUSED(nothing)) {                        \
        void *pointer = take_pointer(self);                                                        \
        WITHOUT_GIL(call(pointer));                                                                \
        Py_RETURN_NONE;                                                                            \
    }                                                                                              \
    static void destructor(PyObject *self) {                                                       \
        Py_DECREF(method(self, NULL));                                                             \
        free_handle(self);                                                                         \
    }

/* Returns a tensor that has a copy of these bytes. */
PyObject *copy_tensor(const tl_tensor_info *info, const void *bytes);

/* These take their argument over, after a failure too. A buffer becomes a tensor of bytes. */
PyObject *adopt_tensor(tl_tensor *tensor);
PyObject *adopt_buffer(tl_buffer *buffer);

/* A converter for "O&", from what adopt_buffer() returned, or from None. */
int read_buffer(PyObject *tensor_or_none, void *buffer);

/* Raises the library's failure, unless an exception from a callback caused it. Returns NULL. */
PyObject *fail(const tl_error *error);

/* Raises our error, of a kind that _errors.py knows, and returns NULL. It takes the message over,
 * which is NULL if an exception is set already. */
PyObject *raise_as(const char *kind, int system_code, PyObject *message);

static inline PyObject *none_or_fail(tl_status status, const tl_error *error) {
    return status == TL_OK && !PyErr_Occurred() ? Py_NewRef(Py_None) : fail(error);
}

/* A tl_progress_callback that lets Ctrl-C cancel. Its context is the user's callable, or None. */
bool on_progress(void *callable, uint64_t done, uint64_t total);

/* A tl_warning_callback. If a filter turns the warning into an exception, that waits for fail(),
 * and cancels at the next on_progress(). */
void warn(void *nothing, const char *message);

/* For a model's `on_wait`. */
void warn_of_wait(void *nothing, const char *message);

/* Returns the callback that asks the clouds' SDKs if the environment says to, or else NULL. */
tl_credentials_callback wanted_credentials(void);
bool watch_exit(void);

/* Returns the result of a call that succeeded, which it takes over, unless a warning was raised. */
static inline PyObject *unless_raised(PyObject *result) {
    if (PyErr_Occurred())
        Py_CLEAR(result);
    return result;
}

/* As unless_raised(), for a call that may have failed, after which the result may be NULL. */
PyObject *result_or_fail(tl_status status, const tl_error *error, PyObject *result);

/* Call it with the GIL. It returns NULL, with no exception, if there is no memory for one. */
tl_context *process_context(void);
bool watch_process(void);

/* Completes options whose `allocator_context` may be set: to an object with the methods `allocate`
 * and `reserve`. */
void use_allocator(tl_load_options *options);

/* For the last exception that the allocator raised on this thread. */
void raise_allocator_error(void);
void clear_allocator_error(void);

/* Converters for "O&". What they read is borrowed from the object. */
int read_text(PyObject *string, void *text);
int read_dtype(PyObject *name_or_none, void *dtype);
int read_address(PyObject *number, void *pointer);
int read_engine(PyObject *name, void *engine);

PyObject *make_text(tl_text text);
PyObject *make_dtype(tl_dtype dtype);
PyObject *make_shape(size_t rank, const uint64_t *shape);

/* Returns (name, dtype, shape, shard, first byte, end), or None for NULL. */
PyObject *make_entry(const tl_tensor_info *tensor);

/* Returns a list of `make(source, index)`. */
PyObject *make_list(size_t count, PyObject *(*make)(void *source, size_t index), void *source);

/* Scratch memory for one call. It starts as NULL, and free_arena() releases all of it. */
typedef struct arena {
    struct arena *next;
    max_align_t bytes[];
} arena;

void free_arena(arena *arena);

/* Reads each member of a tuple into a new array, with `read(member, item, arena)`. */
typedef bool (*item_reader)(PyObject *member, void *item, arena **arena);
void *read_array(PyObject *tuple, size_t item_size, item_reader read, size_t *count, arena **arena);

/* An item_reader for a C string. */
bool read_pattern(PyObject *string, void *item, arena **arena);

/* An item_reader for an int64_t. */
bool read_number(PyObject *number, void *item, arena **arena);

/* What an index expression takes of a tensor. */
typedef struct slicing {
    tl_slice *slices; /* Of the dimensions that are not taken whole, in order. */
    size_t slice_count;
    uint64_t *shape; /* Of the result. */
    size_t rank;
    bool reshapes; /* It drops or adds a dimension. */
} slicing;

/* Free `slices`, after a failure too. They are NULL unless the index is made of integers and
 * slices. */
bool resolve_index(const tl_tensor_info *tensor, PyObject *index, slicing *slicing);

/* What every call from Python starts with. */
tl_model_options usual_model_options(void);
tl_save_options usual_save_options(void);
tl_load_options usual_load_options(void);

bool is_logging(void);
void log_report(const tl_model *model, const tl_report *report);

/* A path, the tensors and the options, as the calls that save take them. */
typedef struct save_job {
    PyObject *path_bytes;
    const char *path;
    tl_input *inputs;
    size_t count;
    tl_save_options options;
    size_t shard_count; /* Only a draft has one. */
    arena *arena;
    tl_error error;
} save_job;

/* End the job after a failure too. */
bool begin_save(save_job *job, PyObject *arguments, PyObject *keywords);

/* Returns the result, which it takes over, or raises the job's failure. */
PyObject *end_save(save_job *job, tl_status status, PyObject *result);

/* An item_reader for a tl_input. */
bool read_input(PyObject *tuple, void *item, arena **arena);

#endif
