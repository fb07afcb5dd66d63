#include "base/storage.h"

#include <errno.h>

#include "base/system.h"

int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t result =
            tl_sys_write(descriptor, (const char *)bytes + done, size - done, offset + done);
        if (result > 0)
            done += (size_t)result;
        else if (result != -EINTR)
            return result == 0 ? -ENOSPC : (int)result;
    }
    return 0;
}

int tl_sync_folder(const char *path) {
    int descriptor = tl_sys_open(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return descriptor;
    int result = tl_sys_sync(descriptor);
    tl_sys_close(descriptor);
    return result == -EINVAL || result == -EOPNOTSUPP || result == -ENOSYS ? 0 : result;
}
