/* A pull downloads the shards of all a model's parts, commits each part, and adds the companions.
 */
#include <tensorlift/pull.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "tools/pull/carry.h"
#include "tools/pull/checkpoint.h"

typedef struct puller {
    const tl_model *model;
    tl_warner warner;
    tl_downloader downloader;
    tl_companions companions;
    tl_pulled_checkpoint *parts;
    size_t part_count;
    tl_download **downloads;
    size_t download_count;
} puller;

static tl_status read_companions(puller *puller, tl_error *error) {
    tl_canceller *canceller = &puller->downloader.canceller;
    tl_companions *companions = &puller->companions;
    tl_status status =
        tl_companions_open(companions, puller->model,
                           (tl_companion_rules){canceller, .warner = puller->warner}, error);
    if (status == TL_OK)
        status = tl_companions_read(companions, canceller, error);
    tl_version_finder finder = {puller->model->endpoint, .canceller = canceller};
    for (size_t i = 0; status == TL_OK && i < companions->count; i++) {
        const tl_companion *companion = &companions->items[i];
        tl_file_version version;
        status = tl_find_version(&finder, companion->head.source, NULL, &version, error);
        if (status == TL_OK)
            status = tl_check_bytes((tl_text){companion->bytes, companion->size}, &version,
                                    companion->head.source->path, error);
    }
    tl_version_finder_free(&finder);
    return status;
}

static tl_status open_parts(puller *puller, const char *folder, tl_error *error) {
    const tl_model *model = puller->model;
    size_t shard_count = 0;
    uint64_t total = 0;
    for (size_t i = 0; i < tl_model_part_count(model); i++)
        shard_count += tl_model_part(model, i)->shard_count;
    puller->parts = tl_allocate(tl_model_part_count(model), sizeof *puller->parts);
    puller->downloads = tl_allocate(shard_count, sizeof(tl_download *));
    tl_status status = puller->parts && puller->downloads ? TL_OK : tl_fail_memory(error);
    while (status == TL_OK && puller->part_count < tl_model_part_count(model)) {
        const tl_model *part = tl_model_part(model, puller->part_count);
        tl_pulled_checkpoint *checkpoint = &puller->parts[puller->part_count++];
        status = tl_pulled_checkpoint_open(
            checkpoint, part, part == model ? folder : tl_path_join(folder, part->name).text,
            puller->warner, &puller->downloader, error);
        for (size_t i = 0; status == TL_OK && i < part->shard_count; i++) {
            total += part->shards[i].info.size;
            if (!checkpoint->is_in_place && !checkpoint->shards[i].is_there)
                puller->downloads[puller->download_count++] = &checkpoint->shards[i].download;
        }
    }
    puller->downloader.total = total;
    return status;
}

static tl_status download(void *context, size_t index, tl_error *error) {
    puller *puller = context;
    return tl_download_complete(puller->downloads[index], &puller->downloader, error);
}

static tl_status download_all(puller *puller, tl_error *error) {
    tl_downloader *downloader = &puller->downloader;
    downloader->at_once =
        tl_count_downloads_at_once(puller->parts->model->sources[0], puller->download_count);
    tl_status status = tl_downloader_report(downloader, error);
    if (status == TL_OK)
        status = tl_downloader_run(downloader, download, puller, puller->download_count, error);
    return status == TL_OK ? tl_downloader_report(downloader, error) : status;
}

static tl_status pull(puller *puller, const char *folder, bool weights_only, tl_error *error) {
    tl_path absolute;
    tl_status status = folder[0]
                           ? tl_path_absolute(folder, &absolute, error)
                           : TL_FAIL(error, TL_ERROR_ARGUMENT, "the path to save to is empty");
    if (status == TL_OK && !weights_only)
        status = read_companions(puller, error);
    if (status == TL_OK)
        status = open_parts(puller, folder, error);
    if (status == TL_OK)
        status = download_all(puller, error);
    for (size_t i = 0; status == TL_OK && i < puller->part_count; i++)
        status = tl_pulled_checkpoint_commit(&puller->parts[i], error);
    tl_carrier carrier = {absolute.text, .sync = true, .warner = puller->warner,
                          .model = puller->model};
    return status == TL_OK ? tl_carry_companions(&carrier, &puller->companions, error) : status;
}

tl_status tl_pull(const tl_model *model, const char *folder, const tl_pull_options *given,
                  tl_error *error) {
    if (!model || !folder)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_pull needs a model and a folder");
    if (tl_model_require_files(model, "a pull", error) != TL_OK)
        return TL_ERROR_UNSUPPORTED;
    if (!model->endpoint)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: a pull takes a URL, and this is a local model",
                       tl_show_string(model->path).text);
    for (size_t i = 0; i < tl_model_part_count(model); i++) {
        const tl_model *part = tl_model_part(model, i);
        if (!tl_model_is_verbatim(part) && (part->index.path || part->shard_count > 1))
            return TL_FAIL(
                error, TL_ERROR_UNSUPPORTED,
                "%s: a pull cannot replace several files of PyTorch's at once; `tensorlift "
                "convert` brings the model as safetensors",
                tl_show_string(part->path).text);
    }
    tl_pull_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_pull_options", error);
    if (status != TL_OK)
        return status;
    puller puller = {model, .warner = TL_WARNER_OF(&options)};
    tl_downloader_init(&puller.downloader, options.progress, options.progress_context);
    status = pull(&puller, folder, options.weights_only, error);
    for (size_t i = 0; i < puller.part_count; i++)
        tl_pulled_checkpoint_close(&puller.parts[i]);
    tl_companions_free(&puller.companions);
    free(puller.downloads);
    free(puller.parts);
    return status;
}
