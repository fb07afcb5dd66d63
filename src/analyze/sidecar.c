#include "analyze/sidecar.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "load/folder.h"
#include "sink/target.h"

/* NAME.SafeTensors yields to NAME.safetensors, where a folder has both. */
static tl_status check_twin(const char *path, tl_error *error) {
    tl_path twin = tl_path_join("", path);
    memcpy(twin.text + strlen(twin.text) - strlen(TL_SUFFIX), TL_SUFFIX, sizeof TL_SUFFIX);
    tl_identity ours;
    tl_identity theirs;
    if (strcmp(path, twin.text) == 0 || tl_identify(twin.text, &theirs) < 0 ||
        tl_identify(path, &ours) < 0 || ours.inode == theirs.inode)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s: its JSON file would be that of %s too",
                   tl_show_string(path).text, tl_show_string(twin.text).text);
}

static bool has_other_text(const char *path, const char *text, size_t size) {
    tl_file file;
    char *old = NULL;
    tl_status status = tl_file_open(&file, path, 0, NULL, NULL);
    bool is_same = status == TL_OK && file.identity.size == size && (old = tl_allocate(size, 1)) &&
                   tl_file_read(&file, old, size, 0, NULL) == TL_OK && memcmp(old, text, size) == 0;
    free(old);
    tl_file_close(&file);
    return status != TL_ERROR_NOT_FOUND && !is_same;
}

tl_status tl_sidecar_write(tl_sidecar *sidecar, const char *path, const tl_value *metadata,
                           tl_error *error) {
    static const char suffix[] = ".metadata.json";
    sidecar->path = tl_concatenate(path, suffix, "");
    if (!sidecar->path)
        return tl_fail_memory(error);
    tl_status status = TL_OK;
    if (tl_has_suffix(path, TL_SUFFIX)) {
        memcpy(sidecar->path + strlen(path) - strlen(TL_SUFFIX), suffix, sizeof suffix);
        status = check_twin(path, error);
    }
    char *json = NULL;
    if (status == TL_OK)
        status = tl_value_json(metadata, 2, &json, error);
    if (status == TL_OK) {
        size_t size = strlen(json);
        json[size] = '\n';
        sidecar->replaced = has_other_text(sidecar->path, json, size + 1);
        status = tl_replace_file(sidecar->path, TL_AT_NAME, false, json, size + 1, error);
    }
    free(json);
    return status;
}
