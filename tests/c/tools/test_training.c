/* Training metadata and hashes, when calls fail or a caller cancels. */
#include "faults.h"

static void write_lora(const char *path) {
    static const char hash[] = "0000000000000000000000000000000000000000000000000000000000000000";
    tl_metadata metadata[] = {
        {tl_text_of("metadata"), tl_text_of("{\"tags\": \"{\\\"sky\\\": 3, \\\"sea\\\": [1]}\"}")},
        {tl_text_of("sshs_model_hash"), tl_text_of(hash)}};
    tl_input tensors[] = {
        {sizeof(tl_input), tl_text_of("a"), TL_DTYPE_U8, 1, (uint64_t[]){3}, .data = "abc"},
        {sizeof(tl_input), tl_text_of("b"), TL_DTYPE_F32, 0, NULL, .data = "defg"}};
    tl_save_options options = {sizeof options, metadata, 2, .no_durable = true};
    write_text(path, "");
    assert_ok(tl_save(path, tensors, 2, &options, &error));
}

static void values_outlive_their_model(void **state) {
    (void)state;
    write_lora("m");
    tl_model *model = open_model("m");
    tl_value *metadata = NULL;
    assert_ok(tl_training_metadata(model, &metadata, &error));
    tl_model_close(model);
    const tl_value *sky = tl_value_find(tl_value_find(metadata, "tags"), "sky");
    assert_true(sky->kind == TL_VALUE_NUMBER && strcmp(sky->text.data, "3") == 0);
    assert_null(tl_value_find(tl_value_find(sky, "absent"), "deeper"));
    char *json = NULL;
    assert_ok(tl_value_json(tl_value_find(metadata, "tags"), 1, &json, &error));
    assert_string_equal(json, "{\n \"sky\": 3,\n \"sea\": [\n  1\n ]\n}");
    free(json);
    tl_training_metadata_free(metadata);
}

typedef struct listener {
    size_t heard;
    size_t patience;
    char last[64];
    bool is_wrong;
    tl_status status;
} listener;

static bool listen(void *context, const tl_training_entry *entry) {
    listener *listener = context;
    listener->is_wrong |= strcmp(listener->last, entry->path) >= 0;
    listener->is_wrong |= !entry->error && !strstr(entry->json, "{\"tags\": {\"sky\": 3,");
    snprintf(listener->last, sizeof listener->last, "%s", entry->path);
    if (entry->error)
        listener->status = (error = *entry->error).status;
    return ++listener->heard != listener->patience;
}

static tl_status list_folder(listener *listener, bool write) {
    tl_training_options options = {sizeof options, .json = true, .write = write};
    return tl_training_metadata_visit((const char *[]){"f/"}, 1, &options, listen, listener,
                                      &error);
}

static void a_catalogue_keeps_its_order_and_stops_when_told(void **state) {
    (void)state;
    for (int i = 0; i < 200; i++) {
        char path[64];
        snprintf(path, sizeof path, "f/%d/%d.safetensors", i % 7, i);
        write_lora(path);
    }
    for (seam.cpus = 1; seam.cpus <= 100; seam.cpus *= 10) {
        listener all = {0};
        listener some = {.patience = 70};
        assert_ok(list_folder(&all, false));
        assert_fails(list_folder(&some, false), TL_ERROR_CANCELLED, "cancelled");
        assert_true(all.heard == 200 && some.heard == 70 && !all.is_wrong && !some.is_wrong);
    }
}

static tl_status list_and_write(const void *context, bool *right) {
    (void)context;
    long paused = pause_faults(); /* A draft that could not be removed would add calls. */
    remove_tree("f");
    write_lora("f/a.safetensors");
    write_lora("f/g/b.safetensors");
    resume_faults(paused);
    listener listener = {0};
    tl_status status = list_folder(&listener, true);
    *right = !listener.is_wrong && (status || listener.status || listener.heard == 2);
    return status != TL_OK ? status : listener.status;
}

static tl_status renew_and_check(const void *model, bool *right) {
    tl_hashes hashes;
    tl_model *copy = NULL;
    tl_save_options quick = {.struct_size = sizeof quick, .no_durable = true};
    tl_status status = tl_verify(model, NULL, NULL, &error);
    *right = status != TL_OK;
    if (status == TL_ERROR_DAMAGED)
        status = tl_convert(model, "copy", NULL, &quick, &error);
    if (status == TL_OK)
        status = tl_model_open("copy", NULL, &copy, &error);
    if (status == TL_OK)
        status = tl_hash(copy, NULL, &hashes, &error);
    if (status == TL_OK) {
        *right &=
            strcmp(tl_model_metadata(copy, &(size_t){0})[1].value.data, hashes.payload_sha256) == 0;
        status = tl_verify(copy, NULL, NULL, &error);
    }
    *right &= status != TL_ERROR_DAMAGED;
    tl_model_close(copy);
    return status;
}

static void every_call_may_fail(void **state) {
    (void)state;
    fail_each_call_in_turn(list_and_write, NULL);
    tl_model *model = open_model("f/a.safetensors");
    fail_each_call_in_turn(renew_and_check, model);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(values_outlive_their_model),
        TEST(a_catalogue_keeps_its_order_and_stops_when_told),
        TEST(every_call_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
