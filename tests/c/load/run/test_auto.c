/* What the library chooses by itself, and what it does when its choice is refused. */
#include "fixture.h"

#include <sys/wait.h>

#include "os/machine.h"

#define SIZE (32 * TL_MIB)
#define NFS 0x6969
#define TMPFS 0x01021994

static const tl_load_options *way(tl_engine engine, tl_cache cache) {
    static tl_load_options options;
    options = (tl_load_options){.struct_size = sizeof options, .engine = engine, .cache = cache};
    return &options;
}

static void write_cold_model(void) {
    need_disk();
    write_many("m", "t", 4, SIZE / 4, 8);
    evict("m", 0, 0);
}

static void write_half_cached_model(void) {
    need_disk();
    write_many("m", "t", 4, SIZE / 4, 8);
    evict("m", SIZE / 4, SIZE / 2);
}

static bool is_about_half(uint64_t bytes) {
    return bytes >= SIZE / 2 - 4 * TL_MIB && bytes <= SIZE / 2 + 4 * TL_MIB;
}

static tl_status try_load(const tl_load_options *options) {
    tl_model *model = open_model("m");
    tl_status status = tl_load(model, options, NULL, &error);
    tl_model_close(model);
    return status;
}

static void a_cold_file_is_read_directly_and_a_cached_one_copied(void **state) {
    (void)state;
    need_uring();
    write_cold_model();
    tl_report report = load_and_check("m", NULL);
    assert_int_equal(report.engine, TL_ENGINE_URING);
    assert_in_range(report.direct_bytes, SIZE - TL_MIB, SIZE + TL_MIB);
    assert_in_range(cached_bytes("m"), 0, TL_MIB);

    assert_int_equal(load_and_check("m", way(TL_ENGINE_AUTO, TL_CACHE_KEEP)).direct_bytes, 0);
    assert_true(cached_bytes("m") >= SIZE);
    report = load_and_check("m", NULL);
    assert_int_equal(report.engine, TL_ENGINE_THREADS);
    assert_int_equal(report.direct_bytes, 0);
    assert_contains(report.reason, "page cache");
    assert_true(load_and_check("m", way(TL_ENGINE_AUTO, TL_CACHE_BYPASS)).direct_bytes >= SIZE);
}

static void each_way_of_asking_the_cache_decides_range_by_range(void **state) {
    (void)state;
    need_real_kernel();
    for (int refused = 0; refused <= 2; refused++) {
        write_half_cached_model();
        seam.cachestat = refused >= 1 ? ENOSYS : 0;
        seam.nowait = refused >= 2 ? EOPNOTSUPP : 0;
        assert_true(is_about_half(load_and_check("m", NULL).direct_bytes));
    }
}

/* Returns the bytes that a load reads directly, as a user who neither owns nor may write the file.
 */
static uint64_t direct_bytes_as_nobody(void) {
    if (geteuid() != 0) {
        print_message("skipped: only root can become another user\n");
        skip();
    }
    pid_t child = fork();
    if (child == 0) {
        tl_model *model = NULL;
        tl_tensors *tensors = NULL;
        bool right = setgid(65534) == 0 && setuid(65534) == 0 &&
                     tl_model_open("m", NULL, &model, NULL) == TL_OK &&
                     tl_load(model, NULL, &tensors, NULL) == TL_OK &&
                     has_right_bytes(tl_tensors_get(tensors, 1));
        _exit(right ? (int)(tl_tensors_report(tensors)->direct_bytes / TL_MIB) : 255);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) != 255);
    return (uint64_t)WEXITSTATUS(status) * TL_MIB;
}

static void another_users_file_is_judged_truly(void **state) {
    (void)state;
    need_real_kernel();
    write_half_cached_model();
    assert_true(is_about_half(direct_bytes_as_nobody()));
    write_many("m", "t", 4, SIZE / 4, 8);
    assert_int_equal(direct_bytes_as_nobody(), 0);
    evict("m", 0, 0);
    for (int run = 0; run < 3; run++) /* Asking must not make the next run believe otherwise. */
        assert_in_range(direct_bytes_as_nobody(), SIZE - 2 * TL_MIB, SIZE);
}

static void mincore_is_not_believed_about_another_users_file(void **state) {
    (void)state;
    write_cold_model();
    seam.cachestat = EPERM;
    seam.nowait = EOPNOTSUPP;
    seam.file_system = NFS;
    assert_int_equal(direct_bytes_as_nobody(), SIZE);
}

static atomic_long most_waiting;

static void wait_for_company(long number) {
    static atomic_long waiting;
    long count = ++waiting;
    if (count > most_waiting)
        most_waiting = count;
    for (int wait = 0; wait < 10000 && number <= 8 && most_waiting < 8; wait++)
        usleep(1000);
    waiting--;
}

static void a_network_mount_gets_large_parallel_reads_across_shards(void **state) {
    (void)state;
    for (char prefix[] = "a", path[] = "m/a.safetensors"; *prefix < 'i'; path[2] = ++*prefix)
        write_many(path, prefix, 100, 20480, 8);
    seam.file_system = NFS;
    seam.cpus = 1;
    seam.before_read = wait_for_company;
    tl_report report = load_and_check("m", NULL);
    assert_int_equal(report.engine, TL_ENGINE_THREADS);
    assert_contains(report.reason, "NFS");
    assert_true(most_waiting >= 8);
    assert_in_range(seam.reads, 8, 16);
}

static void reads_from_a_network_mount_grow_if_each_thread_still_gets_two(void **state) {
    (void)state;
    write_many("m", "t", 4, SIZE / 4, 8);
    tl_load_options options = {.struct_size = sizeof options, .threads = 2};
    assert_int_equal(load_and_check("m", &options).request_size, 2 * TL_MIB);
    seam.file_system = NFS;
    assert_int_equal(load_and_check("m", &options).request_size, 8 * TL_MIB);
    assert_int_equal(load_and_check("m", NULL).request_size, 2 * TL_MIB);
    options.request_size = TL_MIB;
    assert_int_equal(load_and_check("m", &options).request_size, TL_MIB);
}

static void a_file_in_memory_is_copied_by_one_thread_for_each_cpu(void **state) {
    (void)state;
    write_many("m", "t", 4, SIZE / 4, 8);
    seam.file_system = TMPFS;
    seam.system_root = ".";
    seam.cpus = 5;
    tl_report report = load_and_check("m", NULL);
    assert_int_equal(report.threads, 5);
    assert_int_equal(report.direct_bytes, 0);
}

static void available_memory_is_the_kernels_figure_or_a_lower_limit(void **state) {
    (void)state;
    seam.system_root = ".";
    assert_int_equal(tl_available_memory(), 0);
    write_text("proc/meminfo", "MemTotal:  900 kB\nMemFree:  10 kB\nMemAvailable:  500 kB\n");
    assert_int_equal(tl_available_memory(), 500 * TL_KIB);
    write_text("proc/self/cgroup", "0::/job\n");
    write_text("sys/fs/cgroup/job/memory.max", "1000\n");
    assert_int_equal(tl_available_memory(), 1000);
}

static void a_shard_says_whether_it_is_on_a_network(void **state) {
    (void)state;
    write_many("m", "t", 1, 8, 8);
    for (int on_network = 0; on_network <= 1; on_network++) {
        seam.file_system = on_network ? 0x6969 : 0xEF53; /* NFS, ext4 */
        tl_model *model = open_model("m");
        assert_int_equal(tl_model_shard(model, 0)->on_network, on_network);
        tl_model_close(model);
    }
}

static void cgroups_limit_the_cpus_and_the_memory(void **state) {
    (void)state;
    seam.system_root = ".";
    seam.cpus = 100;
    write_text("proc/self/cgroup", "0::/pod/job\n");
    write_text("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    assert_int_equal(tl_usable_cpus(), 100);
    write_text("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    assert_int_equal(tl_usable_cpus(), 3);
    uint64_t unlimited = tl_usable_memory();
    write_text("sys/fs/cgroup/pod/memory.max", "1000\n");
    uint64_t limited = tl_usable_memory();
    write_text("sys/fs/cgroup/pod/job/memory.max", "900\n");
    assert_true(limited < unlimited && tl_usable_memory() == limited - 100);

    write_text("proc/self/cgroup", "4:cpuset:/\n3:cpu,cpuacct:/docker/1f\n");
    write_text("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_text("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(tl_usable_cpus(), 100);
    write_text("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "800000\n");
    assert_int_equal(tl_usable_cpus(), 8);
    seam.cpus = 2;
    assert_int_equal(tl_usable_cpus(), 2);
}

static void without_io_uring_auto_gives_way_and_the_name_fails(void **state) {
    (void)state;
    need_uring();
    write_cold_model();
    for (int at_setup = 0; at_setup <= 1; at_setup++) {
        *(at_setup ? &seam.uring_setup : &seam.uring_enter) = EPERM;
        tl_report report = load_and_check("m", NULL);
        assert_int_equal(report.engine, TL_ENGINE_THREADS);
        assert_true(report.direct_bytes >= SIZE - TL_MIB);
        assert_contains(report.reason, "io_uring is refused");
        assert_fails(try_load(way(TL_ENGINE_URING, TL_CACHE_AUTO)), TL_ERROR_UNSUPPORTED,
                     "seccomp");
    }
}

static void without_o_direct_auto_gives_way_and_the_name_fails(void **state) {
    (void)state;
    need_uring();
    for (int at_open = 0; at_open <= 1; at_open++) {
        write_cold_model();
        *(at_open ? &seam.direct_open : &seam.direct_read) = EINVAL;
        assert_fails(try_load(way(TL_ENGINE_URING, TL_CACHE_AUTO)), TL_ERROR_UNSUPPORTED,
                     "O_DIRECT");
        assert_fails(try_load(way(TL_ENGINE_THREADS, TL_CACHE_BYPASS)), TL_ERROR_UNSUPPORTED,
                     "O_DIRECT");
        tl_report report = load_and_check("m", NULL);
        assert_int_equal(report.direct_bytes, 0);
        assert_contains(report.reason, "O_DIRECT is refused");
        evict("m", 0, 0);
        load_and_check("m", way(TL_ENGINE_THREADS, TL_CACHE_AUTO));
    }
}

static void without_mmap_only_the_map_engine_fails(void **state) {
    (void)state;
    write_many("m", "t", 4, 2 * TL_MIB, 8);
    seam.file_mapping = ENODEV;
    seam.cachestat = ENOSYS;
    seam.nowait = EOPNOTSUPP;
    load_and_check("m", NULL);
    assert_fails(try_load(way(TL_ENGINE_MAP, TL_CACHE_AUTO)), TL_ERROR_UNSUPPORTED,
                 "/m: the mount refuses mmap");
}

static void views_are_populated_with_or_without_the_kernels_help(void **state) {
    (void)state;
    need_real_kernel();
    for (int old_kernel = 0; old_kernel <= 1; old_kernel++) {
        write_cold_model();
        seam.populate = old_kernel ? EINVAL : 0;
        assert_ok(try_load(way(TL_ENGINE_MAP, TL_CACHE_AUTO)));
        assert_true(cached_bytes("m") >= SIZE);
    }
}

static void buffers_take_an_eighth_of_what_a_cgroup_has_left(void **state) {
    (void)state;
    seam.system_root = ".";
    write_text("proc/self/cgroup", "0::/pod/job\n");
    assert_int_equal(tl_fit_memory(TL_GIB), TL_GIB);
    write_text("sys/fs/cgroup/pod/memory.max", "200000000\n");
    write_text("sys/fs/cgroup/pod/memory.current", "190000000\n");
    write_text("sys/fs/cgroup/pod/memory.stat",
               "anon 1\ninactive_file 50000000\nactive_file 20000000\n");
    assert_int_equal(tl_fit_memory(TL_GIB), 10000000);
    assert_int_equal(tl_fit_memory(2 * TL_MIB), 2 * TL_MIB);
    write_text("sys/fs/cgroup/pod/memory.current", "300000000\n");
    assert_int_equal(tl_fit_memory(TL_GIB), TL_MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_cold_file_is_read_directly_and_a_cached_one_copied),
        TEST(each_way_of_asking_the_cache_decides_range_by_range),
        TEST(another_users_file_is_judged_truly),
        TEST(mincore_is_not_believed_about_another_users_file),
        TEST(a_network_mount_gets_large_parallel_reads_across_shards),
        TEST(reads_from_a_network_mount_grow_if_each_thread_still_gets_two),
        TEST(a_file_in_memory_is_copied_by_one_thread_for_each_cpu),
        TEST(available_memory_is_the_kernels_figure_or_a_lower_limit),
        TEST(a_shard_says_whether_it_is_on_a_network),
        TEST(cgroups_limit_the_cpus_and_the_memory),
        TEST(without_io_uring_auto_gives_way_and_the_name_fails),
        TEST(without_o_direct_auto_gives_way_and_the_name_fails),
        TEST(without_mmap_only_the_map_engine_fails),
        TEST(views_are_populated_with_or_without_the_kernels_help),
        TEST(buffers_take_an_eighth_of_what_a_cgroup_has_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
