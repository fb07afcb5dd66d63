/* From a safetensors file to its header. */
#ifndef TL_FORMAT_SAFETENSORS_CONTAINER_H
#define TL_FORMAT_SAFETENSORS_CONTAINER_H

#include "format/container.h"

extern const tl_container tl_safetensors_container;

#endif
