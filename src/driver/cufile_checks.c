#include "driver/cufile_checks.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "os/file.h"
#include "os/system.h"

#define OVERLAY_MAGIC 0x794C7630

static bool can_open(const char *path, int flags) {
    int descriptor = tl_sys_open(path, flags);
    if (descriptor >= 0)
        tl_sys_close(descriptor);
    return descriptor >= 0;
}

/* The file is JSON with comments that run to the end of a line. */
static bool keeps_statistics(void) {
    static const char key[] = "\"cufile_stats\"";
    const char *path = getenv("CUFILE_ENV_PATH_JSON");
    char text[32 * TL_KIB];
    if (!tl_read_setting(path ? path : "/etc/cufile.json", text, sizeof text))
        return false;
    for (char *lines = text; lines;) {
        const char *line = strsep(&lines, "\n");
        const char *at = strstr(line, key);
        const char *comment = strstr(line, "//");
        if (at && !(comment && comment < at))
            return strtol(at + strlen(key) + strspn(at + strlen(key), " \t:"), NULL, 10) > 0;
    }
    return false;
}

const char *tl_cufile_check_driver(void) {
    char release[128];
    if (tl_read_setting("/proc/sys/kernel/osrelease", release, sizeof release) &&
        strcasestr(release, "microsoft"))
        return "cuFile would abort the process under WSL";
    if (!can_open("/proc/modules", O_RDONLY))
        return "cuFile would hang on this kernel, which has no /proc/modules";
    if ((can_open("/proc/driver/nvidia-fs", O_PATH) || can_open("/sys/module/nvidia_fs", O_PATH)) &&
        !can_open("/dev/nvidia-fs0", O_PATH))
        return "nvidia-fs is loaded, but /dev/nvidia-fs0 is missing, so cuFile would close "
               "standard input; give the container those devices";
    if (keeps_statistics())
        return "cuFile would crash at exit, since cufile.json has cufile_stats on";
    return NULL;
}

const char *tl_cufile_check_file(int descriptor) {
    struct statfs mount;
    struct statx file;
    if (tl_sys_statfs(descriptor, NULL, &mount) == 0 && mount.f_type == OVERLAY_MAGIC)
        return "cuFile takes no file on overlayfs; put the model on a volume";
    if (tl_sys_stat(descriptor, "", AT_EMPTY_PATH, &file) == 0 && file.stx_dev_major != 0 &&
        tl_sys_access("/run/udev", F_OK) != 0)
        return "cuFile needs /run/udev to identify a disk; mount that into the container";
    return NULL;
}

const char *tl_cufile_check_gpu_count(int gpus) {
    static const char *const counts[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                         "SLURM_STEP_TASKS_PER_NODE"};
    for (size_t i = 0; gpus > 1 && i < TL_COUNT_OF(counts); i++) {
        const char *ranks = getenv(counts[i]);
        if (ranks && strtol(ranks, NULL, 10) > 1)
            return "cuFile would make a context on every GPU for each rank; show a rank only its "
                   "own, with CUDA_VISIBLE_DEVICES";
    }
    return NULL;
}
