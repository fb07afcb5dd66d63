#include "format/claim.h"

#include "base/sha256.h"
#include "base/text.h"

const char *tl_claimed_hash(const tl_metadata *entry) {
    if (!tl_text_equal(entry->key, TL_LITERAL("sshs_model_hash")) &&
        !tl_text_equal(entry->key, TL_LITERAL("modelspec.hash_sha256")))
        return NULL;
    tl_text value = entry->value;
    if (tl_text_starts_with(value, TL_LITERAL("0x")) ||
        tl_text_starts_with(value, TL_LITERAL("0X")))
        value = (tl_text){value.data + 2, value.size - 2};
    for (size_t i = 0; i < value.size; i++) {
        if (value.data[i] == '\0' || !strchr("0123456789abcdefABCDEF", value.data[i]))
            return NULL;
    }
    return value.size == TL_SHA256_DIGITS ? value.data : NULL;
}

bool tl_claims_hash(const tl_metadata *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (tl_claimed_hash(&entries[i]))
            return true;
    }
    return false;
}
