#include "format/checksum.h"

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/quote.h"

#define DIGITS ((size_t)8)

static const char hex[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                             '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};

bool tl_is_checksum_key(tl_text key) {
    return tl_text_starts_with(key, TL_LITERAL("tensorlift.crc32c."));
}

void tl_sums_add(const tl_sums *sums, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        uint64_t block = (offset + done) / sums->block_size;
        uint64_t left = tl_min((block + 1) * sums->block_size, sums->tensor_size) - offset - done;
        size_t part = tl_min(size - done, left);
        uint32_t crc = tl_crc32c((const char *)bytes + done, part);
        tl_block_sum *sum = &sums->blocks[block - sums->first_block];
        sum->crc ^= part == left ? crc : tl_crc32c_multiply(crc, tl_crc32c_factor(left - part));
        sum->bytes += (unsigned)part;
        done += part;
    }
}

/* Makes the CRC of a whole tensor from those of its blocks. */
typedef struct whole {
    uint64_t left;
    uint64_t block_size;
    uint32_t block_factor; /* 0 until it is needed. */
    uint32_t crc;
} whole;

static void add_block(whole *whole, uint32_t crc) {
    uint64_t size = tl_min(whole->left, whole->block_size);
    if (whole->crc != 0 && (size < whole->block_size || whole->block_factor == 0))
        whole->block_factor = tl_crc32c_factor(size);
    whole->crc = tl_crc32c_multiply(whole->block_factor, whole->crc) ^ crc;
    whole->left -= size;
}

uint32_t tl_join_block_crcs(const uint32_t *crcs, uint64_t block_size, uint64_t size) {
    whole whole = {.left = size, .block_size = block_size};
    while (whole.left > 0)
        add_block(&whole, *crcs++);
    return whole.crc;
}

static void print_crc(tl_builder *builder, uint32_t crc) {
    char digits[DIGITS];
    for (size_t i = 0; i < DIGITS; i++, crc <<= 4)
        digits[i] = hex[crc >> 28];
    tl_build(builder, (tl_text){digits, DIGITS});
}

void tl_checksums_begin(tl_builder *builder) {
    tl_build_string(builder, "{\"block_size\":");
    tl_build_number(builder, TL_CHECKSUM_BLOCK);
    tl_build_string(builder, ",\"tensors\":{");
}

void tl_checksums_print(tl_builder *builder, tl_text name, const tl_sums *sums) {
    uint64_t count = tl_count_blocks(sums->tensor_size, sums->block_size);
    whole whole = {.left = sums->tensor_size, .block_size = sums->block_size};
    for (uint64_t i = 0; i < count; i++)
        add_block(&whole, sums->blocks[i].crc);
    tl_quote(builder, name);
    tl_build_string(builder, ":\"");
    print_crc(builder, whole.crc);
    tl_build_string(builder, count > 1 ? ":" : "");
    for (uint64_t i = 0; count > 1 && i < count; i++)
        print_crc(builder, sums->blocks[i].crc);
    tl_build_string(builder, "\"");
}

void tl_checksums_end(tl_builder *builder) {
    tl_build_string(builder, "}}");
}

static bool read_crc(const char *digits, uint32_t *crc) {
    *crc = 0;
    for (size_t i = 0; i < DIGITS; i++) {
        const char *digit = memchr(hex, digits[i], sizeof hex);
        if (!digit)
            return false;
        *crc = *crc << 4 | (uint32_t)(digit - hex);
    }
    return true;
}

/* `crcs` has room for one CRC for every eight characters. */
static bool read_tensor(tl_text text, uint64_t size, uint64_t block_size, uint32_t *crcs) {
    uint64_t count = tl_count_blocks(size, block_size);
    uint32_t stated = 0;
    if (text.size != (count > 1 ? DIGITS + 1 + count * DIGITS : DIGITS) ||
        !read_crc(text.data, &stated) || (count > 1 && text.data[DIGITS] != ':'))
        return false;
    whole whole = {.left = size, .block_size = block_size};
    for (uint64_t i = 0; i < count; i++) {
        if (!read_crc(text.data + text.size - (count - i) * DIGITS, &crcs[i]))
            return false;
        add_block(&whole, crcs[i]);
    }
    return whole.crc == stated;
}

static void expect_member(tl_json *json, tl_text expected) {
    tl_text key = {0};
    if (!tl_json_next_member(json, &key) || !tl_text_equal(key, expected))
        tl_json_fail(json, "expected \"block_size\" and then \"tensors\"");
}

static bool read_value(tl_json *json, const tl_header *header, tl_checksums *checksums) {
    uint32_t *crcs = (uint32_t *)&checksums->tensors[header->tensor_count];
    uint64_t block_size = 0;
    tl_json_enter_object(json);
    expect_member(json, TL_LITERAL("block_size"));
    tl_json_unsigned(json, &block_size);
    if (!tl_is_power_of_two(block_size) || block_size < 4 * TL_KIB || block_size > TL_GIB)
        return tl_json_fail(json, "the block size is no power of two from 4 KiB to 1 GiB");
    checksums->block_size = block_size;
    expect_member(json, TL_LITERAL("tensors"));
    tl_json_enter_object(json);
    tl_text name;
    for (tl_text text; tl_json_next_member(json, &name) && tl_json_string(json, &text);) {
        const tl_tensor_info *tensor = tl_header_find(header, name);
        if (tensor && read_tensor(text, tensor->size, block_size, crcs)) {
            checksums->tensors[tensor - header->tensors] = crcs;
            crcs += text.size / DIGITS;
        }
    }
    while (tl_json_next_member(json, &name))
        tl_json_skip(json);
    return tl_json_finish(json);
}

static tl_status parse(const tl_header *header, tl_text value, tl_checksums *checksums,
                       tl_error *error) {
    char *text = tl_allocate(value.size + TL_JSON_PADDING, 1);
    if (!text)
        return tl_fail_memory(error);
    memcpy(text, value.data, value.size);
    tl_json json;
    tl_json_init(&json, text, value.size);
    bool is_valid = read_value(&json, header, checksums);
    free(text);
    if (!is_valid) {
        memset(checksums->tensors, 0, header->tensor_count * sizeof *checksums->tensors);
        checksums->block_size = TL_CHECKSUM_BLOCK;
    }
    return TL_OK;
}

tl_status tl_checksums_parse(const tl_header *header, tl_checksums **result, tl_error *error) {
    const tl_text *value = NULL;
    for (size_t i = 0; i < header->metadata_count; i++) {
        if (tl_text_equal(header->metadata[i].key, TL_LITERAL(TL_CHECKSUM_KEY)))
            value = &header->metadata[i].value;
    }
    size_t size = sizeof(tl_checksums);
    if (value)
        size += header->tensor_count * sizeof(uint32_t *) + value->size / DIGITS * sizeof(uint32_t);
    tl_checksums *checksums = tl_allocate_zeroed(size, 1);
    if (!checksums)
        return tl_fail_memory(error);
    tl_status status = value ? parse(header, *value, checksums, error) : TL_OK;
    if (status == TL_OK)
        *result = checksums;
    else
        free(checksums);
    return status;
}
