#include "serve/rdma_server.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/heap.h"
#include "memory/region.h"

#define BOUNCE_SIZE (2 * TL_MIB)

struct tl_served_pair {
    tl_served_pair *next;
    size_t references;
    uint64_t id;          /* Random, so that one client cannot write through another's pair. */
    pthread_mutex_t lock; /* Held for each write. */
    tl_pair *pair;        /* NULL once one has failed. */
};

typedef struct client_buffer {
    uint64_t id;
    uint64_t address;
    uint64_t key;
} client_buffer;

void tl_rdma_server_open(tl_rdma_server *server, const tl_file_table *table,
                         tl_canceller *canceller) {
    *server = (tl_rdma_server){.canceller = canceller, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_staging_init(&server->staging, NULL, BOUNCE_SIZE);
    server->refusal = tl_rdma_device_open(&server->device);
    server->status = server->refusal ? TL_RDMA_NO_DEVICE : TL_RDMA_READY;
    if (!server->device || !table->memory)
        return;
    server->refusal = tl_buffer_add_region(table->memory, tl_rdma_device_domain(server->device),
                                           TL_RDMA_LOCAL_READ, &server->resident);
    server->status = server->refusal ? TL_RDMA_NO_MEMORY : TL_RDMA_READY;
}

void tl_rdma_server_close(tl_rdma_server *server, const tl_file_table *table) {
    if (!server->status)
        return;
    if (table->memory)
        tl_buffer_drop_regions(table->memory);
    tl_staging_free(&server->staging);
    tl_rdma_device_close(server->device);
    pthread_mutex_destroy(&server->lock);
}

static void destroy(tl_served_pair *served) {
    tl_pair_destroy(served->pair);
    pthread_mutex_destroy(&served->lock);
    free(served);
}

void tl_rdma_server_unbind(tl_rdma_server *server, tl_served_pair **binding) {
    tl_served_pair *served = *binding;
    if (!served)
        return;
    *binding = NULL;
    pthread_mutex_lock(&server->lock);
    bool is_last = --served->references == 0;
    tl_served_pair **link = &server->pairs;
    while (is_last && *link != served)
        link = &(*link)->next;
    if (is_last)
        *link = served->next;
    pthread_mutex_unlock(&server->lock);
    if (is_last)
        destroy(served);
}

const char *tl_rdma_server_connect(tl_rdma_server *server, tl_served_pair **binding,
                                   const char *offer, tl_header_text *answer) {
    tl_rdma_server_unbind(server, binding);
    tl_served_pair *served = tl_allocate(1, sizeof *served);
    if (!served)
        return TL_RDMA_NO_MEMORY;
    *served = (tl_served_pair){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_pair_address ours;
    bool exists = getrandom(&served->id, sizeof served->id, 0) > 0 &&
                  !tl_pair_create(server->device, true, &served->pair, &ours);
    if (!exists || tl_pair_connect(served->pair, offer)) {
        destroy(served);
        return exists ? TL_RDMA_FAILED : TL_RDMA_NO_MEMORY;
    }
    snprintf(answer->text, sizeof answer->text, "%s %" PRIx64, ours.text, served->id);
    pthread_mutex_lock(&server->lock);
    served->next = server->pairs;
    server->pairs = *binding = served;
    pthread_mutex_unlock(&server->lock);
    return TL_RDMA_READY;
}

static bool bind_pair(tl_rdma_server *server, tl_served_pair **binding, uint64_t id) {
    if (*binding && (*binding)->id == id)
        return true;
    tl_rdma_server_unbind(server, binding);
    pthread_mutex_lock(&server->lock);
    tl_served_pair *found = server->pairs;
    while (found && found->id != id)
        found = found->next;
    if (found)
        found->references++;
    pthread_mutex_unlock(&server->lock);
    *binding = found;
    return found != NULL;
}

static const char *write_to_client(tl_served_pair *served, const void *bytes, size_t size,
                                   uint32_t key, client_buffer to) {
    pthread_mutex_lock(&served->lock);
    if (served->pair &&
        tl_pair_write(served->pair, bytes, size, key, to.address, (uint32_t)to.key)) {
        tl_pair_destroy(served->pair);
        served->pair = NULL;
    }
    bool works = served->pair != NULL;
    pthread_mutex_unlock(&served->lock);
    return works ? NULL : TL_RDMA_FAILED;
}

static const char *relay(tl_rdma_server *server, tl_served_pair *served, const tl_shard *shard,
                         tl_range range, client_buffer to) {
    tl_buffer *bounce = NULL;
    tl_rdma_keys keys;
    if (tl_staging_take(&server->staging, BOUNCE_SIZE, true, &bounce, NULL) != TL_OK)
        return TL_RDMA_NO_MEMORY;
    const char *failure = NULL;
    if (tl_buffer_add_region(bounce, tl_rdma_device_domain(server->device), TL_RDMA_LOCAL_READ,
                             &keys))
        failure = TL_RDMA_NO_MEMORY;
    for (uint64_t done = 0; !failure && done < range.size; done += BOUNCE_SIZE) {
        size_t size = tl_min(range.size - done, BOUNCE_SIZE);
        tl_status result = tl_source_read(shard->source, bounce->data, size, range.first + done,
                                          tl_cancel_check_of(server->canceller), NULL);
        failure = result == TL_OK ? write_to_client(served, bounce->data, size, keys.local, to)
                                  : TL_RDMA_FAILED;
        to.address += size;
    }
    tl_staging_give_back(&server->staging, bounce);
    return failure;
}

static bool parse_buffer_header(const char *text, client_buffer *to) {
    uint64_t *fields[] = {&to->id, &to->address, &to->key};
    for (size_t i = 0; i < TL_COUNT_OF(fields); i++) {
        size_t digits = strspn(text, "0123456789abcdef");
        if (digits == 0 || digits > 16 || text[digits] != (i < 2 ? ' ' : '\0'))
            return false;
        *fields[i] = strtoull(text, NULL, 16);
        text += digits + 1;
    }
    return to->key <= UINT32_MAX;
}

const char *tl_rdma_server_write(tl_rdma_server *server, tl_served_pair **binding,
                                 const char *buffer_header, const tl_served_file *file,
                                 tl_range range) {
    client_buffer to;
    if (!parse_buffer_header(buffer_header, &to) || !file->shard || range.size > TL_MOST_WRITTEN)
        return TL_RDMA_FAILED;
    if (!bind_pair(server, binding, to.id))
        return TL_RDMA_NO_PAIR;
    const char *failure = file->bytes ? write_to_client(*binding, file->bytes + range.first,
                                                        range.size, server->resident.local, to)
                                      : relay(server, *binding, file->shard, range, to);
    return failure ? failure : TL_RDMA_READY;
}
