/* The server's side of RDMA: a queue pair for each thread of a client, and writing ranges through
 * them. No memory of the server's is open to a client.
 *
 * A pair lives while some connection is the one that made it or used it last. So a client that dies
 * takes its pairs with it, and there are never more pairs than connections. */
#ifndef TL_SERVE_RDMA_SERVER_H
#define TL_SERVE_RDMA_SERVER_H

#include "driver/rdma.h"
#include "memory/staging.h"
#include "serve/file_table.h"
#include "serve/range.h"

typedef struct tl_customer tl_customer;

typedef struct tl_courier {
    const char *word; /* For each answer; NULL unless RDMA was asked for. */
    const char *refusal;
    tl_watch watch; /* For reads from a remote model. */
    tl_card *card;
    tl_rdma_keys resident;
    tl_staging staging;
    pthread_mutex_t lock; /* Guards the list, and its members' counts. */
    tl_customer *customers;
} tl_courier;

/* What a connection holds on to. It starts zeroed. */
typedef struct tl_visit {
    tl_customer *customer;
} tl_visit;

/* If RDMA cannot be had, the courier has a refusal. It closes before the shelf's memory goes. */
void tl_courier_open(tl_courier *courier, const tl_shelf *shelf, tl_watch watch);
void tl_courier_close(tl_courier *courier, const tl_shelf *shelf);

typedef struct tl_pairing {
    char text[96];
} tl_pairing;

/* These take a header's value and return a word, which is TL_WORD_READY if all went well. */
const char *tl_courier_pair(tl_courier *courier, tl_visit *visit, const char *offer,
                            tl_pairing *answer);
const char *tl_courier_write(tl_courier *courier, tl_visit *visit, const char *place,
                             const tl_ware *ware, tl_range range);

void tl_courier_leave(tl_courier *courier, tl_visit *visit);

#endif
