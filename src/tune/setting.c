#include "tune/setting.h"

#include <inttypes.h>
#include <stdio.h>

#include "format/json.h"
#include "tune/key.h"

bool tl_setting_is_in_range(tl_setting setting) {
    return (setting.engine == TL_ENGINE_THREADS || setting.engine == TL_ENGINE_URING ||
            setting.engine == TL_ENGINE_CUFILE) &&
           setting.depth >= 1 && setting.depth <= 256 && tl_is_power_of_two(setting.request_size) &&
           setting.request_size >= 128 * TL_KIB && setting.request_size <= TL_MOST_REQUEST;
}

tl_best_setting_text tl_best_setting_write(const tl_best_setting *best) {
    tl_best_setting_text value;
    snprintf(value.text, sizeof value.text,
             "{\"engine\":\"%s\",\"queue_depth\":%zu,\"request_size\":%zu,\"rate\":%" PRIu64
             ",\"is_default\":%s}",
             tl_engine_name(best->setting.engine), best->setting.depth, best->setting.request_size,
             best->rate, best->is_default ? "true" : "false");
    return value;
}

static tl_engine engine_named(tl_text name) {
    for (tl_engine engine = TL_ENGINE_AUTO; tl_engine_name(engine); engine++) {
        if (tl_text_equal(name, tl_text_of(tl_engine_name(engine))))
            return engine;
    }
    return TL_ENGINE_AUTO;
}

bool tl_best_setting_read(tl_bytes value, tl_best_setting *best) {
    char text[1024 + TL_JSON_PADDING];
    *best = (tl_best_setting){0};
    if (value.size == 0 || value.size > sizeof text - TL_JSON_PADDING)
        return false;
    tl_json json;
    tl_json_init(&json, memcpy(text, value.data, value.size), value.size);
    tl_json_enter_object(&json);
    for (tl_text name, engine; tl_json_next_member(&json, &name);) {
        if (tl_text_equal(name, TL_LITERAL("is_default")))
            best->is_default = tl_json_peek(&json) == TL_JSON_BOOLEAN && *json.next == 't';
        if (tl_text_equal(name, TL_LITERAL("engine")) && tl_json_string(&json, &engine))
            best->setting.engine = engine_named(engine);
        else if (tl_text_equal(name, TL_LITERAL("queue_depth")))
            tl_json_unsigned(&json, &best->setting.depth);
        else if (tl_text_equal(name, TL_LITERAL("request_size")))
            tl_json_unsigned(&json, &best->setting.request_size);
        else if (tl_text_equal(name, TL_LITERAL("rate")))
            tl_json_unsigned(&json, &best->rate);
        else
            tl_json_skip(&json);
    }
    return tl_json_finish(&json) && tl_setting_is_in_range(best->setting);
}

typedef struct visit {
    tl_tuning_callback callback;
    void *context;
    size_t ignored;
} visit;

static void visit_entry(void *context, const tl_entry *entry) {
    visit *visit = context;
    tl_best_setting best;
    if (!tl_best_setting_read(entry->value, &best)) {
        visit->ignored++;
        return;
    }
    tl_key key;
    tl_text_escape((tl_text){entry->key.data, entry->key.size}, key.text, sizeof key.text);
    if (visit->callback)
        visit->callback(visit->context, &(tl_tuning){.key = key.text,
                                                     .engine = best.setting.engine,
                                                     .queue_depth = best.setting.depth,
                                                     .request_size = best.setting.request_size,
                                                     .rate = (double)best.rate,
                                                     .is_default = best.is_default,
                                                     .origin = entry->origin});
}

size_t tl_tunings_visit(const tl_store *store, tl_tuning_callback callback, void *context) {
    visit visit = {callback, context, 0};
    tl_store_visit(store, visit_entry, &visit);
    return visit.ignored;
}
