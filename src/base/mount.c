#include "base/mount.h"

#include "base/arithmetic.h"
#include "base/system.h"

const tl_mount tl_remote_mount = {"HTTP", TL_MOUNT_NETWORK, false};

static const struct {
    uint32_t magic; /* The f_type of statfs(2). */
    tl_mount mount;
} known[] = {
    {0x0000EF53, {"ext4", TL_MOUNT_LOCAL, false}},
    {0x58465342, {"XFS", TL_MOUNT_LOCAL, false}},
    {0x9123683E, {"Btrfs", TL_MOUNT_LOCAL, false}},
    {0xF2F52010, {"F2FS", TL_MOUNT_LOCAL, false}},
    {0x2FC12FC1, {"ZFS", TL_MOUNT_LOCAL, true}},
    {0x794C7630, {"overlayfs", TL_MOUNT_LOCAL, true}},
    {0x01021994, {"tmpfs", TL_MOUNT_MEMORY, false}},
    {0x858458F6, {"ramfs", TL_MOUNT_MEMORY, false}},
    {0x958458F6, {"hugetlbfs", TL_MOUNT_MEMORY, false}},
    {0x00006969, {"NFS", TL_MOUNT_NETWORK, false}},
    {0xFF534D42, {"SMB", TL_MOUNT_NETWORK, false}},
    {0xFE534D42, {"SMB", TL_MOUNT_NETWORK, false}},
    {0x00C36400, {"CephFS", TL_MOUNT_NETWORK, false}},
    {0x0BD00BD0, {"Lustre", TL_MOUNT_NETWORK, false}},
    {0x47504653, {"GPFS", TL_MOUNT_NETWORK, false}},
    {0x19830326, {"BeeGFS", TL_MOUNT_NETWORK, false}},
    {0x18031977, {"WekaFS", TL_MOUNT_NETWORK, false}},
    {0x01021997, {"9p", TL_MOUNT_NETWORK, false}},
    {0x65735546, {"FUSE", TL_MOUNT_NETWORK, false}},
};

const tl_mount *tl_mount_of(int descriptor) {
    static const tl_mount other = {"an unknown file system", TL_MOUNT_LOCAL, false};
    struct statfs status;
    if (tl_sys_statfs(descriptor, &status) < 0)
        return &other;
    for (size_t i = 0; i < TL_COUNT_OF(known); i++) {
        if (known[i].magic == (uint32_t)status.f_type)
            return &known[i].mount;
    }
    return &other;
}
