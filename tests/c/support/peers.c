#include "peers.h"

#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

peer start_peer(const char *path, const tl_serve_options *options, void (*prepare)(void)) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    peer peer = {.process = fork()};
    if (peer.process == 0) {
        if (prepare)
            prepare();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        tl_model *model = NULL;
        tl_server *server = NULL;
        if (tl_model_open(path, NULL, &model, NULL) == TL_OK &&
            tl_serve(model, options, &server, NULL) == TL_OK &&
            write(ends[1], tl_server_url(server), strlen(tl_server_url(server))) > 0)
            pause();
        _exit(1);
    }
    close(ends[1]);
    assert_true(read(ends[0], peer.url, sizeof peer.url - 1) > 0);
    close(ends[0]);
    return peer;
}

void kill_process(pid_t process) {
    assert_true(process > 0 && kill(process, SIGKILL) == 0 && waitpid(process, NULL, 0) == process);
}

tl_server *start_server(const char *path, const tl_serve_options *options) {
    tl_model *model = open_model(path);
    tl_server *server = NULL;
    assert_ok(tl_serve(model, options, &server, &error));
    tl_model_close(model);
    return server;
}

void write_shards(size_t size) {
    assert_int_equal(mkdir("model", 0755), 0);
    write_model("model/a.safetensors", (spec[]){BYTES("a", size), {0}}, 8);
    write_model("model/b.safetensors", (spec[]){BYTES("b", size + 1), {0}}, 24);
    write_text("model/model.safetensors.index.json",
               "{\"weight_map\": {\"a\": \"a.safetensors\", \"b\": \"b.safetensors\"}}");
}

/* The seam counts the files that the library opens; this also sees rings, sockets and folders. */
size_t count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
