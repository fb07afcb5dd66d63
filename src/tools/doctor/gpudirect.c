#include "tools/doctor/gpudirect.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "driver/cuda.h"
#include "driver/cufile.h"
#include "driver/cufile_checks.h"
#include "os/file.h"
#include "os/mount.h"
#include "os/system.h"

/* Returns how many there are. No context is made, since that takes memory on the GPU. */
static int examine_driver(const tl_finding_log *findings) {
    const tl_cuda *cuda = NULL;
    int count = 0;
    tl_error error;
    int device = 0;
    char name[128] = "";
    if (tl_cuda_start(&cuda, &count, &error) != TL_OK)
        tl_add_finding(findings, "cuda", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    else if (cuda->get_device(&device, 0) || cuda->name_device(name, sizeof name, device))
        tl_add_finding(findings, "cuda", TL_VERDICT_UNAVAILABLE, NULL, "the driver shows no GPU");
    else
        tl_add_finding(findings, "cuda", TL_VERDICT_GOOD, NULL, "%d GPU%s; cuda:0 is %s", count,
                       count == 1 ? "" : "s", tl_show_string(name).text);
    return count;
}

static void add_obstacle(tl_error *list, const char *obstacle) {
    if (obstacle)
        tl_error_append(list, "%s%s", list->message[0] ? ". Also, " : "", obstacle);
}

static bool has_direct_path(const tl_mount *mount) {
    static const char *const names[] = {"ext4", "XFS", "NFS", "Lustre", "GPFS", "BeeGFS", "WekaFS"};
    for (size_t i = 0; i < TL_COUNT_OF(names); i++) {
        if (strcmp(mount->name, names[i]) == 0)
            return true;
    }
    return false;
}

static void list_obstacles(int descriptor, int gpus, tl_error *list) {
    tl_error cause;
    add_obstacle(list, gpus == 0 ? "there is no GPU" : NULL);
    add_obstacle(list, tl_cufile_check(&cause) == TL_OK ? NULL : cause.message);
    add_obstacle(list, tl_cufile_check_file(descriptor));
    add_obstacle(list, tl_cufile_check_gpu_count(gpus));
    char version[64];
    if (!tl_read_setting("/proc/driver/nvidia-fs/version", version, sizeof version))
        add_obstacle(list, "the nvidia-fs module is not loaded; install NVIDIA's nvidia-gds");
    if (!has_direct_path(tl_mount_of(descriptor)))
        add_obstacle(list, "it needs ext4 or XFS on NVMe, or a network mount over RDMA");
}

/* Only when nothing is known against it is the driver opened. Returns NULL if it takes the file. */
static const char *try_cufile(const char *path, tl_error *cause) {
    tl_file file;
    void *handle = NULL;
    if (tl_cufile_start(cause) != TL_OK)
        return cause->message;
    if (!tl_cufile_has_module())
        return "cuFile does not find the nvidia-fs module";
    if (tl_file_open(&file, path, O_DIRECT, NULL, cause) != TL_OK)
        return cause->status == TL_ERROR_FORMAT ? NULL : cause->message;
    const char *refusal = tl_cufile_add_file(file.descriptor, &handle);
    tl_cufile_drop_file(handle);
    tl_file_close(&file);
    return refusal;
}

void tl_examine_gpus(const tl_finding_log *findings, const char *path) {
    int gpus = examine_driver(findings);
    tl_error list = {0};
    tl_error cause;
    int descriptor = tl_sys_open(path, O_PATH);
    list_obstacles(descriptor, gpus, &list);
    if (descriptor >= 0)
        tl_sys_close(descriptor);
    if (list.message[0] == '\0')
        add_obstacle(&list, try_cufile(path, &cause));
    if (list.message[0] != '\0')
        tl_add_finding(findings, "gpudirect", TL_VERDICT_UNAVAILABLE,
                       gpus > 0 ? "loads are staged through pinned memory, which is often as fast"
                                : NULL,
                       "%s", list.message);
    else
        tl_add_finding(findings, "gpudirect", TL_VERDICT_GOOD,
                       "`tensorlift tune --device cuda` finds out whether it is the faster way",
                       "cuFile and nvidia-fs work; NVIDIA's gdscheck says whether the drive does");
}
