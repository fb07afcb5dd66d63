/* From hf://owner/name[@revision][/path] to a URL and a token. */
#include "base/arithmetic.h"
#include "base/error.h"
#include "net/provider/provider.h"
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
    bool has_parent_segment = strstr(found->rest, "/../") || tl_has_suffix(found->rest, "/..");
    return end > slash + 1 && found->revision.size > 0 && found->revision.data[0] != '.' &&
           strchr("/", *found->rest) && !has_parent_segment;
}

/* Where `hf auth login` leaves it. */
static tl_path token_path(void) {
    static const char *const folders[][2] = {{"HF_HOME", "token"},
                                             {"XDG_CACHE_HOME", "huggingface/token"},
                                             {"HOME", ".cache/huggingface/token"}};
    const char *named = tl_variable("HF_TOKEN_PATH");
    for (size_t i = 0; !named && i < TL_COUNT_OF(folders); i++) {
        if (tl_variable(folders[i][0]))
            return tl_path_join(tl_variable(folders[i][0]), folders[i][1]);
    }
    return tl_path_join("", named ? named : "");
}

static tl_status read_credentials(tl_endpoint *endpoint, tl_error *error) {
    char stored[4 * TL_KIB];
    const char *token = tl_variable("HF_TOKEN");
    if (!token && tl_read_setting(token_path().text, stored, sizeof stored) &&
        stored[strspn(stored, " \r\n")])
        token = stored;
    const char *source = token == stored ? "the Hub's token file" : "HF_TOKEN";
    return token ? tl_copy_secret(&endpoint->authorization, TL_BEARER, token, source, error)
                 : TL_OK;
}

static tl_status set_url(tl_endpoint *endpoint, const reference *reference, tl_error *error) {
    const char *base_url = tl_variable("HF_ENDPOINT");
    base_url = base_url ? base_url : "https://huggingface.co";
    tl_builder url = {0};
    tl_build_string(&url, base_url);
    tl_build_string(&url, tl_missing_slash(base_url));
    tl_build(&url, reference->repository);
    tl_build_string(&url, "/resolve/");
    tl_build_encoded(&url, reference->revision, "%");
    tl_build_encoded(&url, tl_text_of(*reference->rest ? reference->rest : "/"), "/");
    return tl_endpoint_set_url(endpoint, tl_build_finish(&url), "HF_ENDPOINT", error);
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    reference reference;
    if (!read_reference(url, &reference))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a Hub URL is hf://owner/name, then any @revision and any /path");
    tl_status status = set_url(endpoint, &reference, error);
    if (status == TL_OK)
        status = tl_endpoint_set_path(endpoint, url, reference.rest, error);
    return status == TL_OK ? read_credentials(endpoint, error) : status;
}

/* A branch may move at any time. Asking for the other files by commit keeps them of one version. */
static tl_status use_commit(tl_endpoint *endpoint, const char *commit, tl_status outcome,
                            tl_error *error) {
    reference reference;
    if (outcome != TL_OK || !read_reference(endpoint->path, &reference))
        return outcome;
    reference.revision = tl_text_of(commit);
    return set_url(endpoint, &reference, error);
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    (void)status;
    return endpoint->authorization ? "check the name, and that the token may read the repository"
                                   : "check the name; a private or gated repository needs HF_TOKEN";
}

const tl_provider tl_hub_provider = {.open = open_endpoint,
                                     .advise = advise,
                                     .hint_header = "X-Repo-Commit",
                                     .use_hint = use_commit,
                                     .has_atomic_reads = true,
                                     .is_immutable = true};
