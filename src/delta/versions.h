/* The list of a published folder's versions. docs/publishing.md has the format. */
#ifndef TL_DELTA_VERSIONS_H
#define TL_DELTA_VERSIONS_H

#include <tensorlift/versions.h>

#include "base/builder.h"
#include "format/filename.h"
#include "model/lookup.h"
#include "os/path.h"

enum {
    TL_TAG_DIGITS = 8
};

typedef struct tl_version {
    tl_version_info info;
    char tag[TL_TAG_DIGITS + 1]; /* Random, so that no two attempts at one number share a name. */
    uint64_t delta_files;
    uint64_t time; /* In seconds since 1970. */
} tl_version;

struct tl_versions {
    tl_path folder; /* A path or a URL, with any secrets. */
    tl_path shown;
    struct tl_endpoint *endpoint; /* NULL for a path. */
    tl_model_options options;
    tl_version *items;
    size_t count;
    size_t capacity;
};

/* Returns the path or the URL of something in the folder. */
tl_path tl_versions_path(const tl_versions *versions, const char *name);

typedef struct tl_version_name {
    char text[80];
} tl_version_name;

/* These are relative to the folder, and those of folders end with a slash. */
tl_version_name tl_full_folder(const tl_version *version);
tl_version_name tl_delta_folder(const tl_version *version);
tl_version_name tl_delta_file(const tl_version *version, size_t file);

/* Moves the text past the name of either folder, without its slash, if it starts with one. */
bool tl_take_version_folder(tl_text *text, uint64_t *number);

/* Whether a path in a published folder is that of one of its own files. */
bool tl_is_published_file(const char *path);
bool tl_is_in_full_folder(const char *path);

void tl_print_versions(tl_builder *text, const tl_version *items, size_t count);

/* As tl_delta_read(). */
tl_status tl_version_read_delta(const tl_versions *versions, const tl_version *version,
                                tl_delta **delta, tl_error *error);

#endif
