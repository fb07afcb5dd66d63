#include "patch/index.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/quote.h"
#include "patch/box.h"

#define LONGEST_INDEX 100000000 /* As a header. */

enum {
    CRC_DIGITS = 8,
    MOST_RANK = 64,
    INDEX_LEVEL = 9,
};

static tl_text name_at(const void *entries, size_t position) {
    return ((tl_delta_entry *const *)entries)[position]->tensor.name;
}

void tl_delta_index_free(tl_delta_index *index) {
    for (size_t i = 0; i < index->count; i++) {
        free(index->entries[i]->base_crcs);
        free(index->entries[i]->blocks);
        free(index->entries[i]->patches);
        free(index->entries[i]);
    }
    free(index->entries);
    tl_names_free(&index->names);
}

tl_delta_entry *tl_delta_index_find(const tl_delta_index *index, tl_text name) {
    size_t position = index->count > 0 ? tl_names_find(&index->names, name) : TL_NO_POSITION;
    return position == TL_NO_POSITION ? NULL : index->entries[position];
}

bool tl_has_same_layout(const tl_tensor_info *a, const tl_tensor_info *b) {
    if (!a || !b)
        return a == b;
    return a->dtype == b->dtype && a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

static bool make_room(tl_delta_index *index) {
    if (index->count < index->capacity)
        return true;
    size_t capacity = index->capacity;
    tl_delta_entry **grown = tl_grow(index->entries, &capacity, sizeof(tl_delta_entry *));
    if (!grown)
        return false;
    index->names.items = index->entries = grown;
    tl_names names;
    if (!tl_names_init(&names, capacity, name_at, grown))
        return false;
    for (size_t i = 0; i < index->count; i++)
        tl_names_add(&names, i);
    tl_names_free(&index->names);
    index->names = names;
    index->capacity = capacity;
    return true;
}

static const tl_tensor_info *copy_info(tl_tensor_info *to, const tl_tensor_info *from, tl_text name,
                                       uint64_t **room) {
    if (!from)
        return NULL;
    *to = (tl_tensor_info){name, from->dtype, .rank = from->rank, *room, .size = from->size};
    for (size_t i = 0; i < from->rank; i++)
        *(*room)++ = from->shape[i];
    return to;
}

static tl_delta_entry *create_entry(tl_text name, const tl_tensor_info *base,
                                    const tl_tensor_info *result) {
    size_t ranks = (base ? base->rank : 0) + (result ? result->rank : 0);
    tl_delta_entry *entry =
        tl_allocate_zeroed(sizeof *entry + ranks * sizeof(uint64_t) + name.size + 1, 1);
    uint32_t *crcs =
        tl_allocate_zeroed(base ? tl_count_blocks(base->size, TL_CHECKSUM_BLOCK) : 0, sizeof *crcs);
    if (!entry || !crcs) {
        free(entry);
        free(crcs);
        return NULL;
    }
    uint64_t *room = (uint64_t *)(entry + 1);
    tl_copy_text((char *)(room + ranks), name.size + 1, name);
    name.data = (char *)(room + ranks);
    entry->tensor.name = name;
    entry->tensor.base = copy_info(&entry->base, base, name, &room);
    entry->tensor.result = copy_info(&entry->result, result, name, &room);
    entry->tensor.is_new = result && !tl_has_same_layout(base, result);
    entry->base_crcs = crcs;
    return entry;
}

tl_status tl_delta_index_enter(tl_delta_index *index, tl_text name, const tl_tensor_info *base,
                               const tl_tensor_info *result, tl_delta_entry **entry,
                               tl_error *error) {
    if ((*entry = tl_delta_index_find(index, name)))
        return tl_has_same_layout((*entry)->tensor.base, base) &&
                       tl_has_same_layout((*entry)->tensor.result, result)
                   ? TL_OK
                   : TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\" has two dtypes or shapes",
                             tl_show(name).text);
    if (!make_room(index) || !(*entry = create_entry(name, base, result)))
        return tl_fail_memory(error);
    index->entries[index->count] = *entry;
    tl_names_add(&index->names, index->count++);
    return TL_OK;
}

static void print_numbers(tl_builder *text, const uint64_t *numbers, size_t count) {
    tl_build_string(text, "[");
    for (size_t i = 0; i < count; i++) {
        tl_build_string(text, i > 0 ? "," : "");
        tl_build_number(text, numbers[i]);
    }
    tl_build_string(text, "]");
}

static void print_crc(tl_builder *text, uint32_t crc) {
    char digits[CRC_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08" PRIx32, crc);
    tl_build_string(text, digits);
}

static void print_side(tl_builder *text, const char *key, const tl_tensor_info *info,
                       const uint32_t *crcs, uint64_t count) {
    tl_build_string(text, key);
    tl_quote(text, tl_text_of(tl_dtype_name(info->dtype)));
    tl_build_string(text, ",\"shape\":");
    print_numbers(text, info->shape, info->rank);
    tl_build_string(text, ",\"crc\":\"");
    for (uint64_t i = 0; i < count; i++)
        print_crc(text, crcs[i]);
    tl_build_string(text, "\"}");
}

static tl_status compress(tl_text text, tl_builder *stored, tl_error *error) {
    const tl_zstd *zstd = NULL;
    tl_status status = tl_zstd_start(&zstd, error);
    if (status != TL_OK)
        return status;
    if (text.size > LONGEST_INDEX)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the delta's index would be over %d bytes",
                       LONGEST_INDEX);
    void *compressor = zstd->create_compressor();
    stored->data = tl_allocate(stored->capacity = zstd->bound(text.size), 1);
    bool works =
        compressor && stored->data &&
        !zstd->is_error(zstd->set(compressor, TL_ZSTD_LEVEL, INDEX_LEVEL)) &&
        !zstd->is_error(stored->size = zstd->compress(compressor, stored->data, stored->capacity,
                                                      text.data, text.size));
    zstd->free_compressor(compressor);
    return works ? TL_OK : tl_fail_memory(error);
}

tl_status tl_delta_index_print(const tl_delta_index *index, const tl_block_range *ranges,
                               size_t range_count, tl_builder *stored, tl_error *error) {
    tl_builder text = {0};
    tl_build_string(&text, "[");
    for (size_t i = 0, next = 0; i < index->count; i++) {
        const tl_delta_entry *entry = index->entries[i];
        tl_build_string(&text, i > 0 ? ",{\"name\":" : "{\"name\":");
        tl_quote(&text, entry->tensor.name);
        if (entry->tensor.base)
            print_side(&text, ",\"base\":{\"dtype\":", &entry->base, entry->base_crcs,
                       tl_count_blocks(entry->base.size, TL_CHECKSUM_BLOCK));
        if (entry->tensor.result)
            print_side(&text, ",\"result\":{\"dtype\":", &entry->result, &entry->tensor.result_crc,
                       1);
        tl_build_string(&text, ",\"blocks\":[");
        for (size_t first = next; next < range_count && ranges[next].entry == i; next++) {
            tl_build_string(&text, next > first ? "," : "");
            print_numbers(
                &text, (uint64_t[]){ranges[next].number, ranges[next].begin, ranges[next].end}, 3);
        }
        tl_build_string(&text, "]}");
    }
    tl_build_string(&text, "]");
    tl_status status =
        text.has_failed ? tl_fail_memory(error) : compress(tl_built(&text), stored, error);
    free(text.data);
    return status;
}

typedef struct parser {
    tl_json json;
    tl_delta_index *index;
    const tl_text *blocks;
    size_t count;
    uint64_t
        unclaimed; /* Bytes of blocks. Ranges that repeat could otherwise expand without end. */
    tl_error *error;
    tl_status status;
} parser;

typedef struct side {
    tl_tensor_info info; /* It has no dtype if it is absent. */
    uint64_t shape[MOST_RANK];
    tl_text crcs;
} side;

static size_t read_numbers(tl_json *json, uint64_t *numbers, size_t most) {
    size_t count = 0;
    for (tl_json_enter_array(json); tl_json_next_element(json);) {
        if (count == most)
            tl_json_fail(json, "a list of numbers is too long");
        else
            tl_json_unsigned(json, &numbers[count++]);
    }
    return count;
}

static void read_side(tl_json *json, side *side, bool is_base) {
    tl_tensor_info *info = &side->info;
    tl_text text;
    info->shape = side->shape;
    for (tl_json_enter_object(json); tl_json_next_member(json, &text);) {
        if (tl_text_equal(text, TL_LITERAL("dtype")) && tl_json_string(json, &text))
            tl_dtype_find(text, &info->dtype);
        else if (tl_text_equal(text, TL_LITERAL("shape")))
            info->rank = read_numbers(json, side->shape, MOST_RANK);
        else if (tl_text_equal(text, TL_LITERAL("crc")))
            tl_json_string(json, &side->crcs);
        else
            tl_json_skip(json);
    }
    if (!tl_measure_tensor(info->dtype, info->rank, info->shape, &info->size))
        tl_json_fail(json, "a tensor has no dtype and shape that make whole bytes");
    uint64_t count = is_base ? tl_count_blocks(info->size, TL_CHECKSUM_BLOCK) : 1;
    if (!side->crcs.data || !tl_is_hex(side->crcs.data, count * CRC_DIGITS) ||
        side->crcs.size != count * CRC_DIGITS)
        tl_json_fail(json, "a tensor's CRCs do not fit it");
}

static void add_crcs(uint32_t *crcs, tl_text digits) {
    for (size_t i = 0; i < digits.size / CRC_DIGITS; i++) {
        char one[CRC_DIGITS + 1];
        tl_copy_text(one, sizeof one, (tl_text){digits.data + i * CRC_DIGITS, CRC_DIGITS});
        crcs[i] ^= (uint32_t)strtoul(one, NULL, 16);
    }
}

static void add_blocks(parser *parser, tl_delta_entry *entry, tl_text bytes) {
    size_t word_size = tl_word_size(entry->result.dtype);
    while (bytes.size > 0 && !parser->json.problem) {
        tl_block *blocks = entry->block_count < entry->block_capacity
                               ? entry->blocks
                               : tl_grow(entry->blocks, &entry->block_capacity, sizeof *blocks);
        if (!blocks)
            parser->status = tl_fail_memory(parser->error);
        else
            entry->blocks = blocks;
        if (blocks && tl_take_block(&bytes, word_size, entry->result.size / word_size,
                                    &blocks[entry->block_count]))
            entry->block_count++;
        else
            tl_json_fail(&parser->json, "a block does not fit its tensor");
    }
}

static void read_ranges(parser *parser, tl_delta_entry *entry) {
    tl_json *json = &parser->json;
    for (tl_json_enter_array(json); tl_json_next_element(json);) {
        uint64_t range[3];
        if (read_numbers(json, range, 3) < 3 || json->problem || !entry->tensor.result ||
            range[0] >= parser->count || range[1] > range[2] ||
            range[2] > parser->blocks[range[0]].size || range[2] - range[1] > parser->unclaimed) {
            tl_json_fail(json, "a range of blocks is not in the file");
            return;
        }
        parser->unclaimed -= range[2] - range[1];
        if (range[1] < range[2])
            add_blocks(parser, entry,
                       (tl_text){parser->blocks[range[0]].data + range[1], range[2] - range[1]});
    }
}

static tl_delta_entry *enter(parser *parser, tl_text name, const side *base, const side *result) {
    tl_delta_entry *entry = NULL;
    if (!name.data || !(base->info.dtype || result->info.dtype))
        tl_json_fail(&parser->json, "a tensor lacks its name, or both its base and its result");
    if (parser->json.problem)
        return NULL;
    parser->status =
        tl_delta_index_enter(parser->index, name, base->info.dtype ? &base->info : NULL,
                             result->info.dtype ? &result->info : NULL, &entry, parser->error);
    if (parser->status != TL_OK) {
        tl_json_fail(&parser->json, "");
        return NULL;
    }
    add_crcs(entry->base_crcs, base->crcs);
    add_crcs(&entry->tensor.result_crc, result->crcs);
    return entry;
}

static void read_entry(parser *parser) {
    tl_json *json = &parser->json;
    tl_text key;
    tl_text name = {0};
    side base = {0};
    side result = {0};
    tl_delta_entry *entry = NULL;
    for (tl_json_enter_object(json); tl_json_next_member(json, &key);) {
        if (entry)
            tl_json_fail(json, "a tensor's blocks are not its last member");
        else if (tl_text_equal(key, TL_LITERAL("name")))
            tl_json_string(json, &name);
        else if (tl_text_equal(key, TL_LITERAL("base")))
            read_side(json, &base, true);
        else if (tl_text_equal(key, TL_LITERAL("result")))
            read_side(json, &result, false);
        else if (!tl_text_equal(key, TL_LITERAL("blocks")))
            tl_json_skip(json);
        else if ((entry = enter(parser, name, &base, &result)))
            read_ranges(parser, entry);
    }
    if (!entry)
        tl_json_fail(json, "a tensor has no list of blocks");
}

static tl_status decompress(tl_text stored, char **text, size_t *size, tl_error *error) {
    tl_codec *codec = NULL;
    tl_status status = tl_codec_create(&codec, error);
    if (status != TL_OK)
        return status;
    const tl_zstd *zstd = codec->zstd;
    *size = zstd->content_size(stored.data, stored.size);
    if (*size > LONGEST_INDEX)
        status = TL_FAIL(error, TL_ERROR_FORMAT, "its index is no frame of up to %d bytes",
                         LONGEST_INDEX);
    else if (!(*text = tl_allocate(*size + TL_JSON_PADDING, 1)))
        status = tl_fail_memory(error);
    else if (zstd->decompress(codec->decompressor, *text, *size, stored.data, stored.size) != *size)
        status = TL_FAIL(error, TL_ERROR_FORMAT, "its index cannot be decompressed");
    tl_codec_free(codec);
    return status;
}

tl_status tl_delta_index_parse(tl_delta_index *index, tl_text stored, const tl_text *blocks,
                               size_t count, tl_error *error) {
    char *text = NULL;
    size_t size = 0;
    parser parser = {.index = index, blocks, count, .error = error};
    for (size_t i = 0; i < count; i++)
        parser.unclaimed += blocks[i].size;
    parser.status = decompress(stored, &text, &size, error);
    if (parser.status == TL_OK) {
        tl_json_init(&parser.json, text, size);
        for (tl_json_enter_array(&parser.json); tl_json_next_element(&parser.json);)
            read_entry(&parser);
        tl_json_finish(&parser.json);
    }
    free(text);
    if (parser.status == TL_OK && parser.json.problem)
        return TL_FAIL(error, TL_ERROR_FORMAT, "its index is malformed: %s, at byte %zu",
                       parser.json.problem, parser.json.problem_at);
    return parser.status;
}

static bool starts_patch(const tl_delta_entry *entry, size_t number) {
    const tl_block *block = &entry->blocks[number];
    return number == 0 || block->first < block[-1].first + block[-1].span;
}

static tl_status finish_entry(tl_delta_entry *entry, tl_error *error) {
    tl_delta_tensor *tensor = &entry->tensor;
    size_t patches = 0;
    for (size_t i = 0; i < entry->block_count; i++) {
        patches += starts_patch(entry, i);
        tensor->changes += entry->blocks[i].count;
        tensor->whole_bytes += entry->blocks[i].count == 0 ? entry->blocks[i].size : 0;
    }
    if (!(entry->patches = tl_allocate(patches, sizeof *entry->patches)))
        return tl_fail_memory(error);
    for (size_t i = 0; i < entry->block_count; i++) {
        if (starts_patch(entry, i))
            entry->patches[entry->patch_count++] = (tl_patch){&entry->blocks[i], 0};
        entry->patches[entry->patch_count - 1].count++;
    }
    tensor->base_crc = tl_join_block_crcs(entry->base_crcs, TL_CHECKSUM_BLOCK, entry->base.size);
    if (!tensor->result)
        return TL_OK;
    uint64_t covered = tensor->whole_bytes + tensor->changes * tl_word_size(entry->result.dtype);
    if (covered > entry->result.size ||
        (tensor->is_new && tensor->whole_bytes < entry->result.size))
        return TL_FAIL(error, TL_ERROR_FORMAT, "tensor \"%s\" has too %s elements in the delta",
                       tl_show(tensor->name).text, covered > entry->result.size ? "many" : "few");
    return TL_OK;
}

tl_status tl_delta_index_finish(tl_delta_index *index, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < index->count; i++)
        status = finish_entry(index->entries[i], error);
    return status;
}
