/* From gs://bucket/key to Google Cloud Storage, with an access token or with HMAC keys. Files move
 * through its XML API, which is that of S3. */
#include "base/error.h"
#include "base/heap.h"
#include "net/provider/sigv4.h"
#include "os/file.h"
#include "os/path.h"

typedef struct settings {
    tl_credentials from_environment;
    tl_path token_file; /* It may be empty. */
} settings;

static void read_settings(settings *settings) {
    tl_credentials *found = &settings->from_environment;
    const char *file = tl_variable("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE");
    settings->token_file = tl_path_expand(file ? file : "");
    TL_SET_CREDENTIAL(found->access_key, tl_variable("GS_ACCESS_KEY_ID"));
    TL_SET_CREDENTIAL(found->secret_key, tl_variable("GS_SECRET_ACCESS_KEY"));
    if (!found->access_key[0])
        TL_SET_CREDENTIAL(found->token, tl_either_variable("CLOUDSDK_AUTH_ACCESS_TOKEN",
                                                           "GOOGLE_OAUTH_ACCESS_TOKEN", NULL));
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status = tl_endpoint_set_bucket_path(
        endpoint, url, "a Google Cloud Storage URL is gs://bucket/key", error);
    if (status != TL_OK)
        return status;
    const char *host = tl_variable("STORAGE_EMULATOR_HOST");
    host = host ? host : "https://storage.googleapis.com";
    char *base_url = tl_concatenate(tl_is_url(host) ? "" : "http://", host, "");
    endpoint->state = tl_allocate_zeroed(1, sizeof(settings));
    if (endpoint->state)
        read_settings(endpoint->state);
    status = base_url && endpoint->state
                 ? tl_endpoint_set_bucket_url(endpoint, base_url, "STORAGE_EMULATOR_HOST", error)
                 : tl_fail_memory(error);
    free(base_url);
    return status;
}

static tl_status find_credentials(const tl_endpoint *endpoint, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error) {
    (void)cancel_check;
    const settings *settings = endpoint->state;
    const char *file = settings->token_file.text;
    *credentials = settings->from_environment;
    if (credentials->access_key[0] || credentials->token[0] || !file[0] ||
        tl_read_setting(file, credentials->token, sizeof credentials->token))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_IO,
                   "cannot read %s, which CLOUDSDK_AUTH_ACCESS_TOKEN_FILE names",
                   tl_show_string(file).text);
}

static bool sign(const tl_endpoint *endpoint, const tl_keys *keys, tl_request_summary summary,
                 tl_signed_request *request) {
    return tl_sigv4_sign_for(endpoint, keys, "auto", summary, request);
}

/* Emulators list only through the JSON API, which takes no HMAC keys. */
static void list(const tl_endpoint *endpoint, tl_page_request *request) {
    static const tl_listing_format format = {
        .file = "/items",
        .name = "/name",
        .size = "/size",
        .modified = "/updated",
        .generation = "/generation",
        .folder = "/prefixes",
        .marker = "/nextPageToken",
    };
    const tl_keys *keys = endpoint->keys;
    if (keys && keys->access_key[0]) {
        tl_s3_provider.list(endpoint, request);
        return;
    }
    tl_builder *url = &request->url;
    const char *bucket = strstr(request->folder, "://") + 3;
    tl_text name = {bucket, strcspn(bucket, "/")};
    request->format = &format;
    request->prefix = tl_key_of(request->folder);
    tl_build_bucket_url(url, endpoint);
    url->size -= url->has_failed ? 0 : name.size;
    tl_build_string(url, "storage/v1/b/");
    tl_build(url, name);
    tl_build_parameter(url, "/o?delimiter=%2F&prefix=", request->prefix);
    tl_build_parameter(url, "&pageToken=", request->marker);
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    (void)status;
    if (endpoint->keys)
        return "check the Google credentials, which may have expired, and that the object exists";
    return "no Google credentials were found; set CLOUDSDK_AUTH_ACCESS_TOKEN to what `gcloud auth "
           "print-access-token` prints, or GS_ACCESS_KEY_ID and GS_SECRET_ACCESS_KEY" TL_SDK_ADVICE(
               "google-auth");
}

const tl_provider tl_gcs_provider = {
    .open = open_endpoint,
    .advise = advise,
    .free_state = free,
    .find_credentials = find_credentials,
    .sign = sign,
    .list = list,
    .has_atomic_reads = true,
    .has_content_tags = true,
    .takes_uploads = true,
};
