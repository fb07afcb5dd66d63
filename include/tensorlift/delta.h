/* Deltas: the elements that differ between two versions of a model, its base and its result.
 *
 * To load a result, give the deltas to tl_model_open(). This header is for making deltas, and for
 * applying them to tensors that are in memory. */
#ifndef TENSORLIFT_DELTA_H
#define TENSORLIFT_DELTA_H

#include <tensorlift/save.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A file whose metadata has this key is a delta. The value is the version of the format. */
#define TL_DELTA_KEY "tensorlift.delta"

/* Names a model by its tensors' names, dtypes, shapes and CRCs: 64 hexadecimal digits. */
typedef struct tl_content_id {
    char text[65];
} tl_content_id;

/* All of a tensor, or one rank's box of it, in host memory and in row-major order. */
typedef struct tl_part {
    size_t struct_size;
    tl_text name;
    tl_dtype dtype;
    size_t rank;
    const uint64_t *shape; /* Of the whole tensor. */
    /* The box, with a number for each dimension; or NULL for the whole. Its rows are whole bytes.
     */
    const uint64_t *start;
    const uint64_t *count;
    void *data;
    uint64_t size;    /* The bytes at `data`, which may be just some of the box's elements. */
    uint64_t skipped; /* The box's bytes that come before those. */
} tl_part;

/* Gives each part its share of the tensor's CRC32C. The shares of parts that make up a tensor, each
 * element once, add up to that CRC by exclusive or. The context may be NULL. */
tl_status tl_parts_crc(const tl_part *parts, size_t count, tl_context *context, uint32_t *crcs,
                       tl_error *error);

/* For tensors with these CRCs, in any order. It looks at no part's box or memory. */
tl_status tl_content_id_of(const tl_part *tensors, const uint32_t *crcs, size_t count,
                           tl_content_id *id, tl_error *error);

/* It never changes, so threads may share it. */
typedef struct tl_delta tl_delta;

typedef struct tl_delta_info {
    const char *path; /* As tl_model_path(). */
    tl_content_id base;
    tl_content_id result;
    size_t tensor_count; /* Those that either has. */
    uint64_t size;       /* Of its files, in bytes. */
} tl_delta_info;

typedef struct tl_delta_tensor {
    tl_text name;
    const tl_tensor_info *base; /* NULL if the base lacks it. These two have no shard or offset. */
    const tl_tensor_info *result;
    uint32_t base_crc;
    uint32_t result_crc;
    bool is_new;          /* The base lacks it, or has it in another dtype or shape. */
    uint64_t changes;     /* Elements that are stored as differences. Packed ones go by bytes. */
    uint64_t whole_bytes; /* Those that are stored as they are. */
} tl_delta_tensor;

/* Reads and verifies all of a delta, so that applying it cannot fail for the file's sake. A local
 * file is mapped, and any other is held in memory. Of the options it takes the callbacks. */
tl_status tl_delta_open(const char *path, const tl_model_options *options, tl_delta **delta,
                        tl_error *error);
void tl_delta_close(tl_delta *delta);

/* These live until the delta is closed. The last two are NULL if there is no such tensor. */
const tl_delta_info *tl_delta_describe(const tl_delta *delta);
const tl_delta_tensor *tl_delta_get(const tl_delta *delta, size_t index);
const tl_delta_tensor *tl_delta_find(const tl_delta *delta, tl_text name);

typedef struct tl_apply_options {
    size_t struct_size;
    /* The caller has checked that the parts are of the base. Without this, they must make up just
     * the tensors of the base, with its CRCs, and the deltas may add or remove none. */
    bool no_verify;
    tl_context *context; /* It may be NULL. */
} tl_apply_options;

/* Patches the parts in place, with each delta in turn. No two parts may share memory. A wrong base
 * or order is TL_ERROR_CONFLICT, and no failure has changed a byte. It cannot be cancelled. */
tl_status tl_delta_apply(const tl_delta *const *deltas, size_t delta_count, const tl_part *parts,
                         size_t count, const tl_apply_options *options, tl_error *error);

/* Some changes to a part, whose positions count its box's elements, or bytes if those are packed.
 */
typedef struct tl_changes {
    size_t count;
    /* With positions, `values` has an integer of the element's size to add to the bits at each,
     * which may wrap around. With NULL, it has the new elements from `first` on. */
    const uint64_t *positions;
    uint64_t first;
    const void *values;
} tl_changes;

/* Returns false to cancel. `changes` lives while it runs. */
typedef bool (*tl_changes_callback)(void *context, const tl_changes *changes);

/* Lists what a delta does to a part, for memory that a kernel of the caller's is to patch, such as
 * a GPU's. It does not look at the part's `data`, and checks no CRC. */
tl_status tl_delta_visit(const tl_delta *delta, const tl_part *part, tl_changes_callback callback,
                         void *context, tl_error *error);

/* Makes a delta from tensors that come in batches. One thread at a time may use it. */
typedef struct tl_delta_writer tl_delta_writer;

typedef struct tl_delta_writer_options {
    size_t struct_size;
    bool updates_base; /* Copy each result over its base, where both have one dtype and shape. */
    bool in_memory;    /* Write nothing until it is closed. That is always so for a URL. */
} tl_delta_writer_options;

/* Of the save's options it takes `no_durable`, `threads`, the context and the callbacks, whose
 * contexts must live until the writer ends. `progress` is only for cancelling. */
tl_status tl_delta_writer_open(const char *path, const tl_delta_writer_options *options,
                               const tl_save_options *saving, tl_delta_writer **writer,
                               tl_error *error);

/* Compares each of `bases` with the one of `results` at its index. One of the two has no dtype if
 * that version lacks the tensor. Two of one dtype and shape must cover the same elements. Every
 * element of both versions must come once, to this writer or to that of another rank. After a
 * failure, only discarding is left. */
tl_status tl_delta_writer_add(tl_delta_writer *writer, const tl_part *bases, const tl_part *results,
                              size_t count, tl_error *error);

/* One of these two ends a writer, whatever the outcome. Closing replaces the file as tl_save()
 * does. */
tl_status tl_delta_writer_close(tl_delta_writer *writer, tl_error *error);
void tl_delta_writer_discard(tl_delta_writer *writer);

/* Writes the delta between two models, in bounded memory. The options are those of a writer. */
tl_status tl_save_delta(const tl_model *base, const tl_model *result, const char *path,
                        const tl_save_options *options, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
