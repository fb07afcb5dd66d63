/* Saves and loads that take turns at each call, on a network mount whose locks do not work and
 * whose inode numbers do not last. A save that is kept waiting revokes the other, though that is
 * alive. One that stands still stands for one that was killed, and for one that wakes up later. */
#include "checkpoint.h"

#include <pthread.h>
#include <semaphore.h>

#include "os/system.h"
#include "save/sink/lock.h"

#define FUSE 0x65735546
#define NOTHING 0
#define SINGLE TL_GIB
#define SHARDS 350

enum {
    OLD = 1,
    FIRST,
    SECOND,
    THIRD,
    SIZE = 100,
    TO_THE_END = 1 << 20,
};

typedef struct actor {
    int version; /* That it saves; or 0 for a reader, which sets it. */
    uint64_t shard_size;
    pthread_t thread;
    sem_t may_run;
    int steps_left;
    bool is_done;
    tl_error error;
} actor;

static sem_t has_paused;
static _Thread_local actor *current;

/* A save's steps in its own slot concern nobody else, and neither does its looking at a file: the
 * next change or listing is where a pause makes a difference. A reader pauses at every call. */
static bool is_step(const char *path, const char *to) {
    if (!current || current->shard_size == 0)
        return current;
    const char *name = strrchr(path, '/');
    return to ? !strstr(to, "rename-") : name && strcmp(name, "/f") == 0;
}

static void step(const char *path, const char *to) {
    if (is_step(path, to) && current->steps_left-- == 0) {
        sem_post(&has_paused);
        sem_wait(&current->may_run);
        current->steps_left--;
    }
}

/* Returns 0 for a mix. */
static int version_of(const tl_tensors *tensors) {
    int version = 0;
    for (size_t i = 0; i < CHECKPOINT_TENSORS && tl_tensors_count(tensors) == CHECKPOINT_TENSORS;
         i++) {
        const tl_tensor *tensor = tl_tensors_get(tensors, i);
        int own =
            *(unsigned char *)tl_tensor_data(tensor) ^ byte_of(tl_tensor_describe(tensor)->name, 0);
        if (i > 0 && own != version)
            return 0;
        version = own;
    }
    return version;
}

static void read_folder(actor *self) {
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    tl_model_options holding = {sizeof holding, .hold_files = true};
    if (tl_model_open("f", &holding, &model, &self->error) == TL_OK &&
        tl_load(model, &(tl_load_options){sizeof(tl_load_options), .cache = TL_CACHE_KEEP},
                &tensors, &self->error) == TL_OK)
        self->version = version_of(tensors);
    tl_tensors_free(tensors);
    tl_model_close(model);
}

static void *act(void *argument) {
    actor *self = current = argument;
    sem_wait(&self->may_run);
    if (self->shard_size == 0) {
        read_folder(self);
    } else {
        checkpoint *source = make_checkpoint(self->version, SIZE);
        tl_save("f", source->inputs, CHECKPOINT_TENSORS,
                SAVING(.max_shard_size = self->shard_size, .no_durable = true), &self->error);
        free(source);
    }
    self->is_done = true;
    sem_post(&has_paused);
    return NULL;
}

static void start(actor *self, int version, uint64_t shard_size) {
    *self = (actor){.version = version, .shard_size = shard_size};
    sem_init(&self->may_run, 0, 0);
    assert_int_equal(pthread_create(&self->thread, NULL, act, self), 0);
}

/* A save may put its own version in place, and do nothing else that a reader would see. If it
 * reports success, that version has been in place. */
static void advance(actor *self, int steps, int *visible, unsigned *were_visible) {
    if (self->is_done)
        return;
    self->steps_left = steps;
    sem_post(&self->may_run);
    sem_wait(&has_paused);
    if (self->is_done)
        pthread_join(self->thread, NULL);
    int now = version_at("f");
    assert_true(now == *visible || (self->shard_size > 0 && now == self->version));
    *visible = now;
    *were_visible |= now == NO_CHECKPOINT ? 0 : 1U << now;
    if (self->is_done && self->shard_size > 0 && self->version != NO_CHECKPOINT)
        assert_int_equal(self->error.status == TL_OK, *were_visible >> self->version & 1);
}

static int set_scene(uint64_t layout) {
    seam.file_system = FUSE;
    seam.flock = ENOLCK;
    seam.sleep_takes = TL_HEARTBEAT_TIMEOUT;
    seam.before_path = step;
    sem_init(&has_paused, 0, 0);
    remove_tree("f");
    write_text("f/keep", "someone's");
    if (layout != NOTHING)
        assert_ok(
            save_checkpoint("f", OLD, SIZE, SAVING(.max_shard_size = layout, .no_durable = true)));
    return layout == NOTHING ? NO_CHECKPOINT : OLD;
}

static void assert_nothing_is_left_over(void) {
    assert_ok(
        save_checkpoint("f", OLD, SIZE, SAVING(.max_shard_size = SINGLE, .no_durable = true)));
    assert_string_equal(list_folder("f"), "keep model.safetensors");
}

/* The layouts of the old checkpoint and of the two saves. */
typedef struct scene {
    uint64_t old;
    uint64_t first;
    uint64_t second;
} scene;

/* Returns a bit for each of the two that was not done after its steps. */
static unsigned play_writers(const scene *scene, int first_steps, int second_steps,
                             bool has_third) {
    actor first;
    actor second;
    actor third;
    int visible = set_scene(scene->old);
    unsigned seen = 0;
    seam.fresh_inodes = true;
    start(&first, FIRST, scene->first);
    start(&second, SECOND, scene->second);
    advance(&first, first_steps, &visible, &seen);
    advance(&second, second_steps, &visible, &seen);
    unsigned paused = (unsigned)!first.is_done | (unsigned)!second.is_done << 1;
    if (has_third) {
        start(&third, THIRD, SHARDS);
        advance(&third, TO_THE_END, &visible, &seen);
        assert_int_equal(visible, THIRD);
    }
    advance(&first, TO_THE_END, &visible, &seen);
    advance(&second, TO_THE_END, &visible, &seen);
    assert_true(visible >= FIRST);
    assert_nothing_is_left_over();
    return paused;
}

static void two_saves_that_pause_anywhere_lose_and_mix_nothing(void **state) {
    unsigned paused = 3;
    for (int first = 1; paused & 1; first++) {
        paused = 3;
        for (int second = 1; paused & 2; second++)
            paused = play_writers(*state, first, second, (first + second) % 2);
    }
}

static unsigned play_reader(const scene *scene, int reader_steps, int second_steps) {
    actor reader;
    actor first;
    actor second;
    int visible = set_scene(scene->old);
    unsigned seen = 1U << OLD;
    start(&reader, 0, 0);
    start(&first, FIRST, scene->first);
    start(&second, SECOND, scene->second);
    advance(&reader, reader_steps, &visible, &seen);
    unsigned paused = !reader.is_done;
    advance(&first, TO_THE_END, &visible, &seen);
    advance(&second, second_steps, &visible, &seen);
    paused |= (unsigned)!second.is_done << 1;
    advance(&reader, TO_THE_END, &visible, &seen);
    advance(&second, TO_THE_END, &visible, &seen);
    assert_string_equal(reader.error.message, "");
    assert_in_range(reader.version, OLD, SECOND);
    return paused;
}

static void a_reader_that_pauses_anywhere_gets_one_whole_version(void **state) {
    unsigned paused = 3;
    for (int reader = 0; paused & 1; reader++) {
        paused = 3;
        for (int second = reader % 3; paused & 2; second += 3)
            paused = play_reader(*state, reader, second);
    }
}

static bool count_and_cancel(void *calls, uint64_t done, uint64_t total) {
    return done < total || ++*(int *)calls < 5;
}

static void the_wait_for_a_save_that_lives_is_bounded_and_can_be_cancelled(void **state) {
    (void)state;
    actor first;
    int visible = set_scene(SHARDS);
    unsigned seen = 0;
    seam.flock = 0;
    start(&first, FIRST, SHARDS);
    while (!strstr(list_folder("f"), "-v2-"))
        advance(&first, 1, &visible, &seen);
    assert_fails(save_checkpoint("f", SECOND, SIZE, SAVING(.max_shard_size = SHARDS)), TL_ERROR_IO,
                 "another save is committing");
    assert_int_equal(error.system_code, EBUSY);
    seam.sleep_takes = TL_SECOND;
    int calls = 0;
    assert_fails(save_checkpoint("f", SECOND, SIZE,
                                 SAVING(.max_shard_size = SHARDS, .progress = count_and_cancel,
                                        .progress_context = &calls)),
                 TL_ERROR_CANCELLED, "cancelled");
    advance(&first, TO_THE_END, &visible, &seen);
    assert_int_equal(visible, FIRST);
    assert_nothing_is_left_over();
}

static void a_revoked_save_says_so(void **state) {
    (void)state;
    actor first;
    int visible = set_scene(SHARDS);
    unsigned seen = 0;
    start(&first, FIRST, SHARDS);
    while (!strstr(list_folder("f"), "-v2-"))
        advance(&first, 1, &visible, &seen);
    assert_ok(save_checkpoint("f", SECOND, SIZE, SAVING(.max_shard_size = SHARDS)));
    visible = SECOND;
    advance(&first, TO_THE_END, &visible, &seen);
    assert_contains(first.error.message, "takes it for dead");
    assert_int_equal(visible, SECOND);
}

static scene scenes[] = {{NOTHING, SHARDS, SHARDS}, {SHARDS, SHARDS, SHARDS},
                         {SHARDS, SINGLE, SHARDS},  {SHARDS, SHARDS, SINGLE},
                         {SINGLE, SHARDS, SHARDS},  {SINGLE, SHARDS, SINGLE},
                         {SINGLE, SINGLE, SHARDS}};

#define TEST_SCENE(function, number)                                                               \
    { #function " (" #number ")", function, enter_scratch, leave_scratch, &scenes[number] }
#define TEST_OLD_SCENES(function)                                                                  \
    TEST_SCENE(function, 1), TEST_SCENE(function, 2), TEST_SCENE(function, 3),                     \
        TEST_SCENE(function, 4), TEST_SCENE(function, 5), TEST_SCENE(function, 6)

int main(void) {
    /* Thousands of saves go much faster in memory. */
    if (access("/dev/shm", W_OK) == 0)
        setenv("TMPDIR", "/dev/shm", true);
    const struct CMUnitTest tests[] = {
        TEST_SCENE(two_saves_that_pause_anywhere_lose_and_mix_nothing, 0),
        TEST_OLD_SCENES(two_saves_that_pause_anywhere_lose_and_mix_nothing),
        TEST_OLD_SCENES(a_reader_that_pauses_anywhere_gets_one_whole_version),
        TEST(the_wait_for_a_save_that_lives_is_bounded_and_can_be_cancelled),
        TEST(a_revoked_save_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
