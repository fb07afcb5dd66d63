/* The dtype in the config.json of transformers. */
#ifndef TL_FORMAT_CONFIG_H
#define TL_FORMAT_CONFIG_H

#include <tensorlift/dtype.h>

#include "base/builder.h"

/* Adds the text, with `dtype` in the place of each floating-point dtype that it gives for the model
 * or one of its parts. All else stays byte for byte, as does a text that is not JSON, for which
 * it returns false. */
bool tl_build_config(tl_builder *builder, tl_text config, tl_dtype dtype);

#endif
