/* A request that is not for a range: it lists a folder, sends a part or removes an object. The
 * calling thread waits for it, through the redirects and retries that a range would get. */
#ifndef TL_NET_HTTP_CALL_H
#define TL_NET_HTTP_CALL_H

#include "net/http/get.h"

typedef struct tl_call {
    tl_endpoint *endpoint;
    const char *path; /* For messages. */
    const char *method;
    tl_builder url;       /* At the endpoint's origin. */
    const char *header;   /* One more line, or NULL. */
    tl_text body;         /* Of a PUT or a POST. */
    unsigned most_tries;  /* 0 for the usual bounds. */
    bool is_unrepeatable; /* It fails once it may have taken effect. */
    tl_cancel_check cancel_check;
    /* The outcome. */
    tl_response response;
    tl_builder headers; /* The response's lines. */
    tl_builder reply;   /* Its body. TL_JSON_PADDING spare bytes follow it after a success. */
    bool is_in_doubt;   /* An attempt that failed may have taken effect. */
} tl_call;

/* Succeeds with a status of 2xx, or a redirect of a HEAD. Free the call after a failure too. */
tl_status tl_call_run(tl_call *call, tl_error *error);
void tl_call_free(tl_call *call);

/* Returns the value of a header of the response, which is empty if that is absent. */
tl_text tl_call_header(const tl_call *call, const char *name);

#endif
