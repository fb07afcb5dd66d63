/* The versions of a published folder, and the draft of the next. */
#include "native.h"

static PyObject *open_versions(PyObject *Py_UNUSED(module), PyObject *path) {
    const char *text = PyBytes_AsString(path);
    handle *self = text ? create_handle(VERSIONS_TYPE, NULL) : NULL;
    tl_model_options options = usual_model_options();
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (self)
        WITHOUT_GIL(status = tl_versions_open(text, &options, &self->versions, &error));
    return result_or_fail(status, &error, (PyObject *)self);
}

static PyObject *version_at(void *versions, size_t index) {
    const tl_version_info *info = tl_versions_get(versions, index);
    return Py_BuildValue("kskk", info->number, info->id.text, info->full_size, info->delta_size);
}

static PyObject *listed(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    while (tl_versions_get(pointer_of(self), count))
        count++;
    return make_list(count, version_at, pointer_of(self));
}

static PyObject *open_delta(PyObject *self, PyObject *number) {
    size_t index = PyLong_AsSize_t(number);
    handle *delta = PyErr_Occurred() ? NULL : create_handle(DELTA_TYPE, NULL);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (delta)
        WITHOUT_GIL(status =
                        tl_versions_open_delta(pointer_of(self), index, &delta->delta, &error));
    return result_or_fail(status, &error, (PyObject *)delta);
}

static PyObject *open_draft(PyObject *self, PyObject *arguments) {
    int has_full = 0;
    tl_version_options options = {sizeof options, .on_warning = warn};
    if (!PyArg_ParseTuple(arguments, "pkk", &has_full, &options.delta_files,
                          &options.grace_seconds))
        return NULL;
    options.has_full = has_full;
    handle *draft = create_handle(VERSION_DRAFT_TYPE, self);
    tl_status status = TL_ERROR_MEMORY;
    tl_error error;
    if (draft)
        WITHOUT_GIL(status = tl_version_draft_open(pointer_of(self), &options,
                                                   &draft->version_draft, &error));
    return result_or_fail(status, &error, (PyObject *)draft);
}

RELEASERS(close_versions, free_versions, tl_versions_close)

static PyMethodDef versions_methods[] = {
    NO_ARGUMENTS(listed), ONE_ARGUMENT(open_delta), ROW(open_draft, METH_VARARGS), {0}};
const type_spec versions_spec = {"tensorlift._native.Versions", free_versions,
                                 .methods = versions_methods};

static PyObject *delta_path_at(void *draft, size_t file) {
    return PyBytes_FromString(tl_version_draft_delta_path(draft, file));
}

static PyObject *paths(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count = 0;
    while (tl_version_draft_delta_path(pointer_of(self), count))
        count++;
    return Py_BuildValue("yN", tl_version_draft_full_path(pointer_of(self)),
                         make_list(count, delta_path_at, pointer_of(self)));
}

FINISHER(commit, tl_version_draft_commit)
RELEASERS(discard, free_draft, tl_version_draft_discard)

static PyMethodDef draft_methods[] = {
    NO_ARGUMENTS(paths), NO_ARGUMENTS(commit), NO_ARGUMENTS(discard), {0}};
const type_spec version_draft_spec = {"tensorlift._native.VersionDraft", free_draft,
                                      .methods = draft_methods};

PyMethodDef versions_functions[] = {ONE_ARGUMENT(open_versions), {0}};
