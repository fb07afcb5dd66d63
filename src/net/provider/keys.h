/* An endpoint's credentials, from the caller's callback or from its provider, and their renewal. */
#ifndef TL_NET_PROVIDER_KEYS_H
#define TL_NET_PROVIDER_KEYS_H

#include "net/provider/provider.h"

/* Obtains credentials again, unless the endpoint's are no longer `stale`. If they come out the
 * same, the endpoint keeps the old ones. Only one thread renews at a time, and others wait for it.
 */
tl_status tl_renew_keys(tl_endpoint *endpoint, const tl_keys *stale, bool were_refused,
                        tl_cancel_check cancel_check, tl_error *error);

/* Returns those for the next request, or NULL, after renewing any that are about to expire. */
const tl_keys *tl_current_keys(tl_endpoint *endpoint, tl_cancel_check cancel_check);

void tl_keys_free(tl_keys *newest);

#endif
