/* Whole files on their way to the disk, several at once.
 *
 * Beside NAME.part, NAME.sums has the CRC32C of each piece, in four bytes. Nothing is synced on the
 * way: whatever a crash leaves, the next download keeps just the pieces that match. */
#ifndef TL_TOOLS_PULL_DOWNLOAD_H
#define TL_TOOLS_PULL_DOWNLOAD_H

#include "tools/pull/version.h"

#define TL_PARTIAL_SUFFIX ".part"

/* It starts zeroed but for the first three. */
typedef struct tl_download {
    tl_source *source;
    tl_file_version version;
    char *path;       /* It ends in TL_PARTIAL_SUFFIX, and is particular to the version. */
    uint64_t kept;    /* The bytes that an earlier download left. */
    tl_sha256 digest; /* Of those, if one is due. */
} tl_download;

void tl_download_free(tl_download *download);

/* Sets `kept`, and removes what is of no use. */
void tl_download_resume(tl_download *download, tl_canceller *canceller);

/* Removes a partial file and its sums. */
void tl_remove_partial(const char *path);

/* What the downloads of one call share. It must not move. */
typedef struct tl_downloader {
    tl_progress_callback progress;
    void *progress_context;
    uint64_t total;
    _Atomic uint64_t done;
    tl_canceller canceller; /* It reports those two. */
    size_t at_once;
    atomic_bool has_failed;
} tl_downloader;

/* Until `total` is set, the callback hears zeros. */
void tl_downloader_init(tl_downloader *downloader, tl_progress_callback progress, void *context);

/* Runs the callback now, and fails if that cancels. */
tl_status tl_downloader_report(tl_downloader *downloader, tl_error *error);

/* Returns how many of so many downloads from the server of this source should run at once. */
size_t tl_count_downloads_at_once(const tl_source *source, size_t count);

/* Runs a task for each index, `at_once` at a time. The first failure cancels the others. */
tl_status tl_downloader_run(tl_downloader *downloader,
                            tl_status (*task)(void *context, size_t index, tl_error *error),
                            void *context, size_t count, tl_error *error);

/* Takes a tl_downloader, as tl_should_continue() takes a canceller. */
bool tl_downloader_should_continue(void *downloader);

/* For such a task: completes the file, checks its digest and syncs it. */
tl_status tl_download_complete(tl_download *download, tl_downloader *downloader, tl_error *error);

#endif
