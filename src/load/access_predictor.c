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

static bool sort(tl_access_predictor *predictor) {
    static int (*const comparisons[TL_ORDERS])(const void *, const void *,
                                               void *) = {by_bytes, by_numbers, NULL};
    size_t count = predictor->model->tensor_count;
    uint32_t *room = count <= UINT32_MAX ? tl_allocate(count * 2 * TL_ORDERS, sizeof *room) : NULL;
    for (size_t i = 0; room && i < TL_ORDERS; i++) {
        tl_order order = {room + 2 * i * count, room + (2 * i + 1) * count};
        for (size_t position = 0; position < count; position++)
            order.tensors[position] = (uint32_t)position;
        if (comparisons[i])
            qsort_r(order.tensors, count, sizeof *room, comparisons[i], (void *)predictor->model);
        for (size_t rank = 0; rank < count; rank++)
            order.ranks[order.tensors[rank]] = (uint32_t)rank;
        predictor->orders[i] = order;
    }
    return room != NULL;
}

static int64_t step_in(const tl_access_predictor *predictor, size_t order, size_t position) {
    const uint32_t *ranks = predictor->orders[order].ranks;
    return (int64_t)ranks[position] - ranks[predictor->last];
}

void tl_access_predictor_record(tl_access_predictor *predictor, size_t position) {
    bool is_near = false;
    if (predictor->length > 0 && (predictor->orders[0].tensors || sort(predictor))) {
        int64_t step = step_in(predictor, predictor->current, position);
        /* Another order takes over only when this one fails, since they mostly agree. */
        for (size_t order = 0; llabs(step) > NEAR && order < TL_ORDERS; order++) {
            step = step_in(predictor, order, position);
            predictor->current = llabs(step) <= NEAR ? order : predictor->current;
        }
        is_near = llabs(step) <= NEAR;
        predictor->went_back = step < 0;
    }
    predictor->length = is_near ? predictor->length + 1 : 1;
    predictor->last = position;
}

size_t tl_access_predictor_ahead(const tl_access_predictor *predictor, size_t steps) {
    const tl_order *order = &predictor->orders[predictor->current];
    size_t rank = order->ranks[predictor->last] + steps;
    return rank < predictor->model->tensor_count ? order->tensors[rank] : TL_NO_POSITION;
}

void tl_access_predictor_free(tl_access_predictor *predictor) {
    free(predictor->orders[0].tensors);
}
