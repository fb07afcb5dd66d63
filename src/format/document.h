/* Picking values out of a JSON or XML document by their paths. */
#ifndef TL_FORMAT_DOCUMENT_H
#define TL_FORMAT_DOCUMENT_H

#include "base/text.h"

enum {
    TL_LONGEST_DOCUMENT_PATH = 255 /* What lies at a longer one is passed over. */
};

/* Hears of each value where it ends. Its path has a slash before each key or element's name, and
 * arrays add nothing to it. `value` is the text of a string, a number or an element with no
 * children; its data is NULL for a JSON object. */
typedef void (*tl_document_visitor)(void *context, const char *path, tl_text value);

/* Returns false unless the text is JSON. It needs TL_JSON_PADDING spare bytes, and is rewritten. A
 * string without escapes stays where it was. */
bool tl_json_walk(char *text, size_t size, tl_document_visitor visit, void *context);

#endif
