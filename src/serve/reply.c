#include "serve/reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/heap.h"
#include "net/rdma/protocol.h"
#include "os/system.h"
#include "serve/published.h"
#include "source/file/file.h"

#define RELAY_SIZE (2 * TL_MIB)

typedef struct reply {
    tl_server *server;
    tl_mhd_connection *mhd_connection;
    tl_connection *connection;
    unsigned status;
    tl_mhd_response *response;
    bool is_broken; /* A header is missing, for lack of memory. */
    const char *rdma_status;
    tl_header_text pairing;
} reply;

/* A range of a remote model, which is fetched as it is sent. */
typedef struct relay {
    tl_server *server;
    const tl_shard *shard;
    tl_range range;
} relay;

static const char *header(const reply *reply, const char *name) {
    return reply->server->mhd->look_up(reply->mhd_connection, TL_MHD_HEADER_KIND, name);
}

static void add_header(reply *reply, const char *name, const char *value) {
    if (reply->response && value && value[0])
        reply->is_broken |=
            reply->server->mhd->add_header(reply->response, name, value) != TL_MHD_YES;
}

static void set_text_response(reply *reply, unsigned status, const char *text) {
    reply->status = status;
    reply->response =
        reply->server->mhd->from_memory(strlen(text), (void *)text, TL_MHD_RESPMEM_PERSISTENT);
    add_header(reply, "Content-Type", text[0] ? "text/plain" : NULL);
}

static bool is_authorized(const reply *reply) {
    const char *wanted = reply->server->token_digest;
    const char *given = header(reply, "Authorization");
    char digest[TL_SHA256_DIGITS + 1];
    return wanted[0] == '\0' ||
           (given && strncasecmp(given, "Bearer ", 7) == 0 &&
            tl_sha256_of(tl_trim(tl_text_of(given + 7)), digest, NULL) == TL_OK &&
            strcmp(digest, wanted) == 0);
}

static ssize_t relay_some(void *context, uint64_t position, char *bytes, size_t capacity) {
    const relay *relay = context;
    size_t size = tl_min(capacity, relay->range.size - position);
    tl_status status =
        tl_source_read(relay->shard->source, bytes, size, relay->range.first + position,
                       tl_cancel_check_of(&relay->server->canceller), NULL);
    if (status == TL_ERROR_CHANGED)
        relay->server->upstream_has_changed = true;
    return status == TL_OK ? (ssize_t)size : TL_MHD_CONTENT_READER_END_WITH_ERROR;
}

static tl_mhd_response *from_remote(tl_server *server, const tl_shard *shard, tl_range range) {
    relay *context = tl_allocate(1, sizeof *context);
    if (!context)
        return NULL;
    *context = (relay){server, shard, range};
    tl_mhd_response *response = server->mhd->from_reader(range.size, tl_min(range.size, RELAY_SIZE),
                                                         relay_some, context, free);
    if (!response)
        free(context);
    return response;
}

/* The response closes its descriptor, so it gets a copy. */
static tl_mhd_response *from_file(const tl_mhd *mhd, int descriptor, uint64_t offset,
                                  tl_range range) {
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    tl_mhd_response *response =
        copy >= 0 ? mhd->from_file(range.size, copy, offset + range.first) : NULL;
    if (copy >= 0 && !response)
        close(copy);
    return response;
}

static tl_status send_local_file(reply *reply, const tl_served_file *served, tl_range range) {
    tl_file file;
    tl_status status = tl_file_source_open(served->shard->source, &file, NULL);
    if (status == TL_OK && (status = tl_file_check(&file, NULL)) == TL_OK) {
        /* A held file was last set up for reading its header, with no readahead. */
        tl_sys_fadvise(file.descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
        reply->response = from_file(reply->server->mhd, file.descriptor, 0, range);
    }
    if (reply->response && !served->is_passing)
        tl_connection_limit_set_download(&reply->server->connection_limit, reply->connection,
                                         &file);
    else
        tl_file_close(&file);
    return status;
}

static tl_status send_body(reply *reply, const tl_served_file *file, tl_range range) {
    tl_server *server = reply->server;
    const tl_mhd *mhd = server->mhd;
    tl_status status = TL_OK;
    if (!file->shard) {
        reply->response =
            mhd->from_memory(range.size, file->bytes + range.first, TL_MHD_RESPMEM_PERSISTENT);
    } else if (file->bytes) {
        reply->response = from_file(mhd, server->file_table.descriptor, file->offset, range);
    } else if (!tl_as_file_source(file->shard->source)) {
        status = server->upstream_has_changed ? TL_ERROR_CHANGED : TL_OK;
        reply->response = status == TL_OK ? from_remote(server, file->shard, range) : NULL;
    } else {
        status = send_local_file(reply, file, range);
    }
    return status;
}

/* Returns whether the range is with the client already. Otherwise a body brings it, as ever. */
static bool try_rdma(reply *reply, const tl_served_file *file, tl_range range) {
    tl_rdma_server *rdma_server = &reply->server->rdma_server;
    tl_served_pair **binding = &reply->connection->pair;
    if (!rdma_server->status || rdma_server->refusal)
        return false;
    const char *offer = header(reply, TL_HEADER_PAIR);
    const char *buffer = header(reply, TL_HEADER_BUFFER);
    if (offer)
        reply->rdma_status = tl_rdma_server_connect(rdma_server, binding, offer, &reply->pairing);
    else if (buffer)
        reply->rdma_status = tl_rdma_server_write(rdma_server, binding, buffer, file, range);
    return !offer && buffer && strcmp(reply->rdma_status, TL_RDMA_READY) == 0;
}

static void send_served_file(reply *reply, const tl_served_file *file, bool wants_body) {
    tl_range_request request = {header(reply, "Range"), header(reply, "If-Range"),
                                header(reply, "If-Match"), header(reply, "If-None-Match")};
    tl_range range = tl_range_choose(request, file->size, file->tag);
    char span[80] = "";
    if (range.status == 206)
        snprintf(span, sizeof span, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.first,
                 range.first + range.size - 1, file->size);
    else if (range.status == 416)
        snprintf(span, sizeof span, "bytes */%" PRIu64, file->size);
    bool is_written =
        range.status == 206 && wants_body && !file->is_passing && try_rdma(reply, file, range);
    reply->status = range.status;
    if (is_written || range.size == 0) {
        set_text_response(reply, is_written ? 204 : range.status, "");
    } else if (send_body(reply, file, range) == TL_ERROR_CHANGED) {
        set_text_response(reply, 410, "The file has changed since the server started.\n");
        return;
    } else if (!reply->response) {
        set_text_response(reply, 503, "The file cannot be read just now.\n");
        return;
    } else {
        bool is_json = !file->shard && (!file->name[0] || tl_has_suffix(file->name, "/") ||
                                        tl_has_suffix(file->name, ".json"));
        add_header(reply, "Content-Type",
                   is_json ? "application/json" : "application/octet-stream");
    }
    add_header(reply, is_written ? TL_HEADER_WRITTEN : "Content-Range", span);
    add_header(reply, "ETag", file->tag);
    add_header(reply, "Accept-Ranges", "bytes");
    if (file->bytes || !file->shard->info.on_network)
        add_header(reply, "Server", TL_SERVER_NAME);
    add_header(reply, TL_HEADER_RDMA, reply->rdma_status);
    add_header(reply, TL_HEADER_PAIR, reply->pairing.text);
    add_header(reply, "Cache-Control",
               is_written || reply->pairing.text[0] ||
                       (file->is_passing && !strchr(file->name, '/'))
                   ? "no-store"
                   : NULL);
}

static void send_other_file(reply *reply, const char *path, bool wants_body) {
    tl_published_folder *folder = reply->server->file_table.published;
    tl_published_file file = {0};
    tl_status status = folder ? tl_published_file_open(&file, folder, path) : TL_ERROR_NOT_FOUND;
    if (status == TL_OK)
        send_served_file(reply, &file.served, wants_body);
    else if (status == TL_ERROR_NOT_FOUND)
        set_text_response(reply, 404, "The model has no such file.\n");
    else
        set_text_response(reply, 503, "The file cannot be read just now.\n");
    tl_published_file_close(&file);
}

static void compose(reply *reply, const char *path, const char *method) {
    const tl_served_file *file = tl_file_table_find(&reply->server->file_table, path);
    if (!is_authorized(reply)) {
        set_text_response(reply, 401, "This server needs a bearer token.\n");
        add_header(reply, "WWW-Authenticate", "Bearer");
    } else if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        set_text_response(reply, 405, "This server only sends files.\n");
        add_header(reply, "Allow", "GET, HEAD");
    } else if (!file) {
        send_other_file(reply, path, strcmp(method, "GET") == 0);
    } else {
        send_served_file(reply, file, strcmp(method, "GET") == 0);
    }
}

/* The first call comes before any body, and an answer at that point closes the connection. That
 * suits only a request that has one. */
unsigned tl_on_request(void *context, tl_mhd_connection *mhd_connection, const char *path,
                       const char *method, const char *version, const char *upload,
                       size_t *upload_size, void **request) {
    (void)version;
    (void)upload;
    tl_server *server = context;
    const tl_mhd *mhd = server->mhd;
    tl_connection *connection =
        *(void *const *)mhd->describe(mhd_connection, TL_MHD_CONNECTION_INFO_SOCKET_CONTEXT);
    if (!connection || *upload_size > 0)
        return TL_MHD_NO;
    bool is_first = !*request;
    *request = connection;
    connection->idle_since = UINT64_MAX;
    if (is_first && (strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0))
        return TL_MHD_YES;
    reply reply = {server, mhd_connection, connection, .rdma_status = server->rdma_server.status};
    compose(&reply, path, method);
    add_header(&reply, "Connection", server->connection_limit.has_queue ? "close" : NULL);
    if (!reply.response)
        return TL_MHD_NO;
    unsigned result =
        reply.is_broken ? TL_MHD_NO : mhd->queue(mhd_connection, reply.status, reply.response);
    mhd->destroy_response(reply.response);
    return result;
}
