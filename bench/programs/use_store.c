/* use_store lookup: prints the time of a lookup among 1,000 entries, and that of a bare probe.
 * use_store consult MODEL: prints the time that tuning adds to the start of a load. */
#include <string.h>

#include <tensorlift/tensorlift.h>

#include "bench.h"

enum {
    ENTRIES = 1000,
    SLOTS = 2048,
    LOOKUPS = 20000000,
    KEY_SIZE = 32,
};

static char keys[ENTRIES][KEY_SIZE];
static tl_bytes slots[SLOTS];

/* The least that a table can do: a multiplication for each word, and a comparison. */
static tl_bytes *probe(tl_bytes key) {
    uint64_t hash = 0;
    for (size_t at = 0; at + sizeof hash <= key.size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key.data + at, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * 0x9E3779B97F4A7C15U;
    }
    for (size_t at = hash >> 53;; at++) {
        tl_bytes *slot = &slots[at % SLOTS];
        if (!slot->data || (slot->size == key.size && memcmp(slot->data, key.data, key.size) == 0))
            return slot;
    }
}

static double time_lookups(const tl_store *store) {
    static volatile size_t size = KEY_SIZE; /* Neither side knows it when it is compiled. */
    size_t found = 0;
    double start = seconds_now();
    for (size_t i = 0; i < LOOKUPS; i++) {
        tl_bytes key = {keys[i * 7 % ENTRIES], size};
        found += store ? tl_store_find(store, key) != NULL : probe(key)->data != NULL;
    }
    require(found == LOOKUPS, "a lookup");
    return (seconds_now() - start) / LOOKUPS;
}

static void lookup(void) {
    tl_store *store = NULL;
    require(tl_store_open("bench", NULL, &store, NULL) == TL_OK, "opening the store");
    for (int i = 0; i < ENTRIES; i++) {
        snprintf(keys[i], KEY_SIZE, "gemm m=%d n=4096 k=%d", i * 16, i % 7 * 1024);
        tl_bytes key = {keys[i], KEY_SIZE};
        require(tl_store_insert(store, key, key, NULL, NULL) == TL_OK, "an insert");
        *probe(key) = (tl_bytes){tl_store_find(store, key)->value.data, KEY_SIZE};
    }
    double bare = time_lookups(NULL);
    printf("{\"bare\": %g, \"seconds\": %g}\n", bare, time_lookups(store));
    tl_store_close(store);
}

static bool stop_at_once(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return false;
}

static double time_start(const tl_model *model, bool no_tune) {
    tl_load_options options = {
        .struct_size = sizeof options, .progress = stop_at_once, .no_tune = no_tune};
    double start = seconds_now();
    require(tl_load(model, &options, NULL, NULL) == TL_ERROR_CANCELLED, "starting a load");
    return seconds_now() - start;
}

/* The tuned start is the process's first use of SQLite, as it is for most loads. */
static void consult(const char *path) {
    tl_model *model = NULL;
    require(tl_model_open(path, NULL, &model, NULL) == TL_OK, path);
    time_start(model, true);
    double plain = time_start(model, true);
    printf("{\"seconds\": %g}\n", time_start(model, false) - plain);
    tl_model_close(model);
}

int main(int argc, char **argv) {
    require(argc == 2 || argc == 3, "usage: use_store lookup | consult MODEL");
    if (argc == 2)
        lookup();
    else
        consult(argv[2]);
    return 0;
}
