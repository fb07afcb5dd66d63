#include "serve/rdma_server.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/heap.h"
#include "net/protocol.h"

#define BOUNCE_SIZE (2 * TL_MIB)

struct tl_customer {
    tl_customer *next;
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

void tl_courier_open(tl_courier *courier, const tl_shelf *shelf, tl_watch watch) {
    *courier = (tl_courier){.watch = watch, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_staging_init(&courier->staging, BOUNCE_SIZE);
    courier->refusal = tl_card_open(&courier->card);
    courier->word = courier->refusal ? TL_WORD_NO_DEVICE : TL_WORD_READY;
    if (!courier->card || !shelf->memory)
        return;
    courier->refusal = tl_buffer_add_region(shelf->memory, tl_card_domain(courier->card),
                                            TL_RDMA_LOCAL_READ, &courier->resident);
    courier->word = courier->refusal ? TL_WORD_NO_MEMORY : TL_WORD_READY;
}

void tl_courier_close(tl_courier *courier, const tl_shelf *shelf) {
    if (!courier->word)
        return;
    if (shelf->memory)
        tl_buffer_drop_regions(shelf->memory);
    tl_staging_free(&courier->staging);
    tl_card_close(courier->card);
    pthread_mutex_destroy(&courier->lock);
}

static void destroy(tl_customer *customer) {
    tl_pair_destroy(customer->pair);
    pthread_mutex_destroy(&customer->lock);
    free(customer);
}

void tl_courier_leave(tl_courier *courier, tl_visit *visit) {
    tl_customer *customer = visit->customer;
    if (!customer)
        return;
    visit->customer = NULL;
    pthread_mutex_lock(&courier->lock);
    bool is_last = --customer->visits == 0;
    tl_customer **link = &courier->customers;
    while (is_last && *link != customer)
        link = &(*link)->next;
    if (is_last)
        *link = customer->next;
    pthread_mutex_unlock(&courier->lock);
    if (is_last)
        destroy(customer);
}

const char *tl_courier_pair(tl_courier *courier, tl_visit *visit, const char *offer,
                            tl_pairing *answer) {
    tl_courier_leave(courier, visit);
    tl_customer *customer = tl_allocate(1, sizeof *customer);
    if (!customer)
        return TL_WORD_NO_MEMORY;
    *customer = (tl_customer){.visits = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_endpoint ours;
    bool exists = getrandom(&customer->name, sizeof customer->name, 0) > 0 &&
                  !tl_pair_create(courier->card, true, &customer->pair, &ours);
    if (!exists || tl_pair_connect(customer->pair, offer)) {
        destroy(customer);
        return exists ? TL_WORD_FAILED : TL_WORD_NO_MEMORY;
    }
    snprintf(answer->text, sizeof answer->text, "%s %" PRIx64, ours.text, customer->name);
    pthread_mutex_lock(&courier->lock);
    customer->next = courier->customers;
    courier->customers = visit->customer = customer;
    pthread_mutex_unlock(&courier->lock);
    return TL_WORD_READY;
}

static bool meet(tl_courier *courier, tl_visit *visit, uint64_t name) {
    if (visit->customer && visit->customer->name == name)
        return true;
    tl_courier_leave(courier, visit);
    pthread_mutex_lock(&courier->lock);
    tl_customer *found = courier->customers;
    while (found && found->name != name)
        found = found->next;
    if (found)
        found->visits++;
    pthread_mutex_unlock(&courier->lock);
    visit->customer = found;
    return found != NULL;
}

static const char *deliver(tl_customer *customer, const void *bytes, size_t size, uint32_t key,
                           destination to) {
    pthread_mutex_lock(&customer->lock);
    if (customer->pair &&
        tl_pair_write(customer->pair, bytes, size, key, to.address, (uint32_t)to.key)) {
        tl_pair_destroy(customer->pair);
        customer->pair = NULL;
    }
    bool works = customer->pair != NULL;
    pthread_mutex_unlock(&customer->lock);
    return works ? NULL : TL_WORD_FAILED;
}

static const char *relay(tl_courier *courier, tl_customer *customer, const tl_shard *shard,
                         tl_range range, destination to) {
    tl_buffer *bounce = NULL;
    tl_rdma_keys keys;
    if (tl_staging_take(&courier->staging, BOUNCE_SIZE, true, &bounce, NULL) != TL_OK)
        return TL_WORD_NO_MEMORY;
    const char *trouble = NULL;
    if (tl_buffer_add_region(bounce, tl_card_domain(courier->card), TL_RDMA_LOCAL_READ, &keys))
        trouble = TL_WORD_NO_MEMORY;
    for (uint64_t done = 0; !trouble && done < range.size; done += BOUNCE_SIZE) {
        size_t size = tl_min(range.size - done, BOUNCE_SIZE);
        uint64_t at = range.first + done;
        tl_status status =
            shard->object
                ? tl_object_read(shard->object, bounce->data, size, at, courier->watch, NULL)
                : tl_shard_read_at(shard, bounce->data, size, at, NULL, NULL);
        trouble = status == TL_OK ? deliver(customer, bounce->data, size, keys.local, to)
                                  : TL_WORD_FAILED;
        to.address += size;
    }
    tl_staging_give_back(&courier->staging, bounce);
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

const char *tl_courier_write(tl_courier *courier, tl_visit *visit, const char *place,
                             const tl_ware *ware, tl_range range) {
    destination to;
    if (!read_destination(place, &to) || !ware->shard || range.size > TL_MOST_WRITTEN)
        return TL_WORD_FAILED;
    if (!meet(courier, visit, to.name))
        return TL_WORD_NO_PAIR;
    const char *trouble = ware->bytes ? deliver(visit->customer, ware->bytes + range.first,
                                                range.size, courier->resident.local, to)
                                      : relay(courier, visit->customer, ware->shard, range, to);
    return trouble ? trouble : TL_WORD_READY;
}
