#include "tune/key.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/builder.h"
#include "os/path.h"
#include "os/system.h"

typedef struct name {
    char text[128];
} name;

static bool read_attribute(const char *folder, const char *attribute, name *value) {
    if (!tl_read_setting(tl_path_join(folder, attribute).text, value->text, sizeof value->text))
        return false;
    size_t size = strcspn(value->text, "\n");
    while (size > 0 && value->text[size - 1] == ' ')
        size--;
    value->text[size] = '\0';
    return size > 0;
}

/* A drive goes by its model, an array by its level and width, and a virtual disk by its driver. */
static bool describe_disk(uint64_t device, name *description) {
    char folder[64];
    int size = snprintf(folder, sizeof folder, "/sys/dev/block/%" PRIu64 ":%" PRIu64, device >> 32,
                        device & UINT32_MAX);
    name first;
    name second;
    if (read_attribute(folder, "partition", &first))
        snprintf(folder + size, sizeof folder - (size_t)size, "/..");
    if (read_attribute(folder, "device/model", description))
        return true;
    if (read_attribute(folder, "md/level", &first) &&
        read_attribute(folder, "md/raid_disks", &second))
        snprintf(description->text, sizeof description->text, "%.32s of %.32s", first.text,
                 second.text);
    else if (read_attribute(folder, "dm/name", &first))
        snprintf(description->text, sizeof description->text, "mapper/%.100s", first.text);
    else if (read_attribute(folder, "device/uevent", &first) &&
             strncmp(first.text, "DRIVER=", 7) == 0)
        snprintf(description->text, sizeof description->text, "%s", first.text + 7);
    else
        return false;
    return true;
}

/* Returns all of /proc/self/mountinfo, with a newline before each line, or NULL. */
static char *read_mounts(void) {
    int descriptor = tl_sys_open("/proc/self/mountinfo", O_RDONLY);
    if (descriptor < 0)
        return NULL;
    tl_builder text = {0};
    tl_build_string(&text, "\n");
    char part[4096];
    for (ssize_t size = 1; size > 0 && !text.has_failed;) {
        size = tl_sys_read(descriptor, &(struct iovec){part, sizeof part}, 1, text.size - 1, 0);
        tl_build(&text, size > 0 ? (tl_text){part, (size_t)size} : (tl_text){"", 1});
    }
    tl_sys_close(descriptor);
    if (text.has_failed)
        free(text.data);
    return text.has_failed ? NULL : text.data;
}

/* A mount's line starts with its number, and has its type and its source after a lone dash. */
static void find_mount(int descriptor, name *type, name *source) {
    char text[256];
    char start[64];
    snprintf(start, sizeof start, "/proc/self/fdinfo/%d", descriptor);
    const char *number = tl_read_setting(start, text, sizeof text) ? strstr(text, "mnt_id:") : NULL;
    char *mounts = number ? read_mounts() : NULL;
    if (!mounts)
        return;
    snprintf(start, sizeof start, "\n%lu ", strtoul(number + strlen("mnt_id:"), NULL, 10));
    const char *line = strstr(mounts, start);
    const char *rest = line ? strstr(line, " - ") : NULL;
    if (rest)
        sscanf(rest, " - %127s %127s", type->text, source->text);
    free(mounts);
}

/* A container's overlay shows nothing of the disk below it but its size. */
static void add_size(int descriptor, name *device) {
    struct statfs disk;
    size_t used = strlen(device->text);
    if (tl_sys_statfs(descriptor, NULL, &disk) == 0)
        snprintf(device->text + used, sizeof device->text - used, " of %.0f GB",
                 (double)disk.f_blocks * (double)disk.f_bsize / 1e9);
}

tl_key tl_key_for(const tl_file *file, const tl_mount *mount, const char *destination,
                  size_t cpus) {
    name type;
    name device = {"memory"};
    snprintf(type.text, sizeof type.text, "%s", mount->name);
    if (mount->kind != TL_MOUNT_MEMORY &&
        (mount->kind == TL_MOUNT_NETWORK || !describe_disk(file->identity.device, &device))) {
        /* A server, or the disk of a file system that hides it, as Btrfs does. */
        device = (name){"unknown"};
        find_mount(file->descriptor, &type, &device);
        struct statx node;
        name disk;
        if (strncmp(device.text, "/dev/", 5) == 0 &&
            tl_sys_stat(AT_FDCWD, device.text, 0, &node) == 0 && S_ISBLK(node.stx_mode) &&
            describe_disk((uint64_t)node.stx_rdev_major << 32 | node.stx_rdev_minor, &disk))
            device = disk;
        else if (mount->kind == TL_MOUNT_LOCAL)
            add_size(file->descriptor, &device);
    }
    tl_key key;
    snprintf(key.text, sizeof key.text, "device=%s; file_system=%s; destination=%s; cpus=%zu",
             tl_show_string(device.text).text, tl_show_string(type.text).text,
             tl_show_string(destination).text, cpus);
    return key;
}
