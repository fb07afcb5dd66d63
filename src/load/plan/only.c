/* A few patterns are each tried on every name. Many are looked up in the sorted names, by the text
 * before their first wildcard, so that a list of names does not take quadratic time. */
#include "load/plan/only.h"

#include <fnmatch.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "model/model.h"

enum {
    FEW_PATTERNS = 16
};

typedef struct candidates {
    const tl_model *model;
    size_t *positions; /* In the model. */
    size_t count;
    bool *is_wanted;
} candidates;

static tl_text name_at(const candidates *candidates, size_t index) {
    return candidates->model->tensors[candidates->positions[index]]->name;
}

/* A request that is malformed or unknown is left for the plan to refuse. */
static void list(candidates *candidates, const tl_load_options *options, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t position = i;
        if (options->requests) {
            tl_request request;
            bool is_sound =
                tl_options_copy(&request, sizeof request, tl_options_at(options->requests, i), "",
                                NULL) == TL_OK &&
                (request.name.data || request.name.size == 0);
            position =
                is_sound ? tl_names_find(candidates->model->names, request.name) : TL_NO_POSITION;
        }
        if (position != TL_NO_POSITION)
            candidates->positions[candidates->count++] = position;
    }
}

static int compare_names(const void *left, const void *right, void *model) {
    const tl_tensor_info *const *tensors = ((const tl_model *)model)->tensors;
    return tl_text_compare(tensors[*(const size_t *)left]->name,
                           tensors[*(const size_t *)right]->name);
}

/* Returns the first name that does not sort before `prefix`, or with `is_past` the first after all
 * those that start with it. */
static size_t bisect(const candidates *candidates, tl_text prefix, bool is_past) {
    size_t low = 0;
    for (size_t high = candidates->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        tl_text name = name_at(candidates, middle);
        if (tl_text_compare(name, prefix) < 0 || (is_past && tl_text_starts_with(name, prefix)))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A name is a pattern for itself, brackets and all. fnmatch sees only up to a name's first NUL,
 * and what follows that is covered by nothing but a final star. */
static bool matches(tl_text pattern, tl_text name) {
    if (tl_text_equal(pattern, name))
        return true;
    return fnmatch(pattern.data, name.data, 0) == 0 &&
           (strlen(name.data) == name.size ||
            (pattern.size > 0 && pattern.data[pattern.size - 1] == '*'));
}

static bool mark(const candidates *candidates, tl_text pattern, size_t begin, size_t end) {
    bool found = false;
    for (size_t i = begin; i < end; i++) {
        bool *is_wanted = &candidates->is_wanted[candidates->positions[i]];
        if ((!found || !*is_wanted) && matches(pattern, name_at(candidates, i)))
            found = *is_wanted = true;
    }
    return found;
}

/* Whether these brackets, as in "layers[3].weight", cannot stand for a bracket. */
static bool is_plain_set(const char *text) {
    size_t size = text[0] == '[' ? strcspn(text + 1, "[]!^-\\") : 0;
    return size > 0 && text[size + 1] == ']';
}

static bool mark_sorted(const candidates *candidates, tl_text pattern) {
    tl_text prefix = {pattern.data, strcspn(pattern.data, "*?[\\")};
    size_t itself = bisect(candidates, pattern, false);
    bool found = mark(candidates, pattern, itself, tl_min(itself + 1, candidates->count));
    if (prefix.size == pattern.size)
        return found;
    size_t begin = bisect(candidates, prefix, false);
    if (is_plain_set(pattern.data + prefix.size)) {
        tl_text bracket = {prefix.data, prefix.size + 1};
        found |= mark(candidates, pattern, begin, bisect(candidates, bracket, false));
        begin = bisect(candidates, bracket, true);
    }
    return mark(candidates, pattern, begin, bisect(candidates, prefix, true)) || found;
}

tl_status tl_match_only(const tl_model *model, const tl_load_options *options, bool **is_wanted,
                        tl_error *error) {
    size_t count = options->requests ? options->request_count : model->tensor_count;
    *is_wanted = tl_allocate_zeroed(model->tensor_count, sizeof(bool));
    candidates candidates = {model, tl_allocate(count, sizeof(size_t)), 0, *is_wanted};
    tl_status status = *is_wanted && candidates.positions ? TL_OK : tl_fail_memory(error);
    bool is_sorted = options->only_count > FEW_PATTERNS;
    if (status == TL_OK)
        list(&candidates, options, count);
    if (status == TL_OK && is_sorted)
        qsort_r(candidates.positions, candidates.count, sizeof(size_t), compare_names,
                (void *)model);
    for (size_t i = 0; status == TL_OK && i < options->only_count; i++) {
        tl_text pattern = tl_text_of(options->only[i]);
        if (!(is_sorted ? mark_sorted(&candidates, pattern)
                        : mark(&candidates, pattern, 0, candidates.count)) &&
            (status = tl_model_check_refusals(model, pattern, error)) == TL_OK)
            status = TL_FAIL(error, TL_ERROR_NOT_FOUND, "no tensor matches \"%s\"",
                             tl_show(pattern).text);
    }
    free(candidates.positions);
    return status;
}
