/* Which files a save into a folder makes, and which it removes. */
#include "checkpoint.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define INDEX "model.safetensors.index.json"
#define ONE_FILE SAVING(.max_shard_size = TL_GIB)
#define TWO_SHARDS SAVING(.max_shard_size = 350)

static void shards_fill_in_the_order_given_and_the_index_is_that_of_transformers(void **state) {
    (void)state;
    assert_ok(save_checkpoint("a/b/f", 1, 100, TWO_SHARDS));
    size_t size = 0;
    char *index = read_file("a/b/f/" INDEX, &size);
    assert_string_equal(index, "{\n  \"metadata\": {\n    \"total_size\": 651\n  },\n"
                               "  \"weight_map\": {\n"
                               "    \"a\": \"model-00002-of-00002.safetensors\",\n"
                               "    \"b\": \"model-00001-of-00002.safetensors\",\n"
                               "    \"c\": \"model-00002-of-00002.safetensors\",\n"
                               "    \"d\": \"model-00002-of-00002.safetensors\",\n"
                               "    \"e\": \"model-00001-of-00002.safetensors\",\n"
                               "    \"f\": \"model-00001-of-00002.safetensors\"\n  }\n}\n");
    free(index);
    assert_ok(save_checkpoint("g", 1, 100, SAVING(.max_shard_size = 1)));
    assert_contains(list_folder("g"), "model-00006-of-00006.safetensors");
}

static void expect_files(int version, const char *listing) {
    assert_int_equal(version_at("f"), version);
    assert_string_equal(list_folder("f"), listing);
}

static void each_layout_replaces_the_other_and_leaves_the_rest_alone(void **state) {
    (void)state;
    write_text("f/config.json", "{}");
    write_text("f/other.safetensors", "someone's");
    assert_ok(save_checkpoint("f", 1, 100, ONE_FILE));
    expect_files(1, "config.json model.safetensors other.safetensors");
    assert_ok(save_checkpoint("f", 2, 100, TWO_SHARDS));
    expect_files(2, "config.json model-00001-of-00002.safetensors "
                    "model-00002-of-00002.safetensors " INDEX " other.safetensors");
    assert_ok(save_checkpoint("f", 3, 100, TWO_SHARDS));
    expect_files(3, "config.json model-v2-00001-of-00002.safetensors "
                    "model-v2-00002-of-00002.safetensors " INDEX " other.safetensors");
    assert_ok(save_checkpoint("f", 4, 100, TWO_SHARDS));
    assert_contains(list_folder("f"), "json model-v3-00001");
    assert_ok(save_checkpoint("f", 5, 100, ONE_FILE));
    expect_files(5, "config.json model.safetensors other.safetensors");
}

static void a_strangers_file_with_a_shards_name_is_not_touched(void **state) {
    (void)state;
    write_text("f/model-00002-of-00002.safetensors", "someone's");
    write_text("kept", "someone's");
    assert_ok(save_checkpoint("f", 1, 100, TWO_SHARDS));
    assert_ok(save_checkpoint("f", 2, 100, ONE_FILE));
    assert_same_files("f/model-00002-of-00002.safetensors", "kept");
}

static void an_old_index_cannot_have_anything_but_its_own_shards_removed(void **state) {
    (void)state;
    static const char *const indexes[] = {
        "{\"weight_map\":{\"a\":\"notes.txt\",\"b\":\"sub/x.safetensors\"}}",
        "{\"weight_map\":{\"a\":\"../x.safetensors\"}}", "not JSON"};
    write_text("x.safetensors", "x");
    write_text("f/sub/x.safetensors", "x");
    write_text("f/notes.txt", "x");
    for (size_t i = 0; i < TL_COUNT_OF(indexes); i++) {
        unlink("f/model.safetensors");
        write_text("f/" INDEX, indexes[i]);
        assert_ok(save_checkpoint("f", 1, 100, ONE_FILE));
        expect_files(1, "model.safetensors notes.txt sub");
        assert_same_files("x.safetensors", "f/sub/x.safetensors");
    }
}

static void an_index_behind_a_single_file_is_another_checkpoint(void **state) {
    (void)state;
    assert_ok(save_checkpoint("f", 1, 100, TWO_SHARDS));
    assert_ok(save_checkpoint("f/model.safetensors", 2, 100, NULL));
    assert_ok(save_checkpoint("f", 3, 100, ONE_FILE));
    assert_fails(save_checkpoint("f", 4, 100, TWO_SHARDS), TL_ERROR_FORMAT, "second checkpoint");
    assert_int_equal(version_at("f"), 3);
    assert_int_equal(version_at("f/" INDEX), 1);

    unlink("f/model-00001-of-00002.safetensors");
    unlink("f/model-00002-of-00002.safetensors");
    assert_ok(save_checkpoint("f", 5, 100, TWO_SHARDS));
    assert_int_equal(version_at("f"), 5);
}

static void shards_that_a_variant_index_names_are_spared(void **state) {
    (void)state;
    assert_ok(save_checkpoint("f", 1, 100, TWO_SHARDS));
    assert_int_equal(link("f/" INDEX, "f/model.safetensors.index.fp16.json"), 0);
    assert_ok(save_checkpoint("f", 2, 100, ONE_FILE));
    assert_int_equal(version_at("f/model.safetensors.index.fp16.json"), 1);
}

static int die_at_rename(const char *call, const char *path, const char *to) {
    (void)call, (void)path;
    if (to && strstr(to, "00002-of"))
        _exit(0);
    return 0;
}

static void save_as(uid_t user, int version) {
    pid_t child = fork();
    if (child == 0)
        _exit(setgid(user) || setuid(user) || save_checkpoint("f", version, 100, TWO_SHARDS));
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void one_users_killed_save_does_not_block_the_next_user(void **state) {
    (void)state;
    if (geteuid() != 0) {
        print_message("skipped: only root can play two users\n");
        skip();
    }
    assert_int_equal(mkdir("f", 0777) || chmod("f", 0777), 0);
    seam.before_change = die_at_rename;
    save_as(2001, 1);
    seam.before_change = NULL;
    save_as(2002, 2);
    assert_int_equal(version_at("f"), 2);
    assert_null(strstr(list_folder("f"), "journal"));
}

static void replacing_a_hub_snapshot_leaves_its_blobs_whole(void **state) {
    (void)state;
    assert_ok(save_checkpoint("blob", 1, 100, NULL));
    assert_int_equal(mkdir("f", 0755), 0);
    assert_int_equal(symlink("../blob", "f/model.safetensors"), 0);
    assert_ok(save_checkpoint("f", 2, 100, TWO_SHARDS));
    assert_int_equal(version_at("f"), 2);
    assert_int_equal(version_at("blob"), 1);
}

static void a_checkpoint_keeps_the_name_of_its_index(void **state) {
    (void)state;
    assert_ok(save_checkpoint("f", 1, 100, TWO_SHARDS));
    assert_int_equal(rename("f/" INDEX, "f/unet.safetensors.index.json"), 0);
    assert_ok(save_checkpoint("f", 2, 100, ONE_FILE));
    expect_files(2, "unet-00001-of-00001.safetensors unet.safetensors.index.json");
    write_text("f/vae.safetensors.index.json", "{}");
    assert_fails(save_checkpoint("f", 3, 100, TWO_SHARDS), TL_ERROR_FORMAT, "ambiguous");
    assert_int_equal(version_at("f/unet.safetensors.index.json"), 2);
}

typedef struct rival {
    checkpoint *source;
    uint64_t shard_size;
    tl_error failure;
} rival;

static void *save_again_and_again(void *argument) {
    rival *rival = argument;
    for (int i = 0; i < 40; i++)
        tl_save("f", rival->source->inputs, CHECKPOINT_TENSORS,
                SAVING(.max_shard_size = rival->shard_size, .no_durable = true), &rival->failure);
    return NULL;
}

/* A reader may find that its model went away under it, but never a mix. */
static void read_during_saves(void) {
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    if (tl_model_open("f", NULL, &model, NULL) == TL_OK &&
        tl_load(model, NULL, &tensors, NULL) == TL_OK) {
        assert_int_equal(tl_tensors_count(tensors), CHECKPOINT_TENSORS);
        int versions[CHECKPOINT_TENSORS];
        for (size_t i = 0; i < CHECKPOINT_TENSORS; i++) {
            const tl_tensor *tensor = tl_tensors_get(tensors, i);
            versions[i] = *(unsigned char *)tl_tensor_data(tensor) ^
                          byte_of(tl_tensor_describe(tensor)->name, 0);
            assert_int_equal(versions[i], versions[0]);
        }
    }
    tl_tensors_free(tensors);
    tl_model_close(model);
}

static void rival_saves_take_turns(void **state) {
    (void)state;
    static const uint64_t shard_sizes[] = {350, 350, 1, TL_GIB};
    rival rivals[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        rivals[i] = (rival){make_checkpoint(i + 1, 100), shard_sizes[i], {0}};
        assert_int_equal(pthread_create(&threads[i], NULL, save_again_and_again, &rivals[i]), 0);
    }
    for (int i = 0; i < 4; i++) {
        while (pthread_tryjoin_np(threads[i], NULL) != 0)
            read_during_saves();
        free(rivals[i].source);
    }
    for (int i = 0; i < 4; i++)
        assert_string_equal(rivals[i].failure.message, "");
    assert_in_range(version_at("f"), 1, 4);
    assert_ok(save_checkpoint("f", 5, 100, ONE_FILE));
    expect_files(5, "model.safetensors");
}

static void *save_one_file_again_and_again(void *argument) {
    rival *rival = argument;
    for (int i = 0; i < 300; i++)
        tl_save("m", rival->source->inputs, CHECKPOINT_TENSORS, SAVING(.no_durable = i % 50 != 0),
                &rival->failure);
    return NULL;
}

static void rival_saves_of_one_file_never_share_their_scratch(void **state) {
    (void)state;
    rival rivals[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        rivals[i] = (rival){make_checkpoint(i + 1, 100 * (size_t)(i + 1)), 0, {0}};
        assert_int_equal(
            pthread_create(&threads[i], NULL, save_one_file_again_and_again, &rivals[i]), 0);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        free(rivals[i].source);
    }
    for (int i = 0; i < 4; i++)
        assert_string_equal(rivals[i].failure.message, "");
    assert_in_range(version_at("m"), 1, 4);
}

/* As if one save swept the new slot away, and another made its bare file under that name. */
static void replace_the_slot_with_a_file(const char *path, const char *to) {
    (void)to;
    if (strstr(path, ".tensorlift-0/lock") && rmdir(".tensorlift-0") == 0)
        write_text(".tensorlift-0", "another save's");
}

static void a_save_that_loses_its_slot_to_a_file_takes_the_next(void **state) {
    (void)state;
    checkpoint *source = make_checkpoint(1, 100);
    tl_error error = {0};
    seam.before_path = replace_the_slot_with_a_file;
    tl_save("m", source->inputs, CHECKPOINT_TENSORS, NULL, &error);
    free(source);
    assert_string_equal(error.message, "");
    assert_int_equal(access(".tensorlift-0", F_OK), 0);
    assert_int_equal(version_at("m"), 1);
}

static void a_mount_with_no_locks_or_links_can_be_saved_to(void **state) {
    (void)state;
    seam.flock = ENOLCK;
    seam.link = EPERM;
    seam.fallocate = EOPNOTSUPP;
    assert_ok(save_checkpoint("f", 1, 100, TWO_SHARDS));
    assert_ok(save_checkpoint("f", 2, 100, TWO_SHARDS));
    assert_ok(save_checkpoint("f", 3, 100, ONE_FILE));
    expect_files(3, "model.safetensors");
}

static void on_a_network_mount_another_machines_save_is_left_to_run(void **state) {
    (void)state;
    seam.file_system = 0x6969; /* NFS */
    write_text("f/.tensorlift-0/lock", "another machine's boot");
    write_text("f/.tensorlift-0/1-0.part", "being written");
    assert_ok(save_checkpoint("f", 1, 100, ONE_FILE));
    assert_string_equal(list_folder("f/.tensorlift-0"), "1-0.part lock");
    struct timespec long_ago[] = {{1, 0}, {1, 0}};
    assert_int_equal(utimensat(AT_FDCWD, "f/.tensorlift-0/lock", long_ago, 0), 0);
    assert_int_equal(utimensat(AT_FDCWD, "f/.tensorlift-0/1-0.part", long_ago, 0), 0);
    assert_ok(save_checkpoint("f", 2, 100, ONE_FILE));
    expect_files(2, "model.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(shards_fill_in_the_order_given_and_the_index_is_that_of_transformers),
        TEST(each_layout_replaces_the_other_and_leaves_the_rest_alone),
        TEST(a_strangers_file_with_a_shards_name_is_not_touched),
        TEST(an_old_index_cannot_have_anything_but_its_own_shards_removed),
        TEST(an_index_behind_a_single_file_is_another_checkpoint),
        TEST(shards_that_a_variant_index_names_are_spared),
        TEST(one_users_killed_save_does_not_block_the_next_user),
        TEST(replacing_a_hub_snapshot_leaves_its_blobs_whole),
        TEST(a_checkpoint_keeps_the_name_of_its_index),
        TEST(rival_saves_take_turns),
        TEST(rival_saves_of_one_file_never_share_their_scratch),
        TEST(a_save_that_loses_its_slot_to_a_file_takes_the_next),
        TEST(a_mount_with_no_locks_or_links_can_be_saved_to),
        TEST(on_a_network_mount_another_machines_save_is_left_to_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
