/* From az://container/path to Azure Blob Storage, with an account's key, a shared access signature
 * or a bearer token. */
#include <locale.h>
#include <openssl/evp.h>
#include <strings.h>
#include <time.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/sha256.h"
#include "net/provider/provider.h"
#include "os/listing.h"

#define VERSION "2021-12-02" /* Of the API. A request without one gets no ranges. */

typedef struct account {
    char name[128];
    char key[256]; /* In Base64. It may be empty. */
} account;

/* Returns a setting from the connection string, "Name=value;Name=value", or else from a variable.
 */
static tl_text find_setting(const char *name, const char *variable, const char *other) {
    const char *text = tl_variable("AZURE_STORAGE_CONNECTION_STRING");
    for (size_t size = strlen(name); text && *(text += strspn(text, "; "));
         text += strcspn(text, ";")) {
        if (strncasecmp(text, name, size) == 0 && text[size] == '=')
            return tl_trim((tl_text){text + size + 1, strcspn(text + size + 1, ";")});
    }
    return tl_trim(tl_text_of(variable ? tl_either_variable(variable, other, "") : ""));
}

static void build_setting(tl_builder *builder, const char *name, const char *otherwise) {
    tl_text value = find_setting(name, NULL, NULL);
    tl_build(builder, value.size > 0 ? value : tl_text_of(otherwise));
}

static char *make_base_url(const account *account) {
    tl_builder url = {0};
    tl_build(&url, find_setting("BlobEndpoint", "AZURE_STORAGE_SERVICE_ENDPOINT",
                                "AZURE_STORAGE_ENDPOINT"));
    if (url.size == 0 && account->name[0]) {
        build_setting(&url, "DefaultEndpointsProtocol", "https");
        tl_build_string(&url, "://");
        tl_build_encoded(&url, tl_text_of(account->name), "");
        tl_build_string(&url, ".blob.");
        build_setting(&url, "EndpointSuffix", "core.windows.net");
    }
    return tl_build_finish(&url);
}

static tl_status set_url(tl_endpoint *endpoint, const account *account, tl_error *error) {
    char *base_url = make_base_url(account);
    if (!base_url)
        return tl_fail_memory(error);
    tl_status status =
        base_url[0] ? tl_endpoint_set_bucket_url(endpoint, base_url, "the Azure endpoint", error)
                    : TL_FAIL(error, TL_ERROR_ARGUMENT,
                              "set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING, to "
                              "say which account has this container");
    free(base_url);
    tl_text signature =
        find_setting("SharedAccessSignature", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY");
    tl_take_word(&signature, "?");
    if (status != TL_OK || signature.size == 0 || endpoint->is_anonymous)
        return status;
    return tl_endpoint_set_url(
        endpoint, tl_format("%s?%.*s", endpoint->root, (int)signature.size, signature.data),
        "the shared access signature", error);
}

/* `bytes` has room for as many as the text has. Returns how many the key has, or 0. */
static size_t decode_key(const char *text, char *bytes) {
    int size =
        EVP_DecodeBlock((unsigned char *)bytes, (const unsigned char *)text, (int)strlen(text));
    size_t padding = strlen(strchrnul(text, '='));
    return size > 0 && padding <= 2 ? (size_t)size - padding : 0;
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    tl_status status =
        tl_endpoint_set_bucket_path(endpoint, url, "an Azure URL is az://container/path", error);
    if (status != TL_OK)
        return status;
    account *account = endpoint->state = tl_allocate(1, sizeof *account);
    if (!account)
        return tl_fail_memory(error);
    tl_copy_text(
        account->name, sizeof account->name,
        find_setting("AccountName", "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"));
    tl_copy_text(account->key, sizeof account->key,
                 find_setting("AccountKey", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"));
    if (account->key[0] &&
        (!account->name[0] || !decode_key(account->key, (char[sizeof account->key]){0})))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the Azure account's key %s",
                       account->name[0] ? "is not Base64" : "comes without AZURE_STORAGE_ACCOUNT");
    return set_url(endpoint, account, error);
}

static tl_status find_credentials(const tl_endpoint *endpoint, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error) {
    (void)cancel_check, (void)error;
    const account *account = endpoint->state;
    if (account->key[0] && !endpoint->query[0]) {
        TL_SET_CREDENTIAL(credentials->access_key, account->name);
        TL_SET_CREDENTIAL(credentials->secret_key, account->key);
    }
    return TL_OK;
}

/* The path as it is sent, and then each parameter, decoded and in order, as "name:value". */
static void build_resource(tl_builder *text, const char *target) {
    const char *query = strchrnul(target, '?');
    tl_build(text, (tl_text){target, (size_t)(query - target)});
    tl_listing parameters = {0};
    for (size_t size = 0; *(query += strspn(query, "?&")); query += size) {
        size = strcspn(query, "&");
        text->has_failed |= !tl_listing_adopt(&parameters, tl_format("%.*s", (int)size, query));
    }
    tl_listing_sort(&parameters);
    for (size_t i = 0; i < parameters.count; i++) {
        char *sign = strchr(parameters.names[i], '=');
        if (sign)
            *sign = ':';
        tl_build_string(text, "\n");
        tl_build_decoded(text, tl_text_of(parameters.names[i]));
    }
    tl_listing_free(&parameters);
}

/* Our requests have none of the eleven standard headers that a signature covers. */
static char *make_authorization(const tl_keys *keys, tl_request_summary summary, const char *target,
                                const char *date) {
    tl_builder text = {0};
    tl_build_string(&text, summary.method);
    tl_build_string(&text, "\n\n\n\n\n\n\n\n\n\n\n");
    tl_build_string(&text, "\nx-ms-date:");
    tl_build_string(&text, date);
    tl_build_parameter(&text, "\nx-ms-range:bytes=", summary.range);
    tl_build_string(&text, "\nx-ms-version:" VERSION "\n/");
    tl_build_string(&text, keys->access_key);
    build_resource(&text, target);
    char key[sizeof(tl_credentials){0}.secret_key];
    tl_hmac hmac;
    bool works =
        !text.has_failed &&
        tl_hmac_sha256((tl_text){key, decode_key(keys->secret_key, key)}, tl_built(&text), &hmac);
    free(text.data);
    if (!works)
        return NULL;
    unsigned char signature[2 * sizeof hmac];
    EVP_EncodeBlock(signature, (unsigned char *)hmac.bytes, sizeof hmac.bytes);
    return tl_format("Authorization: SharedKey %s:%s", keys->access_key, signature);
}

/* The program's locale must not name the day and the month. */
static bool spell_date(char *date, size_t capacity) {
    struct tm utc;
    locale_t english = newlocale(LC_ALL_MASK, "C", NULL);
    bool works = english && gmtime_r(&(time_t){time(NULL)}, &utc) &&
                 strftime_l(date, capacity, "%a, %d %b %Y %H:%M:%S GMT", &utc, english) > 0;
    if (english)
        freelocale(english);
    return works;
}

static bool sign(const tl_endpoint *endpoint, const tl_keys *keys, tl_request_summary summary,
                 tl_signed_request *request) {
    char date[40];
    char **lines = request->headers;
    if (!spell_date(date, sizeof date) || !(lines[0] = tl_format("x-ms-date: %s", date)) ||
        !(lines[1] = tl_format("x-ms-version: " VERSION)))
        return false;
    if (!keys || !keys->access_key[0])
        return true;
    char *target = tl_target_of(endpoint->curl, summary.url);
    lines[2] = target ? make_authorization(keys, summary, target, date) : NULL;
    free(target);
    /* As Azure's own clients, this has the range in a header of Azure's, and in no other. */
    return lines[2] &&
           (!summary.range || ((lines[3] = tl_format("x-ms-range: bytes=%s", summary.range)) &&
                               (lines[4] = tl_format("Range:"))));
}

static void list(const tl_endpoint *endpoint, tl_page_request *request) {
    static const tl_listing_format format = {
        .is_xml = true,
        .file = "/EnumerationResults/Blobs/Blob",
        .name = "/Name",
        .size = "/Properties/Content-Length",
        .type = "/Properties/ResourceType",
        .folder = "/EnumerationResults/Blobs/BlobPrefix/Name",
        .marker = "/EnumerationResults/NextMarker",
    };
    tl_builder *url = &request->url;
    request->format = &format;
    request->prefix = tl_key_of(request->folder);
    tl_build_bucket_url(url, endpoint);
    tl_build_string(url, endpoint->query);
    tl_build_string(url, endpoint->query[0] ? "&" : "?");
    tl_build_string(url, "restype=container&comp=list&delimiter=%2F");
    tl_build_parameter(url, "&prefix=", request->prefix[0] ? request->prefix : NULL);
    tl_build_parameter(url, "&marker=", request->marker);
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    (void)status;
    if (endpoint->keys || endpoint->query[0])
        return "check the Azure credentials, which may have expired, and what they allow";
    return "no Azure credentials were found; set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or "
           "AZURE_STORAGE_CONNECTION_STRING" TL_SDK_ADVICE("azure-identity");
}

const tl_provider tl_azure_provider = {
    .open = open_endpoint,
    .advise = advise,
    .free_state = free,
    .find_credentials = find_credentials,
    .sign = sign,
    .list = list,
    .has_atomic_reads = true,
};
