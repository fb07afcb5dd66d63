#include "delta/versions.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/url.h"
#include "delta/delta.h"
#include "format/filename.h"
#include "format/json.h"
#include "net/endpoint.h"
#include "os/listing.h"

#define FORMAT_KEY "tensorlift_versions"
#define LONGEST_LIST (64 * TL_MIB)

enum {
    MOST_DELTA_FILES = 1 << 20,
    MOST_ATTEMPTS = 8, /* While a publisher keeps replacing the list. */
};

tl_path tl_versions_path(const tl_versions *versions, const char *name) {
    const char *folder = versions->folder.text;
    size_t size = strcspn(folder, strncasecmp(folder, "http", 4) == 0 ? "?#" : "");
    tl_path path;
    int printed = snprintf(path.text, sizeof path.text, "%.*s%s%s%s", (int)size, folder,
                           folder[size - 1] == '/' ? "" : "/", name, folder + size);
    return printed < 0 ? (tl_path){""} : path;
}

static tl_version_name name_of(const char *kind, const tl_version *version, const char *file) {
    tl_version_name name;
    snprintf(name.text, sizeof name.text, "%s-%" PRIu64 "-%s/%s", kind, version->info.number,
             version->tag, file);
    return name;
}

tl_version_name tl_full_folder(const tl_version *version) {
    return name_of("full", version, "");
}

tl_version_name tl_delta_folder(const tl_version *version) {
    return name_of("delta", version, "");
}

tl_version_name tl_delta_file(const tl_version *version, size_t file) {
    char name[36];
    snprintf(name, sizeof name, "%zu" TL_SUFFIX, file);
    return name_of("delta", version, name);
}

bool tl_take_version_folder(tl_text *text, uint64_t *number) {
    if (!(tl_take_word(text, "full-") || tl_take_word(text, "delta-")) ||
        !tl_take_number(text, number) || !tl_take_word(text, "-") ||
        strspn(text->data, "0123456789abcdef") != TL_TAG_DIGITS)
        return false;
    *text = (tl_text){text->data + TL_TAG_DIGITS, text->size - TL_TAG_DIGITS};
    return true;
}

bool tl_is_published_file(const char *path) {
    tl_text rest = tl_text_of(path);
    return strcmp(path, TL_VERSIONS_NAME) == 0 ||
           (tl_take_version_folder(&rest, &(uint64_t){0}) && tl_take_word(&rest, "/") &&
            tl_is_plain_name(rest) && tl_filename_parse(rest.data).role != TL_FILE_OTHER);
}

bool tl_is_in_full_folder(const char *path) {
    return tl_take_word(&(tl_text){path, strlen(path)}, "full-");
}

void tl_print_versions(tl_builder *text, const tl_version *items, size_t count) {
    tl_build_string(text, "{\"" FORMAT_KEY "\": 1, \"versions\": [");
    for (const tl_version *version = items; version < items + count; version++) {
        char line[320];
        snprintf(line, sizeof line,
                 "%s\n{\"number\": %" PRIu64 ", \"id\": \"%s\", \"tag\": \"%s\", \"time\": %" PRIu64
                 ", \"full_size\": %" PRIu64 ", \"delta_size\": %" PRIu64
                 ", \"delta_files\": %" PRIu64 "}",
                 version > items ? "," : "", version->info.number, version->info.id.text,
                 version->tag, version->time, version->info.full_size, version->info.delta_size,
                 version->delta_files);
        tl_build_string(text, line);
    }
    tl_build_string(text, "\n]}\n");
}

static void read_digits(tl_json *json, char *digits, size_t count) {
    tl_text text;
    if (tl_json_string(json, &text) && tl_is_hex(text.data, count))
        memcpy(digits, text.data, count + 1);
}

static void read_version(tl_json *json, tl_version *version) {
    const struct {
        const char *key;
        uint64_t *value;
    } numbers[] = {{"number", &version->info.number},
                   {"time", &version->time},
                   {"full_size", &version->info.full_size},
                   {"delta_size", &version->info.delta_size},
                   {"delta_files", &version->delta_files}};
    tl_text key;
    for (tl_json_enter_object(json); tl_json_next_member(json, &key);) {
        size_t at = 0;
        while (at < TL_COUNT_OF(numbers) && !tl_text_equal(key, tl_text_of(numbers[at].key)))
            at++;
        if (at < TL_COUNT_OF(numbers))
            tl_json_unsigned(json, numbers[at].value);
        else if (tl_text_equal(key, TL_LITERAL("id")))
            read_digits(json, version->info.id.text, sizeof version->info.id.text - 1);
        else if (tl_text_equal(key, TL_LITERAL("tag")))
            read_digits(json, version->tag, TL_TAG_DIGITS);
        else
            tl_json_skip(json);
    }
}

/* Every version can be reached from a full one. */
static bool fits(const tl_version *version, const tl_version *earlier) {
    const tl_version_info *info = &version->info;
    return info->id.text[0] && version->tag[0] && info->number > 0 && info->number < INT64_MAX &&
           (!earlier || info->number == earlier->info.number + 1) &&
           version->delta_files <= MOST_DELTA_FILES &&
           (version->delta_files > 0) == (info->delta_size > 0) &&
           (info->full_size > 0 || (earlier && info->delta_size > 0));
}

static bool read_versions(tl_json *json, tl_versions *versions) {
    for (tl_json_enter_array(json); tl_json_next_element(json);) {
        tl_version *items = versions->count < versions->capacity
                                ? versions->items
                                : tl_grow(versions->items, &versions->capacity, sizeof *items);
        if (!items)
            return false;
        tl_version *version = &(versions->items = items)[versions->count++];
        *version = (tl_version){0};
        read_version(json, version);
        if (!fits(version, version > items ? version - 1 : NULL))
            tl_json_fail(json, "a version is incomplete, or does not follow the one before");
    }
    return true;
}

static tl_status parse(tl_versions *versions, char *text, size_t size, tl_error *error) {
    tl_json json;
    tl_text key;
    uint64_t format = 0;
    tl_json_init(&json, text, size);
    for (tl_json_enter_object(&json); format <= 1 && tl_json_next_member(&json, &key);) {
        if (tl_text_equal(key, TL_LITERAL(FORMAT_KEY)))
            tl_json_unsigned(&json, &format);
        else if (!tl_text_equal(key, TL_LITERAL("versions")))
            tl_json_skip(&json);
        else if (!read_versions(&json, versions))
            return tl_fail_memory(error);
    }
    if (format > 1)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "this list is of version %" PRIu64 ", and needs a later Tensorlift", format);
    if (format == 0)
        tl_json_fail(&json, "it lacks " FORMAT_KEY);
    return tl_json_finish(&json)
               ? TL_OK
               : TL_FAIL(error, TL_ERROR_FORMAT, "the list is malformed: %s, at byte %zu",
                         json.problem, json.problem_at);
}

static tl_status read_file(tl_versions *versions, tl_lookup lookup, const char *path,
                           tl_error *error) {
    tl_file_head head;
    char *text = NULL;
    tl_status status = tl_lookup_open(lookup, path, &head, error);
    if (status != TL_OK)
        return status;
    status = head.source->size > LONGEST_LIST
                 ? TL_FAIL(error, TL_ERROR_FORMAT, "%s: the list is over 64 MiB",
                           tl_show_string(path).text)
                 : tl_file_head_read_all(&head, &text, error);
    if (status == TL_OK && (status = parse(versions, text, head.source->size, error)) != TL_OK)
        tl_error_prefix_path(error, path);
    free(text);
    tl_source_free(head.source);
    return status;
}

static tl_status read_list(tl_versions *versions, tl_error *error) {
    const tl_model_options *options = &versions->options;
    tl_canceller canceller = tl_canceller_of(options->progress, options->progress_context, 0, 0);
    tl_lookup lookup = {.canceller = &canceller};
    tl_endpoint_options callbacks = {options->credentials,
                                     options->credentials_context,
                                     {options->on_wait, options->wait_context}};
    tl_path path = tl_versions_path(versions, TL_VERSIONS_NAME);
    tl_error cause;
    tl_status status = TL_OK;
    if (tl_is_url(path.text) &&
        (status = tl_endpoint_open(path.text, callbacks, tl_cancel_check_of(&canceller),
                                   &lookup.endpoint, &cause)) == TL_OK)
        path = tl_path_join(lookup.endpoint->folder, TL_VERSIONS_NAME);
    versions->shown = status == TL_OK && lookup.endpoint ? tl_path_join(lookup.endpoint->folder, "")
                                                         : versions->folder;
    if (status == TL_OK && lookup.endpoint && lookup.endpoint->hub_entry.is_offline)
        status = TL_FAIL(&cause, TL_ERROR_IO, "%s: HF_HUB_OFFLINE forbids asking for its versions",
                         tl_show_string(versions->shown.text).text);
    for (int left = MOST_ATTEMPTS; status == TL_OK; status = TL_OK) {
        status = read_file(versions, lookup, path.text, &cause);
        if (status != TL_ERROR_CHANGED || --left == 0)
            break;
    }
    versions->endpoint = lookup.endpoint;
    return status == TL_OK || status == TL_ERROR_NOT_FOUND ? TL_OK : tl_fail_as(error, &cause);
}

tl_status tl_versions_open(const char *folder, const tl_model_options *given, tl_versions **result,
                           tl_error *error) {
    if (result)
        *result = NULL;
    if (!result || !folder || !folder[0])
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "versions need a folder and an output");
    tl_versions *versions = tl_allocate_zeroed(1, sizeof *versions);
    if (!versions)
        return tl_fail_memory(error);
    tl_model_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_model_options", error);
    versions->options = tl_callbacks_of(&options);
    if (status == TL_OK && !tl_is_url(folder))
        status = tl_path_absolute(folder, &versions->folder, error);
    else if (status == TL_OK &&
             !tl_copy_text(versions->folder.text, PATH_MAX - sizeof(tl_version_name),
                           tl_text_of(folder)))
        status = TL_FAIL(error, TL_ERROR_ARGUMENT, "the URL is too long for a published folder");
    if (status == TL_OK)
        status = read_list(versions, error);
    if (status == TL_OK)
        *result = versions;
    else
        tl_versions_close(versions);
    return status;
}

void tl_versions_close(tl_versions *versions) {
    if (!versions)
        return;
    tl_endpoint_release(versions->endpoint);
    free(versions->items);
    free(versions);
}

const tl_version_info *tl_versions_get(const tl_versions *versions, size_t index) {
    return index < versions->count ? &versions->items[index].info : NULL;
}

tl_status tl_version_read_delta(const tl_versions *versions, const tl_version *version,
                                tl_delta **delta, tl_error *error) {
    tl_listing paths = {0};
    bool works = true;
    for (size_t i = 0; works && i < version->delta_files; i++)
        works = tl_listing_adopt(
            &paths, tl_concatenate(tl_versions_path(versions, tl_delta_file(version, i).text).text,
                                   "", ""));
    *delta = NULL;
    tl_status status = works ? tl_delta_read((const char *const *)paths.names, paths.count,
                                             &versions->options, delta, error)
                             : tl_fail_memory(error);
    tl_listing_free(&paths);
    const char *id = version->info.id.text;
    if (status != TL_OK || !id[0] || strcmp((*delta)->info.result.text, id) == 0)
        return status;
    tl_error_set(error, TL_ERROR_DAMAGED, "%s: this delta does not give version %" PRIu64,
                 tl_show_string((*delta)->info.path).text, version->info.number);
    tl_delta_close(*delta);
    *delta = NULL;
    return TL_ERROR_DAMAGED;
}

tl_status tl_versions_open_delta(const tl_versions *versions, size_t index, tl_delta **delta,
                                 tl_error *error) {
    if (delta)
        *delta = NULL;
    if (!versions || !delta || index >= versions->count || versions->items[index].delta_files == 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "this needs a version that has a delta, and an output");
    tl_status status = tl_version_read_delta(versions, &versions->items[index], delta, error);
    return status == TL_OK ? tl_delta_validate(delta, error) : status;
}
