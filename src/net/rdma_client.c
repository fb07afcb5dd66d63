#include "net/rdma_client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/protocol.h"
#include "os/system.h"

static const char *explain(const char *word) {
    if (strcmp(word, TL_WORD_NO_DEVICE) == 0)
        return "the server has no verbs device";
    if (strcmp(word, TL_WORD_NO_MEMORY) == 0)
        return "the server cannot register its memory; its ulimit -l may be too low";
    return strcmp(word, TL_WORD_FAILED) == 0 ? "the server's device cannot reach ours"
                                             : "the server did not keep the queue pair";
}

void tl_link_retire(tl_link *link, const char *refusal) {
    if (link->state != TL_LINK_RETIRED)
        link->refusal = refusal;
    link->state = TL_LINK_RETIRED;
}

tl_header_line tl_link_offer(tl_link *link, const char *word) {
    tl_header_line line = {""};
    tl_endpoint ours;
    const char *refusal = tl_card_open(&link->card);
    if (!refusal && strcmp(word, TL_WORD_READY) != 0)
        refusal = explain(word);
    if (!refusal)
        refusal = tl_pair_create(link->card, false, &link->pair, &ours);
    link->state = TL_LINK_PAIRING;
    if (refusal)
        tl_link_retire(link, refusal);
    else
        snprintf(line.text, sizeof line.text, TL_HEADER_PAIR ": %s", ours.text);
    return line;
}

void tl_link_accept(tl_link *link, const tl_answer *answer) {
    const char *name = strrchr(answer->pair, ' ');
    const char *refusal = name ? tl_pair_connect(link->pair, answer->pair) : explain(answer->rdma);
    link->name = name ? strtoull(name, NULL, 16) : 0;
    link->state = TL_LINK_READY;
    if (refusal)
        tl_link_retire(link, refusal);
}

static const char *prepare_place(tl_link *link, size_t number, tl_rdma_keys *keys) {
    if (number >= TL_MOST_PLACES)
        return "the queue is too deep for RDMA";
    tl_buffer **place = &link->places[number];
    if (!*place) {
        if (tl_buffer_allocate_host(TL_PLACE_SIZE, place, NULL) != TL_OK)
            return "out of memory";
        /* Before Linux 5.12, a fork could leave the device writing to the child's copy. */
        tl_sys_madvise((*place)->data, TL_PLACE_SIZE, MADV_DONTFORK);
    }
    return tl_buffer_add_region(*place, tl_card_domain(link->card), TL_RDMA_REMOTE_WRITE, keys);
}

tl_header_line tl_link_place(tl_link *link, size_t number) {
    tl_header_line line = {""};
    tl_rdma_keys keys;
    const char *refusal = prepare_place(link, number, &keys);
    if (refusal)
        tl_link_retire(link, refusal);
    else
        snprintf(line.text, sizeof line.text, TL_HEADER_PLACE ": %" PRIx64 " %" PRIxPTR " %" PRIx32,
                 link->name, (uintptr_t)link->places[number]->data, keys.remote);
    return line;
}

void tl_link_hear(tl_link *link, const tl_answer *answer) {
    if (answer->is_written)
        link->has_served = true;
    else if (!link->has_served || strcmp(answer->rdma, TL_WORD_NO_PAIR) != 0)
        tl_link_retire(link, explain(answer->rdma));
    else if (link->state == TL_LINK_READY)
        link->state = TL_LINK_STALE;
}

void tl_link_close(tl_link *link) {
    tl_pair_destroy(link->pair);
    for (size_t i = 0; i < TL_MOST_PLACES; i++)
        tl_buffer_release(link->places[i]);
    tl_card_close(link->card);
    *link = (tl_link){0};
}
