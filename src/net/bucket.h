/* Writing and removing objects, in the protocol of S3. */
#ifndef TL_NET_BUCKET_H
#define TL_NET_BUCKET_H

#include "base/arithmetic.h"
#include "net/provider/provider.h"

#define TL_LARGEST_PART (5 * TL_GIB)

enum {
    TL_MOST_PARTS = 10000
};

/* The first request of an endpoint may move it, so that must be the only one going. */
typedef struct tl_bucket_object {
    tl_endpoint *endpoint;
    const char *path; /* It starts with the endpoint's folder. */
    tl_cancel_check cancel_check;
} tl_bucket_object;

/* Opens the endpoint of a URL that can be saved to. Release it after a failure too. */
tl_status tl_bucket_open(const char *url, tl_endpoint_options options, tl_cancel_check cancel_check,
                         tl_endpoint **endpoint, tl_error *error);

tl_status tl_put_object(tl_bucket_object object, tl_text bytes, tl_error *error);

/* One that is missing is no error. */
tl_status tl_delete_object(tl_bucket_object object, tl_error *error);

/* Replaces the object if it has this ETag, or with an empty one if it is absent. It fails with
 * TL_ERROR_CONFLICT otherwise, unless the store knows no conditions. It is never sent again once it
 * may have taken effect, which `*is_in_doubt` then says. */
tl_status tl_replace_object(tl_bucket_object object, const char *old_tag, tl_text bytes,
                            bool *is_in_doubt, tl_error *error);

typedef struct tl_part_tag {
    char text[128];
} tl_part_tag;

/* The caller frees `*id`. Parts are numbered from 0, and any number of threads may send them. */
tl_status tl_begin_multipart(tl_bucket_object object, char **id, tl_error *error);
tl_status tl_put_part(tl_bucket_object object, const char *id, size_t number, tl_text bytes,
                      tl_part_tag *tag, tl_error *error);
tl_status tl_complete_multipart(tl_bucket_object object, const char *id, const tl_part_tag *tags,
                                size_t count, tl_error *error);

/* It tries a few times, and cannot be cancelled, since it follows a cancel. */
void tl_abort_multipart(tl_bucket_object object, const char *id);

/* Aborts those that a function chooses of the uploads whose paths start with the object's. It gets
 * the rest of the path, and the time in seconds, which is 0 if the store does not say. */
typedef bool (*tl_upload_filter)(void *context, const char *rest, int64_t began_at);
void tl_abort_stale_multiparts(tl_bucket_object prefix, tl_upload_filter is_stale, void *context);

#endif
