/* The names of a state's tied tensors: a JSON array that has an array of names for each tensor. The
 * first is the one that it is stored under. */
#ifndef TL_FORMAT_TIES_H
#define TL_FORMAT_TIES_H

#include "format/json.h"

/* For a reader that has entered the outer array: finds the next tensor that has a name below the
 * key, and gives the first such name, with its key. Returns false at the end or on a problem. */
bool tl_next_tie(tl_json *json, tl_text key, tl_text *stored, tl_text *below);

#endif
