/* The few shards that a load has open at a time, however many the model has. */
#ifndef TL_LOAD_RUN_FD_CACHE_H
#define TL_LOAD_RUN_FD_CACHE_H

#include <pthread.h>

#include "model/shard.h"
#include "source/source.h"

enum {
    TL_SEAT_COUNT = 8
};

typedef struct tl_seat {
    /* The pipeline's lock guards these two. */
    const tl_shard *shard;
    size_t users;
    /* Opening can take a round trip, so it has a lock of its own. */
    pthread_mutex_t lock;
    const tl_shard *opened;
    tl_source source;
} tl_seat;

typedef struct tl_seats {
    tl_cache cache;
    bool is_sparse;
    bool uses_cufile;
    tl_seat seats[TL_SEAT_COUNT];
} tl_seats;

void tl_seats_init(tl_seats *seats, tl_cache cache, bool is_sparse);
void tl_seats_free(tl_seats *seats);

/* Adds a user to the shard's seat, or returns NULL if other shards have them all. */
tl_seat *tl_seats_reserve(tl_seats *seats, const tl_shard *shard);

/* Opens the source of a reserved seat, unless it is open. Call it without the pipeline's lock. */
tl_status tl_seat_open(const tl_seats *seats, tl_seat *seat, tl_error *error);

#endif
