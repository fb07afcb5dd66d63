/* Where a remote model is, and what is needed to ask for its files. The environment is read once,
 * when it opens. Any number of threads may use it after its first object is open. */
#ifndef TL_NET_ENDPOINT_H
#define TL_NET_ENDPOINT_H

#include <stdatomic.h>

#include "base/text.h"
#include "driver/curl.h"
#include "net/provider/sigv4.h"

enum {
    TL_MOST_SESSIONS = 64
};

typedef enum tl_endpoint_kind {
    TL_ENDPOINT_PLAIN,
    TL_ENDPOINT_S3,
    TL_ENDPOINT_HUB,
} tl_endpoint_kind;

/* They go to the endpoint's own origin alone. Any may be NULL. */
typedef struct tl_credentials {
    char *user;
    char *password;
    char *header; /* A whole line. */
    tl_aws_credentials aws;
} tl_credentials;

typedef struct tl_endpoint {
    const tl_curl *curl;
    tl_endpoint_kind kind;
    /* For people, so without any secret: the URL, which is the folder and then the leaf. */
    char *path;
    char *folder; /* It ends with a slash. */
    char *leaf;   /* It may be empty. */
    /* For requests: the same two, and what follows each path. */
    char *root;
    char *raw_leaf;
    char *query;
    char *origin;
    tl_credentials credentials;
    char *trusted_file; /* Certificates. */
    char *trusted_folder;
    uint64_t timeout; /* In nanoseconds. */

    bool is_located;                /* Its region and its commit are known. */
    _Atomic uint64_t progressed_at; /* When any request last brought bytes. */
    _Atomic(struct tl_object *) objects;
    _Atomic(struct tl_session *) idle[TL_MOST_SESSIONS];
} tl_endpoint;

/* It makes no request. Free the endpoint after a failure too. */
tl_status tl_endpoint_open(const char *url, tl_endpoint **endpoint, tl_error *error);
void tl_endpoint_free(tl_endpoint *endpoint);

/* Returns the URL of a path below the folder, to be freed; or NULL. */
char *tl_endpoint_url(const tl_endpoint *endpoint, const char *relative);

/* Returns "scheme://host:port" of an http or https URL, to be freed; or NULL. */
char *tl_origin_of(const tl_curl *curl, const char *url);

/* Returns the path and any query of the same, to be freed; or NULL. */
char *tl_target_of(const tl_curl *curl, const char *url);

/* What the user can do about a 401 or a 403. */
const char *tl_endpoint_advice(const tl_endpoint *endpoint, int status);

/* For s3.c and hub.c. */

/* Returns a variable's value, or NULL if it is unset or empty. */
const char *tl_variable(const char *name);

/* Sets `path`, `folder` and the leaves. The folder is the first `folder_size` bytes. */
tl_status tl_endpoint_set_path(tl_endpoint *endpoint, const char *url, size_t folder_size,
                               tl_error *error);

/* Sets `root`, `query`, `origin` and any user from an http or https URL, up to the last slash of
 * its path. `source` is the setting that it is from. */
tl_status tl_endpoint_set_url(tl_endpoint *endpoint, const char *url, const char *source,
                              tl_error *error);

/* Copies a secret from the setting `source`, behind `start`, if it can stand in a header. */
tl_status tl_copy_secret(char **copy, const char *start, const char *secret, const char *source,
                         tl_error *error);

/* Has each request carry `start` and a secret from the setting `source`. */
tl_status tl_endpoint_set_token(tl_endpoint *endpoint, const char *start, const char *secret,
                                const char *source, tl_error *error);

/* With a region or a commit that a response has named, these aim an open endpoint anew. */
tl_status tl_s3_locate(tl_endpoint *endpoint, const char *url, const char *region, tl_error *error);
tl_status tl_hub_locate(tl_endpoint *endpoint, const char *url, const char *commit,
                        tl_error *error);

#endif
