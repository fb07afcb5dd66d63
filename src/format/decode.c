/* Any string, at any depth, is looked at once it is trimmed. "None" is null. What is enclosed in
 * braces or brackets and parses as JSON is that value. All else stays text, numbers too, since a
 * hash such as 12e45678 would pass for one. */
#include "format/decode.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/names.h"
#include "format/json.h"

/* What decoding may take beyond a copy of the text. Values are many times the size of their
 * spelling, and strings inside strings are copied at each level. */
#define ROOM (256 * TL_MIB)
#define BLOCK (32 * TL_KIB)

typedef struct block {
    struct block *older;
    max_align_t bytes[];
} block;

typedef struct document {
    tl_value root; /* First, so that the caller's pointer is the document. */
    block *blocks;
} document;

typedef struct decoder {
    document *document;
    char *spare; /* The rest of a block. */
    size_t spare_size;
    size_t room;
    tl_value *stack; /* The items of the containers that are open. */
    size_t height;
    size_t capacity;
    bool lacks_memory;
} decoder;

static void *reserve(decoder *decoder, size_t size) {
    size = tl_round_up(tl_max(size, 1), sizeof(void *));
    if (size > decoder->spare_size) {
        bool is_large = size > BLOCK / 4;
        block *added = tl_allocate(sizeof *added + (is_large ? size : BLOCK), 1);
        decoder->lacks_memory |= !added;
        if (!added)
            return NULL;
        added->older = decoder->document->blocks;
        decoder->document->blocks = added;
        if (is_large)
            return added->bytes;
        decoder->spare = (char *)added->bytes;
        decoder->spare_size = BLOCK;
    }
    decoder->spare += size;
    decoder->spare_size -= size;
    return decoder->spare - size;
}

static tl_text copy_text(decoder *decoder, tl_text text, size_t padding) {
    char *copy = reserve(decoder, text.size + padding);
    if (!copy)
        return TL_LITERAL("");
    *(char *)mempcpy(copy, text.data, text.size) = '\0';
    return (tl_text){copy, text.size};
}

static bool afford(decoder *decoder, size_t size) {
    bool fits = size <= decoder->room && !decoder->lacks_memory;
    decoder->room -= fits ? size : 0;
    return fits;
}

static bool push(decoder *decoder, const tl_value *value) {
    if (decoder->height == decoder->capacity) {
        tl_value *grown = tl_grow(decoder->stack, &decoder->capacity, sizeof *grown);
        decoder->lacks_memory |= !grown;
        if (!grown)
            return false;
        decoder->stack = grown;
    }
    decoder->stack[decoder->height++] = *value;
    return true;
}

static tl_text key_at(const void *members, size_t position) {
    return ((const tl_value *)members)[position].key;
}

/* Makes what is on the stack above `floor` the container's items. */
static void close_container(decoder *decoder, size_t floor, tl_value *container) {
    size_t count = decoder->height - floor;
    decoder->height = floor;
    tl_names keys = {0};
    if (container->kind == TL_VALUE_OBJECT && count > 1)
        decoder->lacks_memory |= !tl_names_init_last_wins(&keys, decoder->stack + floor, &count,
                                                          sizeof(tl_value), key_at);
    tl_names_free(&keys);
    tl_value *items = count > 0 ? reserve(decoder, count * sizeof *items) : NULL;
    container->items = items ? memcpy(items, decoder->stack + floor, count * sizeof *items) : NULL;
    container->count = items ? count : 0;
}

static bool is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

static tl_text trim(tl_text text) {
    while (text.size > 0 && is_space(text.data[0]))
        text = (tl_text){text.data + 1, text.size - 1};
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_enclosed(tl_text text) {
    return text.size >= 2 && ((text.data[0] == '{' && text.data[text.size - 1] == '}') ||
                              (text.data[0] == '[' && text.data[text.size - 1] == ']'));
}

static tl_value plain(tl_value_kind kind, tl_text text) {
    return (tl_value){.kind = kind, .key = TL_LITERAL(""), .text = text};
}

/* NOLINTBEGIN(misc-no-recursion): the reader's limit on depth carries on into nested strings. */

static bool read_value(decoder *decoder, tl_json *json, tl_value *value);

/* `depth` counts the containers around the string. If it stays text, that is borrowed. */
static tl_value decode_string(decoder *decoder, tl_text text, unsigned depth) {
    tl_text trimmed = trim(text);
    if (tl_text_equal(trimmed, TL_LITERAL("None")))
        return plain(TL_VALUE_NULL, TL_LITERAL("null"));
    if (!is_enclosed(trimmed) || !afford(decoder, trimmed.size + TL_JSON_PADDING))
        return plain(TL_VALUE_STRING, text);
    tl_text copy = copy_text(decoder, trimmed, TL_JSON_PADDING);
    if (decoder->lacks_memory)
        return plain(TL_VALUE_STRING, text);
    tl_json json;
    tl_json_init(&json, (char *)copy.data, copy.size);
    json.depth = depth;
    tl_value value;
    return read_value(decoder, &json, &value) && tl_json_finish(&json)
               ? value
               : plain(TL_VALUE_STRING, text);
}

static bool read_container(decoder *decoder, tl_json *json, tl_value *container) {
    bool is_object = container->kind == TL_VALUE_OBJECT;
    size_t floor = decoder->height;
    tl_text key = TL_LITERAL("");
    if (is_object ? tl_json_enter_object(json) : tl_json_enter_array(json)) {
        while (is_object ? tl_json_next_member(json, &key) : tl_json_next_element(json)) {
            tl_value item;
            bool is_read = read_value(decoder, json, &item);
            item.key = key;
            if (!is_read || !afford(decoder, 2 * sizeof item) || !push(decoder, &item))
                tl_json_fail(json, "there is no room");
        }
    }
    if (json->problem)
        decoder->height = floor;
    else
        close_container(decoder, floor, container);
    return !json->problem;
}

static bool read_value(decoder *decoder, tl_json *json, tl_value *value) {
    tl_json_kind kind = tl_json_peek(json);
    tl_text text = TL_LITERAL("");
    if (kind == TL_JSON_OBJECT || kind == TL_JSON_ARRAY) {
        *value = plain(kind == TL_JSON_OBJECT ? TL_VALUE_OBJECT : TL_VALUE_ARRAY, text);
        return read_container(decoder, json, value);
    }
    if (kind == TL_JSON_STRING && tl_json_string(json, &text))
        *value = decode_string(decoder, text, json->depth);
    else if ((kind = tl_json_python_literal(json, &text)) == TL_JSON_NUMBER)
        *value = plain(TL_VALUE_NUMBER, copy_text(decoder, text, 1));
    else
        *value = plain(kind == TL_JSON_BOOLEAN ? TL_VALUE_BOOLEAN : TL_VALUE_NULL, text);
    return !json->problem;
}

/* NOLINTEND(misc-no-recursion) */

/* Some tools put everything under the one key "metadata". Its members take its place, and those
 * whose names are taken stay inside it. */
static void hoist(decoder *decoder, tl_value *root) {
    const tl_value *holder = tl_value_find(root, "metadata");
    tl_names names;
    if (!holder || holder->kind != TL_VALUE_OBJECT)
        return;
    decoder->lacks_memory |= !tl_names_init(&names, root->count, key_at, root->items);
    if (decoder->lacks_memory) {
        tl_names_free(&names);
        return;
    }
    for (size_t i = 0; i < root->count; i++)
        tl_names_add(&names, i);
    bool stays = false;
    for (size_t i = 0; i < holder->count; i++) {
        size_t owner = tl_names_find(&names, holder->items[i].key);
        stays |= owner != TL_NO_POSITION && &root->items[owner] != holder;
    }
    tl_value rest = *holder;
    tl_value *kept = (tl_value *)holder->items;
    rest.count = 0;
    for (const tl_value *member = root->items; member < root->items + root->count; member++) {
        for (size_t i = 0; member == holder && i < holder->count; i++) {
            if (stays && tl_names_find(&names, kept[i].key) != TL_NO_POSITION)
                kept[rest.count++] = kept[i];
            else
                push(decoder, &kept[i]);
        }
        if (member != holder || stays)
            push(decoder, member == holder ? &rest : member);
    }
    tl_names_free(&names);
    close_container(decoder, 0, root);
}

tl_status tl_decode_metadata(const tl_metadata *metadata, size_t count, tl_value **result,
                             tl_error *error) {
    decoder decoder = {.document = tl_allocate_zeroed(1, sizeof(document)), .room = ROOM};
    if (!decoder.document)
        return tl_fail_memory(error);
    for (size_t i = 0; i < count && !decoder.lacks_memory; i++) {
        tl_value value = decode_string(&decoder, metadata[i].value, 1);
        if (value.kind == TL_VALUE_STRING)
            value.text = copy_text(&decoder, value.text, 1);
        value.key = copy_text(&decoder, metadata[i].key, 1);
        push(&decoder, &value);
    }
    tl_value *root = &decoder.document->root;
    *root = plain(TL_VALUE_OBJECT, TL_LITERAL(""));
    close_container(&decoder, 0, root);
    hoist(&decoder, root);
    free(decoder.stack);
    if (decoder.lacks_memory) {
        tl_training_metadata_free(root);
        return tl_fail_memory(error);
    }
    *result = root;
    return TL_OK;
}

void tl_training_metadata_free(tl_value *metadata) {
    document *whole = (document *)metadata;
    for (block *next = whole ? whole->blocks : NULL, *older = NULL; next; next = older) {
        older = next->older;
        free(next);
    }
    free(whole);
}
