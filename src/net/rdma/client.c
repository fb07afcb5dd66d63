#include "net/rdma/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/rdma/protocol.h"
#include "os/system.h"

static const char *explain(const char *word) {
    if (strcmp(word, TL_WORD_NO_DEVICE) == 0)
        return "the server has no verbs device";
    if (strcmp(word, TL_WORD_NO_MEMORY) == 0)
        return "the server cannot register its memory; its ulimit -l may be too low";
    return strcmp(word, TL_WORD_FAILED) == 0 ? "the server's device cannot reach ours"
                                             : "the server did not keep the queue pair";
}

void tl_rdma_client_retire(tl_rdma_client *rdma_client, const char *refusal) {
    if (rdma_client->state != TL_RDMA_CLIENT_RETIRED)
        rdma_client->refusal = refusal;
    rdma_client->state = TL_RDMA_CLIENT_RETIRED;
}

tl_header_line tl_rdma_client_offer(tl_rdma_client *rdma_client, const char *word) {
    tl_header_line line = {""};
    tl_pair_address ours;
    const char *refusal = tl_rdma_device_open(&rdma_client->card);
    if (!refusal && strcmp(word, TL_WORD_READY) != 0)
        refusal = explain(word);
    if (!refusal)
        refusal = tl_pair_create(rdma_client->card, false, &rdma_client->pair, &ours);
    rdma_client->state = TL_RDMA_CLIENT_PAIRING;
    if (refusal)
        tl_rdma_client_retire(rdma_client, refusal);
    else
        snprintf(line.text, sizeof line.text, TL_HEADER_PAIR ": %s", ours.text);
    return line;
}

void tl_rdma_client_accept(tl_rdma_client *rdma_client, const tl_response *response) {
    const char *name = strrchr(response->pair, ' ');
    const char *refusal =
        name ? tl_pair_connect(rdma_client->pair, response->pair) : explain(response->rdma);
    rdma_client->name = name ? strtoull(name, NULL, 16) : 0;
    rdma_client->state = TL_RDMA_CLIENT_READY;
    if (refusal)
        tl_rdma_client_retire(rdma_client, refusal);
}

static const char *prepare_place(tl_rdma_client *rdma_client, size_t number, tl_rdma_keys *keys) {
    if (number >= TL_MOST_RDMA_BUFFERS)
        return "the queue is too deep for RDMA";
    tl_buffer **place = &rdma_client->places[number];
    if (!*place) {
        if (tl_buffer_allocate_host(TL_RDMA_BUFFER_SIZE, place, NULL) != TL_OK)
            return "out of memory";
        /* Before Linux 5.12, a fork could leave the device writing to the child's copy. */
        tl_sys_madvise((*place)->data, TL_RDMA_BUFFER_SIZE, MADV_DONTFORK);
    }
    return tl_buffer_add_region(*place, tl_rdma_device_domain(rdma_client->card),
                                TL_RDMA_REMOTE_WRITE, keys);
}

tl_header_line tl_rdma_client_place(tl_rdma_client *rdma_client, size_t number) {
    tl_header_line line = {""};
    tl_rdma_keys keys;
    const char *refusal = prepare_place(rdma_client, number, &keys);
    if (refusal)
        tl_rdma_client_retire(rdma_client, refusal);
    else
        snprintf(line.text, sizeof line.text, TL_HEADER_PLACE ": %" PRIx64 " %" PRIxPTR " %" PRIx32,
                 rdma_client->name, (uintptr_t)rdma_client->places[number]->data, keys.remote);
    return line;
}

void tl_rdma_client_hear(tl_rdma_client *rdma_client, const tl_response *response) {
    if (response->is_written)
        rdma_client->has_served = true;
    else if (!rdma_client->has_served || strcmp(response->rdma, TL_WORD_NO_PAIR) != 0)
        tl_rdma_client_retire(rdma_client, explain(response->rdma));
    else if (rdma_client->state == TL_RDMA_CLIENT_READY)
        rdma_client->state = TL_RDMA_CLIENT_STALE;
}

void tl_rdma_client_close(tl_rdma_client *rdma_client) {
    tl_pair_destroy(rdma_client->pair);
    for (size_t i = 0; i < TL_MOST_RDMA_BUFFERS; i++)
        tl_buffer_release(rdma_client->places[i]);
    tl_rdma_device_close(rdma_client->card);
    *rdma_client = (tl_rdma_client){0};
}
