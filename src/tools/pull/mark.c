#include "tools/pull/mark.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "save/sink/target.h"

#define ATTRIBUTE "user.tensorlift.copy"
#define MARKS_FOLDER ".tensorlift-copies"

typedef struct mark_text {
    char text[128];
} mark_text;

static mark_text spell(const tl_identity *file, const char *id) {
    mark_text mark;
    snprintf(mark.text, sizeof mark.text, "%" PRIu64 " %" PRIu64 " %s", file->size, file->modified,
             id);
    return mark;
}

static tl_path marks_folder(const char *path) {
    return tl_path_join(tl_path_folder(path).text, MARKS_FOLDER);
}

tl_mark tl_read_mark(const char *path) {
    tl_mark mark = {""};
    mark_text stored = {""};
    tl_identity file;
    if (tl_identify(path, &file) < 0)
        return mark;
    if (tl_sys_get_attribute(path, ATTRIBUTE, stored.text, sizeof stored.text - 1) < 0)
        tl_read_setting(tl_path_join(marks_folder(path).text, tl_path_name(path)).text, stored.text,
                        sizeof stored.text);
    tl_text id = tl_text_of(stored.text);
    if (tl_take_word(&id, spell(&file, "").text))
        tl_copy_text(mark.id, sizeof mark.id, id);
    return mark;
}

void tl_write_mark(const char *path, const char *id, const tl_identity *written) {
    mark_text mark = spell(written, id);
    if (tl_sys_set_attribute(path, ATTRIBUTE, mark.text, strlen(mark.text)) == 0)
        return;
    tl_path folder = marks_folder(path);
    tl_sys_make_folder(folder.text, 0777);
    tl_replace_file(tl_path_join(folder.text, tl_path_name(path)).text, TL_TARGET_NAME, false,
                    mark.text, strlen(mark.text), NULL);
}
