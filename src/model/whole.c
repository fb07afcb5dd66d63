/* A model's files as they are, for those who copy or serve them. */
#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "model/model.h"

static tl_text name_at(const void *tensors, size_t position) {
    return ((const tl_tensor_info *)tensors)[position].name;
}

/* Adds a shard whose one tensor is `info.size` bytes from `offset` on. */
static bool add_range(tl_model *model, tl_source *source, tl_shard_info info, uint64_t offset) {
    uint32_t number = (uint32_t)model->shard_count++;
    tl_shard *shard = &model->shards[number];
    *shard = (tl_shard){info, tl_concatenate(source->path, "", ""), source,
                        .header = tl_allocate_zeroed(1, sizeof(tl_header))};
    tl_header *header = shard->header;
    if (!shard->path || !header || !(header->tensors = tl_allocate(1, sizeof *header->tensors)) ||
        !tl_names_init(&header->names, 1, name_at, header->tensors))
        return false;
    header->data_offset = offset;
    header->tensors[header->tensor_count++] = (tl_tensor_info){.name = tl_text_of(info.name),
                                                               .dtype = TL_DTYPE_U8,
                                                               .shard = number,
                                                               .rank = 1,
                                                               .shape = &shard->info.size,
                                                               .size = info.size};
    tl_names_add(&header->names, 0);
    shard->info.header = header;
    return true;
}

static tl_model *create(const char *path, const tl_source_ops *kind, size_t shard_count) {
    tl_model *model = tl_allocate(1, sizeof *model);
    if (model)
        *model = (tl_model){1,
                            1,
                            tl_concatenate(path, "", ""),
                            kind,
                            .borrows_sources = true,
                            .shards = tl_allocate(shard_count, sizeof(tl_shard))};
    if (model && model->path && model->shards)
        return model;
    tl_model_close(model);
    return NULL;
}

static tl_status finish(tl_model *model, bool is_complete, tl_model **result, tl_error *error) {
    tl_status status = is_complete ? tl_model_list_all(model, error) : tl_fail_memory(error);
    if (status == TL_OK)
        *result = model;
    else
        tl_model_close(model);
    return status;
}

tl_status tl_model_of_whole_files(const tl_model *model, tl_model **result, tl_error *error) {
    tl_model *whole = create(model->path, model->kind, model->shard_count);
    if (!whole)
        return tl_fail_memory(error);
    whole->original = tl_model_use(model);
    bool works = true;
    for (size_t i = 0; works && i < model->shard_count; i++)
        works = add_range(whole, model->sources[i], model->shards[i].info, 0);
    return finish(whole, works, result, error);
}

tl_status tl_model_of_range(tl_source *source, uint64_t offset, uint64_t size, tl_model **result,
                            tl_error *error) {
    tl_model *model = create(source->path, source->ops, 1);
    tl_shard_info info = {.name = "", .size = size};
    return finish(model, model && add_range(model, source, info, offset), result, error);
}

tl_status tl_model_read_index(const tl_model *model, char **text, tl_canceller *canceller,
                              tl_error *error) {
    const tl_shard *index = &model->index;
    *text = tl_allocate(index->info.size, 1);
    return *text ? tl_source_read(index->source, *text, index->info.size, 0,
                                  tl_cancel_check_of(canceller), error)
                 : tl_fail_memory(error);
}
