#include "serve/listing.h"

#include "base/file_list.h"
#include "base/heap.h"
#include "format/quote.h"

bool tl_list_served_folders(const tl_served_file *files, size_t count, tl_listing *folders) {
    *folders = (tl_listing){0};
    bool works = tl_listing_adopt(folders, tl_concatenate("", "", ""));
    for (const tl_served_file *file = files; works && file < files + count; file++) {
        for (const char *slash = file->name; works && (slash = strchr(slash, '/')); slash++) {
            char *folder = tl_format("%.*s", (int)(slash + 1 - file->name), file->name);
            if (folder && tl_listing_find(folders, folder))
                free(folder);
            else if ((works = tl_listing_adopt(folders, folder)))
                tl_listing_sort(folders);
        }
    }
    return works;
}

char *tl_print_listing(const tl_served_file *files, size_t count, const char *folder) {
    tl_file_list list = {0};
    for (const tl_served_file *file = files; file < files + count; file++) {
        tl_text name = tl_text_of(file->name);
        if (!file->is_alias && tl_take_word(&name, folder) && tl_is_utf8(name))
            tl_file_list_add(&list, name, (tl_listed_file){.size = file->size});
    }
    tl_file_list_sort(&list);
    tl_builder text = {.has_failed = list.has_failed};
    tl_build_string(&text, "[");
    for (size_t i = 0; i < list.count; i++) {
        const tl_listed_file *file = &list.files[i];
        tl_build_string(&text, i > 0 ? ",\n{\"name\": " : "\n{\"name\": ");
        tl_quote_printable(&text, tl_text_of(file->name));
        tl_build_string(&text, file->is_folder ? ", \"type\": \"directory\""
                                               : ", \"type\": \"file\", \"size\": ");
        if (!file->is_folder)
            tl_build_number(&text, file->size);
        tl_build_string(&text, "}");
    }
    tl_build_string(&text, "\n]\n");
    tl_file_list_free(&list);
    return tl_build_finish(&text);
}
