#include "checkpoint.h"

#include <dirent.h>
#include <fcntl.h>

static const char *const names[CHECKPOINT_TENSORS] = {"f", "b", "e", "a", "d", "c"};

/* A run of 251 bytes repeats, so that no block of a file equals its neighbour. */
static void fill(unsigned char *bytes, size_t size, tl_text name, int version) {
    for (size_t i = 0; i < size && i < 251; i++)
        bytes[i] = (unsigned char)(byte_of(name, i) ^ version);
    for (size_t done = 251; done < size; done *= 2)
        memcpy(bytes + done, bytes, tl_min(done, size - done));
}

checkpoint *make_checkpoint(int version, size_t size) {
    checkpoint *made = malloc(sizeof *made + CHECKPOINT_TENSORS * (size + 32));
    assert_non_null(made);
    made->bytes = 0;
    for (size_t i = 0; i < CHECKPOINT_TENSORS; i++) {
        unsigned char *data = made->memory + made->bytes;
        made->shapes[i] = size + 3 * i + 1;
        made->inputs[i] = (tl_input){sizeof(tl_input), tl_text_of(names[i]), TL_DTYPE_U8, 1,
                                     &made->shapes[i], .data = data};
        fill(data, made->shapes[i], made->inputs[i].name, version);
        made->bytes += made->shapes[i];
    }
    return made;
}

tl_status save_checkpoint(const char *path, int version, size_t size,
                          const tl_save_options *options) {
    checkpoint *made = make_checkpoint(version, size);
    tl_status status = tl_save(path, made->inputs, CHECKPOINT_TENSORS, options, &error);
    free(made);
    return status;
}

int version_at(const char *path) {
    tl_model *model = NULL;
    tl_error cause;
    tl_status status = tl_model_open(path, NULL, &model, &cause);
    tl_model_close(model);
    if (status == TL_ERROR_NOT_FOUND && !strstr(cause.message, "shard"))
        return NO_CHECKPOINT;
    tl_tensors *tensors = load(
        path, &(tl_load_options){sizeof(tl_load_options), .cache = TL_CACHE_KEEP, .verify = true});
    assert_int_equal(tl_tensors_count(tensors), CHECKPOINT_TENSORS);
    const tl_tensor *first = tl_tensors_find(tensors, tl_text_of(names[0]));
    int version = *(unsigned char *)tl_tensor_data(first) ^ byte_of(tl_text_of(names[0]), 0);
    checkpoint *expected = make_checkpoint(version, tl_tensor_describe(first)->size - 1);
    for (size_t i = 0; i < CHECKPOINT_TENSORS; i++) {
        const tl_tensor *tensor = tl_tensors_find(tensors, tl_text_of(names[i]));
        assert_int_equal(tl_tensor_describe(tensor)->size, expected->shapes[i]);
        assert_true(!memcmp(tl_tensor_data(tensor), expected->inputs[i].data, expected->shapes[i]));
    }
    free(expected);
    tl_tensors_free(tensors);
    return version;
}

const char *list_folder(const char *path) {
    static char text[4096];
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, alphasort);
    text[0] = '\0';
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        size_t used = strlen(text);
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            snprintf(text + used, sizeof text - used, "%s%s", used ? " " : "", name);
        free(entries[i]);
    }
    free(entries);
    return text;
}

char *read_file(const char *path, size_t *size) {
    int file = open(path, O_RDONLY);
    assert_true(file >= 0);
    *size = (size_t)lseek(file, 0, SEEK_END);
    char *bytes = calloc(*size + 1, 1);
    assert_int_equal(pread(file, bytes, *size, 0), *size);
    close(file);
    return bytes;
}

void assert_same_files(const char *a, const char *b) {
    size_t sizes[2];
    char *bytes[2] = {read_file(a, &sizes[0]), read_file(b, &sizes[1])};
    assert_int_equal(sizes[0], sizes[1]);
    assert_true(memcmp(bytes[0], bytes[1], sizes[0]) == 0);
    free(bytes[0]);
    free(bytes[1]);
}

void flip_bit(const char *path, uint64_t offset) {
    int file = open(path, O_RDWR);
    unsigned char byte = 0;
    assert_int_equal(pread(file, &byte, 1, (off_t)offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(file, &byte, 1, (off_t)offset), 1);
    close(file);
}

static int write_at(void *context, uint64_t offset, const void *bytes, size_t size) {
    tape *tape = context;
    if (tape->failure)
        return tape->failure;
    if (offset + size > tape->used) {
        unsigned char *grown = realloc(tape->bytes, offset + size);
        if (!grown)
            return ENOMEM;
        memset(grown + tape->used, 0, offset + size - tape->used);
        tape->bytes = grown;
        tape->used = offset + size;
    }
    memcpy(tape->bytes + offset, bytes, size);
    return 0;
}

static int append(void *context, const void *bytes, size_t size, uint64_t *offset) {
    *offset = tl_round_up(*offset, tl_max(((tape *)context)->alignment, 1));
    return write_at(context, *offset, bytes, size);
}

static int read_at(void *context, uint64_t offset, void *bytes, size_t size) {
    const tape *tape = context;
    assert_true(offset + size <= tape->used);
    memcpy(bytes, tape->bytes + offset, size);
    return tape->failure;
}

static int close_tape(void *context) {
    tape *tape = context;
    tape->closes++;
    return tape->failure;
}

tl_sink *open_tape(tape *tape, tape_kind kind) {
    tl_sink_callbacks callbacks = {.struct_size = sizeof callbacks,
                                   .context = tape,
                                   .used = tape->used,
                                   .write = append,
                                   .write_at = kind != ONLY_APPENDS ? write_at : NULL,
                                   .read_at = kind == READS_BACK ? read_at : NULL,
                                   .close = close_tape};
    tl_sink *sink = NULL;
    assert_ok(tl_callback_sink_open(&callbacks, &sink, &error));
    return sink;
}
