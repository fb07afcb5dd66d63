/* The files and folders in one folder, as a server or a file system lists them. */
#ifndef TL_BASE_FILE_LIST_H
#define TL_BASE_FILE_LIST_H

#include "base/sha256.h"
#include "base/text.h"

typedef struct tl_listed_file {
    char *name;
    bool is_folder;
    /* These are zero or empty where the listing does not say. */
    uint64_t size;
    int64_t modified;    /* In seconds since 1970. */
    uint64_t generation; /* It changes whenever the file does. */
    char sha256[TL_SHA256_DIGITS + 1];
} tl_listed_file;

/* It starts zeroed. Running out of memory sticks. */
typedef struct tl_file_list {
    tl_listed_file *files;
    size_t count;
    size_t capacity;
    bool has_failed;
} tl_file_list;

/* Whether it names something visible in a folder, and nothing outside it. */
bool tl_is_plain_name(tl_text name);

/* Adds `file` under this name. A path stands for the folder that it starts with. Names come from
 * outside, so one that is not plain is left out. */
void tl_file_list_add(tl_file_list *list, tl_text name, tl_listed_file file);

/* Sorts the list by name, with a file before a folder, and drops what repeats. */
void tl_file_list_sort(tl_file_list *list);

/* For a sorted list. Returns NULL if it has no such file or folder. */
const tl_listed_file *tl_file_list_find(const tl_file_list *list, const char *name, bool is_folder);

void tl_file_list_free(tl_file_list *list);

#endif
