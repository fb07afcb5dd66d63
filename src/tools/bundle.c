/* A bundle carries a namespace's entries to another machine. It is JSON:
 *
 *   {"tensorlift_bundle": 1, "namespace": "...", "entries": [{"key": "...", "value": "..."}]}
 *
 * Members may come in any order. Bytes that are not UTF-8 go under "key_hex" or "value_hex"
 * instead. Readers pass over members that they do not know. */
#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/quote.h"
#include "os/file.h"
#include "save/sink/target.h"
#include "store/store.h"

#define VERSION_NAME "tensorlift_bundle"
#define LARGEST_BUNDLE (256 * TL_MIB)

enum {
    VERSION = 1
};

static const char hex_digits[] = "0123456789abcdef";

typedef struct entries {
    tl_entry *items;
    size_t count;
    size_t capacity;
    size_t malformed;
    bool lacks_memory;
} entries;

static void collect(void *context, const tl_entry *entry) {
    entries *list = context;
    tl_entry *items = list->count < list->capacity
                          ? list->items
                          : tl_grow(list->items, &list->capacity, sizeof *items);
    list->lacks_memory |= !items;
    if (items) {
        list->items = items;
        items[list->count++] = *entry;
    }
}

/* Exporting. */

static tl_text text_of(tl_bytes bytes) {
    return (tl_text){bytes.data, bytes.size};
}

static int compare_keys(const void *left, const void *right) {
    return tl_text_compare(text_of(((const tl_entry *)left)->key),
                           text_of(((const tl_entry *)right)->key));
}

static void build_member(tl_builder *builder, const char *opening, tl_bytes bytes) {
    tl_build_string(builder, opening);
    if (tl_is_utf8(text_of(bytes))) {
        tl_build_string(builder, "\": ");
        tl_quote_ascii(builder, text_of(bytes));
        return;
    }
    tl_build_string(builder, "_hex\": \"");
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned char byte = ((const unsigned char *)bytes.data)[i];
        tl_build(builder, (tl_text){(char[]){hex_digits[byte / 16], hex_digits[byte % 16]}, 2});
    }
    tl_build_string(builder, "\"");
}

static void build_bundle(tl_builder *builder, const char *space, const entries *list) {
    tl_build_string(builder, "{\"" VERSION_NAME "\": ");
    tl_build_number(builder, VERSION);
    tl_build_string(builder, ", \"namespace\": ");
    tl_quote_ascii(builder, tl_text_of(space));
    tl_build_string(builder, ", \"entries\": [");
    for (size_t i = 0; i < list->count && builder->size <= LARGEST_BUNDLE; i++) {
        build_member(builder, i ? ",\n  {\"key" : "\n  {\"key", list->items[i].key);
        build_member(builder, ", \"value", list->items[i].value);
        tl_build_string(builder, "}");
    }
    tl_build_string(builder, "\n]}\n");
}

static tl_status fail_size(const char *path, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s: a bundle may have 256 MiB at most",
                   tl_show_string(path).text);
}

tl_status tl_store_export(const tl_store *store, const char *path, tl_bundle_counts *counts,
                          tl_error *error) {
    if (counts)
        *counts = (tl_bundle_counts){0};
    if (!store || !path)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_store_export needs a store and a path");
    tl_identity database;
    tl_identity target;
    if (tl_identify(tl_store_describe(store), &database) == 0 && tl_identify(path, &target) == 0 &&
        database.device == target.device && database.inode == target.inode)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: that is the store itself",
                       tl_show_string(path).text);
    entries list = {0};
    tl_store_visit(store, collect, &list);
    if (list.count > 0)
        qsort(list.items, list.count, sizeof *list.items, compare_keys);
    tl_builder text = {0};
    build_bundle(&text, store->space, &list);
    tl_status status = list.lacks_memory || text.has_failed ? tl_fail_memory(error)
                       : text.size > LARGEST_BUNDLE         ? fail_size(path, error)
                                                    : tl_replace_file(path, TL_TARGET_FILE, true,
                                                                      text.data, text.size, error);
    if (counts)
        *(status == TL_OK ? &counts->taken : &counts->failed) = list.count;
    free(text.data);
    free(list.items);
    return status;
}

/* Importing. */

/* The bytes take the place of their digits. Returns bytes with no data if those are not hex. */
static tl_bytes decode_hex(tl_text text) {
    if (text.size % 2 != 0 || strspn(text.data, hex_digits) != text.size)
        return (tl_bytes){0};
    unsigned char *bytes = (unsigned char *)text.data;
    for (size_t i = 0; i < text.size; i += 2)
        bytes[i / 2] = (unsigned char)((strchr(hex_digits, text.data[i]) - hex_digits) * 16 +
                                       (strchr(hex_digits, text.data[i + 1]) - hex_digits));
    return (tl_bytes){bytes, text.size / 2};
}

static bool is_named(tl_text name, const char *wanted) {
    return tl_text_equal(name, tl_text_of(wanted));
}

static void read_entry(tl_json *json, entries *list) {
    tl_entry entry = {.origin = TL_ORIGIN_IMPORTED};
    bool is_object = tl_json_peek(json) == TL_JSON_OBJECT && tl_json_enter_object(json);
    for (tl_text name, text; is_object && tl_json_next_member(json, &name);) {
        if (tl_json_peek(json) != TL_JSON_STRING || !tl_json_string(json, &text))
            tl_json_skip(json);
        else if (is_named(name, "key") || is_named(name, "value"))
            *(name.data[0] == 'k' ? &entry.key : &entry.value) = (tl_bytes){text.data, text.size};
        else if (is_named(name, "key_hex") || is_named(name, "value_hex"))
            *(name.data[0] == 'k' ? &entry.key : &entry.value) = decode_hex(text);
    }
    if (!is_object)
        tl_json_skip(json);
    if (entry.key.data && entry.value.data)
        collect(list, &entry);
    else
        list->malformed++;
}

/* The members of a bundle, but for its entries. */
typedef struct bundle_header {
    bool has_version;
    bool has_entries;
    uint64_t version;
    tl_text space;
    const char *problem; /* A member is of another type than in this version. */
    size_t problem_at;
} bundle_header;

/* A newer version, which may come last, is free to give a member another type. */
static bool has_kind(tl_json *json, tl_json_kind kind, const char *problem, bundle_header *header) {
    if (tl_json_peek(json) == kind)
        return true;
    if (!header->problem) {
        header->problem = problem;
        header->problem_at = (size_t)(json->next - json->start);
    }
    return false;
}

static void read_member(tl_json *json, tl_text name, bundle_header *header, entries *list) {
    if (is_named(name, VERSION_NAME)) {
        header->has_version = true;
        tl_json_unsigned(json, &header->version);
    } else if (is_named(name, "namespace") &&
               has_kind(json, TL_JSON_STRING, "expected a string", header)) {
        tl_json_string(json, &header->space);
    } else if (is_named(name, "entries") &&
               has_kind(json, TL_JSON_ARRAY, "expected an array", header)) {
        header->has_entries = tl_json_enter_array(json);
        while (tl_json_next_element(json))
            read_entry(json, list);
    } else {
        tl_json_skip(json);
    }
}

static tl_status read_bundle(tl_json *json, const char *space, entries *list, tl_error *error) {
    bundle_header header = {.space = TL_LITERAL("")};
    tl_json_enter_object(json);
    for (tl_text name; tl_json_next_member(json, &name);)
        read_member(json, name, &header, list);
    bool is_json = tl_json_finish(json);
    if (is_json && !header.has_version)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "this is not a Tensorlift bundle: it has no \"" VERSION_NAME "\"");
    /* A bundle with sorted members loses its version when it is cut short. */
    if (!header.has_version && !header.has_entries)
        return TL_FAIL(error, TL_ERROR_FORMAT, "this is not a Tensorlift bundle: at byte %zu, %s",
                       json->problem_at, json->problem);
    if (header.version > VERSION)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "a newer Tensorlift wrote this bundle, of version %" PRIu64, header.version);
    if (!is_json || header.problem)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the bundle is damaged at byte %zu: %s",
                       is_json ? header.problem_at : json->problem_at,
                       is_json ? header.problem : json->problem);
    if (!is_named(header.space, space))
        return TL_FAIL(error, TL_ERROR_FORMAT, "the bundle is of the namespace \"%s\", not \"%s\"",
                       tl_show(header.space).text, tl_show_string(space).text);
    return list->lacks_memory ? tl_fail_memory(error) : TL_OK;
}

/* A storage that has failed is not asked again, since each time could be a wait for a lock. */
static tl_status import_entries(tl_store *store, const entries *list, tl_bundle_counts *counts,
                                tl_error *error) {
    tl_status first = list->malformed == 0
                          ? TL_OK
                          : TL_FAIL(error, TL_ERROR_FORMAT, "an entry lacks its key or its value");
    for (size_t i = 0; i < list->count; i++) {
        const tl_entry *kept = NULL;
        bool is_new = false;
        tl_error cause;
        tl_status status = tl_store_offer(store, &list->items[i], &kept, &is_new, &cause);
        if (status == TL_OK || status == TL_ERROR_CONFLICT) {
            ++*(is_new ? &counts->taken : &counts->skipped);
            continue;
        }
        if (first == TL_OK)
            first = tl_fail_as(error, &cause);
        if (status != TL_ERROR_ARGUMENT)
            break;
    }
    counts->failed = list->malformed + list->count - counts->taken - counts->skipped;
    return first;
}

static tl_status read_text(const char *path, char **text, size_t *size, tl_error *error) {
    tl_file file;
    tl_status status = tl_file_open(&file, path, 0, NULL, error);
    *size = file.identity.size;
    if (status == TL_OK && *size > LARGEST_BUNDLE)
        status = fail_size(path, error);
    if (status == TL_OK) {
        *text = tl_allocate(*size + TL_JSON_PADDING, 1);
        status = *text ? tl_file_read(&file, *text, *size, 0, error) : tl_fail_memory(error);
    }
    tl_file_close(&file);
    return status;
}

tl_status tl_store_import(tl_store *store, const char *path, tl_bundle_counts *counts,
                          tl_error *error) {
    tl_bundle_counts unwanted;
    counts = counts ? counts : &unwanted;
    *counts = (tl_bundle_counts){0};
    if (!store || !path)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_store_import needs a store and a path");
    char *text = NULL;
    size_t size = 0;
    entries list = {0};
    tl_status status = read_text(path, &text, &size, error);
    if (status == TL_OK) {
        tl_json json;
        tl_json_init(&json, text, size);
        status = read_bundle(&json, store->space, &list, error);
        if (status == TL_OK)
            status = import_entries(store, &list, counts, error);
        if (status != TL_OK)
            tl_error_prefix_path(error, path);
    }
    free(list.items);
    free(text);
    return status;
}
