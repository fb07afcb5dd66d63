/* A provider holds all that differs between the services that store files. The rest of src/net/
 * sends the same ranged GET requests to each, and handles redirects, retries and changed files.
 * docs/architecture.md has the recipe for adding one. */
#ifndef TL_NET_PROVIDER_PROVIDER_H
#define TL_NET_PROVIDER_PROVIDER_H

#include <stdatomic.h>

#include <tensorlift/credentials.h>

#include "base/url.h"
#include "base/warning.h"
#include "driver/curl.h"
#include "os/cancel.h"

#define TL_BEARER "Authorization: Bearer "
#define TL_BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-ABCDEFGHIJKLMNOPQRSTUVWXYZ._"

/* What the advice on missing credentials ends with. */
#define TL_SDK_ADVICE(package)                                                                     \
    "; in Python, TENSORLIFT_CREDENTIALS=sdk takes them from " package ", and C takes a callback"

enum {
    TL_MOST_SESSIONS = 64
};

/* What the caller's options say about URLs. It may be zeroed. */
typedef struct tl_endpoint_options {
    tl_credentials_callback credentials;
    void *credentials_context;
    tl_warner wait_warner; /* Any thread may use it. */
} tl_endpoint_options;

/* For public options that have the credentials callback. */
#define TL_ENDPOINT_OPTIONS_OF(options)                                                            \
    ((tl_endpoint_options){(options)->credentials,                                                 \
                           .credentials_context = (options)->credentials_context})

/* One set of credentials that may be renewed. It never changes, and absent texts are empty. */
typedef struct tl_keys {
    struct tl_keys *previous; /* Requests may still use that. */
    const char *access_key;
    const char *secret_key;
    const char *token;
} tl_keys;

/* The entry of the Hub's cache that has a repository's files, or would have them. */
typedef struct tl_hub_entry {
    char *path;      /* NULL if the files have no place there. */
    char *revision;  /* As refs/ spells it. */
    char *subfolder; /* The endpoint's folder within a snapshot: empty, or up to a slash. */
    char commit[41]; /* Empty until it is known. */
    bool is_offline; /* No request may be sent. */
} tl_hub_entry;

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
    tl_hub_entry hub_entry;

    /* The rest is of no concern to a provider. */
    atomic_size_t references;
    tl_endpoint_options options;
    _Atomic(tl_keys *) keys;   /* NULL while there are none. */
    _Atomic int64_t renews_at; /* In seconds since 1970, or 0 for never. */
    _Atomic pid_t renewer;     /* The process that is renewing them, or 0. */
    bool is_anonymous;
    _Atomic uint64_t resumes_at; /* When the server's limit on the rate of requests ends. */
    char *ca_file;
    char *ca_folder;
    uint64_t timeout;               /* In nanoseconds. */
    bool is_located;                /* The first object has opened, so `root` is final. */
    _Atomic uint64_t progressed_at; /* When any request last brought bytes. */
    _Atomic(struct tl_object *) objects;
    _Atomic(struct tl_session *) idle[TL_MOST_SESSIONS];
} tl_endpoint;

/* What a signature may cover. */
typedef struct tl_request_summary {
    const char *method;
    const char *url;
    const char *range; /* "0-4095", or NULL. */
    bool has_body;
} tl_request_summary;

/* What a signature changes in one request. It starts zeroed, and its texts are on the heap. */
typedef struct tl_signed_request {
    char *url;        /* The URL to ask for instead, or NULL. */
    char *headers[8]; /* Whole lines to add. Unused ones are NULL. */
} tl_signed_request;

/* Where the values are in one page of a listing, as the paths of format/document.h. */
typedef struct tl_listing_format {
    bool is_xml;
    const char *file; /* An entry. The next six lie below it, and any but `name` may be NULL. */
    const char *name; /* It is a path from the bucket or repository on, if the service has those. */
    const char *size;
    const char *type; /* "directory" makes the entry a folder. */
    const char *modified;
    const char *generation;
    const char *sha256;
    const char *folder;   /* The name of a folder, where those are listed apart. */
    const char *marker;   /* Of the next page. Without one, that is in a Link header. */
    const char *encoding; /* The names are percent-encoded if the page has this text. */
} tl_listing_format;

/* The request for one page of a folder's listing. */
typedef struct tl_page_request {
    const char *folder; /* It starts with the endpoint's, and ends with a slash. */
    const char *marker; /* NULL for the first page. */
    /* From the provider. */
    tl_builder url;
    const char *prefix; /* The end of `folder` that the listed names start with. */
    const tl_listing_format *format;
} tl_page_request;

typedef struct tl_provider {
    /* Parses the user's URL, calls tl_endpoint_set_path() and tl_endpoint_set_url(), and reads any
     * credentials. It makes no request. After a failure, the caller frees the endpoint. */
    tl_status (*open)(tl_endpoint *endpoint, const char *url, tl_error *error);

    /* Returns static text that tells the user what to do about a status of 401 or 403. */
    const char *(*advise)(const tl_endpoint *endpoint, int status);

    /* The rest is optional. This one is needed by a provider that sets `state`. */
    void (*free_state)(void *state);

    /* Fills in credentials that may be renewed, or leaves them empty. It runs after `open`, and
     * again on any thread when they expire or are refused, so it must not read the environment. */
    tl_status (*find_credentials)(const tl_endpoint *endpoint, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error);

    /* Signs one request. It is called for each one to the origin, from many threads at once. `keys`
     * may be NULL. A bearer token is sent without its help. Returns false without memory. */
    bool (*sign)(const tl_endpoint *endpoint, const tl_keys *keys, tl_request_summary summary,
                 tl_signed_request *request);

    /* Completes the request for a page of the files and folders that are directly in a folder. */
    void (*list)(const tl_endpoint *endpoint, tl_page_request *request);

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
    /* A 429 says in a RateLimit header how long to wait, and `advise` knows that status too. */
    bool announces_rate_limits;
    /* A redirect's URL may be good only for the range that was asked for, so none is. */
    bool binds_redirects;
    /* An ETag follows from a file's bytes, so it tells the file under any name. */
    bool has_content_tags;
    /* It takes the multipart uploads of S3. */
    bool takes_uploads;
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

/* Calls the provider's `use_hint`, if there is a hint and the endpoint is not located yet. */
tl_status tl_endpoint_use_hint(tl_endpoint *endpoint, const char *hint, tl_status outcome,
                               tl_error *error);

/* Adds the URL of a file or a folder whose path starts with the endpoint's folder. */
void tl_build_url(tl_builder *builder, const tl_endpoint *endpoint, const char *path);

/* For paths such as s3://bucket/key. The first returns the key. The second adds the bucket's URL,
 * without any query. */
const char *tl_key_of(const char *path);
void tl_build_bucket_url(tl_builder *builder, const tl_endpoint *endpoint);

/* Adds `start`, such as "&prefix=", and the encoded value, unless that is NULL. */
void tl_build_parameter(tl_builder *builder, const char *start, const char *value);

/* For `open`: sets the path from scheme://bucket/key, and fails with `usage` if it is not that. */
tl_status tl_endpoint_set_bucket_path(tl_endpoint *endpoint, const char *url, const char *usage,
                                      tl_error *error);

/* Sets the URL to `base_url`, which `source` names, followed by the bucket and the folder. */
tl_status tl_endpoint_set_bucket_url(tl_endpoint *endpoint, const char *base_url,
                                     const char *source, tl_error *error);

/* Copies a setting into credentials, unless it is NULL. One that is cut there is refused later. */
#define TL_SET_CREDENTIAL(field, value) tl_copy_text((field), sizeof(field), tl_text_of(value))

/* Replaces `*copy` with `prefix` and the trimmed secret. Fails, and blames the setting `source`, if
 * no header could hold that. */
tl_status tl_copy_secret(char **copy, const char *prefix, const char *secret, const char *source,
                         tl_error *error);

/* Returns the slash that must follow the text if it is to be a folder, or "" if it has one. */
const char *tl_missing_slash(const char *text);

/* Returns the value of an environment variable, or NULL if it is unset or empty. */
const char *tl_variable(const char *name);

/* Returns that of the first of two that is set, or else `otherwise`. */
const char *tl_either_variable(const char *name, const char *other, const char *otherwise);

/* Sets `*copy` to a copy of a setting that may be NULL. Returns false if memory runs out. */
bool tl_copy_setting(char **copy, const char *value);

/* These return a part of an http or https URL, to be freed, or NULL. The origin is
 * "scheme://host:port" in lower case, and the target is the path with any query. */
char *tl_origin_of(const tl_curl *curl, const char *url);
char *tl_target_of(const tl_curl *curl, const char *url);

void tl_signed_request_free(tl_signed_request *request);

#endif
