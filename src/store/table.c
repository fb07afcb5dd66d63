#include "store/table.h"

#include "base/heap.h"
#include "base/names.h"

struct tl_record {
    tl_entry entry;
    uint64_t hash;
    atomic_bool is_removed; /* It stays in its slot, so that searches go on past it. */
    uint64_t generation;
    tl_record *older;
    _Alignas(max_align_t) char bytes[]; /* The value, and then the key. */
};

struct tl_slots {
    tl_slots *older;
    size_t mask;
    _Atomic(tl_record *) records[];
};

/* Addresses are randomised, so a bundle cannot be written to make its keys collide. */
static uint64_t hash_of(const tl_table *table, tl_bytes key) {
    return tl_text_hash((tl_text){key.data, key.size}, (uintptr_t)table * 0x9E3779B97F4A7C15U);
}

/* Returns the key's record, or NULL. `*at` is where that is or belongs. */
static inline tl_record *probe(const tl_slots *slots, tl_bytes key, uint64_t hash, size_t *at) {
    for (*at = hash & slots->mask;; *at = (*at + 1) & slots->mask) {
        tl_record *record = slots->records[*at];
        if (!record || (record->hash == hash && tl_bytes_equal(record->entry.key, key)))
            return record;
    }
}

static inline tl_record *find(const tl_table *table, tl_bytes key) {
    const tl_slots *slots = table->slots;
    size_t at = 0;
    return slots ? probe(slots, key, hash_of(table, key), &at) : NULL;
}

const tl_entry *tl_table_find(const tl_table *table, tl_bytes key) {
    const tl_record *record = find(table, key);
    return record && !record->is_removed ? &record->entry : NULL;
}

void tl_table_visit(const tl_table *table, tl_entry_callback callback, void *context) {
    const tl_slots *slots = table->slots;
    for (size_t i = 0; slots && i <= slots->mask; i++) {
        const tl_record *record = slots->records[i];
        if (record && !record->is_removed)
            callback(context, &record->entry);
    }
}

/* Keeps half of the slots empty. */
static bool make_room(tl_table *table) {
    tl_slots *old = table->slots;
    size_t old_count = old ? old->mask + 1 : 0;
    if (table->used < old_count / 2)
        return true;
    size_t count = tl_max(2 * old_count, 16);
    tl_slots *slots = tl_allocate_zeroed(sizeof *slots + count * sizeof *slots->records, 1);
    if (!slots)
        return false;
    slots->older = old;
    slots->mask = count - 1;
    for (size_t i = 0, at = 0; i < old_count; i++) {
        tl_record *record = old->records[i];
        if (record && !probe(slots, record->entry.key, record->hash, &at))
            atomic_init(&slots->records[at], record);
    }
    table->slots = slots;
    return true;
}

static tl_bytes copy_bytes(char *to, tl_bytes bytes) {
    if (bytes.size > 0)
        memcpy(to, bytes.data, bytes.size);
    return (tl_bytes){to, bytes.size};
}

tl_record *tl_table_prepare(tl_table *table, const tl_entry *entry) {
    tl_record *record = make_room(table)
                            ? tl_allocate(sizeof *record + entry->value.size + entry->key.size, 1)
                            : NULL;
    if (!record)
        return NULL;
    *record = (tl_record){.entry.origin = entry->origin, .hash = hash_of(table, entry->key)};
    record->entry.value = copy_bytes(record->bytes, entry->value);
    record->entry.key = copy_bytes(record->bytes + entry->value.size, entry->key);
    return record;
}

/* An entry that has not changed keeps its record, so that syncing costs no memory. */
const tl_entry *tl_table_publish(tl_table *table, tl_record *record) {
    tl_slots *slots = table->slots;
    size_t at = 0;
    tl_record *held = probe(slots, record->entry.key, record->hash, &at);
    if (held && held->entry.origin == record->entry.origin &&
        tl_bytes_equal(held->entry.value, record->entry.value)) {
        tl_table_discard(record);
        held->generation = table->generation;
        held->is_removed = false;
        return &held->entry;
    }
    record->generation = table->generation;
    record->older = table->newest;
    table->newest = record;
    table->used += !held;
    slots->records[at] = record;
    return &record->entry;
}

void tl_table_discard(tl_record *record) {
    free(record);
}

const tl_entry *tl_table_put(tl_table *table, const tl_entry *entry) {
    tl_record *record = tl_table_prepare(table, entry);
    return record ? tl_table_publish(table, record) : NULL;
}

void tl_table_remove(tl_table *table, tl_bytes key) {
    tl_record *record = find(table, key);
    if (record)
        record->is_removed = true;
}

void tl_table_mark(tl_table *table) {
    table->generation++;
}

void tl_table_sweep(tl_table *table) {
    const tl_slots *slots = table->slots;
    for (size_t i = 0; slots && i <= slots->mask; i++) {
        tl_record *record = slots->records[i];
        if (record && record->generation != table->generation)
            record->is_removed = true;
    }
}

void tl_table_free(tl_table *table) {
    for (tl_record *record = table->newest, *older = NULL; record; record = older) {
        older = record->older;
        free(record);
    }
    for (tl_slots *slots = table->slots, *older = NULL; slots; slots = older) {
        older = slots->older;
        free(slots);
    }
}
