/* Listing the names in a folder. */
#ifndef TL_OS_LISTING_H
#define TL_OS_LISTING_H

#include <stdbool.h>
#include <stddef.h>

#include <tensorlift/error.h>

#include "base/text.h"

typedef struct tl_listing {
    char **names; /* Sorted. */
    size_t count;
    size_t capacity;
} tl_listing;

/* Lists the names in a folder that end with `suffix`, in any letter case. Hidden names and folders
 * are left out. Free the listing after a failure too. */
tl_status tl_folder_list(const char *folder, const char *suffix, tl_listing *listing,
                         tl_error *error);
void tl_listing_free(tl_listing *listing);

/* The same for the files that a function chooses, which is asked about hidden names too. */
tl_status tl_folder_filter(const char *folder, bool (*is_wanted)(const char *name),
                           tl_listing *listing, tl_error *error);

/* The same for all names but "." and "..", those of folders too. */
tl_status tl_folder_list_all(const char *folder, tl_listing *listing, tl_error *error);

/* Removes as much as it can of a file or a folder, and follows no link. */
void tl_remove_tree(const char *path);

bool tl_listing_equal(const tl_listing *a, const tl_listing *b);

/* Appends a name from the heap, or frees it. Returns false if it is NULL or memory runs out. */
bool tl_listing_adopt(tl_listing *listing, char *name);

void tl_listing_sort(tl_listing *listing);

/* For a listing that is sorted. Finding returns NULL for a name that it does not have. */
char **tl_listing_find(const tl_listing *listing, const char *name);
void tl_listing_drop(tl_listing *listing, const char *name);

typedef struct tl_contents {
    tl_listing files;
    tl_listing folders;
    tl_listing linked_folders;
} tl_contents;

/* As tl_folder_list(), with the folders too, whatever their names end with. */
tl_status tl_folder_sort_out(const char *folder, const char *suffix, tl_contents *contents,
                             tl_error *error);
void tl_contents_free(tl_contents *contents);

/* It follows links. */
bool tl_is_folder(const char *path);

/* Adds " a, b, c" to a message, or the first few of many. */
void tl_error_append_listing(tl_error *error, const tl_listing *listing);

#endif
