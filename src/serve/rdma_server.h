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

typedef struct tl_served_pair tl_served_pair;

typedef struct tl_rdma_server {
    const char *status; /* For each answer; NULL unless RDMA was asked for. */
    const char *refusal;
    tl_cancel_check cancel_check; /* For reads from a remote model. */
    tl_rdma_device *device;
    tl_rdma_keys resident;
    tl_staging staging;
    pthread_mutex_t lock; /* Guards the list, and its members' counts. */
    tl_served_pair *pairs;
} tl_rdma_server;

/* What a connection holds on to. It starts zeroed. */
typedef struct tl_rdma_binding {
    tl_served_pair *served;
} tl_rdma_binding;

/* If RDMA cannot be had, the RDMA server has a refusal. It closes before the file table's memory
 * goes. */
void tl_rdma_server_open(tl_rdma_server *server, const tl_file_table *table,
                         tl_cancel_check cancel_check);
void tl_rdma_server_close(tl_rdma_server *server, const tl_file_table *table);

typedef struct tl_pairing {
    char text[96];
} tl_pairing;

/* These take a header's value and return a word, which is TL_RDMA_READY if all went well. */
const char *tl_rdma_server_connect(tl_rdma_server *server, tl_rdma_binding *binding,
                                   const char *offer, tl_pairing *answer);
const char *tl_rdma_server_write(tl_rdma_server *server, tl_rdma_binding *binding,
                                 const char *buffer_header, const tl_served_file *file,
                                 tl_range range);

void tl_rdma_server_unbind(tl_rdma_server *server, tl_rdma_binding *binding);

#endif
