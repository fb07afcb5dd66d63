/* Holding a whole model against its checksums. */
#ifndef TENSORLIFT_VERIFY_H
#define TENSORLIFT_VERIFY_H

#include <tensorlift/load.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tl_verify_options {
    size_t struct_size;
    tl_damage_callback on_damage; /* Runs once for each damaged tensor. */
    void *damage_context;
    tl_progress progress;
    void *progress_context;
} tl_verify_options;

/* Reads every byte, from the storage and not the page cache where the mount allows, in bounded
 * memory. Damage is TL_ERROR_DAMAGED once all has been read. `*verified`, unless that is NULL,
 * becomes the number of tensors that matched; those in a file without checksums are not counted,
 * and are no error. */
tl_status tl_verify(const tl_model *model, const tl_verify_options *options, size_t *verified,
                    tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
