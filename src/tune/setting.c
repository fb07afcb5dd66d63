#include "tune/setting.h"

#include <inttypes.h>
#include <stdio.h>

#include "format/json.h"
#include "tune/key.h"

bool tl_setting_is_sound(tl_setting setting) {
    return (setting.engine == TL_ENGINE_THREADS || setting.engine == TL_ENGINE_URING ||
            setting.engine == TL_ENGINE_CUFILE) &&
           setting.depth >= 1 && setting.depth <= 256 && tl_is_power_of_two(setting.request_size) &&
           setting.request_size >= 128 * TL_KIB && setting.request_size <= TL_MOST_REQUEST;
}

tl_champion_text tl_champion_write(const tl_champion *champion) {
    tl_champion_text value;
    snprintf(value.text, sizeof value.text,
             "{\"engine\":\"%s\",\"queue_depth\":%zu,\"request_size\":%zu,\"rate\":%" PRIu64
             ",\"is_default\":%s}",
             tl_engine_name(champion->setting.engine), champion->setting.depth,
             champion->setting.request_size, champion->rate,
             champion->is_default ? "true" : "false");
    return value;
}

static tl_engine engine_named(tl_text name) {
    for (tl_engine engine = TL_ENGINE_AUTO; tl_engine_name(engine); engine++) {
        if (tl_text_equal(name, tl_text_of(tl_engine_name(engine))))
            return engine;
    }
    return TL_ENGINE_AUTO;
}

bool tl_champion_read(tl_bytes value, tl_champion *champion) {
    char text[1024 + TL_JSON_PADDING];
    *champion = (tl_champion){0};
    if (value.size == 0 || value.size > sizeof text - TL_JSON_PADDING)
        return false;
    tl_json json;
    tl_json_init(&json, memcpy(text, value.data, value.size), value.size);
    tl_json_enter_object(&json);
    for (tl_text name, engine; tl_json_next_member(&json, &name);) {
        if (tl_text_equal(name, TL_LITERAL("is_default")))
            champion->is_default = tl_json_peek(&json) == TL_JSON_BOOLEAN && *json.next == 't';
        if (tl_text_equal(name, TL_LITERAL("engine")) && tl_json_string(&json, &engine))
            champion->setting.engine = engine_named(engine);
        else if (tl_text_equal(name, TL_LITERAL("queue_depth")))
            tl_json_unsigned(&json, &champion->setting.depth);
        else if (tl_text_equal(name, TL_LITERAL("request_size")))
            tl_json_unsigned(&json, &champion->setting.request_size);
        else if (tl_text_equal(name, TL_LITERAL("rate")))
            tl_json_unsigned(&json, &champion->rate);
        else
            tl_json_skip(&json);
    }
    return tl_json_finish(&json) && tl_setting_is_sound(champion->setting);
}

typedef struct visit {
    tl_tuning_callback callback;
    void *context;
    size_t ignored;
} visit;

static void hand_over(void *context, const tl_entry *entry) {
    visit *visit = context;
    tl_champion champion;
    if (!tl_champion_read(entry->value, &champion)) {
        visit->ignored++;
        return;
    }
    tl_key key;
    tl_text_escape((tl_text){entry->key.data, entry->key.size}, key.text, sizeof key.text);
    if (visit->callback)
        visit->callback(visit->context, &(tl_tuning){.key = key.text,
                                                     .engine = champion.setting.engine,
                                                     .queue_depth = champion.setting.depth,
                                                     .request_size = champion.setting.request_size,
                                                     .rate = (double)champion.rate,
                                                     .is_default = champion.is_default,
                                                     .origin = entry->origin});
}

size_t tl_tunings_visit(const tl_store *store, tl_tuning_callback callback, void *context) {
    visit visit = {callback, context, 0};
    tl_store_visit(store, hand_over, &visit);
    return visit.ignored;
}
