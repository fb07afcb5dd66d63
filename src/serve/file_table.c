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

static tl_text name_at(const void *wares, size_t position) {
    return tl_text_of(((const tl_ware *)wares)[position].name);
}

/* A name that is taken stays with the first that had it. */
static bool add(tl_shelf *shelf, tl_ware ware, const char *name) {
    tl_builder tidy = {0};
    tl_build_tidy_path(&tidy, name);
    ware.name = tl_build_finish(&tidy);
    if (!ware.name || !shelf->wares) {
        free(ware.name);
        return false;
    }
    shelf->wares[shelf->count] = ware;
    tl_names_add(&shelf->names, shelf->count++);
    return true;
}

/* A tag stays the same when the server starts again, so that a pull can resume. */
static tl_ware ware_of(const tl_shard *shard) {
    tl_ware ware = {.size = shard->info.size, .shard = shard};
    const tl_edition *edition = shard->object ? &shard->object->edition : NULL;
    const char *theirs = !edition ? "" : edition->tag[0] ? edition->tag : edition->date;
    uint64_t state = !edition    ? shard->identity.modified
                     : theirs[0] ? tl_crc32c(theirs, strlen(theirs))
                                 : tl_sys_now();
    /* Images and packages give all their files one time, so the header has a say too. */
    const tl_header *header = shard->header;
    snprintf(ware.tag, sizeof ware.tag, "\"%" PRIx64 "-%" PRIx64 "-%" PRIx32 "\"", ware.size, state,
             tl_crc32c(header->text, header->data_offset - TL_PREFIX_SIZE));
    return ware;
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
static tl_status add_index(tl_shelf *shelf, const tl_serve_options *options, tl_error *error) {
    const tl_model *model = shelf->model;
    tl_builder text = {.size = model->index.info.size};
    tl_canceller canceller =
        tl_canceller_of(options->progress, options->progress_context, 0, model->bytes);
    tl_status status = model->index.path ? tl_model_read_index(model, &text.data, &canceller, error)
                                         : make_index(model, &text, error);
    shelf->index = text.data;
    if (status != TL_OK)
        return status;
    tl_ware ware = {.size = text.size, .bytes = (unsigned char *)text.data};
    snprintf(ware.tag, sizeof ware.tag, "\"%zx-%" PRIx32 "\"", text.size,
             tl_crc32c(text.data, text.size));
    if (tl_shelf_find(shelf, "/" TL_SINGLE_NAME))
        shelf->entry = TL_USUAL_INDEX;
    return add(shelf, ware, TL_USUAL_INDEX) &&
                   (!model->index.path || add(shelf, ware, model->index.info.name))
               ? TL_OK
               : tl_fail_memory(error);
}

static tl_status make_memory(tl_shelf *shelf, uint64_t size, tl_error *error) {
    if (size > tl_usable_memory())
        return TL_FAIL(error, TL_ERROR_MEMORY,
                       "%s: its %" PRIu64 " MB do not fit in memory, so it cannot be resident",
                       tl_show_string(shelf->model->path).text, size / 1000000);
    unsigned char *data = NULL;
    shelf->descriptor = memfd_create("tensorlift", MFD_CLOEXEC);
    int result = shelf->descriptor < 0 ? -errno : tl_sys_truncate(shelf->descriptor, size);
    if (result == 0)
        result = tl_sys_mmap(size, PROT_READ | PROT_WRITE, MAP_SHARED, shelf->descriptor, 0, &data);
    if (result < 0)
        return tl_fail_system(error, -result, shelf->model->path, "hold it in memory");
    tl_sys_madvise(data, size, MADV_HUGEPAGE);
    tl_status status = tl_buffer_wrap_host(data, size, &shelf->memory, error);
    if (status == TL_OK)
        shelf->memory->is_ours = true;
    else
        tl_sys_munmap(data, size);
    return status;
}

static tl_status read_in(tl_shelf *shelf, const tl_serve_options *options, tl_error *error) {
    size_t count = shelf->model->shard_count;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        shelf->wares[i].offset = size;
        size += tl_round_up(shelf->wares[i].size, tl_sys_page_size());
    }
    tl_model *whole = NULL;
    tl_request *requests = tl_allocate(count, sizeof *requests);
    tl_status status = requests ? make_memory(shelf, size, error) : tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_model_of_whole_files(shelf->model, &whole, error);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        shelf->wares[i].bytes = shelf->memory->data + shelf->wares[i].offset;
        requests[i] =
            (tl_request){sizeof *requests, whole->tensors[i]->name, .buffer = shelf->memory,
                         .buffer_offset = shelf->wares[i].offset};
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

tl_status tl_shelf_fill(tl_shelf *shelf, const tl_model *model, const tl_serve_options *options,
                        tl_error *error) {
    size_t capacity = model->shard_count + 2;
    *shelf = (tl_shelf){tl_model_use(model), tl_allocate(capacity, sizeof(tl_ware)), .entry = "",
                        .descriptor = -1};
    bool works = shelf->wares && tl_names_init(&shelf->names, capacity, name_at, shelf->wares);
    for (size_t i = 0; works && i < model->shard_count; i++)
        works = add(shelf, ware_of(&model->shards[i]), model->shards[i].info.name);
    if (!works)
        return tl_fail_memory(error);
    tl_status status = options->resident ? read_in(shelf, options, error) : TL_OK;
    if (status != TL_OK)
        return status;
    if (model->index.path || model->shard_count > 1)
        return add_index(shelf, options, error);
    return add(shelf, shelf->wares[0], TL_SINGLE_NAME) ? TL_OK : tl_fail_memory(error);
}

void tl_shelf_free(tl_shelf *shelf) {
    if (!shelf->model)
        return;
    for (size_t i = 0; i < shelf->count; i++)
        free(shelf->wares[i].name);
    free(shelf->wares);
    free(shelf->index);
    tl_names_free(&shelf->names);
    tl_buffer_release(shelf->memory);
    if (shelf->descriptor >= 0)
        close(shelf->descriptor);
    tl_model_close(shelf->model);
}

const tl_ware *tl_shelf_find(const tl_shelf *shelf, const char *path) {
    /* The URL ends with a slash, and people add another. */
    size_t found = tl_names_find(&shelf->names, tl_text_of(path + strspn(path, "/")));
    return found == TL_NO_POSITION ? NULL : &shelf->wares[found];
}
