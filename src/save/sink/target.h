/* Where a save goes, and the one step that puts it there. */
#ifndef TL_SAVE_SINK_TARGET_H
#define TL_SAVE_SINK_TARGET_H

#include <tensorlift/save.h>

#include "base/warning.h"
#include "save/sink/scratch.h"
#include "save/sink/sink.h"

typedef struct tl_target {
    tl_path path;   /* The file, at the end of any links, or the folder. */
    tl_path folder; /* Where the files end up. */
    bool is_folder;
    bool sync;
    bool made_folder;
    bool has_old_file;
    struct statx old_file; /* The file whose mode and owner the new ones keep. */
    tl_scratch scratch;
    tl_warner warner;
    tl_progress_callback progress; /* For waits, in which it hears these two numbers again. */
    void *progress_context;
    uint64_t done;
    uint64_t total;
} tl_target;

typedef enum tl_target_kind {
    TL_TARGET_FILE, /* At the end of any links. */
    TL_TARGET_NAME, /* A file too, but a link is replaced itself. */
    TL_TARGET_FOLDER,
} tl_target_kind;

/* A folder is made if it is missing. Of the options it takes `no_durable` and the callbacks.
 * `total` is what the progress callback will count up to. Close the target after a failure too. */
tl_status tl_target_open(tl_target *target, const char *path, tl_target_kind kind,
                         const tl_save_options *options, uint64_t total, tl_error *error);

tl_canceller tl_target_canceller(const tl_target *target);
tl_status tl_target_fail_cancelled(const tl_target *target, tl_error *error);

/* If another save has revoked this one, puts that in the place of what it seemed to fail of. */
tl_status tl_target_explain(const tl_target *target, tl_status status, tl_error *error);

/* Removes what was not committed. */
void tl_target_close(tl_target *target);

/* Has the new files keep the mode and owner of this one, if it exists. */
tl_status tl_target_keep_access_of(tl_target *target, const char *path, tl_error *error);

typedef enum tl_write_mode {
    TL_WRITE_SMALL, /* Too little for preallocation to pay. */
    TL_WRITE_CACHED,
    TL_WRITE_DIRECT,
    TL_WRITE_CUFILE,
    TL_WRITE_RECORDED, /* It needs to be sure of the room that it reserves. */
} tl_write_mode;

/* Opens a sink on a numbered file in the scratch folder. */
tl_status tl_target_create(const tl_target *target, size_t number, tl_write_mode mode,
                           tl_sink **sink, tl_error *error);

/* Creates and closes one whose contents are at hand. */
tl_status tl_target_write(const tl_target *target, size_t number, const void *bytes, size_t size,
                          tl_error *error);

/* Gives a numbered file that was written some other way the mode and owner that a new one gets. */
tl_status tl_target_apply_access(const tl_target *target, size_t number, tl_error *error);

/* Waits for the folder's entries to reach the storage, unless the caller opted out. */
tl_status tl_target_sync(const tl_target *target, tl_error *error);

/* Moves a numbered file into the folder, under a name that must be free. */
tl_status tl_target_add(const tl_target *target, size_t number, const char *name, tl_error *error);

/* Each of these commits with one rename and then syncs the folder. If that fails, the rename is
 * undone, so that an error means that the old checkpoint is still the one in place. */
tl_status tl_target_replace(const tl_target *target, size_t number, const char *name,
                            tl_error *error);
tl_status tl_target_remove(const tl_target *target, const char *name, tl_error *error);

/* All the steps, for a small file whose contents are at hand. */
tl_status tl_replace_file(const char *path, tl_target_kind kind, bool sync, const void *bytes,
                          size_t size, tl_error *error);

#endif
