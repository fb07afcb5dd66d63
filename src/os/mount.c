#include "os/mount.h"

#include "base/arithmetic.h"
#include "os/system.h"

static const struct {
    uint32_t magic; /* The f_type of statfs(2). */
    tl_mount mount;
} known[] = {
    {0x0000EF53, {"ext4", .kind = TL_MOUNT_LOCAL}},
    {0x58465342, {"XFS", .kind = TL_MOUNT_LOCAL}},
    {0x9123683E, {"Btrfs", .kind = TL_MOUNT_LOCAL}},
    {0xF2F52010, {"F2FS", .kind = TL_MOUNT_LOCAL}},
    {0x2FC12FC1, {"ZFS", TL_MOUNT_LOCAL, .is_stacked = true}},
    {0x794C7630, {"overlayfs", TL_MOUNT_LOCAL, .is_stacked = true}},
    {0x01021994, {"tmpfs", .kind = TL_MOUNT_MEMORY}},
    {0x858458F6, {"ramfs", .kind = TL_MOUNT_MEMORY}},
    {0x958458F6, {"hugetlbfs", .kind = TL_MOUNT_MEMORY}},
    {0x00006969, {"NFS", .kind = TL_MOUNT_NETWORK}},
    {0xFF534D42, {"SMB", TL_MOUNT_NETWORK, .is_emulated = true}},
    {0xFE534D42, {"SMB", TL_MOUNT_NETWORK, .is_emulated = true}},
    {0x00C36400, {"CephFS", .kind = TL_MOUNT_NETWORK}},
    {0x0BD00BD0, {"Lustre", .kind = TL_MOUNT_NETWORK}},
    {0x47504653, {"GPFS", .kind = TL_MOUNT_NETWORK}},
    {0x19830326, {"BeeGFS", .kind = TL_MOUNT_NETWORK}},
    {0x18031977, {"WekaFS", .kind = TL_MOUNT_NETWORK}},
    {0x01021997, {"9p", TL_MOUNT_NETWORK, .is_emulated = true}},
    {0x65735546, {"FUSE", TL_MOUNT_NETWORK, .is_emulated = true}},
};

static const tl_mount *look_up(int descriptor, const char *path) {
    static const tl_mount other = {"an unknown file system", .kind = TL_MOUNT_LOCAL};
    struct statfs status;
    if (tl_sys_statfs(descriptor, path, &status) < 0)
        return &other;
    for (size_t i = 0; i < TL_COUNT_OF(known); i++) {
        if (known[i].magic == (uint32_t)status.f_type)
            return &known[i].mount;
    }
    return &other;
}

const tl_mount *tl_mount_of(int descriptor) {
    return look_up(descriptor, NULL);
}

const tl_mount *tl_mount_at(const char *path) {
    return look_up(-1, path);
}
