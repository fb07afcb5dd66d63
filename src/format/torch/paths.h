/* Finding the tensors and the plain values in a pickle, and naming each by its path. */
#ifndef TL_FORMAT_TORCH_PATHS_H
#define TL_FORMAT_TORCH_PATHS_H

#include "format/torch/pickle.h"

#define TL_LONGEST_NAME 4096

/* A place in the text below. A NUL follows it. */
typedef struct tl_text_place {
    uint32_t offset;
    uint32_t size;
} tl_text_place;

typedef struct tl_found {
    tl_text_place name;
    tl_text_place text; /* Of a plain value. */
    tl_pickle_id id;
} tl_found;

typedef struct tl_found_list {
    tl_found *items;
    size_t count;
    size_t capacity;
} tl_found_list;

typedef struct tl_paths {
    tl_builder text;
    tl_found_list tensors;
    tl_found_list values;
    bool omits_values; /* There were more than the limits allow. */
} tl_paths;

/* Paths start with the file's prefix. Two paths that give one name below the file's key are an
 * error. Free the result after a failure too. */
tl_status tl_find_paths(tl_paths *paths, const tl_pickle *pickle, tl_pickle_id root,
                        const tl_container_file *file, tl_error *error);
void tl_paths_free(tl_paths *paths);

static inline tl_text tl_text_at(const char *text, tl_text_place place) {
    return (tl_text){text + place.offset, place.size};
}

#endif
