#include "checkpoint.h"
#include "faults.h"

#include "base/crc32c.h"

#define BLOCK (256 * TL_KIB)

static void crc32c_has_its_check_value_and_the_instruction_agrees_with_the_loop(void **state) {
    (void)state;
    assert_int_equal(tl_crc32c("123456789", 9), 0xE3069283);
    assert_int_equal(tl_crc32c_portable("123456789", 9), 0xE3069283);
    checkpoint *source = make_checkpoint(1, 20000);
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        const unsigned char *bytes = source->memory + random_below(&seed, 64);
        size_t size = random_below(&seed, round % 2 ? 100000 : 40);
        size_t first = random_below(&seed, size + 1);
        uint32_t crc = tl_crc32c_portable(bytes, size);
        assert_int_equal(tl_crc32c(bytes, size), crc);
        assert_int_equal(
            tl_crc32c_multiply(tl_crc32c(bytes, first), tl_crc32c_factor(size - first)) ^
                tl_crc32c(bytes + first, size - first),
            crc);
    }
    free(source);
}

static void damage(const char *path, const char *name, uint64_t offset) {
    tl_model *model = open_model(path);
    const tl_tensor_info *tensor = tl_model_find(model, tl_text_of(name));
    const tl_shard_info *shard = tl_model_shard(model, tensor->shard);
    flip_bit(shard->path, tl_header_data_offset(shard->header) + tensor->offset + offset);
    tl_model_close(model);
}

static void note_damage(void *names, const tl_tensor_info *tensor, const char *message) {
    assert_contains(message, "is damaged");
    ((char *)names)[strlen(names)] = tensor->name.data[0];
}

static tl_status try_load(tl_load_options options) {
    options.struct_size = sizeof options;
    options.verify = true;
    tl_model *model = open_model("m");
    tl_tensors *tensors = NULL;
    tl_status status = tl_load(model, &options, &tensors, &error);
    tl_tensors_free(tensors);
    tl_model_close(model);
    return status;
}

static tl_status verify(char *names, size_t *verified) {
    tl_model *model = open_model("m");
    tl_verify_options options = {sizeof options, .on_damage = note_damage, .damage_context = names};
    tl_status status = tl_verify(model, &options, verified, &error);
    tl_model_close(model);
    return status;
}

static void a_load_names_each_damaged_tensor(void **state) {
    tl_load_options options = options_for(state);
    options.verify = true;
    assert_ok(
        save_checkpoint("m", 0, 3 * BLOCK, SAVING(.checksum = true, .max_shard_size = 10 * BLOCK)));
    for (options.request_size = 4096; options.request_size < 8 * TL_MIB;
         options.request_size *= 8) {
        tl_tensors *tensors = load("m", &options);
        assert_int_equal(tl_tensors_report(tensors)->verified, CHECKPOINT_TENSORS);
        tl_tensors_free(tensors);
    }
    options.request_size = 0;
    damage("m", "f", 3 * BLOCK); /* Its last byte, which is a block of its own. */
    damage("m", "c", 0);
    char names[8] = "";
    options.on_damage = note_damage;
    options.damage_context = names;
    assert_fails(try_load(options), TL_ERROR_DAMAGED,
                 "00001-of-00002.safetensors: tensor \"f\" is damaged");
    assert_contains(error.message, "also damaged: \"c\" (2 in all)");
    assert_string_equal(names, "fc");
}

static void a_stream_goes_on_after_a_damaged_tensor(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 0, 1000, SAVING(.checksum = true)));
    damage("m", "b", 500);
    tl_model *model = open_model("m");
    tl_stream *stream = NULL;
    assert_ok(tl_stream_open(model, &(tl_load_options){sizeof(tl_load_options), .verify = true},
                             &stream, &error));
    for (size_t i = 0; i <= CHECKPOINT_TENSORS; i++) {
        tl_tensor *tensor = NULL;
        assert_int_equal(tl_stream_next(stream, &tensor, NULL), i == 1 ? TL_ERROR_DAMAGED : TL_OK);
        assert_int_equal(tensor == NULL, i == 1 || i == CHECKPOINT_TENSORS);
        tl_tensor_free(tensor);
    }
    assert_int_equal(tl_stream_report(stream)->verified, CHECKPOINT_TENSORS - 1);
    tl_stream_close(stream);
    tl_model_close(model);
}

static void a_slice_is_verified_by_just_the_blocks_that_it_touches(void **state) {
    tl_load_options options = options_for(state);
    assert_ok(save_checkpoint("m", 0, 8 * BLOCK, SAVING(.checksum = true)));
    damage("m", "d", 2 * BLOCK + 7);
    tl_slice slice = {0, 3 * BLOCK, 4 * BLOCK + 1, 1};
    tl_request request = {sizeof request, tl_text_of("d"), .slices = &slice, .slice_count = 1};
    options.requests = &request;
    options.request_count = 1;
    options.verify = true;
    tl_tensors *tensors = load("m", &options);
    assert_int_equal(tl_tensors_report(tensors)->verified, 1);
    assert_in_range(tl_tensors_report(tensors)->read_bytes, 2 * BLOCK, 2 * BLOCK + 32 * TL_KIB);
    tl_tensors_free(tensors);
    slice.start--;
    assert_fails(try_load(options), TL_ERROR_DAMAGED, "\"d\" is damaged");
    slice = (tl_slice){0, BLOCK + 5, INT64_MAX, 2 * BLOCK};
    assert_ok(try_load(options));
    slice.start = 5;
    assert_fails(try_load(options), TL_ERROR_DAMAGED, "\"d\" is damaged");
}

static void verifying_names_a_large_tensor_once_and_counts_the_rest(void **state) {
    (void)state;
    char names[8] = "";
    size_t verified = 9;
    assert_ok(save_checkpoint("m", 0, 10, NULL));
    assert_ok(verify(names, &verified));
    assert_int_equal(verified, 0);
    assert_ok(save_checkpoint("m", 0, 3 * TL_MIB, SAVING(.checksum = true)));
    assert_ok(verify(names, &verified));
    assert_int_equal(verified, CHECKPOINT_TENSORS);
    damage("m", "b", 5);
    damage("m", "b", 2 * TL_MIB);
    damage("m", "e", 3 * TL_MIB);
    assert_fails(verify(names, &verified), TL_ERROR_DAMAGED, "(2 in all)");
    assert_string_equal(names, "be");
    assert_int_equal(verified, CHECKPOINT_TENSORS - 2);
}

static void no_flipped_bit_in_the_checksums_or_the_names_goes_unnoticed(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 0, BLOCK, SAVING(.checksum = true)));
    size_t size = 0;
    char *bytes = read_file("m", &size);
    const char *first = strstr(bytes + 8, TL_CHECKSUM_KEY) + sizeof TL_CHECKSUM_KEY;
    for (const char *at = first; at < strstr(first, "\"dtype"); at++) {
        flip_bit("m", (uint64_t)(at - bytes));
        tl_model *model = NULL;
        if (tl_model_open("m", NULL, &model, NULL) == TL_OK)
            assert_fails(tl_verify(model, NULL, NULL, &error), TL_ERROR_DAMAGED, "damaged");
        tl_model_close(model);
        flip_bit("m", (uint64_t)(at - bytes));
    }
    free(bytes);
}

static void inherited_checksums_are_recomputed_or_dropped(void **state) {
    (void)state;
    tl_metadata stale[] = {{tl_text_of(TL_CHECKSUM_KEY), tl_text_of("stale")},
                           {tl_text_of("tensorlift.crc32c.v2"), tl_text_of("stale")}};
    for (int checksum = 0; checksum <= 1; checksum++) {
        assert_ok(save_checkpoint("a", 1, 10, SAVING(.checksum = checksum)));
        assert_ok(save_checkpoint(
            "b", 1, 10, SAVING(.checksum = checksum, .metadata = stale, .metadata_count = 2)));
        assert_same_files("a", "b");
    }
}

static tl_status verify_and_compare(const void *model, bool *right) {
    size_t verified = 0;
    tl_differences *differences = NULL;
    tl_status status = tl_verify(model, NULL, &verified, &error);
    status = status == TL_OK ? tl_diff(model, model, NULL, &differences, &error) : status;
    *right = status == TL_OK
                 ? verified == CHECKPOINT_TENSORS && !tl_differences_get(differences, 0)->differs
                 : status != TL_ERROR_DAMAGED;
    tl_differences_free(differences);
    return status;
}

static void no_fault_passes_for_damage_or_for_a_difference(void **state) {
    (void)state;
    assert_ok(save_checkpoint("m", 0, 1000, SAVING(.checksum = true)));
    tl_model *model = open_model("m");
    fail_each_call_in_turn(verify_and_compare, model);
    tl_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(crc32c_has_its_check_value_and_the_instruction_agrees_with_the_loop),
        TEST_EVERY_WAY(a_load_names_each_damaged_tensor),
        TEST(a_stream_goes_on_after_a_damaged_tensor),
        TEST_EVERY_WAY(a_slice_is_verified_by_just_the_blocks_that_it_touches),
        TEST(verifying_names_a_large_tensor_once_and_counts_the_rest),
        TEST(no_flipped_bit_in_the_checksums_or_the_names_goes_unnoticed),
        TEST(inherited_checksums_are_recomputed_or_dropped),
        TEST(no_fault_passes_for_damage_or_for_a_difference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
