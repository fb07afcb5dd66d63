/* Opening and closing an endpoint, which is where the files of one remote model are. */
#ifndef TL_NET_ENDPOINT_H
#define TL_NET_ENDPOINT_H

#include "net/provider/provider.h"

/* It reads the environment, once, and makes no request. Free the endpoint after a failure too. */
tl_status tl_endpoint_open(const char *url, tl_endpoint **endpoint, tl_error *error);
void tl_endpoint_free(tl_endpoint *endpoint);

#endif
