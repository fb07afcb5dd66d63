/* Our server in a process of its own, which the seam's faults do not reach and a test can kill. */
#ifndef TESTS_PEERS_H
#define TESTS_PEERS_H

#include "fixture.h"

#define SERVING(...) (&(tl_serve_options){.struct_size = sizeof(tl_serve_options), __VA_ARGS__})
#define LOADING(...) (&(tl_load_options){.struct_size = sizeof(tl_load_options), __VA_ARGS__})

typedef struct peer {
    pid_t process;
    char url[128];
} peer;

/* `prepare`, which may be NULL, runs in the new process first. The test must have no other thread.
 */
peer start_peer(const char *path, const tl_serve_options *options, void (*prepare)(void));
void kill_process(pid_t process);

/* A server in this process. */
tl_server *start_server(const char *path, const tl_serve_options *options);

/* The folder "model", with an index and two shards of one tensor each: "a" and "b". */
void write_shards(size_t size);

size_t count_descriptors(void);

#endif
