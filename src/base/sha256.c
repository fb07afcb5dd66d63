#include "base/sha256.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdio.h>

#include "base/error.h"

void tl_sha256_add(tl_sha256 *digest, const void *bytes, size_t size) {
    if (!digest->context && !digest->has_failed) {
        digest->context = EVP_MD_CTX_new();
        digest->has_failed =
            !digest->context || !EVP_DigestInit_ex(digest->context, EVP_sha256(), NULL);
    }
    digest->has_failed = digest->has_failed || !EVP_DigestUpdate(digest->context, bytes, size);
}

tl_status tl_sha256_finish(tl_sha256 *digest, char *hex, tl_error *error) {
    unsigned char bytes[TL_SHA256_DIGITS / 2];
    tl_sha256_add(digest, "", 0);
    bool is_done = !digest->has_failed && EVP_DigestFinal_ex(digest->context, bytes, NULL);
    tl_sha256_drop(digest);
    if (!is_done)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED, "OpenSSL refuses SHA-256");
    tl_sha256_spell(bytes, hex);
    return TL_OK;
}

void tl_sha256_drop(tl_sha256 *digest) {
    EVP_MD_CTX_free(digest->context);
    *digest = (tl_sha256){0};
}

void tl_sha256_spell(const void *bytes, char *hex) {
    for (size_t i = 0; i < TL_SHA256_DIGITS / 2; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const unsigned char *)bytes)[i]);
}

bool tl_hmac_sha256(tl_text key, tl_text message, tl_hmac *result) {
    tl_hmac hmac = {0};
    bool works = key.size <= INT_MAX &&
                 HMAC(EVP_sha256(), key.data, (int)key.size, (const unsigned char *)message.data,
                      message.size, (unsigned char *)hmac.bytes, NULL);
    *result = hmac;
    return works;
}

tl_status tl_sha256_of(tl_text text, char *hex, tl_error *error) {
    tl_sha256 digest = {0};
    tl_sha256_add(&digest, text.data, text.size);
    return tl_sha256_finish(&digest, hex, error);
}
