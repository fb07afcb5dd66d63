/* A file that a server has, and the listings of such files. They are in the JSON of nginx. */
#ifndef TL_SERVE_LISTING_H
#define TL_SERVE_LISTING_H

#include "model/shard.h"
#include "os/listing.h"

typedef struct tl_served_file {
    char *name; /* That of a listing is its folder's: empty, or up to a slash. */
    uint64_t size;
    char tag[64];
    const tl_shard *shard; /* NULL for any other file. */
    bool is_alias;         /* So it is not listed. */
    bool is_passing;       /* It is open for one request, and RDMA does not know it. */
    unsigned char *bytes;  /* NULL unless it is in memory. */
    uint64_t offset;       /* Of a resident shard, in the file table's memory. */
} tl_served_file;

/* Lists the folders that the files are in, sorted. Returns false if memory runs out. */
bool tl_list_served_folders(const tl_served_file *files, size_t count, tl_listing *folders);

/* Returns the listing of one of those, to be freed; or NULL. */
char *tl_print_listing(const tl_served_file *files, size_t count, const char *folder);

#endif
