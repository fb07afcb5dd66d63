#include "tools/sidecar.h"

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "format/filename.h"
#include "os/writing.h"
#include "save/sink/target.h"

enum {
    MOST_BACKUPS = 1000
};

/* NAME.SafeTensors yields to NAME.safetensors, where a folder has both. */
static tl_status check_letter_case(const char *path, tl_error *error) {
    tl_path lower = tl_path_join("", path);
    memcpy(lower.text + strlen(lower.text) - strlen(TL_SUFFIX), TL_SUFFIX, sizeof TL_SUFFIX);
    tl_identity ours;
    tl_identity theirs;
    if (strcmp(path, lower.text) == 0 || tl_identify(lower.text, &theirs) < 0 ||
        tl_identify(path, &ours) < 0 || ours.inode == theirs.inode)
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_FORMAT, "%s: its JSON file would be that of %s too",
                   tl_show_string(path).text, tl_show_string(lower.text).text);
}

static bool has_other_text(const char *path, const char *text, size_t size) {
    return tl_sys_access(path, F_OK) != -ENOENT && !tl_file_has_bytes(path, text, size);
}

/* Other tools keep their users' notes under this name, and nothing tells their files from ours. */
static tl_status keep_old(tl_sidecar *sidecar, tl_error *error) {
    int result = -EEXIST;
    for (int number = 1; result == -EEXIST && number <= MOST_BACKUPS; number++) {
        char suffix[16] = ".bak";
        if (number > 1)
            snprintf(suffix, sizeof suffix, ".%d.bak", number);
        free(sidecar->kept);
        sidecar->kept = tl_concatenate(sidecar->path, suffix, "");
        result = sidecar->kept ? tl_move_exclusively(sidecar->path, sidecar->kept) : -ENOMEM;
    }
    return result == 0 ? TL_OK : tl_fail_system(error, -result, sidecar->path, "keep a copy");
}

static tl_status replace(tl_sidecar *sidecar, const char *text, size_t size, tl_error *error) {
    tl_target target;
    tl_status status = tl_target_open(&target, sidecar->path, TL_TARGET_NAME,
                                      &(tl_save_options){.no_durable = true}, 0, error);
    if (status == TL_OK)
        status = tl_target_write(&target, 0, text, size, error);
    if (status == TL_OK && has_other_text(sidecar->path, text, size))
        status = keep_old(sidecar, error);
    if (status == TL_OK)
        status = tl_target_replace(&target, 0, tl_path_name(target.path.text), error);
    tl_target_close(&target);
    return status;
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
        status = check_letter_case(path, error);
    }
    char *json = NULL;
    if (status == TL_OK)
        status = tl_value_json(metadata, 2, &json, error);
    if (status == TL_OK) {
        size_t size = strlen(json);
        json[size] = '\n';
        status = replace(sidecar, json, size + 1, error);
    }
    free(json);
    return status;
}
