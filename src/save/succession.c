#include "save/succession.h"

#include <stdio.h>

#include "base/error.h"
#include "base/path.h"
#include "load/model.h"

static bool is_same_folder(const char *a, const char *b) {
    tl_identity first;
    tl_identity second;
    return tl_identify(tl_path_join(a, ".").text, &first) == 0 &&
           tl_identify(tl_path_join(b, ".").text, &second) == 0 && first.device == second.device &&
           first.inode == second.inode;
}

static tl_status refuse(const char *folder, const char *problem, const char *name,
                        tl_error *error) {
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s: %s \"%s\"; save to another folder",
                   tl_show_string(folder).text, problem, tl_show_string(name).text);
}

/* Any files whose tensors differ can be read as one model, but that is no ground to remove them. */
static tl_status adopt_loose(tl_succession *succession, const char *folder, const tl_model *source,
                             tl_error *error) {
    if (succession->survey.variants.count > 0)
        return refuse(folder, "the files may belong to the index",
                      succession->survey.variants.names[0], error);
    const char *first = source->shards[0].info.name;
    size_t stem = tl_stem_length(first);
    for (size_t i = 1; i < source->shard_count; i++) {
        const char *name = source->shards[i].info.name;
        if (tl_stem_length(name) != stem || strncmp(name, first, stem) != 0)
            return refuse(folder, "the files are not one numbered set, so this would merge away",
                          name, error);
    }
    succession->loose = source;
    if (stem > 0)
        snprintf(succession->index, sizeof succession->index, "%.*s" TL_INDEX_SUFFIX, (int)stem,
                 first);
    return TL_OK;
}

static tl_status check_complete(const char *folder, const tl_model *source, tl_error *error) {
    for (size_t i = 0; i < source->shard_count; i++) {
        const tl_header *header = source->shards[i].header;
        for (size_t k = 0; k < header->tensor_count; k++) {
            if (!tl_model_find(source, header->tensors[k].name))
                return refuse(folder, "this would lose a tensor that the index omits,",
                              header->tensors[k].name.data, error);
        }
    }
    return TL_OK;
}

static tl_status consider_source(tl_succession *succession, const char *folder,
                                 const tl_model *source, tl_error *error) {
    const char *head = succession->survey.has_single ? TL_SINGLE_NAME
                       : succession->is_indexed      ? succession->index
                                                     : NULL;
    if (is_same_folder(source->path, folder))
        return head ? check_complete(folder, source, error)
                    : adopt_loose(succession, folder, source, error);
    if (!head || !is_same_folder(tl_path_folder(source->shards[0].path).text, folder))
        return TL_OK;
    if (strcmp(tl_path_name(source->path), head) != 0)
        return refuse(folder, "the input lies in this folder, but what would be replaced is", head,
                      error);
    return check_complete(folder, source, error);
}

/* An index that cannot be understood is replaced all the same, and its shards are left. */
static tl_status read_index(tl_named *named, const char *folder, const char *name,
                            tl_error *error) {
    tl_error cause;
    tl_status status = tl_named_read(named, folder, name, &cause);
    return status == TL_OK || status == TL_ERROR_FORMAT || status == TL_ERROR_NOT_FOUND
               ? TL_OK
               : tl_fail_as(error, &cause);
}

/* A new index needs its name to be free, or to be that of one that leads nowhere. */
static tl_status check_other_indexes(const tl_succession *succession, const char *folder,
                                     tl_error *error) {
    const tl_listing *indexes = &succession->survey.indexes;
    for (size_t i = 0; i < indexes->count; i++) {
        if (strcmp(indexes->names[i], succession->index) != 0)
            return refuse(folder, "a second index would make the folder ambiguous, beside",
                          indexes->names[i], error);
    }
    const tl_index *old = &succession->old.index;
    for (size_t i = 0; !succession->is_indexed && i < old->file_count; i++) {
        tl_identity found;
        if (strcmp(old->files[i], TL_SINGLE_NAME) != 0 &&
            tl_identify(tl_path_join(folder, old->files[i]).text, &found) != -ENOENT)
            return refuse(folder,
                          "a second checkpoint lies behind " TL_SINGLE_NAME ", with the index",
                          succession->index, error);
    }
    return TL_OK;
}

/* A checkpoint keeps the name that it has, such as diffusers' "diffusion_pytorch_model". */
tl_status tl_succession_plan(tl_succession *succession, const char *folder, size_t part_count,
                             const char *index_name, const tl_model *source, tl_error *error) {
    *succession = (tl_succession){.index = TL_USUAL_INDEX};
    tl_status status = tl_survey_take(&succession->survey, folder, error);
    const tl_survey *survey = &succession->survey;
    succession->is_indexed = !survey->has_single && survey->indexes.count == 1;
    if (succession->is_indexed || index_name)
        snprintf(succession->index, sizeof succession->index, "%s",
                 succession->is_indexed ? survey->indexes.names[0] : index_name);
    if (status == TL_OK && source)
        status = consider_source(succession, folder, source, error);
    if (status == TL_OK)
        status = read_index(&succession->old, folder, succession->index, error);
    if (status != TL_OK)
        return status;
    if (part_count == 1 && succession->loose && succession->loose->shard_count == 1)
        succession->single = succession->loose->shards[0].info.name;
    else if (part_count == 1 && !index_name && strcmp(succession->index, TL_USUAL_INDEX) == 0)
        succession->single = TL_SINGLE_NAME;
    return succession->single ? TL_OK : check_other_indexes(succession, folder, error);
}

void tl_succession_free(tl_succession *succession) {
    tl_named_free(&succession->old);
    tl_survey_free(&succession->survey);
}

static tl_status check_named(const char *path, const tl_listing *indexes, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < indexes->count; i++) {
        tl_named named;
        status = read_index(&named, tl_path_folder(path).text, indexes->names[i], error);
        if (named.index.file_count > 1 && tl_named_has(&named, tl_path_name(path)))
            status = TL_FAIL(error, TL_ERROR_FORMAT,
                             "%s: this is one shard of %s, which would be left mixed or broken; "
                             "give the folder or another file as the output",
                             tl_show_string(path).text, tl_show_string(indexes->names[i]).text);
        tl_named_free(&named);
    }
    return status;
}

tl_status tl_succession_check_file(const char *path, const tl_model *source, size_t count,
                                   tl_error *error) {
    tl_path absolute;
    tl_identity found;
    tl_status status = tl_path_absolute(path, &absolute, error);
    if (status != TL_OK || tl_identify(absolute.text, &found) == -ENOENT)
        return status;
    const char *first = source->shards[0].path;
    tl_path folder = tl_path_folder(absolute.text);
    if (source->shard_count == 1 && count == source->shards[0].header->tensor_count &&
        strcmp(tl_path_name(first), tl_path_name(absolute.text)) == 0 &&
        is_same_folder(tl_path_folder(first).text, folder.text))
        return TL_OK;
    tl_survey survey;
    status = tl_survey_take(&survey, folder.text, error);
    if (status == TL_OK)
        status = check_named(absolute.text, &survey.indexes, error);
    if (status == TL_OK)
        status = check_named(absolute.text, &survey.variants, error);
    tl_survey_free(&survey);
    return status;
}
