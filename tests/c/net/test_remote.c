/* The client and the server together, under the sanitizers and the seam. */
#include <pthread.h>
#include <sys/wait.h>

#include "checkpoint.h"
#include "faults.h"
#include "gpus.h"
#include "os/system.h"
#include "peers.h"

#define PULLED "a.safetensors b.safetensors model.safetensors.index.json"

static bool loads_rightly(const tl_model *model, const tl_load_options *options) {
    tl_tensors *tensors = NULL;
    bool right = tl_load(model, options, &tensors, NULL) == TL_OK;
    for (size_t i = 0; right && i < tl_tensors_count(tensors); i++)
        right = has_right_bytes(tl_tensors_get(tensors, i));
    tl_tensors_free(tensors);
    return right;
}

static void a_served_model_loads_and_nothing_stays_open(void **state) {
    (void)state;
    write_many("many", "t", 3000, 700, 8);
    write_shards(5 * TL_MIB + 3);
    size_t descriptors = count_descriptors();
    for (int variant = 0; variant < 4; variant++) {
        tl_server *server =
            start_server(variant / 2 ? "many" : "model", SERVING(.resident = variant % 2));
        tl_report report = load_and_check(tl_server_url(server), NULL);
        assert_int_equal(report.engine, TL_ENGINE_HTTP);
        assert_string_equal(report.transport, "http");
        tl_server_close(server);
        assert_int_equal(count_descriptors(), descriptors);
    }
    assert_null(load_and_check("model", NULL).transport);
}

static void *load_in_small_requests(void *model) {
    return loads_rightly(model, LOADING(.request_size = 64 * TL_KIB)) ? model : NULL;
}

static void threads_share_a_remote_model(void **state) {
    (void)state;
    write_shards(TL_MIB);
    tl_server *server = start_server("model", NULL);
    tl_model *model = open_model(tl_server_url(server));
    pthread_t threads[4];
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_in_small_requests, model), 0);
    for (size_t i = 0; i < TL_COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    tl_model_close(model);
    tl_server_close(server);
}

static void a_forked_child_makes_its_own_connections(void **state) {
    (void)state;
    write_shards(TL_MIB);
    peer peer = start_peer("model", NULL, NULL);
    tl_model *model = open_model(peer.url);
    assert_non_null(load_in_small_requests(model));
    pid_t child = fork();
    bool right = true;
    for (int i = 0; i < 5; i++)
        right &= load_in_small_requests(model) != NULL;
    tl_model_close(model);
    if (child == 0)
        _exit(!right);
    int status = -1;
    assert_true(right && waitpid(child, &status, 0) == child && status == 0);
    kill_process(peer.process);
}

static void a_remote_model_loads_to_a_gpu(void **state) {
    (void)state;
    write_shards(5 * TL_MIB + 3);
    tl_server *server = start_server("model", NULL);
    tl_tensors *tensors = load(tl_server_url(server), LOADING(.device = GPU));
    unsigned char *bytes = fetch(tl_tensors_get(tensors, 1));
    size_t right = 0;
    while (right < 5 * TL_MIB + 4 && bytes[right] == byte_of(tl_text_of("b"), right))
        right++;
    assert_int_equal(right, 5 * TL_MIB + 4);
    free(bytes);
    tl_tensors_free(tensors);
    tl_server_close(server);
}

static tl_status open_and_load(const void *url, bool *right) {
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    tl_status status = tl_model_open(url, NULL, &model, &error);
    if (status == TL_OK)
        status = tl_load(model, LOADING(.threads = 1), &tensors, &error);
    for (size_t i = 0; status == TL_OK && i < 2; i++)
        *right &= has_right_bytes(tl_tensors_get(tensors, i));
    tl_tensors_free(tensors);
    tl_model_close(model);
    return status;
}

static tl_status pull_over_a_checkpoint(const void *url, bool *right) {
    long paused = pause_faults();
    long calls = seam.calls;
    tl_model *model = open_model(url);
    seam.calls = calls;
    resume_faults(paused);
    tl_status status = tl_pull(model, "copy", NULL, &error);
    paused = pause_faults();
    calls = seam.calls;
    tl_model *copy = open_model("copy");
    *right = tl_model_tensor_count(copy) == 2 && loads_rightly(copy, NULL);
    tl_model_close(copy);
    assert_ok(tl_pull(model, "copy", NULL, &error));
    tl_model_close(model);
    assert_string_equal(list_folder("copy"), PULLED);
    seam.calls = calls;
    resume_faults(paused);
    return status;
}

static bool remove_copy(void *context, const tl_cached_copy *copy) {
    (void)context, (void)copy;
    return true;
}

/* A fetch that succeeds has the weights. Only a warning excuses a missing companion. */
static void note_warning(void *has_warned, const char *message) {
    (void)message;
    *(bool *)has_warned = true;
}

static tl_status fetch_whole(const void *url, bool *right) {
    bool has_warned = false;
    tl_model *model = NULL;
    tl_local_copy *copy = NULL;
    tl_fetch_options options = {sizeof options, .on_warning = note_warning,
                                .warning_context = &has_warned};
    tl_status status = tl_model_open(url, NULL, &model, &error);
    if (status == TL_OK)
        status = tl_fetch(model, &options, &copy, &error);
    long paused = pause_faults();
    long calls = seam.calls;
    if (status == TL_OK) {
        tl_model *local = open_model(tl_local_copy_path(copy));
        *right = loads_rightly(local, NULL) &&
                 (has_warned || strstr(list_folder(tl_local_copy_path(copy)), "config.json"));
        tl_model_close(local);
    }
    tl_local_copy_close(copy);
    tl_model_close(model);
    assert_ok(tl_cached_copies_visit(remove_copy, NULL, &error));
    seam.calls = calls;
    resume_faults(paused);
    return status;
}

static tl_status start_and_stop(const void *path, bool *right) {
    tl_model *model = NULL;
    tl_server *server = NULL;
    tl_status status = tl_model_open(path, NULL, &model, &error);
    if (status == TL_OK)
        status = tl_serve(model, SERVING(.resident = true, .companions = true), &server, &error);
    *right = (status == TL_OK) == (server != NULL);
    tl_server_close(server);
    tl_model_close(model);
    return status;
}

static void any_call_may_fail(void **state) {
    (void)state;
    char folder[] = "/dev/shm/tensorlift-XXXXXX"; /* Where a sync costs nothing. */
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    write_shards(5000);
    peer peer = start_peer("model", NULL, NULL);
    fail_each_call_in_turn(open_and_load, peer.url);
    write_text("model/config.json", "{}");
    fail_each_call_in_turn(start_and_stop, "model");
    tl_model *model = open_model(peer.url);
    assert_ok(tl_pull(model, "copy", NULL, &error));
    tl_model_close(model);
    if (IS_THOROUGH)
        fail_each_call_in_turn(pull_over_a_checkpoint, peer.url);
    kill_process(peer.process);
    peer = start_peer("model", SERVING(.companions = true), NULL);
    setenv("TENSORLIFT_CACHE", folder, true);
    fail_each_call_in_turn(fetch_whole, peer.url);
    kill_process(peer.process);
    assert_int_equal(remove_tree(folder), 0);
}

int main(void) {
    unsetenv("TENSORLIFT_TOKEN");
    setenv("no_proxy", "127.0.0.1", true);
    const struct CMUnitTest tests[] = {
        TEST(a_forked_child_makes_its_own_connections),    TEST(any_call_may_fail),
        TEST(a_served_model_loads_and_nothing_stays_open), TEST(threads_share_a_remote_model),
        GPU_TEST(a_remote_model_loads_to_a_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
