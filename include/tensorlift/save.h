/* Saving: to a sink, to a file or a folder, in the background, or one tensor at a time. */
#ifndef TENSORLIFT_SAVE_H
#define TENSORLIFT_SAVE_H

#include <tensorlift/context.h>
#include <tensorlift/credentials.h>
#include <tensorlift/header.h>
#include <tensorlift/load.h>
#include <tensorlift/progress.h>
#include <tensorlift/sink.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The metadata key that holds checksums. A save recomputes it or drops it, and never copies it. */
#define TL_CHECKSUM_KEY "tensorlift.crc32c.v1"

/* The `max_shard_size` that the command and Python give a folder by default. */
#define TL_USUAL_SHARD_SIZE 5000000000ULL

/* One tensor to save, at any alignment. Several may share their memory. */
typedef struct tl_input {
    size_t struct_size;
    tl_text name; /* UTF-8, unique, and not "__metadata__". */
    tl_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    const void *data; /* The first element. It may be NULL if there is none. */
    /* In bytes, of any sign, one for each dimension. NULL means row-major without gaps, which is
     * the only layout for the sub-byte dtypes and on a GPU. */
    const int64_t *strides;
    tl_device device;
    void *cuda_stream;
    bool no_cast; /* Store it in its own dtype, whatever the options say. */
} tl_input;

/* Nothing that these point to is needed once the call returns, except the callbacks' contexts. */
typedef struct tl_save_options {
    size_t struct_size;
    const tl_metadata *metadata; /* UTF-8, with unique keys. NULL means none. Each shard gets it. */
    size_t metadata_count;
    tl_dtype dtype;  /* Cast as tl_load_options.dtype does. */
    bool checksum;   /* Store a CRC32C for each tensor, and for each block of a large one. */
    bool align_data; /* Pad the header so that the data starts on a 4 KiB boundary. */
    /* Do not wait for the storage. The save stays atomic if the process is killed, but if the
     * machine goes down, both the old checkpoint and the new one may be lost. */
    bool no_durable;
    /* If set, the path is a folder, and the tensors fill shards of this many bytes in the order
     * given. A larger tensor gets a shard of its own. A new folder cannot end in .safetensors. */
    uint64_t max_shard_size;
    uint64_t header_room; /* For a recorder: the bytes it reserves. The default is 64 KiB. */
    /* Runs at the start, between writes, before the commit, and while that waits for another. */
    tl_progress_callback progress;
    void *progress_context;
    size_t threads; /* Up to 1024. The default follows the usable CPUs and the sink. */
    /* TL_ENGINE_CUFILE has tl_save(), tl_save_async() and tl_convert() write whole blocks through
     * cuFile, unless that refuses the file. By default threads write, from pinned staging. */
    tl_engine engine;
    /* Hears why, as a static text, for each file that cuFile was to write and did not. It runs
     * where `progress` does. */
    void (*on_fallback)(void *context, const char *reason);
    void *fallback_context;
    /* Hears what a cast loses, and of a name that other programs would not look for. */
    tl_warning_callback on_warning;
    void *warning_context;
    tl_context *context;                 /* It may be NULL. */
    tl_credentials_callback credentials; /* For a path that is a URL. */
    void *credentials_context;
    /* For tl_save_async(): host memory to copy the tensors into, which a later save may use again
     * once this one is done. It needs room for their bytes, and 8 KiB for each shard. */
    tl_buffer *snapshot;
} tl_save_options;

/* Sends one safetensors file to a sink, right after the bytes used, and sets `*offset`, unless
 * that is NULL, to where it starts. The sink stays open. Input that would make an unreadable file,
 * or that does not fit in a buffer, is refused before anything is written. */
tl_status tl_write(tl_sink *sink, const tl_input *tensors, size_t count,
                   const tl_save_options *options, uint64_t *offset, tl_error *error);

/* Finds how many bytes tl_write() would send. */
tl_status tl_write_size(const tl_input *tensors, size_t count, const tl_save_options *options,
                        uint64_t *size, tl_error *error);

/* Describes each tensor as tl_save() would store it, with its dtype, size and shard but no offset,
 * and gives the warnings that follow from names and dtypes. It looks at no tensor's memory.
 * `stored` has room for `count`, and its names and shapes point into the inputs. */
tl_status tl_save_preview(const tl_input *tensors, size_t count, const tl_save_options *options,
                          tl_tensor_info *stored, tl_error *error);

/* Replaces the checkpoint at `path` atomically: after a failure or a crash, a reader finds the
 * whole old one or the whole new one. The tensors may be views of the old one. The path may be
 * an s3:// or gs:// URL. */
tl_status tl_save(const char *path, const tl_input *tensors, size_t count,
                  const tl_save_options *options, tl_error *error);

/* A save that runs in the background. It belongs to the process that started it. */
typedef struct tl_saving tl_saving;

/* Returns once it has copied the tensors, which the caller may then change. `progress` runs on the
 * background thread. Saves to one path commit in the order in which they finish, so wait for one
 * before starting the next. */
tl_status tl_save_async(const char *path, const tl_input *tensors, size_t count,
                        const tl_save_options *options, tl_saving **saving, tl_error *error);

/* Allocates host memory for the snapshots of many saves, pinned if their tensors are on a GPU,
 * which `device` then is. A forked child finds it zeroed, so a fork does not slow the next copy. */
tl_status tl_snapshot_allocate(tl_device device, size_t size, tl_buffer **buffer, tl_error *error);

/* Whether waiting would return at once. Any thread may ask. */
bool tl_saving_is_done(const tl_saving *saving);

/* Waits for the save, frees the handle and returns the outcome. Call it once for each save. */
tl_status tl_saving_wait(tl_saving *saving, tl_error *error);

/* Writes one file from tensors that come one at a time, and keeps only their names and shapes in
 * memory. One thread at a time may use it, in the process that opened it. */
typedef struct tl_recorder tl_recorder;

/* The file replaces `path`, which is local, when the recorder is closed, as with tl_save(). */
tl_status tl_recorder_open(const char *path, const tl_save_options *options, tl_recorder **recorder,
                           tl_error *error);

/* The file starts right after the bytes used. Nothing else may use the sink until the recorder has
 * ended, and the sink stays open. One that only appends is TL_ERROR_UNSUPPORTED. */
tl_status tl_recorder_open_sink(tl_sink *sink, const tl_save_options *options,
                                tl_recorder **recorder, tl_error *error);

/* The tensor is written when this returns. If it fails, the recorder goes on without the tensor,
 * unless a callback sink has failed a write. */
tl_status tl_recorder_add(tl_recorder *recorder, const tl_input *tensor, tl_error *error);

/* One of these two ends a recorder, whatever the outcome. Closing writes the header and commits the
 * file. Discarding leaves the path as it was. */
tl_status tl_recorder_close(tl_recorder *recorder, tl_error *error);
void tl_recorder_discard(tl_recorder *recorder);

#ifdef __cplusplus
}
#endif

#endif
