#include "format/quantised.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "format/cast.h"

/* The weight is called PREFIX + `weight`, and what belongs to it PREFIX + `scale`. */
typedef struct layout {
    tl_text weight;
    tl_text scale;
    bool is_packed; /* The weight is codes whatever its dtype says. */
} layout;

#define LAYOUT(weight, scale, is_packed)                                                           \
    { {weight, sizeof(weight) - 1}, {scale, sizeof(scale) - 1}, (is_packed) }

static const layout layouts[] = {
    /* FP8 and INT8, with fused experts too */
    LAYOUT("", "_scale", false),
    LAYOUT("", "_scale_inv", false),
    LAYOUT("weight", "scale", false),
    LAYOUT("weight", "scale_weight", false),
    LAYOUT("weight", "qscale_weight", false),
    LAYOUT("weight", "input_scale", false),
    LAYOUT("weight", "scale_input", false),
    LAYOUT("_data", "_scale", false),
    LAYOUT("_qdata", "_scale", false),
    /* NVFP4 */
    LAYOUT("", "_scale_2", false),
    LAYOUT("_packed", "_scale", true),
    LAYOUT("_packed", "_global_scale", false),
    LAYOUT("weight_packed", "input_global_scale", false),
    /* MXFP4, and MLX */
    LAYOUT("blocks", "scales", false),
    LAYOUT("weight", "scales", false),
    /* GPTQ and AWQ */
    LAYOUT("qweight", "scales", true),
    /* bitsandbytes */
    LAYOUT("", ".absmax", true),
    LAYOUT("", ".nested_absmax", true),
    LAYOUT("", ".quant_map", true),
    LAYOUT("", ".nested_quant_map", true),
    LAYOUT("", ".quant_state.bitsandbytes__nf4", true),
    LAYOUT("", ".quant_state.bitsandbytes__fp4", true),
    LAYOUT("weight", "SCB", false),
    /* HQQ */
    LAYOUT("W_q", "scale", true),
};

/* No writer's names come near it. */
enum {
    LONGEST_NAME = 1024
};

static bool ends_with(tl_text name, tl_text end) {
    return name.size >= end.size &&
           (end.size == 0 || name.data[name.size - 1] == end.data[end.size - 1]) &&
           tl_text_equal((tl_text){name.data + name.size - end.size, end.size}, end);
}

/* Finds the tensor whose name has the end `to` in the place of `from`. */
static tl_typed_name find_partner(tl_text name, tl_text from, tl_text to, tl_tensor_lookup lookup) {
    char other[LONGEST_NAME];
    if (name.size == 0 || name.size + to.size > sizeof other || !ends_with(name, from))
        return (tl_typed_name){0};
    size_t kept = name.size - from.size;
    memcpy(mempcpy(other, name.data, kept), to.data, to.size);
    return lookup.find(lookup.tensors, (tl_text){other, kept + to.size});
}

static bool is_extension(const layout *layout) {
    return layout->is_packed && layout->weight.size == 0;
}

bool tl_extends_packed_name(tl_text name) {
    for (const layout *each = layouts; each < layouts + TL_COUNT_OF(layouts); each++) {
        if (is_extension(each) && ends_with(name, each->scale))
            return true;
    }
    return false;
}

static tl_quantised classify_as_weight(tl_typed_name tensor, tl_tensor_lookup lookup) {
    bool is_wide = tl_is_cast_target(tensor.dtype);
    for (const layout *each = layouts; each < layouts + TL_COUNT_OF(layouts); each++) {
        if ((is_wide && !each->is_packed) || (lookup.has_no_extensions && is_extension(each)))
            continue;
        tl_typed_name scale = find_partner(tensor.name, each->weight, each->scale, lookup);
        if (scale.dtype)
            return (tl_quantised){each->is_packed ? TL_QUANTISED_PACKED : TL_QUANTISED_WEIGHT,
                                  scale};
    }
    return (tl_quantised){0};
}

tl_quantised tl_quantised_classify(tl_typed_name tensor, tl_tensor_lookup lookup) {
    tl_quantised found = classify_as_weight(tensor, lookup);
    if (found.role != TL_QUANTISED_NONE)
        return found;
    if (tensor.dtype == TL_DTYPE_F8_E8M0)
        found.role = TL_QUANTISED_SCALE;
    for (const layout *each = layouts; each < layouts + TL_COUNT_OF(layouts); each++) {
        if (!ends_with(tensor.name, each->scale))
            continue;
        found.role = TL_QUANTISED_SCALE;
        tl_typed_name weight = find_partner(tensor.name, each->scale, each->weight, lookup);
        if (weight.dtype && (each->is_packed || !tl_is_cast_target(weight.dtype)))
            return (tl_quantised){TL_QUANTISED_SCALE, weight};
    }
    return found;
}
