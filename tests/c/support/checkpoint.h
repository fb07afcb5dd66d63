/* Checkpoints in numbered versions, which have the same names and different bytes. */
#ifndef TESTS_CHECKPOINT_H
#define TESTS_CHECKPOINT_H

#include "fixture.h"

enum {
    CHECKPOINT_TENSORS = 6,
    NO_CHECKPOINT = -1,
};

typedef struct checkpoint {
    tl_input inputs[CHECKPOINT_TENSORS];
    uint64_t shapes[CHECKPOINT_TENSORS];
    uint64_t bytes;
    unsigned char memory[];
} checkpoint;

/* Each tensor has a few more than `size` bytes. free() releases it. */
checkpoint *make_checkpoint(int version, size_t size);

#define SAVING(...) (&(tl_save_options){.struct_size = sizeof(tl_save_options), __VA_ARGS__})

tl_status save_checkpoint(const char *path, int version, size_t size,
                          const tl_save_options *options);

/* Loads and verifies what is at `path`. It must be one whole version, or else not be found. */
int version_at(const char *path);

/* The names in a folder, hidden ones too, sorted and joined by spaces. The text is static. */
const char *list_folder(const char *path);

/* Returns a file's bytes, with a NUL after them. The caller frees them. */
char *read_file(const char *path, size_t *size);
void assert_same_files(const char *a, const char *b);
void flip_bit(const char *path, uint64_t offset);

/* A sink's memory, for callbacks. Each write starts on a multiple of `alignment`, if that is set.
 */
typedef struct tape {
    unsigned char *bytes;
    size_t used;
    size_t alignment;
    int failure; /* What the callbacks return. */
    int closes;
} tape;

typedef enum tape_kind {
    ONLY_APPENDS,
    WRITES_ANYWHERE,
    READS_BACK,
} tape_kind;

/* The caller frees `bytes`. */
tl_sink *open_tape(tape *tape, tape_kind kind);

#endif
