/* The metadata that a save writes. */
#ifndef TL_SAVE_METADATA_H
#define TL_SAVE_METADATA_H

#include <tensorlift/save.h>

/* Checks the options' metadata, and replaces it with a sorted copy that free() releases. Inherited
 * checksums are left out of it; if new ones are wanted, their key is in it with no value. */
tl_status tl_metadata_adopt(tl_save_options *options, tl_error *error);

#endif
