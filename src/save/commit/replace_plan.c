#include "save/commit/replace_plan.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "model/folder.h"
#include "model/model.h"
#include "os/path.h"

static tl_status refuse(const tl_replace_plan *plan, const char *problem, const char *name,
                        tl_error *error) {
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s: %s \"%s\"; save to another folder",
                   tl_show_string(plan->folder).text, problem, tl_show_string(name).text);
}

/* A shard in a folder below may belong to another model too, and an index can name anything. */
static tl_status add_replaced(tl_replace_plan *plan, const char *name, tl_error *error) {
    name += strncmp(name, "./", 2) == 0 ? 2 : 0;
    if (strchr(name, '/') || tl_filename_parse(name).role == TL_FILE_OTHER)
        return TL_OK;
    return tl_listing_adopt(&plan->replaced, tl_concatenate(name, "", "")) ? TL_OK
                                                                           : tl_fail_memory(error);
}

static void set_stem(tl_replace_plan *plan, tl_text stem, tl_text variant) {
    snprintf(plan->index, sizeof plan->index, "%.*s%s%.*s" TL_INDEX_SUFFIX, (int)stem.size,
             stem.data, variant.size > 0 ? "." : "", (int)variant.size,
             variant.size > 0 ? variant.data : "");
}

static const char *source_stem(const tl_model *source) {
    return tl_library_stem_of(tl_model_head(source)->info.name);
}

static tl_status check_unindexed(const tl_replace_plan *plan, const char *shard, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < plan->files.count; i++) {
        const char *name = plan->files.names[i];
        tl_index_file file = {0};
        if (tl_filename_parse(name).role == TL_FILE_INDEX)
            status = tl_index_file_read(&file, plan->folder, name, error);
        if (tl_index_names(&file.index, shard))
            status = refuse(plan, "the files belong to the index of a variant,", name, error);
        tl_index_file_free(&file);
    }
    return status;
}

/* Any files whose tensors differ can be read as one model, but that is no ground to remove them. */
static tl_status replace_loose_files(tl_replace_plan *plan, tl_error *error) {
    const tl_model *source = plan->source;
    tl_filename first = tl_filename_parse(source->shards[0].info.name);
    tl_status status = check_unindexed(plan, first.text, error);
    for (size_t i = 0; status == TL_OK && i < source->shard_count; i++) {
        tl_filename name = tl_filename_parse(source->shards[i].info.name);
        status = tl_is_same_set(&name, &first)
                     ? add_replaced(plan, name.text, error)
                     : refuse(plan, "the files are not one numbered set, so this would merge away",
                              name.text, error);
    }
    if (first.stem.size > 0)
        set_stem(plan, first.stem, first.variant);
    if (plan->manifest->shard_count == 1 && source->shard_count == 1)
        snprintf(plan->single, sizeof plan->single, "%s", first.text);
    return status;
}

/* For a source that lies in the folder, whose checkpoint starts from the file `head`. */
static tl_status check_source(const tl_replace_plan *plan, const char *head, tl_error *error) {
    const tl_model *source = plan->source;
    if (strcmp(tl_path_name(tl_model_head(source)->path), head) != 0)
        return refuse(plan, "the input lies in this folder, but what would be replaced is", head,
                      error);
    size_t count = 0;
    const tl_tensor_info *omitted = tl_model_find_omitted(source, &count);
    return omitted ? refuse(plan, "this would lose a tensor that the index omits,",
                            omitted->name.data, error)
                   : TL_OK;
}

static bool lies_in(const char *folder, const tl_model *source) {
    return source && tl_model_is_local(source) &&
           (tl_is_same_file(source->path, folder) ||
            tl_is_same_file(tl_path_folder(source->shards[0].path).text, folder));
}

/* A folder that has an adapter may be about to get the model that it adapts, and the two can have
 * some names in common. */
static bool has_every_tensor_of(const char *folder, const char *name, const tl_manifest *manifest) {
    if (!manifest->items)
        return true;
    tl_model *old = NULL;
    size_t shared = 0;
    tl_model_open_files(NULL, folder, &name, 1, &old, NULL);
    for (size_t i = 0; old && i < manifest->count; i++)
        shared += tl_model_find(old, manifest->items[i]->info.name) != NULL;
    bool has_all = shared > 0 && shared == old->tensor_count;
    tl_model_close(old);
    return has_all;
}

static const char *find_library_stem(const tl_listing *files, const char *folder,
                                     const tl_manifest *manifest) {
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        const char *stem = name.role == TL_FILE_SHARD ? tl_library_stem(name.stem) : NULL;
        if (stem && has_every_tensor_of(folder, name.text, manifest))
            return stem;
    }
    return NULL;
}

static bool has_numbered_shards(const tl_listing *files, const char *stem) {
    for (size_t i = 0; i < files->count; i++) {
        tl_filename name = tl_filename_parse(files->names[i]);
        if (name.digits.size > 0 && name.variant.size == 0 &&
            tl_text_equal(name.stem, tl_text_of(stem)))
            return true;
    }
    return false;
}

/* For a folder that has no checkpoint under the usual names. The new one gets the name that
 * diffusers or PEFT looks for, if the old one or the source has that. */
static tl_status use_library_name(tl_replace_plan *plan, tl_error *error) {
    const tl_model *source = plan->source;
    const tl_manifest *manifest = plan->manifest;
    const char *wanted = source ? source_stem(source) : NULL;
    const char *stem = wanted ? wanted : find_library_stem(&plan->files, plan->folder, manifest);
    if (!stem)
        return TL_OK;
    char single[TL_NAME_SIZE];
    snprintf(single, sizeof single, "%s" TL_SUFFIX, stem);
    bool is_taken = tl_listing_find(&plan->files, single);
    /* A source in the folder, such as a variant, is a different model from the file beside it. */
    if (is_taken && (lies_in(plan->folder, source)
                         ? strcmp(tl_path_name(source->shards->path), single) != 0
                         : !wanted && !has_every_tensor_of(plan->folder, single, manifest)))
        return TL_OK;
    set_stem(plan, tl_text_of(stem), (tl_text){0});
    /* Only an index tells a reader to leave numbered shards alone. */
    if (manifest->shard_count == 1 && !has_numbered_shards(&plan->files, stem))
        memcpy(plan->single, single, sizeof single);
    return is_taken ? add_replaced(plan, single, error) : TL_OK;
}

/* An adapter that was saved in shards becomes one file again, since no index of one is read. */
static void unshard_adapter(tl_replace_plan *plan) {
    tl_filename index = tl_filename_parse(plan->index);
    const char *stem = index.variant.size == 0 ? tl_library_stem(index.stem) : NULL;
    if (!tl_is_adapter_stem(stem))
        return;
    snprintf(plan->single, sizeof plan->single, "%s" TL_SUFFIX, stem);
    if (tl_listing_find(&plan->files, plan->single))
        plan->single[0] = '\0';
}

/* Finds the checkpoint that readers see. That of a variant is another one, and stays unless it is
 * the one to be replaced. */
static tl_status find_checkpoint(tl_replace_plan *plan, tl_text variant, tl_error *error) {
    tl_status status = tl_folder_scan(plan->folder, &plan->files, error);
    if (variant.size > 0)
        tl_folder_keep_variant(&plan->files, variant);
    const char *index = tl_folder_index(&plan->files);
    plan->has_single = tl_listing_find(&plan->files, TL_SINGLE_NAME);
    if (status != TL_OK || !index || (variant.size == 0 && !tl_has_suffix(index, TL_INDEX_SUFFIX)))
        return status;
    status = tl_index_file_read(&plan->old, plan->folder, index, error);
    const tl_index *old = &plan->old.index;
    plan->has_single &= !tl_index_has_single_as_shard(old);
    plan->is_indexed = !plan->has_single;
    if (plan->is_indexed)
        snprintf(plan->index, sizeof plan->index, "%s", index);
    /* An index of nothing but the single file would be wrong about the new one. */
    if (status == TL_OK && (plan->is_indexed || tl_index_names(old, TL_SINGLE_NAME)))
        status = add_replaced(plan, index, error);
    for (size_t i = 0; status == TL_OK && plan->is_indexed && i < old->file_count; i++)
        status = add_replaced(plan, old->files[i], error);
    return status;
}

/* A new index needs its name to be free, or to be that of one that leads nowhere. */
static tl_status check_other_indexes(const tl_replace_plan *plan, tl_error *error) {
    for (size_t i = 0; i < plan->files.count; i++) {
        const char *name = plan->files.names[i];
        bool gives_way = strcmp(name, TL_MISTRAL_STEM TL_INDEX_SUFFIX) == 0 &&
                         strcmp(plan->index, TL_USUAL_INDEX) == 0;
        if (tl_has_suffix(name, TL_INDEX_SUFFIX) && strcmp(name, plan->index) != 0 && !gives_way)
            return refuse(plan, "a second index would make the folder ambiguous, beside", name,
                          error);
    }
    const tl_index *old = &plan->old.index;
    bool is_taken = tl_listing_find(&plan->files, plan->index);
    for (size_t i = 0; is_taken && i < old->file_count; i++) {
        tl_identity found;
        if (strcmp(old->files[i], TL_SINGLE_NAME) != 0 &&
            tl_identify(tl_path_join(plan->folder, old->files[i]).text, &found) != -ENOENT)
            return refuse(plan,
                          "a second checkpoint lies behind " TL_SINGLE_NAME ", with the index",
                          plan->index, error);
    }
    return TL_OK;
}

/* Pulled files have names of their own. */
static tl_status choose_stem(tl_replace_plan *plan, bool is_pulled, tl_error *error) {
    const tl_model *source = plan->source;
    const char *head = plan->has_single ? TL_SINGLE_NAME : plan->index;
    if (plan->has_single || plan->is_indexed)
        return lies_in(plan->folder, source) ? check_source(plan, head, error) : TL_OK;
    if (lies_in(plan->folder, source) && tl_is_same_file(source->path, plan->folder) &&
        !tl_model_is_pytorch(source))
        return replace_loose_files(plan, error);
    return is_pulled ? TL_OK : use_library_name(plan, error);
}

tl_status tl_replace_plan_create(tl_replace_plan *plan, const char *folder,
                                 tl_replacement replacement, tl_error *error) {
    *plan = (tl_replace_plan){folder, replacement.manifest, .source = replacement.source};
    const char *index_name = replacement.pulled ? replacement.pulled->index_name : NULL;
    bool may_be_single = plan->manifest->shard_count == 1 && !index_name;
    snprintf(plan->index, sizeof plan->index, "%s", index_name ? index_name : TL_USUAL_INDEX);
    tl_status status = find_checkpoint(
        plan, replacement.pulled ? replacement.pulled->variant : (tl_text){0}, error);
    const tl_listing *copies = replacement.pulled ? &replacement.pulled->copies : NULL;
    for (size_t i = 0; status == TL_OK && copies && i < copies->count; i++) {
        if (!plan->is_indexed || !tl_index_names(&plan->old.index, copies->names[i]))
            status = add_replaced(plan, copies->names[i], error);
    }
    if (status == TL_OK)
        status = choose_stem(plan, replacement.pulled != NULL, error);
    if (plan->is_indexed && may_be_single)
        unshard_adapter(plan);
    if (status != TL_OK || plan->single[0])
        return status;
    /* Where model.safetensors is one shard of several, replacing it would not be one step. */
    if (may_be_single && strcmp(plan->index, TL_USUAL_INDEX) == 0 &&
        !(plan->is_indexed && tl_listing_find(&plan->files, TL_SINGLE_NAME)))
        snprintf(plan->single, sizeof plan->single, TL_SINGLE_NAME);
    return plan->single[0] || plan->is_indexed ? TL_OK : check_other_indexes(plan, error);
}

void tl_replace_plan_free(tl_replace_plan *plan) {
    tl_listing_free(&plan->replaced);
    tl_index_file_free(&plan->old);
    tl_listing_free(&plan->files);
}

/* Only model.safetensors or an index keeps a reader of the folder from merging these in. */
static void warn_of_loose_files(const tl_replace_plan *plan, tl_warner warner) {
    tl_filename own = tl_filename_parse(plan->single);
    tl_listing others = {0};
    for (size_t i = 0; i < plan->files.count; i++) {
        tl_filename name = tl_filename_parse(plan->files.names[i]);
        if (name.role == TL_FILE_SHARD && !tl_text_equal(name.stem, own.stem))
            tl_listing_adopt(&others, tl_concatenate(name.text, "", ""));
    }
    if (others.count > 0)
        tl_warn_of_files(warner, plan->folder, plan->single,
                         " is saved; load it by that name, since the folder also has", &others);
    tl_listing_free(&others);
}

/* Readers that ask for a variant, for Mistral's name or for numbered shards still find these. */
static void warn_of_older_copies(const tl_replace_plan *plan, const char *head, tl_warner warner) {
    tl_filename own = tl_filename_parse(head);
    tl_listing older = {0};
    for (size_t i = 0; i < plan->files.count; i++) {
        tl_filename name = tl_filename_parse(plan->files.names[i]);
        bool is_replaced = strcmp(name.text, head) == 0;
        for (size_t k = 0; !is_replaced && k < plan->replaced.count; k++)
            is_replaced = strcmp(name.text, plan->replaced.names[k]) == 0;
        bool is_copy = tl_is_copy_variant(name.variant) ||
                       (name.variant.size == 0 && name.digits.size > 0 &&
                        tl_text_equal(name.stem, own.stem)) ||
                       tl_text_equal(name.stem, TL_LITERAL(TL_MISTRAL_STEM));
        if (name.role == TL_FILE_SHARD && is_copy && !is_replaced)
            tl_listing_adopt(&older, tl_concatenate(name.text, "", ""));
    }
    if (older.count > 0)
        tl_warn_of_files(warner, plan->folder, head,
                         " is saved, and other programs may still load the older weights in",
                         &older);
    tl_listing_free(&older);
}

void tl_replace_plan_warn_of_omitted(const tl_replace_plan *plan, tl_warner warner) {
    tl_model *old = NULL;
    if (!warner.callback || !plan->is_indexed ||
        tl_model_open_stored(
            tl_path_join(plan->folder, plan->index).text,
            &(tl_model_options){sizeof(tl_model_options), .safetensors_only = true}, &old,
            NULL) != TL_OK)
        return;
    size_t count = 0;
    const tl_tensor_info *first = tl_model_find_omitted(old, &count);
    if (first)
        tl_warn(warner,
                "%s: the shards that this replaces have %zu tensor%s that their index omits, and "
                "that a load of the folder left out, such as \"%s\"",
                tl_show_string(plan->folder).text, count, count == 1 ? "" : "s",
                tl_show(first->name).text);
    tl_model_close(old);
}

static bool has_only_adapter_config(const tl_replace_plan *plan) {
    return plan->files.count == 0 &&
           tl_identify(tl_path_join(plan->folder, "adapter_config.json").text, &(tl_identity){0}) ==
               0;
}

void tl_replace_plan_warn(const tl_replace_plan *plan, tl_warner warner) {
    if (!warner.callback)
        return;
    const char *head = plan->single[0] ? plan->single : plan->index;
    const char *stem = tl_library_stem(tl_filename_parse(head).stem);
    const char *wanted = plan->source ? source_stem(plan->source) : NULL;
    if (tl_is_adapter_stem(stem) && !plan->single[0])
        tl_warn(warner,
                "%s: the adapter is saved in shards, and PEFT reads only one file; allow larger "
                "shards",
                tl_show_string(plan->folder).text);
    if (wanted && !stem && (plan->has_single || plan->is_indexed))
        tl_warn(warner,
                "%s: this replaces the folder's checkpoint %s, though the input's library looks "
                "for %s" TL_SUFFIX,
                tl_show_string(plan->folder).text, tl_show_string(head).text, wanted);
    if (!stem && has_only_adapter_config(plan))
        tl_warn(warner,
                "%s: the checkpoint is saved as %s, but PEFT looks for " TL_PEFT_STEM TL_SUFFIX
                " beside adapter_config.json; give that name for an adapter",
                tl_show_string(plan->folder).text, tl_show_string(head).text);
    warn_of_older_copies(plan, head, warner);
    if (stem && plan->single[0])
        warn_of_loose_files(plan, warner);
    for (size_t i = 0; !stem && i < plan->files.count; i++) {
        tl_filename name = tl_filename_parse(plan->files.names[i]);
        if (tl_library_stem(name.stem) && name.variant.size == 0 && name.digits.size == 0)
            tl_warn(warner,
                    "%s: the checkpoint is saved as %s, and %s stays as it was, which is what "
                    "diffusers or PEFT will load",
                    tl_show_string(plan->folder).text, tl_show_string(head).text,
                    tl_show_string(name.text).text);
    }
}
