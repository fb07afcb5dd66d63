/* The JSON of a header:
 *
 *   {"__metadata__": {"key": "text"},
 *    "name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}
 *
 * The reference also takes an entry as ["F32", [2, 3], [0, 24]] and a dtype as {"F32": null}. */
#include "format/safetensors/entries.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/safetensors/frame.h"

typedef struct parser {
    tl_json json;
    tl_header *header;
    size_t tensor_capacity;
    size_t dimension_count;
    size_t dimension_capacity;
    size_t metadata_capacity;
    bool saw_metadata;
    bool out_of_memory;
    /* Where the reader is, for the message if it stops. */
    const char *subject_kind;
    tl_text subject;
    const char *field;
    tl_text culprit;
} parser;

/* Returns the array with room for one more item. On failure it is unchanged, and reading stops. */
static void *make_room(parser *parser, void *items, size_t count, size_t *capacity, size_t size) {
    if (count < *capacity)
        return items;
    void *grown = tl_grow(items, capacity, size);
    if (grown)
        return grown;
    parser->out_of_memory = true;
    tl_json_fail(&parser->json, "out of memory");
    return items;
}

static bool read_dtype_name(parser *parser, tl_text name, tl_tensor_info *tensor) {
    if (tl_dtype_find(name, &tensor->dtype))
        return true;
    parser->culprit = name;
    return tl_json_fail(&parser->json, "unknown dtype");
}

static bool read_dtype(parser *parser, tl_tensor_info *tensor) {
    tl_json *json = &parser->json;
    tl_text name;
    if (tl_json_peek(json) != TL_JSON_OBJECT)
        return tl_json_string(json, &name) && read_dtype_name(parser, name, tensor);
    if (tl_json_enter_object(json) && tl_json_next_member(json, &name) &&
        read_dtype_name(parser, name, tensor) && tl_json_peek(json) == TL_JSON_NULL &&
        tl_json_skip(json) && !tl_json_next_member(json, &name))
        return !json->problem;
    return tl_json_fail(json, "expected a string");
}

static bool read_shape(parser *parser, tl_tensor_info *tensor) {
    tl_json *json = &parser->json;
    tl_header *header = parser->header;
    tl_json_enter_array(json);
    for (uint64_t size = 0; tl_json_next_element(json) && tl_json_unsigned(json, &size);) {
        header->dimensions = make_room(parser, header->dimensions, parser->dimension_count,
                                       &parser->dimension_capacity, sizeof size);
        if (json->problem)
            break;
        header->dimensions[parser->dimension_count++] = size;
        tensor->rank++;
    }
    return !json->problem;
}

/* Reversed offsets wrap the size around. They are an error only if no later entry has the same
 * name, so finding them is left to the layout check. */
static bool read_offsets(parser *parser, tl_tensor_info *tensor) {
    tl_json *json = &parser->json;
    uint64_t end = 0;
    if (!tl_json_enter_array(json) || !tl_json_next_element(json) ||
        !tl_json_unsigned(json, &tensor->offset) || !tl_json_next_element(json) ||
        !tl_json_unsigned(json, &end) || tl_json_next_element(json))
        return tl_json_fail(json, "expected exactly two offsets");
    tensor->size = end - tensor->offset;
    return !json->problem;
}

enum {
    DTYPE,
    SHAPE,
    OFFSETS,
    FIELD_COUNT
};

static const char *const field_names[FIELD_COUNT] = {"dtype", "shape", "data_offsets"};

static int field_named(tl_text key) {
    return tl_text_equal(key, TL_LITERAL("dtype"))          ? DTYPE
           : tl_text_equal(key, TL_LITERAL("shape"))        ? SHAPE
           : tl_text_equal(key, TL_LITERAL("data_offsets")) ? OFFSETS
                                                            : FIELD_COUNT;
}

static bool fail_field(parser *parser, int field, const char *problem) {
    if (!parser->json.problem)
        parser->field = field_names[field];
    return tl_json_fail(&parser->json, problem);
}

static bool read_field(parser *parser, int field, tl_tensor_info *tensor) {
    bool read = field == DTYPE   ? read_dtype(parser, tensor)
                : field == SHAPE ? read_shape(parser, tensor)
                                 : read_offsets(parser, tensor);
    if (!read)
        parser->field = field_names[field];
    return read;
}

static bool read_fields_in_order(parser *parser, tl_tensor_info *tensor) {
    tl_json *json = &parser->json;
    tl_json_enter_array(json);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (!tl_json_next_element(json))
            return fail_field(parser, field, "the field is missing");
        if (!read_field(parser, field, tensor))
            return false;
    }
    return tl_json_next_element(json) ? tl_json_fail(json, "expected ']'") : !json->problem;
}

static bool read_fields_by_name(parser *parser, tl_tensor_info *tensor) {
    tl_json *json = &parser->json;
    bool seen[FIELD_COUNT] = {false};
    tl_json_enter_object(json);
    for (tl_text key; tl_json_next_member(json, &key);) {
        int field = field_named(key);
        if (field == FIELD_COUNT) {
            tl_json_skip(json);
        } else if (seen[field]) {
            fail_field(parser, field, "the field appears twice");
        } else {
            seen[field] = true;
            read_field(parser, field, tensor);
        }
    }
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (!seen[field])
            return fail_field(parser, field, "the field is missing");
    }
    return !json->problem;
}

/* Nearly every writer spells an entry as safetensors does, with no white space and with the fields
 * in this order. Matching that spelling takes half as long as reading it token by token. Whatever
 * differs, errors included, is left to the reader above. */

static inline bool match_text(char **at, tl_text text) {
    bool matches = memcmp(*at, text.data, text.size) == 0;
    *at += matches ? text.size : 0;
    return matches;
}

static inline bool match_number(char **at, uint64_t *number) {
    char *first = *at;
    char *end = first;
    uint64_t value = 0;
    for (; *end >= '0' && *end <= '9'; end++)
        value = value * 10 + (uint64_t)(*end - '0');
    *at = end;
    *number = value;
    return end == first + 1 || (end > first && end < first + 20 && *first != '0');
}

static inline bool match_dtype(char **at, tl_dtype *dtype) {
    tl_text name = {*at, 0};
    for (; **at != '"' && **at != '\0'; ++*at)
        name.size++;
    return tl_dtype_find(name, dtype);
}

static bool match_usual_entry(parser *parser, tl_tensor_info *tensor) {
    char *at = parser->json.next;
    size_t count = parser->dimension_count;
    uint64_t end = 0;
    if (!match_text(&at, TL_LITERAL("{\"dtype\":\"")) || !match_dtype(&at, &tensor->dtype) ||
        !match_text(&at, TL_LITERAL("\",\"shape\":[")))
        return false;
    do {
        if (count == parser->dimension_capacity ||
            !match_number(&at, &parser->header->dimensions[count++]))
            return false;
    } while (match_text(&at, TL_LITERAL(",")));
    if (!match_text(&at, TL_LITERAL("],")) || !match_text(&at, TL_LITERAL("\"data_offsets\":")) ||
        !match_text(&at, TL_LITERAL("[")) || !match_number(&at, &tensor->offset) ||
        !match_text(&at, TL_LITERAL(",")) || !match_number(&at, &end) ||
        !match_text(&at, TL_LITERAL("]}")))
        return false;
    tensor->size = end - tensor->offset;
    tensor->rank = count - parser->dimension_count;
    parser->dimension_count = count;
    parser->json.next = at;
    return true;
}

static bool read_tensor(parser *parser, tl_text name) {
    tl_header *header = parser->header;
    parser->subject_kind = "tensor";
    parser->subject = name;
    header->tensors = make_room(parser, header->tensors, header->tensor_count,
                                &parser->tensor_capacity, sizeof *header->tensors);
    if (parser->json.problem)
        return false;
    tl_tensor_info *tensor = &header->tensors[header->tensor_count++];
    *tensor = (tl_tensor_info){.name = name};
    if (match_usual_entry(parser, tensor))
        return true;
    return tl_json_peek(&parser->json) == TL_JSON_ARRAY ? read_fields_in_order(parser, tensor)
                                                        : read_fields_by_name(parser, tensor);
}

static bool make_room_for_metadata(parser *parser) {
    tl_header *header = parser->header;
    header->metadata = make_room(parser, header->metadata, header->metadata_count,
                                 &parser->metadata_capacity, sizeof *header->metadata);
    return !parser->json.problem;
}

static bool read_metadata(parser *parser) {
    tl_json *json = &parser->json;
    if (parser->saw_metadata)
        return tl_json_fail(json, "\"__metadata__\" appears twice");
    parser->saw_metadata = true;
    if (tl_json_peek(json) == TL_JSON_NULL)
        return tl_json_skip(json);
    if (tl_json_peek(json) != TL_JSON_OBJECT)
        return tl_json_fail(json, "\"__metadata__\" must be an object of strings");

    /* An empty object gets an array too: that tells it from no metadata. */
    tl_json_enter_object(json);
    for (tl_metadata entry;
         make_room_for_metadata(parser) && tl_json_next_member(json, &entry.key);) {
        if (!tl_json_string(json, &entry.value)) {
            parser->subject_kind = "metadata key";
            parser->subject = entry.key;
            return false;
        }
        parser->header->metadata[parser->header->metadata_count++] = entry;
    }
    return !json->problem;
}

static void read_members(parser *parser) {
    tl_json_enter_object(&parser->json);
    for (tl_text key; tl_json_next_member(&parser->json, &key);) {
        if (tl_text_equal(key, TL_LITERAL("__metadata__")) ? read_metadata(parser)
                                                           : read_tensor(parser, key))
            parser->subject_kind = NULL;
    }
    tl_json_finish(&parser->json);
}

static tl_status explain(const parser *parser, tl_error *error) {
    if (parser->out_of_memory)
        return tl_fail_memory(error);
    tl_error_set(error, TL_ERROR_FORMAT,
                 "invalid header at byte %zu: ", TL_PREFIX_SIZE + parser->json.problem_at);
    if (parser->subject_kind)
        tl_error_append(error, "%s \"%s\": ", parser->subject_kind, tl_show(parser->subject).text);
    if (parser->field)
        tl_error_append(error, "%s: ", parser->field);
    tl_error_append(error, "%s", parser->json.problem);
    if (parser->culprit.data)
        tl_error_append(error, " \"%s\"", tl_show(parser->culprit).text);
    return TL_ERROR_FORMAT;
}

/* Returns the size of the text without the NULs at its end, and any white space among them. */
static size_t without_nul_padding(const char *text, size_t size) {
    size_t unpadded = size;
    while (size >= 8 && memcmp(text + size - 8, "        ", 8) == 0)
        size -= 8;
    for (; size > 0 && strchr(" \t\r\n", text[size - 1]); size--) {
        if (text[size - 1] == '\0')
            unpadded = size - 1;
    }
    return unpadded;
}

/* Guesses the tables' sizes from the text's, so that ordinary headers never have to grow them. */
static bool reserve(parser *parser, size_t size) {
    tl_header *header = parser->header;
    parser->tensor_capacity = size / 64 + 1;
    parser->dimension_capacity = size / 32 + 1;
    header->tensors = tl_allocate(parser->tensor_capacity, sizeof *header->tensors);
    header->dimensions = tl_allocate(parser->dimension_capacity, sizeof *header->dimensions);
    return header->tensors && header->dimensions;
}

tl_status tl_header_read_entries(tl_header *header, size_t size, bool lenient, tl_error *error) {
    if (tl_without_byte_order_mark((tl_text){header->text, size}).size != size)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the header starts with a byte-order mark");
    parser parser = {.header = header};
    if (!reserve(&parser, size))
        return tl_fail_memory(error);
    size_t unpadded = without_nul_padding(header->text, size);
    tl_json_init(&parser.json, header->text, unpadded);
    read_members(&parser);
    if (parser.json.problem)
        return explain(&parser, error);
    if (unpadded != size && !lenient)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "the header is padded with NUL bytes, not spaces" TL_LENIENT_HINT);

    /* Only now has the array of dimensions stopped moving. */
    const uint64_t *shape = header->dimensions;
    for (size_t i = 0; i < header->tensor_count; i++) {
        header->tensors[i].shape = shape;
        shape += header->tensors[i].rank;
    }
    return TL_OK;
}
