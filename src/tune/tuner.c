#include "tune/tuner.h"

/* Trials are short and few, so only a wide lead counts. */
#define LEAD_TO_STAY 0.05
#define LEAD_TO_WIN 0.10
#define AFFORDABLE_LOSS 0.04 /* Of the whole load's time. */
#define FAR_OFF 2.0

static bool works(const tl_tune_input *input, tl_engine engine) {
    return input->engines >> engine & 1U;
}

/* The challengers change one thing each, but for the size of reads, which keeps the bytes in
 * flight within bounds. */
static void line_up(tl_tuner *tuner, tl_setting holder) {
    tl_ranking *ranking = &tuner->ranking;
    *ranking = (tl_ranking){tuner->candidates, TL_COUNT_OF(tuner->candidates), 0};
    tl_ranking_add(ranking, holder);
    tl_ranking_add(ranking, tuner->input.defaults);
    /* Opening cuFile takes too long for a load to try it, so only a search can choose it. */
    for (tl_engine engine = TL_ENGINE_THREADS; engine <= TL_ENGINE_URING; engine++) {
        if (works(&tuner->input, engine))
            tl_ranking_add(ranking, (tl_setting){engine, holder.depth, holder.request_size});
    }
    size_t shallow = tl_max(holder.depth / 4, 1);
    tl_ranking_add(ranking, (tl_setting){holder.engine, shallow, holder.request_size * 2});
    tl_ranking_add(ranking, (tl_setting){holder.engine, holder.depth * 4, holder.request_size / 2});
}

static const char *describe(const tl_tuner *tuner) {
    if (tuner->is_tuned)
        return tuner->recalled.is_default ? "tuning confirmed the defaults"
                                          : "tuning found this faster than the defaults";
    if (tuner->tune_cache == TL_TUNE_CACHE_UNUSABLE)
        return "the tuning store is out of order, and `tensorlift doctor` says why";
    return tuner->tune_cache == TL_TUNE_CACHE_NONE ? "not tuned yet"
                                                   : "the stored tuning cannot be used here";
}

void tl_tuner_start(tl_tuner *tuner, const tl_tune_input *input) {
    tuner->input = *input;
    tuner->tune_cache = tl_tune_cache_get(input->store, &input->key, &tuner->recalled);
    tuner->is_tuned =
        (tuner->tune_cache == TL_TUNE_CACHE_FOUND || tuner->tune_cache == TL_TUNE_CACHE_FIXED) &&
        works(input, tuner->recalled.setting.engine);
    tuner->outcome = describe(tuner);
    tuner->trial =
        (tl_trial){tuner->is_tuned ? tuner->recalled.setting : input->defaults, TL_LAST_TRIAL};
    tuner->input.is_fair &=
        input->bytes >= TL_WORTH_MEASURING && tuner->tune_cache != TL_TUNE_CACHE_FIXED;
    /* An engine that is refused here may serve another process, so its entry stays. */
    bool is_due = tuner->tune_cache == TL_TUNE_CACHE_FOUND
                      ? tuner->is_tuned && tuner->recalled.rate == 0
                      : tuner->tune_cache != TL_TUNE_CACHE_UNUSABLE;
    if (is_due && tuner->input.is_fair) {
        line_up(tuner, tuner->trial.setting);
        tuner->trial.bytes = tl_clamp(input->bytes / 24, 32 * TL_MIB, 2 * TL_GIB);
    }
}

static void note_run(tl_tuner *tuner, double rate) {
    tl_candidate *candidate = tuner->running;
    candidate->rates[candidate->runs++] = rate;
    if (candidate == tuner->candidates)
        return;
    double holders = tuner->candidates->rates[candidate->runs - 1];
    double bytes = (double)tuner->trial.bytes;
    candidate->is_out = rate < holders * (1 + LEAD_TO_STAY);
    tuner->lost_seconds += bytes / rate - bytes / holders;
    if (tuner->lost_seconds <= AFFORDABLE_LOSS * (double)tuner->input.bytes / holders)
        return;
    for (size_t i = 1; i < tuner->ranking.count; i++)
        tuner->candidates[i].is_out |= tuner->candidates[i].runs == 0;
}

/* Returns NULL when the ranking is over. */
static tl_candidate *next_candidate(tl_tuner *tuner) {
    tl_candidate *holder = tuner->candidates;
    bool is_contested = false;
    for (tl_candidate *candidate = holder + 1; candidate < holder + tuner->ranking.count;
         candidate++) {
        if (!candidate->is_out && candidate->runs < holder->runs)
            return candidate;
        is_contested |= !candidate->is_out;
    }
    return is_contested && holder->runs < TL_LEAST_RUNS ? holder : NULL;
}

void tl_tuner_advance(tl_tuner *tuner, double rate) {
    if (rate == 0) {
        tuner->input.is_fair = false;
        tuner->trial = (tl_trial){tuner->candidates->setting, TL_LAST_TRIAL};
        return;
    }
    if (tuner->running)
        note_run(tuner, rate);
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
    if (!input->is_fair || rate == 0)
        return;
    tl_best_setting best = {tuner->trial.setting, (uint64_t)rate,
                            tl_setting_equal(tuner->trial.setting, input->defaults)};
    double expected = (double)tuner->recalled.rate;
    if (tuner->has_explored) {
        if (tl_tune_cache_put(input->store, &input->key, &best,
                              tuner->tune_cache != TL_TUNE_CACHE_NONE, NULL))
            tuner->outcome = "it tried a few settings on its first reads, and stored the best";
    } else if (tuner->is_tuned && (rate > expected * FAR_OFF || rate < expected / FAR_OFF)) {
        best.rate = 0;
        if (tl_tune_cache_put(input->store, &input->key, &best, true, NULL))
            tuner->outcome = "its tuning proved far off, so the next load measures again";
    }
}
