/* The doctor's findings on a file: what is cached of it, and which engines read it. */
#include "tools/doctor/engines.h"

#include "base/heap.h"
#include "base/options.h"
#include "os/listing.h"
#include "os/machine.h"
#include "os/path.h"
#include "source/file/engines.h"
#include "source/file/file.h"
#include "tune/tune_cache.h"

static void examine_tuning(const tl_finding_log *findings, const tl_file_handle *handle) {
    tl_key key = tl_key_for(&handle->file, handle->mount, "host", tl_usable_cpus());
    tl_best_setting best;
    tl_tune_cache_state tune_cache = tl_tune_cache_get(NULL, &key, &best);
    if (tl_is_switched_off("TENSORLIFT_TUNE"))
        tl_add_finding(findings, "tuning", TL_VERDICT_UNAVAILABLE, NULL,
                       "TENSORLIFT_TUNE switches it off");
    else if (tune_cache == TL_TUNE_CACHE_UNUSABLE)
        tl_add_finding(findings, "tuning", TL_VERDICT_UNAVAILABLE, NULL, "it needs the store");
    else if (tune_cache == TL_TUNE_CACHE_FOUND || tune_cache == TL_TUNE_CACHE_FIXED)
        tl_add_finding(findings, "tuning", TL_VERDICT_GOOD, NULL,
                       "%s, with %zu reads of %zu KiB at a time",
                       tl_engine_name(best.setting.engine), best.setting.depth,
                       best.setting.request_size / TL_KIB);
    else
        tl_add_finding(findings, "tuning", TL_VERDICT_UNTESTED,
                       "run `tensorlift tune` on this path", "none for %s", key.text);
}

/* Reads the start of a file into `memory`, or populates it. Returns an errno. */
static int try_read(const tl_engine_ops *engine, tl_queue *queue, const tl_file *file,
                    const tl_buffer *memory, bool is_direct) {
    struct iovec vector = {memory->data, file->block};
    tl_read read = {.strategy = &(tl_strategy){.threads = 1},
                    .queue = queue,
                    .descriptor = file->descriptor,
                    .vectors = &vector,
                    .vector_count = 1,
                    .needed = 1,
                    .block = is_direct ? file->block : 1,
                    .is_view = engine == &tl_map_engine};
    if (!engine->submit(&read) && queue)
        engine->reap(queue->state, true);
    return read.code;
}

static void tell_engine(const tl_finding_log *findings, const char *engine, int code,
                        const char *works) {
    if (code)
        tl_add_finding(findings, engine, TL_VERDICT_UNAVAILABLE, NULL, "a read failed: %s",
                       strerror(code));
    else
        tl_add_finding(findings, engine, TL_VERDICT_GOOD, NULL, "%s", works);
}

/* `handle` is NULL when there is no file to try. */
static void examine_uring(const tl_finding_log *findings, const tl_file_handle *handle,
                          const tl_buffer *memory) {
    tl_queue queue = {0};
    int result = tl_queue_open(&queue, &tl_uring_engine, 1);
    if (result < 0) {
        tl_add_finding(
            findings, "uring", TL_VERDICT_UNAVAILABLE,
            "the threads engine serves instead, with more threads; in a container, allow "
            "io_uring_setup and io_uring_enter in the seccomp profile",
            "%s", tl_uring_refusal(result));
        return;
    }
    if (!handle)
        tl_add_finding(findings, "uring", TL_VERDICT_GOOD, NULL, "the kernel runs a ring");
    else if (handle->refuses_direct)
        tl_add_finding(findings, "uring", TL_VERDICT_UNAVAILABLE, NULL,
                       "it needs O_DIRECT on this mount");
    else
        tell_engine(findings, "uring",
                    try_read(&tl_uring_engine, &queue, &handle->direct, memory, true),
                    "direct reads through a ring work");
    tl_queue_close(&queue);
}

static void examine_direct(const tl_finding_log *findings, tl_file_handle *handle,
                           const tl_buffer *memory) {
    if (!handle->refuses_direct)
        handle->refuses_direct = try_read(&tl_threads_engine, NULL, &handle->direct, memory, true);
    if (!handle->refuses_direct)
        tl_add_finding(findings, "direct", TL_VERDICT_GOOD, NULL,
                       "O_DIRECT works, in blocks of %zu bytes", handle->direct.block);
    else if (handle->mount->kind == TL_MOUNT_MEMORY)
        tl_add_finding(findings, "direct", TL_VERDICT_GOOD, NULL, "not needed for files in memory");
    else
        tl_add_finding(findings, "direct", TL_VERDICT_SLOW,
                       "keep models on a mount that has it, such as ext4",
                       "the mount refuses O_DIRECT, so cold reads go through the page cache");
}

static void examine_map(const tl_finding_log *findings, const tl_file *file) {
    tl_error error;
    tl_buffer *view = NULL;
    if (tl_buffer_map(file, 0, 1, true, &view, &error) == TL_OK)
        tell_engine(findings, "map", try_read(&tl_map_engine, NULL, file, view, false),
                    "the file can be mapped");
    else
        tl_add_finding(findings, "map", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    tl_buffer_release(view);
}

static void examine_cache(const tl_finding_log *findings, tl_file_handle *handle) {
    static const char *const ways[] = {"cachestat", "RWF_NOWAIT", "mincore"};
    if (handle->mount->kind == TL_MOUNT_MEMORY)
        return;
    uint64_t size = handle->file.identity.size;
    uint64_t step = tl_max(size / 100 + 1, TL_HUGE_PAGE);
    unsigned samples = 0;
    unsigned cached = 0;
    for (uint64_t at = 0; at < size; at += step, samples++)
        cached += tl_prober_ask(&handle->prober, &handle->file, at,
                                tl_min(at + TL_HUGE_PAGE, size)) == TL_CACHED;
    tl_probe way = handle->prober.way;
    if (way == TL_PROBE_NONE)
        tl_add_finding(findings, "page_cache", TL_VERDICT_SLOW,
                       "choose a cache policy: bypass for a cold model, keep for a cached one",
                       "this user cannot tell what is cached on this mount");
    else
        tl_add_finding(findings, "page_cache", TL_VERDICT_GOOD, NULL,
                       "about %u%% of %s is cached, by %s", cached * 100 / (samples ? samples : 1),
                       tl_show_string(handle->file.path).text, ways[way]);
}

static tl_status examine_handle(const tl_finding_log *findings, tl_file_handle *handle,
                                tl_error *error) {
    tl_buffer *memory = NULL;
    tl_status status = tl_buffer_allocate_host(handle->file.block, &memory, error);
    if (status != TL_OK)
        return status;
    examine_cache(findings, handle);
    examine_direct(findings, handle, memory);
    tell_engine(findings, "threads",
                try_read(&tl_threads_engine, NULL, &handle->file, memory, false), "reads work");
    examine_uring(findings, handle, memory);
    examine_map(findings, &handle->file);
    examine_tuning(findings, handle);
    tl_buffer_release(memory);
    return TL_OK;
}

tl_status tl_examine_file(const tl_finding_log *findings, const char *path, tl_error *error) {
    const tl_source_ops *ops = &tl_file_source_ops;
    tl_source *source = NULL;
    tl_handle *handle = NULL;
    tl_status status =
        ops->open(NULL, path, (struct iovec){0}, (tl_cancel_check){0}, &source, error);
    if (status == TL_OK)
        status = ops->open_handle(
            source, &(tl_strategy){.cache = TL_CACHE_BYPASS, .is_sparse = true}, &handle, error);
    if (status == TL_OK) {
        status = examine_handle(findings, tl_as_file_handle(handle), error);
        ops->close_handle(handle);
    }
    tl_source_free(source);
    return status;
}

static bool can_be_tried(const char *path) {
    tl_file file;
    bool usable = tl_file_open(&file, path, 0, NULL, NULL) == TL_OK && file.identity.size > 0;
    tl_file_close(&file);
    return usable;
}

/* Finds some readable file that is not empty. */
static bool find_file(const char *path, tl_path *file) {
    *file = tl_path_join("", path);
    if (can_be_tried(path))
        return true;
    tl_listing listing;
    tl_folder_list(path, "", &listing, NULL);
    bool is_found = false;
    for (size_t i = 0; i < listing.count && !is_found; i++) {
        *file = tl_path_join(path, listing.names[i]);
        is_found = can_be_tried(file->text);
    }
    tl_listing_free(&listing);
    return is_found;
}

tl_status tl_examine_other(const tl_finding_log *findings, const char *path, tl_error *error) {
    tl_path file;
    if (find_file(path, &file))
        return tl_examine_file(findings, file.text, error);
    static const char *const topics[] = {"direct", "threads", "map"};
    for (size_t i = 0; i < TL_COUNT_OF(topics); i++)
        tl_add_finding(findings, topics[i], TL_VERDICT_UNTESTED,
                       i ? NULL : "name a model, or any file there", "there is no file to read");
    examine_uring(findings, NULL, NULL);
    return TL_OK;
}
