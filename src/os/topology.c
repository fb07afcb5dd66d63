#include "os/topology.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"
#include "os/file.h"

/* A node needs this many of a thread's CPUs, or half of them. With fewer, the slower memory of the
 * other nodes is the smaller loss. */
#define ENOUGH_CPUS 8

/* A list is like "0-15,64-79". */
static void add_listed_cpus(tl_text list, tl_cpu_set *cpus) {
    for (uint64_t first = 0; tl_take_number(&list, &first); tl_take_word(&list, ",")) {
        uint64_t last = first;
        if (tl_take_word(&list, "-"))
            tl_take_number(&list, &last);
        for (; first <= last && first < 8 * sizeof *cpus; first++)
            CPU_SET_S(first, sizeof *cpus, cpus->parts);
    }
}

bool tl_find_pci_node(const char *address, tl_node *node) {
    char path[128];
    char text[4096];
    uint64_t number = 0;
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/numa_node", address);
    for (char *letter = path; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (!tl_read_setting(path, text, sizeof text) ||
        !tl_take_number(&(tl_text){text, strlen(text)}, &number))
        return false;
    *node = (tl_node){.number = (unsigned)number};
    snprintf(path, sizeof path, "/sys/devices/system/node/node%u/cpulist", node->number);
    if (tl_read_setting(path, text, sizeof text))
        add_listed_cpus(tl_text_of(text), &node->cpus);
    return true;
}

bool tl_run_on_node(const tl_node *node, tl_cpu_set *before) {
    int allowed = tl_sys_affinity(before);
    if (allowed < 0)
        return false;
    tl_cpu_set near;
    CPU_AND_S(sizeof near, near.parts, before->parts, node->cpus.parts);
    int count = CPU_COUNT_S(sizeof near, near.parts);
    return count < allowed && (count >= ENOUGH_CPUS || 2 * count >= allowed) &&
           tl_sys_set_affinity(&near) == 0;
}
