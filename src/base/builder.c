#include "base/builder.h"

#include "base/heap.h"

/* Returns where the bytes go, or NULL if they are not kept. */
static char *extend(tl_builder *builder, size_t size) {
    builder->size += size;
    if (builder->only_counts || builder->has_failed)
        return NULL;
    if (builder->capacity < builder->size) {
        /* Not tl_grow(): large aligned blocks that come and go leave the heap full of holes. */
        size_t capacity = tl_max(builder->size, tl_max(2 * builder->capacity, 16));
        char *grown = realloc(builder->data, capacity);
        builder->has_failed = !grown;
        if (!grown)
            return NULL;
        builder->data = grown;
        builder->capacity = capacity;
    }
    return size > 0 ? builder->data + builder->size - size : NULL;
}

static void add(tl_builder *builder, const char *bytes, size_t size) {
    char *end = extend(builder, size);
    if (end)
        memcpy(end, bytes, size);
}

void tl_build(tl_builder *builder, tl_text text) {
    size_t done = 0;
    for (size_t at = 0; builder->is_quoted && at < text.size; at++) {
        if (text.data[at] == '"' || text.data[at] == '\\') {
            add(builder, text.data + done, at - done);
            add(builder, "\\", 1);
            done = at;
        }
    }
    if (done < text.size)
        add(builder, text.data + done, text.size - done);
}

void tl_build_number(tl_builder *builder, uint64_t number) {
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    add(builder, digits + first, sizeof digits - first);
}

void tl_build_spaces(tl_builder *builder, size_t count) {
    char *end = extend(builder, count);
    if (end)
        memset(end, ' ', count);
}

char *tl_build_finish(tl_builder *builder) {
    tl_build(builder, (tl_text){"", 1});
    if (!builder->has_failed)
        return builder->data;
    free(builder->data);
    return NULL;
}
