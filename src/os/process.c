#include "os/process.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"

#define LONGEST_RUN (60 * TL_SECOND)
#define MOST_OUTPUT TL_MIB

enum {
    TICK_MS = 25
};

/* Returns 0 or an errno. Our threads block all signals, which the child must not inherit. */
static int spawn(const char *line, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    char *words[] = {"sh", "-c", (char *)line, NULL};
    int code = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (code == 0)
        code = posix_spawn(child, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

/* Returns whether more may come at once. */
static bool read_some(struct pollfd *pipe, int wait_ms, tl_builder *output) {
    char bytes[4 * TL_KIB];
    ssize_t size = poll(pipe, 1, wait_ms) > 0 ? read(pipe->fd, bytes, sizeof bytes) : -1;
    if (size == 0)
        pipe->fd = -1;
    if (size > 0)
        tl_build(output, (tl_text){bytes, (size_t)size});
    return size > 0 && output->size <= MOST_OUTPUT;
}

/* Returns 0 once the child has ended, or else an errno. Something that it started may keep the pipe
 * open, and a program that reaps all its children leaves `*ending` as it is. */
static int collect(pid_t child, int descriptor, tl_cancel_check cancel_check, tl_builder *output,
                   int *ending) {
    struct pollfd pipe = {descriptor, .events = POLLIN};
    for (uint64_t start = tl_sys_now(); waitpid(child, ending, WNOHANG) == 0;) {
        read_some(&pipe, pipe.fd < 0 ? 1 : TICK_MS, output);
        if (tl_is_cancelled(cancel_check))
            return ECANCELED;
        if (output->size > MOST_OUTPUT || tl_sys_now() - start > LONGEST_RUN)
            return output->size > MOST_OUTPUT ? EMSGSIZE : ETIMEDOUT;
    }
    while (read_some(&pipe, 0, output))
        continue;
    return 0;
}

tl_status tl_run_command(const char *line, const char *what, tl_cancel_check cancel_check,
                         tl_builder *output, tl_error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return tl_fail_system(error, errno, what, "start");
    pid_t child = 0;
    int ending = 0;
    int code = spawn(line, ends[1], &child);
    close(ends[1]);
    if (code == 0 && (code = collect(child, ends[0], cancel_check, output, &ending)) != 0) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    close(ends[0]);
    if (code == ECANCELED)
        return TL_FAIL(error, TL_ERROR_CANCELLED, "waiting for %s was cancelled", what);
    if (code != 0)
        return TL_FAIL(error, TL_ERROR_IO, "%s does not finish: %s", what, strerror(code));
    if (ending != 0)
        return TL_FAIL(error, TL_ERROR_IO, "%s ends with %s %d", what,
                       WIFEXITED(ending) ? "status" : "signal",
                       WIFEXITED(ending) ? WEXITSTATUS(ending) : WTERMSIG(ending));
    return output->has_failed ? tl_fail_memory(error) : TL_OK;
}
