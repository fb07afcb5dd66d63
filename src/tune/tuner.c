#include "tune/tuner.h"

/* Legs are short and few, so only a wide lead counts. */
#define LEAD_TO_STAY 0.05
#define LEAD_TO_WIN 0.10
#define AFFORDABLE_LOSS 0.04 /* Of the whole load's time. */
#define FAR_OFF 2.0

static bool works(const tl_course *course, tl_engine engine) {
    return course->engines >> engine & 1U;
}

/* The challengers change one thing each, but for the size of reads, which keeps the bytes in
 * flight within bounds. */
static void line_up(tl_tuner *tuner, tl_setting holder) {
    tl_race *race = &tuner->race;
    *race = (tl_race){tuner->runners, TL_COUNT_OF(tuner->runners), 0};
    tl_race_enter(race, holder);
    tl_race_enter(race, tuner->course.defaults);
    /* Opening cuFile takes too long for a load to try it, so only a search can choose it. */
    for (tl_engine engine = TL_ENGINE_THREADS; engine <= TL_ENGINE_URING; engine++) {
        if (works(&tuner->course, engine))
            tl_race_enter(race, (tl_setting){engine, holder.depth, holder.request_size});
    }
    size_t shallow = tl_max(holder.depth / 4, 1);
    tl_race_enter(race, (tl_setting){holder.engine, shallow, holder.request_size * 2});
    tl_race_enter(race, (tl_setting){holder.engine, holder.depth * 4, holder.request_size / 2});
}

static const char *describe(const tl_tuner *tuner) {
    if (tuner->is_tuned)
        return tuner->recalled.is_default ? "tuning confirmed the defaults"
                                          : "tuning found this faster than the defaults";
    if (tuner->memo == TL_MEMO_UNUSABLE)
        return "the tuning store is out of order, and `tensorlift doctor` says why";
    return tuner->memo == TL_MEMO_NONE ? "not tuned yet" : "the stored tuning cannot be used here";
}

void tl_tuner_start(tl_tuner *tuner, const tl_course *course) {
    tuner->course = *course;
    tuner->memo = tl_memo_recall(course->store, &course->key, &tuner->recalled);
    tuner->is_tuned = (tuner->memo == TL_MEMO_FOUND || tuner->memo == TL_MEMO_FIXED) &&
                      works(course, tuner->recalled.setting.engine);
    tuner->outcome = describe(tuner);
    tuner->leg =
        (tl_leg){tuner->is_tuned ? tuner->recalled.setting : course->defaults, TL_LAST_LEG};
    tuner->course.is_fair &= course->bytes >= TL_WORTH_MEASURING && tuner->memo != TL_MEMO_FIXED;
    /* An engine that is refused here may serve another process, so its entry stays. */
    bool is_due = tuner->memo == TL_MEMO_FOUND ? tuner->is_tuned && tuner->recalled.rate == 0
                                               : tuner->memo != TL_MEMO_UNUSABLE;
    if (is_due && tuner->course.is_fair) {
        line_up(tuner, tuner->leg.setting);
        tuner->leg.bytes = tl_clamp(course->bytes / 24, 32 * TL_MIB, 2 * TL_GIB);
    }
}

static void note_run(tl_tuner *tuner, double rate) {
    tl_runner *runner = tuner->running;
    runner->rates[runner->runs++] = rate;
    if (runner == tuner->runners)
        return;
    double holders = tuner->runners->rates[runner->runs - 1];
    double bytes = (double)tuner->leg.bytes;
    runner->is_out = rate < holders * (1 + LEAD_TO_STAY);
    tuner->lost_seconds += bytes / rate - bytes / holders;
    if (tuner->lost_seconds <= AFFORDABLE_LOSS * (double)tuner->course.bytes / holders)
        return;
    for (size_t i = 1; i < tuner->race.count; i++)
        tuner->runners[i].is_out |= tuner->runners[i].runs == 0;
}

/* Returns NULL when the race is over. */
static tl_runner *next_runner(tl_tuner *tuner) {
    tl_runner *holder = tuner->runners;
    bool is_contested = false;
    for (tl_runner *runner = holder + 1; runner < holder + tuner->race.count; runner++) {
        if (!runner->is_out && runner->runs < holder->runs)
            return runner;
        is_contested |= !runner->is_out;
    }
    return is_contested && holder->runs < TL_LEAST_RUNS ? holder : NULL;
}

void tl_tuner_advance(tl_tuner *tuner, double rate) {
    if (rate == 0) {
        tuner->course.is_fair = false;
        tuner->leg = (tl_leg){tuner->runners->setting, TL_LAST_LEG};
        return;
    }
    if (tuner->running)
        note_run(tuner, rate);
    tuner->running = next_runner(tuner);
    if (tuner->running) {
        tuner->leg.setting = tuner->running->setting;
        return;
    }
    tuner->leg = (tl_leg){tl_race_winner(&tuner->race, LEAD_TO_WIN)->setting, TL_LAST_LEG};
    tuner->has_explored = true;
    tuner->outcome = "it tried a few settings on its first reads, and went on with the best";
}

void tl_tuner_finish(tl_tuner *tuner, double rate) {
    const tl_course *course = &tuner->course;
    if (!course->is_fair || rate == 0)
        return;
    tl_champion champion = {tuner->leg.setting, (uint64_t)rate,
                            tl_setting_equal(tuner->leg.setting, course->defaults)};
    double expected = (double)tuner->recalled.rate;
    if (tuner->has_explored) {
        if (tl_memo_keep(course->store, &course->key, &champion, tuner->memo != TL_MEMO_NONE, NULL))
            tuner->outcome = "it tried a few settings on its first reads, and stored the best";
    } else if (tuner->is_tuned && (rate > expected * FAR_OFF || rate < expected / FAR_OFF)) {
        champion.rate = 0;
        if (tl_memo_keep(course->store, &course->key, &champion, true, NULL))
            tuner->outcome = "its tuning proved far off, so the next load measures again";
    }
}
