/* How much of the machine this process may really use. */
#ifndef TL_BASE_MACHINE_H
#define TL_BASE_MACHINE_H

#include <stddef.h>
#include <stdint.h>

/* The CPUs in the affinity mask, or fewer if a cgroup's quota pays for fewer. At least 1. */
size_t tl_usable_cpus(void);

/* The machine's memory, or a cgroup's limit if that is lower, plus swap. */
uint64_t tl_usable_memory(void);

#endif
