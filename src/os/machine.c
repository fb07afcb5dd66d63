#include "os/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include <tensorlift/buffer.h>

#include "base/arithmetic.h"
#include "os/file.h"
#include "os/path.h"
#include "os/system.h"

#define UNLIMITED UINT64_MAX

/* Reads one limit from a cgroup's folder, in either version's files. */
typedef uint64_t (*limit_reader)(const char *folder);

/* Reads the number at `position` in a setting. "max" and "-1" mean that there is no limit. */
static uint64_t read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX];
    char text[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path ||
        !tl_read_setting(path, text, sizeof text))
        return UNLIMITED;
    char *rest = text;
    long long number = 0;
    for (int i = 0; i <= position; i++)
        number = strtoll(rest, &rest, 10);
    return number > 0 ? (uint64_t)number : UNLIMITED;
}

static uint64_t read_cpu_limit(const char *folder) {
    uint64_t quota = read_number(folder, "cpu.max", 0);
    if (quota != UNLIMITED)
        return (quota - 1) / read_number(folder, "cpu.max", 1) + 1;
    quota = read_number(folder, "cpu.cfs_quota_us", 0);
    if (quota != UNLIMITED)
        return (quota - 1) / read_number(folder, "cpu.cfs_period_us", 0) + 1;
    return UNLIMITED;
}

static uint64_t read_memory_limit(const char *folder) {
    return tl_min(read_number(folder, "memory.max", 0),
                  read_number(folder, "memory.limit_in_bytes", 0));
}

/* Returns 0 unless memory.stat has the line. */
static uint64_t read_statistic(const char *statistics, const char *label) {
    const char *line = strstr(statistics, label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

/* The group's use counts its page cache, which the kernel gives up before it kills anyone. */
static uint64_t read_memory_left(const char *folder) {
    uint64_t limit = read_memory_limit(folder);
    if (limit >= INT64_MAX / 2)
        return UNLIMITED;
    uint64_t used = tl_min(read_number(folder, "memory.current", 0),
                           read_number(folder, "memory.usage_in_bytes", 0));
    char statistics[4096] = "";
    tl_read_setting(tl_path_join(folder, "memory.stat").text, statistics, sizeof statistics);
    uint64_t cached = tl_max(read_statistic(statistics, "\nactive_file ") +
                                 read_statistic(statistics, "\ninactive_file "),
                             read_statistic(statistics, "\ntotal_active_file ") +
                                 read_statistic(statistics, "\ntotal_inactive_file "));
    used = used == UNLIMITED ? 0 : used - tl_min(used, cached);
    return limit - tl_min(limit, used);
}

/* Any ancestor may set the limit. In a container the group's own folder often does not exist,
 * and the root of the mount stands for it. */
static uint64_t least_on_path(const char *controller, char *group, limit_reader read_limit) {
    uint64_t least = UNLIMITED;
    for (char *end = group + (strcmp(group, "/") ? strlen(group) : 0); end;
         end = strrchr(group, '/')) {
        *end = '\0';
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controller, group);
        least = tl_min(least, read_limit(folder));
    }
    return least;
}

static bool lists(char *controllers, const char *controller) {
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), controller) == 0)
            return true;
    }
    return false;
}

/* Each line of /proc/self/cgroup is "id:controllers:group". Version 2 names no controllers. */
static uint64_t cgroup_limit(const char *controller, limit_reader read_limit) {
    char text[4096];
    if (!tl_read_setting("/proc/self/cgroup", text, sizeof text))
        return UNLIMITED;
    uint64_t least = UNLIMITED;
    for (char *lines = text; lines;) {
        char *group = strsep(&lines, "\n");
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && controllers[0] == '\0')
            least = tl_min(least, least_on_path("", group, read_limit));
        else if (group && lists(controllers, controller))
            least = tl_min(least, least_on_path(controller, group, read_limit));
    }
    return least;
}

size_t tl_usable_cpus(void) {
    int allowed = tl_sys_affinity(&(tl_cpu_set){0});
    return allowed > 1 ? tl_min((size_t)allowed, cgroup_limit("cpu", read_cpu_limit)) : 1;
}

uint64_t tl_usable_memory(void) {
    struct sysinfo machine;
    if (sysinfo(&machine) < 0)
        return UNLIMITED;
    uint64_t memory = (uint64_t)machine.totalram * machine.mem_unit;
    uint64_t swap = (uint64_t)machine.totalswap * machine.mem_unit;
    return tl_min(memory, cgroup_limit("memory", read_memory_limit)) + swap;
}

uint64_t tl_fit_memory(uint64_t wanted) {
    if (wanted <= TL_MIB)
        return wanted;
    return tl_clamp(cgroup_limit("memory", read_memory_left) / 8, TL_MIB, wanted);
}

uint64_t tl_available_memory(void) {
    static const char label[] = "MemAvailable:";
    char text[512];
    const char *line =
        tl_read_setting("/proc/meminfo", text, sizeof text) ? strstr(text, label) : NULL;
    uint64_t available = line ? strtoull(line + strlen(label), NULL, 10) * TL_KIB : 0;
    return tl_min(available, cgroup_limit("memory", read_memory_limit));
}
