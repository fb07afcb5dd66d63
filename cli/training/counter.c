#include "training/counter.h"

#include <stdlib.h>
#include <string.h>

#include "output.h"

void counter_add(counter *counter, tl_text text, double count) {
    while (text.size > 0 && text.data[0] == ' ')
        text = (tl_text){text.data + 1, text.size - 1};
    while (text.size > 0 && text.data[text.size - 1] == ' ')
        text.size--;
    if (text.size == 0)
        return;
    if (counter->count == counter->capacity) {
        counter->capacity = 2 * counter->capacity + 64;
        counter_entry *grown = allocate(counter->capacity, sizeof *grown);
        if (counter->entries)
            memcpy(grown, counter->entries, counter->count * sizeof *grown);
        free(counter->entries);
        counter->entries = grown;
    }
    counter->entries[counter->count++] = (counter_entry){text, count};
}

static int compare_texts(const void *left, const void *right) {
    tl_text a = ((const counter_entry *)left)->text;
    tl_text b = ((const counter_entry *)right)->text;
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_counts(const void *left, const void *right) {
    double a = ((const counter_entry *)left)->count;
    double b = ((const counter_entry *)right)->count;
    return a == b ? compare_texts(left, right) : a < b ? 1 : -1;
}

void counter_rank(counter *counter) {
    if (counter->count == 0)
        return;
    counter_entry *entries = counter->entries;
    qsort(entries, counter->count, sizeof *entries, compare_texts);
    size_t last = 0;
    for (size_t i = 1; i < counter->count; i++) {
        if (compare_texts(&entries[last], &entries[i]) == 0)
            entries[last].count += entries[i].count;
        else
            entries[++last] = entries[i];
    }
    counter->count = last + 1;
    qsort(entries, counter->count, sizeof *entries, compare_counts);
}
