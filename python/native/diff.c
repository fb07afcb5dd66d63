/* Comparing two models. */
#include "native.h"

static PyObject *make_figures(const tl_difference *entry) {
    if (!entry->was_compared)
        return Py_NewRef(Py_None);
    return Py_BuildValue("ddddkk", entry->max_abs, entry->mse, entry->snr_db, entry->cosine,
                         entry->mismatches, entry->nonfinite_mismatches);
}

static PyObject *make_difference(void *differences, size_t index) {
    const tl_difference *entry = tl_differences_get(differences, index);
    return Py_BuildValue("NNON", make_entry(entry->a), make_entry(entry->b),
                         entry->differs ? Py_True : Py_False, make_figures(entry));
}

static PyObject *diff(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", "", "atol", "rtol", "progress", NULL};
    PyObject *a = NULL;
    PyObject *b = NULL;
    tl_diff_options options = {.struct_size = sizeof options, .progress = on_progress};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!O!$ddO", names, types[MODEL_TYPE], &a,
                                     types[MODEL_TYPE], &b, &options.atol, &options.rtol,
                                     &options.progress_context))
        return NULL;
    tl_differences *differences = NULL;
    tl_error error;
    WITHOUT_GIL(tl_diff(pointer_of(a), pointer_of(b), &options, &differences, &error));
    if (!differences)
        return fail(&error);
    PyObject *list = make_list(tl_differences_count(differences), make_difference, differences);
    tl_differences_free(differences);
    return list;
}

PyMethodDef diff_functions[] = {WITH_KEYWORDS(diff), {0}};
