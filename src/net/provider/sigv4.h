/* AWS Signature Version 4, for a GET from S3.
 *
 * libcurl can sign too, but before 7.86 it leaves the x-amz headers out, and from 8.14 on it
 * refuses to sign a path that is sent as it is, which a key with "." or ".." in it needs. */
#ifndef TL_NET_PROVIDER_SIGV4_H
#define TL_NET_PROVIDER_SIGV4_H

#include <time.h>

#include "net/provider/provider.h"

typedef struct tl_aws_credentials {
    char *access_key;
    char *secret_key;
    char *session_token; /* It may be NULL. */
    char *region;
} tl_aws_credentials;

/* `origin` is "scheme://host:port" in lower case, and `target` is a path with any query. Returns
 * false if memory runs out or OpenSSL fails. Free the request then too. */
bool tl_sigv4_sign(const tl_aws_credentials *credentials, const char *origin, const char *target,
                   time_t now, tl_signed_request *request);

#endif
