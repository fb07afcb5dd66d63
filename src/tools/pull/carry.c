#include "tools/pull/carry.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/config.h"
#include "model/folder.h"
#include "net/bucket.h"
#include "os/writing.h"
#include "save/sink/target.h"
#include "tools/pull/mark.h"

typedef enum occupant {
    NOTHING,
    THE_SAME,
    OUTDATED,
    THE_USERS,
} occupant;

static bool is_config(const char *path) {
    return strcmp(tl_path_name(path), "config.json") == 0;
}

static bool differ_only_in_dtype(tl_text a, tl_text b) {
    tl_builder first = {0};
    tl_builder second = {0};
    tl_build_config(&first, a, TL_DTYPE_F32);
    tl_build_config(&second, b, TL_DTYPE_F32);
    bool are_alike = !first.has_failed && !second.has_failed &&
                     tl_text_equal(tl_built(&first), tl_built(&second));
    free(first.data);
    free(second.data);
    return are_alike;
}

static tl_status compare(const tl_carrier *carrier, const char *path, tl_text wanted,
                         occupant *occupant, tl_error *error) {
    tl_file_head head;
    char *bytes = NULL;
    tl_status status = tl_lookup_open(
        (tl_lookup){carrier->endpoint, .canceller = carrier->canceller}, path, &head, error);
    bool may_be_alike =
        status == TL_OK && head.source->size <= wanted.size + (is_config(path) ? TL_KIB : 0);
    if (may_be_alike && (status = tl_file_head_read_all(&head, &bytes, error)) == TL_OK) {
        tl_text found = {bytes, head.source->size};
        /* In a pull, another dtype may be what the user has chosen. */
        if (tl_text_equal(found, wanted))
            *occupant = THE_SAME;
        else if (carrier->is_conversion && is_config(path) && differ_only_in_dtype(found, wanted))
            *occupant = OUTDATED;
    }
    free(bytes);
    tl_source_free(head.source);
    return status;
}

static tl_status find_occupant(const tl_carrier *carrier, const char *path, tl_text wanted,
                               occupant *occupant, tl_error *error) {
    *occupant = !carrier->endpoint && tl_read_mark(path).id[0] ? OUTDATED : THE_USERS;
    tl_error cause;
    tl_status status = compare(carrier, path, wanted, occupant, &cause);
    if (status == TL_ERROR_NOT_FOUND &&
        (carrier->endpoint || tl_identify(path, &(tl_identity){0}) == -ENOENT))
        *occupant = NOTHING;
    bool is_unknown = carrier->endpoint && status != TL_OK && status != TL_ERROR_NOT_FOUND;
    return is_unknown || status == TL_ERROR_MEMORY ? tl_fail_as(error, &cause) : TL_OK;
}

/* A folder may also have an adapter's companions, or those of a model in a subfolder. */
static tl_mark mark_for(const tl_carrier *carrier, const char *path) {
    const tl_model *model = carrier->model;
    const char *stem =
        model->shard_count > 0
            ? tl_library_stem(tl_filename_parse(tl_model_head(model)->info.name).stem)
            : NULL;
    bool is_below = strchr(path + strlen(carrier->folder) + 1, '/');
    tl_mark mark;
    snprintf(mark.id, sizeof mark.id, "companion of %s%s", is_below ? "../" : "",
             stem ? stem : TL_USUAL_STEM);
    return mark;
}

static tl_status write_file(const tl_carrier *carrier, const char *path, tl_text bytes,
                            occupant occupant, tl_error *error) {
    bool is_ours = occupant == NOTHING || tl_read_mark(path).id[0];
    int made = tl_make_folders(tl_path_folder(path).text, carrier->sync);
    if (made < 0)
        return tl_fail_system(error, -made, path, "make its folder");
    tl_target target;
    tl_identity written;
    tl_status status = tl_target_open(&target, path, TL_TARGET_NAME,
                                      &(tl_save_options){.no_durable = !carrier->sync}, 0, error);
    if (status == TL_OK)
        status = tl_target_write(&target, 0, bytes.data, bytes.size, error);
    is_ours &=
        status == TL_OK && tl_identify(tl_scratch_file(&target.scratch, 0).text, &written) == 0;
    if (status == TL_OK)
        status = tl_target_replace(&target, 0, tl_path_name(path), error);
    tl_target_close(&target);
    if (status == TL_OK && is_ours)
        tl_write_mark(path, mark_for(carrier, path).id, &written);
    return status;
}

static tl_status carry(const tl_carrier *carrier, const tl_companion *companion, tl_listing *kept,
                       tl_error *error) {
    char *path =
        tl_concatenate(carrier->folder, tl_missing_slash(carrier->folder), companion->name);
    tl_text bytes = {companion->bytes, companion->size};
    tl_builder config = {0};
    if (path && carrier->dtype && is_config(path)) {
        if (!tl_build_config(&config, bytes, carrier->dtype) && !config.has_failed)
            tl_warn(carrier->warner, "%s: this is not JSON in UTF-8, so its dtype is not corrected",
                    tl_show_string(path).text);
        bytes = tl_built(&config);
    }
    occupant occupant = NOTHING;
    tl_status status = path && !config.has_failed
                           ? find_occupant(carrier, path, bytes, &occupant, error)
                           : tl_fail_memory(error);
    if (status == TL_OK && occupant == THE_USERS &&
        !tl_listing_adopt(kept, tl_concatenate(companion->name, "", "")))
        status = tl_fail_memory(error);
    if (status == TL_OK && (occupant == NOTHING || occupant == OUTDATED))
        status = carrier->endpoint
                     ? tl_put_object((tl_bucket_object){carrier->endpoint, path,
                                                        tl_cancel_check_of(carrier->canceller)},
                                     bytes, error)
                     : write_file(carrier, path, bytes, occupant, error);
    free(config.data);
    free(path);
    return status;
}

static bool has_companion(const tl_companions *companions, const char *name) {
    for (size_t i = 0; i < companions->count; i++) {
        if (strcmp(companions->items[i].name, name) == 0)
            return true;
    }
    return false;
}

/* Programs would take an earlier model's tokenizer or template for this one's. Where the search may
 * have missed some companions, nothing says that the model lacks them, so they are only named. */
static void remove_outdated(const tl_carrier *carrier, const tl_companions *companions,
                            const char *prefix) {
    tl_path folder = tl_path_join(carrier->folder, prefix);
    tl_listing files;
    tl_listing left = {0};
    tl_folder_list(folder.text, "", &files, NULL);
    for (size_t i = 0; i < files.count; i++) {
        tl_path path = tl_path_join(folder.text, files.names[i]);
        if (!has_companion(companions, tl_path_join(prefix, files.names[i]).text) &&
            strcmp(tl_read_mark(path.text).id, mark_for(carrier, path.text).id) == 0 &&
            !(companions->is_complete && tl_sys_unlink(path.text) == 0))
            tl_listing_adopt(&left, tl_concatenate(files.names[i], "", ""));
    }
    if (left.count > 0)
        tl_warn_of_files(
            carrier->warner, folder.text, "",
            "these files came with earlier weights, and may not suit the new ones:", &left);
    tl_listing_free(&left);
    tl_listing_free(&files);
}

static void clear_up(const tl_carrier *carrier, const tl_companions *companions) {
    tl_path prefix = {""};
    remove_outdated(carrier, companions, "");
    for (size_t i = 0; i < companions->count; i++) {
        const char *name = companions->items[i].name;
        tl_text folder = {name, (size_t)(tl_path_name(name) - name)};
        if (folder.size > 0 && !tl_text_equal(folder, tl_text_of(prefix.text)) &&
            tl_copy_text(prefix.text, sizeof prefix.text, folder))
            remove_outdated(carrier, companions, prefix.text);
    }
}

tl_status tl_carry_companions(const tl_carrier *carrier, const tl_companions *companions,
                              tl_error *error) {
    tl_listing kept = {0};
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < companions->count; i++)
        status = carry(carrier, &companions->items[i], &kept, error);
    if (status == TL_OK && !carrier->endpoint && companions->count > 0)
        clear_up(carrier, companions);
    if (status != TL_OK)
        tl_error_append(error, "; the weights are in place");
    else if (kept.count > 0)
        tl_warn_of_files(carrier->warner, carrier->folder, "",
                         "these files differ from the model's own, and stay as they are; remove "
                         "them to have them replaced:",
                         &kept);
    tl_listing_free(&kept);
    return status;
}
