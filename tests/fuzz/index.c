/* An index that is accepted must lead each name to one file inside the folder. */
#include "format/safetensors/index.h"
#include "fuzz.h"

static void require_inside(const char *path) {
    require(*path != '\0' && *path != '/');
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        require(!tl_text_equal((tl_text){part, length}, TL_LITERAL("..")));
        part += length;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = padded_copy(data, size);
    tl_index index;
    tl_error error;
    if (tl_index_parse(text, size, &index, &error) != TL_OK) {
        require_printable(&error);
    } else {
        for (size_t i = 0; i < index.entry_count; i++) {
            const tl_index_entry *entry = &index.entries[i];
            require(tl_names_find(&index.names, entry->name) == i);
            require(tl_text_equal(entry->path, tl_text_of(index.files[entry->file])));
            require_inside(entry->path.data);
        }
        for (size_t i = 1; i < index.file_count; i++)
            require(strcmp(index.files[i - 1], index.files[i]) < 0);
    }
    tl_index_free(&index);
    free(text);
    return 0;
}
