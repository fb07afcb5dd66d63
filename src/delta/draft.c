/* Publishing a version. Its files get names that nothing else has had, and it appears when the list
 * is replaced. Whatever has a version's name and is not in the list is then removed. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/url.h"
#include "delta/patched.h"
#include "delta/versions.h"
#include "format/filename.h"
#include "net/bucket.h"
#include "net/endpoint.h"
#include "os/writing.h"
#include "save/sink/target.h"

enum {
    NETWORK_GRACE_SECONDS = 600
};

struct tl_version_draft {
    const tl_versions *versions;
    tl_version_options options;
    pid_t process;
    tl_version version;
    tl_canceller canceller;
    tl_lookup lookup;
    tl_listing paths; /* That of the full model, and then those of the delta. */
    bool may_be_listed;
};

static const tl_version *last_of(const tl_versions *versions) {
    return versions->count > 0 ? &versions->items[versions->count - 1] : NULL;
}

static void enter(tl_version_draft *draft) {
    const tl_model_options *options = &draft->versions->options;
    draft->canceller = tl_canceller_of(options->progress, options->progress_context, 0, 0);
}

static tl_bucket_object object_at(const tl_version_draft *draft, const char *path) {
    return (tl_bucket_object){draft->lookup.endpoint, path,
                              tl_cancel_check_of(draft->lookup.canceller)};
}

/* Readers would take a model there for the folder's, and never see a version. */
static tl_status check_folder(tl_version_draft *draft, tl_error *error) {
    const char *folder = draft->versions->shown.text;
    tl_file_list files;
    tl_status status = tl_lookup_list(draft->lookup, folder, TL_EFFORT_FULL, &files, error);
    for (size_t i = 0; status == TL_OK && i < files.count; i++) {
        const char *name = files.files[i].name;
        if (!files.files[i].is_folder && tl_is_weights_name(name) && !tl_may_name_other_data(name))
            status = TL_FAIL(
                error, TL_ERROR_CONFLICT,
                "%s: the folder has %s, which would hide the versions; move it, or publish to "
                "another",
                tl_show_string(folder).text, tl_show_string(name).text);
    }
    tl_file_list_free(&files);
    return status;
}

static tl_status make_folder(const tl_version_draft *draft, const char *name, tl_error *error) {
    tl_path path = tl_versions_path(draft->versions, name);
    int result = draft->lookup.endpoint ? 0 : tl_make_folders(path.text, true);
    return result >= 0 ? TL_OK : tl_fail_system(error, -result, path.text, "make the folder");
}

static tl_status locate(tl_version_draft *draft, tl_error *error) {
    const tl_versions *versions = draft->versions;
    const tl_model_options *options = &versions->options;
    tl_endpoint_options callbacks = {options->credentials,
                                     options->credentials_context,
                                     {options->on_wait, options->wait_context}};
    tl_status status = TL_OK;
    if (tl_is_url(versions->folder.text))
        status =
            tl_bucket_open(tl_versions_path(versions, "").text, callbacks,
                           tl_cancel_check_of(&draft->canceller), &draft->lookup.endpoint, error);
    if (status == TL_OK && versions->count == 0)
        status = make_folder(draft, "", error);
    if (status == TL_OK)
        status = check_folder(draft, error);
    if (status == TL_OK && draft->options.delta_files > 0)
        status = make_folder(draft, tl_delta_folder(&draft->version).text, error);
    for (size_t i = 0; status == TL_OK && i <= draft->options.delta_files; i++) {
        tl_version_name name =
            i > 0 ? tl_delta_file(&draft->version, i - 1) : tl_full_folder(&draft->version);
        if (!tl_listing_adopt(&draft->paths,
                              tl_concatenate(tl_versions_path(versions, name.text).text, "", "")))
            status = tl_fail_memory(error);
    }
    return status;
}

tl_status tl_version_draft_open(const tl_versions *versions, const tl_version_options *given,
                                tl_version_draft **result, tl_error *error) {
    if (result)
        *result = NULL;
    tl_version_options options;
    tl_status status =
        tl_options_copy(&options, sizeof options, given, "tl_version_options", error);
    if (status != TL_OK)
        return status;
    if (!versions || !result || !(options.has_full || options.delta_files > 0) ||
        (versions->count == 0 && options.delta_files > 0))
        return TL_FAIL(
            error, TL_ERROR_ARGUMENT,
            "a draft needs versions, an output, and a full model or a delta from the last");
    tl_version_draft *draft = tl_allocate(1, sizeof *draft);
    if (!draft)
        return tl_fail_memory(error);
    *draft = (tl_version_draft){
        versions,
        options,
        tl_sys_process(),
        {.info.number = versions->count > 0 ? last_of(versions)->info.number + 1 : 1,
         .delta_files = options.delta_files},
        .lookup.canceller = &draft->canceller};
    snprintf(draft->version.tag, sizeof draft->version.tag, "%08" PRIx32,
             (uint32_t)tl_sys_random());
    enter(draft);
    status = locate(draft, error);
    if (status == TL_OK)
        *result = draft;
    else
        tl_version_draft_discard(draft);
    return status;
}

const char *tl_version_draft_full_path(const tl_version_draft *draft) {
    return draft->options.has_full ? draft->paths.names[0] : NULL;
}

const char *tl_version_draft_delta_path(const tl_version_draft *draft, size_t file) {
    return file < draft->options.delta_files ? draft->paths.names[file + 1] : NULL;
}

static tl_status examine_delta(tl_version_draft *draft, tl_error *error) {
    tl_version *version = &draft->version;
    const tl_version_info *last = &draft->versions->items[draft->versions->count - 1].info;
    tl_delta *delta = NULL;
    tl_status status = tl_version_read_delta(draft->versions, version, &delta, error);
    if (status != TL_OK)
        return status;
    version->info.id = delta->info.result;
    version->info.delta_size = delta->info.size;
    if (strcmp(delta->info.base.text, last->id.text) != 0)
        status = TL_FAIL(error, TL_ERROR_CONFLICT, "%s: the delta's base is not version %" PRIu64,
                         tl_show_string(delta->info.path).text, last->number);
    tl_delta_close(delta);
    return status;
}

static tl_status examine_full(tl_version_draft *draft, tl_error *error) {
    tl_model *model = NULL;
    tl_status status =
        tl_model_open_stored(draft->paths.names[0], &draft->versions->options, &model, error);
    if (status == TL_OK)
        status = tl_model_identify(model, &draft->version.info.id, error);
    for (size_t i = 0; status == TL_OK && i < model->shard_count; i++)
        draft->version.info.full_size += model->shards[i].info.size;
    tl_model_close(model);
    return status;
}

static tl_status check_unchanged(const tl_versions *before, tl_error *error) {
    tl_versions *now = NULL;
    tl_status status = tl_versions_open(before->folder.text, &before->options, &now, error);
    if (status == TL_OK &&
        (before->count > 0 ? now->count == 0 || strcmp(last_of(now)->tag, last_of(before)->tag) != 0
                           : now->count > 0))
        status = TL_FAIL(error, TL_ERROR_CONFLICT, "%s: another publisher has changed the folder",
                         tl_show_string(before->shown.text).text);
    tl_versions_close(now);
    return status;
}

/* Returns the oldest to keep. A reader that starts now needs nothing before the last full one. */
static size_t choose_oldest(const tl_version_draft *draft, const tl_version *items, size_t count) {
    bool is_local = !draft->lookup.endpoint &&
                    tl_mount_at(draft->versions->folder.text)->kind != TL_MOUNT_NETWORK;
    uint64_t grace = draft->options.grace_seconds ? draft->options.grace_seconds
                     : is_local                   ? 0
                                                  : NETWORK_GRACE_SECONDS;
    for (size_t i = count, fulls = 0; i-- > 0;) {
        fulls += items[i].info.full_size > 0;
        if (items[i].info.full_size > 0 && fulls >= 2 &&
            (grace == 0 ||
             (items[i].time < draft->version.time && draft->version.time - items[i].time > grace)))
            return i;
    }
    return 0;
}

static tl_status write_list(tl_version_draft *draft, const tl_version *items, size_t count,
                            tl_error *error) {
    tl_path path = tl_path_join(draft->versions->shown.text, TL_VERSIONS_NAME);
    tl_builder text = {0};
    tl_print_versions(&text, items, count);
    draft->may_be_listed = !text.has_failed;
    tl_status status =
        text.has_failed ? tl_fail_memory(error)
        : draft->lookup.endpoint
            ? tl_put_object(object_at(draft, path.text), tl_built(&text), error)
            : tl_replace_file(path.text, TL_TARGET_NAME, true, text.data, text.size, error);
    free(text.data);
    return status;
}

static tl_status remove_folder(const tl_version_draft *draft, const char *name, tl_error *error) {
    tl_path folder = tl_path_join(draft->versions->shown.text, name);
    if (!draft->lookup.endpoint) {
        tl_remove_tree(folder.text);
        return tl_is_folder(folder.text)
                   ? TL_FAIL(error, TL_ERROR_IO, "%s: cannot remove the folder",
                             tl_show_string(folder.text).text)
                   : TL_OK;
    }
    tl_file_list files;
    folder = tl_path_join(folder.text, "");
    tl_status status = tl_lookup_list(draft->lookup, folder.text, TL_EFFORT_FULL, &files, error);
    for (size_t i = 0; status == TL_OK && i < files.count; i++)
        status = tl_delete_object(
            object_at(draft, tl_path_join(folder.text, files.files[i].name).text), error);
    tl_file_list_free(&files);
    return status;
}

typedef struct listed {
    const tl_version *items;
    size_t count;
} listed;

/* A higher number is that of a version which is being written. */
static bool is_unlisted(void *context, const char *path, int64_t began_at) {
    (void)began_at;
    const listed *listed = context;
    tl_text rest = tl_text_of(path);
    uint64_t number = 0;
    uint64_t first = listed->items->info.number;
    if (!tl_take_version_folder(&rest, &number) || (rest.size > 0 && rest.data[0] != '/') ||
        number >= first + listed->count)
        return false;
    return number < first ||
           memcmp(rest.data - TL_TAG_DIGITS, listed->items[number - first].tag, TL_TAG_DIGITS) != 0;
}

/* The version is in place, so a failure is only a warning. */
static void prune(tl_version_draft *draft, listed listed) {
    const char *folder = draft->versions->shown.text;
    tl_file_list files;
    tl_error error;
    tl_status status = tl_lookup_list(draft->lookup, folder, TL_EFFORT_FULL, &files, &error);
    for (size_t i = 0; status == TL_OK && i < files.count; i++) {
        if (files.files[i].is_folder && is_unlisted(&listed, files.files[i].name, 0))
            status = remove_folder(draft, files.files[i].name, &error);
    }
    tl_file_list_free(&files);
    if (draft->lookup.endpoint)
        tl_abort_stale_multiparts(object_at(draft, folder), is_unlisted, &listed);
    if (status != TL_OK)
        tl_warn(TL_WARNER_OF(&draft->options), "%s; the version is published, and older files stay",
                error.message);
}

static tl_status publish(tl_version_draft *draft, tl_error *error) {
    size_t count = draft->versions->count + 1;
    tl_version *items = tl_allocate(count, sizeof *items);
    if (!items)
        return tl_fail_memory(error);
    draft->version.time = (uint64_t)time(NULL);
    for (size_t i = 0; i < count; i++)
        items[i] = i + 1 < count ? draft->versions->items[i] : draft->version;
    size_t oldest = choose_oldest(draft, items, count);
    tl_status status = write_list(draft, items + oldest, count - oldest, error);
    if (status == TL_OK)
        prune(draft, (listed){items + oldest, count - oldest});
    free(items);
    return status;
}

tl_status tl_version_draft_commit(tl_version_draft *draft, tl_error *error) {
    if (!draft || draft->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a draft that this process opened");
    enter(draft);
    tl_status status = draft->options.has_full ? examine_full(draft, error) : TL_OK;
    if (status == TL_OK && draft->options.delta_files > 0)
        status = examine_delta(draft, error);
    if (status == TL_OK)
        status = check_unchanged(draft->versions, error);
    if (status == TL_OK)
        status = publish(draft, error);
    tl_version_draft_discard(draft);
    return status;
}

void tl_version_draft_discard(tl_version_draft *draft) {
    if (!draft || draft->process != tl_sys_process())
        return;
    enter(draft);
    if (!draft->may_be_listed && draft->paths.count > 0 &&
        remove_folder(draft, tl_delta_folder(&draft->version).text, NULL) == TL_OK)
        remove_folder(draft, tl_full_folder(&draft->version).text, NULL);
    tl_endpoint_release(draft->lookup.endpoint);
    tl_listing_free(&draft->paths);
    free(draft);
}
