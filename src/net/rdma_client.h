/* The client's side of RDMA: one thread's queue pair, and the places that the server fills.
 *
 * A place whose request did not end in an answer may still be written to. So any trouble retires
 * the whole link, and its memory is freed only after its pair is destroyed. */
#ifndef TL_NET_RDMA_CLIENT_H
#define TL_NET_RDMA_CLIENT_H

#include "driver/rdma.h"
#include "memory/buffer.h"
#include "net/response.h"

#define TL_PLACE_SIZE (2 * (size_t)1024 * 1024)

enum {
    TL_MOST_PLACES = 32
};

typedef enum tl_link_state {
    TL_LINK_UNTRIED,
    TL_LINK_PAIRING,
    TL_LINK_READY,
    TL_LINK_STALE, /* The server has dropped the pair with its idle connections. */
    TL_LINK_RETIRED,
} tl_link_state;

/* It starts zeroed. */
typedef struct tl_link {
    tl_link_state state;
    const char *refusal; /* Why it is retired. */
    bool has_served;
    tl_card *card;
    tl_pair *pair;
    uint64_t name; /* Of the pair, on the server. */
    tl_buffer *places[TL_MOST_PLACES];
} tl_link;

typedef struct tl_header_line {
    char text[128]; /* Empty for none. */
} tl_header_line;

/* `word` is what the server said of RDMA. The line offers a pair, unless the link retires. */
tl_header_line tl_link_offer(tl_link *link, const char *word);
void tl_link_accept(tl_link *link, const tl_answer *answer);

/* The line names a place, unless the link retires. */
tl_header_line tl_link_place(tl_link *link, size_t number);

/* Takes the answer to a request that named a place. */
void tl_link_hear(tl_link *link, const tl_answer *answer);

void tl_link_retire(tl_link *link, const char *refusal);

/* Leaves it zeroed. */
void tl_link_close(tl_link *link);

#endif
