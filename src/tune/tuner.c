#include "tune/tuner.h"

/* Trials are short and few, so only a wide lead counts. */
#define LEAD_TO_STAY 0.05
#define LEAD_TO_WIN 0.10
#define MOST_TIME_LOST 0.04 /* Of the whole load's time. */
#define STALE_RATIO 2.0

static bool works(const tl_tune_input *input, tl_engine engine) {
    return input->engines >> engine & 1U;
}

/* The challengers change one thing each, but for the size of reads, which keeps the bytes in
 * flight within bounds. */
static void add_candidates(tl_tuner *tuner, tl_setting baseline) {
    tl_ranking *ranking = &tuner->ranking;
    *ranking = (tl_ranking){tuner->candidates, TL_COUNT_OF(tuner->candidates), 0};
    tl_ranking_add(ranking, baseline);
    tl_ranking_add(ranking, tuner->input.defaults);
    /* Opening cuFile takes too long for a load to try it, so only a search can choose it. */
    for (tl_engine engine = TL_ENGINE_THREADS; engine <= TL_ENGINE_URING; engine++) {
        if (works(&tuner->input, engine))
            tl_ranking_add(ranking, (tl_setting){engine, baseline.depth, baseline.request_size});
    }
    size_t shallow = tl_max(baseline.depth / 4, 1);
    tl_ranking_add(ranking, (tl_setting){baseline.engine, shallow, baseline.request_size * 2});
    tl_ranking_add(ranking,
                   (tl_setting){baseline.engine, baseline.depth * 4, baseline.request_size / 2});
}

static const char *describe(const tl_tuner *tuner) {
    if (tuner->is_tuned)
        return tuner->stored.is_default ? "tuning confirmed the defaults"
                                        : "tuning found this faster than the defaults";
    if (tuner->cache_state == TL_TUNE_CACHE_UNUSABLE)
        return "the tuning store is out of order, and `tensorlift doctor` says why";
    return tuner->cache_state == TL_TUNE_CACHE_NONE ? "not tuned yet"
                                                    : "the stored tuning cannot be used here";
}

void tl_tuner_start(tl_tuner *tuner, const tl_tune_input *input) {
    tuner->input = *input;
    tuner->cache_state = tl_tune_cache_get(input->store, &input->key, &tuner->stored);
    tuner->is_tuned =
        (tuner->cache_state == TL_TUNE_CACHE_FOUND || tuner->cache_state == TL_TUNE_CACHE_FIXED) &&
        works(input, tuner->stored.setting.engine);
    tuner->outcome = describe(tuner);
    tuner->trial =
        (tl_trial){tuner->is_tuned ? tuner->stored.setting : input->defaults, TL_LAST_TRIAL};
    tuner->input.is_storage_bound &=
        input->bytes >= TL_WORTH_MEASURING && tuner->cache_state != TL_TUNE_CACHE_FIXED;
    /* An engine that is refused here may serve another process, so its entry stays. */
    bool is_due = tuner->cache_state == TL_TUNE_CACHE_FOUND
                      ? tuner->is_tuned && tuner->stored.rate == 0
                      : tuner->cache_state != TL_TUNE_CACHE_UNUSABLE;
    if (is_due && tuner->input.is_storage_bound) {
        add_candidates(tuner, tuner->trial.setting);
        tuner->trial.bytes = tl_clamp(input->bytes / 24, 32 * TL_MIB, 2 * TL_GIB);
    }
}

static void record_run(tl_tuner *tuner, double rate) {
    tl_candidate *candidate = tuner->running;
    candidate->rates[candidate->runs++] = rate;
    if (candidate == tuner->candidates)
        return;
    double baseline_rate = tuner->candidates->rates[candidate->runs - 1];
    double bytes = (double)tuner->trial.bytes;
    candidate->is_out = rate < baseline_rate * (1 + LEAD_TO_STAY);
    tuner->lost_seconds += bytes / rate - bytes / baseline_rate;
    if (tuner->lost_seconds <= MOST_TIME_LOST * (double)tuner->input.bytes / baseline_rate)
        return;
    for (size_t i = 1; i < tuner->ranking.count; i++)
        tuner->candidates[i].is_out |= tuner->candidates[i].runs == 0;
}

/* Returns NULL when the ranking is over. */
static tl_candidate *next_candidate(tl_tuner *tuner) {
    tl_candidate *baseline = tuner->candidates;
    bool has_alternatives = false;
    for (tl_candidate *candidate = baseline + 1; candidate < baseline + tuner->ranking.count;
         candidate++) {
        if (!candidate->is_out && candidate->runs < baseline->runs)
            return candidate;
        has_alternatives |= !candidate->is_out;
    }
    return has_alternatives && baseline->runs < TL_LEAST_RUNS ? baseline : NULL;
}

void tl_tuner_advance(tl_tuner *tuner, double rate) {
    if (rate == 0) {
        tuner->input.is_storage_bound = false;
        tuner->trial = (tl_trial){tuner->candidates->setting, TL_LAST_TRIAL};
        return;
    }
    if (tuner->running)
        record_run(tuner, rate);
    tuner->running = next_candidate(tuner);
    if (tuner->running) {
        tuner->trial.setting = tuner->running->setting;
        return;
    }
    tuner->trial =
        (tl_trial){tl_ranking_best(&tuner->ranking, LEAD_TO_WIN)->setting, TL_LAST_TRIAL};
    tuner->has_explored = true;
    tuner->outcome = "it tried a few settings on its first reads, and went on with the best";
}

void tl_tuner_finish(tl_tuner *tuner, double rate) {
    const tl_tune_input *input = &tuner->input;
    if (!input->is_storage_bound || rate == 0)
        return;
    tl_best_setting best = {tuner->trial.setting, (uint64_t)rate,
                            tl_setting_equal(tuner->trial.setting, input->defaults)};
    double expected = (double)tuner->stored.rate;
    if (tuner->has_explored) {
        if (tl_tune_cache_put(input->store, &input->key, &best,
                              tuner->cache_state != TL_TUNE_CACHE_NONE, NULL))
            tuner->outcome = "it tried a few settings on its first reads, and stored the best";
    } else if (tuner->is_tuned &&
               (rate > expected * STALE_RATIO || rate < expected / STALE_RATIO)) {
        best.rate = 0;
        if (tl_tune_cache_put(input->store, &input->key, &best, true, NULL))
            tuner->outcome = "its tuning proved far off, so the next load measures again";
    }
}
