/* From hf://owner/name[@revision][/path] to a URL and a token. */
#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "net/endpoint.h"
#include "os/file.h"
#include "os/path.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

typedef struct reference {
    tl_text repository;
    tl_text revision;
    const char *rest; /* Empty, or from a slash on. */
} reference;

static const char *skip_name(const char *text) {
    return text[0] == '.' ? text : text + strspn(text, NAME_CHARACTERS);
}

/* A revision ends at a slash, but for the Hub's own such as refs/pr/1. Others spell theirs %2F. */
static const char *skip_revision(const char *text) {
    const char *end = strchrnul(text, '/');
    for (int more = strncmp(text, "refs/", 5) == 0 ? 2 : 0; more > 0 && *end; more--)
        end = strchrnul(end + 1, '/');
    return end;
}

static bool has_parent_segment(const char *rest) {
    for (const char *at = strstr(rest, "/.."); at; at = strstr(at + 1, "/..")) {
        if (strchr("/", at[3]))
            return true;
    }
    return false;
}

static bool read_reference(const char *url, reference *found) {
    const char *owner = strstr(url, "://") + 3;
    const char *slash = skip_name(owner);
    if (slash == owner || *slash != '/')
        return false;
    const char *end = skip_name(slash + 1);
    *found = (reference){{owner, (size_t)(end - owner)}, TL_LITERAL("main"), end};
    if (*end == '@') {
        found->rest = skip_revision(end + 1);
        found->revision = (tl_text){end + 1, (size_t)(found->rest - end - 1)};
    }
    return end > slash + 1 && found->revision.size > 0 && found->revision.data[0] != '.' &&
           strchr("/", *found->rest) && !has_parent_segment(found->rest);
}

/* Where `hf auth login` leaves it. */
static tl_path token_path(void) {
    static const char *const buffers[][2] = {{"HF_HOME", "token"},
                                             {"XDG_CACHE_HOME", "huggingface/token"},
                                             {"HOME", ".cache/huggingface/token"}};
    const char *named = tl_variable("HF_TOKEN_PATH");
    for (size_t i = 0; !named && i < TL_COUNT_OF(buffers); i++) {
        if (tl_variable(buffers[i][0]))
            return tl_path_join(tl_variable(buffers[i][0]), buffers[i][1]);
    }
    return tl_path_join("", named ? named : "");
}

static tl_status read_credentials(tl_endpoint *endpoint, tl_error *error) {
    char stored[4 * TL_KIB];
    const char *token = tl_variable("HF_TOKEN");
    if (!token && tl_read_setting(token_path().text, stored, sizeof stored) &&
        stored[strspn(stored, " \r\n")])
        token = stored;
    return token
               ? tl_endpoint_set_token(endpoint, "Authorization: Bearer ", token,
                                       token == stored ? "the Hub's token file" : "HF_TOKEN", error)
               : TL_OK;
}

static char *build_url(const reference *reference, const char *commit) {
    const char *base_url = tl_variable("HF_ENDPOINT");
    base_url = base_url ? base_url : "https://huggingface.co";
    tl_builder url = {0};
    tl_build_string(&url, base_url);
    tl_build_string(&url, base_url[strlen(base_url) - 1] == '/' ? "" : "/");
    tl_build(&url, reference->repository);
    tl_build_string(&url, "/resolve/");
    tl_build_encoded(&url, commit ? tl_text_of(commit) : reference->revision, "%");
    tl_build_encoded(&url, tl_text_of(*reference->rest ? reference->rest : "/"), "/");
    return tl_build_finish(&url);
}

tl_status tl_hub_locate(tl_endpoint *endpoint, const char *url, const char *commit,
                        tl_error *error) {
    reference reference;
    if (!read_reference(url, &reference))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a Hub URL is hf://owner/name, then any @revision and any /path");
    const char *leaf = *reference.rest ? strrchr(url, '/') + 1 : reference.rest;
    char *resolved = build_url(&reference, commit);
    tl_status status = resolved ? tl_endpoint_set_url(endpoint, resolved, "HF_ENDPOINT", error)
                                : tl_fail_memory(error);
    free(resolved);
    if (status != TL_OK || commit)
        return status;
    status = tl_endpoint_set_path(endpoint, url, (size_t)(leaf - url), error);
    return status == TL_OK ? read_credentials(endpoint, error) : status;
}
