/* While a context keeps anything, it has one more thread, the timer, which gives back what has been
 * idle for too long and then ends. */
#include "os/context.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "os/condition.h"
#include "os/machine.h"

#define DEFAULT_POOL_SIZE (64 * TL_MIB)
#define DEFAULT_IDLE_TIME (2 * TL_SECOND)
#define MILLISECOND (TL_SECOND / 1000)

typedef enum timer_state {
    NO_TIMER,
    TIMER_RUNS,
    TIMER_ENDED, /* It is still to be joined. */
} timer_state;

struct tl_context {
    atomic_size_t references;
    pid_t process;      /* A forked child has neither the threads nor the lock's holder. */
    uint64_t idle_time; /* 0 in one that keeps only pages. */
    atomic_bool is_closed;
    atomic_size_t cpus;
    _Atomic uint64_t counted_at;
    _Atomic uint64_t pool_size;
    atomic_bool fits_pool; /* The size has yet to be held against the memory that is left. */

    pthread_mutex_t lock; /* Guards all below. */
    tl_resource *idle;    /* The latest is first. */
    tl_page_pool pages;
    uint64_t pages_used_at;
    uint64_t lent_room;
    uint64_t kept_at; /* The timer outlasts this, or a quick series of calls would restart it. */
    timer_state timer_state;
    pthread_t timer;
    pthread_cond_t wakes_timer;
};

bool tl_context_is_inherited(const tl_context *context) {
    return context->process != tl_sys_process();
}

static bool is_usable(const tl_context *context) {
    return context && !context->is_closed && !tl_context_is_inherited(context);
}

bool tl_context_lasts(const tl_context *context) {
    return context && context->idle_time > 0 && is_usable(context);
}

static void destroy_all(tl_resource *first) {
    for (tl_resource *next = NULL; first; first = next) {
        next = first->next;
        first->kind->destroy(first);
    }
}

static bool has_pages(const tl_context *context) {
    return context->pages.count > 0 || context->pages.fresh.size > 0;
}

/* Gives back what has been idle since `time`, and returns since when the oldest of the rest is. It
 * lets go of the lock meanwhile, since a resource may take long to go. */
static uint64_t expire(tl_context *context, uint64_t time) {
    if (context->pages_used_at <= time)
        tl_page_pool_shrink(&context->pages, 0);
    uint64_t oldest = tl_sys_now();
    tl_resource **link = &context->idle;
    for (; *link && (*link)->idle_since > time; link = &(*link)->next)
        oldest = (*link)->idle_since;
    oldest = has_pages(context) ? tl_min(oldest, context->pages_used_at) : oldest;
    tl_resource *expired = *link;
    *link = NULL;
    pthread_mutex_unlock(&context->lock);
    destroy_all(expired);
    pthread_mutex_lock(&context->lock);
    return oldest;
}

static bool is_timer(const tl_context *context) {
    return context->timer_state == TIMER_RUNS && pthread_equal(context->timer, pthread_self());
}

static void *run_timer(void *argument) {
    tl_context *context = argument;
    pthread_mutex_lock(&context->lock);
    while (is_timer(context)) {
        uint64_t now = tl_sys_now();
        uint64_t oldest = expire(context, now - tl_min(now, context->idle_time));
        uint64_t due = tl_min(oldest, context->kept_at) + context->idle_time;
        if (is_timer(context) && !context->idle && !has_pages(context) && due <= now)
            context->timer_state = TIMER_ENDED;
        if (is_timer(context))
            tl_condition_wait_until(&context->wakes_timer, &context->lock, due);
    }
    pthread_mutex_unlock(&context->lock);
    return NULL;
}

/* Returns whether something may be kept now. The lock is held. */
static bool may_keep(tl_context *context) {
    if (context->is_closed || context->idle_time == 0)
        return !context->is_closed;
    context->kept_at = tl_sys_now();
    if (context->timer_state == TIMER_ENDED)
        pthread_join(context->timer, NULL);
    if (context->timer_state != TIMER_RUNS)
        context->timer_state =
            tl_sys_start_thread(&context->timer, run_timer, context) == 0 ? TIMER_RUNS : NO_TIMER;
    return context->timer_state == TIMER_RUNS;
}

tl_resource *tl_context_take(tl_context *context, const tl_resource_kind *kind, const void *owner,
                             size_t capacity) {
    if (!tl_context_lasts(context))
        return NULL;
    pthread_mutex_lock(&context->lock);
    tl_resource **link = &context->idle;
    while (*link &&
           ((*link)->kind != kind || (*link)->owner != owner || (*link)->capacity < capacity))
        link = &(*link)->next;
    tl_resource *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&context->lock);
    return found;
}

/* Returns the oldest of the kind if that has to make way. The lock is held. */
static tl_resource *add_idle(tl_context *context, tl_resource *resource, size_t most) {
    resource->idle_since = context->kept_at;
    resource->next = context->idle;
    context->idle = resource;
    size_t count = 0;
    for (tl_resource **link = &context->idle; *link; link = &(*link)->next) {
        tl_resource *other = *link;
        if (other->kind == resource->kind && ++count > most) {
            *link = other->next;
            return other;
        }
    }
    return NULL;
}

void tl_context_give(tl_context *context, tl_resource *resource, size_t most) {
    if (tl_context_lasts(context)) {
        pthread_mutex_lock(&context->lock);
        if (may_keep(context))
            resource = add_idle(context, resource, most);
        pthread_mutex_unlock(&context->lock);
    }
    if (resource)
        resource->kind->destroy(resource);
}

void tl_context_drop(tl_context *context, const void *owner) {
    if (!tl_context_lasts(context))
        return;
    tl_resource *dropped = NULL;
    pthread_mutex_lock(&context->lock);
    for (tl_resource **link = &context->idle, *resource = NULL; (resource = *link);) {
        if (resource->owner != owner) {
            link = &resource->next;
            continue;
        }
        *link = resource->next;
        resource->next = dropped;
        dropped = resource;
    }
    pthread_mutex_unlock(&context->lock);
    destroy_all(dropped);
}

size_t tl_context_cpus(tl_context *context) {
    if (!context)
        return tl_usable_cpus();
    if (context->cpus == 0 || tl_sys_now() - context->counted_at > TL_SECOND) {
        context->cpus = tl_usable_cpus();
        context->counted_at = tl_sys_now();
    }
    return context->cpus;
}

/* It lets go of the lock. */
static void bound_pages(tl_context *context) {
    tl_page_pool_shrink(&context->pages,
                        may_keep(context) ? context->pool_size + context->lent_room : 0);
    context->pages_used_at = context->kept_at;
    pthread_mutex_unlock(&context->lock);
}

unsigned char *tl_context_take_pages(tl_context *context, size_t size, bool *was_used) {
    if (atomic_exchange(&context->fits_pool, false))
        context->pool_size = tl_fit_memory(context->pool_size);
    pthread_mutex_lock(&context->lock);
    unsigned char *data = tl_page_pool_take(&context->pages, size, was_used);
    bound_pages(context);
    return data;
}

/* Their last owner may have made them read-only, or kept them from its children. */
static bool reset_pages(tl_pages pages) {
    return tl_sys_make_writable(pages.data, pages.size) == 0 &&
           tl_sys_madvise(pages.data, pages.size, MADV_DOFORK) == 0;
}

void tl_context_give_pages(tl_context *context, tl_pages pages) {
    if (!is_usable(context) || !reset_pages(pages)) {
        tl_sys_munmap(pages.data, pages.size);
        return;
    }
    pthread_mutex_lock(&context->lock);
    tl_page_pool_give(&context->pages, pages);
    bound_pages(context);
}

bool tl_context_would_keep(const tl_context *context, uint64_t size) {
    return context && size <= context->pool_size;
}

void tl_context_lend_room(tl_context *context, uint64_t *lent, uint64_t size) {
    if (!context || size == *lent)
        return;
    pthread_mutex_lock(&context->lock);
    context->lent_room += size - *lent;
    *lent = size;
    tl_page_pool_shrink(&context->pages, context->pool_size + context->lent_room);
    pthread_mutex_unlock(&context->lock);
}

tl_context *tl_context_retain(tl_context *context) {
    if (!is_usable(context))
        return NULL;
    context->references++;
    return context;
}

void tl_context_unref(tl_context *context) {
    if (context && --context->references == 0)
        free(context);
}

tl_context *tl_context_for_pages(uint64_t pool_size) {
    tl_context *context = tl_allocate(1, sizeof *context);
    if (!context)
        return NULL;
    *context = (tl_context){.references = 1,
                            .process = tl_sys_process(),
                            .pool_size = pool_size,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    tl_condition_init(&context->wakes_timer);
    return context;
}

tl_status tl_context_open(const tl_context_options *given, tl_context **result, tl_error *error) {
    if (!result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_context_open needs an output");
    *result = NULL;
    tl_context_options options;
    tl_status status =
        tl_options_copy(&options, sizeof options, given, "tl_context_options", error);
    if (status != TL_OK)
        return status;
    tl_context *context = tl_context_for_pages(
        options.pool_size ? tl_min(options.pool_size, INT64_MAX / 2) : DEFAULT_POOL_SIZE);
    if (!context)
        return tl_fail_memory(error);
    context->fits_pool = options.pool_size == 0;
    context->idle_time = options.idle_ms
                             ? tl_min(options.idle_ms, INT64_MAX / MILLISECOND) * MILLISECOND
                             : DEFAULT_IDLE_TIME;
    *result = context;
    return TL_OK;
}

void tl_context_trim(tl_context *context) {
    if (!context || tl_context_is_inherited(context))
        return;
    pthread_mutex_lock(&context->lock);
    bool has_timer = context->timer_state != NO_TIMER;
    pthread_t timer = context->timer;
    context->timer_state = NO_TIMER;
    pthread_cond_broadcast(&context->wakes_timer);
    expire(context, UINT64_MAX);
    pthread_mutex_unlock(&context->lock);
    if (has_timer)
        pthread_join(timer, NULL);
}

void tl_context_close(tl_context *context) {
    if (context)
        context->is_closed = true;
    tl_context_trim(context);
    tl_context_unref(context);
}
