#include "fixture.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "driver/cufile.h"
#include "gpus.h"
#include "os/mount.h"
#include "os/path.h"
#include "source/file/engines.h"

#define WAY(engine_name, cache_name)                                                               \
    {                                                                                              \
        .struct_size = sizeof(tl_load_options), .engine = TL_ENGINE_##engine_name,                 \
        .cache = TL_CACHE_##cache_name                                                             \
    }

tl_load_options ways[7] = {WAY(AUTO, AUTO),  WAY(THREADS, KEEP), WAY(THREADS, BYPASS),
                           WAY(URING, KEEP), WAY(URING, BYPASS), WAY(MAP, AUTO),
                           WAY(CUFILE, AUTO)};
tl_error error;
static char scratch[PATH_MAX];

/* /tmp is often in memory, and the build folder out of other users' reach. */
int enter_scratch(void **state) {
    (void)state;
    seam = (seam_state){0};
    const char *base = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/tensorlift-XXXXXX", base ? base : "/var/tmp");
    umask(022);
    if (!mkdtemp(scratch) || chmod(scratch, 0755) != 0)
        return -1;
    if (getenv("TENSORLIFT_ONLY_CUFILE") && tl_cufile_start(NULL) != TL_OK)
        return -1;
    setenv("TENSORLIFT_CACHE", tl_path_join(scratch, ".cache").text, true);
    unsetenv("TENSORLIFT_TUNE");
    return chdir(scratch);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *at) {
    (void)status, (void)kind, (void)at;
    return remove(path);
}

int return_to_scratch(void) {
    return chdir(scratch);
}

int remove_tree(const char *path) {
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int leave_scratch(void **state) {
    (void)state;
    if (chdir("/") != 0 || remove_tree(scratch) != 0)
        return -1;
    if (seam.open_files == 0 && seam.mapped_bytes == 0)
        return 0;
    print_error("leaked %ld files and %ld mapped bytes\n", seam.open_files, seam.mapped_bytes);
    return -1;
}

static void skip_unless(bool condition, const char *lack) {
    if (!condition) {
        print_message("skipped: %s\n", lack);
        skip();
    }
}

void need_uring(void) {
    skip_unless(tl_try_uring(NULL) == 0, "io_uring is not available");
}

void need_disk(void) {
    write_text(".probe", "x");
    int file = open(".probe", O_RDONLY | O_DIRECT);
    const tl_mount *mount = tl_mount_of(file);
    close(file);
    skip_unless(file >= 0 && mount->kind == TL_MOUNT_LOCAL && !mount->is_stacked,
                "the scratch folder is not directly on a disk with O_DIRECT; set TMPDIR");
}

void need_real_kernel(void) {
    skip_unless(!getenv("TENSORLIFT_EMULATED"),
                "the emulator does not pass on what this asks the kernel about pages");
}

void need_plain_build(void) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_unless(false, "it measures memory, and this build has a sanitizer");
#endif
}

tl_load_options options_for(void **state) {
    const tl_load_options *options = *state;
    /* A Python test runs these programs again, with the real cuFile at hand. */
    if (getenv("TENSORLIFT_ONLY_CUFILE"))
        skip_unless(options->engine == TL_ENGINE_CUFILE, "this run is for cuFile");
    else if (options->engine == TL_ENGINE_CUFILE)
        assert_true(use_standins());
    if (options->engine == TL_ENGINE_URING)
        need_uring();
    if (options->cache == TL_CACHE_BYPASS)
        need_disk();
    return *options;
}

void write_file(const char *path, const void *bytes, size_t size) {
    char folder[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0755);
    }
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

static uint64_t seed_of(tl_text name) {
    uint64_t seed = 0;
    for (size_t i = 0; i < name.size; i++)
        seed = (seed + (unsigned char)name.data[i]) * 0x100000001B3U;
    return seed;
}

static uint64_t word_of(uint64_t seed, uint64_t index) {
    uint64_t word = (seed + index + 1) * 0x9E3779B97F4A7C15U;
    return (word ^ word >> 29) * 0xBF58476D1CE4E5B9U;
}

unsigned char byte_of(tl_text name, uint64_t offset) {
    return (unsigned char)(word_of(seed_of(name), offset / 8) >> offset % 8 * 8);
}

bool has_right_bytes(const tl_tensor *tensor) {
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    const unsigned char *data = tl_tensor_data(tensor);
    uint64_t seed = seed_of(info->name);
    uint64_t at = 0;
    for (uint64_t word = 0; at + 8 <= info->size; at += 8) {
        memcpy(&word, data + at, 8);
        if (word != word_of(seed, at / 8))
            return false;
    }
    return memcmp(data + at, &(uint64_t){word_of(seed, at / 8)}, info->size - at) == 0;
}

static uint64_t size_of(const spec *tensor) {
    uint64_t bits = tl_dtype_bits(tensor->dtype);
    for (size_t i = 0; i < tensor->rank; i++)
        bits *= tensor->shape[i];
    return bits / 8;
}

static uint64_t print_header(FILE *text, const spec *tensors) {
    uint64_t offset = 0;
    fputs("12345678{", text);
    for (const spec *tensor = tensors; tensor->name; offset += size_of(tensor++)) {
        fprintf(text, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[", tensor == tensors ? "" : ",",
                tensor->name, tl_dtype_name(tensor->dtype));
        for (size_t i = 0; i < tensor->rank; i++)
            fprintf(text, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
        fprintf(text, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                offset + size_of(tensor));
    }
    fputc('}', text);
    return offset;
}

void write_model(const char *path, const spec *tensors, size_t skew) {
    char *header = NULL;
    size_t header_size = 0;
    FILE *text = open_memstream(&header, &header_size);
    uint64_t data_size = print_header(text, tensors);
    fprintf(text, "%*s", (int)((skew - (size_t)ftell(text)) % 4096), "");
    fclose(text);
    char *bytes = realloc(header, header_size + data_size + 8);
    memcpy(bytes, &(uint64_t){header_size - 8}, 8);
    char *data = bytes + header_size;
    for (const spec *tensor = tensors; tensor->name; data += size_of(tensor++)) {
        uint64_t seed = seed_of(tl_text_of(tensor->name));
        for (uint64_t at = 0, size = size_of(tensor); at < size; at += 8)
            memcpy(data + at, &(uint64_t){word_of(seed, at / 8)}, 8);
    }
    write_file(path, bytes, header_size + data_size);
    free(bytes);
}

void write_many(const char *path, const char *prefix, size_t count, size_t size, size_t skew) {
    spec *tensors = calloc(count + 1, sizeof *tensors);
    char(*names)[32] = calloc(count, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof *names, "%s%zu", prefix, i);
        tensors[i] = (spec)BYTES(names[i], size);
    }
    write_model(path, tensors, skew);
    free(names);
    free(tensors);
}

tl_model *open_model(const char *path) {
    tl_model *model = NULL;
    assert_ok(tl_model_open(path, NULL, &model, &error));
    return model;
}

tl_tensors *load(const char *path, const tl_load_options *options) {
    tl_model *model = open_model(path);
    tl_tensors *tensors = NULL;
    assert_ok(tl_load(model, options, &tensors, &error));
    tl_model_close(model);
    return tensors;
}

tl_report load_and_check(const char *path, const tl_load_options *options) {
    static char reason[512];
    tl_tensors *tensors = load(path, options);
    uint64_t bytes = 0;
    for (size_t i = 0; i < tl_tensors_count(tensors); i++) {
        assert_true(has_right_bytes(tl_tensors_get(tensors, i)));
        bytes += tl_tensor_describe(tl_tensors_get(tensors, i))->size;
    }
    tl_report report = *tl_tensors_report(tensors);
    assert_int_equal(report.bytes, bytes);
    snprintf(reason, sizeof reason, "%s", report.reason);
    report.reason = reason;
    tl_tensors_free(tensors);
    return report;
}

void evict(const char *path, uint64_t offset, uint64_t size) {
    int file = open(path, O_RDONLY);
    assert_int_equal(fdatasync(file), 0);
    assert_int_equal(posix_fadvise(file, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED), 0);
    close(file);
}

size_t resident_bytes(void *start, size_t size) {
    size_t page = (size_t)getpagesize();
    size_t resident = 0;
    for (unsigned char *at = tl_address_down(start, page); at < (unsigned char *)start + size;
         at += page) {
        unsigned char state = 0;
        resident += mincore(at, page, &state) == 0 && state & 1 ? page : 0;
    }
    return resident;
}

uint64_t cached_bytes(const char *path) {
    int file = open(path, O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_SHARED, file, 0);
    assert_ptr_not_equal(mapping, MAP_FAILED);
    size_t cached = resident_bytes(mapping, size);
    munmap(mapping, size);
    close(file);
    return cached;
}

uint64_t random_below(uint64_t *state, uint64_t limit) {
    return (word_of(0, ++*state) >> 16) % limit;
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    if (!strstr(text, words)) {
        print_error("expected \"%s\" in: %s\n", words, text);
        _fail(file, line);
    }
}

void check_status(tl_status status, tl_status expected, const char *words, const char *file,
                  int line) {
    if (status != expected || (status != TL_OK && error.status != status)) {
        print_error("status %d, not %d: %s\n", status, expected, status ? error.message : "");
        _fail(file, line);
    }
    check_contains(error.message, words, file, line);
}
