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

typedef struct tl_rdma_peer tl_rdma_peer;

typedef struct tl_rdma_server {
    const char *word; /* For each answer; NULL unless RDMA was asked for. */
    const char *refusal;
    tl_cancel_check cancel_check; /* For reads from a remote model. */
    tl_rdma_device *card;
    tl_rdma_keys resident;
    tl_staging staging;
    pthread_mutex_t lock; /* Guards the list, and its members' counts. */
    tl_rdma_peer *rdma_peers;
} tl_rdma_server;

/* What a connection holds on to. It starts zeroed. */
typedef struct tl_rdma_binding {
    tl_rdma_peer *rdma_peer;
} tl_rdma_binding;

/* If RDMA cannot be had, the RDMA server has a refusal. It closes before the file table's memory
 * goes. */
void tl_rdma_server_open(tl_rdma_server *rdma_server, const tl_file_table *file_table,
                         tl_cancel_check cancel_check);
void tl_rdma_server_close(tl_rdma_server *rdma_server, const tl_file_table *file_table);

typedef struct tl_pairing {
    char text[96];
} tl_pairing;

/* These take a header's value and return a word, which is TL_WORD_READY if all went well. */
const char *tl_rdma_server_pair(tl_rdma_server *rdma_server, tl_rdma_binding *visit,
                                const char *offer, tl_pairing *answer);
const char *tl_rdma_server_write(tl_rdma_server *rdma_server, tl_rdma_binding *visit,
                                 const char *place, const tl_served_file *served_file,
                                 tl_range range);

void tl_rdma_server_leave(tl_rdma_server *rdma_server, tl_rdma_binding *visit);

#endif
