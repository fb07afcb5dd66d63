#include "net/hub_cache.h"

#include "os/file.h"

enum {
    GIT_DIGITS = 40
};

bool tl_has_snapshot(const tl_endpoint *endpoint) {
    return endpoint && endpoint->hub_entry.path && endpoint->hub_entry.commit[0];
}

tl_path tl_snapshot_path(const tl_endpoint *endpoint, const char *path) {
    const tl_hub_entry *entry = &endpoint->hub_entry;
    tl_path snapshot = tl_path_join(tl_path_join(entry->path, "snapshots").text, entry->commit);
    return tl_path_join(tl_path_join(snapshot.text, entry->subfolder).text,
                        path + strlen(endpoint->folder));
}

tl_path tl_ref_path(const tl_hub_entry *entry) {
    return tl_path_join(tl_path_join(entry->path, "refs").text, entry->revision);
}

bool tl_read_ref(tl_hub_entry *entry) {
    char commit[sizeof entry->commit];
    if (!tl_read_setting(tl_ref_path(entry).text, commit, sizeof commit) ||
        !tl_is_hex(commit, GIT_DIGITS))
        return false;
    memcpy(entry->commit, commit, sizeof commit);
    return true;
}

static tl_blob_name as_blob_name(tl_text text) {
    tl_blob_name name;
    bool fits = tl_copy_text(name.text, sizeof name.text, text);
    return fits && (tl_is_hex(name.text, GIT_DIGITS) || tl_is_hex(name.text, sizeof name.text - 1))
               ? name
               : (tl_blob_name){""};
}

tl_blob_name tl_blob_name_of(const tl_object *object) {
    if (!object->endpoint->hub_entry.path)
        return (tl_blob_name){""};
    const char *tag = object->head_tag[0] ? object->head_tag : object->validator.tag;
    return as_blob_name(object->linked_tag[0] ? tl_text_of(object->linked_tag)
                                              : tl_unquote_tag(tl_text_of(tag)));
}

tl_blob_name tl_blob_name_at(const char *link) {
    tl_path target;
    ssize_t size = tl_sys_read_link(link, target.text, PATH_MAX);
    target.text[size > 0 ? size : 0] = '\0';
    const char *slash = strrchr(target.text, '/');
    return as_blob_name(tl_text_of(slash ? slash + 1 : ""));
}
