/* Training metadata, as JSON text. The catalogue's threads cannot make Python objects, so its
 * entries wait in one block of C strings. */
#include "native.h"

#include <pthread.h>
#include <stdio.h>

typedef struct listing {
    FILE *text;
    pthread_t caller;
} listing;

static bool append_entry(void *context, const tl_training_entry *entry) {
    listing *listing = context;
    const char *problem = entry->error ? entry->error->message : entry->warning;
    fprintf(listing->text, "%s%c%s%c%s%c", entry->path, '\0', problem ? problem : "", '\0',
            entry->json ? entry->json : "", '\0');
    return !pthread_equal(pthread_self(), listing->caller) || on_progress(Py_None, 0, 1);
}

static PyObject *catalog(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    int lenient = 0;
    if (!PyArg_ParseTuple(arguments, "yp", &path, &lenient))
        return NULL;
    char *text = NULL;
    size_t size = 0;
    listing listing = {open_memstream(&text, &size), pthread_self()};
    if (!listing.text)
        return PyErr_NoMemory();
    tl_training_options options = {sizeof options, .lenient = lenient, .json = true};
    tl_error error;
    tl_status status = TL_OK;
    WITHOUT_GIL(status =
                    tl_training_metadata_visit(&path, 1, &options, append_entry, &listing, &error));
    bool is_whole = !ferror(listing.text);
    is_whole &= fclose(listing.text) == 0;
    PyObject *result = status != TL_OK ? fail(&error)
                       : is_whole      ? PyBytes_FromStringAndSize(text, (Py_ssize_t)size)
                                       : PyErr_NoMemory();
    free(text);
    return result;
}

static PyObject *training_metadata(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *model = NULL;
    if (!PyArg_ParseTuple(arguments, "O!", types[MODEL_TYPE], &model))
        return NULL;
    tl_value *metadata = NULL;
    char *json = NULL;
    tl_error error;
    WITHOUT_GIL(if (tl_training_metadata(pointer_of(model), &metadata, &error) == TL_OK)
                    tl_value_json(metadata, 0, &json, &error));
    tl_training_metadata_free(metadata);
    PyObject *result = json ? PyUnicode_FromString(json) : fail(&error);
    free(json);
    return result;
}

PyMethodDef training_functions[] = {
    ROW(catalog, METH_VARARGS), ROW(training_metadata, METH_VARARGS), {0}};
