/* Each connection has a thread, so that one which waits for a disk or a write holds up no other. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "os/condition.h"
#include "serve/reply.h"

#define STACK_SIZE TL_MIB
#define LARGEST_PEM TL_MIB

enum {
    DEFAULT_CONNECTIONS = 2048,
    MOST_CONNECTIONS = 1 << 20,
    DEFAULT_IDLE_SECONDS = 30,
    MOST_IDLE_SECONDS = 86400,
    FILES_PER_CONNECTION = 3, /* Its socket, the file that it sends, and a pair's channel. */
};

static tl_status read_options(tl_serve_options *options, const tl_serve_options *given,
                              tl_error *error) {
    tl_status status = tl_options_copy(options, sizeof *options, given, "tl_serve_options", error);
    if (status != TL_OK)
        return status;
    if (!options->tls_certificate != !options->tls_key)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "TLS needs both a certificate and a key");
    if (options->max_connections > MOST_CONNECTIONS || options->idle_seconds > MOST_IDLE_SECONDS)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a server takes up to %d connections, and %d idle seconds", MOST_CONNECTIONS,
                       MOST_IDLE_SECONDS);
    if (!options->max_connections)
        options->max_connections =
            tl_clamp(tl_sys_most_files() / (FILES_PER_CONNECTION + 1), 1, DEFAULT_CONNECTIONS);
    options->idle_seconds = options->idle_seconds ? options->idle_seconds : DEFAULT_IDLE_SECONDS;
    options->listen = options->listen ? options->listen : "127.0.0.1:0";
    options->token = options->token ? options->token : tl_variable("TENSORLIFT_TOKEN");
    return TL_OK;
}

static tl_status set_token(tl_server *server, const char *token, tl_error *error) {
    tl_text trimmed;
    if (token && !tl_read_secret(token, &trimmed))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "the token must be printable ASCII with no space, and not empty");
    return token ? tl_sha256_of(trimmed, server->token_digest, error) : TL_OK;
}

static tl_status read_pem(const char *path, char **text, tl_error *error) {
    tl_file file;
    tl_status status = tl_file_open(&file, path, 0, NULL, error);
    if (status != TL_OK)
        return status;
    size_t size = tl_min(file.identity.size, LARGEST_PEM);
    *text = tl_allocate_zeroed(size + 1, 1);
    status = *text ? tl_file_read(&file, *text, size, 0, error) : tl_fail_memory(error);
    tl_file_close(&file);
    if (status == TL_OK && !strstr(*text, "-----BEGIN "))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: this is no PEM file",
                       tl_show_string(path).text);
    return status;
}

static tl_status prepare_tls(tl_server *server, const tl_serve_options *options, tl_error *error) {
    if (server->mhd->has_feature(TL_MHD_FEATURE_TLS) != TL_MHD_YES)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "this libmicrohttpd was built without TLS");
    tl_status status = read_pem(options->tls_certificate, &server->certificate, error);
    return status == TL_OK ? read_pem(options->tls_key, &server->key, error) : status;
}

static void on_completion(void *server, tl_mhd_connection *mhd_connection, void **request,
                          unsigned cause) {
    (void)mhd_connection;
    (void)cause;
    tl_connection *connection = *request;
    if (!connection)
        return;
    tl_connection_limit_set_download(&((tl_server *)server)->connection_limit, connection, NULL);
    connection->idle_since = tl_sys_now();
}

static void on_connection(void *context, tl_mhd_connection *mhd_connection, void **connection,
                          unsigned event) {
    tl_server *server = context;
    if (event == TL_MHD_CONNECTION_NOTIFY_STARTED) {
        const void *socket =
            server->mhd->describe(mhd_connection, TL_MHD_CONNECTION_INFO_CONNECTION_FD);
        *connection = tl_connection_limit_add(&server->connection_limit, *(const int *)socket);
    } else if (*connection) {
        tl_rdma_server_unbind(&server->rdma_server, &((tl_connection *)*connection)->pair);
        tl_connection_limit_remove(&server->connection_limit, *connection);
    }
}

/* Its threads inherit a mask that blocks all signals, so that those reach the program's own. */
static tl_mhd_daemon *start_daemon(tl_server *server, const tl_serve_options *options) {
    unsigned flags = TL_MHD_USE_THREAD_PER_CONNECTION | TL_MHD_USE_POLL_INTERNAL_THREAD |
                     TL_MHD_USE_ITC | TL_MHD_USE_NO_LISTEN_SOCKET |
                     (server->key ? TL_MHD_USE_TLS : 0);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* clang-format off */
    tl_mhd_daemon *daemon = server->mhd->start(flags, 0, NULL, NULL, tl_on_request, server,
        TL_MHD_OPTION_CONNECTION_LIMIT, 2U * MOST_CONNECTIONS, /* The connection limit keeps the real one. */
        TL_MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)options->idle_seconds,
        TL_MHD_OPTION_THREAD_STACK_SIZE, STACK_SIZE,
        TL_MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        TL_MHD_OPTION_NOTIFY_COMPLETED, on_completion, server,
        server->key ? TL_MHD_OPTION_HTTPS_MEM_KEY : TL_MHD_OPTION_END, server->key,
        TL_MHD_OPTION_HTTPS_MEM_CERT, server->certificate,
        TL_MHD_OPTION_END);
    /* clang-format on */
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return daemon;
}

static tl_status start_listening(tl_server *server, const tl_serve_options *options,
                                 tl_error *error) {
    tl_connection_limit *connection_limit = &server->connection_limit;
    if (listen(server->listener.descriptor, SOMAXCONN) < 0)
        return tl_fail_system(error, errno, options->listen, "listen");
    snprintf(server->url, sizeof server->url, "http%s://%s/%s", server->key ? "s" : "",
             server->listener.authority, server->file_table.entry);
    connection_limit->mhd = server->mhd;
    connection_limit->listener = server->listener.descriptor;
    connection_limit->idle_timeout = options->idle_seconds * TL_SECOND;
    connection_limit->most_connections = options->max_connections;
    connection_limit->daemon = start_daemon(server, options);
    if (connection_limit->daemon)
        return tl_connection_limit_open(connection_limit, error);
    if (!server->key)
        return TL_FAIL(error, TL_ERROR_IO, "%s: the server does not start", server->url);
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s and %s are no certificate and its unencrypted key",
                   tl_show_string(options->tls_certificate).text,
                   tl_show_string(options->tls_key).text);
}

/* Whatever can be refused is refused before a large model is read. */
static tl_status start(tl_server *server, const tl_model *model, const tl_serve_options *options,
                       tl_error *error) {
    tl_status status = tl_mhd_start(&server->mhd, error);
    if (status == TL_OK)
        status = set_token(server, options->token, error);
    if (status == TL_OK && options->tls_key)
        status = prepare_tls(server, options, error);
    if (status == TL_OK)
        status = tl_listener_bind(&server->listener, options->listen,
                                  options->token || options->allow_anonymous, error);
    if (status == TL_OK)
        status = tl_file_table_fill(&server->file_table, model, options, error);
    if (status == TL_OK && options->rdma && server->file_table.published)
        server->rdma_server.refusal = "the files of a published folder come and go";
    else if (status == TL_OK && options->rdma)
        tl_rdma_server_open(&server->rdma_server, &server->file_table, &server->canceller);
    return status == TL_OK ? start_listening(server, options, error) : status;
}

tl_status tl_serve(const tl_model *model, const tl_serve_options *given, tl_server **result,
                   tl_error *error) {
    if (result)
        *result = NULL;
    if (!model || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_serve needs a model and an output");
    tl_serve_options options;
    tl_status status = read_options(&options, given, error);
    if (status != TL_OK)
        return status;
    tl_server *server = tl_allocate(1, sizeof *server);
    if (!server)
        return tl_fail_memory(error);
    *server = (tl_server){.process = tl_sys_process(),
                          .listener.descriptor = -1,
                          .connection_limit = {.listener = -1, .lock = PTHREAD_MUTEX_INITIALIZER}};
    tl_condition_init(&server->connection_limit.changed);
    status = start(server, model, &options, error);
    if (status == TL_OK)
        *result = server;
    else
        tl_server_close(server);
    return status;
}

const char *tl_server_url(const tl_server *server) {
    return server->url;
}

const char *tl_server_fallback(const tl_server *server) {
    return server->rdma_server.refusal;
}

void tl_server_close(tl_server *server) {
    /* A forked child has none of the threads, and would shut its parent's sockets down. */
    if (!server || server->process != tl_sys_process())
        return;
    server->canceller.is_cancelled = true;
    tl_connection_limit_close(&server->connection_limit);
    if (server->connection_limit.daemon)
        server->mhd->stop(server->connection_limit.daemon);
    if (server->listener.descriptor >= 0)
        close(server->listener.descriptor);
    tl_rdma_server_close(&server->rdma_server, &server->file_table);
    tl_file_table_free(&server->file_table);
    if (server->key)
        explicit_bzero(server->key, strlen(server->key));
    free(server->key);
    free(server->certificate);
    free(server);
}
