/* The search behind `tensorlift tune`. Each run is an ordinary load of a window of a model.
 *
 * Screening gives every setting a run and drops the slower ones. What is left has been lucky as
 * well as fast, so the final against the defaults is judged on new runs alone. */
#include <tensorlift/tune.h>

#include <math.h>

#include <tensorlift/buffer.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "load/run/pipeline.h"
#include "os/system.h"
#include "source/file/file.h"
#include "source/file/route.h"
#include "tools/probe_file.h"
#include "tune/tuning.h"

#define DEFAULT_SECONDS 18
#define SCREENING_SHARE 0.6
#define RUNS_IN_ALL 160 /* What a window is sized for. */
#define LEAD_TO_WIN 0.03

enum {
    MOST_CANDIDATES = 96,
    FINALISTS = 3,
    STORE_PATIENCE = 5000,
};

typedef struct search {
    tl_tune_options options;
    tl_probe_file probe_file;
    tl_tune_input input;
    tl_cache cache;
    bool evicts; /* Without direct reads, a run is cold only if the cache is emptied first. */
    uint64_t window;
    uint64_t started;
    tl_ranking ranking;
    tl_candidate candidates[MOST_CANDIDATES];
} search;

static double share_spent(const search *search) {
    return (double)(tl_sys_now() - search->started) / 1e9 / search->options.seconds;
}

static bool report_progress(void *context, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    const search *search = context;
    uint64_t planned = (uint64_t)(search->options.seconds * 1000);
    return search->options.progress(search->options.progress_context,
                                    tl_min((tl_sys_now() - search->started) / 1000000, planned),
                                    planned);
}

/* A zeroed setting stands for the defaults. */
static tl_status measure(search *search, tl_setting setting, double *rate, tl_error *error) {
    tl_load_options options = {
        .struct_size = sizeof options,
        .engine = setting.engine,
        .cache = search->cache,
        .threads = setting.engine == TL_ENGINE_URING ? 0 : setting.depth,
        .queue_depth = setting.depth,
        .request_size = setting.request_size,
        .no_tune = true,
        .device = search->options.device,
        .progress = search->options.progress ? report_progress : NULL,
        .progress_context = search,
    };
    tl_probe_file_advance(&search->probe_file, search->window, search->evicts, &options);
    tl_tensors *tensors = NULL;
    uint64_t start = tl_sys_now();
    tl_status status = tl_load(search->probe_file.model, &options, &tensors, error);
    if (status != TL_OK)
        return status;
    const tl_report *report = tl_tensors_report(tensors);
    *rate = (double)tl_max(report->bytes, 1) * 1e9 / (double)(tl_sys_now() - start);
    if (setting.engine == TL_ENGINE_CUFILE && report->cufile_bytes < report->read_bytes)
        *rate = 1; /* It fell back, so this is not its speed. */
    if (search->cache == TL_CACHE_BYPASS && report->direct_bytes == 0) {
        search->cache = TL_CACHE_AUTO;
        search->evicts = true;
        search->input.engines = 1U << TL_ENGINE_THREADS;
        search->input.defaults.engine = TL_ENGINE_THREADS;
    }
    tl_tensors_free(tensors);
    return TL_OK;
}

/* Learns what a load would do by default, and warms up while the window grows to its size. */
static tl_status warm_up(search *search, tl_error *error) {
    const tl_model *model = search->probe_file.model;
    tl_pipeline *pipeline = NULL;
    tl_status status = tl_pipeline_open(
        model, &(tl_load_options){.no_tune = true, .device = search->options.device},
        (tl_load_mode){0}, &pipeline, error);
    if (status != TL_OK)
        return status;
    tl_file_handle *first = tl_as_file_handle(pipeline->workload.first);
    const tl_gpu *gpu = pipeline->strategy.gpu;
    search->input = tl_tune_input_of(&pipeline->workload, &pipeline->strategy);
    if (search->input.engines >> TL_ENGINE_CUFILE & 1U && !tl_open_cufile_route(first, gpu))
        search->input.engines &= ~(1U << TL_ENGINE_CUFILE);
    search->cache = first->mount->kind == TL_MOUNT_MEMORY ? TL_CACHE_AUTO : TL_CACHE_BYPASS;
    tl_pipeline_close(pipeline);

    uint64_t most =
        tl_min(model->bytes, tl_clamp(tl_available_memory() / 4, 64 * TL_MIB, 4 * TL_GIB));
    while (gpu && most > 4 * TL_MIB && tl_gpu_check_room(gpu, 2 * most, NULL) != TL_OK)
        most /= 2;
    search->window = 4 * TL_MIB;
    for (int step = 0; step < 6 && status == TL_OK; step++) {
        double rate = 0;
        status = measure(search, (tl_setting){0}, &rate, error);
        uint64_t fitting = (uint64_t)(rate * search->options.seconds / RUNS_IN_ALL);
        search->window = tl_clamp(fitting, 4 * TL_MIB, tl_min(8 * search->window, most));
    }
    return status;
}

/* Nearest to the defaults first, in case time runs out. */
static void add_candidates(search *search) {
    static const size_t kib[] = {2048, 4096, 1024, 8192, 512, 16384};
    static const size_t depths[] = {32, 8, 128, 2, 16, 64, 4};
    search->ranking = (tl_ranking){search->candidates, MOST_CANDIDATES, 0};
    tl_ranking_add(&search->ranking, search->input.defaults);
    for (size_t i = 0; i < TL_COUNT_OF(kib) * TL_COUNT_OF(depths); i++) {
        tl_setting setting = {TL_ENGINE_THREADS, depths[i / TL_COUNT_OF(kib)],
                              kib[i % TL_COUNT_OF(kib)] * TL_KIB};
        for (; tl_engine_name(setting.engine); setting.engine++) {
            if (search->input.engines >> setting.engine & 1U &&
                setting.depth * setting.request_size <= tl_max(search->window / 2, 16 * TL_MIB))
                tl_ranking_add(&search->ranking, setting);
        }
    }
}

/* Gives each candidate that is left a run, unless this share of the time is spent first. */
static tl_status run_round(search *search, bool backwards, double share, tl_error *error) {
    tl_status status = TL_OK;
    size_t count = search->ranking.count;
    for (size_t i = 0; i < count && status == TL_OK && share_spent(search) < share; i++) {
        tl_candidate *candidate = &search->candidates[backwards ? count - 1 - i : i];
        if (!candidate->is_out && candidate->runs < TL_MOST_RUNS)
            status =
                measure(search, candidate->setting, &candidate->rates[candidate->runs++], error);
    }
    return status;
}

static int compare_candidates(const void *left, const void *right) {
    const tl_candidate *a = left;
    const tl_candidate *b = right;
    if (a->is_out != b->is_out)
        return a->is_out - b->is_out;
    return (tl_candidate_rate(a) < tl_candidate_rate(b)) -
           (tl_candidate_rate(a) > tl_candidate_rate(b));
}

static tl_status run_screening(search *search, tl_error *error) {
    tl_candidate *challengers = search->candidates + 1;
    size_t count = search->ranking.count - 1;
    tl_status status = TL_OK;
    for (size_t left = count; left > FINALISTS && status == TL_OK;) {
        status = run_round(search, false, SCREENING_SHARE, error);
        qsort(challengers, count, sizeof *challengers, compare_candidates);
        left = tl_max(left * 2 / 5, FINALISTS);
        for (size_t i = left; i < count; i++)
            challengers[i].is_out = true;
    }
    return status;
}

static tl_status run_final(search *search, tl_error *error) {
    for (size_t i = 0; i < search->ranking.count; i++) {
        if (!search->candidates[i].is_out)
            search->candidates[i].runs = 0;
    }
    tl_status status = TL_OK;
    for (size_t round = 0; round < TL_MOST_RUNS && status == TL_OK; round++) {
        /* A decision takes some rounds, however slow the storage is. */
        status = run_round(search, round % 2, round < TL_LEAST_RUNS ? INFINITY : 1, error);
    }
    return status;
}

static void tell(const search *search, const tl_candidate *candidate) {
    tl_setting setting = candidate->setting;
    tl_tuning tuning = {.key = search->input.key.text,
                        .engine = setting.engine,
                        .queue_depth = setting.depth,
                        .request_size = setting.request_size,
                        .rate = tl_candidate_rate(candidate),
                        .spread = tl_candidate_spread(candidate),
                        .runs = candidate->runs,
                        .is_finalist = !candidate->is_out,
                        .is_default = tl_setting_equal(setting, search->input.defaults)};
    if (search->options.on_tuning && candidate->runs > 0)
        search->options.on_tuning(search->options.tuning_context, &tuning);
}

static tl_status conclude(search *search, tl_error *error) {
    tl_candidate winner = *tl_ranking_best(&search->ranking, LEAD_TO_WIN);
    tell(search, &winner);
    qsort(search->candidates, search->ranking.count, sizeof *search->candidates,
          compare_candidates);
    for (size_t i = 0; i < search->ranking.count; i++) {
        if (!tl_setting_equal(search->candidates[i].setting, winner.setting))
            tell(search, &search->candidates[i]);
    }
    tl_best_setting best = {winner.setting, (uint64_t)tl_candidate_rate(&winner),
                            tl_setting_equal(winner.setting, search->input.defaults)};
    tl_store *own = NULL;
    tl_error cause;
    tl_store *store = search->options.store;
    bool is_kept = (store || tl_tune_cache_open(STORE_PATIENCE, &own, &cause) == TL_OK) &&
                   tl_tune_cache_put(own ? own : store, &search->input.key, &best, true, &cause);
    tl_store_close(own);
    return is_kept ? TL_OK : tl_fail_as(error, &cause);
}

static tl_status run(search *search, const char *path, tl_error *error) {
    tl_store *own = NULL;
    tl_status status =
        search->options.store ? TL_OK : tl_tune_cache_open(STORE_PATIENCE, &own, error);
    if (own)
        status = tl_tune_cache_check(own, error);
    tl_store_close(own);
    search->started = tl_sys_now();
    if (status == TL_OK)
        status = tl_probe_file_open(&search->probe_file, path, search->options.seconds / 6, error);
    if (status == TL_OK)
        status = warm_up(search, error);
    if (status == TL_OK) {
        add_candidates(search);
        status = run_screening(search, error);
    }
    if (status == TL_OK)
        status = run_final(search, error);
    if (status == TL_OK)
        status = conclude(search, error);
    tl_probe_file_close(&search->probe_file);
    return status;
}

tl_status tl_tune(const char *path, const tl_tune_options *given, tl_error *error) {
    tl_tune_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_tune_options", error);
    if (status != TL_OK)
        return status;
    if (!path || !(options.seconds >= 0 && options.seconds <= 3600))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tuning needs a path, and 3600 seconds at most");
    search *search = tl_allocate_zeroed(1, sizeof *search);
    if (!search)
        return tl_fail_memory(error);
    search->options = options;
    search->options.seconds = options.seconds > 0 ? options.seconds : DEFAULT_SECONDS;
    status = run(search, path, error);
    free(search);
    return status;
}
