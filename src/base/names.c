#include "base/names.h"

#include "base/heap.h"

#define POSITION_BITS 0xFFFFFFFFU

static uint64_t mix(uint64_t a, uint64_t b) {
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t word_at(const char *bytes) {
    uint64_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return word;
}

uint64_t tl_text_hash(tl_text name, uint64_t seed) {
    uint64_t state = seed + name.size;
    uint64_t last[2] = {0, 0};
    if (name.size >= sizeof last) {
        for (size_t at = 0; at + sizeof last < name.size; at += sizeof last)
            state = mix(word_at(name.data + at) ^ seed, word_at(name.data + at + 8) ^ state);
        memcpy(last, name.data + name.size - sizeof last, sizeof last);
    } else if (name.size > 0) {
        memcpy(last, name.data, name.size);
    }
    return mix(mix(last[0] ^ seed, last[1] ^ state), 0x9E3779B97F4A7C15U);
}

bool tl_names_init(tl_names *names, size_t capacity, tl_name_at name_at, const void *items) {
    *names = (tl_names){.name_at = name_at, .items = items};
    if (capacity >= POSITION_BITS)
        return false;
    size_t slot_count = 4;
    while (slot_count < capacity * 2)
        slot_count *= 2;
    names->slots = tl_allocate_zeroed(slot_count, sizeof *names->slots);
    names->mask = slot_count - 1;
    /* Addresses are randomised, so a file cannot be written to make its names collide. */
    names->seed = mix((uintptr_t)names->slots ^ 0xD6E8FEB86659FD93U,
                      (uintptr_t)&slot_count ^ 0xC2B2AE3D27D4EB4FU);
    return names->slots != NULL;
}

void tl_names_free(tl_names *names) {
    free(names->slots);
    names->slots = NULL;
}

static size_t position_in(uint64_t slot) {
    return (size_t)(slot & POSITION_BITS) - 1;
}

/* Returns the slot that has the name, or the empty one where it belongs. */
static uint64_t *probe(const tl_names *names, tl_text name, uint64_t code) {
    for (size_t at = code;; at++) {
        uint64_t *slot = &names->slots[at & names->mask];
        if (*slot == 0 || ((*slot ^ code) <= POSITION_BITS &&
                           tl_text_equal(name, names->name_at(names->items, position_in(*slot)))))
            return slot;
    }
}

size_t tl_names_add(tl_names *names, size_t position) {
    tl_text name = names->name_at(names->items, position);
    uint64_t code = tl_text_hash(name, names->seed);
    uint64_t *slot = probe(names, name, code);
    if (*slot == 0)
        *slot = (code & ~(uint64_t)POSITION_BITS) | (position + 1);
    return position_in(*slot);
}

/* No other name's search passes through the slot that was filled last. */
void tl_names_drop_last(tl_names *names, size_t position) {
    tl_text name = names->name_at(names->items, position);
    *probe(names, name, tl_text_hash(name, names->seed)) = 0;
}

size_t tl_names_find(const tl_names *names, tl_text name) {
    return position_in(*probe(names, name, tl_text_hash(name, names->seed)));
}

bool tl_names_init_last_wins(tl_names *names, void *items, size_t *count, size_t item_size,
                             tl_name_at name_at) {
    if (!tl_names_init(names, *count, name_at, items))
        return false;
    char *bytes = items;
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        if (kept != i)
            memcpy(bytes + kept * item_size, bytes + i * item_size, item_size);
        size_t first = tl_names_add(names, kept);
        if (first == kept)
            kept++;
        else
            memcpy(bytes + first * item_size, bytes + kept * item_size, item_size);
    }
    *count = kept;
    return true;
}
