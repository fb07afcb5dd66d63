/* The server's side of RDMA: a queue pair for each thread of a client, and writing ranges through
 * them. No memory of the server's is open to a client.
 *
 * A pair lives while some connection is the one that made it or used it last. So a client that dies
 * takes its pairs with it, and there are never more pairs than connections. */
#ifndef TL_SERVE_RDMA_SERVER_H
#define TL_SERVE_RDMA_SERVER_H

#include "driver/rdma.h"
#include "memory/staging.h"
#include "net/rdma/protocol.h"
#include "serve/file_table.h"
#include "serve/range.h"

typedef struct tl_served_pair tl_served_pair;

typedef struct tl_rdma_server {
    const char *status; /* For each answer; NULL unless RDMA was asked for. */
    const char *refusal;
    tl_canceller *canceller; /* For reads from a remote model. */
    tl_rdma_device *device;
    tl_rdma_keys resident;
    tl_staging staging;
    pthread_mutex_t lock; /* Guards the list, and its members' counts. */
    tl_served_pair *pairs;
} tl_rdma_server;

/* If RDMA cannot be had, it sets `refusal`. Close it before the file table is freed. */
void tl_rdma_server_open(tl_rdma_server *server, const tl_file_table *table,
                         tl_canceller *canceller);
void tl_rdma_server_close(tl_rdma_server *server, const tl_file_table *table);

/* These take a header's value and return a word, which is TL_RDMA_READY if all went well.
 * `binding` is the connection's reference to a pair, which starts as NULL. */
const char *tl_rdma_server_connect(tl_rdma_server *server, tl_served_pair **binding,
                                   const char *offer, tl_header_text *answer);
const char *tl_rdma_server_write(tl_rdma_server *server, tl_served_pair **binding,
                                 const char *buffer_header, const tl_served_file *file,
                                 tl_range range);

void tl_rdma_server_unbind(tl_rdma_server *server, tl_served_pair **binding);

#endif
