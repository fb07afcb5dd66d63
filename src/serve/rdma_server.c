#include "serve/rdma_server.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/heap.h"
#include "net/rdma/protocol.h"

#define BOUNCE_SIZE (2 * TL_MIB)

struct tl_rdma_peer {
    tl_rdma_peer *next;
    size_t visits;
    uint64_t name;        /* Random, so that one client cannot write through another's pair. */
    pthread_mutex_t lock; /* Held for each write. */
    tl_pair *pair;        /* NULL once one has failed. */
};

typedef struct destination {
    uint64_t name;
    uint64_t address;
    uint64_t key;
} destination;

void tl_rdma_server_open(tl_rdma_server *rdma_server, const tl_file_table *file_table,
                         tl_cancel_check cancel_check) {
    *rdma_server =
        (tl_rdma_server){.cancel_check = cancel_check, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_staging_init(&rdma_server->staging, BOUNCE_SIZE);
    rdma_server->refusal = tl_rdma_device_open(&rdma_server->card);
    rdma_server->word = rdma_server->refusal ? TL_WORD_NO_DEVICE : TL_WORD_READY;
    if (!rdma_server->card || !file_table->memory)
        return;
    rdma_server->refusal =
        tl_buffer_add_region(file_table->memory, tl_rdma_device_domain(rdma_server->card),
                             TL_RDMA_LOCAL_READ, &rdma_server->resident);
    rdma_server->word = rdma_server->refusal ? TL_WORD_NO_MEMORY : TL_WORD_READY;
}

void tl_rdma_server_close(tl_rdma_server *rdma_server, const tl_file_table *file_table) {
    if (!rdma_server->word)
        return;
    if (file_table->memory)
        tl_buffer_drop_regions(file_table->memory);
    tl_staging_free(&rdma_server->staging);
    tl_rdma_device_close(rdma_server->card);
    pthread_mutex_destroy(&rdma_server->lock);
}

static void destroy(tl_rdma_peer *rdma_peer) {
    tl_pair_destroy(rdma_peer->pair);
    pthread_mutex_destroy(&rdma_peer->lock);
    free(rdma_peer);
}

void tl_rdma_server_leave(tl_rdma_server *rdma_server, tl_rdma_binding *visit) {
    tl_rdma_peer *rdma_peer = visit->rdma_peer;
    if (!rdma_peer)
        return;
    visit->rdma_peer = NULL;
    pthread_mutex_lock(&rdma_server->lock);
    bool is_last = --rdma_peer->visits == 0;
    tl_rdma_peer **link = &rdma_server->rdma_peers;
    while (is_last && *link != rdma_peer)
        link = &(*link)->next;
    if (is_last)
        *link = rdma_peer->next;
    pthread_mutex_unlock(&rdma_server->lock);
    if (is_last)
        destroy(rdma_peer);
}

const char *tl_rdma_server_pair(tl_rdma_server *rdma_server, tl_rdma_binding *visit,
                                const char *offer, tl_pairing *answer) {
    tl_rdma_server_leave(rdma_server, visit);
    tl_rdma_peer *rdma_peer = tl_allocate(1, sizeof *rdma_peer);
    if (!rdma_peer)
        return TL_WORD_NO_MEMORY;
    *rdma_peer = (tl_rdma_peer){.visits = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_pair_address ours;
    bool exists = getrandom(&rdma_peer->name, sizeof rdma_peer->name, 0) > 0 &&
                  !tl_pair_create(rdma_server->card, true, &rdma_peer->pair, &ours);
    if (!exists || tl_pair_connect(rdma_peer->pair, offer)) {
        destroy(rdma_peer);
        return exists ? TL_WORD_FAILED : TL_WORD_NO_MEMORY;
    }
    snprintf(answer->text, sizeof answer->text, "%s %" PRIx64, ours.text, rdma_peer->name);
    pthread_mutex_lock(&rdma_server->lock);
    rdma_peer->next = rdma_server->rdma_peers;
    rdma_server->rdma_peers = visit->rdma_peer = rdma_peer;
    pthread_mutex_unlock(&rdma_server->lock);
    return TL_WORD_READY;
}

static bool meet(tl_rdma_server *rdma_server, tl_rdma_binding *visit, uint64_t name) {
    if (visit->rdma_peer && visit->rdma_peer->name == name)
        return true;
    tl_rdma_server_leave(rdma_server, visit);
    pthread_mutex_lock(&rdma_server->lock);
    tl_rdma_peer *found = rdma_server->rdma_peers;
    while (found && found->name != name)
        found = found->next;
    if (found)
        found->visits++;
    pthread_mutex_unlock(&rdma_server->lock);
    visit->rdma_peer = found;
    return found != NULL;
}

static const char *deliver(tl_rdma_peer *rdma_peer, const void *bytes, size_t size, uint32_t key,
                           destination to) {
    pthread_mutex_lock(&rdma_peer->lock);
    if (rdma_peer->pair &&
        tl_pair_write(rdma_peer->pair, bytes, size, key, to.address, (uint32_t)to.key)) {
        tl_pair_destroy(rdma_peer->pair);
        rdma_peer->pair = NULL;
    }
    bool works = rdma_peer->pair != NULL;
    pthread_mutex_unlock(&rdma_peer->lock);
    return works ? NULL : TL_WORD_FAILED;
}

static const char *relay(tl_rdma_server *rdma_server, tl_rdma_peer *rdma_peer,
                         const tl_shard *shard, tl_range range, destination to) {
    tl_buffer *bounce = NULL;
    tl_rdma_keys keys;
    if (tl_staging_take(&rdma_server->staging, BOUNCE_SIZE, true, &bounce, NULL) != TL_OK)
        return TL_WORD_NO_MEMORY;
    const char *trouble = NULL;
    if (tl_buffer_add_region(bounce, tl_rdma_device_domain(rdma_server->card), TL_RDMA_LOCAL_READ,
                             &keys))
        trouble = TL_WORD_NO_MEMORY;
    for (uint64_t done = 0; !trouble && done < range.size; done += BOUNCE_SIZE) {
        size_t size = tl_min(range.size - done, BOUNCE_SIZE);
        uint64_t at = range.first + done;
        tl_status status = shard->object
                               ? tl_object_read(shard->object, bounce->data, size, at,
                                                rdma_server->cancel_check, NULL)
                               : tl_shard_read_at(shard, bounce->data, size, at, NULL, NULL);
        trouble = status == TL_OK ? deliver(rdma_peer, bounce->data, size, keys.local, to)
                                  : TL_WORD_FAILED;
        to.address += size;
    }
    tl_staging_give_back(&rdma_server->staging, bounce);
    return trouble;
}

static bool read_destination(const char *text, destination *to) {
    uint64_t *fields[] = {&to->name, &to->address, &to->key};
    for (size_t i = 0; i < TL_COUNT_OF(fields); i++) {
        size_t digits = strspn(text, "0123456789abcdef");
        if (digits == 0 || digits > 16 || text[digits] != (i < 2 ? ' ' : '\0'))
            return false;
        *fields[i] = strtoull(text, NULL, 16);
        text += digits + 1;
    }
    return to->key <= UINT32_MAX;
}

const char *tl_rdma_server_write(tl_rdma_server *rdma_server, tl_rdma_binding *visit,
                                 const char *place, const tl_served_file *served_file,
                                 tl_range range) {
    destination to;
    if (!read_destination(place, &to) || !served_file->shard || range.size > TL_MOST_WRITTEN)
        return TL_WORD_FAILED;
    if (!meet(rdma_server, visit, to.name))
        return TL_WORD_NO_PAIR;
    const char *trouble = served_file->bytes
                              ? deliver(visit->rdma_peer, served_file->bytes + range.first,
                                        range.size, rdma_server->resident.local, to)
                              : relay(rdma_server, visit->rdma_peer, served_file->shard, range, to);
    return trouble ? trouble : TL_WORD_READY;
}
