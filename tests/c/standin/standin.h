/* Strict stand-ins for libcuda and libcufile. What a real driver might let pass, or answer with
 * wrong bytes, is a violation here. */
#ifndef TESTS_STANDIN_H
#define TESTS_STANDIN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct standin_state {
    /* Fail the call with this number, counting from 1. */
    atomic_long failing_call;
    atomic_long calls;
    size_t memory; /* Of each GPU; 0 means 4 GiB. */
    bool refuses_pinning;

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
    atomic_long
        overlapping_events; /* Recorded while an earlier one of the stream was not reached. */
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
