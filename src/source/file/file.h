/* A local file as a source. */
#ifndef TL_SOURCE_FILE_FILE_H
#define TL_SOURCE_FILE_FILE_H

#include "source/file/state.h"

extern const tl_source_ops tl_file_source_ops;

/* For work that only a local file allows. These return NULL for any other kind. */
const tl_file_source *tl_as_file_source(const tl_source *source);
tl_file_handle *tl_as_file_handle(tl_handle *handle);

/* Opens the very file that the source stands for, or lends the descriptor that it holds. */
tl_status tl_file_source_open(const tl_source *source, tl_file *file, tl_error *error);

#endif
