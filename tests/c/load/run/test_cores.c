/* What runs at once on a large machine. Threads meet in the seam, and wait there for each other. */
#include "checkpoint.h"
#include "gpus.h"
#include "peers.h"

#include "model/model.h"
#include "tune/tune_cache.h"

enum {
    CPUS = 128,
    MOST_WAITS = 20000, /* Of a millisecond, so that a cap fails the test and does not hang it. */
};

typedef struct meeting {
    long expected;
    atomic_long present;
    atomic_bool has_met;
    atomic_bool is_given_up;
} meeting;

static meeting meetings[2];

static void attend(meeting *meeting) {
    if (++meeting->present >= meeting->expected)
        meeting->has_met = true;
    for (int waits = 0; !meeting->has_met && !meeting->is_given_up; waits++) {
        if (waits == MOST_WAITS)
            meeting->is_given_up = true;
        usleep(1000);
    }
    meeting->present--;
}

static void expect(long first, long second) {
    seam.cpus = CPUS;
    write_harmless_system();
    meetings[0] = (meeting){.expected = first};
    meetings[1] = (meeting){.expected = second};
}

static void attend_first(long number) {
    (void)number;
    attend(&meetings[0]);
}

/* A read for a cast has its staging already. */
static void every_cpu_casts(void **state) {
    (void)state;
    write_model("m", (spec[]){{"t", TL_DTYPE_F32, 1, {70 * TL_MIB}}, {0}}, 8);
    expect(CPUS, 0);
    seam.before_read = attend_first;
    tl_tensors_free(load("m", LOADING(.dtype = TL_DTYPE_F16, .cache = TL_CACHE_KEEP)));
    assert_true(meetings[0].has_met);
}

static void attend_second(void) {
    attend(&meetings[1]);
}

static atomic_long reading;
static atomic_bool passed_depth;

static void count_read(long number) {
    if (++reading > 4)
        passed_depth = true;
    attend_first(number);
    usleep(1000);
    reading--;
}

static void a_shallow_tuning_limits_reads_and_not_threads(void **state) {
    (void)state;
    need_disk();
    write_model("m", (spec[]){BYTES("t", 300 * TL_MIB), {0}}, 8);
    evict("m", 0, 0);
    expect(4, CPUS);
    tl_file file;
    assert_ok(tl_file_open(&file, "m", 0, NULL, &error));
    tl_key key = tl_key_for(&file, tl_mount_of(file.descriptor), "host", CPUS);
    tl_file_close(&file);
    tl_tune_cache_put(NULL, &key, &(tl_best_setting){{TL_ENGINE_THREADS, 4, 2 * TL_MIB}, 1, false},
                      true, NULL);
    seam.before_read = count_read;
    seam.before_populate = attend_second;
    tl_report report = load_and_check("m", LOADING(.cache = TL_CACHE_BYPASS));
    assert_true(report.tuned && meetings[0].has_met && meetings[1].has_met && !passed_depth);
    assert_int_equal(report.threads, CPUS);
    assert_int_equal(report.queue_depth, 4);
}

static atomic_long reads_of_drive[4];

static void count_drive(const tl_read *read) {
    if (!meetings[0].has_met)
        reads_of_drive[read->handle->source->drive]++;
    attend(&meetings[0]);
}

static void shards_on_different_drives_are_read_at_once(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++) {
        char path[32];
        snprintf(path, sizeof path, "m/%d.safetensors", i);
        write_many(path, (char[]){(char)('a' + i), 0}, 20, TL_MIB / 4, 8);
    }
    tl_model *model = open_model("m");
    for (size_t i = 0; i < 8; i++)
        model->sources[i]->drive = i % 4;
    expect(CPUS, 0);
    seam.before_read_of = count_drive;
    tl_tensors *tensors = NULL;
    assert_ok(tl_load(model, LOADING(.engine = TL_ENGINE_THREADS, .request_size = 64 * TL_KIB),
                      &tensors, &error));
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(reads_of_drive[i], CPUS / 4);
    for (size_t i = 0; i < tl_tensors_count(tensors); i++) {
        assert_ptr_equal(tl_tensor_describe(tl_tensors_get(tensors, i)), tl_model_tensor(model, i));
        assert_true(has_right_bytes(tl_tensors_get(tensors, i)));
    }
    tl_tensors_free(tensors);
    tl_model_close(model);
}

static int attend_writes_and_syncs(const char *call, const char *path, const char *to) {
    (void)to;
    if (strstr(path, ".part") && (strcmp(call, "write") == 0 || strcmp(call, "sync") == 0))
        attend(&meetings[call[0] == 's']);
    return 0;
}

static void shards_are_written_and_synced_at_once(void **state) {
    (void)state;
    expect(CHECKPOINT_TENSORS, CHECKPOINT_TENSORS);
    seam.before_change = attend_writes_and_syncs;
    assert_ok(save_checkpoint("m", 1, TL_MIB, SAVING(.max_shard_size = TL_MIB)));
    assert_true(meetings[0].has_met && meetings[1].has_met);
    assert_int_equal(version_at("m"), 1);
}

static void a_pull_writes_on_many_threads(void **state) {
    (void)state;
    need_disk();
    write_model("m/model.safetensors", (spec[]){BYTES("t", 256 * TL_MIB), {0}}, 8);
    peer peer = start_peer("m", NULL, NULL);
    tl_model *model = open_model(peer.url);
    expect(8, 1);
    seam.before_change = attend_writes_and_syncs;
    assert_ok(tl_pull(model, "pulled", NULL, &error));
    assert_true(meetings[0].has_met);
    tl_model_close(model);
    kill_process(peer.process);
    assert_same_files("m/model.safetensors", "pulled/model.safetensors");
}

static atomic_ulong nodes_of_gpu[STANDIN_GPUS];

/* Each node has half of the CPUs, and is that of the GPU with its number. */
static void note_node(const tl_read *read) {
    const tl_cpu_set *cpus = &pretended_affinity;
    if (!meetings[0].has_met && CPU_COUNT_S(sizeof *cpus, cpus->parts) == CPUS / 2)
        nodes_of_gpu[read->buffers[0]->gpu->number] |=
            CPU_ISSET_S(0, sizeof *cpus, cpus->parts) ? 1 : 2;
    attend(&meetings[0]);
}

static void gpus_load_at_once_each_on_its_own_node(void **state) {
    (void)state;
    need_standin();
    write_text("root/sys/bus/pci/devices/0000:a0:00.0/numa_node", "0\n");
    write_text("root/sys/bus/pci/devices/0000:a1:00.0/numa_node", "1\n");
    write_text("root/sys/devices/system/node/node0/cpulist", "0-31,64-95\n");
    write_text("root/sys/devices/system/node/node1/cpulist", "32-63,96-127\n");
    write_many("m", "t", 2, 32 * TL_MIB, 8);
    tl_request requests[] = {{sizeof *requests, .name = tl_text_of("t0")},
                             {sizeof *requests, .name = tl_text_of("t1")}};
    for (int i = 0; i < 2; i++)
        assert_ok(tl_buffer_allocate((tl_device){TL_DEVICE_CUDA, i}, 32 * TL_MIB,
                                     &requests[i].buffer, &error));
    expect(8, 0);
    seam.before_read_of = note_node;
    tl_tensors *tensors =
        load("m", LOADING(requests, 2, .engine = TL_ENGINE_THREADS, .threads = 8));
    assert_true(nodes_of_gpu[0] == 1 && nodes_of_gpu[1] == 2 && seam.preferred_nodes == 3);
    for (size_t i = 0; i < 2; i++) {
        unsigned char *bytes = fetch(tl_tensors_get(tensors, i));
        for (size_t at = 0; at < 32 * TL_MIB; at += 4099)
            assert_int_equal(bytes[at], byte_of(requests[i].name, at));
        free(bytes);
        tl_buffer_release(requests[i].buffer);
    }
    tl_tensors_free(tensors);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_pull_writes_on_many_threads),
        TEST(every_cpu_casts),
        TEST(a_shallow_tuning_limits_reads_and_not_threads),
        TEST(shards_on_different_drives_are_read_at_once),
        TEST(shards_are_written_and_synced_at_once),
        GPU_TEST(gpus_load_at_once_each_on_its_own_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
