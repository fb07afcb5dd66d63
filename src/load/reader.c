/* Reading ahead is a stream, the window, over the tensors that the predictor predicts. Those that
 * it delivers before they are asked for are parked. Every other request is a stream of one. */
#include <tensorlift/reader.h>

#include <pthread.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "load/access_predictor.h"
#include "load/plan/options.h"
#include "load/stream.h"
#include "load/tensor.h"
#include "os/system.h"

#define DEFAULT_BUDGET (256 * TL_MIB)

/* What a tensor counts as at least, so that credit and budget also bound the number of them. */
#define LEAST_WEIGHT (4 * TL_KIB)

enum {
    SHORTEST_SEQUENCE = 3,
    CREDIT_FACTOR = 4,
    MOST_PASSED = 64, /* A window ends where this many tensors in a row are dealt with already. */
};

typedef enum state {
    FRESH,
    PLANNED,
    PARKED,
    SERVED,
} state;

typedef struct entry {
    state state;
    uint64_t distance; /* If it is planned: the weight of the window's tensors before it. */
    tl_tensor *tensor; /* If it is parked. */
} entry;

typedef struct window {
    tl_stream *stream;
    size_t *positions;
    size_t count;
    size_t capacity;
    size_t next;
} window;

struct tl_reader {
    tl_model *model;
    tl_load_options options; /* Its context is a reference. */
    bool owns_context;
    tl_views *views; /* For the map engine: one for each shard. */
    size_t view_count;
    pid_t process;        /* A forked child has neither the lock's holder nor the threads. */
    pthread_mutex_t lock; /* Guards all below. */
    tl_access_predictor predictor;
    uint64_t credit; /* What may still be read on speculation. */
    window window;
    uint64_t parked_weight;
    uint64_t budget; /* That of the options, or less where memory is short. */
    entry entries[];
};

static uint64_t weight_of(const tl_reader *reader, size_t position) {
    return tl_max(reader->model->tensors[position]->size, LEAST_WEIGHT);
}

static void close_window(tl_reader *reader) {
    window *window = &reader->window;
    tl_stream_close(window->stream);
    while (window->next < window->count)
        reader->entries[window->positions[window->next++]].state = FRESH;
    window->stream = NULL;
    window->count = window->next = 0;
}

static void drop_parked(tl_reader *reader) {
    for (size_t i = 0; reader->parked_weight > 0; i++) {
        if (reader->entries[i].state != PARKED)
            continue;
        tl_tensor_free(reader->entries[i].tensor);
        reader->entries[i].state = FRESH;
        reader->parked_weight -= weight_of(reader, i);
    }
}

static bool add_to_window(tl_reader *reader, size_t position, uint64_t distance) {
    window *window = &reader->window;
    if (window->count == window->capacity) {
        size_t *grown = tl_grow(window->positions, &window->capacity, sizeof *grown);
        if (!grown)
            return false;
        window->positions = grown;
    }
    window->positions[window->count++] = position;
    reader->entries[position] = (entry){PLANNED, distance, NULL};
    return true;
}

/* It starts with the tensor that is being asked for, which costs no credit. */
static void plan_window(tl_reader *reader) {
    uint64_t distance = 0;
    for (size_t steps = 0, passed = 0; passed < MOST_PASSED; steps++) {
        size_t position = tl_access_predictor_ahead(&reader->predictor, steps);
        if (position == TL_NO_POSITION)
            return;
        passed = reader->entries[position].state == FRESH ? 0 : passed + 1;
        if (passed > 0)
            continue;
        uint64_t cost = steps > 0 ? weight_of(reader, position) : 0;
        if (cost > reader->credit || !add_to_window(reader, position, distance))
            return;
        reader->credit -= cost;
        distance += weight_of(reader, position);
    }
}

/* If it cannot be opened, the request is served alone, and meets its own errors. */
static tl_status open_window(tl_reader *reader, tl_error *error) {
    window *window = &reader->window;
    close_window(reader);
    plan_window(reader);
    tl_request *requests = window->count > 1 ? tl_allocate(window->count, sizeof *requests) : NULL;
    for (size_t i = 0; requests && i < window->count; i++)
        requests[i] = (tl_request){.struct_size = sizeof *requests,
                                   .name = reader->model->tensors[window->positions[i]]->name};
    tl_load_options options = reader->options;
    options.requests = requests;
    options.request_count = window->count;
    /* Nobody hears of a tensor before asking for it. */
    options.on_damage = NULL;
    options.on_warning = NULL;
    tl_load_mode mode = {.is_stream = true, .is_ahead = true, .views = reader->views};
    tl_status status =
        requests ? tl_stream_start(reader->model, &options, mode, &window->stream, error) : TL_OK;
    free(requests);
    if (window->stream)
        reader->budget = tl_stream_fitted_budget(window->stream);
    else
        close_window(reader);
    return status == TL_ERROR_CANCELLED ? status : TL_OK;
}

/* A failure may be that of a tensor that nobody wants, so it only ends the window. */
static tl_status pull(tl_reader *reader, const entry *wanted, tl_error *error) {
    window *window = &reader->window;
    tl_status status = TL_OK;
    while (wanted->state == PLANNED) {
        size_t position = window->positions[window->next];
        tl_tensor *tensor = NULL;
        if (reader->parked_weight > reader->budget)
            drop_parked(reader);
        status = tl_stream_next(window->stream, &tensor, error);
        if (tensor) {
            reader->entries[position] = (entry){PARKED, 0, tensor};
            reader->parked_weight += weight_of(reader, position);
            window->next++;
        }
        if (!tensor || window->next == window->count)
            close_window(reader);
    }
    return status == TL_ERROR_CANCELLED ? status : TL_OK;
}

static bool is_in_reach(const tl_reader *reader, const entry *planned) {
    const entry *next = &reader->entries[reader->window.positions[reader->window.next]];
    return planned->distance - next->distance <= reader->budget;
}

/* Marks a whole tensor as served, and hands it over if reading ahead has it or should start now.
 * The lock is held. */
static tl_status serve(tl_reader *reader, size_t position, tl_tensor **tensor, tl_error *error) {
    entry *entry = &reader->entries[position];
    const tl_access_predictor *predictor = &reader->predictor;
    tl_access_predictor_record(&reader->predictor, position);
    if (predictor->length > 1 || entry->state != FRESH)
        reader->credit += CREDIT_FACTOR * weight_of(reader, position);
    if (entry->state == PLANNED && !is_in_reach(reader, entry))
        close_window(reader);
    tl_status status = TL_OK;
    if (entry->state == FRESH && predictor->length >= SHORTEST_SEQUENCE && !predictor->went_back)
        status = open_window(reader, error);
    if (status == TL_OK)
        status = pull(reader, entry, error);
    if (entry->state == PARKED) {
        *tensor = entry->tensor;
        reader->parked_weight -= weight_of(reader, position);
    }
    if (status == TL_OK)
        entry->state = SERVED;
    return status;
}

static tl_status read_alone(const tl_reader *reader, const tl_request *request, tl_tensor **tensor,
                            tl_error *error) {
    tl_load_options options = reader->options;
    options.requests = request;
    options.request_count = 1;
    tl_load_mode mode = {.is_stream = true, .is_alone = true, .views = reader->views};
    tl_stream *stream = NULL;
    tl_status status = tl_stream_start(reader->model, &options, mode, &stream, error);
    if (status == TL_OK)
        status = tl_stream_next(stream, tensor, error);
    tl_stream_close(stream);
    return status;
}

static size_t find_whole(const tl_reader *reader, const tl_request *request) {
    if (!request->name.data || request->slice_count > 0 || request->buffer || request->dtype)
        return TL_NO_POSITION;
    return tl_names_find(reader->model->names, request->name);
}

tl_status tl_reader_get(tl_reader *reader, const tl_request *given, tl_tensor **tensor,
                        tl_error *error) {
    if (tensor)
        *tensor = NULL;
    if (!reader || !given || !tensor)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_reader_get needs a reader, a request and an output");
    tl_request request;
    tl_status status = tl_options_copy(&request, sizeof request, given, "tl_request", error);
    if (status != TL_OK)
        return status;
    size_t position = find_whole(reader, &request);
    if (position != TL_NO_POSITION && reader->process == tl_sys_process()) {
        tl_error cause;
        pthread_mutex_lock(&reader->lock);
        if (reader->entries[position].state != SERVED)
            status = serve(reader, position, tensor, &cause);
        pthread_mutex_unlock(&reader->lock);
        if (status != TL_OK)
            return tl_fail_as(error, &cause);
    }
    if (!*tensor)
        return read_alone(reader, given, tensor, error);
    tl_tensor_warn_of_cast(*tensor, true, TL_WARNER_OF(&reader->options));
    return TL_OK;
}

static tl_status map_shards(tl_reader *reader, tl_error *error) {
    const tl_model *model = reader->model;
    reader->views = tl_allocate(model->shard_count, sizeof *reader->views);
    tl_status status = reader->views ? TL_OK : tl_fail_memory(error);
    for (; status == TL_OK && reader->view_count < model->shard_count; reader->view_count++)
        status = tl_views_init(&reader->views[reader->view_count],
                               model->sources[reader->view_count], error);
    return status;
}

tl_status tl_reader_open(const tl_model *model, const tl_load_options *given, tl_reader **result,
                         tl_error *error) {
    if (result)
        *result = NULL;
    if (!model || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_reader_open needs a model and an output");
    tl_load_options options;
    tl_status status = tl_load_options_read(&options, given, error);
    if (status != TL_OK)
        return status;
    status = tl_gpu_find(options.device, &(const tl_gpu *){NULL}, error);
    if (status != TL_OK)
        return status;
    if (options.requests || options.only_count > 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a reader's options cannot choose tensors");
    options.budget = options.budget ? options.budget : DEFAULT_BUDGET;
    tl_reader *reader = tl_allocate_zeroed(sizeof *reader + model->tensor_count * sizeof(entry), 1);
    if (!reader)
        return tl_fail_memory(error);
    *reader = (tl_reader){.model = tl_model_use(model),
                          .options = options,
                          .process = tl_sys_process(),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .predictor.model = model};
    reader->options.context = tl_context_retain(options.context);
    reader->owns_context = !reader->options.context;
    status = reader->owns_context ? tl_context_open(NULL, &reader->options.context, error) : TL_OK;
    if (status == TL_OK && options.engine == TL_ENGINE_MAP)
        status = map_shards(reader, error);
    if (status == TL_OK)
        *result = reader;
    else
        tl_reader_close(reader);
    return status;
}

void tl_reader_close(tl_reader *reader) {
    /* In a forked child, another thread may have been in the middle of changing it. */
    if (!reader || reader->process != tl_sys_process())
        return;
    close_window(reader);
    drop_parked(reader);
    for (size_t i = 0; i < reader->view_count; i++)
        tl_views_free(&reader->views[i]);
    free(reader->views);
    free(reader->window.positions);
    tl_access_predictor_free(&reader->predictor);
    pthread_mutex_destroy(&reader->lock);
    tl_model_close(reader->model);
    (reader->owns_context ? tl_context_close : tl_context_unref)(reader->options.context);
    free(reader);
}
