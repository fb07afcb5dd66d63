/* A shard index: {"weight_map": {"tensor name": "file name"}}, beside any other keys. */
#ifndef TL_FORMAT_SAFETENSORS_INDEX_H
#define TL_FORMAT_SAFETENSORS_INDEX_H

#include <tensorlift/error.h>

#include "base/arithmetic.h"
#include "base/names.h"

#define TL_MAX_INDEX_SIZE (256 * TL_MIB)

typedef struct tl_index_entry {
    tl_text name;
    tl_text path;
    size_t file; /* A position in the index's `files`. */
} tl_index_entry;

typedef struct tl_index {
    tl_index_entry *entries; /* No name repeats: the last one in the text wins. */
    size_t entry_count;
    tl_names names;     /* Of the entries. */
    const char **files; /* Sorted and distinct. Each is a relative path that does not climb. */
    size_t file_count;
} tl_index;

/* Parses `size` bytes, followed by TL_JSON_PADDING spare ones. It rewrites `text`, and the index
 * points into it. Free the index after a failure too. */
tl_status tl_index_parse(char *text, size_t size, tl_index *index, tl_error *error);
void tl_index_free(tl_index *index);

/* Returns NULL for a path that stays within its folder, and otherwise what is wrong with it. */
const char *tl_shard_path_problem(tl_text path);

#endif
