/* What the benchmark's small programs share. */
#ifndef BENCH_H
#define BENCH_H

#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)

static inline void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "failed: %s\n", what);
        exit(1);
    }
}

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void run_command(char **words) {
    pid_t child = 0;
    int status = 0;
    require(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0 &&
                waitpid(child, &status, 0) == child && status == 0,
            words[0]);
}

static inline char *map_huge_pages(size_t size) {
    char *memory =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    memory += -(uintptr_t)memory % HUGE_PAGE;
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

#endif
