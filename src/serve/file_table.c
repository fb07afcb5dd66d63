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
#include "model/companions.h"
#include "model/folder.h"
#include "os/machine.h"
#include "os/system.h"
#include "save/manifest/print.h"
#include "serve/listing.h"

static tl_text name_at(const void *files, size_t position) {
    return tl_text_of(((const tl_served_file *)files)[position].name);
}

static bool add(tl_file_table *table, tl_served_file file, const char *prefix, const char *name) {
    tl_builder path = {0};
    tl_build_string(&path, prefix);
    tl_build_tidy_path(&path, name);
    file.name = tl_build_finish(&path);
    tl_served_file *files = file.name && table->count == table->capacity
                                ? tl_grow(table->files, &table->capacity, sizeof *files)
                                : table->files;
    if (!file.name || !files) {
        free(file.name);
        return false;
    }
    table->files = files;
    files[table->count++] = file;
    return true;
}

static bool add_alias(tl_file_table *table, tl_served_file file, const char *prefix,
                      const char *name) {
    file.is_alias = true;
    return add(table, file, prefix, name);
}

/* It takes the bytes over, which are NULL if memory has run out. */
static bool add_text(tl_file_table *table, char *bytes, size_t size, const char *prefix,
                     const char *name) {
    if (!tl_listing_adopt(&table->texts, bytes))
        return false;
    tl_served_file file = {.size = size, .bytes = (unsigned char *)bytes};
    snprintf(file.tag, sizeof file.tag, "\"%zx-%" PRIx32 "\"", size, tl_crc32c(bytes, size));
    return add(table, file, prefix, name);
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

static bool has_single(const tl_model *part) {
    for (size_t i = 0; i < part->shard_count; i++) {
        tl_text name = tl_text_of(part->shards[i].info.name);
        tl_take_word(&name, "./");
        if (strcmp(name.data, TL_SINGLE_NAME) == 0)
            return true;
    }
    return false;
}

static tl_status add_index(tl_file_table *table, const tl_model *part, const char *prefix,
                           tl_canceller *canceller, tl_error *error) {
    tl_builder text = {.size = part->index.info.size};
    tl_status status = part->index.path ? tl_model_read_index(part, &text.data, canceller, error)
                                        : make_index(part, &text, error);
    if (status != TL_OK) {
        free(text.data);
        return status;
    }
    if (part == table->model && has_single(part))
        table->entry = TL_USUAL_INDEX;
    bool works = add_text(table, text.data, text.size, prefix,
                          part->index.path ? part->index.info.name : TL_USUAL_INDEX);
    return works && add_alias(table, table->files[table->count - 1], prefix, TL_USUAL_INDEX)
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

static tl_status load_part(const tl_model *part, tl_buffer *memory, tl_served_file *files,
                           const tl_serve_options *options, tl_error *error) {
    tl_model *whole = NULL;
    tl_request *requests = tl_allocate(part->shard_count, sizeof *requests);
    tl_status status =
        requests ? tl_model_of_whole_files(part, &whole, error) : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < part->shard_count; i++) {
        files[i].bytes = memory->data + files[i].offset;
        requests[i] = (tl_request){sizeof *requests, whole->tensors[i]->name, .buffer = memory,
                                   .buffer_offset = files[i].offset};
    }
    tl_load_options loading = {sizeof loading,
                               requests,
                               part->shard_count,
                               .progress = options->progress,
                               .progress_context = options->progress_context,
                               .no_tune = true};
    if (status == TL_OK)
        status = tl_load(whole, &loading, NULL, error);
    tl_model_close(whole);
    free(requests);
    return status;
}

/* The table has nothing but the shards of the parts so far. */
static tl_status load_resident(tl_file_table *table, size_t first_part,
                               const tl_serve_options *options, tl_error *error) {
    uint64_t size = 0;
    for (size_t i = 0; i < table->count; i++) {
        table->files[i].offset = size;
        size += tl_round_up(table->files[i].size, tl_sys_page_size());
    }
    tl_status status = create_memory_file(table, size, error);
    for (size_t i = first_part, at = 0; status == TL_OK && at < table->count; i++) {
        const tl_model *part = tl_model_part(table->model, i);
        status = load_part(part, table->memory, table->files + at, options, error);
        at += part->shard_count;
    }
    return status;
}

/* A client that cannot list a folder tries the usual names, so each part has those as well. */
static tl_status add_weights(tl_file_table *table, const tl_serve_options *options,
                             tl_canceller *canceller, tl_error *error) {
    const tl_model *model = table->model;
    size_t count = tl_model_part_count(model);
    /* Without their companions, the modules beside a model's own weights are of no use. */
    size_t first = options->companions || model->shard_count == 0 ? 0 : count - 1;
    bool works = true;
    for (size_t i = first; i < count; i++) {
        const tl_model *part = tl_model_part(model, i);
        for (size_t k = 0; works && k < part->shard_count; k++)
            works = add(table, describe_shard(&part->shards[k]), tl_model_part_prefix(model, part),
                        part->shards[k].info.name);
    }
    tl_status status = !works              ? tl_fail_memory(error)
                       : options->resident ? load_resident(table, first, options, error)
                                           : TL_OK;
    for (size_t i = first, at = 0; status == TL_OK && i < count; i++) {
        const tl_model *part = tl_model_part(model, i);
        const char *prefix = tl_model_part_prefix(model, part);
        if (part->index.path || part->shard_count > 1)
            status = add_index(table, part, prefix, canceller, error);
        else if (!add_alias(table, table->files[at], prefix, TL_SINGLE_NAME))
            status = tl_fail_memory(error);
        at += part->shard_count;
    }
    return status;
}

/* They are read now, so that nothing which takes their place later is ever served. */
static tl_status add_companions(tl_file_table *table, const tl_serve_options *options,
                                tl_canceller *canceller, tl_error *error) {
    tl_companions companions;
    tl_companion_rules rules = {canceller, TL_WARNER_OF(options), .for_lone_file = true};
    tl_status status = tl_companions_open(&companions, table->model, rules, error);
    if (status == TL_OK)
        status = tl_companions_read(&companions, canceller, error);
    for (size_t i = 0; status == TL_OK && i < companions.count; i++) {
        tl_companion *companion = &companions.items[i];
        status = add_text(table, companion->bytes, companion->size, "", companion->name)
                     ? TL_OK
                     : tl_fail_memory(error);
        companion->bytes = NULL;
    }
    tl_companions_free(&companions);
    return status;
}

static bool add_listings(tl_file_table *table) {
    tl_listing folders;
    bool works = tl_list_served_folders(table->files, table->count, &folders);
    for (size_t i = 0, count = table->count; works && i < folders.count; i++) {
        char *text = tl_print_listing(table->files, count, folders.names[i]);
        works = add_text(table, text, text ? strlen(text) : 0, folders.names[i], "");
    }
    tl_listing_free(&folders);
    return works;
}

static tl_status follow_versions(tl_file_table *table, const tl_serve_options *options,
                                 tl_error *error) {
    const tl_model *model = table->model;
    if (model->endpoint || options->resident)
        return TL_FAIL(
            error, TL_ERROR_UNSUPPORTED,
            "%s: a published folder is served from a mount, and not from a URL or resident",
            tl_show_string(model->path).text);
    return (table->published = tl_published_folder_open(model->folder)) ? TL_OK
                                                                        : tl_fail_memory(error);
}

tl_status tl_file_table_fill(tl_file_table *table, const tl_model *model,
                             const tl_serve_options *options, tl_error *error) {
    *table = (tl_file_table){tl_model_use(model), .entry = "", .descriptor = -1};
    tl_canceller canceller =
        tl_canceller_of(options->progress, options->progress_context, 0, model->bytes);
    tl_status status = model->version ? follow_versions(table, options, error)
                                      : tl_model_require_files(model, "a server", error);
    if (status == TL_OK && !table->published)
        status = add_weights(table, options, &canceller, error);
    if (status == TL_OK && options->companions)
        status = add_companions(table, options, &canceller, error);
    if (status != TL_OK)
        return status;
    if (options->companions)
        table->entry = "";
    if ((options->companions && !add_listings(table)) ||
        !tl_names_init(&table->names, table->count, name_at, table->files))
        return tl_fail_memory(error);
    for (size_t i = 0; i < table->count;
         i++) /* A name that is taken stays with the first that had it. */
        tl_names_add(&table->names, i);
    if (table->published) { /* Its files would keep their room on the disk once they are pruned. */
        tl_model_close(table->model);
        table->model = NULL;
    }
    return TL_OK;
}

void tl_file_table_free(tl_file_table *table) {
    if (!table->model && !table->published)
        return;
    tl_published_folder_close(table->published);
    for (size_t i = 0; i < table->count; i++)
        free(table->files[i].name);
    free(table->files);
    tl_listing_free(&table->texts);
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
