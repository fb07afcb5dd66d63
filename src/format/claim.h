/* The hashes that trainers put into a header: each claims to be the SHA-256 of the payload. */
#ifndef TL_FORMAT_CLAIM_H
#define TL_FORMAT_CLAIM_H

#include <tensorlift/header.h>

/* Returns where the value has its 64 hex digits, or NULL if the entry makes no such claim. */
const char *tl_claimed_hash(const tl_metadata *entry);

bool tl_claims_hash(const tl_metadata *entries, size_t count);

#endif
