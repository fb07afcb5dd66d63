/* Each finding comes from trying the thing, with the code that a load would use. */
#include "analyze/doctor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/machine.h"
#include "base/system.h"
#include "base/url.h"
#include "engine/engine.h"
#include "engine/source.h"
#include "format/header.h"
#include "load/folder.h"
#include "load/model.h"
#include "load/tuning.h"
#include "memory/buffer.h"

enum {
    STORE_PATIENCE = 250 /* Milliseconds. */
};

void tl_tell(const tl_patient *patient, const char *topic, tl_verdict verdict, const char *advice,
             const char *format, ...) {
    char detail[sizeof(tl_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    patient->callback(patient->context, &(tl_finding){topic, verdict, detail, advice});
}

static void examine_huge_pages(const tl_patient *patient) {
    char setting[128];
    if (!tl_read_setting("/sys/kernel/mm/transparent_hugepage/enabled", setting, sizeof setting))
        tl_tell(patient, "huge_pages", TL_VERDICT_SLOW, "use a kernel with transparent huge pages",
                "the kernel shows none, so fresh memory is slow to fault in");
    else if (strstr(setting, "[never]"))
        tl_tell(patient, "huge_pages", TL_VERDICT_SLOW,
                "as root: echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
                "switched off, so fresh memory is slow to fault in");
    else if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        tl_tell(patient, "huge_pages", TL_VERDICT_SLOW,
                "start the program from a process that has not set PR_SET_THP_DISABLE",
                "switched off for this process, so fresh memory is slow to fault in");
    else
        tl_tell(patient, "huge_pages", TL_VERDICT_GOOD, NULL, "transparent huge pages are on");
}

static void examine_machine(const tl_patient *patient) {
    size_t cpus = tl_usable_cpus();
    tl_tell(patient, "cpus", cpus > 1 ? TL_VERDICT_GOOD : TL_VERDICT_SLOW,
            cpus > 1 ? NULL : "allow more CPUs: a cached model loads faster with each one",
            "%zu usable, by the affinity mask and the cgroup's quota", cpus);
    tl_tell(patient, "memory", TL_VERDICT_GOOD, NULL, "%.1f GB usable",
            (double)tl_usable_memory() / 1e9);
    examine_huge_pages(patient);
}

static void count_tuning(void *count, const tl_tuning *tuning) {
    (void)tuning;
    ++*(size_t *)count;
}

static void examine_store(const tl_patient *patient) {
    tl_store *store = NULL;
    tl_error error;
    if (tl_memo_open(STORE_PATIENCE, &store, &error) != TL_OK) {
        tl_tell(patient, "store", TL_VERDICT_UNAVAILABLE,
                "until that is mended, loads use the defaults", "%s", error.message);
        return;
    }
    size_t count = 0;
    size_t ignored = tl_tunings_visit(store, count_tuning, &count);
    tl_shown place = tl_show_string(tl_store_describe(store));
    tl_status status = tl_memo_check(store, &error);
    tl_store_close(store);
    if (status != TL_OK)
        tl_tell(patient, "store", TL_VERDICT_SLOW,
                "loads cannot add tunings; mend that, or set TENSORLIFT_CACHE to another folder",
                "%s", error.message);
    else if (ignored > 0)
        tl_tell(patient, "store", TL_VERDICT_SLOW, "`tensorlift tune --purge` starts anew",
                "%s: %zu of its tunings are out of range, and ignored", place.text, ignored);
    else
        tl_tell(patient, "store", TL_VERDICT_GOOD, NULL, "%s has %zu tuning%s", place.text, count,
                count == 1 ? "" : "s");
}

static void examine_tuning(const tl_patient *patient, const tl_source *source) {
    tl_key key = tl_key_for(&source->file, source->mount, "host", tl_usable_cpus());
    tl_champion champion;
    tl_memo memo = tl_memo_recall(NULL, &key, &champion);
    if (tl_tuning_is_off())
        tl_tell(patient, "tuning", TL_VERDICT_UNAVAILABLE, NULL, "TENSORLIFT_TUNE switches it off");
    else if (memo == TL_MEMO_UNUSABLE)
        tl_tell(patient, "tuning", TL_VERDICT_UNAVAILABLE, NULL, "it needs the store");
    else if (memo == TL_MEMO_FOUND || memo == TL_MEMO_FIXED)
        tl_tell(patient, "tuning", TL_VERDICT_GOOD, NULL, "%s, with %zu reads of %zu KiB at a time",
                tl_engine_name(champion.setting.engine), champion.setting.depth,
                champion.setting.request_size / TL_KIB);
    else
        tl_tell(patient, "tuning", TL_VERDICT_UNTESTED, "run `tensorlift tune` on this path",
                "none for %s", key.text);
}

static void examine_mount(const tl_patient *patient, const tl_mount *mount) {
    if (mount->kind == TL_MOUNT_NETWORK)
        tl_tell(patient, "mount", TL_VERDICT_SLOW,
                "copy a model that you load often to a local disk",
                "%s, where each request takes a round trip", mount->name);
    else
        tl_tell(patient, "mount", TL_VERDICT_GOOD, NULL, "%s, %s", mount->name,
                mount->kind == TL_MOUNT_MEMORY ? "in memory" : "on a local disk");
}

/* Reads the start of a file into `memory`, or populates it. Returns an errno. */
static int try_read(const tl_engine_ops *engine, tl_queue *queue, const tl_file *file,
                    const tl_buffer *memory, bool is_direct) {
    struct iovec vector = {memory->data, file->block};
    tl_read read = {.descriptor = file->descriptor,
                    .vectors = &vector,
                    .vector_count = 1,
                    .needed = 1,
                    .block = is_direct ? file->block : 1,
                    .is_view = engine == &tl_map_engine};
    if (!engine->submit(queue, &read))
        engine->reap(queue, true);
    return read.error;
}

static void tell_engine(const tl_patient *patient, const char *engine, int code,
                        const char *works) {
    if (code)
        tl_tell(patient, engine, TL_VERDICT_UNAVAILABLE, NULL, "a read failed: %s", strerror(code));
    else
        tl_tell(patient, engine, TL_VERDICT_GOOD, NULL, "%s", works);
}

/* `source` is NULL when there is no file to try. */
static void examine_uring(const tl_patient *patient, const tl_source *source,
                          const tl_buffer *memory) {
    tl_queue *queue = NULL;
    int result = tl_uring_engine.open(1, &queue);
    if (result < 0) {
        tl_tell(patient, "uring", TL_VERDICT_UNAVAILABLE,
                "the threads engine serves instead, with more threads; in a container, allow "
                "io_uring_setup and io_uring_enter in the seccomp profile",
                "%s", tl_uring_refusal(result));
        return;
    }
    if (!source)
        tl_tell(patient, "uring", TL_VERDICT_GOOD, NULL, "the kernel runs a ring");
    else if (source->refuses_direct)
        tl_tell(patient, "uring", TL_VERDICT_UNAVAILABLE, NULL, "it needs O_DIRECT on this mount");
    else
        tell_engine(patient, "uring",
                    try_read(&tl_uring_engine, queue, &source->direct, memory, true),
                    "direct reads through a ring work");
    tl_uring_engine.close(queue);
}

static void examine_direct(const tl_patient *patient, tl_source *source, const tl_buffer *memory) {
    if (!source->refuses_direct)
        source->refuses_direct = try_read(&tl_threads_engine, NULL, &source->direct, memory, true);
    if (!source->refuses_direct)
        tl_tell(patient, "direct", TL_VERDICT_GOOD, NULL, "O_DIRECT works, in blocks of %zu bytes",
                source->direct.block);
    else if (source->mount->kind == TL_MOUNT_MEMORY)
        tl_tell(patient, "direct", TL_VERDICT_GOOD, NULL, "not needed for files in memory");
    else
        tl_tell(patient, "direct", TL_VERDICT_SLOW,
                "keep models on a mount that has it, such as ext4",
                "the mount refuses O_DIRECT, so cold reads go through the page cache");
}

static void examine_map(const tl_patient *patient, const tl_file *file) {
    tl_error error;
    tl_buffer *view = NULL;
    if (tl_buffer_map(file, 0, 1, true, &view, &error) == TL_OK)
        tell_engine(patient, "map", try_read(&tl_map_engine, NULL, file, view, false),
                    "the file can be mapped");
    else
        tl_tell(patient, "map", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    tl_buffer_release(view);
}

static void examine_cache(const tl_patient *patient, tl_source *source) {
    static const char *const ways[] = {"cachestat", "RWF_NOWAIT", "mincore"};
    if (source->mount->kind == TL_MOUNT_MEMORY)
        return;
    uint64_t size = source->file.identity.size;
    uint64_t step = tl_max(size / 100 + 1, TL_HUGE_PAGE);
    unsigned samples = 0;
    unsigned cached = 0;
    for (uint64_t at = 0; at < size; at += step, samples++)
        cached += tl_prober_ask(&source->prober, &source->file, at,
                                tl_min(at + TL_HUGE_PAGE, size)) == TL_CACHED;
    tl_probe way = source->prober.way;
    if (way == TL_PROBE_NONE)
        tl_tell(patient, "page_cache", TL_VERDICT_SLOW,
                "choose a cache policy: bypass for a cold model, keep for a cached one",
                "this user cannot tell what is cached on this mount");
    else
        tl_tell(patient, "page_cache", TL_VERDICT_GOOD, NULL, "about %u%% of %s is cached, by %s",
                cached * 100 / (samples ? samples : 1), tl_show_string(source->file.path).text,
                ways[way]);
}

static tl_status examine_file(const tl_patient *patient, const char *path, const tl_mount *mount,
                              tl_error *error) {
    tl_source source;
    tl_file file;
    tl_status status = tl_file_open(&file, path, 0, NULL, error);
    if (status == TL_OK)
        status = tl_source_open(&source, &file, mount, TL_CACHE_BYPASS, true, error);
    if (status != TL_OK)
        return status;
    tl_buffer *memory = NULL;
    status = tl_buffer_allocate(source.file.block, &memory, error);
    if (status == TL_OK) {
        examine_cache(patient, &source);
        examine_direct(patient, &source, memory);
        tell_engine(patient, "threads",
                    try_read(&tl_threads_engine, NULL, &source.file, memory, false), "reads work");
        examine_uring(patient, &source, memory);
        examine_map(patient, &source.file);
        examine_tuning(patient, &source);
    }
    tl_buffer_release(memory);
    tl_source_close(&source);
    return status;
}

static void examine_model(const tl_patient *patient, const tl_model *model) {
    uint64_t unaligned = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        if ((model->shards[tensor->shard].header->data_offset + tensor->offset) % 64 != 0)
            unaligned += tensor->size;
    }
    if (model->bytes > tl_usable_memory())
        tl_tell(patient, "model", TL_VERDICT_SLOW, "stream it under a budget, or load part of it",
                "its %.1f GB do not fit in memory", (double)model->bytes / 1e9);
    else if (unaligned > model->bytes / 2)
        tl_tell(
            patient, "model", TL_VERDICT_GOOD,
            "a copy made with `tensorlift convert --align` saves that CPU time",
            "most tensors start off a 64-byte boundary, so each direct read is moved once more");
    else
        tl_tell(patient, "model", TL_VERDICT_GOOD, NULL, "direct reads land in place");
}

static bool can_be_tried(const char *path) {
    tl_file file;
    bool usable = tl_file_open(&file, path, 0, NULL, NULL) == TL_OK && file.identity.size > 0;
    tl_file_close(&file);
    return usable;
}

/* Returns the path of some readable file that is not empty, to be freed; or NULL. */
static char *find_file(const char *path) {
    if (can_be_tried(path))
        return tl_concatenate(path, "", "");
    tl_listing listing;
    tl_folder_list(path, "", &listing, NULL);
    char *found = NULL;
    for (size_t i = 0; i < listing.count && !found; i++) {
        found = tl_concatenate(path, "/", listing.names[i]);
        if (found && !can_be_tried(found)) {
            free(found);
            found = NULL;
        }
    }
    tl_listing_free(&listing);
    return found;
}

static tl_status examine_other(const tl_patient *patient, const char *path, const tl_mount *mount,
                               tl_error *error) {
    char *file = find_file(path);
    if (file) {
        tl_status status = examine_file(patient, file, mount, error);
        free(file);
        return status;
    }
    static const char *const topics[] = {"direct", "threads", "map"};
    for (size_t i = 0; i < TL_COUNT_OF(topics); i++)
        tl_tell(patient, topics[i], TL_VERDICT_UNTESTED,
                i ? NULL : "name a model, or any file there", "there is no file to read");
    examine_uring(patient, NULL, NULL);
    return TL_OK;
}

tl_status tl_doctor(const char *path, tl_finding_callback callback, void *context,
                    tl_error *error) {
    if (!path || !callback)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_doctor needs a path and a callback");
    const tl_patient patient = {callback, context};
    if (tl_is_url(path)) {
        examine_machine(&patient);
        tl_examine_network(&patient, path);
        return TL_OK;
    }
    int descriptor = tl_sys_open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0)
        return tl_fail_system(error, -descriptor, path, "open");
    const tl_mount *mount = tl_mount_of(descriptor);
    tl_sys_close(descriptor);

    examine_machine(&patient);
    examine_store(&patient);
    tl_model *model = NULL;
    tl_error refusal;
    tl_status status = tl_model_open(path, NULL, &model, &refusal);
    const tl_shard *shard = model ? model->shards : NULL;
    examine_mount(&patient, shard ? shard->mount : mount);
    if (shard)
        examine_model(&patient, model);
    else
        tl_tell(&patient, "model",
                status == TL_ERROR_NOT_FOUND && !refusal.system_code ? TL_VERDICT_UNTESTED
                                                                     : TL_VERDICT_UNAVAILABLE,
                NULL, "%s", refusal.message);
    status = shard ? examine_file(&patient, shard->path, shard->mount, error)
                   : examine_other(&patient, path, mount, error);
    tl_examine_gpus(&patient, shard ? shard->path : path);
    tl_examine_network(&patient, NULL);
    tl_model_close(model);
    return status;
}
