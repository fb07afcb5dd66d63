#include "sink/target.h"

#include "base/error.h"
#include "base/listing.h"
#include "base/text.h"
#include "base/writing.h"
#include "sink/file.h"

tl_status tl_target_imitate(tl_target *target, const char *path, tl_error *error) {
    int result = tl_sys_stat(AT_FDCWD, path, 0, &target->like);
    if (result < 0 && result != -ENOENT)
        return tl_fail_system(error, -result, path, "examine the file");
    target->has_like = result == 0;
    if (result < 0 || S_ISREG(target->like.stx_mode))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_IO, "%s: cannot save a file there: this is %s",
                   tl_show_string(path).text,
                   S_ISDIR(target->like.stx_mode) ? "a folder" : "a pipe or a device");
}

static tl_status locate(tl_target *target, tl_aim aim, tl_error *error) {
    if (aim == TL_AT_FOLDER) {
        target->folder = target->path;
        int result = tl_make_folders(target->path.text, target->sync);
        target->made_folder = result > 0;
        return result >= 0 ? TL_OK
                           : tl_fail_system(error, -result, target->path.text, "make the folder");
    }
    tl_status status = aim == TL_AT_FILE ? tl_path_follow(&target->path, error) : TL_OK;
    target->folder = tl_path_folder(target->path.text);
    return status == TL_OK ? tl_target_imitate(target, target->path.text, error) : status;
}

tl_status tl_target_open(tl_target *target, const char *path, tl_aim aim, bool sync,
                         tl_error *error) {
    *target = (tl_target){.sync = sync, .scratch.lock.descriptor = -1};
    if (!path || path[0] == '\0')
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the path to save to is empty");
    /* Other programs would take such a folder for a file. */
    if (aim == TL_AT_FOLDER && tl_has_suffix(path, ".safetensors") && !tl_is_folder(path))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: shards need a folder, and this names a file",
                       tl_show_string(path).text);
    tl_status status = tl_path_absolute(path, &target->path, error);
    if (status == TL_OK)
        status = locate(target, aim, error);
    if (status != TL_OK)
        return status;
    bool is_folder = aim == TL_AT_FOLDER;
    /* A durable commit also keeps the old file, so that it can be undone. */
    int result = tl_scratch_open(&target->scratch, target->folder.text, !is_folder && !sync);
    return result == 0
               ? TL_OK
               : tl_fail_system(error, -result, target->path.text,
                                is_folder ? "create a file there" : "create a file in its folder");
}

void tl_target_close(tl_target *target) {
    tl_scratch_close(&target->scratch);
    if (target->made_folder)
        tl_sys_remove_folder(target->folder.text); /* This fails unless it is still empty. */
    target->made_folder = false;
}

tl_status tl_target_create(const tl_target *target, size_t number, tl_writing writing,
                           tl_sink **sink, tl_error *error) {
    tl_path path = tl_scratch_file(&target->scratch, number);
    tl_file_setup setup = {.path = path.text,
                           .shown_path = target->path.text,
                           .alignment = 1,
                           .direct = writing == TL_WRITING_DIRECT || writing == TL_WRITING_CUFILE,
                           .uses_cufile = writing == TL_WRITING_CUFILE,
                           .sync = target->sync,
                           /* ext4 starts to write a file out before it replaces another, which
                            * narrows the time in which a power cut loses both. It does not do
                            * that for a preallocated one. */
                           .allocates_late =
                               writing == TL_WRITING_SMALL ||
                               (writing == TL_WRITING_CACHED && !target->sync && target->has_like),
                           .like = target->has_like ? &target->like : NULL};
    return tl_file_sink_create(&setup, sink, error);
}

tl_status tl_target_write(const tl_target *target, size_t number, const void *bytes, size_t size,
                          tl_error *error) {
    tl_sink *sink = NULL;
    tl_status status = tl_target_create(target, number, TL_WRITING_SMALL, &sink, error);
    if (status == TL_OK)
        status = tl_sink_write(sink, bytes, size, NULL, error);
    tl_status closed = tl_sink_close(sink, status == TL_OK ? error : NULL);
    return status == TL_OK ? closed : status;
}

tl_status tl_target_adopt(const tl_target *target, size_t number, tl_error *error) {
    tl_sink *sink = NULL;
    tl_status status =
        target->has_like ? tl_target_create(target, number, TL_WRITING_SMALL, &sink, error) : TL_OK;
    tl_file_sink_abandon(sink);
    return status;
}

tl_status tl_target_sync(const tl_target *target, tl_error *error) {
    int result = target->sync ? tl_sync_folder(target->folder.text) : 0;
    return result == 0 ? TL_OK
                       : tl_fail_system(error, -result, target->path.text, "sync the folder");
}

/* `from` and `to` are the rename that undoes the commit; `from` is NULL if none can. */
static tl_status confirm(const tl_target *target, const char *from, const char *to,
                         tl_error *error) {
    tl_status status = tl_target_sync(target, error);
    if (status != TL_OK && (!from || tl_sys_rename(from, to) < 0))
        tl_error_append(error, "; the new checkpoint is in place, but may not outlast a power cut");
    return status;
}

tl_status tl_target_replace(const tl_target *target, size_t number, const char *name,
                            tl_error *error) {
    tl_path built = tl_scratch_file(&target->scratch, number);
    tl_path previous = tl_scratch_file(&target->scratch, TL_SCRATCH_PREVIOUS);
    tl_path live = tl_path_join(target->folder.text, name);
    int kept = target->sync ? tl_sys_link(live.text, previous.text) : 0;
    int result = tl_sys_rename(built.text, live.text);
    if (result < 0)
        return tl_fail_system(error, -result, live.text, "rename the new file into place");
    if (kept == -ENOENT)
        return confirm(target, live.text, built.text, error);
    return confirm(target, kept == 0 ? previous.text : NULL, live.text, error);
}

tl_status tl_target_withdraw(const tl_target *target, const char *name, tl_error *error) {
    tl_path previous = tl_scratch_file(&target->scratch, TL_SCRATCH_PREVIOUS);
    tl_path live = tl_path_join(target->folder.text, name);
    int result = tl_sys_rename(live.text, previous.text);
    if (result < 0)
        return tl_fail_system(error, -result, live.text, "rename the old file out of the way");
    return confirm(target, previous.text, live.text, error);
}

tl_status tl_replace_file(const char *path, tl_aim aim, bool sync, const void *bytes, size_t size,
                          tl_error *error) {
    tl_target target;
    tl_status status = tl_target_open(&target, path, aim, sync, error);
    if (status == TL_OK)
        status = tl_target_write(&target, 0, bytes, size, error);
    if (status == TL_OK)
        status = tl_target_replace(&target, 0, tl_path_name(target.path.text), error);
    tl_target_close(&target);
    return status;
}
