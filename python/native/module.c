/* The module, and what all its calls have in common: handles, errors and progress. */
#include "native.h"

#include <time.h>

/* Taking the GIL can mean a wait, and nobody notices a delay this short. */
#define PROGRESS_INTERVAL 0.025

PyTypeObject *types[TYPE_COUNT];

handle *create_handle(type type, PyObject *kept) {
    handle *self = (handle *)PyType_GenericAlloc(types[type], 0);
    if (self)
        self->kept = Py_XNewRef(kept);
    return self;
}

void free_handle(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    Py_XDECREF(((handle *)self)->kept);
    (__extension__(freefunc) PyType_GetSlot(Py_TYPE(self), Py_tp_free))(self);
    Py_DECREF(type);
}

PyObject *raise_as(const char *kind, int system_code, PyObject *message) {
    PyObject *errors = message ? PyImport_ImportModule("tensorlift._errors") : NULL;
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, "from_library", "siO", kind, system_code, message)
               : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *fail(const tl_error *error) {
    if (!PyErr_Occurred() && error->status == TL_ERROR_MEMORY)
        raise_allocator_error();
    if (PyErr_Occurred())
        return NULL;
    return raise_as(tl_status_name(error->status), error->system_code,
                    PyUnicode_FromString(error->message));
}

PyObject *result_or_fail(tl_status status, const tl_error *error, PyObject *result) {
    if (status == TL_OK)
        return unless_raised(result);
    Py_XDECREF(result);
    return fail(error);
}

/* When this thread last looked for signals and exceptions. */
static _Thread_local double checked_at;

void warn(void *Py_UNUSED(nothing), const char *message) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule("tensorlift._core.warnings");
    Py_XDECREF(module ? PyObject_CallMethod(module, "warn", "s", message) : NULL);
    Py_XDECREF(module);
    checked_at = 0;
    PyGILState_Release(state);
}

static bool is_due(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    if (now - checked_at < PROGRESS_INTERVAL)
        return false;
    checked_at = now;
    return true;
}

/* It runs on the thread that released the GIL, so an exception waits there for fail(). */
bool on_progress(void *callable, uint64_t done, uint64_t total) {
    bool has_user = callable != Py_None;
    if (!is_due() && !(has_user && done == total))
        return true;
    PyGILState_STATE state = PyGILState_Ensure();
    bool goes_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    if (goes_on && has_user) {
        PyObject *result = PyObject_CallFunction(callable, "KK", (unsigned long long)done,
                                                 (unsigned long long)total);
        goes_on = result != NULL;
        Py_XDECREF(result);
    }
    PyGILState_Release(state);
    return goes_on;
}

static PyTypeObject *create_type(const type_spec *spec) {
    PyType_Slot slots[7] = {SLOT(Py_tp_dealloc, spec->free),
                            {Py_tp_methods, spec->methods},
                            spec->more[0],
                            spec->more[1],
                            spec->more[2],
                            spec->more[3]};
    unsigned flags = Py_TPFLAGS_DEFAULT |
                     (spec->is_base ? Py_TPFLAGS_BASETYPE : Py_TPFLAGS_DISALLOW_INSTANTIATION);
    return (PyTypeObject *)PyType_FromSpec(
        &(PyType_Spec){spec->name, sizeof(handle), 0, flags, slots});
}

static bool add_members(PyObject *module) {
    const type_spec *specs[TYPE_COUNT] = {[TENSOR_TYPE] = &tensor_spec,
                                          [MODEL_TYPE] = &model_spec,
                                          [STREAM_TYPE] = &stream_spec,
                                          [FILE_TYPE] = &file_spec,
                                          [SLICE_TYPE] = &slice_spec,
                                          [SAVING_TYPE] = &saving_spec,
                                          [RECORDER_TYPE] = &recorder_spec,
                                          [SERVER_TYPE] = &server_spec,
                                          [LOCAL_COPY_TYPE] = &local_copy_spec,
                                          [DRAFT_TYPE] = &draft_spec,
                                          [SHARD_WRITER_TYPE] = &shard_writer_spec,
                                          [CHECKPOINTS_TYPE] = &checkpoints_spec,
                                          [DELTA_TYPE] = &delta_spec,
                                          [DELTA_WRITER_TYPE] = &delta_writer_spec,
                                          [VERSIONS_TYPE] = &versions_spec,
                                          [VERSION_DRAFT_TYPE] = &version_draft_spec};
    for (size_t i = 0; i < TYPE_COUNT; i++) {
        types[i] = create_type(specs[i]);
        if (!types[i] || PyModule_AddType(module, types[i]) < 0)
            return false;
    }
    PyMethodDef *tables[] = {
        model_functions, unpack_functions,   value_functions,    load_functions,
        save_functions,  diff_functions,     training_functions, remote_functions,
        draft_functions, file_functions,     index_functions,    checkpoints_functions,
        delta_functions, versions_functions, tensor_functions,   tool_functions};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(tables); i++) {
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return false;
    }
    return PyModule_AddStringConstant(module, "version", tl_version()) == 0 &&
           PyModule_AddStringConstant(module, "structure_name", TL_STRUCTURE_NAME) == 0 &&
           PyModule_AddStringConstant(module, "versions_name", TL_VERSIONS_NAME) == 0 &&
           PyModule_AddStringConstant(module, "ties_key", TL_TIES_KEY) == 0 &&
           PyModule_AddStringConstant(module, "step_key", TL_STEP_KEY) == 0 &&
           PyModule_AddStringConstant(module, "checksum_key", TL_CHECKSUM_KEY) == 0 &&
           PyModule_AddIntConstant(module, "usual_shard_size", TL_USUAL_SHARD_SIZE) == 0;
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensorlift._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_members(module) && watch_process() && watch_exit()))
        Py_CLEAR(module);
    return module;
}
