#include "fixture.h"

#include <fcntl.h>
#include <sys/stat.h>

#define INDEX "m/model.safetensors.index.json"

static tl_status try_open(const char *path) {
    tl_model *model = NULL;
    tl_status status = tl_model_open(path, NULL, &model, &error);
    assert_int_equal(model != NULL, status == TL_OK);
    tl_model_close(model);
    return status;
}

/* Returns "name@shard name@shard ". */
static const char *contents(const char *path) {
    static char text[256];
    tl_model *model = open_model(path);
    size_t used = 0;
    text[0] = '\0';
    for (size_t i = 0; i < tl_model_tensor_count(model); i++) {
        const tl_tensor_info *tensor = tl_model_tensor(model, i);
        assert_ptr_equal(tl_model_find(model, tensor->name), tensor);
        used += (size_t)snprintf(text + used, sizeof text - used, "%s@%s ", tensor->name.data,
                                 tl_model_shard(model, tensor->shard)->name);
    }
    tl_model_close(model);
    return text;
}

static void a_folder_prefers_the_usual_name_then_an_index_then_all_files(void **state) {
    (void)state;
    write_many("m/b.safetensors", "b", 1, 8, 0);
    write_many("m/a.SafeTensors", "a", 1, 8, 0);
    write_text("m/._a.safetensors", "a resource fork");
    write_text("m/.old.safetensors.index.json", "hidden");
    write_text("m/folder.safetensors/file", "");
    assert_string_equal(contents("m"), "a0@a.SafeTensors b0@b.safetensors ");
    write_text("m/x.safetensors.index.json", "{\"weight_map\":{\"b0\":\"b.safetensors\"}}");
    assert_string_equal(contents("m/"), "b0@b.safetensors ");
    write_many("m/model.safetensors", "m", 1, 8, 0);
    assert_string_equal(contents("m"), "m0@model.safetensors ");
}

static void an_ambiguous_folder_lists_the_choices(void **state) {
    (void)state;
    write_many("m/fp16.safetensors", "w", 1, 8, 0);
    write_many("m/fp32.safetensors", "w", 1, 16, 0);
    assert_fails(try_open("m"), TL_ERROR_FORMAT, "name one of fp16.safetensors, fp32.safetensors");
    assert_contains(error.message, "tensor \"w0\" is in both");
    write_text("m/a.safetensors.index.json", "{}");
    write_text("m/b.safetensors.index.json", "{}");
    assert_fails(try_open("m"), TL_ERROR_FORMAT,
                 "name one of a.safetensors.index.json, b.safetensors.index.json");
    assert_fails(try_open("."), TL_ERROR_NOT_FOUND, "no *.safetensors file");
}

static void numbered_shards_without_an_index_must_all_be_there(void **state) {
    (void)state;
    write_many("m/m-00002-of-00003.safetensors", "b", 1, 8, 0);
    assert_fails(try_open("m"), TL_ERROR_NOT_FOUND, "m-00001-of-00003.safetensors is missing");
    write_many("m/m-00001-of-00003.safetensors", "a", 1, 8, 0);
    assert_fails(try_open("m"), TL_ERROR_NOT_FOUND, "m-00003-of-00003.safetensors is missing");
    write_many("m/m-00003-of-00003.safetensors", "c", 1, 8, 0);
    assert_ok(try_open("m"));
    write_many("z/m-00000-of-00002.safetensors", "a", 1, 8, 0);
    write_many("z/m-00001-of-00002.safetensors", "b", 1, 8, 0);
    assert_ok(try_open("z"));
    write_many("wide/m-00001-of-000163.safetensors", "a", 1, 8, 0);
    assert_fails(try_open("wide"), TL_ERROR_NOT_FOUND, "m-00002-of-000163.safetensors is missing");
    for (int number = 1; number <= 11; number++) {
        char path[64];
        snprintf(path, sizeof path, "narrow/%d-of-11.safetensors", number);
        write_many(path, path, 1, 8, 0);
        assert_int_equal(try_open("narrow"), number < 11 ? TL_ERROR_NOT_FOUND : TL_OK);
    }
}

static void the_content_and_not_the_extension_tells_an_index(void **state) {
    (void)state;
    write_many("weights.json", "w", 1, 8, 8 + '{');
    write_text("index.bin", "{\"weight_map\":{\"w0\":\"weights.json\"}}");
    assert_string_equal(contents("weights.json"), "w0@weights.json ");
    assert_string_equal(contents("index.bin"), "w0@weights.json ");
    write_text("config.json", "{\"layers\": 12}");
    assert_fails(try_open("config.json"), TL_ERROR_FORMAT, "no \"weight_map\"");
    write_text("empty.json", "{\"weight_map\":{}}");
    assert_fails(try_open("empty.json"), TL_ERROR_FORMAT, "names no tensor");
    write_text("reply", "Entry not found\nTry again");
    assert_fails(try_open("reply"), TL_ERROR_FORMAT, "text that starts with \"Entry not found\"");
}

static void the_index_decides_which_copy_counts(void **state) {
    (void)state;
    write_model("m/1", (spec[]){BYTES("a", 8), BYTES("b", 1), BYTES("unlisted", 2), {0}}, 0);
    write_model("m/sub/2", (spec[]){BYTES("a", 1), BYTES("b", 16), {0}}, 0);
    write_text(INDEX, "{\"weight_map\":{\"b\":\"gone\",\"b\":\"sub/2\",\"a\":\"1\"}}");
    assert_string_equal(contents("m"), "a@1 b@sub/2 ");
    assert_int_equal(load_and_check("m", NULL).bytes, 24);
}

static void an_index_may_have_a_byte_order_mark_crlf_and_extra_keys(void **state) {
    (void)state;
    write_many("m/1", "a", 1, 8, 0);
    write_text(INDEX, "\xef\xbb\xbf{\r\n \"metadata\": {\"total_size\": 8.0e0},\r\n"
                      " \"weight_map\": {\"a0\": \"1\"},\r\n \"more\": [null]\r\n}\r\n");
    assert_string_equal(contents("m"), "a0@1 ");
}

static void a_missing_shard_or_name_fails_the_open(void **state) {
    (void)state;
    write_many("m/1", "a", 1, 8, 0);
    write_text(INDEX, "{\"weight_map\":{\"a0\":\"1\",\"b0\":\"2\"}}");
    assert_fails(try_open("m"), TL_ERROR_NOT_FOUND, "m/2: cannot open");
    assert_contains(error.message, INDEX " is missing");
    write_many("m/2", "c", 1, 8, 0);
    assert_fails(try_open("m"), TL_ERROR_FORMAT, "tensor \"b0\" in 2, which does not have it");
}

static void a_shard_path_stays_inside_the_folder(void **state) {
    (void)state;
    write_many("outside", "a", 1, 8, 0);
    static const char *const cases[][2] = {
        {"../outside", "climbs out"}, {"x/../../outside", "climbs out"},
        {"..", "climbs out"},         {"/outside", "absolute"},
        {"", "not a file name"},      {"1\\u0000", "not a file name"},
    };
    char index[128];
    for (size_t i = 0; i < TL_COUNT_OF(cases); i++) {
        snprintf(index, sizeof index, "{\"weight_map\":{\"a0\":\"%s\"}}", cases[i][0]);
        write_text(INDEX, index);
        assert_fails(try_open("m"), TL_ERROR_FORMAT, cases[i][1]);
    }
    write_many("m/..a..", "a", 1, 8, 0);
    write_text(INDEX, "{\"weight_map\":{\"a0\":\"./..a..\"}}");
    assert_ok(try_open("m"));
}

static void links_are_followed_as_in_the_hub_cache(void **state) {
    (void)state;
    write_many("blobs/1f", "a", 1, 8, 0);
    write_text("blobs/2e", "{\"weight_map\":{\"a0\":\"shard\"}}");
    assert_int_equal(mkdir("m", 0755) | symlink("../blobs/1f", "m/shard"), 0);
    assert_int_equal(symlink("../blobs/2e", INDEX), 0);
    assert_string_equal(contents("m"), "a0@shard ");
    assert_int_equal(symlink("../blobs/none", "m/model.safetensors"), 0);
    assert_fails(try_open("m"), TL_ERROR_NOT_FOUND, "m/model.safetensors: cannot open");
}

static void a_file_far_larger_than_memory_opens_from_its_header(void **state) {
    (void)state;
    static const char start[] =
        "\x30\0\0\0\0\0\0\0{\"a\":[\"U8\",[8000000000000],[0,8000000000000]]}  ";
    write_file("huge", start, sizeof start - 1);
    if (truncate("huge", 56 + 8000000000000) != 0)
        skip();
    tl_model *model = open_model("huge");
    assert_in_range(seam.bytes_read, 56, 4096);
    assert_fails(tl_load(model, NULL, NULL, &error), TL_ERROR_MEMORY, "stream them");
    tl_model_close(model);
}

static void input_past_a_limit_is_refused_unread(void **state) {
    (void)state;
    write_file("header", &(uint64_t){100000001}, 8);
    write_text("index", "{\"weight_map\":");
    assert_int_equal(truncate("header", 200000000) | truncate("index", (256 << 20) + 1), 0);
    assert_fails(try_open("header"), TL_ERROR_FORMAT, "the limit is 100000000");
    assert_fails(try_open("index"), TL_ERROR_FORMAT, "over the limit of 256 MiB");
    write_file("claim", &(uint64_t){100000000}, 8);
    assert_fails(try_open("claim"), TL_ERROR_FORMAT, "at least 100000000 bytes are missing");
    assert_in_range(seam.bytes_read, 1, 3 * 4096);
}

static void a_pipe_is_refused_without_waiting(void **state) {
    (void)state;
    assert_int_equal(mkfifo("pipe", 0644), 0);
    assert_fails(try_open("pipe"), TL_ERROR_FORMAT, "not a regular file");
}

static void many_shards_need_few_descriptors(void **state) {
    tl_load_options options = options_for(state);
    for (int i = 0; i < 200; i++) {
        char path[32];
        char prefix[16];
        snprintf(path, sizeof path, "m/%d.safetensors", i);
        snprintf(prefix, sizeof prefix, "%d.", i);
        write_many(path, prefix, 2, 5000, 8);
    }
    options.threads = 40;
    assert_int_equal(load_and_check("m", &options).bytes, 200 * 2 * 5000);
    assert_in_range(seam.most_open_files, 1, 17);
}

static void a_replaced_shard_is_an_error(void **state) {
    tl_load_options options = options_for(state);
    write_many("m/1.safetensors", "a", 1, 8, 0);
    write_many("m/2.safetensors", "b", 1, 8, 0);
    tl_model *model = open_model("m");
    struct stat before;
    assert_int_equal(stat("m/2.safetensors", &before), 0);
    assert_int_equal(chmod("m/2.safetensors", 0444) | link("m/2.safetensors", "backup"), 0);
    assert_int_equal(chdir("m"), 0);
    assert_ok(tl_load(model, &options, NULL, &error));

    write_many("new", "b", 1, 8, 0);
    assert_int_equal(
        utimensat(AT_FDCWD, "new", (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    assert_int_equal(rename("new", "2.safetensors"), 0);
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_CHANGED,
                 "2.safetensors: the file was replaced");
    assert_int_equal(unlink("2.safetensors"), 0);
    assert_fails(tl_load(model, &options, NULL, &error), TL_ERROR_CHANGED, "removed");
    tl_model_close(model);
}

static void a_mapped_shard_is_the_opened_file_and_outlives_the_model(void **state) {
    (void)state;
    write_many("m/1.safetensors", "a", 1, 8, 0);
    tl_model *model = open_model("m");
    tl_buffer *buffer = NULL;
    tl_buffer *other = NULL;
    assert_ok(tl_model_map_shard(model, 0, &buffer, &error));
    assert_int_equal(tl_buffer_size(buffer), tl_model_shard(model, 0)->size);
    assert_fails(tl_model_map_shard(model, 1, &other, &error), TL_ERROR_ARGUMENT, "a shard of it");
    write_many("new", "b", 1, 8, 0);
    assert_int_equal(rename("new", "m/1.safetensors"), 0);
    assert_fails(tl_model_map_shard(model, 0, &other, &error), TL_ERROR_CHANGED, "replaced");
    tl_model_close(model);
    assert_non_null(memmem(tl_buffer_data(buffer), tl_buffer_size(buffer), "\"a0\"", 4));
    tl_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_folder_prefers_the_usual_name_then_an_index_then_all_files),
        TEST(an_ambiguous_folder_lists_the_choices),
        TEST(numbered_shards_without_an_index_must_all_be_there),
        TEST(the_content_and_not_the_extension_tells_an_index),
        TEST(the_index_decides_which_copy_counts),
        TEST(an_index_may_have_a_byte_order_mark_crlf_and_extra_keys),
        TEST(a_missing_shard_or_name_fails_the_open),
        TEST(a_shard_path_stays_inside_the_folder),
        TEST(links_are_followed_as_in_the_hub_cache),
        TEST(a_file_far_larger_than_memory_opens_from_its_header),
        TEST(input_past_a_limit_is_refused_unread),
        TEST(a_pipe_is_refused_without_waiting),
        TEST(a_mapped_shard_is_the_opened_file_and_outlives_the_model),
        TEST_EVERY_WAY(many_shards_need_few_descriptors),
        TEST_EVERY_WAY(a_replaced_shard_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
