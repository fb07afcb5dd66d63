/* The part of libmicrohttpd's API that we use. A test compiles it against the real header. */
#ifndef TL_DRIVER_MICROHTTPD_H
#define TL_DRIVER_MICROHTTPD_H

#include <stdint.h>
#include <sys/socket.h>

#include "driver/library.h"

typedef struct MHD_Daemon tl_mhd_daemon;
typedef struct MHD_Connection tl_mhd_connection;
typedef struct MHD_Response tl_mhd_response;

/* It starts with the member that was asked for. */
typedef union MHD_ConnectionInfo tl_mhd_info;

typedef unsigned (*tl_mhd_doorman)(void *, const struct sockaddr *, socklen_t);
typedef unsigned (*tl_mhd_handler)(void *context, tl_mhd_connection *connection, const char *path,
                                   const char *method, const char *version, const char *upload,
                                   size_t *upload_size, void **request);
typedef ssize_t (*tl_mhd_reader)(void *context, uint64_t position, char *bytes, size_t capacity);
typedef void (*tl_mhd_releaser)(void *context);

enum {
    TL_MHD_NO = 0,
    TL_MHD_YES = 1,
    TL_MHD_CONTENT_READER_END_WITH_ERROR = -2,
    TL_MHD_HEADER_KIND = 1,
    TL_MHD_RESPMEM_PERSISTENT = 0,
    TL_MHD_CONNECTION_NOTIFY_STARTED = 0,
    TL_MHD_CONNECTION_INFO_CONNECTION_FD = 6,
    TL_MHD_CONNECTION_INFO_SOCKET_CONTEXT = 7,
    TL_MHD_FEATURE_TLS = 2,

    TL_MHD_USE_TLS = 2,
    TL_MHD_USE_THREAD_PER_CONNECTION = 4,
    TL_MHD_USE_POLL_INTERNAL_THREAD = 72,
    TL_MHD_USE_NO_LISTEN_SOCKET = 256,
    TL_MHD_USE_ITC = 1024,

    TL_MHD_OPTION_END = 0,
    TL_MHD_OPTION_CONNECTION_LIMIT = 2,
    TL_MHD_OPTION_CONNECTION_TIMEOUT = 3,
    TL_MHD_OPTION_NOTIFY_COMPLETED = 4,
    TL_MHD_OPTION_HTTPS_MEM_KEY = 8,
    TL_MHD_OPTION_HTTPS_MEM_CERT = 9,
    TL_MHD_OPTION_THREAD_STACK_SIZE = 19,
    TL_MHD_OPTION_NOTIFY_CONNECTION = 27,
};

#define TL_MHD_FUNCTIONS(X)                                                                        \
    X(unsigned, has_feature, MHD_is_feature_supported, unsigned)                                   \
    X(tl_mhd_daemon *, start, MHD_start_daemon, unsigned, uint16_t, tl_mhd_doorman, void *,        \
      tl_mhd_handler, void *, ...)                                                                 \
    X(unsigned, add_connection, MHD_add_connection, tl_mhd_daemon *, int, const struct sockaddr *, \
      socklen_t)                                                                                   \
    X(void, stop, MHD_stop_daemon, tl_mhd_daemon *)                                                \
    X(const char *, look_up, MHD_lookup_connection_value, tl_mhd_connection *, unsigned,           \
      const char *)                                                                                \
    X(const tl_mhd_info *, describe, MHD_get_connection_info, tl_mhd_connection *, unsigned, ...)  \
    X(tl_mhd_response *, from_memory, MHD_create_response_from_buffer, size_t, void *, unsigned)   \
    X(tl_mhd_response *, from_file, MHD_create_response_from_fd_at_offset64, uint64_t, int,        \
      uint64_t)                                                                                    \
    X(tl_mhd_response *, from_reader, MHD_create_response_from_callback, uint64_t, size_t,         \
      tl_mhd_reader, void *, tl_mhd_releaser)                                                      \
    X(unsigned, add_header, MHD_add_response_header, tl_mhd_response *, const char *,              \
      const char *)                                                                                \
    X(unsigned, queue, MHD_queue_response, tl_mhd_connection *, unsigned, tl_mhd_response *)       \
    X(void, destroy_response, MHD_destroy_response, tl_mhd_response *)

typedef struct tl_mhd {
    TL_MHD_FUNCTIONS(TL_DECLARE_FUNCTION)
} tl_mhd;

/* Loads the library, once. */
tl_status tl_mhd_start(const tl_mhd **mhd, tl_error *error);

#endif
