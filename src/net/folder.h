/* What a server says of a remote folder: its files, and the version that they are of. */
#ifndef TL_NET_FOLDER_H
#define TL_NET_FOLDER_H

#include "base/file_list.h"
#include "net/provider/provider.h"

typedef enum tl_effort {
    TL_EFFORT_FULL,
    TL_EFFORT_QUICK, /* One page and one retry, for a caller that can do without. */
} tl_effort;

/* Lists a folder whose path starts with the endpoint's, sorted. A server that cannot list, or will
 * not, is TL_ERROR_UNSUPPORTED. Free the list after a failure too. */
tl_status tl_list_remote_folder(tl_endpoint *endpoint, const char *folder, tl_effort effort,
                                tl_cancel_check cancel_check, tl_file_list *list, tl_error *error);

/* Asks for the headers of a file, for the sake of the provider's hint. The file need not exist.
 * `*is_unreachable` says whether a failure is one of the network or the server, and no refusal. */
tl_status tl_ask_for_hint(tl_endpoint *endpoint, const char *path, tl_cancel_check cancel_check,
                          bool *is_unreachable, tl_error *error);

#endif
