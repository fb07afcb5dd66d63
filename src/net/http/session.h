/* One thread's connections to an endpoint, and the GETs that it has going on them. Between uses
 * a session rests in its endpoint, so that the next load finds the connections open. */
#ifndef TL_NET_HTTP_SESSION_H
#define TL_NET_HTTP_SESSION_H

#include "net/http/get.h"

typedef struct tl_session tl_session;

/* Takes a session of the object's endpoint if `*session` is NULL. Returns false if the GET has
 * failed already; otherwise it stays in use until it is reaped. */
bool tl_session_submit(tl_session **session, tl_get *get);

/* Returns a GET that is over, or without `wait` perhaps NULL. */
tl_get *tl_session_reap(tl_session *session, bool wait);

/* Returns a session with no GET going, or NULL if memory runs out. */
tl_session *tl_session_take(tl_endpoint *endpoint);

/* Runs the caller's own handle on the session's connections, and sets libcurl's result. Returns
 * false if the check ends it first. */
bool tl_session_perform(tl_session *session, tl_curl_easy *easy, tl_cancel_check check,
                        unsigned *result);

/* With no GET going. It accepts NULL. */
void tl_session_give_back(tl_session *session);

/* Closes the sessions that rest in the endpoint. */
void tl_endpoint_close_connections(tl_endpoint *endpoint);

#endif
