#include "model/index_file.h"

#include <stdlib.h>

#include "base/error.h"
#include "format/filename.h"
#include "model/file_head.h"
#include "os/path.h"
#include "source/file/file.h"

tl_status tl_index_file_read(tl_index_file *file, const char *folder, const char *name,
                             tl_error *error) {
    *file = (tl_index_file){0};
    tl_path path = tl_path_join(folder, name);
    tl_file_head head;
    tl_error cause;
    tl_status status = tl_file_head_open(&head, &tl_file_source_ops, NULL, path.text, NULL, &cause);
    if (status == TL_OK && tl_file_head_is_index(&head))
        status = tl_file_head_read_index(&head, &file->index, &file->text, &cause);
    tl_source_free(head.source);
    if (status != TL_OK)
        tl_index_file_free(file);
    return status == TL_OK || status == TL_ERROR_FORMAT || status == TL_ERROR_NOT_FOUND
               ? TL_OK
               : tl_fail_as(error, &cause);
}

void tl_index_file_free(tl_index_file *file) {
    tl_index_free(&file->index);
    free(file->text);
    file->text = NULL;
}

static bool lists(const tl_index *index, const char *file) {
    return index->file_count > 0 && bsearch(&file, index->files, index->file_count,
                                            sizeof *index->files, tl_compare_strings);
}

bool tl_index_names(const tl_index *index, const char *file) {
    return lists(index, file) || lists(index, tl_path_join(".", file).text);
}

bool tl_index_has_single_as_shard(const tl_index *index) {
    return index->file_count > 1 && tl_index_names(index, TL_SINGLE_NAME);
}
