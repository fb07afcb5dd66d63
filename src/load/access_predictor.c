#include "load/access_predictor.h"

#include "base/heap.h"

enum {
    NEAR = 8 /* Threads that share one list overtake each other, and callers skip a few names. */
};

static tl_text name_of(const void *position, const void *model) {
    return ((const tl_model *)model)->tensors[*(const uint32_t *)position]->name;
}

static int by_bytes(const void *left, const void *right, void *model) {
    return tl_text_compare(name_of(left, model), name_of(right, model));
}

/* "layers.2" before "layers.10", as transformers has it. */
static int by_numbers(const void *left, const void *right, void *model) {
    return strverscmp(name_of(left, model).data, name_of(right, model).data);
}

static bool sort(tl_trail *trail) {
    static int (*const comparisons[TL_ORDERS])(const void *, const void *,
                                               void *) = {by_bytes, by_numbers, NULL};
    size_t count = trail->model->tensor_count;
    uint32_t *room = count <= UINT32_MAX ? tl_allocate(count * 2 * TL_ORDERS, sizeof *room) : NULL;
    for (size_t i = 0; room && i < TL_ORDERS; i++) {
        tl_order order = {room + 2 * i * count, room + (2 * i + 1) * count};
        for (size_t position = 0; position < count; position++)
            order.tensors[position] = (uint32_t)position;
        if (comparisons[i])
            qsort_r(order.tensors, count, sizeof *room, comparisons[i], (void *)trail->model);
        for (size_t rank = 0; rank < count; rank++)
            order.ranks[order.tensors[rank]] = (uint32_t)rank;
        trail->orders[i] = order;
    }
    return room != NULL;
}

static int64_t step_in(const tl_trail *trail, size_t order, size_t position) {
    const uint32_t *ranks = trail->orders[order].ranks;
    return (int64_t)ranks[position] - ranks[trail->last];
}

void tl_trail_extend(tl_trail *trail, size_t position) {
    bool is_near = false;
    if (trail->length > 0 && (trail->orders[0].tensors || sort(trail))) {
        int64_t step = step_in(trail, trail->current, position);
        /* Another order takes over only when this one fails, since they mostly agree. */
        for (size_t order = 0; llabs(step) > NEAR && order < TL_ORDERS; order++) {
            step = step_in(trail, order, position);
            trail->current = llabs(step) <= NEAR ? order : trail->current;
        }
        is_near = llabs(step) <= NEAR;
        trail->went_back = step < 0;
    }
    trail->length = is_near ? trail->length + 1 : 1;
    trail->last = position;
}

size_t tl_trail_ahead(const tl_trail *trail, size_t steps) {
    const tl_order *order = &trail->orders[trail->current];
    size_t rank = order->ranks[trail->last] + steps;
    return rank < trail->model->tensor_count ? order->tensors[rank] : TL_NO_POSITION;
}

void tl_trail_free(tl_trail *trail) {
    free(trail->orders[0].tensors);
}
