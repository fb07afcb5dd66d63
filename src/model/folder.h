/* Choosing the files that make up the model in a folder. docs/models.md has the rules. */
#ifndef TL_MODEL_FOLDER_H
#define TL_MODEL_FOLDER_H

#include "base/warning.h"
#include "format/filename.h"
#include "os/listing.h"

/* Lists the shards and the indexes, but for those that a save's journal makes obsolete. Free the
 * listing after a failure too. */
tl_status tl_folder_scan(const char *folder, tl_listing *files, tl_error *error);

/* Drops the files of all other variants, the default one among them. */
void tl_folder_keep_variant(tl_listing *files, tl_text variant);

/* Returns the name of the index that counts, unless model.safetensors hides it. It is NULL if there
 * is none, or if there are several and none has precedence. */
const char *tl_folder_index(const tl_listing *files);

/* For a folder that has neither of those: lists the files that are read together. Free the listing
 * after a failure too. */
tl_status tl_folder_choose_shards(const char *folder, const tl_listing *files, tl_listing *shards,
                                  tl_warner warner, tl_error *error);

/* For a model that is one file or one index, of which `used` lists the files: lists others that may
 * have been meant instead, for the caller to free. */
tl_listing tl_folder_list_rivals(const tl_listing *files, const char *chosen,
                                 const tl_listing *used);

/* Gives the warning "FOLDER: NAME WHAT a, b, c". */
void tl_warn_of_files(tl_warner warner, const char *folder, const char *name, const char *what,
                      const tl_listing *files);

/* For an index that does not fit the folder: adds to the message that it is stale, if a whole set
 * of shards is there that it does not name. `named` lists those that it does. */
void tl_folder_explain_stale(const tl_listing *files, const char *index, const tl_listing *named,
                             tl_error *error);

#endif
