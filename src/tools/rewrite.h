/* Converting the weights of one model, without its components and companions. */
#ifndef TL_TOOLS_REWRITE_H
#define TL_TOOLS_REWRITE_H

#include <tensorlift/convert.h>

/* The options have been checked. */
tl_status tl_rewrite(const tl_model *model, const char *path, const tl_convert_options *options,
                     const tl_save_options *saving, tl_error *error);

#endif
