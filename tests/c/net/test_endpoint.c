/* What each provider makes of a URL. Opening an endpoint sends no request. */
#include "base/arithmetic.h"
#include "faults.h"
#include "net/endpoint.h"
#include "net/provider/keys.h"

static int use_dummy_settings(void **state) {
    (void)state;
    unsetenv("AWS_ENDPOINT_URL");
    unsetenv("AWS_ENDPOINT_URL_S3");
    unsetenv("HF_ENDPOINT");
    unsetenv("STORAGE_EMULATOR_HOST");
    unsetenv("TENSORLIFT_CREDENTIALS");
    setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=me;AccountKey=ZHVtbXk=", 1);
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    setenv("AWS_ACCESS_KEY_ID", "dummy", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "dummy", 1);
    setenv("AWS_SESSION_TOKEN", "dummy", 1);
    setenv("AWS_REGION", "eu-west-1", 1);
    return setenv("HF_TOKEN", "dummy", 1);
}

static void a_url_is_split_into_a_root_and_a_leaf(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"http://HOST", "http://host/", ""},
        {"https://me:word@host:8/a/b%20c?d", "https://host:8/a/", "b c"},
        {"s3://bucket", "https://bucket.s3.eu-west-1.amazonaws.com/", ""},
        {"s3://bucket/a b/c%20", "https://bucket.s3.eu-west-1.amazonaws.com/a%20b/", "c%20"},
        {"s3://with.dot/a/", "https://s3.eu-west-1.amazonaws.com/with.dot/a/", ""},
        {"gs://bucket/a b/c", "https://storage.googleapis.com/bucket/a%20b/", "c"},
        {"az://box/a b/c", "https://me.blob.core.windows.net/box/a%20b/", "c"},
        {"hf://models/me/it", "https://huggingface.co/me/it/resolve/main/", ""},
        {"hf://datasets/me/it@v1/a", "https://huggingface.co/datasets/me/it/resolve/v1/", "a"},
        {"hf://buckets/me/it/a/b", "https://huggingface.co/buckets/me/it/resolve/a/", "b"},
        {"hf://me/it", "https://huggingface.co/me/it/resolve/main/", ""},
        {"hf://me/it@refs/pr/1/a/b", "https://huggingface.co/me/it/resolve/refs%2Fpr%2F1/a/", "b"},
    };
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        tl_endpoint *endpoint = NULL;
        assert_ok(tl_endpoint_open(cases[i][0], (tl_endpoint_options){0}, (tl_cancel_check){0},
                                   &endpoint, &error));
        assert_string_equal(endpoint->root, cases[i][1]);
        assert_string_equal(endpoint->leaf, cases[i][2]);
        tl_endpoint_release(endpoint);
    }
}

static void a_hint_moves_the_root(void **state) {
    (void)state;
    static const struct {
        const char *url;
        tl_status outcome;
        const char *hint;
        const char *root;
    } cases[] = {
        {"s3://b/a/c", TL_ERROR_IO, "cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn/a/"},
        {"s3://b/a/c", TL_OK, "us-east-2", "https://b.s3.eu-west-1.amazonaws.com/a/"},
        {"hf://me/it/a/c", TL_OK, "0123", "https://huggingface.co/me/it/resolve/0123/a/"},
    };
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        tl_endpoint *endpoint = NULL;
        assert_ok(tl_endpoint_open(cases[i].url, (tl_endpoint_options){0}, (tl_cancel_check){0},
                                   &endpoint, &error));
        assert_ok(endpoint->provider->use_hint(endpoint, cases[i].hint, cases[i].outcome, &error));
        assert_string_equal(endpoint->root, cases[i].root);
        tl_endpoint_release(endpoint);
    }
}

static tl_status open_and_free(const void *url, bool *right) {
    tl_endpoint *endpoint = NULL;
    tl_status status =
        tl_endpoint_open(url, (tl_endpoint_options){0}, (tl_cancel_check){0}, &endpoint, &error);
    *right = status != TL_OK || (endpoint->root && endpoint->origin && endpoint->folder);
    tl_endpoint_release(endpoint);
    return status;
}

static void an_unknown_scheme_is_told_the_known_ones(void **state) {
    (void)state;
    assert_fails(open_and_free("ftp://host/a", &(bool){0}), TL_ERROR_ARGUMENT,
                 "a URL starts with http, https, s3");
}

/* Each call gives the next token. The fourth fails. */
static tl_status give_token(void *calls, const char *url, tl_credentials *credentials,
                            tl_error *failure) {
    int number = ++*(int *)calls;
    snprintf(credentials->token, sizeof credentials->token, "%s-%d-%d", url, number,
             credentials->were_refused);
    credentials->expires_at = time(NULL) + 3600;
    snprintf(failure->message, sizeof failure->message, "the vault is closed");
    return number < 4 ? TL_OK : TL_ERROR_IO;
}

static void a_callback_renews_credentials_that_are_due_or_refused(void **state) {
    (void)state;
    int calls = 0;
    const tl_cancel_check never = {0};
    tl_endpoint *endpoint = NULL;
    assert_ok(tl_endpoint_open("s3://b/c",
                               (tl_endpoint_options){give_token, .credentials_context = &calls},
                               never, &endpoint, &error));
    const tl_keys *first = tl_current_keys(endpoint, never);
    assert_string_equal(first->token, "s3://b/c-1-0");
    assert_string_equal(first->access_key, "");
    assert_in_range(endpoint->renews_at - time(NULL), 3200, 3300);
    for (int requests = 0; requests < 2; requests++)
        assert_ok(tl_renew_keys(endpoint, first, true, never, &error));
    assert_string_equal(tl_current_keys(endpoint, never)->token, "s3://b/c-2-1");
    for (int renewals = 0; renewals < 2; renewals++) {
        endpoint->renews_at = 1;
        assert_string_equal(tl_current_keys(endpoint, never)->token, "s3://b/c-3-0");
    }
    assert_fails(tl_renew_keys(endpoint, endpoint->keys, true, never, &error), TL_ERROR_IO,
                 "the vault is closed");
    tl_endpoint_release(endpoint);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    fail_each_call_in_turn(open_and_free, "https://me:word@host/a?b");
    fail_each_call_in_turn(open_and_free, "s3://bucket/a/model.safetensors");
    fail_each_call_in_turn(open_and_free, "gs://bucket/a/");
    fail_each_call_in_turn(open_and_free, "az://box/a/");
    fail_each_call_in_turn(open_and_free, "hf://me/it/a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_url_is_split_into_a_root_and_a_leaf),
        TEST(a_hint_moves_the_root),
        TEST(an_unknown_scheme_is_told_the_known_ones),
        TEST(a_callback_renews_credentials_that_are_due_or_refused),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, use_dummy_settings, NULL);
}
