#include "save/survey.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/path.h"
#include "load/shard.h"

static void keep_variants(tl_listing *listing) {
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        char *name = listing->names[i];
        if (strstr(name, TL_SUFFIX ".index.") && !tl_has_suffix(name, TL_INDEX_SUFFIX))
            listing->names[kept++] = name;
        else
            free(name);
    }
    listing->count = kept;
}

tl_status tl_survey_take(tl_survey *survey, const char *folder, tl_error *error) {
    *survey = (tl_survey){0};
    tl_identity single;
    int result = tl_identify(tl_path_join(folder, TL_SINGLE_NAME).text, &single);
    if (result < 0 && result != -ENOENT)
        return tl_fail_system(error, -result, folder, "examine the folder");
    survey->has_single = result == 0;
    tl_status status = tl_folder_list(folder, TL_INDEX_SUFFIX, &survey->indexes, error);
    if (status == TL_OK)
        status = tl_folder_list(folder, ".json", &survey->variants, error);
    keep_variants(&survey->variants);
    return status;
}

void tl_survey_free(tl_survey *survey) {
    tl_listing_free(&survey->indexes);
    tl_listing_free(&survey->variants);
}

tl_status tl_named_read(tl_named *named, const char *folder, const char *index_name,
                        tl_error *error) {
    *named = (tl_named){0};
    tl_path path = tl_path_join(folder, index_name);
    tl_opening opening;
    tl_status status = tl_opening_read(&opening, path.text, error);
    if (status != TL_OK)
        return status;
    status = tl_opening_read_index(&opening, &named->index, &named->text, error);
    tl_file_close(&opening.file);
    if (status != TL_OK)
        tl_named_free(named);
    return status;
}

static bool lists(const tl_index *index, const char *file) {
    return index->file_count > 0 && bsearch(&file, index->files, index->file_count,
                                            sizeof *index->files, tl_compare_strings);
}

bool tl_named_has(const tl_named *named, const char *file) {
    return lists(&named->index, file) || lists(&named->index, tl_path_join(".", file).text);
}

void tl_named_free(tl_named *named) {
    tl_index_free(&named->index);
    free(named->text);
    named->text = NULL;
}
