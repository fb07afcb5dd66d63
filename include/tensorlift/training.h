/* Training metadata: the JSON that trainers keep inside a header's strings, decoded. */
#ifndef TENSORLIFT_TRAINING_H
#define TENSORLIFT_TRAINING_H

#include <tensorlift/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tl_value_kind {
    TL_VALUE_NULL = 0,
    TL_VALUE_BOOLEAN = 1,
    TL_VALUE_NUMBER = 2,
    TL_VALUE_STRING = 3,
    TL_VALUE_ARRAY = 4,
    TL_VALUE_OBJECT = 5,
} tl_value_kind;

/* A JSON value. It never changes, so threads may share it. This struct will not grow. */
typedef struct tl_value {
    tl_value_kind kind;
    tl_text key;  /* As a member of an object, where it is unique; else empty. */
    tl_text text; /* A string's own; the JSON spelling of a number, a boolean or null. */
    size_t count;
    const struct tl_value *items; /* The elements or members, in their order. */
} tl_value;

/* Decodes the model's metadata into an object, which outlives the model. The caller frees it, and
 * with it all the values inside. Text that does not decode stays text, and is no error. */
tl_status tl_training_metadata(const tl_model *model, tl_value **metadata, tl_error *error);
void tl_training_metadata_free(tl_value *metadata);

/* Returns an object's member, or NULL. `object` may be NULL or of another kind, so calls nest. */
const tl_value *tl_value_find(const tl_value *object, const char *key);

/* Writes strict JSON that is safe to print, on one line unless `indent` says how many spaces a
 * level takes. `*json` is a C string, which the caller releases with free(). */
tl_status tl_value_json(const tl_value *value, size_t indent, char **json, tl_error *error);

/* One file of many. It lives only as long as the callback runs. */
typedef struct tl_training_entry {
    const char *path;
    const tl_error *error; /* NULL, or what is wrong with the file or folder; the rest is NULL. */
    const tl_model *model;
    const tl_value *metadata;
    const char *json;    /* On one line, if that was asked for. */
    const char *written; /* The path of the JSON file, if that was. */
    bool replaced;       /* A file of that name had other contents. */
    const char *kept;    /* Where those are now, or NULL. */
    const char
        *warning; /* Why only the metadata could be read, or NULL. The model is empty then. */
} tl_training_entry;

/* Returns false to cancel. It runs on any thread, but for one entry at a time, in their order. */
typedef bool (*tl_training_callback)(void *context, const tl_training_entry *entry);

typedef struct tl_training_options {
    size_t struct_size;
    bool lenient; /* As for a model; and read the metadata even of a file that cannot be loaded. */
    bool json;
    bool write; /* Put indented JSON into NAME.metadata.json, beside NAME.safetensors. */
} tl_training_options;

/* Decodes the metadata of many files in parallel, from their headers alone. A path that is a folder
 * stands for the *.safetensors files anywhere below it, in any letter case, sorted by their paths'
 * bytes. Hidden names are left out. Links are followed, but no folder is entered twice.
 *
 * A bad file is an entry with an error, and does not fail the call. */
tl_status tl_training_metadata_visit(const char *const *paths, size_t count,
                                     const tl_training_options *options,
                                     tl_training_callback callback, void *context, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
