/* tensorlift serve */
#include <signal.h>
#include <sys/resource.h>

#include "flags.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    LISTEN,
    COMPANIONS,
    VARIANT,
    RESIDENT,
    RDMA,
    ALLOW_ANONYMOUS,
    TLS_CERTIFICATE,
    TLS_KEY,
    MAX_CONNECTIONS,
    IDLE_SECONDS,
    LENIENT,
};

static void allow_more_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void announce_and_wait(const tl_server *server) {
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
    puts(tl_server_url(server));
    if (fflush(stdout) != 0)
        return;
    if (tl_server_fallback(server))
        fprintf(stderr, "tensorlift: serving without RDMA: %s\n", tl_server_fallback(server));
    sigwait(&endings, &(int){0});
    pthread_sigmask(SIG_UNBLOCK, &endings, NULL); /* A second one need not wait for a clean end. */
}

static int run(const arguments *arguments) {
    progress_bar bar;
    tl_serve_options options = {.struct_size = sizeof options,
                                .listen = flag_value(arguments, LISTEN),
                                .allow_anonymous = has_flag(arguments, ALLOW_ANONYMOUS),
                                .resident = has_flag(arguments, RESIDENT),
                                .rdma = has_flag(arguments, RDMA),
                                .tls_certificate = flag_value(arguments, TLS_CERTIFICATE),
                                .tls_key = flag_value(arguments, TLS_KEY),
                                .progress = progress_bar_start(&bar),
                                .progress_context = &bar,
                                .companions = has_flag(arguments, COMPANIONS),
                                .on_warning = print_warning,
                                .warning_context = &bar};
    if (!count_flag(arguments, MAX_CONNECTIONS, &options.max_connections) ||
        !count_flag(arguments, IDLE_SECONDS, &options.idle_seconds))
        return EXIT_USAGE;
    allow_more_files();
    /* Held files go on being served when a save replaces them. */
    tl_model *model = open_with_components(arguments, !options.resident);
    if (!model)
        return EXIT_FAILED;
    tl_server *server = NULL;
    tl_error error;
    tl_status status = tl_serve(model, &options, &server, &error);
    tl_model_close(model);
    progress_bar_clear(&bar);
    if (status != TL_OK)
        return report_failure(&error);
    announce_and_wait(server);
    tl_server_close(server);
    return EXIT_FINE;
}

const command serve_command = {
    .name = "serve",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Serve a model's files over HTTP, and print the URL that loads it",
    .example = "gpt2/ --listen 127.0.0.1:8000 --resident",
    .flags =
        {
            [LISTEN] = {"listen", "HOST:PORT", "the default is 127.0.0.1:0, a free port"},
            [COMPANIONS] = {"companions", NULL,
                            "serve the config, the tokenizer and the like too, with a listing"},
            [VARIANT] = VARIANT_FLAG,
            [RESIDENT] = {"resident", NULL, "hold the files in memory"},
            [RDMA] = {"rdma", NULL, "write to clients that have a verbs device by RDMA"},
            [ALLOW_ANONYMOUS] = {"allow-anonymous", NULL,
                                 "serve other machines without TENSORLIFT_TOKEN"},
            [TLS_CERTIFICATE] = {"tls-certificate", "FILE", "serve https, with this PEM chain"},
            [TLS_KEY] = {"tls-key", "FILE", "and this PEM key"},
            [MAX_CONNECTIONS] = {"max-connections", "N", "the default is 2048"},
            [IDLE_SECONDS] = {"idle-seconds", "N", "close a connection after so long; 30"},
            [LENIENT] = LENIENT_FLAG,
        },
    .run = run,
};
