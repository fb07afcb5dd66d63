#include "net/provider/keys.h"

#include <time.h>

#include "base/error.h"
#include "base/heap.h"

enum {
    MARGIN = 300, /* The seconds before they expire at which credentials are renewed. */
    PAUSE_ON_FAILURE = 10,
};

/* They go into headers. A text that fills its field has probably been cut. */
static bool tidy(char *field, size_t capacity) {
    tl_text trimmed;
    if (strnlen(field, capacity) >= capacity - 1)
        return false;
    if (field[0] == '\0')
        return true;
    bool is_sound = tl_read_secret(field, &trimmed);
    memmove(field, trimmed.data, trimmed.size);
    field[trimmed.size] = '\0';
    return is_sound;
}

static tl_status check(tl_credentials *found, tl_error *error) {
    if (!tidy(found->access_key, sizeof found->access_key))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the access key has characters that no key has, or too many");
    if (found->access_key[0] &&
        (!found->secret_key[0] || !tidy(found->secret_key, sizeof found->secret_key)))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the access key comes without a well-formed secret");
    if (!tidy(found->token, sizeof found->token))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the %s token has characters that no token has, or too many",
                       found->access_key[0] ? "session" : "bearer");
    found->secret_key[sizeof found->secret_key - 1] = '\0';
    return TL_OK;
}

static bool is_empty(const tl_credentials *found) {
    return found->access_key[0] == '\0' && found->token[0] == '\0';
}

static tl_status ask_caller(const tl_endpoint *endpoint, tl_credentials *found, tl_error *error) {
    const tl_endpoint_options *options = &endpoint->options;
    tl_error cause = {0};
    tl_status status =
        options->credentials(options->credentials_context, endpoint->path, found, &cause);
    cause.message[sizeof cause.message - 1] = '\0';
    return status == TL_OK
               ? TL_OK
               : TL_FAIL(error, status, "getting credentials failed%s%s",
                         cause.message[0] ? ": " : "", tl_show_string(cause.message).text);
}

static tl_keys *copy_keys(const tl_credentials *found, tl_keys *previous) {
    tl_keys *keys = tl_allocate(sizeof *keys + strlen(found->access_key) +
                                    strlen(found->secret_key) + strlen(found->token) + 3,
                                1);
    if (!keys)
        return NULL;
    char *access_key = (char *)(keys + 1);
    char *secret_key = stpcpy(access_key, found->access_key) + 1;
    char *token = stpcpy(secret_key, found->secret_key) + 1;
    memcpy(token, found->token, strlen(found->token) + 1);
    *keys = (tl_keys){previous, access_key, secret_key, token};
    return keys;
}

static tl_status adopt(tl_endpoint *endpoint, const tl_credentials *found, tl_error *error) {
    tl_keys *old = endpoint->keys;
    int64_t now = time(NULL);
    uint64_t left = found->expires_at > now ? (uint64_t)(found->expires_at - now) : 0;
    endpoint->renews_at =
        found->expires_at ? now + (int64_t)tl_max(left - tl_min(left - left / 2, MARGIN), 1) : 0;
    if (is_empty(found) ||
        (old && strcmp(old->access_key, found->access_key) == 0 &&
         strcmp(old->secret_key, found->secret_key) == 0 && strcmp(old->token, found->token) == 0))
        return TL_OK;
    tl_keys *keys = copy_keys(found, old);
    if (!keys)
        return tl_fail_memory(error);
    endpoint->keys = keys;
    return TL_OK;
}

static tl_status obtain(tl_endpoint *endpoint, bool were_refused, tl_cancel_check cancel_check,
                        tl_error *error) {
    tl_credentials found = {.were_refused = were_refused};
    tl_status status = endpoint->options.credentials ? ask_caller(endpoint, &found, error) : TL_OK;
    if (status == TL_OK && is_empty(&found) && endpoint->provider->find_credentials)
        status = endpoint->provider->find_credentials(endpoint, &found, cancel_check, error);
    if (status == TL_OK)
        status = check(&found, error);
    if (status == TL_OK)
        status = adopt(endpoint, &found, error);
    explicit_bzero(&found, sizeof found);
    return status;
}

/* This is no mutex, so that a forked child can take it from a thread of its parent. */
static bool become_renewer(tl_endpoint *endpoint) {
    pid_t renewer = endpoint->renewer;
    return renewer != tl_sys_process() &&
           atomic_compare_exchange_strong(&endpoint->renewer, &renewer, tl_sys_process());
}

tl_status tl_renew_keys(tl_endpoint *endpoint, const tl_keys *stale, bool were_refused,
                        tl_cancel_check cancel_check, tl_error *error) {
    while (!become_renewer(endpoint)) {
        if (tl_is_cancelled(cancel_check))
            return TL_FAIL(error, TL_ERROR_CANCELLED, "waiting for credentials was cancelled");
        tl_sys_sleep(TL_SECOND / 200);
    }
    tl_status status =
        endpoint->keys == stale ? obtain(endpoint, were_refused, cancel_check, error) : TL_OK;
    endpoint->renewer = 0;
    return status;
}

/* The old ones still serve, so nobody waits and a failure can pass. */
const tl_keys *tl_current_keys(tl_endpoint *endpoint, tl_cancel_check cancel_check) {
    int64_t due = endpoint->renews_at;
    if (due == 0 || time(NULL) < due || !become_renewer(endpoint))
        return endpoint->keys;
    if (endpoint->renews_at == due && obtain(endpoint, false, cancel_check, NULL) != TL_OK)
        endpoint->renews_at = time(NULL) + PAUSE_ON_FAILURE;
    endpoint->renewer = 0;
    return endpoint->keys;
}

void tl_keys_free(tl_keys *newest) {
    for (tl_keys *previous = NULL; newest; newest = previous) {
        previous = newest->previous;
        free(newest);
    }
}
