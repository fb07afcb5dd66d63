#include "format/safetensors/index.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/safetensors/frame.h"

/* Returns false when memory runs out. Other problems stay in the reader. */
static bool read_weight_map(tl_json *json, tl_index *index) {
    size_t capacity = 0;
    tl_json_enter_object(json);
    for (tl_index_entry entry = {0};
         tl_json_next_member(json, &entry.name) && tl_json_string(json, &entry.path);) {
        if (index->entry_count == capacity) {
            tl_index_entry *grown = tl_grow(index->entries, &capacity, sizeof entry);
            if (!grown)
                return false;
            index->entries = grown;
        }
        index->entries[index->entry_count++] = entry;
    }
    return true;
}

static tl_status read_document(char *text, size_t size, tl_index *index, tl_error *error) {
    size_t mark = size - tl_without_byte_order_mark((tl_text){text, size}).size;
    bool found = false;
    tl_json json;
    tl_json_init(&json, text + mark, size - mark);
    tl_json_enter_object(&json);
    for (tl_text key; tl_json_next_member(&json, &key);) {
        bool is_map = tl_text_equal(key, TL_LITERAL("weight_map"));
        if (!is_map)
            tl_json_skip(&json);
        else if (found)
            tl_json_fail(&json, "\"weight_map\" appears twice");
        else if (!read_weight_map(&json, index))
            return tl_fail_memory(error);
        found |= is_map;
    }
    if (!tl_json_finish(&json))
        return TL_FAIL(error, TL_ERROR_FORMAT, "invalid index at byte %zu: %s",
                       mark + json.problem_at, json.problem);
    if (!found)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "not a safetensors file, nor an index: it is JSON with no \"weight_map\"");
    if (index->entry_count == 0)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the index's \"weight_map\" names no tensor");
    return TL_OK;
}

/* Any ".." is refused, since after a symbolic link even "a/../b" can lead out of the folder. */
const char *tl_shard_path_problem(tl_text path) {
    if (path.size == 0 || strlen(path.data) != path.size)
        return "is not a file name";
    if (path.data[0] == '/')
        return "is absolute";
    for (const char *dots = strstr(path.data, ".."); dots; dots = strstr(dots + 1, "..")) {
        if ((dots == path.data || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/'))
            return "climbs out of the model's folder";
    }
    return NULL;
}

static tl_text name_at(const void *entries, size_t position) {
    return ((const tl_index_entry *)entries)[position].name;
}

static tl_text path_at(const void *entries, size_t position) {
    return ((const tl_index_entry *)entries)[position].path;
}

static tl_status number_files(tl_index *index, tl_names *paths, tl_error *error) {
    for (size_t i = 0; i < index->entry_count; i++) {
        const tl_index_entry *entry = &index->entries[i];
        if (tl_names_add(paths, i) != i)
            continue;
        const char *problem = tl_shard_path_problem(entry->path);
        if (problem)
            return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\": its shard path \"%s\" %s",
                           tl_show(entry->name).text, tl_show(entry->path).text, problem);
        index->files[index->file_count++] = entry->path.data;
    }
    qsort(index->files, index->file_count, sizeof *index->files, tl_compare_strings);

    /* The first entry to name each file gets its number, and the others copy it from there. */
    for (size_t file = 0; file < index->file_count; file++)
        index->entries[tl_names_find(paths, tl_text_of(index->files[file]))].file = file;
    for (size_t i = 0; i < index->entry_count; i++)
        index->entries[i].file = index->entries[tl_names_find(paths, index->entries[i].path)].file;
    return TL_OK;
}

tl_status tl_index_parse(char *text, size_t size, tl_index *index, tl_error *error) {
    *index = (tl_index){0};
    tl_status status = read_document(text, size, index, error);
    if (status != TL_OK)
        return status;
    tl_names paths;
    index->files = tl_allocate(index->entry_count, sizeof *index->files);
    if (!index->files ||
        !tl_names_init_last_wins(&index->names, index->entries, &index->entry_count,
                                 sizeof *index->entries, name_at) ||
        !tl_names_init(&paths, index->entry_count, path_at, index->entries))
        return tl_fail_memory(error);
    status = number_files(index, &paths, error);
    tl_names_free(&paths);
    return status;
}

void tl_index_free(tl_index *index) {
    tl_names_free(&index->names);
    free(index->entries);
    free(index->files);
    *index = (tl_index){0};
}
