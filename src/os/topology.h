/* NUMA nodes: which one a device is on, and running a thread there. */
#ifndef TL_OS_TOPOLOGY_H
#define TL_OS_TOPOLOGY_H

#include <stdbool.h>

#include "os/system.h"

typedef struct tl_node {
    unsigned number;
    tl_cpu_set cpus;
} tl_node;

/* For an address such as "0000:3B:00.0". Returns false if the system names no node for it. */
bool tl_find_pci_node(const char *address, tl_node *node);

/* Narrows the calling thread's affinity to the node. It returns false and changes nothing if that
 * would leave all of its CPUs, or too few. Otherwise the caller restores `*before`. */
bool tl_run_on_node(const tl_node *node, tl_cpu_set *before);

#endif
