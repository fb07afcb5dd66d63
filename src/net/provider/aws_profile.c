#include "net/provider/aws_profile.h"

#include <stdio.h>
#include <strings.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/document.h"
#include "format/json.h"
#include "os/process.h"

enum {
    MOST_LINES = 1 << 18 /* Of a file, which may be a pipe or a device. */
};

void tl_aws_files_locate(tl_aws_files *files) {
    const char *name = tl_either_variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE", NULL);
    const char *credentials = tl_variable("AWS_SHARED_CREDENTIALS_FILE");
    const char *config = tl_variable("AWS_CONFIG_FILE");
    files->is_named = name != NULL;
    tl_copy_text(files->profile, sizeof files->profile, tl_text_of(name ? name : "default"));
    files->credentials = tl_path_expand(credentials ? credentials : "~/.aws/credentials");
    files->config = tl_path_expand(config ? config : "~/.aws/config");
}

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size > 0 && strchr(" \t\r\n", text[size - 1]);)
        text[--size] = '\0';
    return text;
}

/* What the profile has already stays. Returns false if memory runs out. */
static bool read_setting(tl_aws_profile *profile, char *line) {
    static const char *const names[TL_AWS_SETTING_COUNT] = {"aws_access_key_id",
                                                            "aws_secret_access_key",
                                                            "aws_session_token",
                                                            "credential_process",
                                                            "region",
                                                            "endpoint_url"};
    char *sign = strpbrk(line, "=:");
    if (!sign)
        return true;
    *sign = '\0';
    const char *value = trim(sign + 1);
    for (size_t i = 0; i < TL_AWS_SETTING_COUNT && value[0]; i++) {
        if (!profile->settings[i] && strcasecmp(trim(line), names[i]) == 0)
            return tl_copy_setting(&profile->settings[i], value);
    }
    return true;
}

static bool opens_section(char *line, const char *wanted) {
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    name = strncmp(name, "profile ", 8) == 0 ? trim(name + 8) : name;
    size_t size = strlen(name);
    bool is_quoted = size > 1 && strchr("\"'", name[0]) && name[size - 1] == name[0];
    return tl_text_equal(is_quoted ? (tl_text){name + 1, size - 2} : tl_text_of(name),
                         tl_text_of(wanted));
}

static bool read_file(tl_aws_profile *profile, const char *path, const char *name) {
    FILE *file = fopen(path, "re");
    char text[16 * TL_KIB];
    bool is_inside = false;
    bool works = true;
    for (int i = 0; file && works && i < MOST_LINES && fgets(text, sizeof text, file); i++) {
        char *line = trim(strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? text + 3 : text);
        if (line[0] == '[')
            is_inside = opens_section(line, name);
        else if (is_inside)
            works = read_setting(profile, line);
    }
    if (file)
        fclose(file);
    return works;
}

tl_status tl_aws_profile_read(tl_aws_profile *profile, const tl_aws_files *files, tl_error *error) {
    *profile = (tl_aws_profile){0};
    bool works = read_file(profile, files->credentials.text, files->profile) &&
                 read_file(profile, files->config.text, files->profile);
    return works ? TL_OK : tl_fail_memory(error);
}

void tl_aws_profile_free(tl_aws_profile *profile) {
    for (size_t i = 0; i < TL_AWS_SETTING_COUNT; i++)
        free(profile->settings[i]);
}

static void take_value(void *context, const char *path, tl_text value) {
    tl_credentials *found = context;
    if (strcmp(path, "/AccessKeyId") == 0)
        tl_copy_text(found->access_key, sizeof found->access_key, value);
    else if (strcmp(path, "/SecretAccessKey") == 0)
        tl_copy_text(found->secret_key, sizeof found->secret_key, value);
    else if (strcmp(path, "/SessionToken") == 0)
        tl_copy_text(found->token, sizeof found->token, value);
    else if (strcmp(path, "/Expiration") == 0)
        found->expires_at = tl_parse_time(value);
}

/* Neither the command nor its output is shown, since either may hold a secret. */
static tl_status run_process(const char *line, tl_credentials *credentials,
                             tl_cancel_check cancel_check, tl_error *error) {
    static const char what[] = "the AWS profile's credential_process";
    tl_builder output = {0};
    tl_status status = tl_run_command(line, what, cancel_check, &output, error);
    size_t size = output.size;
    tl_build_spaces(&output, TL_JSON_PADDING);
    if (status == TL_OK && output.has_failed)
        status = tl_fail_memory(error);
    if (status == TL_OK &&
        (!tl_json_walk(output.data, size, take_value, credentials) || !credentials->access_key[0]))
        status =
            TL_FAIL(error, TL_ERROR_FORMAT, "%s prints no JSON object with an AccessKeyId", what);
    free(output.data);
    return status;
}

tl_status tl_aws_find_credentials(const tl_aws_files *files, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error) {
    tl_aws_profile profile;
    tl_status status = tl_aws_profile_read(&profile, files, error);
    char *const *settings = profile.settings;
    if (status == TL_OK && settings[TL_AWS_KEY]) {
        TL_SET_CREDENTIAL(credentials->access_key, settings[TL_AWS_KEY]);
        TL_SET_CREDENTIAL(credentials->secret_key, settings[TL_AWS_SECRET]);
        TL_SET_CREDENTIAL(credentials->token, settings[TL_AWS_TOKEN]);
    } else if (status == TL_OK && settings[TL_AWS_PROCESS]) {
        status = run_process(settings[TL_AWS_PROCESS], credentials, cancel_check, error);
    }
    tl_aws_profile_free(&profile);
    return status;
}
