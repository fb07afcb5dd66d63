/* From s3://bucket/key to a URL and credentials, as AWS's own tools find them in the environment
 * and in their two files. Nothing here asks the network: not an instance's metadata, nor a token
 * service.
 */
#include <stdio.h>
#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "net/endpoint.h"
#include "os/path.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define BUCKET_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"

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

typedef struct profile {
    char *values[SETTING_COUNT];
} profile;

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size > 0 && strchr(" \t\r\n", text[size - 1]);)
        text[--size] = '\0';
    return text;
}

static void read_setting(profile *profile, char *line) {
    static const char *const names[] = {"aws_access_key_id", "aws_secret_access_key",
                                        "aws_session_token", "region", "endpoint_url"};
    char *sign = strchr(line, '=');
    if (!sign)
        return;
    *sign = '\0';
    const char *value = trim(sign + 1);
    for (size_t i = 0; i < SETTING_COUNT && value[0]; i++) {
        if (!profile->values[i] && strcasecmp(trim(line), names[i]) == 0)
            profile->values[i] = tl_concatenate(value, "", "");
    }
}

static bool opens_section(char *line, const char *wanted) {
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    return strcmp(strncmp(name, "profile ", 8) == 0 ? trim(name + 8) : name, wanted) == 0;
}

/* What the profile has already stays. A file that cannot be read has nothing to add. */
static void read_profile(profile *profile, const char *variable, const char *usual) {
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

/* The three come from one place, so that a key never meets another's token. */
static tl_status read_credentials(tl_endpoint *endpoint, const profile *profile, const char *region,
                                  tl_error *error) {
    bool is_set = tl_variable("AWS_ACCESS_KEY_ID");
    const char *key = is_set ? tl_variable("AWS_ACCESS_KEY_ID") : profile->values[KEY];
    const char *secret = is_set ? tl_variable("AWS_SECRET_ACCESS_KEY") : profile->values[SECRET];
    const char *token =
        is_set ? first_of("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", NULL) : profile->values[TOKEN];
    tl_text name;
    if (!key)
        return TL_OK;
    if (!secret || !tl_read_secret(key, &name) || name.size != strlen(key))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the AWS access key %s",
                       secret ? "has characters that no key has" : "comes without its secret");
    tl_aws_credentials *ours = &endpoint->credentials.aws;
    tl_aws_credentials_free(ours);
    ours->access_key = tl_concatenate(key, "", "");
    ours->secret_key = tl_concatenate(secret, "", "");
    ours->region = tl_concatenate(region, "", "");
    if (!ours->access_key || !ours->secret_key || !ours->region)
        return tl_fail_memory(error);
    return token ? tl_copy_secret(&ours->session_token, "", token, "the AWS session token", error)
                 : TL_OK;
}

/* A bucket with a dot in its name would not match the certificate as part of a host name. */
static void build_bucket_url(tl_builder *url, const char *base_url, tl_text bucket,
                             const char *region) {
    bool is_in_host = !base_url && strspn(bucket.data, HOST_CHARACTERS) == bucket.size;
    tl_build_string(url, base_url ? base_url : "https://");
    if (is_in_host) {
        tl_build(url, bucket);
        tl_build_string(url, ".");
    }
    if (!base_url) {
        tl_build_string(url, "s3.");
        tl_build_string(url, region);
        tl_build_string(url, strncmp(region, "cn-", 3) ? ".amazonaws.com" : ".amazonaws.com.cn");
    }
    if (!is_in_host) {
        tl_build_string(url, base_url && base_url[strlen(base_url) - 1] == '/' ? "" : "/");
        tl_build(url, bucket);
    }
}

static tl_status set_url(tl_endpoint *endpoint, const profile *profile, const char *region,
                         tl_error *error) {
    if (!region)
        region = first_of("AWS_REGION", "AWS_DEFAULT_REGION", profile->values[REGION]);
    region = region ? region : "us-east-1";
    if (region[strspn(region, BUCKET_CHARACTERS)] != '\0')
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "\"%s\" is no AWS region",
                       tl_show_string(region).text);
    const char *bucket = strstr(endpoint->folder, "://") + 3;
    const char *key = strchr(bucket, '/');
    const char *base_url =
        first_of("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", profile->values[ENDPOINT]);
    if (base_url && strpbrk(base_url, "?#"))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the S3 endpoint has a query or a fragment, so no key can follow it");
    tl_builder text = {0};
    build_bucket_url(&text, base_url, (tl_text){bucket, (size_t)(key - bucket)}, region);
    tl_build_encoded(&text, tl_text_of(key), "/");
    char *url = tl_build_finish(&text);
    tl_status status =
        url ? tl_endpoint_set_url(endpoint, url, "the S3 endpoint", error) : tl_fail_memory(error);
    free(url);
    return status == TL_OK ? read_credentials(endpoint, profile, region, error) : status;
}

tl_status tl_s3_locate(tl_endpoint *endpoint, const char *url, const char *region,
                       tl_error *error) {
    const char *bucket = strstr(url, "://") + 3;
    size_t size = strspn(bucket, BUCKET_CHARACTERS);
    if (size == 0 || !strchr("/", bucket[size]))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "an S3 URL is s3://bucket/key");
    const char *leaf = bucket[size] ? strrchr(bucket, '/') + 1 : bucket + size;
    tl_status status =
        region ? TL_OK : tl_endpoint_set_path(endpoint, url, (size_t)(leaf - url), error);
    if (status != TL_OK)
        return status;
    profile profile = {0};
    read_profile(&profile, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
    read_profile(&profile, "AWS_CONFIG_FILE", ".aws/config");
    status = set_url(endpoint, &profile, region, error);
    for (size_t i = 0; i < SETTING_COUNT; i++)
        free(profile.values[i]);
    return status;
}
