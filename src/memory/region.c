#include "memory/region.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "driver/rdma.h"

struct tl_registration {
    struct tl_registration *next;
    struct ibv_pd *domain;
    unsigned access;
    tl_region region;
};

/* Without a DMA buffer, the kernel reaches GPU memory only through the nvidia-peermem module. */
static const char *add_region(const tl_buffer *buffer, struct tl_registration *registration) {
    int exported = buffer->gpu ? tl_gpu_export(buffer->gpu, buffer->data, buffer->size) : -1;
    const char *refusal = tl_region_add(&registration->region, registration->domain, buffer->data,
                                        buffer->size, registration->access, exported);
    int code = errno;
    if (exported >= 0)
        close(exported);
    errno = code;
    return refusal;
}

const char *tl_buffer_add_region(tl_buffer *buffer, struct ibv_pd *domain, unsigned access,
                                 tl_rdma_keys *keys) {
    struct tl_registration *found = buffer->registrations;
    while (found && (found->domain != domain || found->access != access))
        found = found->next;
    if (!found) {
        struct tl_registration added = {buffer->registrations, domain, access, {0}};
        const char *refusal = add_region(buffer, &added);
        if (refusal)
            return refusal;
        found = tl_allocate(1, sizeof *found);
        if (!found) {
            tl_region_drop(&added.region);
            return "out of memory";
        }
        *found = added;
        buffer->registrations = found;
        buffer->drop_regions = tl_buffer_drop_regions;
    }
    *keys = found->region.keys;
    return NULL;
}

void tl_buffer_drop_regions(tl_buffer *buffer) {
    while (buffer->registrations) {
        struct tl_registration *first = buffer->registrations;
        buffer->registrations = first->next;
        tl_region_drop(&first->region);
        free(first);
    }
}

tl_status tl_buffer_register_rdma(tl_buffer *buffer, struct ibv_pd *domain, unsigned access,
                                  tl_rdma_keys *keys, tl_error *error) {
    if (!buffer || buffer->size == 0 || !domain || !keys ||
        access > (TL_RDMA_LOCAL_WRITE | TL_RDMA_REMOTE_WRITE | TL_RDMA_REMOTE_READ))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_buffer_register_rdma needs a buffer that is not empty, a protection "
                       "domain, known flags and an output");
    const char *refusal = tl_buffer_add_region(buffer, domain, access, keys);
    if (!refusal)
        return TL_OK;
    int code = errno;
    tl_error_set(error, TL_ERROR_UNSUPPORTED, "cannot register %zu bytes for RDMA: %s",
                 buffer->size, refusal);
    if (code)
        tl_error_append(error, " (%s)", strerror(code));
    if (code && buffer->gpu)
        tl_error_append(error, "; GPU memory needs NVIDIA's open kernel modules or nvidia-peermem");
    if (error)
        error->system_code = code;
    return TL_ERROR_UNSUPPORTED;
}
