/* How much of the machine this process may really use. */
#ifndef TL_OS_MACHINE_H
#define TL_OS_MACHINE_H

#include <stddef.h>
#include <stdint.h>

/* The CPUs in the affinity mask, or fewer if a cgroup's quota pays for fewer. At least 1. */
size_t tl_usable_cpus(void);

/* The machine's memory, or a cgroup's limit if that is lower, plus swap. */
uint64_t tl_usable_memory(void);

/* For less than this, asking how much memory is left would be a large part of a load's time. */
#define TL_ALWAYS_FITS (4 * (uint64_t)1024 * 1024)

/* For buffers that only make a job quicker: returns `wanted`, or an eighth of what a cgroup's limit
 * leaves if that is less. A job has up to six such, and the program needs some too. */
uint64_t tl_fit_memory(uint64_t wanted);

#endif
