/* Writing JSON strings. */
#ifndef TL_FORMAT_QUOTE_H
#define TL_FORMAT_QUOTE_H

#include "base/builder.h"

/* Escapes only what JSON demands, as safetensors does. */
void tl_quote(tl_builder *builder, tl_text text);

/* Also escapes all that is not printable ASCII, as Python's json module does. `text` is UTF-8. */
void tl_quote_ascii(tl_builder *builder, tl_text text);

/* Also escapes what could drive a terminal. */
void tl_quote_printable(tl_builder *builder, tl_text text);

#endif
