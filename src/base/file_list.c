#include "base/file_list.h"

#include <limits.h>

#include "base/heap.h"

bool tl_is_plain_name(tl_text name) {
    bool is_plain = name.size > 0 && name.size <= NAME_MAX && name.data[0] != '.';
    for (size_t i = 0; is_plain && i < name.size; i++)
        is_plain = name.data[i] != '/' && (unsigned char)name.data[i] >= ' ';
    return is_plain;
}

void tl_file_list_add(tl_file_list *list, tl_text name, tl_listed_file file) {
    const char *slash = name.size > 0 ? memchr(name.data, '/', name.size) : NULL;
    if (slash) {
        name.size = (size_t)(slash - name.data);
        file = (tl_listed_file){.is_folder = true};
    }
    if (!tl_is_plain_name(name))
        return;
    tl_listed_file *files = list->count == list->capacity
                                ? tl_grow(list->files, &list->capacity, sizeof *files)
                                : list->files;
    list->files = files ? files : list->files;
    file.name = files ? tl_format("%.*s", (int)name.size, name.data) : NULL;
    if (file.name)
        files[list->count++] = file;
    else
        list->has_failed = true;
}

static int compare(const void *left, const void *right) {
    const tl_listed_file *a = left;
    const tl_listed_file *b = right;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : a->is_folder - b->is_folder;
}

void tl_file_list_sort(tl_file_list *list) {
    if (list->count == 0)
        return;
    qsort(list->files, list->count, sizeof *list->files, compare);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++) {
        if (compare(&list->files[i], &list->files[kept - 1]) == 0)
            free(list->files[i].name);
        else
            list->files[kept++] = list->files[i];
    }
    list->count = kept;
}

const tl_listed_file *tl_file_list_find(const tl_file_list *list, const char *name,
                                        bool is_folder) {
    tl_listed_file wanted = {(char *)name, .is_folder = is_folder};
    return list->count ? bsearch(&wanted, list->files, list->count, sizeof wanted, compare) : NULL;
}

void tl_file_list_free(tl_file_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->files[i].name);
    free(list->files);
    *list = (tl_file_list){0};
}
