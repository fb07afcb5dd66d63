#include "save/sink/target.h"

#include "base/error.h"
#include "base/text.h"
#include "os/listing.h"
#include "os/writing.h"
#include "save/sink/file.h"

tl_status tl_target_keep_access_of(tl_target *target, const char *path, tl_error *error) {
    int result = tl_sys_stat(AT_FDCWD, path, 0, &target->old_file);
    if (result < 0 && result != -ENOENT)
        return tl_fail_system(error, -result, path, "examine the file");
    target->has_old_file = result == 0;
    if (result < 0 || S_ISREG(target->old_file.stx_mode))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_IO, "%s: cannot save a file there: this is %s",
                   tl_show_string(path).text,
                   S_ISDIR(target->old_file.stx_mode) ? "a folder" : "a pipe or a device");
}

static tl_status locate(tl_target *target, tl_target_kind kind, tl_error *error) {
    if (kind == TL_TARGET_FOLDER) {
        target->folder = target->path;
        int result = tl_make_folders(target->path.text, target->sync);
        target->made_folder = result > 0;
        return result >= 0 ? TL_OK
                           : tl_fail_system(error, -result, target->path.text, "make the folder");
    }
    tl_status status = kind == TL_TARGET_FILE ? tl_path_follow(&target->path, error) : TL_OK;
    target->folder = tl_path_folder(target->path.text);
    return status == TL_OK ? tl_target_keep_access_of(target, target->path.text, error) : status;
}

/* A shell gives these a meaning, and a program that passes them on may expect that of us. */
static void warn_of_shell_words(const tl_target *target, const char *path, tl_target_kind kind) {
    size_t size = strcspn(path, "/");
    tl_shown first = tl_show((tl_text){path, size});
    if (path[0] == '~' && (size == 1 || path[size] == '/' || kind == TL_TARGET_FOLDER))
        tl_warn(target->warner,
                "%s: \"%s\" is taken as a name in the working folder, and not as a home folder; "
                "expand it first, or write ./%s if you mean that name",
                tl_show_string(path).text, first.text, first.text);
    else if (path[0] == '-' && size == 1)
        tl_warn(target->warner,
                "%s: \"-\" is taken as a name in the working folder, and not as standard output; "
                "write ./- if you mean that name",
                tl_show_string(path).text);
}

tl_canceller tl_target_canceller(const tl_target *target) {
    return tl_canceller_of(target->progress, target->progress_context, target->done, target->total);
}

tl_status tl_target_fail_cancelled(const tl_target *target, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_CANCELLED, "%s: the save was cancelled",
                   tl_show_string(target->path.text).text);
}

tl_status tl_target_explain(const tl_target *target, tl_status status, tl_error *error) {
    if (status == TL_OK || status == TL_ERROR_CANCELLED || !tl_scratch_is_revoked(&target->scratch))
        return status;
    return TL_FAIL(error, TL_ERROR_IO,
                   "%s: this save's hidden folder was removed while it ran, as another save does "
                   "that takes it for dead; save again",
                   tl_show_string(target->path.text).text);
}

static tl_status open_scratch(tl_target *target, tl_error *error) {
    tl_canceller canceller = tl_target_canceller(target);
    /* A durable commit also keeps the old file, so that it can be undone. */
    int result = tl_scratch_open(&target->scratch, target->folder.text,
                                 !target->is_folder && !target->sync, &canceller);
    if (result == 0 || result == -ECANCELED)
        return result == 0 ? TL_OK : tl_target_fail_cancelled(target, error);
    if (result == -EOPNOTSUPP)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: this mount cannot rename a file, which a save needs" TL_BUCKET_HINT,
                       tl_show_string(target->path.text).text);
    return tl_fail_system(error, -result, target->path.text,
                          target->is_folder ? "create a file there"
                                            : "create a file in its folder");
}

tl_status tl_target_open(tl_target *target, const char *path, tl_target_kind kind,
                         const tl_save_options *options, uint64_t total, tl_error *error) {
    *target = (tl_target){.is_folder = kind == TL_TARGET_FOLDER,
                          .sync = !options->no_durable,
                          .scratch = TL_NO_SCRATCH,
                          .warner = TL_WARNER_OF(options),
                          .progress = options->progress,
                          .progress_context = options->progress_context,
                          .total = total};
    if (!path || path[0] == '\0')
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the path to save to is empty");
    /* Other programs would take such a folder for a file. */
    if (kind == TL_TARGET_FOLDER && tl_has_suffix(path, ".safetensors") && !tl_is_folder(path))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: shards need a folder, and this names a file",
                       tl_show_string(path).text);
    warn_of_shell_words(target, path, kind);
    tl_status status = tl_path_absolute(path, &target->path, error);
    if (status == TL_OK)
        status = locate(target, kind, error);
    if (status == TL_OK)
        status = open_scratch(target, error);
    if (status == TL_OK && kind == TL_TARGET_FOLDER && target->scratch.cannot_unlink)
        tl_warn(target->warner,
                "%s: this mount refuses to remove files, so what a save replaces stays in a hidden "
                "folder there",
                tl_show_string(target->path.text).text);
    return status;
}

void tl_target_close(tl_target *target) {
    tl_scratch_close(&target->scratch);
    if (target->made_folder)
        tl_sys_remove_folder(target->folder.text); /* This fails unless it is still empty. */
    target->made_folder = false;
}

tl_status tl_target_create(const tl_target *target, size_t number, tl_write_mode mode,
                           tl_sink **sink, tl_error *error) {
    tl_path path = tl_scratch_file(&target->scratch, number);
    tl_file_setup setup = {.path = path.text,
                           .shown_path = target->path.text,
                           .direct = mode == TL_WRITE_DIRECT || mode == TL_WRITE_CUFILE,
                           .uses_cufile = mode == TL_WRITE_CUFILE,
                           .sync = target->sync,
                           /* ext4 starts to write a file out before it replaces another, which
                            * narrows the time in which a power cut loses both. It does not do
                            * that for a preallocated one. */
                           .allocates_late =
                               mode == TL_WRITE_SMALL ||
                               (mode == TL_WRITE_CACHED && !target->sync && target->has_old_file),
                           .old_file = target->has_old_file ? &target->old_file : NULL};
    return tl_file_sink_create(&setup, sink, error);
}

tl_status tl_target_write(const tl_target *target, size_t number, const void *bytes, size_t size,
                          tl_error *error) {
    tl_sink *sink = NULL;
    tl_status status = tl_target_create(target, number, TL_WRITE_SMALL, &sink, error);
    if (status == TL_OK)
        status = tl_sink_write(sink, bytes, size, NULL, error);
    return tl_file_sink_finish(sink, status, error);
}

tl_status tl_target_apply_access(const tl_target *target, size_t number, tl_error *error) {
    if (!target->has_old_file)
        return TL_OK;
    const struct statx *old_file = &target->old_file;
    int descriptor = tl_sys_open(tl_scratch_file(&target->scratch, number).text, O_RDONLY);
    int result = descriptor < 0 ? descriptor
                                : tl_set_access(descriptor, old_file->stx_uid, old_file->stx_gid,
                                                old_file->stx_mode & 0777);
    if (descriptor >= 0)
        tl_sys_close(descriptor);
    return result == 0 ? TL_OK
                       : tl_fail_system(error, -result, target->path.text, "keep the file's mode");
}

tl_status tl_target_add(const tl_target *target, size_t number, const char *name, tl_error *error) {
    tl_path path = tl_path_join(target->folder.text, name);
    int result = tl_move_exclusively(tl_scratch_file(&target->scratch, number).text, path.text);
    return result == 0 ? TL_OK
                       : tl_fail_system(error, -result, path.text, "move the new file into place");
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
    int kept = target->sync && !target->scratch.cannot_unlink
                   ? tl_sys_link(live.text, previous.text)
                   : -EPERM;
    int result = tl_sys_rename(built.text, live.text);
    if (result < 0)
        return tl_target_explain(
            target, tl_fail_system(error, -result, live.text, "rename the new file into place"),
            error);
    if (kept == -ENOENT)
        return confirm(target, live.text, built.text, error);
    return confirm(target, kept == 0 ? previous.text : NULL, live.text, error);
}

tl_status tl_target_remove(const tl_target *target, const char *name, tl_error *error) {
    tl_path previous = tl_scratch_file(&target->scratch, TL_SCRATCH_PREVIOUS);
    tl_path live = tl_path_join(target->folder.text, name);
    int result = tl_sys_rename(live.text, previous.text);
    if (result < 0)
        return tl_fail_system(error, -result, live.text, "rename the old file out of the way");
    return confirm(target, previous.text, live.text, error);
}

tl_status tl_replace_file(const char *path, tl_target_kind kind, bool sync, const void *bytes,
                          size_t size, tl_error *error) {
    tl_target target;
    tl_status status =
        tl_target_open(&target, path, kind, &(tl_save_options){.no_durable = !sync}, 0, error);
    if (status == TL_OK)
        status = tl_target_write(&target, 0, bytes, size, error);
    if (status == TL_OK)
        status = tl_target_replace(&target, 0, tl_path_name(target.path.text), error);
    tl_target_close(&target);
    return status;
}
