/* One thread's connections to an endpoint, and the fetches that it has going on them. Between uses
 * a session rests in its endpoint, so that the next load finds the connections open. */
#ifndef TL_NET_HTTP_SESSION_H
#define TL_NET_HTTP_SESSION_H

#include "net/http/fetch.h"

typedef struct tl_session tl_session;

/* Takes a session of the object's endpoint if `*session` is NULL. Returns false if the fetch has
 * failed already; otherwise it stays in use until it is reaped. */
bool tl_session_submit(tl_session **session, tl_fetch *fetch);

/* Returns a fetch that is over, or without `wait` perhaps NULL. */
tl_fetch *tl_session_reap(tl_session *session, bool wait);

/* With no fetch going. It accepts NULL. */
void tl_session_give_back(tl_session *session);

/* Closes the sessions that rest in the endpoint. */
void tl_endpoint_close_connections(tl_endpoint *endpoint);

#endif
