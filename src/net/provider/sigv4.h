/* AWS Signature Version 4, for a GET from S3.
 *
 * libcurl can sign too, but before 7.86 it leaves the x-amz headers out, and from 8.14 on it
 * refuses to sign a path that is sent as it is, which a key with "." or ".." in it needs. */
#ifndef TL_NET_PROVIDER_SIGV4_H
#define TL_NET_PROVIDER_SIGV4_H

#include <stdbool.h>
#include <time.h>

typedef struct tl_aws_credentials {
    char *access_key;
    char *secret_key;
    char *session_token; /* It may be NULL. */
    char *region;
} tl_aws_credentials;

/* Leaves them zeroed. */
void tl_aws_credentials_free(tl_aws_credentials *credentials);

enum {
    TL_SIGV4_MOST_HEADERS = 5
};

typedef struct tl_signed_request {
    /* Its path is spelt as it was signed, since some servers check the spelling that they get. */
    char *url;
    char *headers[TL_SIGV4_MOST_HEADERS + 1]; /* Whole lines, and then NULL. */
} tl_signed_request;

/* `origin` is "scheme://host:port" in lower case, and `target` is a path with any query. Returns
 * false if memory runs out or OpenSSL fails. Free the request then too. */
bool tl_sigv4_sign(const tl_aws_credentials *credentials, const char *origin, const char *target,
                   time_t now, tl_signed_request *request);
void tl_signed_request_free(tl_signed_request *request);

/* Whether the query has a signature of its own. S3 refuses a request that has two. */
bool tl_is_presigned(const char *url);

#endif
