#include "serve/file_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include <tensorlift/load.h>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/url.h"
#include "format/header.h"
#include "model/folder.h"
#include "os/machine.h"
#include "os/system.h"
#include "save/manifest/print.h"

static tl_text name_at(const void *files, size_t position) {
    return tl_text_of(((const tl_served_file *)files)[position].name);
}

/* A name that is taken stays with the first that had it. */
static bool add(tl_file_table *table, tl_served_file file, const char *name) {
    tl_builder tidy = {0};
    tl_build_tidy_path(&tidy, name);
    file.name = tl_build_finish(&tidy);
    if (!file.name || !table->files) {
        free(file.name);
        return false;
    }
    table->files[table->count] = file;
    tl_names_add(&table->names, table->count++);
    return true;
}

/* A tag stays the same when the server starts again, so that a pull can resume. */
static tl_served_file describe_shard(const tl_shard *shard) {
    tl_served_file file = {.size = shard->info.size, .shard = shard};
    /* Images and packages give all their files one time, so the header has a say too. */
    const tl_header *header = shard->header;
    snprintf(file.tag, sizeof file.tag, "\"%" PRIx64 "-%" PRIx64 "-%" PRIx32 "\"", file.size,
             shard->source->version, tl_crc32c(header->text, header->text_size));
    return file;
}

static tl_status make_index(const tl_model *model, tl_builder *text, tl_error *error) {
    tl_manifest manifest;
    tl_status status = tl_manifest_describe(&manifest, model, error);
    tl_text *files = tl_allocate(model->shard_count, sizeof *files);
    for (size_t i = 0; files && i < model->shard_count; i++)
        files[i] = tl_text_of(model->shards[i].info.name);
    if (status == TL_OK)
        status = files ? tl_print_index(text, &manifest, files, error) : tl_fail_memory(error);
    free(files);
    tl_manifest_free(&manifest);
    return status;
}

/* A client probes a folder's URL for the usual names, so the model has those as well as its own. */
static tl_status add_index(tl_file_table *table, const tl_serve_options *options, tl_error *error) {
    const tl_model *model = table->model;
    tl_builder text = {.size = model->index.info.size};
    tl_canceller canceller =
        tl_canceller_of(options->progress, options->progress_context, 0, model->bytes);
    tl_status status = model->index.path ? tl_model_read_index(model, &text.data, &canceller, error)
                                         : make_index(model, &text, error);
    table->index = text.data;
    if (status != TL_OK)
        return status;
    tl_served_file file = {.size = text.size, .bytes = (unsigned char *)text.data};
    snprintf(file.tag, sizeof file.tag, "\"%zx-%" PRIx32 "\"", text.size,
             tl_crc32c(text.data, text.size));
    if (tl_file_table_find(table, "/" TL_SINGLE_NAME))
        table->entry = TL_USUAL_INDEX;
    return add(table, file, TL_USUAL_INDEX) &&
                   (!model->index.path || add(table, file, model->index.info.name))
               ? TL_OK
               : tl_fail_memory(error);
}

static tl_status create_memory_file(tl_file_table *table, uint64_t size, tl_error *error) {
    if (size > tl_usable_memory())
        return TL_FAIL(error, TL_ERROR_MEMORY,
                       "%s: its %" PRIu64 " MB do not fit in memory, so it cannot be resident",
                       tl_show_string(table->model->path).text, size / 1000000);
    unsigned char *data = NULL;
    table->descriptor = memfd_create("tensorlift", MFD_CLOEXEC);
    int result = table->descriptor < 0 ? -errno : tl_sys_truncate(table->descriptor, size);
    if (result == 0)
        result = tl_sys_mmap(size, PROT_READ | PROT_WRITE, MAP_SHARED, table->descriptor, 0, &data);
    if (result < 0)
        return tl_fail_system(error, -result, table->model->path, "hold it in memory");
    tl_sys_madvise(data, size, MADV_HUGEPAGE);
    tl_status status = tl_buffer_wrap_host(data, size, &table->memory, error);
    if (status == TL_OK)
        table->memory->is_ours = true;
    else
        tl_sys_munmap(data, size);
    return status;
}

static tl_status load_resident(tl_file_table *table, const tl_serve_options *options,
                               tl_error *error) {
    size_t count = table->model->shard_count;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        table->files[i].offset = size;
        size += tl_round_up(table->files[i].size, tl_sys_page_size());
    }
    tl_model *whole = NULL;
    tl_request *requests = tl_allocate(count, sizeof *requests);
    tl_status status = requests ? create_memory_file(table, size, error) : tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_model_of_whole_files(table->model, &whole, error);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        table->files[i].bytes = table->memory->data + table->files[i].offset;
        requests[i] =
            (tl_request){sizeof *requests, whole->tensors[i]->name, .buffer = table->memory,
                         .buffer_offset = table->files[i].offset};
    }
    tl_load_options loading = {sizeof loading,
                               requests,
                               count,
                               .progress = options->progress,
                               .progress_context = options->progress_context,
                               .no_tune = true};
    if (status == TL_OK)
        status = tl_load(whole, &loading, NULL, error);
    tl_model_close(whole);
    free(requests);
    return status;
}

tl_status tl_file_table_fill(tl_file_table *table, const tl_model *model,
                             const tl_serve_options *options, tl_error *error) {
    size_t capacity = model->shard_count + 2;
    *table = (tl_file_table){tl_model_use(model), tl_allocate(capacity, sizeof(tl_served_file)),
                             .entry = "", .descriptor = -1};
    bool works = table->files && tl_names_init(&table->names, capacity, name_at, table->files);
    for (size_t i = 0; works && i < model->shard_count; i++)
        works = add(table, describe_shard(&model->shards[i]), model->shards[i].info.name);
    if (!works)
        return tl_fail_memory(error);
    tl_status status = options->resident ? load_resident(table, options, error) : TL_OK;
    if (status != TL_OK)
        return status;
    if (model->index.path || model->shard_count > 1)
        return add_index(table, options, error);
    return add(table, table->files[0], TL_SINGLE_NAME) ? TL_OK : tl_fail_memory(error);
}

void tl_file_table_free(tl_file_table *table) {
    if (!table->model)
        return;
    for (size_t i = 0; i < table->count; i++)
        free(table->files[i].name);
    free(table->files);
    free(table->index);
    tl_names_free(&table->names);
    tl_buffer_release(table->memory);
    if (table->descriptor >= 0)
        close(table->descriptor);
    tl_model_close(table->model);
}

const tl_served_file *tl_file_table_find(const tl_file_table *table, const char *path) {
    /* The URL ends with a slash, and people add another. */
    size_t found = tl_names_find(&table->names, tl_text_of(path + strspn(path, "/")));
    return found == TL_NO_POSITION ? NULL : &table->files[found];
}
