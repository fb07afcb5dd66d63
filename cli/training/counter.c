#include "training/counter.h"

#include <stdlib.h>
#include <string.h>

#include "output.h"

void tally_add(tally *tally, tl_text text, double count) {
    while (text.size > 0 && text.data[0] == ' ')
        text = (tl_text){text.data + 1, text.size - 1};
    while (text.size > 0 && text.data[text.size - 1] == ' ')
        text.size--;
    if (text.size == 0)
        return;
    if (tally->count == tally->capacity) {
        tally->capacity = 2 * tally->capacity + 64;
        mark *grown = allocate(tally->capacity, sizeof *grown);
        if (tally->marks)
            memcpy(grown, tally->marks, tally->count * sizeof *grown);
        free(tally->marks);
        tally->marks = grown;
    }
    tally->marks[tally->count++] = (mark){text, count};
}

static int compare_texts(const void *left, const void *right) {
    tl_text a = ((const mark *)left)->text;
    tl_text b = ((const mark *)right)->text;
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_counts(const void *left, const void *right) {
    double a = ((const mark *)left)->count;
    double b = ((const mark *)right)->count;
    return a == b ? compare_texts(left, right) : a < b ? 1 : -1;
}

void tally_rank(tally *tally) {
    if (tally->count == 0)
        return;
    mark *marks = tally->marks;
    qsort(marks, tally->count, sizeof *marks, compare_texts);
    size_t last = 0;
    for (size_t i = 1; i < tally->count; i++) {
        if (compare_texts(&marks[last], &marks[i]) == 0)
            marks[last].count += marks[i].count;
        else
            marks[++last] = marks[i];
    }
    tally->count = last + 1;
    qsort(marks, tally->count, sizeof *marks, compare_counts);
}
