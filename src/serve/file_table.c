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
#include "format/safetensors/frame.h"
#include "model/folder.h"
#include "os/machine.h"
#include "os/system.h"
#include "save/manifest/print.h"

static tl_text name_at(const void *served_files, size_t position) {
    return tl_text_of(((const tl_served_file *)served_files)[position].name);
}

/* A name that is taken stays with the first that had it. */
static bool add(tl_file_table *file_table, tl_served_file served_file, const char *name) {
    tl_builder tidy = {0};
    tl_build_tidy_path(&tidy, name);
    served_file.name = tl_build_finish(&tidy);
    if (!served_file.name || !file_table->served_files) {
        free(served_file.name);
        return false;
    }
    file_table->served_files[file_table->count] = served_file;
    tl_names_add(&file_table->names, file_table->count++);
    return true;
}

/* A tag stays the same when the server starts again, so that a pull can resume. */
static tl_served_file served_file_of(const tl_shard *shard) {
    tl_served_file served_file = {.size = shard->info.size, .shard = shard};
    const tl_validator *validator = shard->object ? &shard->object->validator : NULL;
    const char *theirs = !validator ? "" : validator->tag[0] ? validator->tag : validator->date;
    uint64_t state = !validator  ? shard->identity.modified
                     : theirs[0] ? tl_crc32c(theirs, strlen(theirs))
                                 : tl_sys_now();
    /* Images and packages give all their files one time, so the header has a say too. */
    const tl_header *header = shard->header;
    snprintf(served_file.tag, sizeof served_file.tag, "\"%" PRIx64 "-%" PRIx64 "-%" PRIx32 "\"",
             served_file.size, state,
             tl_crc32c(header->text, header->data_offset - TL_PREFIX_SIZE));
    return served_file;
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
static tl_status add_index(tl_file_table *file_table, const tl_serve_options *options,
                           tl_error *error) {
    const tl_model *model = file_table->model;
    tl_builder text = {.size = model->index.info.size};
    tl_canceller canceller =
        tl_canceller_of(options->progress, options->progress_context, 0, model->bytes);
    tl_status status = model->index.path ? tl_model_read_index(model, &text.data, &canceller, error)
                                         : make_index(model, &text, error);
    file_table->index = text.data;
    if (status != TL_OK)
        return status;
    tl_served_file served_file = {.size = text.size, .bytes = (unsigned char *)text.data};
    snprintf(served_file.tag, sizeof served_file.tag, "\"%zx-%" PRIx32 "\"", text.size,
             tl_crc32c(text.data, text.size));
    if (tl_file_table_find(file_table, "/" TL_SINGLE_NAME))
        file_table->entry = TL_USUAL_INDEX;
    return add(file_table, served_file, TL_USUAL_INDEX) &&
                   (!model->index.path || add(file_table, served_file, model->index.info.name))
               ? TL_OK
               : tl_fail_memory(error);
}

static tl_status make_memory(tl_file_table *file_table, uint64_t size, tl_error *error) {
    if (size > tl_usable_memory())
        return TL_FAIL(error, TL_ERROR_MEMORY,
                       "%s: its %" PRIu64 " MB do not fit in memory, so it cannot be resident",
                       tl_show_string(file_table->model->path).text, size / 1000000);
    unsigned char *data = NULL;
    file_table->descriptor = memfd_create("tensorlift", MFD_CLOEXEC);
    int result =
        file_table->descriptor < 0 ? -errno : tl_sys_truncate(file_table->descriptor, size);
    if (result == 0)
        result =
            tl_sys_mmap(size, PROT_READ | PROT_WRITE, MAP_SHARED, file_table->descriptor, 0, &data);
    if (result < 0)
        return tl_fail_system(error, -result, file_table->model->path, "hold it in memory");
    tl_sys_madvise(data, size, MADV_HUGEPAGE);
    tl_status status = tl_buffer_wrap_host(data, size, &file_table->memory, error);
    if (status == TL_OK)
        file_table->memory->is_ours = true;
    else
        tl_sys_munmap(data, size);
    return status;
}

static tl_status read_in(tl_file_table *file_table, const tl_serve_options *options,
                         tl_error *error) {
    size_t count = file_table->model->shard_count;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        file_table->served_files[i].offset = size;
        size += tl_round_up(file_table->served_files[i].size, tl_sys_page_size());
    }
    tl_model *whole = NULL;
    tl_request *requests = tl_allocate(count, sizeof *requests);
    tl_status status = requests ? make_memory(file_table, size, error) : tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_model_of_whole_files(file_table->model, &whole, error);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        file_table->served_files[i].bytes =
            file_table->memory->data + file_table->served_files[i].offset;
        requests[i] =
            (tl_request){sizeof *requests, whole->tensors[i]->name, .buffer = file_table->memory,
                         .buffer_offset = file_table->served_files[i].offset};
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

tl_status tl_file_table_fill(tl_file_table *file_table, const tl_model *model,
                             const tl_serve_options *options, tl_error *error) {
    size_t capacity = model->shard_count + 2;
    *file_table =
        (tl_file_table){tl_model_use(model), tl_allocate(capacity, sizeof(tl_served_file)),
                        .entry = "", .descriptor = -1};
    bool works = file_table->served_files &&
                 tl_names_init(&file_table->names, capacity, name_at, file_table->served_files);
    for (size_t i = 0; works && i < model->shard_count; i++)
        works = add(file_table, served_file_of(&model->shards[i]), model->shards[i].info.name);
    if (!works)
        return tl_fail_memory(error);
    tl_status status = options->resident ? read_in(file_table, options, error) : TL_OK;
    if (status != TL_OK)
        return status;
    if (model->index.path || model->shard_count > 1)
        return add_index(file_table, options, error);
    return add(file_table, file_table->served_files[0], TL_SINGLE_NAME) ? TL_OK
                                                                        : tl_fail_memory(error);
}

void tl_file_table_free(tl_file_table *file_table) {
    if (!file_table->model)
        return;
    for (size_t i = 0; i < file_table->count; i++)
        free(file_table->served_files[i].name);
    free(file_table->served_files);
    free(file_table->index);
    tl_names_free(&file_table->names);
    tl_buffer_release(file_table->memory);
    if (file_table->descriptor >= 0)
        close(file_table->descriptor);
    tl_model_close(file_table->model);
}

const tl_served_file *tl_file_table_find(const tl_file_table *file_table, const char *path) {
    /* The URL ends with a slash, and people add another. */
    size_t found = tl_names_find(&file_table->names, tl_text_of(path + strspn(path, "/")));
    return found == TL_NO_POSITION ? NULL : &file_table->served_files[found];
}
