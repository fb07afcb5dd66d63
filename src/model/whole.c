/* A model's files as they are, for those who copy or serve them. */
#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "model/model.h"

static tl_text name_at(const void *tensors, size_t position) {
    return ((const tl_tensor_info *)tensors)[position].name;
}

static bool copy_shard(tl_shard *copy, const tl_shard *shard, uint32_t number) {
    *copy = (tl_shard){.info = shard->info,
                       .path = tl_concatenate(shard->path, "", ""),
                       .header = tl_allocate_zeroed(1, sizeof(tl_header)),
                       .identity = shard->identity,
                       .object = shard->object,
                       .mount = shard->mount,
                       .held = shard->held};
    copy->held.is_borrowed = true;
    tl_header *header = copy->header;
    if (!copy->path || !header || !(header->tensors = tl_allocate(1, sizeof *header->tensors)) ||
        !tl_names_init(&header->names, 1, name_at, header->tensors))
        return false;
    header->tensors[header->tensor_count++] = (tl_tensor_info){.name = tl_text_of(shard->info.name),
                                                               .dtype = TL_DTYPE_U8,
                                                               .shard = number,
                                                               .rank = 1,
                                                               .shape = &shard->info.size,
                                                               .size = shard->info.size};
    tl_names_add(&header->names, 0);
    copy->info.header = header;
    return true;
}

tl_status tl_model_of_whole_files(const tl_model *model, tl_model **result, tl_error *error) {
    tl_model *whole = tl_allocate(1, sizeof *whole);
    if (!whole)
        return tl_fail_memory(error);
    *whole = (tl_model){.references = 1,
                        .users = 1,
                        .path = tl_concatenate(model->path, "", ""),
                        .endpoint = model->endpoint,
                        .original = tl_model_use(model),
                        .shards = tl_allocate(model->shard_count, sizeof(tl_shard))};
    bool works = whole->path && whole->shards;
    for (uint32_t i = 0; works && i < model->shard_count; i++)
        works = copy_shard(&whole->shards[whole->shard_count++], &model->shards[i], i);
    tl_status status = works ? tl_model_list_all(whole, error) : tl_fail_memory(error);
    if (status == TL_OK)
        *result = whole;
    else
        tl_model_close(whole);
    return status;
}

tl_status tl_model_read_index(const tl_model *model, char **text, tl_canceller *canceller,
                              tl_error *error) {
    const tl_shard *index = &model->index;
    *text = tl_allocate(index->info.size, 1);
    return *text ? tl_shard_read_at(index, *text, index->info.size, 0, canceller, error)
                 : tl_fail_memory(error);
}
