/* From hf://[type/]owner/name[@revision][/path] to a URL, a token and an entry of the Hub's cache.
 */
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "net/provider/provider.h"
#include "os/file.h"
#include "os/path.h"

#define BUCKETS "buckets" /* They have no revisions, and no place in the cache. */

/* It points into the URL. */
typedef struct reference {
    const char *type;
    tl_text owner;
    tl_text name;
    tl_text revision;
    const char *rest; /* Empty, or from a slash on. */
} reference;

static tl_text take_name(const char **text) {
    tl_text name = {*text, **text == '.' ? 0 : strspn(*text, TL_BUCKET_CHARACTERS)};
    *text += name.size;
    return name;
}

static const char *take_type(const char **text) {
    static const char *const types[] = {"models", "datasets", "spaces", "kernels", BUCKETS};
    for (size_t i = 0; i < TL_COUNT_OF(types); i++) {
        tl_text rest = tl_text_of(*text);
        if (tl_take_word(&rest, types[i]) && tl_take_word(&rest, "/") && strchr(rest.data, '/')) {
            *text = rest.data;
            return types[i];
        }
    }
    return types[0];
}

/* A revision ends at a slash, but for the Hub's own such as refs/pr/1. Others spell theirs %2F. */
static const char *skip_revision(const char *text) {
    const char *end = strchrnul(text, '/');
    for (int more = strncmp(text, "refs/", 5) == 0 ? 2 : 0; more > 0 && *end; more--)
        end = strchrnul(end + 1, '/');
    return end;
}

static bool is_bucket(const reference *reference) {
    return strcmp(reference->type, BUCKETS) == 0;
}

static bool read_reference(const char *url, reference *found) {
    const char *at = strstr(url, "://") + 3;
    *found = (reference){take_type(&at), .revision = TL_LITERAL("main"), .rest = ""};
    found->owner = take_name(&at);
    if (*at++ != '/')
        return false;
    found->name = take_name(&at);
    found->rest = *at == '@' && !is_bucket(found) ? skip_revision(at + 1) : at;
    if (found->rest > at)
        found->revision = (tl_text){at + 1, (size_t)(found->rest - at - 1)};
    bool has_parent_segment = strstr(found->rest, "/../") || tl_has_suffix(found->rest, "/..");
    return found->owner.size > 0 && found->name.size > 0 && found->revision.size > 0 &&
           found->revision.data[0] != '.' && strchr("/", *found->rest) && !has_parent_segment;
}

/* Returns a path below the Hub's own folder, unless a variable names another. */
static tl_path find_path(const char *named, const char *usual) {
    const char *home = tl_variable("HF_HOME");
    const char *cache = tl_variable("XDG_CACHE_HOME");
    if (named)
        return tl_path_expand(named);
    tl_path folder =
        home ? tl_path_join("", home) : tl_path_join(cache ? cache : "~/.cache", "huggingface");
    return tl_path_expand(tl_path_join(folder.text, usual).text);
}

static tl_status read_token(tl_endpoint *endpoint, tl_error *error) {
    if (tl_is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return TL_OK;
    char stored[4 * TL_KIB];
    const char *token = tl_either_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", NULL);
    if (!token &&
        tl_read_setting(find_path(tl_variable("HF_TOKEN_PATH"), "token").text, stored,
                        sizeof stored) &&
        stored[strspn(stored, " \r\n")])
        token = stored;
    const char *source = token == stored ? "the Hub's token file" : "HF_TOKEN";
    return token ? tl_copy_secret(&endpoint->authorization, TL_BEARER, token, source, error)
                 : TL_OK;
}

static tl_status find_cache_entry(tl_endpoint *endpoint, const reference *reference,
                                  tl_error *error) {
    tl_hub_entry *entry = &endpoint->hub_entry;
    entry->is_offline = tl_is_switched_on(tl_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE"
                                                                        : "TRANSFORMERS_OFFLINE");
    tl_path cache =
        find_path(tl_either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", NULL), "hub");
    if (is_bucket(reference) || cache.text[0] == '~' ||
        tl_path_absolute(cache.text, &cache, NULL) != TL_OK)
        return TL_OK;
    tl_builder revision = {0};
    tl_build_decoded(&revision, reference->revision);
    entry->revision = tl_build_finish(&revision);
    entry->subfolder =
        tl_concatenate(endpoint->folder + (reference->rest - endpoint->path) + 1, "", "");
    entry->path = tl_format("%s%s%s--%.*s--%.*s", cache.text, tl_missing_slash(cache.text),
                            reference->type, (int)reference->owner.size, reference->owner.data,
                            (int)reference->name.size, reference->name.data);
    if (!entry->revision || !entry->subfolder || !entry->path)
        return tl_fail_memory(error);
    if (strstr(entry->revision, "..") || entry->revision[0] == '/')
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "no revision has \"..\" in it, or starts with a slash");
    if (tl_is_hex(entry->revision, sizeof entry->commit - 1))
        memcpy(entry->commit, entry->revision, sizeof entry->commit);
    return TL_OK;
}

/* Adds the URL of a route such as "resolve", up to the revision. */
static void build_route(tl_builder *url, const tl_endpoint *endpoint, const reference *reference,
                        bool is_api, const char *route) {
    const char *commit = endpoint->hub_entry.commit;
    bool has_type = is_api || strcmp(reference->type, "models") != 0;
    tl_build_string(url, endpoint->state);
    tl_build_string(url, is_api ? "api/" : "");
    tl_build_string(url, has_type ? reference->type : "");
    tl_build_string(url, has_type ? "/" : "");
    tl_build(url,
             (tl_text){reference->owner.data, reference->owner.size + 1 + reference->name.size});
    tl_build_parameter(url, "/", route);
    if (!is_bucket(reference)) {
        tl_build_string(url, "/");
        tl_build_encoded(url, commit[0] ? tl_text_of(commit) : reference->revision, "%");
    }
}

static tl_status set_url(tl_endpoint *endpoint, const reference *reference, tl_error *error) {
    tl_builder url = {0};
    build_route(&url, endpoint, reference, false, "resolve");
    tl_build_encoded(&url, tl_text_of(*reference->rest ? reference->rest : "/"), "/");
    return tl_endpoint_set_url(endpoint, tl_build_finish(&url), "HF_ENDPOINT", error);
}

static tl_status open_endpoint(tl_endpoint *endpoint, const char *url, tl_error *error) {
    reference reference;
    if (!read_reference(url, &reference))
        return TL_FAIL(
            error, TL_ERROR_ARGUMENT,
            "a Hub URL is hf://owner/name, then any @revision and any /path; a type such as "
            "datasets/ may come before the owner, and buckets/ have no revision");
    const char *base_url = tl_variable("HF_ENDPOINT");
    base_url = base_url ? base_url : "https://huggingface.co";
    endpoint->state = tl_concatenate(base_url, tl_missing_slash(base_url), "");
    tl_status status = endpoint->state ? tl_endpoint_set_path(endpoint, url, reference.rest, error)
                                       : tl_fail_memory(error);
    if (status != TL_OK)
        return status;
    read_reference(endpoint->path, &reference);
    status = find_cache_entry(endpoint, &reference, error);
    if (status == TL_OK)
        status = set_url(endpoint, &reference, error);
    return status == TL_OK ? read_token(endpoint, error) : status;
}

/* A branch may move at any time. Asking for the other files by commit keeps them of one version. */
static tl_status use_commit(tl_endpoint *endpoint, const char *commit, tl_status outcome,
                            tl_error *error) {
    reference reference;
    tl_hub_entry *entry = &endpoint->hub_entry;
    if (outcome != TL_OK || !read_reference(endpoint->path, &reference) || is_bucket(&reference) ||
        strlen(commit) >= sizeof entry->commit)
        return outcome;
    memcpy(entry->commit, commit, strlen(commit) + 1);
    return set_url(endpoint, &reference, error);
}

static void list(const tl_endpoint *endpoint, tl_page_request *request) {
    static const tl_listing_format format = {
        .file = "", .name = "/path", .size = "/size", .type = "/type", .sha256 = "/lfs/oid"};
    reference reference;
    request->format = &format;
    request->url.has_failed = !read_reference(request->folder, &reference);
    if (request->url.has_failed)
        return;
    request->prefix = reference.rest + 1;
    build_route(&request->url, endpoint, &reference, true, "tree");
    tl_build_encoded(&request->url, (tl_text){reference.rest, strlen(reference.rest) - 1}, "/");
    tl_build_string(&request->url, is_bucket(&reference) ? "?recursive=false" : "");
}

static const char *advise(const tl_endpoint *endpoint, int status) {
    if (status == 429)
        return endpoint->authorization ? "the limit depends on the account of HF_TOKEN"
                                       : "the limit is higher with HF_TOKEN";
    return endpoint->authorization ? "check the name, and that the token may read the repository"
                                   : "check the name; a private or gated repository needs HF_TOKEN";
}

const tl_provider tl_hub_provider = {
    .open = open_endpoint,
    .advise = advise,
    .free_state = free,
    .list = list,
    .hint_header = "X-Repo-Commit",
    .use_hint = use_commit,
    .has_atomic_reads = true,
    .binds_redirects = true,
    .announces_rate_limits = true,
};
