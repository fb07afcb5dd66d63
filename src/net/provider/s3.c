/* From s3://bucket/key to a URL and credentials, as AWS's own tools find them in the environment
 * and in their two files. Nothing here asks the network: not an instance's metadata, nor a token
 * service. */
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "net/provider/aws_profile.h"
#include "net/provider/sigv4.h"

typedef struct settings {
    tl_aws_files files;
    /* The three come from one place, so that a key never meets another's token. */
    tl_credentials from_environment;
    char region[64];
    char *base_url; /* NULL for AWS itself. */
} settings;

static void free_settings(void *state) {
    free(((settings *)state)->base_url);
    free(state);
}

/* A bucket with a dot in its name would not match the certificate as part of a host name. */
static char *url_at_aws(const char *region, const char *bucket_and_key) {
    const char *domain = strncmp(region, "cn-", 3) ? "amazonaws.com" : "amazonaws.com.cn";
    const char *key =
        bucket_and_key + strspn(bucket_and_key, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (key[0] != '/')
        return tl_format("https://s3.%s.%s/%s", region, domain, bucket_and_key);
    return tl_format("https://%.*s.s3.%s.%s%s", (int)(key - bucket_and_key), bucket_and_key, region,
                     domain, key);
}

static tl_status locate(tl_endpoint *endpoint, const char *region, tl_error *error) {
    settings *settings = endpoint->state;
    if (region[strspn(region, TL_BUCKET_CHARACTERS)] != '\0' ||
        !tl_copy_text(settings->region, sizeof settings->region, tl_text_of(region)))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "\"%s\" is no AWS region",
                       tl_show_string(region).text);
    if (settings->base_url)
        return tl_endpoint_set_bucket_url(endpoint, settings->base_url, "the S3 endpoint", error);
    tl_builder text = {0};
    tl_build_encoded(&text, tl_text_of(strstr(endpoint->folder, "://") + 3), "/");
    char *path = tl_build_finish(&text);
    char *url = path ? url_at_aws(region, path) : NULL;
    free(path);
    return tl_endpoint_set_url(endpoint, url, "the S3 endpoint", error);
}

static tl_status read_settings(tl_endpoint *endpoint, settings *settings, tl_error *error) {
    tl_credentials *keys = &settings->from_environment;
    TL_SET_CREDENTIAL(keys->access_key, tl_variable("AWS_ACCESS_KEY_ID"));
    TL_SET_CREDENTIAL(keys->secret_key, tl_variable("AWS_SECRET_ACCESS_KEY"));
    TL_SET_CREDENTIAL(keys->token,
                      tl_either_variable("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", NULL));
    endpoint->is_anonymous |= tl_is_switched_on("AWS_NO_SIGN_REQUEST");
    tl_aws_files_locate(&settings->files);
    tl_aws_profile profile;
    tl_status status = tl_aws_profile_read(&profile, &settings->files, error);
    const char *region =
        tl_either_variable("AWS_REGION", "AWS_DEFAULT_REGION", profile.settings[TL_AWS_REGION]);
    const char *base_url = tl_either_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL",
                                              profile.settings[TL_AWS_ENDPOINT]);
    if (status == TL_OK)
        status = tl_copy_setting(&settings->base_url, base_url)
                     ? locate(endpoint, region ? region : "us-east-1", error)
                     : tl_fail_memory(error);
    tl_aws_profile_free(&profile);
    return status;
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status =
        tl_endpoint_set_bucket_path(endpoint, url, "an S3 URL is s3://bucket/key", error);
    if (status != TL_OK)
        return status;
    endpoint->state = tl_allocate_zeroed(1, sizeof(settings));
    return endpoint->state ? read_settings(endpoint, endpoint->state, error)
                           : tl_fail_memory(error);
}

static tl_status find_credentials(const tl_endpoint *endpoint, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error) {
    const settings *settings = endpoint->state;
    if (!settings->from_environment.access_key[0])
        return tl_aws_find_credentials(&settings->files, credentials, cancel_check, error);
    *credentials = settings->from_environment;
    return TL_OK;
}

static tl_status use_region(tl_endpoint *endpoint, const char *region, tl_status outcome,
                            tl_error *error) {
    return outcome == TL_ERROR_IO ? locate(endpoint, region, error) : outcome;
}

static bool sign(const tl_endpoint *endpoint, const tl_keys *keys, tl_request_summary summary,
                 tl_signed_request *request) {
    const settings *settings = endpoint->state;
    return tl_sigv4_sign_for(endpoint, keys, settings->region, summary, request);
}

static void list(const tl_endpoint *endpoint, tl_page_request *request) {
    static const tl_listing_format format = {
        .is_xml = true,
        .file = "/ListBucketResult/Contents",
        .name = "/Key",
        .size = "/Size",
        .modified = "/LastModified",
        .folder = "/ListBucketResult/CommonPrefixes/Prefix",
        .marker = "/ListBucketResult/NextContinuationToken",
        .encoding = "<EncodingType>url<",
    };
    request->format = &format;
    request->prefix = tl_key_of(request->folder);
    tl_build_bucket_url(&request->url, endpoint);
    tl_build_parameter(&request->url,
                       "?list-type=2&delimiter=%2F&encoding-type=url&prefix=", request->prefix);
    tl_build_parameter(&request->url, "&continuation-token=", request->marker);
}

#define WAYS                                                                                       \
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE to a profile with keys or a " \
    "credential_process" TL_SDK_ADVICE("botocore, which knows roles and SSO")

static const char *advise(const tl_endpoint *endpoint, int status) {
    (void)status;
    if (endpoint->keys)
        return "check the AWS credentials, and that the object exists; for a public bucket, "
               "TENSORLIFT_CREDENTIALS=none sends no signature";
    if (((const settings *)endpoint->state)->files.is_named)
        return "the profile that AWS_PROFILE or AWS_DEFAULT_PROFILE names is missing, or has no "
               "access key; " WAYS;
    return "no AWS credentials were found; " WAYS;
}

const tl_provider tl_s3_provider = {
    .open = open_endpoint,
    .advise = advise,
    .free_state = free_settings,
    .find_credentials = find_credentials,
    .sign = sign,
    .list = list,
    .hint_header = "x-amz-bucket-region",
    .hint_tag = "<Region>",
    .use_hint = use_region,
    .ca_variable = "AWS_CA_BUNDLE",
    .has_atomic_reads = true,
    .has_content_tags = true,
    .takes_uploads = true,
};
