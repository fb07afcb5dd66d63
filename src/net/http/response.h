/* What the headers of one HTTP response say. */
#ifndef TL_NET_HTTP_RESPONSE_H
#define TL_NET_HTTP_RESPONSE_H

#include "base/text.h"

/* Tells one state of an object from another. Either text may be empty. */
typedef struct tl_validator {
    char tag[256];
    char date[40];
    bool is_weak; /* The tag may stay the same when the bytes change. */
} tl_validator;

/* It starts zeroed. A text is empty if its header is absent. */
typedef struct tl_response {
    int status;
    bool has_length;
    bool has_range;
    bool has_location;
    bool is_encoded;
    bool is_from_peer;
    bool is_written; /* The range came by RDMA. */
    uint64_t length;
    uint64_t first;
    uint64_t end;
    uint64_t total;
    uint64_t retry_after; /* In seconds. */
    uint64_t limit_reset; /* The seconds until a limit on the rate of requests ends. */
    tl_validator validator;
    char message[400]; /* The Hub's words for an error. */
    /* These have nothing but letters, digits and dashes. */
    char code[48];       /* The server's name for an error. */
    char hint[72];       /* For the provider. */
    char linked_tag[72]; /* The Hub's digest of the file that it redirects to. */
    char rdma[24];
    char pair[96];
} tl_response;

/* `hint_header` and `hint_tag` are the provider's, and may be NULL. */
void tl_response_parse_line(tl_response *response, tl_text line, const char *hint_header);

/* For the start of an error's body. */
void tl_response_parse_body(tl_response *response, tl_text body, const char *hint_tag);

/* Returns an ETag without its quotes. */
tl_text tl_unquote_tag(tl_text tag);

typedef enum tl_validation {
    TL_VALIDATION_SAME, /* Or neither has a tag or a date. */
    TL_VALIDATION_CHANGED,
    TL_VALIDATION_UNKNOWN, /* They have no validator in common, or theirs disagree. */
} tl_validation;

tl_validation tl_validators_compare(const tl_validator *a, const tl_validator *b);

#endif
