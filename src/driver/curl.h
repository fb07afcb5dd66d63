/* The part of libcurl's API that we use. A test compiles it against the real curl.h. */
#ifndef TL_DRIVER_CURL_H
#define TL_DRIVER_CURL_H

#include "driver/library.h"

typedef struct tl_curl_easy tl_curl_easy;
typedef struct tl_curl_multi tl_curl_multi;
typedef struct Curl_URL tl_curl_url;
typedef tl_curl_url tl_curl_read_url; /* It is const from version 8 on. */
typedef struct curl_slist tl_curl_list;
struct curl_waitfd;

typedef struct tl_curl_message {
    unsigned kind;
    tl_curl_easy *easy;
    union {
        void *other;
        unsigned result;
    } data;
} tl_curl_message;

/* Its start. */
typedef struct tl_curl_version {
    unsigned age;
    const char *text;
    unsigned number;
} tl_curl_version;

enum {
    TL_CURL_GLOBAL_DEFAULT = 3,
    TL_CURL_ERROR_SIZE = 256,
    TL_CURL_HTTP_VERSION_1_1 = 2,
    TL_CURL_WRITEFUNC_PAUSE = 0x10000001,
    TL_CURLPAUSE_CONT = 0,
    TL_CURLMSG_DONE = 1,

    TL_CURLE_COULDNT_RESOLVE_PROXY = 5,
    TL_CURLE_COULDNT_RESOLVE_HOST = 6,
    TL_CURLE_COULDNT_CONNECT = 7,
    TL_CURLE_PARTIAL_FILE = 18,
    TL_CURLE_OUT_OF_MEMORY = 27,
    TL_CURLE_OPERATION_TIMEDOUT = 28,
    TL_CURLE_SSL_CONNECT_ERROR = 35,
    TL_CURLE_GOT_NOTHING = 52,
    TL_CURLE_SEND_ERROR = 55,
    TL_CURLE_RECV_ERROR = 56,
    TL_CURLE_PEER_FAILED_VERIFICATION = 60,
    TL_CURLE_SEND_FAIL_REWIND = 65,
    TL_CURLE_SSL_CACERT_BADFILE = 77,

    TL_CURLOPT_NOBODY = 44,
    TL_CURLOPT_UPLOAD = 46,
    TL_CURLOPT_HTTP_VERSION = 84,
    TL_CURLOPT_BUFFERSIZE = 98,
    TL_CURLOPT_NOSIGNAL = 99,
    TL_CURLOPT_PATH_AS_IS = 234,
    TL_CURLOPT_SUPPRESS_CONNECT_HEADERS = 265,
    TL_CURLOPT_UPLOAD_BUFFERSIZE = 280,
    TL_CURLOPT_QUICK_EXIT = 322,
    TL_CURLOPT_WRITEDATA = 10001,
    TL_CURLOPT_URL = 10002,
    TL_CURLOPT_RANGE = 10007,
    TL_CURLOPT_READDATA = 10009,
    TL_CURLOPT_ERRORBUFFER = 10010,
    TL_CURLOPT_USERAGENT = 10018,
    TL_CURLOPT_HTTPHEADER = 10023,
    TL_CURLOPT_HEADERDATA = 10029,
    TL_CURLOPT_CUSTOMREQUEST = 10036,
    TL_CURLOPT_CAINFO = 10065,
    TL_CURLOPT_CAPATH = 10097,
    TL_CURLOPT_USERNAME = 10173,
    TL_CURLOPT_PASSWORD = 10174,
    TL_CURLOPT_WRITEFUNCTION = 20011,
    TL_CURLOPT_READFUNCTION = 20012,
    TL_CURLOPT_HEADERFUNCTION = 20079,
    TL_CURLOPT_SOCKOPTFUNCTION = 20148,
    TL_CURLOPT_INFILESIZE_LARGE = 30115,
    TL_CURLMOPT_MAXCONNECTS = 6,
    TL_NEWER_CURLMOPT_QUICK_EXIT = 21, /* Older versions refuse it, which does no harm. */
    TL_CURLINFO_REDIRECT_URL = 0x100000 + 31,
    TL_CURLINFO_CAINFO = 0x100000 + 61,

    TL_CURLUPART_URL = 0,
    TL_CURLUPART_SCHEME = 1,
    TL_CURLUPART_USER = 2,
    TL_CURLUPART_PASSWORD = 3,
    TL_CURLUPART_HOST = 5,
    TL_CURLUPART_PORT = 6,
    TL_CURLUPART_PATH = 7,
    TL_CURLUPART_QUERY = 8,
    TL_CURLU_DEFAULT_PORT = 1,
    TL_CURLU_PATH_AS_IS = 16,
    TL_CURLU_URLDECODE = 64,
};

#define TL_CURL_FUNCTIONS(X)                                                                       \
    X(unsigned, init, curl_global_init, long)                                                      \
    X(tl_curl_version *, version, curl_version_info, unsigned)                                     \
    X(const char *, explain, curl_easy_strerror, unsigned)                                         \
    X(void, release, curl_free, void *)                                                            \
    X(tl_curl_easy *, create_easy, curl_easy_init, void)                                           \
    X(void, destroy_easy, curl_easy_cleanup, tl_curl_easy *)                                       \
    X(void, reset, curl_easy_reset, tl_curl_easy *)                                                \
    X(unsigned, set, curl_easy_setopt, tl_curl_easy *, unsigned, ...)                              \
    X(unsigned, get, curl_easy_getinfo, tl_curl_easy *, unsigned, ...)                             \
    X(unsigned, pause, curl_easy_pause, tl_curl_easy *, int)                                       \
    X(tl_curl_list *, append, curl_slist_append, tl_curl_list *, const char *)                     \
    X(void, destroy_list, curl_slist_free_all, tl_curl_list *)                                     \
    X(tl_curl_multi *, create_multi, curl_multi_init, void)                                        \
    X(int, destroy_multi, curl_multi_cleanup, tl_curl_multi *)                                     \
    X(int, set_multi, curl_multi_setopt, tl_curl_multi *, unsigned, ...)                           \
    X(int, add, curl_multi_add_handle, tl_curl_multi *, tl_curl_easy *)                            \
    X(int, remove, curl_multi_remove_handle, tl_curl_multi *, tl_curl_easy *)                      \
    X(int, perform, curl_multi_perform, tl_curl_multi *, int *)                                    \
    X(int, poll, curl_multi_poll, tl_curl_multi *, struct curl_waitfd *, unsigned, int, int *)     \
    X(tl_curl_message *, read_message, curl_multi_info_read, tl_curl_multi *, int *)               \
    X(tl_curl_url *, create_url, curl_url, void)                                                   \
    X(void, destroy_url, curl_url_cleanup, tl_curl_url *)                                          \
    X(unsigned, set_part, curl_url_set, tl_curl_url *, unsigned, const char *, unsigned)           \
    X(unsigned, get_part, curl_url_get, tl_curl_read_url *, unsigned, char **, unsigned)

typedef struct tl_curl {
    TL_CURL_FUNCTIONS(TL_DECLARE_FUNCTION)
} tl_curl;

/* Loads and starts the library, once. */
tl_status tl_curl_start(const tl_curl **curl, tl_error *error);

#endif
