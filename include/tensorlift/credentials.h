/* Credentials for URLs that come from the program, and may be renewed while a call runs. */
#ifndef TENSORLIFT_CREDENTIALS_H
#define TENSORLIFT_CREDENTIALS_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library owns it. Its texts start empty, and each must end with a NUL. */
typedef struct tl_credentials {
    bool were_refused; /* Set by the library: the server calls the last ones expired or invalid. */
    char access_key[256];
    char secret_key[256];
    char token[16384];  /* The session token of those keys. Without keys, a bearer token. */
    int64_t expires_at; /* In seconds since 1970, or 0 for never. */
} tl_credentials;

/* Fills in the credentials for a URL, or leaves them empty to have those of the environment used.
 * It runs before the first request, five minutes before they expire or else halfway there, and when
 * the server refuses them. It may run on any thread, but for one model or save on one at a time. */
typedef tl_status (*tl_credentials_callback)(void *context, const char *url,
                                             tl_credentials *credentials, tl_error *error);

#ifdef __cplusplus
}
#endif

#endif
