#include "training/adapter.h"

#include <string.h>

/* The factor whose first dimension is the rank, in each convention. */
static const struct {
    const char *marker;
    const char *type;
} factors[] = {{"lora_down", "LoRA"},
               {"lora_A", "LoRA"},
               {"lora.down", "LoRA"},
               {"hada_w1_b", "LoHa"},
               {"lora_embedding_A", "LoRA"}};

static bool is_separator(char character) {
    return character == '.' || character == '_';
}

static bool ends_with(const char *start, const char *end, const char *word) {
    size_t size = strlen(word);
    return (size_t)(end - start) >= size && memcmp(end - size, word, size) == 0;
}

/* What follows the last block number. The numbers in "to_out.0" and "ff.net.0.proj" are none. */
tl_text module_of(const char *name, const char *end) {
    while (end > name && is_separator(end[-1]))
        end--;
    const char *start = name;
    for (const char *at = name; at < end; at++) {
        const char *after = at + 1 + strspn(at + 1, "0123456789");
        if (is_separator(*at) && after > at + 1 && after < end && is_separator(*after) &&
            !ends_with(name, at, "net"))
            start = after + 1;
    }
    return (tl_text){start, (size_t)(end - start)};
}

adapter examine_adapter(const tl_model *model, counter *modules) {
    adapter adapter = {.least_rank = UINT64_MAX};
    bool has_magnitudes = false;
    for (size_t i = 0; i < tl_model_tensor_count(model); i++) {
        const tl_tensor_info *tensor = tl_model_tensor(model, i);
        const char *name = tensor->name.data;
        has_magnitudes |= strstr(name, "dora_scale") || strstr(name, "lora_magnitude_vector");
        for (size_t k = 0; tensor->rank >= 2 && k < sizeof factors / sizeof *factors; k++) {
            const char *marker = strstr(name, factors[k].marker);
            const char *after = marker ? marker + strlen(factors[k].marker) : NULL;
            if (!marker || (*after != '.' && *after != '\0'))
                continue;
            uint64_t rank = tensor->shape[0];
            adapter.type = factors[k].type;
            adapter.least_rank = rank < adapter.least_rank ? rank : adapter.least_rank;
            adapter.most_rank = rank > adapter.most_rank ? rank : adapter.most_rank;
            if (modules)
                counter_add(modules, module_of(name, marker), 1);
            break;
        }
    }
    if (adapter.type && has_magnitudes)
        adapter.type = "DoRA";
    return adapter;
}
