/* From s3://bucket/key to a URL and credentials, as AWS's own tools find them in the environment
 * and in their two files. Nothing here asks the network: not an instance's metadata, nor a token
 * service. */
#include <stdio.h>
#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "net/provider/sigv4.h"
#include "os/path.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define BUCKET_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"

/* A profile is an array of these settings. */
enum {
    KEY,
    SECRET,
    TOKEN,
    REGION,
    ENDPOINT,
    SETTING_COUNT
};

enum {
    MOST_LINES = 1 << 18 /* Of a profile's file, which may be a pipe or a device. */
};

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size > 0 && strchr(" \t\r\n", text[size - 1]);)
        text[--size] = '\0';
    return text;
}

static void read_setting(char **profile, char *line) {
    static const char *const names[] = {"aws_access_key_id", "aws_secret_access_key",
                                        "aws_session_token", "region", "endpoint_url"};
    char *sign = strchr(line, '=');
    if (!sign)
        return;
    *sign = '\0';
    const char *value = trim(sign + 1);
    for (size_t i = 0; i < SETTING_COUNT && value[0]; i++) {
        if (!profile[i] && strcasecmp(trim(line), names[i]) == 0)
            profile[i] = tl_concatenate(value, "", "");
    }
}

static bool opens_section(char *line, const char *wanted) {
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    return strcmp(strncmp(name, "profile ", 8) == 0 ? trim(name + 8) : name, wanted) == 0;
}

/* What the profile has already stays. A file that cannot be read has nothing to add. */
static void read_profile(char **profile, const char *variable, const char *usual) {
    const char *name = tl_variable("AWS_PROFILE");
    const char *path = tl_variable(variable);
    const char *home = tl_variable("HOME");
    FILE *file = path || home ? fopen(path ? path : tl_path_join(home, usual).text, "re") : NULL;
    char text[16 * TL_KIB];
    bool is_inside = false;
    for (int i = 0; file && i < MOST_LINES && fgets(text, sizeof text, file); i++) {
        char *line = trim(text);
        if (line[0] == '[')
            is_inside = opens_section(line, name ? name : "default");
        else if (is_inside)
            read_setting(profile, line);
    }
    if (file)
        fclose(file);
}

static const char *first_of(const char *variable, const char *other, const char *otherwise) {
    return tl_variable(variable) ? tl_variable(variable)
           : tl_variable(other)  ? tl_variable(other)
                                 : otherwise;
}

static void free_credentials(void *state) {
    tl_aws_credentials *credentials = state;
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->session_token);
    free(credentials->region);
    free(credentials);
}

/* The three come from one place, so that a key never meets another's token. */
static tl_status read_credentials(tl_endpoint *endpoint, char *const *profile, const char *region,
                                  tl_error *error) {
    bool is_set = tl_variable("AWS_ACCESS_KEY_ID");
    const char *key = is_set ? tl_variable("AWS_ACCESS_KEY_ID") : profile[KEY];
    const char *secret = is_set ? tl_variable("AWS_SECRET_ACCESS_KEY") : profile[SECRET];
    const char *token =
        is_set ? first_of("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", NULL) : profile[TOKEN];
    tl_text name;
    if (!key)
        return TL_OK;
    if (!secret || !tl_read_secret(key, &name) || name.size != strlen(key))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the AWS access key %s",
                       secret ? "has characters that no key has" : "comes without its secret");
    /* The signature replaces any user in the endpoint's URL. */
    free(endpoint->user);
    free(endpoint->password);
    endpoint->user = endpoint->password = NULL;
    if (endpoint->state)
        free_credentials(endpoint->state);
    tl_aws_credentials *ours = endpoint->state = tl_allocate_zeroed(1, sizeof *ours);
    if (!ours)
        return tl_fail_memory(error);
    ours->access_key = tl_concatenate(key, "", "");
    ours->secret_key = tl_concatenate(secret, "", "");
    ours->region = tl_concatenate(region, "", "");
    if (!ours->access_key || !ours->secret_key || !ours->region)
        return tl_fail_memory(error);
    return token ? tl_copy_secret(&ours->session_token, "", token, "the AWS session token", error)
                 : TL_OK;
}

/* A bucket with a dot in its name would not match the certificate as part of a host name. */
static char *url_of(const char *base_url, const char *region, const char *bucket_and_key) {
    if (base_url)
        return tl_concatenate(base_url, tl_missing_slash(base_url), bucket_and_key);
    const char *domain = strncmp(region, "cn-", 3) ? "amazonaws.com" : "amazonaws.com.cn";
    const char *key = bucket_and_key + strspn(bucket_and_key, HOST_CHARACTERS);
    if (key[0] != '/')
        return tl_format("https://s3.%s.%s/%s", region, domain, bucket_and_key);
    return tl_format("https://%.*s.s3.%s.%s%s", (int)(key - bucket_and_key), bucket_and_key, region,
                     domain, key);
}

static tl_status set_url(tl_endpoint *endpoint, char *const *profile, const char *region,
                         tl_error *error) {
    if (!region)
        region = first_of("AWS_REGION", "AWS_DEFAULT_REGION", profile[REGION]);
    region = region ? region : "us-east-1";
    if (region[strspn(region, BUCKET_CHARACTERS)] != '\0')
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "\"%s\" is no AWS region",
                       tl_show_string(region).text);
    const char *base_url = first_of("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", profile[ENDPOINT]);
    if (base_url && strpbrk(base_url, "?#"))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the S3 endpoint has a query or a fragment, so no key can follow it");
    tl_builder text = {0};
    tl_build_encoded(&text, tl_text_of(strstr(endpoint->folder, "://") + 3), "/");
    char *path = tl_build_finish(&text);
    char *url = path ? url_of(base_url, region, path) : NULL;
    free(path);
    tl_status status = tl_endpoint_set_url(endpoint, url, "the S3 endpoint", error);
    return status == TL_OK ? read_credentials(endpoint, profile, region, error) : status;
}

/* Without a region, it takes the configured one. */
static tl_status locate(tl_endpoint *endpoint, const char *region, tl_error *error) {
    char *profile[SETTING_COUNT] = {0};
    read_profile(profile, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
    read_profile(profile, "AWS_CONFIG_FILE", ".aws/config");
    tl_status status = set_url(endpoint, profile, region, error);
    for (size_t i = 0; i < SETTING_COUNT; i++)
        free(profile[i]);
    return status;
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    const char *bucket = strstr(url, "://") + 3;
    const char *rest = bucket + strspn(bucket, BUCKET_CHARACTERS);
    if (rest == bucket || !strchr("/", *rest))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "an S3 URL is s3://bucket/key");
    tl_status status = tl_endpoint_set_path(endpoint, url, rest, error);
    return status == TL_OK ? locate(endpoint, NULL, error) : status;
}

static tl_status use_region(tl_endpoint *endpoint, const char *region, tl_status outcome,
                            tl_error *error) {
    return outcome == TL_ERROR_IO ? locate(endpoint, region, error) : outcome;
}

/* S3 refuses a request that has two signatures. */
static bool is_presigned(const char *url) {
    const char *query = strchr(url, '?');
    return query && (strstr(query, "?X-Amz-Signature=") || strstr(query, "&X-Amz-Signature="));
}

/* Each request is signed anew, since a signature covers its path and lasts for minutes only. */
static bool sign(const tl_endpoint *endpoint, const char *url, tl_signed_request *request) {
    if (!endpoint->state || is_presigned(url))
        return true;
    char *target = tl_target_of(endpoint->curl, url);
    bool works =
        target && tl_sigv4_sign(endpoint->state, endpoint->origin, target, time(NULL), request);
    free(target);
    return works;
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    (void)status;
    if (endpoint->state)
        return "check the AWS credentials, and that the object exists";
    if (tl_variable("AWS_PROFILE"))
        return "the profile that AWS_PROFILE names is missing, or has no access key";
    return "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
           "AWS_PROFILE";
}

const tl_provider tl_s3_provider = {
    .open = open_endpoint,
    .advise = advise,
    .free_state = free_credentials,
    .sign = sign,
    .hint_header = "x-amz-bucket-region",
    .hint_tag = "<Region>",
    .use_hint = use_region,
    .ca_variable = "AWS_CA_BUNDLE",
    .has_atomic_reads = true,
};
