#include "format/config.h"

#include "base/heap.h"
#include "format/document.h"
#include "format/json.h"

static const struct {
    tl_dtype dtype;
    const char *name;
} floats[] = {{TL_DTYPE_F64, "float64"},
              {TL_DTYPE_F32, "float32"},
              {TL_DTYPE_F16, "float16"},
              {TL_DTYPE_BF16, "bfloat16"}};

typedef struct editor {
    tl_builder *builder;
    tl_text original;
    const char *copy; /* Which is walked. */
    size_t done;
    const char *name;
} editor;

static bool is_float_name(tl_text text) {
    for (size_t i = 0; i < TL_COUNT_OF(floats); i++) {
        if (tl_text_equal(text, tl_text_of(floats[i].name)))
            return true;
    }
    return false;
}

static void edit(void *context, const char *path, tl_text value) {
    editor *editor = context;
    if ((!tl_has_suffix(path, "/dtype") && !tl_has_suffix(path, "/torch_dtype")) ||
        strstr(path, "quantization") || !is_float_name(value))
        return;
    size_t at = (size_t)(value.data - editor->copy);
    if (memcmp(editor->original.data + at, value.data, value.size) != 0) /* It has escapes. */
        return;
    tl_build(editor->builder, (tl_text){editor->original.data + editor->done, at - editor->done});
    tl_build_string(editor->builder, editor->name);
    editor->done = at + value.size;
}

bool tl_build_config(tl_builder *builder, tl_text config, tl_dtype dtype) {
    char *copy = tl_allocate(config.size + TL_JSON_PADDING, 1);
    editor editor = {builder, config, .copy = copy};
    for (size_t i = 0; i < TL_COUNT_OF(floats); i++)
        editor.name = floats[i].dtype == dtype ? floats[i].name : editor.name;
    size_t start = builder->size;
    builder->has_failed |= !copy;
    bool is_json = copy && (!editor.name || tl_json_walk(memcpy(copy, config.data, config.size),
                                                         config.size, edit, &editor));
    if (!is_json) {
        builder->size = start;
        editor.done = 0;
    }
    tl_build(builder, (tl_text){config.data + editor.done, config.size - editor.done});
    free(copy);
    return is_json;
}
