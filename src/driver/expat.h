/* The part of Expat's API that we use, for the XML of object stores. A test compiles it against the
 * real expat.h. */
#ifndef TL_DRIVER_EXPAT_H
#define TL_DRIVER_EXPAT_H

#include "driver/library.h"
#include "format/document.h"

typedef struct XML_ParserStruct tl_xml_parser;

#define TL_EXPAT_FUNCTIONS(X)                                                                      \
    X(tl_xml_parser *, create, XML_ParserCreate, const char *)                                     \
    X(void, destroy, XML_ParserFree, tl_xml_parser *)                                              \
    X(void, set_context, XML_SetUserData, tl_xml_parser *, void *)                                 \
    X(void, on_elements, XML_SetElementHandler, tl_xml_parser *,                                   \
      void (*)(void *, const char *, const char **), void (*)(void *, const char *))               \
    X(void, on_text, XML_SetCharacterDataHandler, tl_xml_parser *,                                 \
      void (*)(void *, const char *, int))                                                         \
    X(unsigned, parse, XML_Parse, tl_xml_parser *, const char *, int, int)

/* Loads the library, once. */
tl_status tl_expat_start(tl_error *error);

/* Fails with TL_ERROR_FORMAT unless the text is XML. */
tl_status tl_xml_walk(tl_text text, tl_document_visitor visit, void *context, tl_error *error);

#endif
