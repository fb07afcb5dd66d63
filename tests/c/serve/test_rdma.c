/* These need a verbs device. `make rdma-check` runs them in a connection that has Soft-RoCE. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "driver/rdma.h"
#include "gpus.h"
#include "net/rdma/protocol.h"
#include "os/system.h"
#include "peers.h"
#include "serve/state.h"

enum {
    NOBODY = 65534
};

static tl_rdma_device *need_device(void) {
    tl_rdma_device *device = NULL;
    const char *refusal = tl_rdma_device_open(&device);
    if (refusal && !getenv("SOFT_ROCE_ADDR")) {
        print_message("skipped: %s\n", refusal);
        skip();
    }
    assert_null(refusal);
    return device;
}

/* Returns whether a write of one byte through a new connection arrives. */
static bool can_write(const tl_rdma_device *device, unsigned char *target, uint32_t key) {
    tl_pair *pairs[2] = {0};
    tl_pair_address ends[2];
    tl_buffer *source = NULL;
    tl_rdma_keys keys;
    assert_ok(tl_buffer_wrap(HOST, &(char){42}, 1, &source, &error));
    assert_ok(tl_buffer_register_rdma(source, tl_rdma_device_domain(device), TL_RDMA_LOCAL_READ,
                                      &keys, &error));
    for (int i = 0; i < 2; i++)
        assert_null(tl_pair_create(device, i == 0, &pairs[i], &ends[i]));
    for (int i = 0; i < 2; i++)
        assert_null(tl_pair_connect(pairs[i], ends[1 - i].text));
    bool works =
        !tl_pair_write(pairs[0], tl_buffer_data(source), 1, keys.local, (uintptr_t)target, key);
    tl_pair_destroy(pairs[0]);
    tl_pair_destroy(pairs[1]);
    tl_buffer_release(source);
    assert_int_equal(*target == 42, works);
    *target = 0;
    return works;
}

static void a_buffer_has_just_its_access_until_it_is_released(void **state) {
    (void)state;
    tl_rdma_device *device = need_device();
    struct ibv_pd *domain = tl_rdma_device_domain(device);
    static unsigned char memory[5000];
    tl_buffer *buffer = NULL;
    tl_rdma_keys reading;
    tl_rdma_keys writing[2];
    assert_ok(tl_buffer_wrap(HOST, memory + 1, 4000, &buffer, &error));
    assert_fails(tl_buffer_register_rdma(buffer, domain, 8, &reading, &error), TL_ERROR_ARGUMENT,
                 "flags");
    assert_ok(tl_buffer_register_rdma(buffer, domain, TL_RDMA_REMOTE_READ, &reading, &error));
    for (int i = 0; i < 2; i++)
        assert_ok(
            tl_buffer_register_rdma(buffer, domain, TL_RDMA_REMOTE_WRITE, &writing[i], &error));
    assert_int_equal(writing[0].remote, writing[1].remote);
    assert_true(can_write(device, memory + 4000, writing[0].remote));
    assert_false(can_write(device, memory + 4001, writing[0].remote));
    assert_false(can_write(device, memory + 4000, reading.remote));

    write_model("file", (spec[]){BYTES("a", 100), {0}}, 0);
    tl_request request = {sizeof request, tl_text_of("a"), .buffer = buffer};
    tl_tensors *tensors = load("file", LOADING(.requests = &request, .request_count = 1));
    tl_buffer_release(buffer);
    assert_false(can_write(device, memory + 4000, writing[0].remote));
    tl_tensors_free(tensors);
    tl_rdma_device_close(device);
}

static void gpu_memory_registers_or_says_what_it_needs(void **state) {
    (void)state;
    tl_rdma_device *device = need_device();
    tl_buffer *buffer = NULL;
    tl_rdma_keys keys;
    assert_ok(tl_buffer_allocate(GPU, TL_MIB, &buffer, &error));
    tl_status status = tl_buffer_register_rdma(buffer, tl_rdma_device_domain(device),
                                               TL_RDMA_REMOTE_WRITE, &keys, &error);
    if (fake || status != TL_OK)
        assert_fails(status, TL_ERROR_UNSUPPORTED, "nvidia-peermem");
    tl_buffer_release(buffer);
    tl_rdma_device_close(device);
}

static void every_byte_comes_by_rdma(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(3 * TL_MIB + 5);
    for (int resident = 0; resident <= 1; resident++) {
        tl_server *server = start_server("model", SERVING(.rdma = true, .resident = resident));
        assert_null(tl_server_fallback(server));
        tl_report report = load_and_check(
            tl_server_url(server), LOADING(.request_size = resident ? 4 * TL_MIB : 256 * TL_KIB));
        assert_string_equal(report.transport, "rdma");
        assert_int_equal(report.rdma_bytes, report.read_bytes);
        tl_server_close(server);
    }
}

static void a_pair_that_expired_is_made_anew(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(TL_MIB);
    tl_server *server = start_server("model", SERVING(.rdma = true, .idle_seconds = 1));
    tl_model *model = open_model(tl_server_url(server));
    for (int round = 0; round < 2; round++) {
        tl_tensors *tensors = NULL;
        for (int i = 0; i < 200 && server->rdma_server.pairs; i++)
            usleep(100000);
        assert_null(server->rdma_server.pairs);
        assert_ok(tl_load(model,
                          LOADING(.threads = 1, .queue_depth = 2, .request_size = 128 * TL_KIB),
                          &tensors, &error));
        assert_true(has_right_bytes(tl_tensors_get(tensors, 0)));
        assert_string_equal(tl_tensors_report(tensors)->transport, "rdma");
        tl_tensors_free(tensors);
    }
    tl_model_close(model);
    tl_server_close(server);
}

static void a_wrong_request_for_a_write_is_refused(void **state) {
    (void)state;
    tl_rdma_device *device = need_device();
    write_shards(5000);
    tl_server *server = start_server("model", SERVING(.rdma = true));
    tl_rdma_server *rdma_server = &server->rdma_server;
    const tl_served_file *file = server->file_table.files;
    tl_served_pair *binding = NULL;
    tl_header_text answer;
    tl_pair *pair = NULL;
    tl_pair_address ours;
    assert_null(tl_pair_create(device, false, &pair, &ours));
    static const char *const offers[] = {"", "0000 000011 000000 0 00", "x"};
    for (size_t i = 0; i < TL_COUNT_OF(offers); i++)
        assert_string_equal(tl_rdma_server_connect(rdma_server, &binding, offers[i], &answer),
                            TL_RDMA_FAILED);
    tl_range range = {206, 0, 100};
    assert_string_equal(tl_rdma_server_write(rdma_server, &binding, "1 2 3", file, range),
                        TL_RDMA_NO_PAIR);
    assert_string_equal(tl_rdma_server_write(rdma_server, &binding, "1 2", file, range),
                        TL_RDMA_FAILED);
    assert_string_equal(tl_rdma_server_connect(rdma_server, &binding, ours.text, &answer),
                        TL_RDMA_READY);
    assert_null(tl_pair_connect(pair, answer.text));
    char buffer_header[64];
    snprintf(buffer_header, sizeof buffer_header, "%s 1000 1234", strrchr(answer.text, ' ') + 1);
    assert_string_equal(tl_rdma_server_write(rdma_server, &binding, buffer_header, file, range),
                        TL_RDMA_FAILED);
    tl_rdma_server_unbind(rdma_server, &binding);
    assert_string_equal(load_and_check(tl_server_url(server), NULL).transport, "rdma");
    tl_pair_destroy(pair);
    tl_server_close(server);
    tl_rdma_device_close(device);
}

/* Root may lock any amount. */
static void lower_lock_limit(void) {
    struct rlimit limit = {TL_MIB, TL_MIB};
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || (getuid() == 0 && setuid(NOBODY) != 0))
        _exit(2);
}

static void lose_device(void) {
    setenv("TENSORLIFT_RDMA", "absent", true);
}

static bool goes_on_over_http(const char *url, const char *why) {
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    bool right = tl_model_open(url, NULL, &model, NULL) == TL_OK &&
                 tl_load(model, NULL, &tensors, NULL) == TL_OK &&
                 has_right_bytes(tl_tensors_get(tensors, 0)) &&
                 has_right_bytes(tl_tensors_get(tensors, 1)) &&
                 strcmp(tl_tensors_report(tensors)->transport, "http") == 0 &&
                 strstr(tl_tensors_report(tensors)->reason, why);
    tl_tensors_free(tensors);
    tl_model_close(model);
    return right;
}

static void trouble_on_either_side_leaves_http_and_a_reason(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(TL_MIB);
    static const struct {
        void (*on_server)(void);
        void (*on_client)(void);
        bool resident;
        const char *why;
    } cases[] = {{lose_device, NULL, false, "the server has no verbs device"},
                 {lower_lock_limit, NULL, false, "the server cannot register"},
                 {lower_lock_limit, NULL, true, "the server cannot register"},
                 {NULL, lose_device, false, "no verbs device of the name"},
                 {NULL, lower_lock_limit, false, "limit on locked memory is too low"}};
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        peer peer = start_peer("model", SERVING(.rdma = true, .resident = cases[i].resident),
                               cases[i].on_server);
        pid_t client = fork();
        if (client == 0 && cases[i].on_client)
            cases[i].on_client();
        if (client == 0)
            _exit(!goes_on_over_http(peer.url, cases[i].why));
        int status = -1;
        assert_int_equal(waitpid(client, &status, 0), client);
        assert_int_equal(status, 0);
        kill_process(peer.process);
    }
}

static bool kill_midway(void *process, uint64_t done, uint64_t total) {
    if (done > 0 && done < total)
        kill(*(pid_t *)process, SIGKILL);
    return true;
}

#define UNTIL_KILLED(victim)                                                                       \
    LOADING(.request_size = 256 * TL_KIB, .queue_depth = 8, .progress = kill_midway,               \
            .progress_context = (victim))

static void a_killed_server_is_an_error_within_seconds(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(8 * TL_MIB);
    peer peer = start_peer("model", SERVING(.rdma = true), NULL);
    tl_model *model = open_model(peer.url);
    uint64_t start = tl_sys_now();
    assert_fails(tl_load(model, UNTIL_KILLED(&peer.process), NULL, &error), TL_ERROR_IO, "gave up");
    assert_true(tl_sys_now() - start < 20 * TL_SECOND);
    tl_model_close(model);
    kill_process(peer.process);
}

static bool shrink_midway(void *path, uint64_t done, uint64_t total) {
    return done == 0 || done == total || truncate(path, 4096) == 0;
}

static void a_file_that_shrinks_during_a_load_is_an_error(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(8 * TL_MIB);
    tl_server *server = start_server("model", SERVING(.rdma = true));
    tl_model *model = open_model(tl_server_url(server));
    tl_load_options *options =
        LOADING(.request_size = 256 * TL_KIB, .queue_depth = 8, .progress = shrink_midway,
                .progress_context = "model/b.safetensors");
    assert_fails(tl_load(model, options, NULL, &error), TL_ERROR_CHANGED, "b.safetensors");
    tl_model_close(model);
    tl_server_close(server);
}

static void a_killed_client_leaves_nothing_behind(void **state) {
    (void)state;
    tl_rdma_device_close(need_device());
    write_shards(8 * TL_MIB);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t client = fork();
    if (client == 0) {
        char url[128] = "";
        tl_model *model = NULL;
        pid_t self = getpid();
        close(ends[1]);
        if (read(ends[0], url, sizeof url - 1) > 0 &&
            tl_model_open(url, NULL, &model, NULL) == TL_OK)
            tl_load(model, UNTIL_KILLED(&self), NULL, NULL);
        _exit(0);
    }
    tl_server *server = start_server("model", SERVING(.rdma = true));
    size_t descriptors = count_descriptors();
    int status = 0;
    assert_true(write(ends[1], tl_server_url(server), strlen(tl_server_url(server))) > 0);
    assert_true(waitpid(client, &status, 0) == client && WIFSIGNALED(status));
    assert_true(server->rdma_server.staging.idle || server->rdma_server.staging.lent > 0);
    for (int i = 0; i < 200 && count_descriptors() > descriptors; i++)
        usleep(100000);
    assert_int_equal(count_descriptors(), descriptors);
    assert_null(server->rdma_server.pairs);
    const char *only = "a";
    assert_string_equal(
        load_and_check(tl_server_url(server), LOADING(.only = &only, .only_count = 1)).transport,
        "rdma");
    tl_server_close(server);
    close(ends[0]);
    close(ends[1]);
}

int main(void) {
    unsetenv("TENSORLIFT_TOKEN");
    setenv("no_proxy", "127.0.0.1", true);
    const struct CMUnitTest tests[] = {
        TEST(trouble_on_either_side_leaves_http_and_a_reason),
        TEST(a_killed_server_is_an_error_within_seconds),
        TEST(a_killed_client_leaves_nothing_behind),
        TEST(a_file_that_shrinks_during_a_load_is_an_error),
        TEST(a_buffer_has_just_its_access_until_it_is_released),
        TEST(every_byte_comes_by_rdma),
        TEST(a_pair_that_expired_is_made_anew),
        TEST(a_wrong_request_for_a_write_is_refused),
        GPU_TEST(gpu_memory_registers_or_says_what_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
