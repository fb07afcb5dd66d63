/* What our server says beyond plain HTTP, mostly to agree on RDMA. docs/serving.md describes it. */
#ifndef TL_NET_RDMA_PROTOCOL_H
#define TL_NET_RDMA_PROTOCOL_H

#include "base/arithmetic.h"

/* The Server header of a response that comes from its memory or a local disk. */
#define TL_SERVER_NAME "tensorlift"

#define TL_HEADER_RDMA "Tensorlift-RDMA"    /* One of the words below. */
#define TL_HEADER_PAIR "Tensorlift-Pair"    /* An address; in a response, then the pair's name. */
#define TL_HEADER_BUFFER "Tensorlift-Place" /* The pair's name, an address and a key, in hex. */
#define TL_HEADER_WRITTEN "Tensorlift-Written" /* As Content-Range. */

#define TL_RDMA_READY "ready"
#define TL_RDMA_NO_DEVICE "no-device"
#define TL_RDMA_NO_MEMORY "no-memory"
#define TL_RDMA_NO_PAIR "no-pair"
#define TL_RDMA_FAILED "failed"

/* The longest range that the server writes to a buffer. */
#define TL_MOST_WRITTEN (16 * TL_MIB)

typedef struct tl_header_text {
    char text[128]; /* Empty for none. */
} tl_header_text;

#endif
