/* A value that is shared has a path for each of its uses, and a few values can have very many. So
 * the search has two budgets. Past that for values that lead to tensors, the file is refused. Past
 * that for the others, they are left out of the metadata. */
#include "format/torch/paths.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/torch/plain.h"
#include "format/torch/rebuild.h"

#define MOST_NAME_BYTES (100 * TL_MIB)
#define MOST_VALUE_BYTES (16 * TL_MIB)

enum {
    MOST_DEPTH = 1000,
    MOST_TENSORS = 1000000,
    MOST_VALUES = 65536,
    MOST_STEPS = 1 << 23,
    MOST_PLAIN_STEPS = 1 << 20,
    /* A model may have many pickles, so a small one gets less. */
    BASE_STEPS = 1 << 14,
    STEPS_PER_BYTE = 16,
    STEPS_FOR_A_NUMBER = 16, /* Printing a float takes that long. */
    NO_CYCLE = MOST_DEPTH + 1,
};

typedef struct mark {
    uint16_t depth; /* While it is on the path; otherwise 0. */
    bool has_tensor;
    bool is_done;
} mark;

typedef struct search {
    const tl_pickle *pickle;
    tl_paths *paths;
    mark *marks; /* For each value. */
    tl_builder name;
    size_t parts; /* Of the name, which may be empty ones. */
    size_t depth;
    size_t cycle_depth; /* The least depth that a value below the current one refers back to. */
    tl_text key;
    uint64_t most_steps;
    uint64_t steps;
    uint64_t plain_steps;
    size_t value_bytes;
    /* To explain a name that repeats: that name, the current path as Python would index it, and the
     * paths that have given the name. */
    tl_text repeated;
    tl_builder indexes;
    tl_shown culprits[2];
    size_t culprit_count;
    tl_error failure;
} search;

static bool is_well(const search *search) {
    return search->failure.status == TL_OK;
}

static void refuse(search *search, const char *problem) {
    if (is_well(search))
        tl_error_set(&search->failure, TL_ERROR_FORMAT, "the pickle %s", problem);
}

/* Follows the references backwards from each tensor. `ends` is zeroed, and has room for two more
 * than there are values. */
static void spread_marks(search *search, uint32_t *ends, tl_pickle_id *parents,
                         tl_pickle_id *queue) {
    const tl_pickle *pickle = search->pickle;
    size_t queued = 0;
    for (tl_pickle_id id = 0; id < pickle->count; id++) {
        for (size_t i = 0; i < tl_pickle_count(pickle, id); i++)
            ends[tl_pickle_child(pickle, id, i) + 2]++;
        if ((search->marks[id].has_tensor = tl_is_torch_tensor(pickle, id)))
            queue[queued++] = id;
    }
    for (size_t i = 1; i < pickle->count + 2; i++)
        ends[i] += ends[i - 1];
    for (tl_pickle_id id = 0; id < pickle->count; id++) {
        for (size_t i = 0; i < tl_pickle_count(pickle, id); i++)
            parents[ends[tl_pickle_child(pickle, id, i) + 1]++] = id;
    }
    for (size_t next = 0; next < queued; next++) {
        for (uint32_t at = ends[queue[next]]; at < ends[queue[next] + 1]; at++) {
            if (!search->marks[parents[at]].has_tensor)
                queue[queued++] = parents[at];
            search->marks[parents[at]].has_tensor = true;
        }
    }
}

static bool mark_ways_to_tensors(search *search) {
    const tl_pickle *pickle = search->pickle;
    uint32_t *ends = tl_allocate_zeroed(pickle->count + 2, sizeof *ends);
    tl_pickle_id *parents = tl_allocate(pickle->children.count, sizeof *parents);
    tl_pickle_id *queue = tl_allocate(pickle->count, sizeof *queue);
    search->marks = tl_allocate_zeroed(pickle->count, sizeof *search->marks);
    bool has_memory = ends && parents && queue && search->marks;
    if (has_memory)
        spread_marks(search, ends, parents, queue);
    free(queue);
    free(parents);
    free(ends);
    return has_memory;
}

static tl_text_place end_text(tl_builder *text, size_t first) {
    tl_text_place place = {(uint32_t)first, (uint32_t)(text->size - first)};
    tl_build(text, (tl_text){"", 1});
    return place;
}

static void add(search *search, tl_found_list *list, tl_found found, const char *bare_name) {
    tl_builder *text = &search->paths->text;
    size_t first = text->size;
    tl_build(text, search->parts > 0 ? tl_built(&search->name) : tl_text_of(bare_name));
    found.name = end_text(text, first);
    tl_found *items = list->count < list->capacity
                          ? list->items
                          : tl_grow(list->items, &list->capacity, sizeof *items);
    list->items = items ? items : list->items;
    if (items && !text->has_failed && !search->name.has_failed)
        list->items[list->count++] = found;
    else
        tl_fail_memory(&search->failure);
}

static void add_tensor(search *search, tl_pickle_id id) {
    tl_paths *paths = search->paths;
    if (search->repeated.data) {
        if (search->culprit_count < 2 && tl_text_equal(tl_built(&search->name), search->repeated))
            search->culprits[search->culprit_count++] = tl_show(tl_built(&search->indexes));
    } else if (paths->tensors.count == MOST_TENSORS || paths->text.size > MOST_NAME_BYTES) {
        refuse(search, "names more tensors than the limit: a million, with 100 MiB of names");
    } else {
        add(search, &paths->tensors, (tl_found){.id = id}, TL_BARE_TENSOR_NAME);
    }
}

/* Returns false once the budget for plain values is spent. */
static bool spend_plain(search *search, uint64_t steps) {
    bool is_left = (search->plain_steps += steps) <= tl_min(search->most_steps, MOST_PLAIN_STEPS) &&
                   search->value_bytes < MOST_VALUE_BYTES &&
                   search->paths->values.count < MOST_VALUES;
    search->paths->omits_values |= !is_left;
    return is_left;
}

static bool has_only_scalars(const tl_pickle *pickle, tl_pickle_id id) {
    bool has_only = tl_pickle_is_sequence(pickle, id);
    for (size_t i = 0; has_only && i < tl_pickle_count(pickle, id); i++)
        has_only = tl_is_scalar(pickle, tl_pickle_child(pickle, id, i));
    return has_only;
}

/* A scalar, or a sequence of them. */
static void add_value(search *search, tl_pickle_id id) {
    const tl_pickle *pickle = search->pickle;
    tl_builder *text = &search->paths->text;
    size_t first = text->size;
    if (tl_pickle_is_sequence(pickle, id)) {
        tl_build_string(text, "[");
        for (size_t i = 0; i < tl_pickle_count(pickle, id) && text->size - first <= TL_MIB; i++) {
            tl_build_string(text, i > 0 ? ", " : "");
            tl_build_scalar(text, pickle, tl_pickle_child(pickle, id, i), true);
        }
        tl_build_string(text, "]");
    } else {
        tl_build_scalar(text, pickle, id, false);
    }
    search->value_bytes += text->size - first + search->name.size;
    if (text->size - first <= TL_MIB) {
        add(search, &search->paths->values, (tl_found){.text = end_text(text, first)}, "value");
    } else {
        text->size = first;
        search->paths->omits_values = true;
    }
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded. */

/* `wants_values` says whether the plain values that it has belong in the metadata. */
static void visit(search *search, tl_pickle_id id, bool wants_values);

/* Counts a step, and returns whether the value may have anything to give. */
static bool is_worth_a_visit(search *search, tl_pickle_id id, bool wants_values) {
    if (search->marks[id].has_tensor && ++search->steps > search->most_steps)
        refuse(search, "shares its values so often that its paths are over the limit");
    return is_well(search) && (search->marks[id].has_tensor ||
                               (wants_values && !search->repeated.data && spend_plain(search, 1)));
}

static void charge(search *search, tl_pickle_id id, uint64_t steps) {
    *(search->marks[id].has_tensor ? &search->steps : &search->plain_steps) += steps;
}

typedef struct part {
    size_t position; /* It serves if there is nothing better. */
    const tl_pickle_id *key;
    const char *word;
} part;

/* A key that has no spelling becomes "#2" for the third, which passes for no integer. Returns the
 * steps that this has cost. */
static uint64_t extend_name(search *search, part part) {
    const tl_pickle *pickle = search->pickle;
    tl_builder *name = &search->name;
    tl_build_string(name, search->parts++ > 0 ? "." : "");
    size_t start = name->size;
    tl_pickle_kind kind = part.key ? tl_pickle_kind_of(pickle, *part.key) : TL_PICKLE_INTEGER;
    tl_build_string(name, part.word ? part.word : "");
    bool is_spelt =
        part.word || (part.key && tl_build_key(name, pickle, *part.key, TL_LONGEST_NAME));
    uint64_t steps = (name->size - start) / 64;
    if (kind != TL_PICKLE_INTEGER && kind != TL_PICKLE_STRING)
        steps += STEPS_FOR_A_NUMBER *
                 (1 + tl_min(tl_pickle_count(pickle, *part.key), TL_MOST_TILE_RANK));
    if (!is_spelt) {
        name->size = start;
        tl_build_string(name, part.key ? "#" : "");
        tl_build_number(name, part.position);
    }
    if (search->repeated.data && !name->has_failed) {
        tl_build_string(&search->indexes, kind == TL_PICKLE_STRING ? "['" : "[");
        tl_build(&search->indexes, (tl_text){tl_built(name).data + start, name->size - start});
        tl_build_string(&search->indexes, kind == TL_PICKLE_STRING ? "']" : "]");
    }
    return steps;
}

static void visit_below(search *search, part part, tl_pickle_id id, bool wants_values) {
    if (!is_worth_a_visit(search, id, wants_values))
        return;
    size_t name_size = search->name.size;
    size_t indexes_size = search->indexes.size;
    charge(search, id, extend_name(search, part));
    wants_values &= tl_meets_key(tl_built(&search->name), search->key);
    bool has_tensor = search->marks[id].has_tensor;
    if (search->name.size <= TL_LONGEST_NAME && (has_tensor || wants_values))
        visit(search, id, wants_values);
    else if (has_tensor)
        refuse(search, "has a path that is over the limit of 4096 bytes");
    else
        search->paths->omits_values |= wants_values;
    search->parts--;
    search->name.size = name_size;
    search->indexes.size = indexes_size;
}

static void visit_in_place(search *search, tl_pickle_id id, bool wants_values) {
    if (id != 0 && is_worth_a_visit(search, id, wants_values))
        visit(search, id, wants_values);
}

/* Passing over a child takes time too. */
static size_t count_children(search *search, tl_pickle_id id) {
    size_t count = tl_pickle_count(search->pickle, id);
    charge(search, id, count / 8);
    return count;
}

/* Scalars come first, so that a long history does not push the epoch out of the metadata. */
static void visit_dict(search *search, tl_pickle_id dict, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t at = 0, count = count_children(search, dict); at < count; at += 2) {
            tl_pickle_id key = tl_pickle_child(pickle, dict, at);
            tl_pickle_id value = tl_pickle_child(pickle, dict, at + 1);
            if (tl_is_scalar(pickle, value) == (pass == 0))
                visit_below(search, (part){at / 2, .key = &key}, value, wants_values);
        }
    }
}

static bool is_module_state(const tl_pickle *pickle, tl_pickle_id state) {
    return tl_pickle_member(pickle, state, "_parameters");
}

/* Three of its keys are left out of the names, as in state_dict(). */
static void visit_module_state(search *search, tl_pickle_id state, bool has_attributes) {
    const tl_pickle *pickle = search->pickle;
    if (!is_worth_a_visit(search, state, false))
        return;
    for (size_t at = 0, count = count_children(search, state); at < count; at += 2) {
        tl_pickle_id key = tl_pickle_child(pickle, state, at);
        tl_pickle_id value = tl_pickle_child(pickle, state, at + 1);
        if (tl_pickle_is_text(pickle, key, "_parameters") ||
            tl_pickle_is_text(pickle, key, "_buffers") ||
            tl_pickle_is_text(pickle, key, "_modules"))
            visit_in_place(search, value, false);
        else if (has_attributes)
            visit_below(search, (part){at / 2, .key = &key}, value, false);
    }
}

/* Python 2 pickled an OrderedDict as a list of pairs. */
static void visit_pairs(search *search, tl_pickle_id pairs, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    if (!is_worth_a_visit(search, pairs, wants_values))
        return;
    for (size_t at = 0, count = count_children(search, pairs); at < count; at++) {
        tl_pickle_id pair = tl_pickle_child(pickle, pairs, at);
        tl_pickle_id key = tl_pickle_child(pickle, pair, 0);
        visit_below(search, (part){at, .key = &key}, tl_pickle_child(pickle, pair, 1),
                    wants_values);
    }
}

/* A call such as set(items) or Counter(items) stands for its argument. */
static void visit_arguments(search *search, tl_pickle_id object, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    tl_pickle_id callable = tl_pickle_part(pickle, object, TL_OBJECT_CALLABLE);
    tl_pickle_id arguments = tl_pickle_part(pickle, object, TL_OBJECT_ARGUMENTS);
    tl_pickle_id first = tl_pickle_child(pickle, arguments, 0);
    bool is_sequence = tl_pickle_is_sequence(pickle, first);
    bool is_conversion = tl_pickle_count(pickle, arguments) == 1 &&
                         !pickle->values[object].is_instance &&
                         (is_sequence || tl_pickle_kind_of(pickle, first) == TL_PICKLE_DICT);
    if (is_sequence && tl_look_up_global(pickle, callable)->role == TL_GLOBAL_ORDERED_DICT)
        visit_pairs(search, first, wants_values);
    else if (tl_pickle_is_text(pickle, callable, "copy_reg._reconstructor"))
        visit_in_place(search, tl_pickle_child(pickle, arguments, 2), wants_values);
    else if (is_conversion ||
             tl_pickle_is_text(pickle, callable, "torch.jit._pickle.restore_type_tag"))
        visit_in_place(search, first, wants_values);
    else if (search->marks[tl_pickle_part(pickle, object, TL_OBJECT_STATE)].has_tensor ||
             search->marks[tl_pickle_part(pickle, object, TL_OBJECT_CONTENTS)].has_tensor)
        visit_below(search, (part){.word = "args"}, arguments, false);
    else
        visit_in_place(search, arguments, false);
}

/* That of an object with slots is a pair: its dict or None, and a dict of the slots. */
static void visit_state(search *search, tl_pickle_id state, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    tl_pickle_id first = tl_pickle_child(pickle, state, 0);
    tl_pickle_id second = tl_pickle_child(pickle, state, 1);
    if (tl_pickle_kind_of(pickle, state) == TL_PICKLE_TUPLE &&
        tl_pickle_count(pickle, state) == 2 &&
        (first == 0 || tl_pickle_kind_of(pickle, first) == TL_PICKLE_DICT) &&
        tl_pickle_kind_of(pickle, second) == TL_PICKLE_DICT) {
        visit_in_place(search, first, wants_values);
        visit_in_place(search, second, wants_values);
    } else if (is_module_state(pickle, state)) {
        visit_module_state(search, state, true);
    } else {
        visit_in_place(search, state, wants_values);
    }
}

static void visit_object(search *search, tl_pickle_id object, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    tl_pickle_id callable = tl_pickle_part(pickle, object, TL_OBJECT_CALLABLE);
    bool is_namespace = tl_pickle_is_text(pickle, callable, "argparse.Namespace") ||
                        tl_pickle_is_text(pickle, callable, "types.SimpleNamespace");
    visit_arguments(search, object, wants_values);
    visit_in_place(search, tl_pickle_part(pickle, object, TL_OBJECT_CONTENTS), wants_values);
    visit_state(search, tl_pickle_part(pickle, object, TL_OBJECT_STATE),
                wants_values && is_namespace);
}

static void visit_children(search *search, tl_pickle_id id, bool wants_values) {
    const tl_pickle *pickle = search->pickle;
    tl_pickle_kind kind = tl_pickle_kind_of(pickle, id);
    if (search->marks[id].has_tensor && tl_is_torch_tensor(pickle, id)) {
        add_tensor(search, id);
        visit_state(search, tl_attributes_of(pickle, id), false);
    } else if (kind == TL_PICKLE_OBJECT) {
        visit_object(search, id, wants_values);
    } else if (kind == TL_PICKLE_DICT) {
        visit_dict(search, id, wants_values);
    } else if (!search->marks[id].has_tensor &&
               (tl_is_scalar(pickle, id) || has_only_scalars(pickle, id))) {
        count_children(search, id);
        add_value(search, id);
    } else if (tl_pickle_is_sequence(pickle, id)) {
        for (size_t at = 0, count = count_children(search, id); at < count; at++)
            visit_below(search, (part){.position = at}, tl_pickle_child(pickle, id, at),
                        wants_values);
    }
    search->paths->omits_values |= kind == TL_PICKLE_OMITTED;
}

/* Objects that refer to each other, as a trainer and its callbacks do, have more paths than anyone
 * wants. So one that is part of a cycle gives its tensors by its first path only, except that a
 * module always gives its state_dict(). */
static void visit(search *search, tl_pickle_id id, bool wants_values) {
    mark *mark = &search->marks[id];
    if (mark->depth > 0)
        search->cycle_depth = tl_min(search->cycle_depth, mark->depth);
    tl_pickle_id state = tl_pickle_part(search->pickle, id, TL_OBJECT_STATE);
    if (mark->depth > 0 || (mark->is_done && !is_module_state(search->pickle, state)))
        return;
    if (search->depth == MOST_DEPTH) {
        refuse(search, "is nested deeper than the limit of 1000");
        return;
    }
    size_t outer_cycle_depth = search->cycle_depth;
    search->cycle_depth = NO_CYCLE;
    mark->depth = (uint16_t)++search->depth;
    if (mark->is_done)
        visit_module_state(search, state, false);
    else
        visit_children(search, id, wants_values);
    mark->is_done |= search->cycle_depth <= mark->depth &&
                     tl_pickle_kind_of(search->pickle, id) == TL_PICKLE_OBJECT;
    mark->depth = 0;
    search->depth--;
    search->cycle_depth = tl_min(search->cycle_depth, outer_cycle_depth);
}

/* NOLINTEND(misc-no-recursion) */

static tl_text name_at(const void *context, size_t position) {
    const tl_paths *paths = context;
    return tl_text_at(paths->text.data, paths->tensors.items[position].name);
}

/* An object may have one tensor both as an item and as an attribute, which is no conflict. */
static void find_repeated(search *search) {
    const tl_paths *paths = search->paths;
    tl_names names;
    if (!tl_names_init(&names, paths->tensors.count, name_at, paths)) {
        tl_fail_memory(&search->failure);
        return;
    }
    for (size_t i = 0; i < paths->tensors.count && !search->repeated.data; i++) {
        tl_text name = name_at(paths, i);
        if (paths->tensors.items[tl_names_add(&names, i)].id != paths->tensors.items[i].id &&
            tl_take_key(&(tl_text){name.data, name.size}, search->key))
            search->repeated = name;
    }
    tl_names_free(&names);
}

static void explain_repeated(search *search, tl_pickle_id root) {
    for (size_t i = 0; i < search->pickle->count; i++)
        search->marks[i].is_done = false;
    search->steps = 0;
    visit_in_place(search, root, false);
    tl_error_set(&search->failure, TL_ERROR_FORMAT,
                 "two tensors would be named \"%s\": those at %s and at %s",
                 tl_show(search->repeated).text, search->culprits[0].text,
                 search->culprits[1].text);
}

tl_status tl_find_paths(tl_paths *paths, const tl_pickle *pickle, tl_pickle_id root,
                        const tl_container_file *file, tl_error *error) {
    *paths = (tl_paths){0};
    uint64_t most_steps = tl_min(BASE_STEPS + STEPS_PER_BYTE * pickle->read_bytes, MOST_STEPS);
    search search = {pickle,
                     paths,
                     .key = file->key,
                     .most_steps = most_steps,
                     .parts = file->prefix.data != NULL,
                     .cycle_depth = NO_CYCLE};
    if (file->prefix.data)
        tl_build(&search.name, file->prefix);
    if (!mark_ways_to_tensors(&search))
        tl_fail_memory(&search.failure);
    else if (root != 0 || file->prefix.data)
        visit(&search, root, true);
    if (is_well(&search))
        find_repeated(&search);
    if (search.repeated.data)
        explain_repeated(&search, root);
    free(search.indexes.data);
    free(search.name.data);
    free(search.marks);
    return is_well(&search) ? TL_OK : tl_fail_as(error, &search.failure);
}

void tl_paths_free(tl_paths *paths) {
    free(paths->text.data);
    free(paths->tensors.items);
    free(paths->values.items);
}
