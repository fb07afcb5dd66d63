/* Counting texts, and ranking them. */
#ifndef TL_CLI_COUNTER_H
#define TL_CLI_COUNTER_H

#include <tensorlift/tensorlift.h>

typedef struct mark {
    tl_text text; /* Borrowed. */
    double count;
} mark;

/* It starts zeroed, and the user frees `marks`. */
typedef struct tally {
    mark *marks;
    size_t count;
    size_t capacity;
} tally;

/* Leaves out the spaces around the text, and text that has nothing else. */
void tally_add(tally *tally, tl_text text, double count);

/* Adds up equal texts, and puts the most frequent first. */
void tally_rank(tally *tally);

#endif
