#include "model/lookup.h"

#include <unistd.h>

#include "base/error.h"
#include "net/hub_cache.h"
#include "os/listing.h"
#include "source/file/file.h"
#include "source/url.h"

static void add_all(tl_file_list *list, const tl_listing *names, bool are_folders) {
    for (size_t i = 0; i < names->count; i++)
        tl_file_list_add(list, tl_text_of(names->names[i]),
                         (tl_listed_file){.is_folder = are_folders});
}

static tl_status list_local(const char *folder, bool follows_links, tl_file_list *list,
                            tl_error *error) {
    *list = (tl_file_list){0};
    tl_contents contents;
    tl_status status = tl_folder_sort_out(folder, "", &contents, error);
    add_all(list, &contents.files, false);
    add_all(list, &contents.folders, true);
    if (follows_links)
        add_all(list, &contents.linked_folders, true);
    tl_contents_free(&contents);
    tl_file_list_sort(list);
    return status == TL_OK && list->has_failed ? tl_fail_memory(error) : status;
}

tl_status tl_lookup_list(tl_lookup lookup, const char *folder, tl_effort effort, tl_file_list *list,
                         tl_error *error) {
    tl_endpoint *endpoint = lookup.endpoint;
    if (!endpoint)
        return list_local(folder, lookup.follows_links, list, error);
    if (endpoint->hub_entry.is_offline)
        return list_local(tl_snapshot_path(endpoint, folder).text, false, list, error);
    return tl_list_remote_folder(endpoint, folder, effort, tl_cancel_check_of(lookup.canceller),
                                 list, error);
}

tl_status tl_lookup_open(tl_lookup lookup, const char *path, tl_file_head *head, tl_error *error) {
    tl_endpoint *endpoint = lookup.endpoint;
    tl_path cached;
    if (tl_has_snapshot(endpoint)) {
        cached = tl_snapshot_path(endpoint, path);
        if (endpoint->hub_entry.is_offline || tl_sys_access(cached.text, R_OK) == 0) {
            path = cached.text;
            endpoint = NULL;
        }
    }
    return tl_file_head_open(head, endpoint ? &tl_url_source_ops : &tl_file_source_ops, endpoint,
                             path, lookup.canceller, error);
}
