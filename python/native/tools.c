/* Converting, verifying and hashing a model, and examining the machine. */
#include "native.h"

#include <stdarg.h>

/* Appends what Py_BuildValue() makes, for a callback on the thread that released the GIL. */
static void append(PyObject *list, const char *format, ...) {
    PyGILState_STATE state = PyGILState_Ensure();
    va_list values;
    va_start(values, format);
    PyObject *item = PyErr_Occurred() ? NULL : Py_VaBuildValue(format, values);
    va_end(values);
    if (item)
        PyList_Append(list, item);
    Py_XDECREF(item);
    PyGILState_Release(state);
}

static bool read_key(PyObject *string, void *item, arena **Py_UNUSED(arena)) {
    return read_text(string, item);
}

static void warn_of_hash(void *nothing, const tl_stored_hash *hash) {
    warn(nothing, hash->message);
}

/* The keywords are those of a save. */
static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    PyObject *model = NULL;
    PyObject *only = NULL;
    PyObject *unset = NULL;
    int verify = 0;
    int force = 0;
    int weights_only = 0;
    int align_data = 0;
    PyObject *none = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OOpppp", types[MODEL_TYPE], &model, &only, &unset, &verify,
                          &force, &weights_only, &align_data) ||
        !(none = PyTuple_New(0)))
        return NULL;
    tl_convert_options options = {sizeof options, .no_verify = !verify, .on_hash = warn_of_hash,
                                  .force = force, .weights_only = weights_only};
    save_job job;
    tl_status status = TL_ERROR_ARGUMENT;
    if (begin_save(&job, none, keywords) &&
        (options.only =
             read_array(only, sizeof(char *), read_pattern, &options.only_count, &job.arena)) &&
        (options.unset =
             read_array(unset, sizeof(tl_text), read_key, &options.unset_count, &job.arena))) {
        job.options.align_data = align_data;
        WITHOUT_GIL(
            status = tl_convert(pointer_of(model), job.path, &options, &job.options, &job.error));
    }
    Py_DECREF(none);
    return end_save(&job, status, Py_NewRef(Py_None));
}

static void note_damage(void *list, const tl_tensor_info *tensor, const char *message) {
    append(list, "s#s", tensor->name.data, (Py_ssize_t)tensor->name.size, message);
}

static void note_hash(void *list, const tl_stored_hash *hash) {
    append(list, "yss", hash->shard->name, hash->key, hash->matches ? NULL : hash->message);
}

/* Given lists, it puts the damage there and does not raise it. */
static PyObject *verify(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    tl_verify_options options = {sizeof options, .progress = on_progress,
                                 .progress_context = Py_None};
    if (!PyArg_ParseTuple(arguments, "O!|OO!O!", types[MODEL_TYPE], &model,
                          &options.progress_context, &PyList_Type, &options.damage_context,
                          &PyList_Type, &options.hash_context))
        return NULL;
    options.on_damage = options.damage_context ? note_damage : NULL;
    options.on_hash = options.hash_context ? note_hash : NULL;
    size_t verified = 0;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_verify(pointer_of(model), &options, &verified, &error));
    bool is_complete = status == TL_OK || (status == TL_ERROR_DAMAGED && options.on_hash);
    return is_complete && !PyErr_Occurred() ? PyLong_FromSize_t(verified) : fail(&error);
}

static PyObject *hash(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    tl_hash_options options = {sizeof options, .progress = on_progress};
    if (!PyArg_ParseTuple(arguments, "O!O", types[MODEL_TYPE], &model, &options.progress_context))
        return NULL;
    tl_hashes found;
    tl_status status = TL_OK;
    tl_error error;
    WITHOUT_GIL(status = tl_hash(pointer_of(model), &options, &found, &error));
    if (status != TL_OK || PyErr_Occurred())
        return fail(&error);
    return Py_BuildValue("{ssssszssss}", "sha256", found.sha256, "payload_sha256",
                         found.payload_sha256, "autov1", found.autov1[0] ? found.autov1 : NULL,
                         "autov2", found.autov2, "autov3", found.autov3);
}

static void note_finding(void *list, const tl_finding *finding) {
    append(list, "s{sssssz}", finding->topic, "verdict", tl_verdict_name(finding->verdict),
           "detail", finding->detail, "advice", finding->advice);
}

static PyObject *doctor(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    PyObject *findings = PyArg_ParseTuple(arguments, "y", &path) ? PyList_New(0) : NULL;
    tl_status status = TL_ERROR_ARGUMENT;
    tl_error error;
    if (!findings)
        return NULL;
    WITHOUT_GIL(status = tl_doctor(path, note_finding, findings, &error));
    return result_or_fail(status, &error, findings);
}

PyMethodDef tool_functions[] = {WITH_KEYWORDS(convert),
                                ROW(verify, METH_VARARGS),
                                ROW(hash, METH_VARARGS),
                                ROW(doctor, METH_VARARGS),
                                {0}};
