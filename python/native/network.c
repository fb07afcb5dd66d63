/* What the library asks of Python on its own threads: credentials, and telling of a long wait. */
#include "native.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* A thread that asks for the GIL while the interpreter is ending never comes back. */
static atomic_bool is_exiting;

static PyObject *at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    is_exiting = true;
    Py_RETURN_NONE;
}

bool watch_exit(void) {
    static PyMethodDef hook = NO_ARGUMENTS(at_exit);
    PyObject *module = PyImport_ImportModule("atexit");
    PyObject *result =
        module ? PyObject_CallMethod(module, "register", "N", PyCFunction_New(&hook, NULL)) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(result);
    return result != NULL;
}

static tl_status read_answer(PyObject *answer, tl_credentials *credentials, tl_error *error) {
    const char *texts[4];
    long long expires_at = 0;
    if (!answer ||
        !PyArg_ParseTuple(answer, "sssLs", &texts[0], &texts[1], &texts[2], &expires_at, &texts[3]))
        return TL_ERROR_CANCELLED;
    snprintf(credentials->access_key, sizeof credentials->access_key, "%s", texts[0]);
    snprintf(credentials->secret_key, sizeof credentials->secret_key, "%s", texts[1]);
    snprintf(credentials->token, sizeof credentials->token, "%s", texts[2]);
    credentials->expires_at = expires_at;
    snprintf(error->message, sizeof error->message, "%s", texts[3]);
    return texts[3][0] ? TL_ERROR_IO : TL_OK;
}

/* Only an exception such as KeyboardInterrupt gets here. It waits for fail(). */
static tl_status ask_sdk(void *Py_UNUSED(nothing), const char *url, tl_credentials *credentials,
                         tl_error *error) {
    if (is_exiting)
        return TL_ERROR_IO;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module =
        PyErr_Occurred() ? NULL : PyImport_ImportModule("tensorlift._core.credentials");
    PyObject *answer =
        module ? PyObject_CallMethod(module, "obtain", "yi", url, credentials->were_refused) : NULL;
    tl_status status = read_answer(answer, credentials, error);
    Py_XDECREF(answer);
    Py_XDECREF(module);
    PyGILState_Release(state);
    return status;
}

tl_credentials_callback wanted_credentials(void) {
    const char *mode = getenv("TENSORLIFT_CREDENTIALS");
    return mode && strcmp(mode, "sdk") == 0 ? ask_sdk : NULL;
}

void warn_of_wait(void *nothing, const char *message) {
    if (!is_exiting)
        warn(nothing, message);
}
