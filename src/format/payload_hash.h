/* The hashes that trainers put into a header: each claims to be the SHA-256 of the payload. */
#ifndef TL_FORMAT_PAYLOAD_HASH_H
#define TL_FORMAT_PAYLOAD_HASH_H

#include <tensorlift/header.h>

typedef struct tl_payload_hash {
    const char *key;    /* Static. */
    const char *digits; /* Its 64 hex digits, inside the metadata's own text. */
} tl_payload_hash;

/* Each of the two keys may stand in the metadata, and in the JSON under its key "metadata". */
typedef struct tl_payload_hashes {
    tl_payload_hash items[4];
    size_t count;
} tl_payload_hashes;

tl_status tl_find_payload_hashes(const tl_metadata *entries, size_t count,
                                 tl_payload_hashes *claims, tl_error *error);

/* Whether it has a hash's key, and a value that can be neither checked nor computed anew. */
bool tl_is_opaque_hash(const tl_metadata *entry);

#endif
