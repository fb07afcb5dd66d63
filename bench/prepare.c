/* prepare cold|cached FILE...
 *
 * Puts the files out of the page cache or into it, and checks that this worked. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

static size_t count_cached_pages(int file, size_t size, size_t pages) {
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_SHARED, file, 0);
    unsigned char *resident = malloc(pages);
    require(mapping != MAP_FAILED && resident && mincore(mapping, size, resident) == 0, "mincore");
    size_t cached = 0;
    for (size_t i = 0; i < pages; i++)
        cached += resident[i] & 1U;
    free(resident);
    munmap(mapping, size);
    return cached;
}

static size_t prepare(const char *path, bool cold) {
    static char scratch[HUGE_PAGE];
    int file = open(path, O_RDONLY);
    require(file >= 0, path);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    size_t pages = (size - 1) / (size_t)getpagesize() + 1;
    size_t wanted = cold ? 0 : pages;
    /* Readahead that is still running can undo the first attempt. */
    for (int attempt = 0; count_cached_pages(file, size, pages) != wanted; attempt++) {
        require(attempt < 10, cold ? "the file stays in the page cache" : "the file is not cached");
        fdatasync(file);
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        for (off_t at = 0; !cold && pread(file, scratch, sizeof scratch, at) > 0;)
            at += (off_t)sizeof scratch;
    }
    close(file);
    return size;
}

int main(int argc, char **argv) {
    require(argc > 2, "usage: prepare cold|cached FILE...");
    size_t total = 0;
    for (int i = 2; i < argc; i++)
        total += prepare(argv[i], strcmp(argv[1], "cold") == 0);

    /* A virtual machine gives idle memory back to its host, and the next to touch it runs several
     * times slower. Touching it here spares whichever contender comes next. */
    char *memory = map_huge_pages(2 * total);
    for (size_t at = 0; at < 2 * total; at += 4096)
        memory[at] = 1;
    return 0;
}
