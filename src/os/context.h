/* A context is a pool of idle resources, whose kinds it does not know, and a pool of freed pages.
 * Whoever would create a resource asks here first, and whoever would destroy one gives it here.
 * Unless it says otherwise, a function accepts a NULL context, which keeps nothing. */
#ifndef TL_OS_CONTEXT_H
#define TL_OS_CONTEXT_H

#include <tensorlift/context.h>

#include "os/page_pool.h"

typedef struct tl_resource tl_resource;

typedef struct tl_resource_kind {
    void (*destroy)(tl_resource *resource); /* Any thread may call it. */
} tl_resource_kind;

/* A kind's own struct has one of these. */
struct tl_resource {
    const tl_resource_kind *kind;
    const void *owner; /* What it works only for, such as a GPU. It may be NULL. */
    size_t capacity;   /* It serves whoever needs this much or less. */
    tl_resource *next; /* Its user may link it too. */
    uint64_t idle_since;
};

/* Returns the one that was given last, or NULL. */
tl_resource *tl_context_take(tl_context *context, const tl_resource_kind *kind, const void *owner,
                             size_t capacity);

/* Keeps it or destroys it. Of one kind, only the `most` that were given last are kept. */
void tl_context_give(tl_context *context, tl_resource *resource, size_t most);

/* Destroys the idle resources of an owner that is about to go. */
void tl_context_drop(tl_context *context, const void *owner);

/* Whether it keeps resources for later calls. */
bool tl_context_lasts(const tl_context *context);

/* Whether it was made before a fork, by the parent. This one does not accept NULL. */
bool tl_context_is_inherited(const tl_context *context);

/* As tl_usable_cpus(), whose many system calls it makes once a second at most. */
size_t tl_context_cpus(tl_context *context);

/* Returns a new reference, or NULL for a context that is of no use to this process. */
tl_context *tl_context_retain(tl_context *context);
void tl_context_unref(tl_context *context);

/* For one call: it keeps only pages, and has no thread. Returns NULL when memory runs out. */
tl_context *tl_context_for_pages(uint64_t pool_size);

/* These need a context. They are as tl_page_pool_take() and tl_page_pool_give(). */
unsigned char *tl_context_take_pages(tl_context *context, size_t size, bool *was_used);
void tl_context_give_pages(tl_context *context, tl_pages pages);

/* Whether pages of this size would stay in the pool when they are freed. */
bool tl_context_would_keep(const tl_context *context, uint64_t size);

/* Lets the pool keep `size` bytes more than its own size, in place of the `*lent` that this caller
 * allowed before. */
void tl_context_lend_room(tl_context *context, uint64_t *lent, uint64_t size);

#endif
