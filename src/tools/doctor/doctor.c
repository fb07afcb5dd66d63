/* Each finding comes from trying the thing, with the code that a load would use. */
#include <tensorlift/doctor.h>

#include <sys/prctl.h>

#include "base/error.h"
#include "base/url.h"
#include "model/model.h"
#include "os/machine.h"
#include "os/system.h"
#include "source/file/file.h"
#include "tools/doctor/engines.h"
#include "tools/doctor/gpudirect.h"
#include "tools/doctor/network.h"
#include "tune/tune_cache.h"

enum {
    STORE_TIMEOUT_MS = 250
};

static void examine_huge_pages(const tl_finding_log *findings) {
    char setting[128];
    if (!tl_read_setting("/sys/kernel/mm/transparent_hugepage/enabled", setting, sizeof setting))
        tl_add_finding(findings, "huge_pages", TL_VERDICT_SLOW,
                       "use a kernel with transparent huge pages",
                       "the kernel shows none, so fresh memory is slow to fault in");
    else if (strstr(setting, "[never]"))
        tl_add_finding(findings, "huge_pages", TL_VERDICT_SLOW,
                       "as root: echo madvise > /sys/kernel/mm/transparent_hugepage/enabled",
                       "switched off, so fresh memory is slow to fault in");
    else if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        tl_add_finding(findings, "huge_pages", TL_VERDICT_SLOW,
                       "start the program from a process that has not set PR_SET_THP_DISABLE",
                       "switched off for this process, so fresh memory is slow to fault in");
    else
        tl_add_finding(findings, "huge_pages", TL_VERDICT_GOOD, NULL,
                       "transparent huge pages are on");
}

static void examine_machine(const tl_finding_log *findings) {
    size_t cpus = tl_usable_cpus();
    tl_add_finding(findings, "cpus", cpus > 1 ? TL_VERDICT_GOOD : TL_VERDICT_SLOW,
                   cpus > 1 ? NULL : "allow more CPUs: a cached model loads faster with each one",
                   "%zu usable, by the affinity mask and the cgroup's quota", cpus);
    tl_add_finding(findings, "memory", TL_VERDICT_GOOD, NULL, "%.1f GB usable",
                   (double)tl_usable_memory() / 1e9);
    examine_huge_pages(findings);
}

static void count_tuning(void *count, const tl_tuning *tuning) {
    (void)tuning;
    ++*(size_t *)count;
}

static void examine_store(const tl_finding_log *findings) {
    tl_store *store = NULL;
    tl_error error;
    if (tl_tune_cache_open(STORE_TIMEOUT_MS, &store, &error) != TL_OK) {
        tl_add_finding(findings, "store", TL_VERDICT_UNAVAILABLE,
                       "until that is mended, loads use the defaults", "%s", error.message);
        return;
    }
    size_t count = 0;
    size_t ignored = tl_tunings_visit(store, count_tuning, &count);
    tl_shown location = tl_show_string(tl_store_describe(store));
    tl_status status = tl_tune_cache_check(store, &error);
    tl_store_close(store);
    if (status != TL_OK)
        tl_add_finding(
            findings, "store", TL_VERDICT_SLOW,
            "loads cannot add tunings; mend that, or set TENSORLIFT_CACHE to another folder", "%s",
            error.message);
    else if (ignored > 0)
        tl_add_finding(findings, "store", TL_VERDICT_SLOW, "`tensorlift tune --purge` starts anew",
                       "%s: %zu of its tunings are out of range, and ignored", location.text,
                       ignored);
    else
        tl_add_finding(findings, "store", TL_VERDICT_GOOD, NULL, "%s has %zu tuning%s",
                       location.text, count, count == 1 ? "" : "s");
}

static void examine_mount(const tl_finding_log *findings, const tl_mount *mount) {
    if (mount->kind == TL_MOUNT_NETWORK)
        tl_add_finding(findings, "mount", TL_VERDICT_SLOW,
                       "copy a model that you load often to a local disk",
                       "%s, where each request takes a round trip", mount->name);
    else
        tl_add_finding(findings, "mount", TL_VERDICT_GOOD, NULL, "%s, %s", mount->name,
                       mount->kind == TL_MOUNT_MEMORY ? "in memory" : "on a local disk");
}

static void examine_model(const tl_finding_log *findings, const tl_model *model) {
    uint64_t unaligned = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const tl_tensor_info *tensor = model->tensors[i];
        if (tl_model_locate(model, tensor).offset % 64 != 0)
            unaligned += tensor->size;
    }
    if (model->bytes > tl_usable_memory())
        tl_add_finding(findings, "model", TL_VERDICT_SLOW,
                       "stream it under a budget, or load part of it",
                       "its %.1f GB do not fit in memory", (double)model->bytes / 1e9);
    else if (unaligned > model->bytes / 2)
        tl_add_finding(
            findings, "model", TL_VERDICT_GOOD,
            "a copy made with `tensorlift convert --align-data` saves that CPU time",
            "most tensors start off a 64-byte boundary, so each direct read is moved once more");
    else
        tl_add_finding(findings, "model", TL_VERDICT_GOOD, NULL, "direct reads land in place");
}

tl_status tl_doctor(const char *path, tl_finding_callback callback, void *context,
                    tl_error *error) {
    if (!path || !callback)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_doctor needs a path and a callback");
    const tl_finding_log findings = {callback, context};
    if (tl_is_url(path)) {
        examine_machine(&findings);
        tl_examine_network(&findings, path);
        return TL_OK;
    }
    int descriptor = tl_sys_open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0)
        return tl_fail_system(error, -descriptor, path, "open");
    const tl_mount *mount = tl_mount_of(descriptor);
    tl_sys_close(descriptor);

    examine_machine(&findings);
    examine_store(&findings);
    tl_model *model = NULL;
    tl_error refusal;
    tl_status status = tl_model_open(path, NULL, &model, &refusal);
    const tl_source *shard = model && tl_model_is_local(model) ? model->shards->source : NULL;
    examine_mount(&findings, shard ? tl_as_file_source(shard)->mount : mount);
    if (model)
        examine_model(&findings, model);
    else
        tl_add_finding(&findings, "model",
                       status == TL_ERROR_NOT_FOUND && !refusal.system_code
                           ? TL_VERDICT_UNTESTED
                           : TL_VERDICT_UNAVAILABLE,
                       NULL, "%s", refusal.message);
    status = shard ? tl_examine_file(&findings, shard->path, error)
                   : tl_examine_other(&findings, path, error);
    tl_examine_gpus(&findings, shard ? shard->path : path);
    tl_examine_network(&findings, NULL);
    tl_model_close(model);
    return status;
}

const char *tl_verdict_name(tl_verdict verdict) {
    static const char *const names[] = {
        [TL_VERDICT_GOOD] = "good",
        [TL_VERDICT_SLOW] = "slow",
        [TL_VERDICT_UNAVAILABLE] = "unavailable",
        [TL_VERDICT_UNTESTED] = "untested",
    };
    return (size_t)verdict < TL_COUNT_OF(names) ? names[verdict] : "unknown";
}
