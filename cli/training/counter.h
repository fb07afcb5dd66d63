/* Counting texts, and ranking them. */
#ifndef TL_CLI_COUNTER_H
#define TL_CLI_COUNTER_H

#include <tensorlift/tensorlift.h>

typedef struct counter_entry {
    tl_text text; /* Borrowed. */
    double count;
} counter_entry;

/* It starts zeroed, and the user frees `entries`. */
typedef struct counter {
    counter_entry *entries;
    size_t count;
    size_t capacity;
} counter;

/* Leaves out the spaces around the text, and text that has nothing else. */
void counter_add(counter *counter, tl_text text, double count);

/* Adds up equal texts, and puts the most frequent first. */
void counter_rank(counter *counter);

#endif
