/* Text that is put together piece by piece. Running out of memory sticks, and is checked once. */
#ifndef TL_BASE_BUILDER_H
#define TL_BASE_BUILDER_H

#include "base/text.h"

/* It starts zeroed. The user frees `data`, which has no NUL at its end. */
typedef struct tl_builder {
    char *data;
    size_t size;
    size_t capacity;
    bool only_counts; /* Keep nothing but the size. */
    bool is_quoted;   /* Put a backslash before each quote and backslash that is added. */
    bool has_failed;
} tl_builder;

void tl_build(tl_builder *builder, tl_text text);
void tl_build_number(tl_builder *builder, uint64_t number);
void tl_build_spaces(tl_builder *builder, size_t count);

/* Returns the text as a C string for the caller to free, or NULL if memory ran out. */
char *tl_build_finish(tl_builder *builder);

/* It is empty once memory has run out. */
static inline tl_text tl_built(const tl_builder *builder) {
    return builder->data && !builder->has_failed ? (tl_text){builder->data, builder->size}
                                                 : TL_LITERAL("");
}

static inline void tl_build_string(tl_builder *builder, const char *string) {
    tl_build(builder, (tl_text){string, strlen(string)});
}

#endif
