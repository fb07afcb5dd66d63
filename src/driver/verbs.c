/* Binding libibverbs, finding a card, and registering memory. */
#include "driver/rdma.h"

#ifdef TL_HAVE_VERBS

#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/heap.h"
#include "base/options.h"
#include "driver/verbs.h"
#include "os/system.h"

#define ABSENT "libibverbs is missing; install libibverbs1 and ibverbs-providers"

enum {
    MOST_PORTS = 8,
    MOST_GIDS = 256, /* A pair's address has one byte for the index. */
};

static struct {
    tl_verbs functions;
    struct ibv_mr *(*add_dma_buffer)(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int);
    bool is_bound;
} driver;

static void bind_library(void) {
    static const char *const files[] = {"libibverbs.so.1", NULL};
    static const char *const symbols[] = {TL_VERBS_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    static const char *const newer[] = {"ibv_reg_dmabuf_mr", NULL};
    driver.is_bound = tl_library_bind(files, symbols, &driver.functions, "", NULL) == TL_OK;
    tl_library_bind(files, newer, &driver.add_dma_buffer, "", NULL);
}

static const tl_verbs *start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_library);
    return driver.is_bound ? &driver.functions : NULL;
}

/* On Ethernet, the first GIDs are often link-local or RoCE v1, and neither crosses a router. */
static int gid_preference(const struct ibv_gid_entry *entry) {
    struct in6_addr address;
    memcpy(&address, entry->gid.raw, sizeof address);
    return 1 + 4 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2) +
           2 * !IN6_IS_ADDR_LINKLOCAL(&address) + !!IN6_IS_ADDR_V4MAPPED(&address);
}

static bool take_port(tl_rdma_device *device, uint8_t number) {
    device->port_number = number;
    device->port = (struct ibv_port_attr){0};
    if (device->verbs->ask_port(device->context, number,
                                (struct _compat_ibv_port_attr *)&device->port) ||
        device->port.state != IBV_PORT_ACTIVE)
        return false;
    bool is_ethernet = device->port.link_layer == IBV_LINK_LAYER_ETHERNET;
    int best = 0;
    for (uint32_t i = 0;
         i < tl_min((uint64_t)device->port.gid_tbl_len, is_ethernet ? MOST_GIDS : 1); i++) {
        struct ibv_gid_entry entry;
        if (device->verbs->ask_gid(device->context, number, i, &entry, 0, sizeof entry) == 0 &&
            gid_preference(&entry) > best) {
            best = gid_preference(&entry);
            device->gid = entry;
        }
    }
    return best > 0;
}

static bool take_device(tl_rdma_device *device, struct ibv_device *candidate) {
    device->context = device->verbs->open_device(candidate);
    for (unsigned port = 1; device->context && !device->domain && port <= MOST_PORTS; port++) {
        if (take_port(device, (uint8_t)port))
            device->domain = device->verbs->create_domain(device->context);
    }
    if (device->context && !device->domain)
        device->verbs->close_device(device->context);
    return device->domain != NULL;
}

static const char *find_device(tl_rdma_device *device, const char *name) {
    struct ibv_device **devices = device->verbs->list_devices(NULL); /* NULL without the modules. */
    const char *refusal = name[0] ? "there is no verbs device of the name in TENSORLIFT_RDMA"
                                  : "there is no verbs device";
    for (size_t i = 0; refusal && devices && devices[i]; i++) {
        if (name[0] == '\0' || strcmp(name, devices[i]->name) == 0)
            refusal = take_device(device, devices[i]) ? NULL : "no verbs device has a usable port";
    }
    if (devices)
        device->verbs->free_devices(devices);
    return refusal;
}

const char *tl_rdma_device_open(tl_rdma_device **device) {
    *device = NULL;
    const char *name = getenv("TENSORLIFT_RDMA");
    if (tl_is_switched_off("TENSORLIFT_RDMA"))
        return "TENSORLIFT_RDMA switches it off";
    tl_rdma_device *found = tl_allocate_zeroed(1, sizeof *found);
    if (!found)
        return "out of memory";
    found->verbs = start();
    const char *refusal = found->verbs ? find_device(found, name ? name : "") : ABSENT;
    if (refusal)
        free(found);
    else
        *device = found;
    return refusal;
}

void tl_rdma_device_close(tl_rdma_device *device) {
    if (!device)
        return;
    device->verbs->destroy_domain(device->domain);
    device->verbs->close_device(device->context);
    free(device);
}

struct ibv_pd *tl_rdma_device_domain(const tl_rdma_device *device) {
    return device->domain;
}

const char *tl_rdma_device_name(const tl_rdma_device *device) {
    return device->context->device->name;
}

static const char *explain_refusal(int code) {
    struct rlimit limit;
    bool is_limited = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    errno = code;
    return is_limited && (code == ENOMEM || code == EPERM)
               ? "the limit on locked memory is too low; raise ulimit -l"
               : "the verbs device refuses to register the memory";
}

const char *tl_region_add(tl_region *region, struct ibv_pd *domain, void *data, size_t size,
                          unsigned access, int dma_buffer) {
    const tl_verbs *verbs = start();
    errno = 0;
    if (!verbs)
        return ABSENT;
    /* Verbs allows no remote write without the local one. */
    int flags =
        (access & (TL_RDMA_LOCAL_WRITE | TL_RDMA_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
        (access & TL_RDMA_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
        (access & TL_RDMA_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0);
    struct ibv_mr *handle = NULL;
    if (dma_buffer >= 0 && driver.add_dma_buffer)
        handle = driver.add_dma_buffer(domain, (uintptr_t)data % tl_sys_page_size(), size,
                                       (uintptr_t)data, dma_buffer, flags);
    if (!handle)
        handle = verbs->add_memory(domain, data, size, flags);
    if (!handle)
        return explain_refusal(errno);
    *region = (tl_region){handle, {handle->lkey, handle->rkey}};
    return NULL;
}

void tl_region_drop(tl_region *region) {
    driver.functions.drop_memory(region->handle);
}

#else

#include <errno.h>

/* Without a card there is no region and no pair, so all but two of these are never called. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define ABSENT "this build has no RDMA; install libibverbs-dev and build again"

const char *tl_rdma_device_open(tl_rdma_device **device) {
    *device = NULL;
    return ABSENT;
}

const char *tl_region_add(tl_region *region, struct ibv_pd *domain, void *data, size_t size,
                          unsigned access, int dma_buffer) {
    errno = 0;
    return ABSENT;
}

const char *tl_pair_create(const tl_rdma_device *device, bool writes, tl_pair **pair,
                           tl_pair_address *ours) {
    return ABSENT;
}

const char *tl_pair_connect(tl_pair *pair, const char *theirs) {
    return ABSENT;
}

const char *tl_pair_write(tl_pair *pair, const void *bytes, size_t size, uint32_t local_key,
                          uint64_t address, uint32_t remote_key) {
    return ABSENT;
}

struct ibv_pd *tl_rdma_device_domain(const tl_rdma_device *device) {
    return NULL;
}

const char *tl_rdma_device_name(const tl_rdma_device *device) {
    return NULL;
}

void tl_rdma_device_close(tl_rdma_device *device) {
}
void tl_region_drop(tl_region *region) {
}
void tl_pair_destroy(tl_pair *pair) {
}

#endif
