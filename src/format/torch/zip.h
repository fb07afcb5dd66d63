/* Where the entries of a zip archive are. PyTorch does not compress them, so each is a range. */
#ifndef TL_FORMAT_TORCH_ZIP_H
#define TL_FORMAT_TORCH_ZIP_H

#include "format/container.h"

typedef struct tl_zip_entry {
    tl_text name;
    uint64_t header_offset;
    uint64_t offset; /* Of its bytes, once it is located. */
    uint64_t size;
    uint32_t crc;
    bool is_stored; /* Neither compressed nor encrypted. */
} tl_zip_entry;

typedef struct tl_zip {
    char *directory; /* The names point into it. */
    uint64_t directory_offset;
    tl_zip_entry *entries;
    size_t count;
    tl_names names;
} tl_zip;

/* Free it after a failure too. */
tl_status tl_zip_read(tl_zip *zip, const tl_container_file *file, tl_error *error);
void tl_zip_free(tl_zip *zip);

/* PyTorch finds an entry in any letter case, so the names here are all in lower case. */
void tl_zip_fold_case(char *name, size_t size);

/* Reads the entry's local header, and checks that its bytes are within the archive. */
tl_status tl_zip_locate(const tl_zip *zip, const tl_container_file *file, tl_zip_entry *entry,
                        tl_error *error);

#endif
