#include "serve/published.h"

#include <inttypes.h>
#include <stdio.h>

#include "delta/versions.h"
#include "source/file/file.h"

static bool is_link(const char *path) {
    return tl_sys_read_link(path, &(char){0}, 1) >= 0;
}

/* The source holds its file, so a list that is replaced meanwhile is still sent whole. */
tl_status tl_published_file_open(tl_published_file *file, const char *folder, const char *path) {
    *file = (tl_published_file){0};
    const char *name = path + strspn(path, "/");
    tl_path whole = tl_path_join(folder, name);
    if (!tl_is_published_file(name) || is_link(whole.text) ||
        (strchr(name, '/') && is_link(tl_path_folder(whole.text).text)))
        return TL_ERROR_NOT_FOUND;
    tl_file_head head;
    tl_status status = tl_file_head_open(&head, &tl_file_source_ops, NULL, whole.text, NULL, NULL);
    if (status != TL_OK)
        return status;
    tl_shard_adopt(&file->shard, head.source);
    tl_source_close(head.source, true);
    file->served = (tl_served_file){(char *)name, head.source->size, .shard = &file->shard};
    snprintf(file->served.tag, sizeof file->served.tag, "\"%" PRIx64 "-%" PRIx64 "\"",
             head.source->size, head.source->version);
    file->served.is_passing = true;
    return TL_OK;
}

void tl_published_file_close(tl_published_file *file) {
    tl_source_free(file->shard.source);
}
