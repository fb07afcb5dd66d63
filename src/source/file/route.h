/* The route of each read of a local file: through the page cache or around it, by which engine. */
#ifndef TL_SOURCE_FILE_ROUTE_H
#define TL_SOURCE_FILE_ROUTE_H

#include "source/file/state.h"

/* Readies a handle whose file is open for the routes that the strategy may take. */
tl_status tl_open_routes(tl_file_handle *handle, const tl_strategy *strategy, tl_error *error);

/* Tells the kernel whether reading ahead would serve this load. */
void tl_advise_readahead(tl_file_handle *handle, const tl_strategy *strategy);

/* Registers the file with cuFile unless that was tried before, and says whether cuFile takes it. */
bool tl_open_cufile_route(tl_file_handle *handle, const tl_gpu *gpu);

/* As `prepare` and `complete` in tl_source_ops. */
tl_status tl_route_prepare(tl_read *read, uint64_t begin, uint64_t end);
tl_status tl_route_complete(tl_read *read);

#endif
