/* Which part of a file a request asks for, and on what conditions (RFC 9110, 13 and 14). */
#ifndef TL_SERVE_RANGE_H
#define TL_SERVE_RANGE_H

#include <stdint.h>

/* A request's headers. Any may be NULL. */
typedef struct tl_range_request {
    const char *range;
    const char *if_range;
    const char *if_match;
    const char *if_none_match;
} tl_range_request;

typedef struct tl_range {
    unsigned status; /* 200 or 206; or 304, 412 or 416, which send none of the file. */
    uint64_t first;
    uint64_t size;
} tl_range;

/* A Range that is malformed or lists several is ignored, as the RFC allows. */
tl_range tl_range_choose(tl_range_request request, uint64_t file_size, const char *tag);

#endif
