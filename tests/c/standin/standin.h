/* Strict stand-ins for libcuda and libcufile. What a real driver might let pass, or answer with
 * wrong bytes, is a violation here. */
#ifndef TESTS_STANDIN_H
#define TESTS_STANDIN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STANDIN_GPUS = 2 /* At the PCI addresses 0000:A0:00.0 and 0000:A1:00.0. */
};

typedef struct standin_state {
    /* Fail the call with this number, counting from 1. */
    atomic_long failing_call;
    atomic_long calls;
    size_t memory; /* Of each GPU; 0 means 4 GiB. */
    bool refuses_pinning;
    bool counts_none_as_free; /* As a GPU may whose memory is full of page cache. */
    atomic_bool is_capturing; /* Some thread captures a graph, in the global mode. */

    /* cuFile's refusals are its codes. */
    int file_refusal;
    int buffer_refusal;
    long failing_transfer; /* This one and all later, counting from 1. */
    long transfer_result;
    int transfer_errno;
    size_t longest_transfer;

    /* The first violation. */
    _Atomic(const char *) violation;
    /* Allocations, pinned ranges, streams, events, pushed contexts, and cuFile's files and buffers.
     */
    atomic_long held;
    atomic_long gpu_bytes; /* In whole huge pages, as a GPU counts them. */
    atomic_long most_gpu_bytes;
    atomic_long pinned_bytes;
    atomic_long most_pinned_bytes;
    atomic_long copies;
    atomic_long overlapping_copies; /* Queued while an earlier one was in flight. */
    atomic_long creations;          /* Of streams, events and pinned ranges. */
    atomic_long pageable_bytes;
    atomic_long transfers;
    atomic_long registered_transfers;
    atomic_long gpu_transfer_bytes;
} standin_state;

extern standin_state standin;

/* Between the two stand-ins. */

void standin_violate(const char *violation);
bool standin_fails(void);

/* Returns the bytes behind a range of GPU memory; or NULL for the host's, and after a violation. */
unsigned char *standin_reach(const void *address, size_t size, bool *is_on_gpu);

#endif
