#include "load/run/fd_cache.h"

void tl_seats_init(tl_seats *seats, tl_cache cache, bool is_sparse) {
    seats->cache = cache;
    seats->is_sparse = is_sparse;
    for (size_t i = 0; i < TL_SEAT_COUNT; i++)
        seats->seats[i] = (tl_seat){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void vacate(tl_seat *seat) {
    if (seat->opened)
        tl_source_close(&seat->source);
    seat->opened = NULL;
}

void tl_seats_free(tl_seats *seats) {
    for (size_t i = 0; i < TL_SEAT_COUNT; i++) {
        vacate(&seats->seats[i]);
        pthread_mutex_destroy(&seats->seats[i].lock);
    }
}

tl_seat *tl_seats_reserve(tl_seats *seats, const tl_shard *shard) {
    tl_seat *chosen = NULL;
    for (tl_seat *seat = seats->seats; seat < seats->seats + TL_SEAT_COUNT; seat++) {
        if (seat->shard == shard || (!chosen && seat->users == 0))
            chosen = seat;
    }
    if (!chosen)
        return NULL;
    if (chosen->users++ == 0)
        chosen->shard = shard;
    return chosen;
}

tl_status tl_seat_open(const tl_seats *seats, tl_seat *seat, tl_error *error) {
    const tl_shard *shard = seat->shard;
    tl_status status = TL_OK;
    pthread_mutex_lock(&seat->lock);
    if (seat->opened != shard) {
        vacate(seat);
        tl_file file;
        status = tl_shard_open(shard, &file, error);
        if (status == TL_OK)
            status = tl_source_open(&seat->source, &file, shard->mount, seats->cache,
                                    seats->is_sparse, error);
        seat->opened = status == TL_OK ? shard : NULL;
    }
    if (status == TL_OK && seats->uses_cufile)
        tl_source_register(&seat->source);
    pthread_mutex_unlock(&seat->lock);
    return status;
}
