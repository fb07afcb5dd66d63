#include "format/torch/rebuild.h"

#include "base/arithmetic.h"

#define MALFORMED "the call that makes it is malformed"

enum {
    MOST_WRAPPERS = 8
};

/* ("storage", type, key, device, count), and in the legacy format None or (key, offset, count). */
bool tl_rebuild_storage(const tl_pickle *pickle, tl_pickle_id id, tl_torch_storage *storage) {
    tl_pickle_id fields = tl_pickle_child(pickle, id, 0);
    if (tl_pickle_kind_of(pickle, id) != TL_PICKLE_PERSISTENT ||
        !tl_pickle_is_text(pickle, tl_pickle_child(pickle, fields, 0), "storage"))
        return false;
    *storage =
        (tl_torch_storage){tl_pickle_text(pickle, tl_pickle_child(pickle, fields, 2)),
                           .type = tl_look_up_global(pickle, tl_pickle_child(pickle, fields, 1))};
    uint64_t count = 0;
    uint64_t element = storage->type->size;
    if (storage->type->role != TL_GLOBAL_STORAGE || storage->key.size > TL_LONGEST_STORAGE_KEY ||
        !tl_pickle_unsigned(pickle, tl_pickle_child(pickle, fields, 4), &count) ||
        !tl_multiply(count, element, &storage->size))
        return false;
    tl_pickle_id view = tl_pickle_child(pickle, fields, 5);
    uint64_t first = 0;
    uint64_t taken = count;
    if (view && !(tl_pickle_unsigned(pickle, tl_pickle_child(pickle, view, 1), &first) &&
                  tl_pickle_unsigned(pickle, tl_pickle_child(pickle, view, 2), &taken)))
        return false;
    storage->view_offset = first * element;
    storage->view_size = taken * element;
    return first <= count && taken <= count - first;
}

bool tl_is_torch_tensor(const tl_pickle *pickle, tl_pickle_id id) {
    if (tl_pickle_kind_of(pickle, id) != TL_PICKLE_PERSISTENT)
        return tl_callable_of(pickle, id)->role >= TL_GLOBAL_TENSOR;
    tl_pickle_id fields = tl_pickle_child(pickle, id, 0);
    return tl_pickle_is_text(pickle, tl_pickle_child(pickle, fields, 0), "storage");
}

tl_pickle_id tl_attributes_of(const tl_pickle *pickle, tl_pickle_id id) {
    tl_global_role role = tl_callable_of(pickle, id)->role;
    return role == TL_GLOBAL_SUBCLASS || role == TL_GLOBAL_PARAMETER
               ? tl_pickle_child(pickle, tl_pickle_part(pickle, id, TL_OBJECT_ARGUMENTS), 3)
               : 0;
}

static tl_pickle_id sequence_of(const tl_pickle *pickle, tl_pickle_id id) {
    return tl_pickle_is_text(pickle, tl_pickle_part(pickle, id, TL_OBJECT_CALLABLE), "torch.Size")
               ? tl_pickle_child(pickle, tl_pickle_part(pickle, id, TL_OBJECT_ARGUMENTS), 0)
               : id;
}

bool tl_rebuild_size(const tl_pickle *pickle, tl_pickle_id id, uint64_t *numbers, size_t *count) {
    id = sequence_of(pickle, id);
    *count = tl_pickle_count(pickle, id);
    bool is_sound = tl_pickle_is_sequence(pickle, id) && *count <= TL_MOST_TILE_RANK;
    for (size_t i = 0; is_sound && i < *count; i++)
        is_sound = tl_pickle_unsigned(pickle, tl_pickle_child(pickle, id, i), &numbers[i]);
    return is_sound;
}

static const char *refuse(tl_torch_tensor *tensor, const char *refusal) {
    tensor->refusal = refusal;
    return NULL;
}

static bool is_row_major(const tl_torch_tensor *tensor) {
    for (uint64_t i = tensor->rank, stride = 1; i-- > 0; stride *= tensor->shape[i]) {
        if (tensor->size > 0 && tensor->shape[i] > 1 && tensor->strides[i] != stride)
            return false;
    }
    return true;
}

/* PyTorch counts pairs where safetensors counts single values. */
static const char *unpair(tl_torch_tensor *tensor) {
    if (tensor->rank == 0 || !is_row_major(tensor))
        return refuse(tensor, "its FP4 values are not in row-major order");
    tensor->shape[tensor->rank - 1] *= 2;
    for (uint64_t i = tensor->rank, stride = 1; i-- > 0; stride *= tensor->shape[i])
        tensor->strides[i] = stride;
    return NULL;
}

/* `first` counts elements of this size. A stride that is never taken becomes 0. */
static const char *measure(tl_torch_tensor *tensor, uint64_t first, uint64_t element) {
    uint64_t last = first;
    bool fits = true;
    tensor->size = element;
    for (size_t i = 0; i < tensor->rank; i++) {
        uint64_t distance = 0;
        if (!tl_multiply(tensor->size, tensor->shape[i], &tensor->size))
            tensor->size = UINT64_MAX;
        tensor->strides[i] *= tensor->shape[i] > 1;
        fits &= tl_multiply(tensor->shape[i] - 1, tensor->strides[i], &distance) &&
                tl_add(last, distance, &last);
    }
    if (tensor->size > 0 && (!fits || last >= tensor->storage.view_size / element))
        return "it reaches past the end of its storage";
    tensor->offset = tensor->size > 0 ? tensor->storage.view_offset + first * element : 0;
    return tensor->dtype == TL_DTYPE_F4 ? unpair(tensor) : NULL;
}

static bool is_set(const tl_pickle *pickle, tl_pickle_id bits, const char *name) {
    const tl_pickle_value *value = &pickle->values[tl_pickle_member(pickle, bits, name)];
    return value->kind == TL_PICKLE_BOOL && value->integer;
}

static const char *rebuild_view(const tl_pickle *pickle, tl_pickle_id arguments, bool has_dtype,
                                tl_torch_tensor *tensor) {
    tl_pickle_id storage = tl_pickle_child(pickle, arguments, 0);
    if (tl_pickle_kind_of(pickle, storage) != TL_PICKLE_PERSISTENT)
        return refuse(tensor, "its values are not in a storage of the file");
    if (!tl_rebuild_storage(pickle, storage, &tensor->storage))
        return "the reference to its storage is malformed";
    const tl_known_global *type =
        has_dtype ? tl_look_up_global(pickle, tl_pickle_child(pickle, arguments, 6))
                  : tensor->storage.type;
    if (!type->dtype)
        return type->refusal ? refuse(tensor, type->refusal) : MALFORMED;
    tl_pickle_id shape = tl_pickle_child(pickle, arguments, 2);
    if (tl_pickle_count(pickle, sequence_of(pickle, shape)) > TL_MOST_TILE_RANK)
        return refuse(tensor, "it has more than 64 dimensions");
    uint64_t first = 0;
    size_t stride_count = 0;
    if (!tl_pickle_unsigned(pickle, tl_pickle_child(pickle, arguments, 1), &first) ||
        !tl_rebuild_size(pickle, shape, tensor->shape, &tensor->rank) ||
        !tl_rebuild_size(pickle, tl_pickle_child(pickle, arguments, 3), tensor->strides,
                         &stride_count) ||
        stride_count != tensor->rank)
        return MALFORMED;
    tl_pickle_id bits = tl_pickle_child(pickle, arguments, has_dtype ? 7 : 6);
    tensor->dtype = type->dtype;
    if (is_set(pickle, bits, "conj") && type->dtype == TL_DTYPE_C64)
        tensor->encoding |= TL_CONJUGATED;
    if (is_set(pickle, bits, "neg"))
        tensor->encoding |= TL_NEGATED;
    if (is_set(pickle, bits, "neg") && !tl_can_negate(type->dtype))
        return refuse(tensor, "it has the negative bit, which its dtype cannot have");
    return measure(tensor, first, type->size);
}

static const char *rebuild_bare_storage(const tl_pickle *pickle, tl_pickle_id id,
                                        tl_torch_tensor *tensor) {
    if (!tl_rebuild_storage(pickle, id, &tensor->storage))
        return "the reference to its storage is malformed";
    const tl_known_global *type = tensor->storage.type;
    if (!type->dtype)
        return refuse(tensor, type->refusal);
    tensor->dtype = type->dtype;
    tensor->rank = tensor->strides[0] = 1;
    tensor->shape[0] = tensor->storage.view_size / type->size;
    return measure(tensor, 0, type->size);
}

const char *tl_rebuild_tensor(const tl_pickle *pickle, tl_pickle_id id, tl_torch_tensor *tensor) {
    tensor->refusal = NULL;
    tensor->encoding = 0;
    if (tl_pickle_kind_of(pickle, id) == TL_PICKLE_PERSISTENT)
        return rebuild_bare_storage(pickle, id, tensor);
    for (int depth = 0; depth < MOST_WRAPPERS; depth++) {
        const tl_known_global *callable = tl_callable_of(pickle, id);
        tl_pickle_id arguments = tl_pickle_part(pickle, id, TL_OBJECT_ARGUMENTS);
        tl_pickle_id state = tl_pickle_part(pickle, id, TL_OBJECT_STATE);
        if (callable->role == TL_GLOBAL_SUBCLASS) {
            callable = tl_look_up_global(pickle, tl_pickle_child(pickle, arguments, 0));
            arguments = tl_pickle_child(pickle, arguments, 2);
        }
        if (callable->role >= TL_GLOBAL_REFUSED)
            return refuse(tensor, callable->refusal);
        /* In 0.2 and 0.3, a parameter had its tensor in its state. */
        if (callable->role == TL_GLOBAL_PARAMETER) {
            tl_pickle_id in_state =
                tl_pickle_is_sequence(pickle, state) ? tl_pickle_child(pickle, state, 0) : 0;
            id = tl_is_torch_tensor(pickle, in_state) ? in_state
                                                      : tl_pickle_child(pickle, arguments, 0);
            continue;
        }
        if (state ||
            (callable->role != TL_GLOBAL_TENSOR && callable->role != TL_GLOBAL_TYPED_TENSOR))
            break;
        return rebuild_view(pickle, arguments, callable->role == TL_GLOBAL_TYPED_TENSOR, tensor);
    }
    return refuse(tensor, "only running code could tell its values");
}
