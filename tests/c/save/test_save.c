#include "checkpoint.h"

#include <limits.h>
#include <sys/stat.h>

#define LARGE (3 * TL_MIB / 2) /* Six of these are written directly, and by several threads. */

static void assert_saved_as(const char *path, const void *bytes, size_t size) {
    write_file("copy", bytes, size);
    assert_same_files(path, "copy");
}

static void every_sink_gets_the_same_bytes_and_no_padding(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(1, LARGE);
    const tl_save_options *options = SAVING(.checksum = true);
    assert_ok(tl_save("m", source->inputs, CHECKPOINT_TENSORS, options, &error));
    assert_int_equal(version_at("m"), 1);
    uint64_t offset = 0;
    for (tape_kind kind = ONLY_APPENDS; kind <= WRITES_ANYWHERE; kind++) {
        tape tape = {.alignment = kind == ONLY_APPENDS ? 1 : 64};
        tl_sink *sink = open_tape(&tape, kind);
        assert_ok(tl_sink_write(sink, "abc", 3, NULL, &error));
        assert_ok(tl_write(sink, source->inputs, CHECKPOINT_TENSORS, options, &offset, &error));
        assert_int_equal(offset, 3);
        assert_saved_as("m", tape.bytes + 3, tl_sink_used(sink) - 3);
        assert_ok(tl_sink_close(sink, &error));
        free(tape.bytes);
    }
    tl_sink *sink = NULL;
    assert_ok(tl_file_sink_open("f", TL_SINK_ALIGNMENT, NULL, &sink, &error));
    assert_ok(tl_write(sink, source->inputs, CHECKPOINT_TENSORS, options, NULL, &error));
    size_t size = tl_sink_used(sink);
    assert_ok(tl_sink_close(sink, &error));
    assert_same_files("m", "f");
    assert_ok(tl_write_size(source->inputs, CHECKPOINT_TENSORS, options, &offset, &error));
    assert_int_equal(offset, size);

    unsigned char *memory = calloc(size + 1, 1);
    tl_buffer_sink storage;
    assert_ok(tl_buffer_sink_init(&storage, memory + 1, size - 1, 64, &sink, &error));
    assert_fails(tl_write(sink, source->inputs, CHECKPOINT_TENSORS, options, NULL, &error),
                 TL_ERROR_FULL, "does not fit");
    assert_true(tl_sink_used(sink) == 0 && memcmp(memory, memory + 1, size) == 0);
    assert_ok(tl_buffer_sink_init(&storage, memory + 1, size, 64, &sink, &error));
    assert_ok(tl_write(sink, source->inputs, CHECKPOINT_TENSORS, options, NULL, &error));
    assert_saved_as("m", memory + 1, size);
    free(memory);
    free(source);
}

static void a_sink_that_only_appends_and_pads_is_refused(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(1, 10);
    tape tape = {.alignment = 4096};
    tl_sink *sink = open_tape(&tape, ONLY_APPENDS);
    assert_fails(tl_write(sink, source->inputs, CHECKPOINT_TENSORS, NULL, NULL, &error),
                 TL_ERROR_UNSUPPORTED, "can have no holes");
    assert_ok(tl_sink_close(sink, &error));
    free(tape.bytes);
    free(source);
}

static void equal_saves_are_equal_files_whatever_the_order(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(1, 10);
    tl_metadata metadata[] = {{tl_text_of("z"), tl_text_of("1")},
                              {tl_text_of("a"), tl_text_of("2")},
                              {tl_text_of("z"), tl_text_of("1")}};
    tl_input reversed[CHECKPOINT_TENSORS];
    for (size_t i = 0; i < CHECKPOINT_TENSORS; i++)
        reversed[i] = source->inputs[CHECKPOINT_TENSORS - 1 - i];
    assert_ok(tl_save("a", source->inputs, CHECKPOINT_TENSORS,
                      SAVING(.metadata = metadata, .metadata_count = 2), &error));
    assert_ok(tl_save("b", reversed, CHECKPOINT_TENSORS,
                      SAVING(.metadata = metadata + 1, .metadata_count = 2), &error));
    assert_same_files("a", "b");
    assert_fails(tl_save("c", NULL, 0, SAVING(.metadata = metadata, .metadata_count = 3), &error),
                 TL_ERROR_ARGUMENT, "\"z\": the key is given twice");
    free(source);
}

static void the_data_can_start_on_a_page(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, SAVING(.align_data = true)));
    tl_model *model = open_model("m");
    assert_int_equal(tl_header_data_offset(tl_model_shard(model, 0)->header), 4096);
    tl_model_close(model);
    assert_int_equal(version_at("m"), 1);
}

static void no_tensors_with_empty_metadata_is_a_readable_file(void **state) {
    (void)state;
    assert_ok(tl_save("m", NULL, 0, SAVING(.metadata = &(tl_metadata){.key.size = 0}), &error));
    assert_saved_as("m", "\x18\0\0\0\0\0\0\0{\"__metadata__\":{}}     ", 32);
    assert_ok(tl_save("f", NULL, 0, SAVING(.max_shard_size = 1), &error));
    assert_saved_as("f/model.safetensors", "\x08\0\0\0\0\0\0\0{}      ", 16);
}

static void refuse(tl_input input, const char *words) {
    input.struct_size = sizeof input;
    input.name = input.name.data ? input.name : tl_text_of("w");
    tl_input both[] = {{sizeof input, tl_text_of("fine"), TL_DTYPE_U8, 0, NULL, .data = "x"},
                       input};
    assert_fails(tl_save("m", both, 2, NULL, &error), TL_ERROR_ARGUMENT, words);
    assert_contains(error.message, "m: cannot save tensor");
}

static void what_could_not_be_read_back_is_refused_before_writing(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    tl_dtype u8 = TL_DTYPE_U8;
    refuse((tl_input){.name = tl_text_of("__metadata__"), .dtype = u8, .data = "x"}, "reserves");
    refuse((tl_input){.name = tl_text_of("fine"), .dtype = u8, .data = "x"}, "another tensor");
    refuse((tl_input){.name = tl_text_of("\xED\xA0\x80"), .dtype = u8, .data = "x"}, "not UTF-8");
    refuse((tl_input){.dtype = (tl_dtype)99, .data = "x"}, "dtype is unknown");
    refuse((tl_input){.dtype = u8}, "data is NULL");
    refuse((tl_input){.dtype = u8, .rank = 1, .data = "x"}, "shape is NULL");
    refuse((tl_input){.dtype = TL_DTYPE_F4, .data = "x"}, "whole bytes");
    refuse((tl_input){.dtype = u8, .rank = 3, .shape = (uint64_t[]){1UL << 32, 1UL << 32, 0}},
           "overflows");
    size_t size = 17000000; /* Each takes six bytes once it is escaped. */
    tl_metadata huge = {tl_text_of("k"), {calloc(size, 1), size}};
    assert_fails(tl_save("m", NULL, 0, SAVING(.metadata = &huge, .metadata_count = 1), &error),
                 TL_ERROR_FORMAT, "over the limit of 100,000,000");
    free((void *)huge.value.data);
    assert_int_equal(version_at("m"), 1);
    assert_string_equal(list_folder("."), "m");
}

static mode_t mode_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode;
}

static void a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(void **state) {
    (void)state;
    umask(027);
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    assert_int_equal(mode_of("m"), S_IFREG | 0640);
    assert_int_equal(chmod("m", 0604), 0);
    bool can_give_away = chown("m", 1234, 5678) == 0;
    assert_ok(save_checkpoint("m", 2, 10, NULL));
    struct stat status;
    assert_int_equal(stat("m", &status), 0);
    assert_int_equal(status.st_mode, S_IFREG | 0604);
    assert_true(!can_give_away || (status.st_uid == 1234 && status.st_gid == 5678));

    assert_ok(save_checkpoint("f", 1, 10, SAVING(.max_shard_size = 1000)));
    assert_int_equal(mode_of("f"), S_IFDIR | 0750);
    assert_int_equal(chmod("f/model.safetensors", 0600), 0);
    assert_ok(save_checkpoint("f", 2, 10, SAVING(.max_shard_size = 70)));
    assert_int_equal(mode_of("f/model-00002-of-00002.safetensors"), S_IFREG | 0600);
}

static void a_save_writes_through_links(void **state) {
    (void)state;
    assert_int_equal(mkdir("real", 0755), 0);
    assert_int_equal(symlink("real/m", "second"), 0);
    assert_int_equal(symlink("second", "first"), 0);
    for (int version = 1; version <= 2; version++) {
        assert_ok(save_checkpoint("first", version, 10, NULL));
        assert_int_equal(version_at("real/m"), version);
        assert_true(S_ISLNK(mode_of("first")) && S_ISLNK(mode_of("second")));
    }
    assert_int_equal(symlink("loop", "loop"), 0);
    assert_fails(save_checkpoint("loop", 1, 10, NULL), TL_ERROR_IO, "symbolic links");
}

static void a_place_that_can_hold_no_checkpoint_is_a_clear_error(void **state) {
    (void)state;
    assert_int_equal(mkfifo("pipe", 0644), 0);
    assert_fails(save_checkpoint("pipe", 1, 10, NULL), TL_ERROR_IO, "a pipe or a device");
    assert_fails(save_checkpoint(".", 1, 10, NULL), TL_ERROR_IO, "this is a folder");
    assert_fails(save_checkpoint("no/m", 1, 10, NULL), TL_ERROR_NOT_FOUND, "/no/m: cannot");
    assert_fails(save_checkpoint("", 1, 10, NULL), TL_ERROR_ARGUMENT, "empty");
    assert_fails(save_checkpoint("pipe", 1, 10, SAVING(.max_shard_size = 9)), TL_ERROR_NOT_FOUND,
                 "/pipe: cannot make the folder");
    assert_fails(save_checkpoint("m.safetensors", 1, 10, SAVING(.max_shard_size = 9)),
                 TL_ERROR_ARGUMENT, "m.safetensors: shards need a folder");
    assert_string_equal(list_folder("."), "pipe");

    char longest[NAME_MAX + 1] = "";
    memset(longest, 'n', NAME_MAX);
    assert_ok(save_checkpoint(longest, 1, 10, NULL));
}

static void tensors_may_be_views_of_the_file_that_they_replace(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 7, LARGE, NULL));
    tl_tensors *views =
        load("m", &(tl_load_options){sizeof(tl_load_options), .engine = TL_ENGINE_MAP});
    tl_input inputs[CHECKPOINT_TENSORS];
    for (size_t i = 0; i < CHECKPOINT_TENSORS; i++) {
        const tl_tensor *view = tl_tensors_get(views, i);
        const tl_tensor_info *info = tl_tensor_describe(view);
        inputs[i] = (tl_input){sizeof *inputs, info->name,  info->dtype,
                               info->rank,     info->shape, .data = tl_tensor_data(view)};
    }
    for (int round = 0; round < 2; round++) {
        assert_ok(tl_save("m", inputs, CHECKPOINT_TENSORS, SAVING(.align_data = !round), &error));
        assert_int_equal(version_at("m"), 7);
    }
    tl_tensors_free(views);
}

static void a_large_durable_save_goes_around_the_cache_and_a_quick_one_does_not(void **state) {
    (void)state;
    need_disk();
    assert_ok(save_checkpoint("m", 1, LARGE, SAVING(.no_durable = true)));
    assert_int_equal(seam.direct_bytes_written, 0);
    assert_ok(save_checkpoint("m", 2, LARGE, NULL));
    assert_true(seam.direct_bytes_written > 5 * (long)LARGE);
    assert_int_equal(version_at("m"), 2);
}

static bool cancel_after(void *limit, uint64_t done, uint64_t total) {
    assert_true(done <= total);
    return done < *(uint64_t *)limit;
}

static void a_cancelled_save_leaves_the_old_checkpoint(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    for (uint64_t limit = 0; limit <= 6 * LARGE; limit += 3 * LARGE) {
        assert_fails(save_checkpoint("m", 2, LARGE,
                                     SAVING(.progress = cancel_after, .progress_context = &limit)),
                     TL_ERROR_CANCELLED, "/m: the save was cancelled");
        assert_int_equal(version_at("m"), 1);
        assert_string_equal(list_folder("."), "m");
    }
}

static bool wait_for_connection_limit(void *connection_limit, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    while (!*(atomic_bool *)connection_limit)
        usleep(1000);
    return true;
}

static void the_caller_may_change_the_tensors_once_an_async_save_returns(void **state) {
    (void)state;
    for (uint64_t shard_size = 0; shard_size <= 4 * TL_MIB; shard_size += 4 * TL_MIB) {
        const char *path = shard_size ? "folder" : "file";
        checkpoint *source = make_checkpoint(3, LARGE);
        atomic_bool connection_limit = false;
        tl_saving *saving = NULL;
        assert_ok(tl_save_async(path, source->inputs, CHECKPOINT_TENSORS,
                                SAVING(.checksum = true, .max_shard_size = shard_size,
                                       .progress = wait_for_connection_limit,
                                       .progress_context = &connection_limit),
                                &saving, &error));
        memset(source, 0, sizeof *source + source->bytes);
        free(source);
        assert_false(tl_saving_is_done(saving));
        assert_int_equal(chdir("/"), 0); /* The path is the one that it was at the start. */
        connection_limit = true;
        assert_ok(tl_saving_wait(saving, &error));
        assert_int_equal(return_to_scratch(), 0);
        assert_int_equal(version_at(path), 3);
    }
}

static void an_async_save_reports_its_error_to_the_one_who_waits(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 1, 10, NULL));
    checkpoint *source = make_checkpoint(2, 1000);
    tl_saving *saving = NULL;
    seam.full_at = 2000;
    assert_ok(tl_save_async("m", source->inputs, CHECKPOINT_TENSORS, NULL, &saving, &error));
    while (!tl_saving_is_done(saving))
        usleep(1000);
    assert_fails(tl_saving_wait(saving, &error), TL_ERROR_FULL, "/m: cannot write: No space");
    assert_int_equal(version_at("m"), 1);
    assert_string_equal(list_folder("."), "m");
    free(source);
}

static void a_preview_names_the_shards_that_a_save_makes(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(1, 1000);
    const tl_save_options *options = SAVING(.max_shard_size = 2500);
    tl_tensor_info stored[CHECKPOINT_TENSORS];
    tl_model *model = NULL;
    assert_ok(tl_save_preview(source->inputs, CHECKPOINT_TENSORS, options, stored, &error));
    assert_ok(tl_save("m", source->inputs, CHECKPOINT_TENSORS, options, &error));
    assert_ok(tl_model_open("m", NULL, &model, &error));
    assert_int_equal(tl_model_shard_count(model), 3);
    for (size_t i = 0; i < CHECKPOINT_TENSORS; i++) {
        const tl_tensor_info *saved = tl_model_find(model, stored[i].name);
        assert_true(saved->shard == stored[i].shard && saved->dtype == stored[i].dtype &&
                    saved->size == stored[i].size);
    }
    tl_model_close(model);
    free(source);
}

static void packed_codes_of_many_blocks_are_summed_uncast(void **state) {
    (void)state;
    static const float codes[TL_MIB];
    tl_input inputs[] = {
        {sizeof(tl_input), tl_text_of("w"), TL_DTYPE_F32, 1, (uint64_t[]){TL_MIB}, .data = codes},
        {sizeof(tl_input), tl_text_of("w.absmax"), TL_DTYPE_U8, .data = codes}};
    assert_ok(tl_save("m", inputs, 2, SAVING(.checksum = true, .dtype = TL_DTYPE_F16), &error));
    assert_ok(tl_save("expected", inputs, 2, SAVING(.checksum = true), &error));
    assert_same_files("m", "expected");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_sink_gets_the_same_bytes_and_no_padding),
        TEST(a_sink_that_only_appends_and_pads_is_refused),
        TEST(equal_saves_are_equal_files_whatever_the_order),
        TEST(the_data_can_start_on_a_page),
        TEST(a_preview_names_the_shards_that_a_save_makes),
        TEST(packed_codes_of_many_blocks_are_summed_uncast),
        TEST(no_tensors_with_empty_metadata_is_a_readable_file),
        TEST(what_could_not_be_read_back_is_refused_before_writing),
        TEST(a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode),
        TEST(a_save_writes_through_links),
        TEST(a_place_that_can_hold_no_checkpoint_is_a_clear_error),
        TEST(tensors_may_be_views_of_the_file_that_they_replace),
        TEST(a_large_durable_save_goes_around_the_cache_and_a_quick_one_does_not),
        TEST(a_cancelled_save_leaves_the_old_checkpoint),
        TEST(the_caller_may_change_the_tensors_once_an_async_save_returns),
        TEST(an_async_save_reports_its_error_to_the_one_who_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
