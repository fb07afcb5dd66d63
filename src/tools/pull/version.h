/* Telling one version of a remote file from all other files and versions. */
#ifndef TL_TOOLS_PULL_VERSION_H
#define TL_TOOLS_PULL_VERSION_H

#include "base/file_list.h"
#include "model/model.h"

typedef struct tl_file_version {
    char id[TL_SHA256_DIGITS + 1];     /* Hexadecimal digits. On the Hub, the name of its blob. */
    char sha256[TL_SHA256_DIGITS + 1]; /* What its bytes must have, or empty. */
    bool is_known; /* Otherwise the server shows no changes, and the id is a new one each time. */
} tl_file_version;

/* It starts zeroed but for the first three, and keeps the last listing that it needed. */
typedef struct tl_version_finder {
    tl_endpoint *endpoint;
    tl_canceller *canceller;
    bool trusts_cache; /* Files in the Hub's cache then get no SHA-256 to check. */
    char *folder;
    tl_file_list listing;
} tl_version_finder;

/* `header` is NULL unless the file is a shard. */
tl_status tl_find_version(tl_version_finder *finder, const tl_source *source,
                          const tl_header *header, tl_file_version *version, tl_error *error);
void tl_version_finder_free(tl_version_finder *finder);

/* Finishes the digest of a file's bytes, and fails with TL_ERROR_DAMAGED if it is not the one due.
 */
tl_status tl_check_digest(tl_sha256 *digest, const tl_file_version *version, const char *path,
                          tl_error *error);

/* The same for bytes that are at hand. */
tl_status tl_check_bytes(tl_text bytes, const tl_file_version *version, const char *path,
                         tl_error *error);

#endif
