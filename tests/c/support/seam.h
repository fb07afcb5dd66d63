/* Stands between the library and the system, to count its calls and to make them go wrong. */
#ifndef TESTS_SEAM_H
#define TESTS_SEAM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "source/source.h"

typedef struct seam_state {
    /* Fail the call with this number, counting from 1; and with `keep_failing` all later ones. */
    atomic_long failing_call;
    atomic_bool keep_failing;
    bool kills; /* Instead of failing, that call ends the process as a crash would. */
    atomic_long calls;

    /* What a kernel, a sandbox or a mount may refuse. Each is an errno, or 0. */
    int uring_setup;
    int uring_enter;
    int direct_open;
    int direct_read;
    int direct_write;
    int fallocate;
    int flock;
    int link;
    int close;
    int file_mapping;
    int populate;
    int cachestat;
    int nowait;
    int thread_start;
    uint32_t file_system;    /* The magic number that statfs gives instead of the true one. */
    const char *system_root; /* Where /proc and /sys are looked for instead. */
    int cpus;
    bool fresh_inodes;    /* Each look at a file finds a new inode number. */
    uint64_t sleep_takes; /* If set, a sleep returns at once, and puts the clock this far ahead. */
    _Atomic uint64_t time_slept;

    size_t longest_read; /* Engines' reads are cut to this, and every other one is interrupted. */
    void (*before_read)(long number); /* Runs before each attempt by an engine, counting from 1. */
    void (*before_read_of)(const tl_read *read);
    void (*before_populate)(void); /* Runs before fresh pages are faulted in. */

    size_t longest_write; /* As `longest_read`. */
    uint64_t full_at;     /* No write reaches past this offset, as if the disk were full. */
    /* Runs before each write, sync, rename, link and unlink, and may return an errno to fail it
     * with. `to` is NULL but for a rename and a link. */
    int (*before_change)(const char *call, const char *path, const char *to);
    /* Runs before those, and before each call that opens, examines, lists or removes a path. */
    void (*before_path)(const char *path, const char *to);

    atomic_long direct_bytes_written;
    atomic_long reads;
    atomic_long bytes_read; /* With preadv2, headers included. */
    atomic_long file_mappings;
    atomic_long threads_started;
    atomic_long rings_opened;
    atomic_ulong preferred_nodes; /* A bit for each. */
    atomic_long opens;
    atomic_long open_files;
    atomic_long most_open_files;
    atomic_long mapped_bytes;
} seam_state;

extern seam_state seam;

/* What this thread was given last. With pretended CPUs, its real one stays. */
extern _Thread_local tl_cpu_set pretended_affinity;

#endif
