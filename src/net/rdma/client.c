#include "net/rdma/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "memory/region.h"
#include "os/system.h"

static const char *explain(const char *status) {
    if (strcmp(status, TL_RDMA_NO_DEVICE) == 0)
        return "the server has no verbs device";
    if (strcmp(status, TL_RDMA_NO_MEMORY) == 0)
        return "the server cannot register its memory; its ulimit -l may be too low";
    return strcmp(status, TL_RDMA_FAILED) == 0 ? "the server's device cannot reach ours"
                                               : "the server did not keep the queue pair";
}

void tl_rdma_client_disable(tl_rdma_client *client, const char *refusal) {
    if (client->state != TL_RDMA_CLIENT_DISABLED)
        client->refusal = refusal;
    client->state = TL_RDMA_CLIENT_DISABLED;
}

tl_header_text tl_rdma_client_offer(tl_rdma_client *client, const char *status) {
    tl_header_text line = {""};
    tl_pair_address ours;
    const char *refusal = tl_rdma_device_open(&client->device);
    if (!refusal && strcmp(status, TL_RDMA_READY) != 0)
        refusal = explain(status);
    if (!refusal)
        refusal = tl_pair_create(client->device, false, &client->pair, &ours);
    client->state = TL_RDMA_CLIENT_PAIRING;
    if (refusal)
        tl_rdma_client_disable(client, refusal);
    else
        snprintf(line.text, sizeof line.text, TL_HEADER_PAIR ": %s", ours.text);
    return line;
}

void tl_rdma_client_accept(tl_rdma_client *client, const char *pair, const char *status) {
    const char *id = strrchr(pair, ' ');
    const char *refusal = id ? tl_pair_connect(client->pair, pair) : explain(status);
    client->pair_id = id ? strtoull(id, NULL, 16) : 0;
    client->state = TL_RDMA_CLIENT_READY;
    if (refusal)
        tl_rdma_client_disable(client, refusal);
}

static const char *prepare_buffer(tl_rdma_client *client, size_t number, tl_rdma_keys *keys) {
    if (number >= TL_MOST_RDMA_BUFFERS)
        return "the queue is too deep for RDMA";
    tl_buffer **buffer = &client->buffers[number];
    if (!*buffer) {
        if (tl_buffer_allocate_host(TL_RDMA_BUFFER_SIZE, buffer, NULL) != TL_OK)
            return "out of memory";
        /* Before Linux 5.12, a fork could leave the device writing to the child's copy. */
        tl_sys_madvise((*buffer)->data, TL_RDMA_BUFFER_SIZE, MADV_DONTFORK);
    }
    return tl_buffer_add_region(*buffer, tl_rdma_device_domain(client->device),
                                TL_RDMA_REMOTE_WRITE, keys);
}

tl_header_text tl_rdma_client_name_buffer(tl_rdma_client *client, size_t number) {
    tl_header_text line = {""};
    tl_rdma_keys keys;
    const char *refusal = prepare_buffer(client, number, &keys);
    if (refusal)
        tl_rdma_client_disable(client, refusal);
    else
        snprintf(line.text, sizeof line.text,
                 TL_HEADER_BUFFER ": %" PRIx64 " %" PRIxPTR " %" PRIx32, client->pair_id,
                 (uintptr_t)client->buffers[number]->data, keys.remote);
    return line;
}

void tl_rdma_client_finish_write(tl_rdma_client *client, bool is_written, const char *status) {
    if (is_written)
        client->has_received = true;
    else if (!client->has_received || strcmp(status, TL_RDMA_NO_PAIR) != 0)
        tl_rdma_client_disable(client, explain(status));
    else if (client->state == TL_RDMA_CLIENT_READY)
        client->state = TL_RDMA_CLIENT_STALE;
}

void tl_rdma_client_close(tl_rdma_client *client) {
    tl_pair_destroy(client->pair);
    for (size_t i = 0; i < TL_MOST_RDMA_BUFFERS; i++)
        tl_buffer_release(client->buffers[i]);
    tl_rdma_device_close(client->device);
    *client = (tl_rdma_client){0};
}
