/* The tiles of a checkpoint that is accepted must lie within their tensors, and add up to them. */
#include "model/assembly_source.h"
#include "torch.h"

static void check_tensor(const tl_assembled_tensor *tensor) {
    uint64_t elements = 0;
    for (const tl_tile *tile = tensor->tiles; tile < tensor->tiles + tensor->tile_count; tile++) {
        uint64_t own = 1;
        for (size_t i = 0; i < tile->rank; own *= tile->shape[i++])
            require(tl_tile_start(tile, i) + tile->shape[i] <= tensor->info.shape[i]);
        elements += own;
    }
    require_utf8(tensor->info.name);
    require(elements == tl_count_elements(&tensor->info));
}

static void assemble(const tl_dcp *dcp) {
    tl_assembly *assembly = tl_assembly_create("model", NULL);
    require(assembly);
    for (const tl_dcp_blob *blob = dcp->blobs; blob < dcp->blobs + dcp->blob_count; blob++) {
        require(blob->file < dcp->file_count && dcp->files[blob->file][0] != '/');
        require(!blob->dtype || tl_assembly_add(assembly, tl_tile_of_blob(blob)));
    }
    tl_error error;
    if (tl_assembly_finish(assembly, 0, &error) != TL_OK)
        require_printable(&error);
    else
        for (size_t i = 0; i < assembly->tensor_count; i++)
            check_tensor(&assembly->tensors[i]);
    tl_assembly_free(assembly);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tl_text input = {(const char *)data, size};
    tl_container_file file = file_of(&input);
    tl_dcp dcp;
    tl_error error;
    if (tl_dcp_read(&dcp, &file, &error) == TL_OK)
        assemble(&dcp);
    else
        require_printable(&error);
    tl_dcp_free(&dcp);
    return 0;
}
