/* Opening and closing an endpoint, which is where the files of one remote model are. */
#ifndef TL_NET_ENDPOINT_H
#define TL_NET_ENDPOINT_H

#include "net/provider/provider.h"

/* Returns NULL for an unknown scheme. */
const tl_provider *tl_provider_of(const char *url);

/* It reads the environment and obtains the first credentials, but sends no request. Release the
 * endpoint after a failure too. */
tl_status tl_endpoint_open(const char *url, tl_endpoint_options options,
                           tl_cancel_check cancel_check, tl_endpoint **endpoint, tl_error *error);

/* These accept NULL. */
tl_endpoint *tl_endpoint_retain(tl_endpoint *endpoint);
void tl_endpoint_release(tl_endpoint *endpoint);

#endif
