/* SHA-256 and its HMAC, from OpenSSL. A digest's failure sticks, and shows at the end. */
#ifndef TL_BASE_SHA256_H
#define TL_BASE_SHA256_H

#include <stdbool.h>
#include <stddef.h>

#include <tensorlift/error.h>
#include <tensorlift/text.h>

enum {
    TL_SHA256_DIGITS = 64
};

/* It starts zeroed, and is so again once it is finished or dropped. */
typedef struct tl_sha256 {
    struct evp_md_ctx_st *context;
    bool has_failed;
} tl_sha256;

void tl_sha256_add(tl_sha256 *digest, const void *bytes, size_t size);

/* Writes the digits in lower case, and a NUL. */
tl_status tl_sha256_finish(tl_sha256 *digest, char *hex, tl_error *error);
void tl_sha256_drop(tl_sha256 *digest);

/* The same for one text. */
tl_status tl_sha256_of(tl_text text, char *hex, tl_error *error);

/* Writes the same digits for the bytes of a digest or an HMAC. */
void tl_sha256_spell(const void *bytes, char *hex);

typedef struct tl_hmac {
    char bytes[TL_SHA256_DIGITS / 2];
} tl_hmac;

/* The key may lie in the result. Returns false if OpenSSL fails. */
bool tl_hmac_sha256(tl_text key, tl_text message, tl_hmac *result);

#endif
