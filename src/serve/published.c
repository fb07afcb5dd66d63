#include "serve/published.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "base/heap.h"
#include "delta/versions.h"
#include "source/file/file.h"

/* No request uses a source for so long, since its response has a descriptor of its own. */
#define LONGEST_IDLE (600 * TL_SECOND)

enum {
    MOST_HELD = 256
};

typedef struct held_file {
    tl_source *source; /* NULL if the place is free. */
    uint64_t used_at;
} held_file;

struct tl_published_folder {
    tl_path path;
    pthread_mutex_t lock;
    held_file held[MOST_HELD];
};

tl_published_folder *tl_published_folder_open(const char *path) {
    tl_published_folder *folder = tl_allocate(1, sizeof *folder);
    if (folder)
        *folder = (tl_published_folder){tl_path_join("", path), .lock = PTHREAD_MUTEX_INITIALIZER};
    return folder;
}

void tl_published_folder_close(tl_published_folder *folder) {
    for (size_t i = 0; folder && i < MOST_HELD; i++)
        tl_source_free(folder->held[i].source);
    free(folder);
}

/* Returns the source that is held for the path, or NULL. If there is none, `offered` may become it.
 */
static tl_source *hold(tl_published_folder *folder, const char *path, tl_source *offered) {
    held_file *found = NULL;
    held_file *vacant = NULL;
    pthread_mutex_lock(&folder->lock);
    uint64_t now = tl_sys_now();
    for (held_file *held = folder->held; held < folder->held + MOST_HELD; held++) {
        if (held->source && now - held->used_at > LONGEST_IDLE) {
            tl_source_free(held->source);
            held->source = NULL;
        }
        if (!held->source)
            vacant = held;
        else if (strcmp(held->source->path, path) == 0)
            found = held;
    }
    if (!found && vacant)
        (found = vacant)->source = offered;
    tl_source *source = found ? found->source : NULL;
    if (found)
        found->used_at = now;
    pthread_mutex_unlock(&folder->lock);
    return source;
}

static bool is_link(const char *path) {
    return tl_sys_read_link(path, &(char){0}, 1) >= 0;
}

/* The source holds its file, so a list that is replaced meanwhile is still sent whole. */
tl_status tl_published_file_open(tl_published_file *file, tl_published_folder *folder,
                                 const char *path) {
    *file = (tl_published_file){0};
    const char *name = path + strspn(path, "/");
    tl_path whole = tl_path_join(folder->path.text, name);
    if (!tl_is_published_file(name) || is_link(whole.text) ||
        (strchr(name, '/') && is_link(tl_path_folder(whole.text).text)))
        return TL_ERROR_NOT_FOUND;
    tl_file_head head;
    tl_status status = tl_file_head_open(&head, &tl_file_source_ops, NULL, whole.text, NULL, NULL);
    tl_source *opened = status == TL_OK ? head.source : NULL;
    if (opened)
        tl_source_close(opened, true);
    tl_source *held = hold(folder, whole.text, tl_is_in_full_folder(name) ? opened : NULL);
    tl_source *source = opened ? opened : held;
    if (!source)
        return status;
    tl_shard_adopt(&file->shard, source);
    file->is_held = source == held;
    file->served = (tl_served_file){(char *)name, source->size, .shard = &file->shard};
    snprintf(file->served.tag, sizeof file->served.tag, "\"%" PRIx64 "-%" PRIx64 "\"", source->size,
             source->version);
    file->served.is_passing = true;
    return TL_OK;
}

void tl_published_file_close(tl_published_file *file) {
    if (!file->is_held)
        tl_source_free(file->shard.source);
}
