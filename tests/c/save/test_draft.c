/* One checkpoint from several writers. */
#include <sys/stat.h>

#include "checkpoint.h"
#include "faults.h"

#define IN_SHARDS SAVING(.max_shard_size = 1, .checksum = true, .no_durable = true)

/* Each tensor goes in two pieces, the later one first. */
static tl_status write_shard(const char *path, const tl_input *tensors, size_t count,
                             const tl_save_options *options) {
    tl_shard_writer *writer = NULL;
    tl_status status = tl_shard_writer_open(path, tensors, count, options, &writer, &error);
    for (size_t i = 0; status == TL_OK && i < 2 * count; i++) {
        tl_input piece = tensors[i / 2];
        uint64_t split = piece.shape[0] / 3;
        uint64_t first = i % 2 ? 0 : split;
        uint64_t size = i % 2 ? split : piece.shape[0] - split;
        piece.shape = &size;
        piece.data = (const char *)piece.data + first * tl_dtype_bits(piece.dtype) / 8;
        status = tl_shard_writer_put(writer, &piece, first, &error);
    }
    if (status == TL_OK)
        return tl_shard_writer_close(writer, &error);
    tl_shard_writer_discard(writer);
    return status;
}

static tl_status save_in_two(const checkpoint *checkpoint) {
    tl_draft *draft = NULL;
    tl_status status = tl_draft_open("out", 2, IN_SHARDS, &draft, &error);
    for (size_t i = 0; status == TL_OK && i < 2; i++)
        status = write_shard(tl_draft_path(draft, i), checkpoint->inputs + 3 * i, 3, IN_SHARDS);
    if (status == TL_OK)
        return tl_draft_commit(draft, &error);
    tl_draft_discard(draft);
    return status;
}

static void pieces_make_the_file_that_a_save_makes(void **state) {
    (void)state;
    checkpoint *checkpoint = make_checkpoint(1, 2 * TL_MIB);
    const tl_save_options *options = SAVING(.checksum = true);
    write_text("ours", "old");
    assert_int_equal(chmod("ours", 0640), 0);
    tl_draft *draft = NULL;
    assert_ok(tl_draft_open("ours", 1, options, &draft, &error));
    assert_null(tl_draft_path(draft, 1));
    assert_ok(
        write_shard(tl_draft_path(draft, 0), checkpoint->inputs, CHECKPOINT_TENSORS, options));
    assert_ok(tl_draft_commit(draft, &error));
    assert_ok(tl_save("theirs", checkpoint->inputs, CHECKPOINT_TENSORS, options, &error));
    assert_same_files("ours", "theirs");
    assert_string_equal(list_folder("."), "ours theirs");
    struct stat found;
    assert_true(stat("ours", &found) == 0 && (found.st_mode & 0777) == 0640);
    free(checkpoint);
}

static void what_is_not_whole_is_not_committed(void **state) {
    (void)state;
    checkpoint *checkpoint = make_checkpoint(2, 100);
    const tl_input *inputs = checkpoint->inputs;
    assert_ok(save_checkpoint("out", 1, 100, IN_SHARDS));
    static const char *const causes[] = {"No such file", "never finished", "is in both"};
    for (size_t fault = 0; fault < TL_COUNT_OF(causes); fault++) {
        tl_draft *draft = NULL;
        tl_shard_writer *writer = NULL;
        assert_ok(tl_draft_open("out", 2, IN_SHARDS, &draft, &error));
        assert_ok(write_shard(tl_draft_path(draft, 0), inputs, 3, NULL));
        if (fault == 1) {
            assert_ok(tl_shard_writer_open(tl_draft_path(draft, 1), inputs + 3, 3, NULL, &writer,
                                           &error));
            assert_ok(tl_shard_writer_put(writer, &inputs[3], 0, &error));
            assert_fails(tl_shard_writer_close(writer, &error), TL_ERROR_ARGUMENT, "has not come");
        } else if (fault == 2) {
            assert_ok(write_shard(tl_draft_path(draft, 1), inputs + 2, 4, NULL));
        }
        assert_fails(tl_draft_commit(draft, &error), fault ? TL_ERROR_FORMAT : TL_ERROR_NOT_FOUND,
                     causes[fault]);
        assert_int_equal(version_at("out"), 1);
    }
    for (uint64_t first = 0; first < 2; first++) {
        tl_shard_writer *writer = NULL;
        assert_ok(tl_shard_writer_open("file", inputs, 1, NULL, &writer, &error));
        assert_fails(tl_shard_writer_put(writer, &inputs[1 - first], first, &error),
                     TL_ERROR_ARGUMENT, "has room");
        assert_fails(tl_shard_writer_close(writer, &error), TL_ERROR_ARGUMENT, "not failed");
    }
    free(checkpoint);
}

static tl_status replace_a_checkpoint(const void *checkpoint, bool *right) {
    tl_status status = save_in_two(checkpoint);
    long paused = pause_faults();
    long calls = seam.calls;
    *right = version_at("out") == (status == TL_OK ? 2 : 1);
    assert_ok(save_checkpoint("out", 1, 100, IN_SHARDS));
    seam.calls = calls;
    resume_faults(paused);
    return status;
}

static void any_call_may_fail(void **state) {
    (void)state;
    checkpoint *checkpoint = make_checkpoint(2, 100);
    assert_ok(save_checkpoint("out", 1, 100, IN_SHARDS));
    fail_each_call_in_turn(replace_a_checkpoint, checkpoint);
    free(checkpoint);
}

static void a_piece_that_overlaps_an_earlier_one_is_refused(void **state) {
    (void)state;
    static const unsigned char bytes[8] = {0};
    static const uint64_t starts[][2] = {{0, 0}, {4, 4}, {0, 3}, {4, 1}};
    tl_input whole = {sizeof whole,    tl_text_of("w"), TL_DTYPE_U8, 1,
                      (uint64_t[]){8}, .data = bytes};
    tl_input half = whole;
    half.shape = (uint64_t[]){4};
    for (size_t i = 0; i < TL_COUNT_OF(starts); i++) {
        tl_shard_writer *writer = NULL;
        assert_ok(tl_shard_writer_open("shard", &whole, 1, NULL, &writer, &error));
        assert_ok(tl_shard_writer_put(writer, &half, starts[i][0], &error));
        assert_fails(tl_shard_writer_put(writer, &half, starts[i][1], &error), TL_ERROR_ARGUMENT,
                     "overlaps");
        assert_int_not_equal(tl_shard_writer_close(writer, &error), TL_OK);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(pieces_make_the_file_that_a_save_makes),
        TEST(what_is_not_whole_is_not_committed),
        TEST(any_call_may_fail),
        TEST(a_piece_that_overlaps_an_earlier_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
