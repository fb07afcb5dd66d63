/* What torch.save wrote before PyTorch 1.6. */
#ifndef TL_FORMAT_TORCH_LEGACY_H
#define TL_FORMAT_TORCH_LEGACY_H

#include "format/container.h"

extern const tl_container tl_torch_legacy_container;

#endif
