/* The legacy format has no lengths around its pickles, so mutations can reach all of the reader. */
#include "format/torch/legacy.h"
#include "torch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_container(&tl_torch_legacy_container, (tl_text){(const char *)data, size});
    return 0;
}
