#include "source/file/residency.h"

#include <errno.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/system.h"

enum {
    SAMPLES = 8
};

/* Each way gets whole pages, and returns TL_UNKNOWN if it is refused. */

static tl_residency judge(size_t cached_pages, size_t pages) {
    return cached_pages * 8 >= pages * 7 ? TL_CACHED : TL_COLD;
}

static tl_residency ask_cachestat(const tl_file *file, uint64_t offset, size_t pages) {
    ssize_t cached = tl_sys_cachestat(file->descriptor, offset, pages * tl_sys_page_size());
    return cached < 0 ? TL_UNKNOWN : judge((size_t)cached, pages);
}

/* A read that may not wait still starts to fetch its page, which misleads in two ways. A quick
 * device can deliver the page before the call returns, so a read that caused any input is a miss.
 * And the page stays cached, so the samples must fall on other pages each time, and be too many
 * for the pages that earlier loads left to pass for a cached range. */
static tl_residency ask_nowait(const tl_file *file, uint64_t offset, size_t pages) {
    long blocks_before = tl_sys_blocks_read();
    size_t first = (size_t)(tl_sys_now() * 0x9E3779B97F4A7C15U >> 32);
    for (size_t sample = 0; sample < SAMPLES; sample++) {
        char byte = 0;
        uint64_t at = offset + (first + sample * pages / SAMPLES) % pages * tl_sys_page_size();
        ssize_t result =
            tl_sys_read(file->descriptor, &(struct iovec){&byte, 1}, 1, at, RWF_NOWAIT);
        if (result != 1)
            return result == -EAGAIN || result == 0 ? TL_COLD : TL_UNKNOWN;
    }
    return tl_sys_blocks_read() == blocks_before ? TL_CACHED : TL_COLD;
}

/* The mapping allows no access and is never touched, so it cannot raise SIGBUS. */
static tl_residency ask_mincore(const tl_file *file, uint64_t offset, size_t pages) {
    if (file->owner != geteuid() && tl_sys_access(file->path, W_OK) < 0)
        return TL_UNKNOWN;
    unsigned char resident[512];
    pages = tl_min(pages, sizeof resident);
    size_t size = pages * tl_sys_page_size();
    unsigned char *mapping = NULL;
    if (tl_sys_mmap(size, PROT_NONE, MAP_SHARED, file->descriptor, offset, &mapping) < 0)
        return TL_UNKNOWN;
    int result = tl_sys_mincore(mapping, size, resident);
    tl_sys_munmap(mapping, size);
    if (result < 0)
        return TL_UNKNOWN;
    size_t cached = 0;
    for (size_t i = 0; i < pages; i++)
        cached += resident[i] & 1U;
    return judge(cached, pages);
}

void tl_prober_init(tl_prober *prober, const tl_mount *mount) {
    /* On a stacked mount cachestat looks at the upper file, and finds nothing. */
    atomic_init(&prober->way, mount->is_stacked ? TL_PROBE_NOWAIT : TL_PROBE_CACHESTAT);
}

tl_residency tl_prober_ask(tl_prober *prober, const tl_file *file, uint64_t begin, uint64_t end) {
    static tl_residency (*const ways[])(const tl_file *, uint64_t, size_t) = {
        [TL_PROBE_CACHESTAT] = ask_cachestat,
        [TL_PROBE_NOWAIT] = ask_nowait,
        [TL_PROBE_MINCORE] = ask_mincore,
    };
    size_t page = tl_sys_page_size();
    uint64_t offset = tl_round_down(begin, page);
    size_t pages = tl_max((tl_round_up(end, page) - offset) / page, 1);
    for (tl_probe way = prober->way; way != TL_PROBE_NONE; prober->way = ++way) {
        tl_residency answer = ways[way](file, offset, pages);
        if (answer != TL_UNKNOWN)
            return answer;
    }
    return TL_UNKNOWN;
}
