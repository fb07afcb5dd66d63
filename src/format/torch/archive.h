/* What torch.save has written since PyTorch 1.6, and TorchScript's files. */
#ifndef TL_FORMAT_TORCH_ARCHIVE_H
#define TL_FORMAT_TORCH_ARCHIVE_H

#include "format/container.h"

extern const tl_container tl_torch_archive_container;

#endif
