/* The search behind `tensorlift tune`. Each run is an ordinary load of a window of a model.
 *
 * Heats give every setting a run and drop the slower ones. Whoever is left has been lucky as well
 * as fast, so the final against the defaults is judged on new runs alone. */
#include <tensorlift/tune.h>

#include <math.h>

#include <tensorlift/buffer.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "load/run/pipeline.h"
#include "os/system.h"
#include "tools/probe_file.h"

#define DEFAULT_SECONDS 18
#define HEATS_SHARE 0.6
#define RUNS_IN_ALL 160 /* What a window is sized for. */
#define LEAD_TO_WIN 0.03

enum {
    MOST_RUNNERS = 96,
    FINALISTS = 3,
    STORE_PATIENCE = 5000,
};

typedef struct search {
    tl_tune_options options;
    tl_specimen specimen;
    tl_course course;
    tl_cache cache;
    bool evicts; /* Without direct reads, a run is cold only if the cache is emptied first. */
    uint64_t window;
    uint64_t started;
    tl_race race;
    tl_runner runners[MOST_RUNNERS];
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
    tl_specimen_advance(&search->specimen, search->window, search->evicts, &options);
    tl_tensors *tensors = NULL;
    uint64_t start = tl_sys_now();
    tl_status status = tl_load(search->specimen.model, &options, &tensors, error);
    if (status != TL_OK)
        return status;
    const tl_report *report = tl_tensors_report(tensors);
    *rate = (double)tl_max(report->bytes, 1) * 1e9 / (double)(tl_sys_now() - start);
    if (setting.engine == TL_ENGINE_CUFILE && report->cufile_bytes < report->read_bytes)
        *rate = 1; /* It fell back, so this is not its speed. */
    if (search->cache == TL_CACHE_BYPASS && report->direct_bytes == 0) {
        search->cache = TL_CACHE_AUTO;
        search->evicts = true;
        search->course.engines = 1U << TL_ENGINE_THREADS;
        search->course.defaults.engine = TL_ENGINE_THREADS;
    }
    tl_tensors_free(tensors);
    return TL_OK;
}

/* Learns what a load would do by default, and warms up while the window grows to its size. */
static tl_status survey(search *search, tl_error *error) {
    const tl_model *model = search->specimen.model;
    tl_pipeline *pipeline = NULL;
    tl_status status = tl_pipeline_open(
        model, &(tl_load_options){.no_tune = true, .device = search->options.device},
        (tl_manner){0}, &pipeline, error);
    if (status != TL_OK)
        return status;
    tl_source *source = &pipeline->seats.seats->source;
    search->course = tl_course_of(pipeline->plan, &pipeline->strategy, source);
    if (search->course.engines >> TL_ENGINE_CUFILE & 1U)
        tl_source_register(source);
    if (!source->cufile)
        search->course.engines &= ~(1U << TL_ENGINE_CUFILE);
    const tl_gpu *gpu = pipeline->plan->gpu;
    search->cache = source->mount->kind == TL_MOUNT_MEMORY ? TL_CACHE_AUTO : TL_CACHE_BYPASS;
    tl_plan_release(tl_pipeline_close(pipeline));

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
static void line_up(search *search) {
    static const size_t kib[] = {2048, 4096, 1024, 8192, 512, 16384};
    static const size_t depths[] = {32, 8, 128, 2, 16, 64, 4};
    search->race = (tl_race){search->runners, MOST_RUNNERS, 0};
    tl_race_enter(&search->race, search->course.defaults);
    for (size_t i = 0; i < TL_COUNT_OF(kib) * TL_COUNT_OF(depths); i++) {
        tl_setting setting = {TL_ENGINE_THREADS, depths[i / TL_COUNT_OF(kib)],
                              kib[i % TL_COUNT_OF(kib)] * TL_KIB};
        for (; tl_engine_name(setting.engine); setting.engine++) {
            if (search->course.engines >> setting.engine & 1U &&
                setting.depth * setting.request_size <= tl_max(search->window / 2, 16 * TL_MIB))
                tl_race_enter(&search->race, setting);
        }
    }
}

/* Gives each runner that is left a run, unless this share of the time is spent first. */
static tl_status run_round(search *search, bool backwards, double share, tl_error *error) {
    tl_status status = TL_OK;
    size_t count = search->race.count;
    for (size_t i = 0; i < count && status == TL_OK && share_spent(search) < share; i++) {
        tl_runner *runner = &search->runners[backwards ? count - 1 - i : i];
        if (!runner->is_out && runner->runs < TL_MOST_RUNS)
            status = measure(search, runner->setting, &runner->rates[runner->runs++], error);
    }
    return status;
}

static int compare_runners(const void *left, const void *right) {
    const tl_runner *a = left;
    const tl_runner *b = right;
    if (a->is_out != b->is_out)
        return a->is_out - b->is_out;
    return (tl_runner_rate(a) < tl_runner_rate(b)) - (tl_runner_rate(a) > tl_runner_rate(b));
}

static tl_status run_heats(search *search, tl_error *error) {
    tl_runner *challengers = search->runners + 1;
    size_t count = search->race.count - 1;
    tl_status status = TL_OK;
    for (size_t left = count; left > FINALISTS && status == TL_OK;) {
        status = run_round(search, false, HEATS_SHARE, error);
        qsort(challengers, count, sizeof *challengers, compare_runners);
        left = tl_max(left * 2 / 5, FINALISTS);
        for (size_t i = left; i < count; i++)
            challengers[i].is_out = true;
    }
    return status;
}

static tl_status run_final(search *search, tl_error *error) {
    for (size_t i = 0; i < search->race.count; i++) {
        if (!search->runners[i].is_out)
            search->runners[i].runs = 0;
    }
    tl_status status = TL_OK;
    for (size_t round = 0; round < TL_MOST_RUNS && status == TL_OK; round++) {
        /* A verdict takes some rounds, however slow the storage is. */
        status = run_round(search, round % 2, round < TL_LEAST_RUNS ? INFINITY : 1, error);
    }
    return status;
}

static void tell(const search *search, const tl_runner *runner) {
    tl_setting setting = runner->setting;
    tl_tuning tuning = {.key = search->course.key.text,
                        .engine = setting.engine,
                        .queue_depth = setting.depth,
                        .request_size = setting.request_size,
                        .rate = tl_runner_rate(runner),
                        .spread = tl_runner_spread(runner),
                        .runs = runner->runs,
                        .is_finalist = !runner->is_out,
                        .is_default = tl_setting_equal(setting, search->course.defaults)};
    if (search->options.on_tuning && runner->runs > 0)
        search->options.on_tuning(search->options.tuning_context, &tuning);
}

static tl_status conclude(search *search, tl_error *error) {
    tl_runner winner = *tl_race_winner(&search->race, LEAD_TO_WIN);
    tell(search, &winner);
    qsort(search->runners, search->race.count, sizeof *search->runners, compare_runners);
    for (size_t i = 0; i < search->race.count; i++) {
        if (!tl_setting_equal(search->runners[i].setting, winner.setting))
            tell(search, &search->runners[i]);
    }
    tl_champion champion = {winner.setting, (uint64_t)tl_runner_rate(&winner),
                            tl_setting_equal(winner.setting, search->course.defaults)};
    tl_store *own = NULL;
    tl_error cause;
    tl_store *store = search->options.store;
    bool is_kept = (store || tl_memo_open(STORE_PATIENCE, &own, &cause) == TL_OK) &&
                   tl_memo_keep(own ? own : store, &search->course.key, &champion, true, &cause);
    tl_store_close(own);
    return is_kept ? TL_OK : tl_fail_as(error, &cause);
}

static tl_status run(search *search, const char *path, tl_error *error) {
    tl_store *own = NULL;
    tl_status status = search->options.store ? TL_OK : tl_memo_open(STORE_PATIENCE, &own, error);
    if (own)
        status = tl_memo_check(own, error);
    tl_store_close(own);
    search->started = tl_sys_now();
    if (status == TL_OK)
        status = tl_specimen_open(&search->specimen, path, search->options.seconds / 6, error);
    if (status == TL_OK)
        status = survey(search, error);
    if (status == TL_OK) {
        line_up(search);
        status = run_heats(search, error);
    }
    if (status == TL_OK)
        status = run_final(search, error);
    if (status == TL_OK)
        status = conclude(search, error);
    tl_specimen_close(&search->specimen);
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
