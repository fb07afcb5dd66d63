/* The bounds on a transfer's retries. No request is sent. */
#include "faults.h"
#include "net/endpoint.h"
#include "net/http/transfer.h"
#include "os/system.h"

static void a_range_that_always_fails_is_given_up_although_others_arrive(void **state) {
    (void)state;
    tl_endpoint *endpoint = NULL;
    assert_ok(tl_endpoint_open("http://127.0.0.1:9/m", (tl_endpoint_options){0},
                               (tl_cancel_check){0}, &endpoint, &error));
    tl_object object = {.endpoint = endpoint, .path = endpoint->path, .is_known = true, .size = 1};
    tl_get range = {&object, 0, 1, &(struct iovec){&(char){0}, 1}, .error = &error};
    tl_transfer transfer = {.request.curl = endpoint->curl};
    tl_transfer_assign(&transfer, &range);
    for (int i = 0; i < 1000 && transfer.state != TL_TRANSFER_DONE; i++) {
        transfer.state = TL_TRANSFER_ACTIVE;
        transfer.attempt = (tl_attempt){0};
        endpoint->progressed_at = tl_sys_now();
        tl_transfer_end_request(&transfer, TL_CURLE_RECV_ERROR);
    }
    assert_fails(range.status, TL_ERROR_IO, "m: the connection was cut; gave up after 256 tries");
    tl_endpoint_release(endpoint);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_range_that_always_fails_is_given_up_although_others_arrive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
