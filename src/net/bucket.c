#include "net/bucket.h"

#include "base/error.h"
#include "base/heap.h"
#include "driver/expat.h"
#include "net/endpoint.h"
#include "net/http/call.h"

enum {
    CLEAR_UP_TRIES = 4
};

tl_status tl_bucket_open(const char *url, tl_endpoint_options options, tl_cancel_check cancel_check,
                         tl_endpoint **endpoint, tl_error *error) {
    *endpoint = NULL;
    if (!tl_provider_of(url) || !tl_provider_of(url)->takes_uploads)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: a save takes a local path, or an s3:// or gs:// URL",
                       tl_show_location(url).text);
    tl_status status = tl_expat_start(error);
    return status == TL_OK ? tl_endpoint_open(url, options, cancel_check, endpoint, error) : status;
}

static tl_call call_for(tl_bucket_object object, const char *method, tl_text body) {
    return (tl_call){object.endpoint, object.path, method, .body = body,
                     .cancel_check = object.cancel_check};
}

/* The query is `start`, and then the upload's id unless that is NULL. */
static tl_status run_once(tl_call *call, const char *start, const char *id, tl_error *error) {
    tl_call_free(call);
    tl_build_url(&call->url, call->endpoint, call->path);
    tl_build_string(&call->url, start);
    tl_build_parameter(&call->url, "uploadId=", id);
    return tl_call_run(call, error);
}

static tl_status send_call(tl_call *call, const char *start, const char *id, tl_error *error) {
    tl_endpoint *endpoint = call->endpoint;
    tl_status status = run_once(call, start, id, error);
    if (status != TL_OK &&
        (status = tl_endpoint_use_hint(endpoint, call->response.hint, status, error)) == TL_OK)
        status = run_once(call, start, id, error);
    if (status == TL_OK && !endpoint->is_located)
        endpoint->is_located = true;
    return status;
}

tl_status tl_put_object(tl_bucket_object object, tl_text bytes, tl_error *error) {
    tl_call call = call_for(object, "PUT", bytes);
    tl_status status = send_call(&call, "", NULL, error);
    tl_call_free(&call);
    return status;
}

tl_status tl_delete_object(tl_bucket_object object, tl_error *error) {
    tl_call call = call_for(object, "DELETE", (tl_text){0});
    call.most_tries = CLEAR_UP_TRIES;
    tl_status status = send_call(&call, "", NULL, error);
    tl_call_free(&call);
    return status == TL_ERROR_NOT_FOUND ? TL_OK : status;
}

tl_status tl_replace_object(tl_bucket_object object, const char *old_tag, tl_text bytes,
                            bool *is_in_doubt, tl_error *error) {
    char *condition = old_tag[0] ? tl_concatenate("If-Match: ", old_tag, "")
                                 : tl_concatenate("If-None-Match: *", "", "");
    tl_call call = call_for(object, "PUT", bytes);
    call.header = condition;
    call.is_unrepeatable = true;
    tl_status status = condition ? send_call(&call, "", NULL, error) : tl_fail_memory(error);
    if (status != TL_OK && !call.is_in_doubt &&
        (call.response.status == 400 || call.response.status == 501)) {
        call.header = NULL;
        status = send_call(&call, "", NULL, error);
    }
    int answer = call.response.status;
    *is_in_doubt = call.is_in_doubt;
    tl_call_free(&call);
    free(condition);
    if (status != TL_OK && (answer == 409 || answer == 412 || (answer == 404 && old_tag[0])))
        return TL_FAIL(error, TL_ERROR_CONFLICT, "%s: other saves keep replacing it",
                       tl_show_string(object.path).text);
    return status;
}

static void take_id(void *id, const char *path, tl_text value) {
    if (strcmp(path, "/InitiateMultipartUploadResult/UploadId") == 0)
        tl_build(id, value);
}

tl_status tl_begin_multipart(tl_bucket_object object, char **id, tl_error *error) {
    tl_call call = call_for(object, "POST", (tl_text){0});
    tl_builder text = {0};
    tl_status status = send_call(&call, "?uploads", NULL, error);
    if (status == TL_OK &&
        (tl_xml_walk(tl_built(&call.reply), take_id, &text, NULL) != TL_OK || text.size == 0))
        status = TL_FAIL(error, TL_ERROR_IO, "%s: the server begins no multipart upload",
                         tl_show_string(object.path).text);
    tl_call_free(&call);
    text.has_failed |= status != TL_OK;
    *id = tl_build_finish(&text);
    return status == TL_OK && !*id ? tl_fail_memory(error) : status;
}

tl_status tl_put_part(tl_bucket_object object, const char *id, size_t number, tl_text bytes,
                      tl_part_tag *tag, tl_error *error) {
    tl_call call = call_for(object, "PUT", bytes);
    char *start = tl_format("?partNumber=%zu&", number + 1);
    tl_status status = start ? send_call(&call, start, id, error) : tl_fail_memory(error);
    tl_text found = tl_call_header(&call, "ETag");
    if (status == TL_OK && (found.size == 0 || !tl_copy_text(tag->text, sizeof tag->text, found) ||
                            strpbrk(tag->text, "<&")))
        status = TL_FAIL(error, TL_ERROR_IO, "%s: the server gives a part no usable ETag",
                         tl_show_string(object.path).text);
    tl_call_free(&call);
    free(start);
    return status;
}

static void note_result(void *is_complete, const char *path, tl_text value) {
    (void)value;
    *(bool *)is_complete |= strcmp(path, "/CompleteMultipartUploadResult") == 0;
}

tl_status tl_complete_multipart(tl_bucket_object object, const char *id, const tl_part_tag *tags,
                                size_t count, tl_error *error) {
    tl_builder parts = {0};
    tl_build_string(&parts,
                    "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (size_t i = 0; i < count; i++) {
        tl_build_string(&parts, "<Part><PartNumber>");
        tl_build_number(&parts, i + 1);
        tl_build_string(&parts, "</PartNumber><ETag>");
        tl_build_string(&parts, tags[i].text);
        tl_build_string(&parts, "</ETag></Part>");
    }
    tl_build_string(&parts, "</CompleteMultipartUpload>");
    tl_call call = call_for(object, "POST", tl_built(&parts));
    call.header = "Content-Type: application/xml";
    tl_status status = parts.has_failed ? tl_fail_memory(error) : send_call(&call, "?", id, error);
    bool is_complete = false;
    if (status == TL_OK &&
        (tl_xml_walk(tl_built(&call.reply), note_result, &is_complete, NULL) != TL_OK ||
         !is_complete)) {
        status = TL_FAIL(error, TL_ERROR_IO,
                         "%s: the server's answer ends before it confirms the upload",
                         tl_show_string(object.path).text);
        call.is_in_doubt = true;
    }
    if (status != TL_OK && call.is_in_doubt)
        tl_error_append(error, "; the object may be the old one or the new one");
    tl_call_free(&call);
    free(parts.data);
    return status;
}

void tl_abort_multipart(tl_bucket_object object, const char *id) {
    object.cancel_check = (tl_cancel_check){0};
    tl_call call = call_for(object, "DELETE", (tl_text){0});
    call.most_tries = CLEAR_UP_TRIES;
    send_call(&call, "?", id, NULL);
    tl_call_free(&call);
}

typedef struct sweep {
    tl_bucket_object prefix;
    tl_upload_filter is_stale;
    void *context;
    /* Of the upload so far. */
    char key[1025];
    char id[1025];
    int64_t began_at;
} sweep;

static void abort_if_stale(const sweep *sweep) {
    tl_bucket_object object = sweep->prefix;
    tl_text rest = tl_text_of(sweep->key);
    if (!sweep->id[0] || !tl_take_word(&rest, tl_key_of(object.path)) ||
        !sweep->is_stale(sweep->context, rest.data, sweep->began_at))
        return;
    char *path = tl_concatenate(object.path, rest.data, "");
    object.path = path;
    if (path)
        tl_abort_multipart(object, sweep->id);
    free(path);
}

static void note_upload(void *context, const char *path, tl_text value) {
    sweep *sweep = context;
    tl_text field = tl_text_of(path);
    if (!tl_take_word(&field, "/ListMultipartUploadsResult/Upload"))
        return;
    if (strcmp(field.data, "/Key") == 0) {
        tl_copy_text(sweep->key, sizeof sweep->key, value);
    } else if (strcmp(field.data, "/UploadId") == 0) {
        tl_copy_text(sweep->id, sizeof sweep->id, value);
    } else if (strcmp(field.data, "/Initiated") == 0) {
        sweep->began_at = tl_parse_time(value);
    } else if (field.size == 0) {
        abort_if_stale(sweep);
        sweep->began_at = 0;
    }
}

void tl_abort_stale_multiparts(tl_bucket_object prefix, tl_upload_filter is_stale, void *context) {
    tl_call call = call_for(prefix, "GET", (tl_text){0});
    call.most_tries = 1;
    tl_build_bucket_url(&call.url, prefix.endpoint);
    tl_build_parameter(&call.url, "?uploads&prefix=", tl_key_of(prefix.path));
    if (tl_call_run(&call, NULL) == TL_OK)
        tl_xml_walk(tl_built(&call.reply), note_upload,
                    &(sweep){prefix, is_stale, .context = context}, NULL);
    tl_call_free(&call);
}
