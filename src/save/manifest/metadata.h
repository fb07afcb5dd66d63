/* The metadata that a save writes. */
#ifndef TL_SAVE_MANIFEST_METADATA_H
#define TL_SAVE_MANIFEST_METADATA_H

#include <tensorlift/save.h>

/* accelerate takes a file with no metadata, and refuses one that has some but not this. */
#define TL_FORMAT_METADATA ((tl_metadata){TL_LITERAL("format"), TL_LITERAL("pt")})

/* Checks the options' metadata, and replaces it with a sorted copy that free() releases. Inherited
 * checksums are left out of it; if new ones are wanted, their key is in it with no value. If that
 * would be the only key, TL_FORMAT_METADATA comes with it. */
tl_status tl_metadata_copy(tl_save_options *options, tl_error *error);

#endif
