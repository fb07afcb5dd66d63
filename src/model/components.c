#include "model/components.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/document.h"
#include "format/filename.h"
#include "source/file/file.h"
#include "source/url.h"

#define LARGEST_INDEX TL_MIB

typedef struct search {
    tl_resolver *resolver;
    bool is_pipeline;
    tl_file_list names; /* That the index has. */
    bool found_variant;
} search;

/* {"unet": ["diffusers", "UNet2DModel"]} for a pipeline, and [{"path": "2_Dense"}] for modules. */
static void note_name(void *context, const char *path, tl_text value) {
    search *search = context;
    if (value.data && (search->is_pipeline ? path[0] == '/' : strcmp(path, "/path") == 0))
        tl_file_list_add(&search->names, search->is_pipeline ? tl_text_of(path + 1) : value,
                         (tl_listed_file){.is_folder = true});
}

static tl_status read_names(search *search, tl_error *error) {
    tl_resolver *resolver = search->resolver;
    char *path = tl_concatenate(resolver->model->folder,
                                search->is_pipeline ? TL_PIPELINE_INDEX : TL_MODULE_INDEX, "");
    tl_file_head head = {0};
    char *text = NULL;
    tl_status status = path ? tl_lookup_open(tl_resolver_lookup(resolver), path, &head, error)
                            : tl_fail_memory(error);
    bool is_small = status == TL_OK && head.source->size <= LARGEST_INDEX;
    if (is_small)
        status = tl_file_head_read_all(&head, &text, error);
    if (status == TL_OK && !(is_small && tl_json_walk(text, head.source->size, note_name, search)))
        status =
            TL_FAIL(error, TL_ERROR_FORMAT, "%s: %s", tl_show_string(path).text,
                    is_small ? "this is not JSON in UTF-8" : "this file may have 1 MiB at most");
    tl_file_list_sort(&search->names);
    free(text);
    tl_source_free(head.source);
    free(path);
    return status == TL_OK && search->names.has_failed ? tl_fail_memory(error) : status;
}

typedef struct contents {
    bool has_weights; /* In any format. */
    bool has_shards;
    bool has_pytorch;
    bool has_variant;
} contents;

static contents classify(const tl_file_list *list, const char *variant) {
    contents found = {0};
    for (size_t i = 0; i < list->count; i++) {
        tl_filename name = tl_filename_parse(list->files[i].name);
        found.has_weights |= tl_is_weights_name(name.text);
        found.has_shards |= name.role != TL_FILE_OTHER;
        found.has_variant |= variant && tl_text_equal(name.variant, tl_text_of(variant));
    }
    for (size_t i = 0; tl_pytorch_name(i); i++)
        found.has_pytorch |= tl_file_list_find(list, tl_pytorch_name(i), false) != NULL;
    return found;
}

/* As in diffusers, a component that lacks the variant has its default weights read. */
static tl_status open_component(search *search, tl_resolver *own, tl_error *error) {
    tl_model *component = own->model;
    tl_status status = tl_lookup_list(tl_resolver_lookup(own), component->folder, TL_EFFORT_FULL,
                                      &own->listing, error);
    contents found = classify(&own->listing, search->resolver->variant);
    bool is_readable = found.has_shards || (found.has_pytorch && !own->options.safetensors_only);
    if (status == TL_OK && found.has_weights && !is_readable)
        tl_warn(
            search->resolver->warner,
            "%s: this component is left out, since its weights are in no format that is known here",
            tl_show_string(component->path).text);
    if (status != TL_OK || !is_readable)
        return status;
    search->found_variant |= found.has_variant;
    own->variant = found.has_variant ? search->resolver->variant : NULL;
    own->is_listed = component->endpoint != NULL;
    tl_error cause;
    status = own->is_listed ? tl_resolve_remote_folder(own, &cause)
                            : tl_resolve_folder(own, component->folder, &cause);
    return status == TL_OK ? TL_OK : tl_fail_as(error, &cause);
}

static tl_status add_component(search *search, const char *name, tl_error *error) {
    const tl_resolver *resolver = search->resolver;
    tl_model *model = resolver->model;
    tl_model *component =
        tl_model_create(model->endpoint ? &tl_url_source_ops : &tl_file_source_ops);
    if (!component)
        return tl_fail_memory(error);
    component->endpoint = tl_endpoint_retain(model->endpoint);
    component->name = tl_concatenate(name, "", "");
    component->path = tl_concatenate(model->folder, name, "/");
    tl_resolver own = {component, resolver->options, resolver->canceller,
                       .warner = resolver->warner};
    own.warner.context = &own.warnings;
    tl_status status = component->name && component->path
                           ? tl_resolver_set_folder(&own, model->folder, name, true, error)
                           : tl_fail_memory(error);
    if (status == TL_OK)
        status = open_component(search, &own, error);
    tl_build(&search->resolver->warnings, tl_built(&own.warnings));
    free(own.warnings.data);
    tl_file_list_free(&own.listing);
    if (status == TL_OK && component->shard_count > 0)
        model->components[model->component_count++] = component;
    else
        tl_model_close(component);
    return status;
}

static tl_status add_components(search *search, tl_error *error) {
    const tl_file_list *listing = &search->resolver->listing;
    tl_model *model = search->resolver->model;
    tl_status status = read_names(search, error);
    if (status == TL_OK &&
        !(model->components = tl_allocate(search->names.count, sizeof(tl_model *))))
        return tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < search->names.count; i++) {
        const char *name = search->names.files[i].name;
        if (tl_file_list_find(listing, name, true))
            status = add_component(search, name, error);
    }
    return status;
}

/* Weights beside model_index.json are the same pipeline as one file, for other programs. */
static tl_status become_pipeline(search *search, size_t warned, tl_error *error) {
    tl_resolver *resolver = search->resolver;
    tl_builder *warnings = &resolver->warnings;
    if (warned > 0 && !warnings->has_failed)
        memmove(warnings->data, warnings->data + warned, warnings->size -= warned);
    if (classify(&resolver->listing, NULL).has_shards)
        tl_warn(resolver->warner,
                "%s: the pipeline's components are read, and not the safetensors files beside them",
                tl_show_string(resolver->model->path).text);
    tl_model_clear(resolver->model);
    if (resolver->variant && !search->found_variant)
        return TL_FAIL(
            error, TL_ERROR_NOT_FOUND, "%s: no component has weights of the variant \"%s\"",
            tl_show_string(resolver->model->path).text, tl_show_string(resolver->variant).text);
    return TL_OK;
}

static bool has_folder(const tl_file_list *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        if (listing->files[i].is_folder)
            return true;
    }
    return false;
}

tl_status tl_resolve_components(tl_resolver *resolver, tl_status outcome, tl_error *error) {
    const tl_model *model = resolver->model;
    const tl_file_list *listing = &resolver->listing;
    bool is_listed = model->endpoint
                         ? resolver->is_listed
                         : tl_lookup_list(tl_resolver_lookup(resolver), model->folder,
                                          TL_EFFORT_FULL, &resolver->listing, NULL) == TL_OK;
    if (!is_listed || !has_folder(listing) || outcome == TL_ERROR_CANCELLED ||
        outcome == TL_ERROR_MEMORY)
        return outcome;
    search search = {resolver, .is_pipeline = tl_file_list_find(listing, TL_PIPELINE_INDEX, false)};
    if (!search.is_pipeline &&
        (outcome != TL_OK || !tl_file_list_find(listing, TL_MODULE_INDEX, false)))
        return outcome;
    size_t warned =
        model->endpoint && model->endpoint->hub_entry.is_offline ? 0 : resolver->warnings.size;
    tl_status status = add_components(&search, error);
    tl_file_list_free(&search.names);
    if (status != TL_OK)
        return status;
    return search.is_pipeline && model->component_count > 0
               ? become_pipeline(&search, warned, error)
               : outcome;
}
