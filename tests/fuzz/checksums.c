/* Checksums that are accepted must have a CRC for each block of their tensor. */
#include <tensorlift/header.h>

#include "format/checksum.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char file[] =
        "\x4a\0\0\0\0\0\0\0{\"e\":[\"U8\",[0],[0,0]],\"a\":[\"U8\",[9],[0,9]],"
        "\"b\":[\"U8\",[8193],[9,8202]]}    ";
    tl_header *header = NULL;
    tl_header_options options = {.struct_size = sizeof options,
                                 .file_size = sizeof file - 1 + 8202};
    require(tl_header_parse(file, sizeof file - 1, &options, &header, NULL) == TL_OK);
    tl_header with_key = *header;
    with_key.metadata = &(tl_metadata){TL_LITERAL(TL_CHECKSUM_KEY), {(const char *)data, size}};
    with_key.metadata_count = 1;

    tl_checksums *checksums = NULL;
    require(tl_checksums_parse(&with_key, &checksums, NULL) == TL_OK);
    for (size_t i = 0; i < header->tensor_count; i++) {
        uint64_t blocks = tl_count_blocks(header->tensors[i].size, checksums->block_size);
        for (uint64_t block = 0; checksums->tensors[i] && block < blocks; block++)
            (void)((const volatile uint32_t *)checksums->tensors[i])[block];
    }
    free(checksums);
    tl_header_free(header);
    return 0;
}
