/* Signatures for S3. */
#include "base/error.h"
#include "faults.h"
#include "net/provider/sigv4.h"

/* The keys, the time and the first two signatures are the examples of the S3 API reference. */
static const tl_keys example = {NULL, "AKIAIOSFODNN7EXAMPLE",
                                "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", ""};
#define EXAMPLE_ORIGIN "https://examplebucket.s3.amazonaws.com:443"
#define EXAMPLE_TIME 1369353600
#define LISTING_SIGNATURE "=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"

static bool sign(const char *origin, const char *target, tl_signed_request *request) {
    return tl_sigv4_sign(
        &(tl_sigv4_input){&example, "us-east-1", "GET", origin, target, .now = EXAMPLE_TIME},
        request);
}

static void the_published_examples_get_their_signatures(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"/?lifecycle", "=fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
        {"/?max-keys=2&prefix=J", LISTING_SIGNATURE},
        {"/?prefix=%4a&&max%2Dkeys=2", LISTING_SIGNATURE},
    };
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        tl_signed_request request;
        assert_true(sign(EXAMPLE_ORIGIN, cases[i][0], &request));
        assert_string_equal(request.headers[2], "x-amz-date: 20130524T000000Z");
        assert_contains(request.headers[3], cases[i][1]);
        assert_null(request.headers[4]);
        tl_signed_request_free(&request);
    }
}

static void only_a_scheme_s_own_port_is_left_out(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"http://a:80", "host: a"},
        {"https://a:80", "host: a:80"},
        {"http://a:443", "host: a:443"},
        {"https://[::1]:443", "host: [::1]"},
        {"http://[::1]:8080", "host: [::1]:8080"},
    };
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        tl_signed_request request;
        assert_true(sign(cases[i][0], "/", &request));
        assert_string_equal(request.headers[0], cases[i][1]);
        tl_signed_request_free(&request);
    }
}

static tl_status sign_a_listing(const void *target, bool *right) {
    tl_signed_request request;
    bool works = sign(EXAMPLE_ORIGIN, target, &request);
    *right = !works || strstr(request.headers[3], LISTING_SIGNATURE);
    tl_signed_request_free(&request);
    return works ? TL_OK : tl_fail_memory(&error);
}

static void a_lack_of_memory_gives_no_wrong_signature(void **state) {
    (void)state;
    fail_each_call_in_turn(sign_a_listing, "/?prefix=J&max-keys=2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_published_examples_get_their_signatures),
        TEST(only_a_scheme_s_own_port_is_left_out),
        TEST(a_lack_of_memory_gives_no_wrong_signature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
