/* URLs as text. Nothing here decides where a request goes: libcurl's parser does that. */
#ifndef TL_BASE_URL_H
#define TL_BASE_URL_H

#include "base/builder.h"

/* The table of providers. It is here since paths are checked for damaged URLs below src/net/. */
#define TL_SCHEMES(ROW)                                                                            \
    ROW("http", tl_http_provider)                                                                  \
    ROW("https", tl_http_provider)                                                                 \
    ROW("s3", tl_s3_provider)                                                                      \
    ROW("gs", tl_gcs_provider)                                                                     \
    ROW("az", tl_azure_provider)                                                                   \
    ROW("hf", tl_hub_provider)

/* Whether it starts with a scheme and "://". */
bool tl_is_url(const char *text);

/* Whether it would be one of our URLs, but for white space before it or a slash that is lost. */
bool tl_is_damaged_url(const char *text);

/* In any letter case. */
bool tl_has_scheme(const char *url, const char *scheme);

/* Leaves out the user, the password, the query and the fragment, even of a malformed URL. */
void tl_build_public_url(tl_builder *builder, const char *url);

/* For messages. A path is shown whole. */
tl_shown tl_show_location(const char *path_or_url);

/* Percent-encodes all but the unreserved characters and those in `kept`. */
void tl_build_encoded(tl_builder *builder, tl_text text, const char *kept);
void tl_build_decoded(tl_builder *builder, tl_text text);

/* Leaves out the empty and "." parts of a relative path, which a file system ignores. */
void tl_build_tidy_path(tl_builder *builder, const char *path);

#endif
