#include "format/torch/archive.h"
#include "torch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_container(&tl_torch_archive_container, (tl_text){(const char *)data, size});
    return 0;
}
