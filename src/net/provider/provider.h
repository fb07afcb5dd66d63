/* A provider holds all that differs between the services that store files. The rest of src/net/
 * sends the same ranged GET requests to each, and handles redirects, retries and changed files.
 * docs/architecture.md has the recipe for adding one. */
#ifndef TL_NET_PROVIDER_PROVIDER_H
#define TL_NET_PROVIDER_PROVIDER_H

#include <stdatomic.h>

#include "base/url.h"
#include "driver/curl.h"

#define TL_BEARER "Authorization: Bearer "

enum {
    TL_MOST_SESSIONS = 64
};

/* Where the files of one remote model are, and what a request for them needs. Any number of threads
 * may use it once its first object is open, and a provider must not change it after that. */
typedef struct tl_endpoint {
    const struct tl_provider *provider;
    const tl_curl *curl;
    /* The user's URL without its secrets, for messages. `path` is the folder and then the leaf. */
    char *path;
    char *folder; /* It ends with a slash. */
    char *leaf;   /* It may be empty. */
    /* A request goes to `root`, then a path below the folder, then `query`. */
    char *root;
    char *raw_leaf; /* The leaf, percent-encoded. */
    char *query;    /* It is empty, or starts with a question mark. */
    char *origin;   /* The "scheme://host:port" of `root`. */
    /* Credentials, any of which may be NULL. They are never sent to another origin. */
    char *user;
    char *password;
    char *authorization; /* A whole header line, such as TL_BEARER and a token. */
    void *state;         /* Anything else that the provider needs to keep. */

    /* The rest is of no concern to a provider. */
    char *ca_file;
    char *ca_folder;
    uint64_t timeout;               /* In nanoseconds. */
    bool is_located;                /* The first object has opened, so `root` is final. */
    _Atomic uint64_t progressed_at; /* When any request last brought bytes. */
    _Atomic(struct tl_object *) objects;
    _Atomic(struct tl_session *) idle[TL_MOST_SESSIONS];
} tl_endpoint;

/* What a signature changes in one request. It starts zeroed, and its texts are on the heap. */
typedef struct tl_signed_request {
    char *url;        /* The URL to ask for instead, or NULL. */
    char *headers[8]; /* Whole lines to add. Unused ones are NULL. */
} tl_signed_request;

typedef struct tl_provider {
    /* Parses the user's URL, calls tl_endpoint_set_path() and tl_endpoint_set_url(), and reads any
     * credentials. It makes no request. After a failure, the caller frees the endpoint. */
    tl_status (*open)(tl_endpoint *endpoint, const char *url, tl_error *error);

    /* Returns static text that tells the user what to do about a status of 401 or 403. */
    const char *(*advise)(const tl_endpoint *endpoint, int status);

    /* The rest is optional. This one is needed by a provider that sets `state`. */
    void (*free_state)(void *state);

    /* Signs one GET of `url`, for credentials that differ from request to request. It is called
     * for each request to the origin, from many threads at once. Returns false without memory. */
    bool (*sign)(const tl_endpoint *endpoint, const char *url, tl_signed_request *request);

    /* The first response may have a hint at a better URL, such as a region or a commit. It is read
     * from this header, or else from this XML start tag in an error's body. A hint that has
     * anything but letters, digits and dashes is ignored. */
    const char *hint_header;
    const char *hint_tag;

    /* Is called if there was a hint, with the outcome of the first request. It returns TL_OK after
     * using the hint to call tl_endpoint_set_url() again, and a request that had failed is then
     * repeated. If the hint is of no use, it returns `outcome` and leaves the error alone. */
    tl_status (*use_hint)(tl_endpoint *endpoint, const char *hint, tl_status outcome,
                          tl_error *error);

    /* A variable that may name a file of certificates. It is tried before the usual ones. */
    const char *ca_variable;
    /* The user's URLs are percent-encoded already. Otherwise a "%" or "?" is part of a name. */
    bool has_encoded_urls;
    /* A response keeps its bytes even if the file is overwritten while they are being sent. That
     * saves a request for each file at the end of a load. */
    bool has_atomic_reads;
    /* All files come from one version of the folder, so its index need not be checked again. */
    bool is_immutable;
} tl_provider;

#define TL_DECLARE_PROVIDER(scheme, provider) extern const tl_provider provider;
TL_SCHEMES(TL_DECLARE_PROVIDER)

/* Sets `path`, `folder` and the leaves from a URL that has no secret. `rest` points into the URL,
 * just past the host, bucket or repository, so it is empty or starts with a slash. */
tl_status tl_endpoint_set_path(tl_endpoint *endpoint, const char *url, const char *rest,
                               tl_error *error);

/* Sets `root`, `query`, `origin` and any user from the folder's http or https URL, up to its path's
 * last slash. It frees `url`, and takes NULL for a lack of memory. Errors blame the `source`. */
tl_status tl_endpoint_set_url(tl_endpoint *endpoint, char *url, const char *source,
                              tl_error *error);

/* Replaces `*copy` with `prefix` and the trimmed secret. Fails, and blames the setting `source`, if
 * no header could hold that. */
tl_status tl_copy_secret(char **copy, const char *prefix, const char *secret, const char *source,
                         tl_error *error);

/* Returns the slash that must follow the text if it is to be a folder, or "" if it has one. */
const char *tl_missing_slash(const char *text);

/* Returns the value of an environment variable, or NULL if it is unset or empty. */
const char *tl_variable(const char *name);

/* These return a part of an http or https URL, to be freed, or NULL. The origin is
 * "scheme://host:port" in lower case, and the target is the path with any query. */
char *tl_origin_of(const tl_curl *curl, const char *url);
char *tl_target_of(const tl_curl *curl, const char *url);

void tl_signed_request_free(tl_signed_request *request);

#endif
