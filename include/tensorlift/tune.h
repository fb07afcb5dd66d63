/* Finding the settings that read a storage device fastest, and remembering them. */
#ifndef TENSORLIFT_TUNE_H
#define TENSORLIFT_TUNE_H

#include <tensorlift/load.h>
#include <tensorlift/store.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The namespace of a store that holds tunings. */
#define TL_TUNING_NAMESPACE "tensorlift.tuning.v1"

/* Settings, and how they did. It lives only as long as the callback runs. */
typedef struct tl_tuning {
    const char *key; /* The device, file system, destination and CPUs, as printable text. */
    tl_engine engine;
    size_t queue_depth; /* Reads in flight; for the threads engine, its threads. */
    size_t request_size;
    double rate;   /* The median, in bytes a second; 0 if it is to be measured again. */
    double spread; /* The runs' median distance from that, as a share of it. */
    size_t runs;
    bool is_finalist; /* The others dropped out of a search early, on a run or two. */
    bool is_default;
    tl_origin origin;
} tl_tuning;

typedef void (*tl_tuning_callback)(void *context, const tl_tuning *tuning);

typedef struct tl_tune_options {
    size_t struct_size;
    double seconds;                /* To search for, up to an hour. The default is 18. */
    tl_store *store;               /* The default is TL_TUNING_NAMESPACE in the default storage. */
    tl_progress_callback progress; /* It counts milliseconds. */
    void *progress_context;
    tl_tuning_callback on_tuning; /* Hears of the winner, the other finalists, and the rest. */
    void *tuning_context;
    tl_device device; /* To load to. For a GPU, cuFile is among the engines. */
} tl_tune_options;

/* Races settings on real reads and stores the winner, in place of any earlier one. `path` is a
 * model or a folder. Without a model of 256 MiB, it reads a nameless file of its own, written
 * there. No other file is changed. The callbacks run on the calling thread. */
tl_status tl_tune(const char *path, const tl_tune_options *options, tl_error *error);

/* Hands over the tunings in a store, and returns how many other entries it has, which loads
 * ignore. `callback` may be NULL. Only the rate is kept of a tuning's runs. */
size_t tl_tunings_visit(const tl_store *store, tl_tuning_callback callback, void *context);

#ifdef __cplusplus
}
#endif

#endif
