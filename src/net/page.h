/* Reading one page of a remote folder's listing. */
#ifndef TL_NET_PAGE_H
#define TL_NET_PAGE_H

#include "base/file_list.h"
#include "net/provider/provider.h"

/* Adds the page's files to the list, and any marker of the next page to `marker`. The text needs
 * TL_JSON_PADDING spare bytes, and is rewritten. What is no listing is TL_ERROR_FORMAT. */
tl_status tl_page_read(const tl_page_request *request, char *text, size_t size, tl_file_list *list,
                       tl_builder *marker, tl_error *error);

#endif
