#include "tools/probe_file.h"

#include <inttypes.h>
#include <stdio.h>

#include <tensorlift/buffer.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "format/header.h"
#include "model/folder.h"
#include "model/model.h"
#include "os/path.h"
#include "os/system.h"
#include "os/writing.h"
#include "source/file/file.h"

#define LARGE_ENOUGH (256 * TL_MIB)
#define BLOCK (8 * TL_MIB)
#define HEADER_SIZE (4 * TL_KIB + 8) /* As in most files, the data is off any sector boundary. */

/* Where the mount has no nameless files, the name goes at once. */
static int create_nameless(const char *folder) {
    int descriptor = tl_sys_open(folder, O_TMPFILE | O_RDWR);
    if (descriptor != -EOPNOTSUPP && descriptor != -EISDIR)
        return descriptor;
    char name[64];
    snprintf(name, sizeof name, ".tensorlift-%d-%" PRIx64 ".tune", tl_sys_process(), tl_sys_now());
    descriptor = tl_sys_open(tl_path_join(folder, name).text, O_CREAT | O_EXCL | O_RDWR);
    if (descriptor >= 0)
        tl_sys_unlink(tl_path_join(folder, name).text);
    return descriptor;
}

/* No two blocks are alike, since storage may compress or share them. */
static int write_noise(int descriptor, uint64_t most, double seconds, uint64_t *size) {
    uint64_t *words = tl_allocate(BLOCK, 1);
    uint64_t state = tl_sys_now() | 1U;
    uint64_t deadline = tl_sys_now() + (uint64_t)(seconds * 1e9);
    int result = words ? 0 : -ENOMEM;
    for (*size = 0; result == 0 && *size < most; *size += BLOCK) {
        if (*size >= 4 * BLOCK && tl_sys_now() > deadline)
            break;
        for (size_t i = 0; i < BLOCK / sizeof *words; i++) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            words[i] = state ^ state >> 32;
        }
        result = tl_write_fully(descriptor, words, BLOCK, HEADER_SIZE + *size);
        if (result == 0 && *size % (8 * BLOCK) == 0)
            result = tl_sys_sync(descriptor);
    }
    free(words);
    return result;
}

static int write_model(int descriptor, double seconds) {
    struct statfs disk;
    int result = tl_sys_statfs(descriptor, NULL, &disk);
    uint64_t most = tl_min(TL_GIB, tl_max(tl_available_memory() / 4, 4 * BLOCK));
    if (result == 0 && disk.f_blocks > 0)
        most = tl_clamp(disk.f_bavail * (uint64_t)disk.f_bsize / 2, 4 * BLOCK, most);
    uint64_t size = 0;
    result = write_noise(descriptor, most, seconds, &size);
    char header[HEADER_SIZE];
    memset(header, ' ', sizeof header);
    memcpy(header, &(uint64_t){HEADER_SIZE - 8}, 8);
    int length = snprintf(header + 8, sizeof header - 8,
                          "{\"noise\":{\"dtype\":\"U8\",\"shape\":[%" PRIu64
                          "],\"data_offsets\":[0,%" PRIu64 "]}}",
                          size, size);
    header[8 + length] = ' ';
    if (result == 0)
        result = tl_write_fully(descriptor, header, sizeof header, 0);
    return result == 0 ? tl_sys_sync(descriptor) : result;
}

static tl_status make_own(tl_probe_file *probe_file, const char *folder, double seconds,
                          tl_error *error) {
    int descriptor = create_nameless(folder);
    probe_file->descriptor = descriptor < 0 ? 0 : descriptor + 1;
    int result = descriptor < 0 ? descriptor : write_model(descriptor, seconds);
    if (result < 0) {
        tl_status status = tl_fail_system(error, -result, folder, "write a file to measure with");
        tl_error_append(error, "; name a model of 256 MiB or more on that mount");
        return status;
    }
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return tl_model_open(path, NULL, &probe_file->model, error);
}

static tl_status find_or_make(tl_probe_file *probe_file, const char *path, double seconds,
                              tl_error *error) {
    if (tl_is_url(path))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: tuning is for mounts, not for URLs",
                       tl_show_location(path).text);
    tl_status status = tl_model_open(path, NULL, &probe_file->model, error);
    if (status == TL_OK && probe_file->model->bytes >= LARGE_ENOUGH)
        return TL_OK;
    if (status != TL_OK)
        return tl_is_folder(path) ? make_own(probe_file, path, seconds, error) : status;
    tl_path file = tl_path_join("", probe_file->model->shards->path);
    tl_model_close(probe_file->model);
    probe_file->model = NULL;
    status = tl_path_follow(&file, error);
    return status == TL_OK ? make_own(probe_file, tl_path_folder(file.text).text, seconds, error)
                           : status;
}

tl_status tl_probe_file_open(tl_probe_file *probe_file, const char *path, double seconds,
                             tl_error *error) {
    tl_error cause;
    if (find_or_make(probe_file, path, seconds, &cause) != TL_OK)
        return tl_fail_as(error, &cause);
    probe_file->requests =
        tl_allocate(probe_file->model->tensor_count, sizeof *probe_file->requests);
    return probe_file->requests ? TL_OK : tl_fail_memory(error);
}

void tl_probe_file_close(tl_probe_file *probe_file) {
    tl_model_close(probe_file->model);
    if (probe_file->descriptor > 0)
        tl_sys_close(probe_file->descriptor - 1);
    free(probe_file->requests);
}

static void evict(const tl_model *model) {
    for (size_t i = 0; i < model->shard_count; i++) {
        tl_file file;
        if (tl_file_source_open(model->sources[i], &file, NULL) != TL_OK)
            continue;
        tl_sys_fadvise(file.descriptor, 0, 0, POSIX_FADV_DONTNEED);
        tl_file_close(&file);
    }
}

static uint64_t bytes_left(const tl_probe_file *probe_file, uint64_t enough) {
    const tl_model *model = probe_file->model;
    uint64_t bytes = 0;
    uint64_t passed = 0;
    for (size_t i = probe_file->tensor; i < model->tensor_count && bytes < enough + passed; i++) {
        if (i == probe_file->tensor)
            passed = probe_file->element * tl_dtype_bits(model->tensors[i]->dtype) / 8;
        bytes += model->tensors[i]->size;
    }
    return bytes - passed;
}

/* A window is cut at multiples of 4096 elements, which are whole bytes in any dtype. */
void tl_probe_file_advance(tl_probe_file *probe_file, uint64_t size, bool evicts,
                           tl_load_options *options) {
    const tl_model *model = probe_file->model;
    if (evicts)
        evict(model);
    if (bytes_left(probe_file, size) < size)
        probe_file->tensor = probe_file->element = 0;
    size_t count = 0;
    for (uint64_t taken = 0; taken < size && probe_file->tensor < model->tensor_count; count++) {
        const tl_tensor_info *tensor = model->tensors[probe_file->tensor];
        uint64_t bits = tl_dtype_bits(tensor->dtype);
        uint64_t all = tl_count_elements(tensor);
        uint64_t start = probe_file->element;
        uint64_t stop = tl_min(all, start + tl_round_up((size - taken) * 8 / bits + 1, 4096));
        tl_slice *slice = &probe_file->ends[count > 0];
        *slice = (tl_slice){TL_FLATTENED, (int64_t)start, (int64_t)stop, 1};
        probe_file->requests[count] = (tl_request){.struct_size = sizeof(tl_request),
                                                   .name = tensor->name,
                                                   .slices = slice,
                                                   .slice_count = stop - start < all};
        taken += (stop - start) * bits / 8;
        probe_file->element = stop < all ? stop : 0;
        probe_file->tensor += stop == all;
    }
    options->requests = probe_file->requests;
    options->request_count = count;
}
