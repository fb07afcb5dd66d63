/* Every source, engine, destination and manner of loading together. The slices, casts, checksums,
 * strides, contexts, settings and cancelling of each load come from a seed, which TENSORLIFT_SEED
 * changes. */
#include "checkpoint.h"
#include "gpus.h"
#include "peers.h"
#include "reference.h"

#include "driver/zstd.h"
#include "memory/buffer.h"
#include "memory/device.h"

enum {
    MOST_REQUESTS = 6,
    GUARD = 64, /* Bytes around each destination, which must stay zero. */
};

typedef enum source {
    ONE_FILE,
    SHARDS,
    DAMAGED,
    SERVED,
    PATCHED, /* Another version, and the delta from there. */
    SOURCES
} source;
typedef enum destination {
    OWN,
    BUFFER,
    ALLOCATOR,
    OWN_ON_GPU,
    GPU_BUFFER,
    GPU_ALLOCATOR,
    DESTINATIONS
} destination;
typedef enum mode {
    AT_ONCE,
    STREAM,
    READER,
    MANNERS
} mode;

static const spec specs[] = {
    {"large", TL_DTYPE_BF16, 2, {301, 1021}}, {"wide", TL_DTYPE_F32, 2, {3, 40001}},
    {"cube", TL_DTYPE_F16, 3, {17, 33, 65}},  {"double", TL_DTYPE_F64, 1, {9001}},
    {"fp8", TL_DTYPE_F8_E4M3, 2, {129, 255}}, {"bytes", TL_DTYPE_U8, 4, {3, 5, 7, 11}},
    {"index", TL_DTYPE_I64, 2, {64, 64}},     {"scalar", TL_DTYPE_F32, 0, {0}},
    {"empty", TL_DTYPE_F16, 2, {0, 4}},
};

typedef struct trial {
    source source;
    destination destination;
    mode mode;
    const tl_model *model;
    tl_load_options options;
    tl_request requests[MOST_REQUESTS];
    tl_slice slices[MOST_REQUESTS][4];
    reference expected[MOST_REQUESTS];
    size_t spacings[MOST_REQUESTS]; /* In a buffer, the elements lie so many apart. */
    int64_t strides[MOST_REQUESTS][4];
    bool has_arrived[MOST_REQUESTS];
    tl_buffer *buffer;
    uint64_t reports_left; /* Before the progress callback cancels. */
    size_t arrived;
    size_t damaged;
} trial;

static uint64_t seed;
static tl_context *shared_context;

static uint64_t below(uint64_t limit) {
    return random_below(&seed, limit);
}

static void write_sources(void) {
    tl_input inputs[TL_COUNT_OF(specs)];
    for (size_t i = 0; i < TL_COUNT_OF(specs); i++) {
        const spec *spec = &specs[i];
        size_t width = tl_dtype_bits(spec->dtype) / 8;
        size_t count = 1;
        for (size_t k = 0; k < spec->rank; k++)
            count *= spec->shape[k];
        unsigned char *data = malloc(count * width + 1);
        for (size_t k = 0; k < count; k++) {
            if (spec->dtype == TL_DTYPE_U8 || spec->dtype == TL_DTYPE_I64)
                memcpy(data + k * width, &(uint64_t){below(UINT64_MAX)}, width);
            else
                encode_number(data + k * width, spec->dtype, (unsigned)below(width > 1 ? 256 : 16));
        }
        inputs[i] =
            (tl_input){sizeof *inputs, tl_text_of(spec->name), spec->dtype, spec->rank, spec->shape,
                       .data = data};
    }
    size_t count = TL_COUNT_OF(inputs);
    assert_ok(tl_save("file", inputs, count, SAVING(.checksum = true), &error));
    assert_ok(
        tl_save("damaged", inputs, count, SAVING(.checksum = true, .align_data = true), &error));
    assert_ok(tl_save("shards", inputs, count, SAVING(.checksum = true, .max_shard_size = 200000),
                      &error));
    for (size_t i = 0; i + 1 < count; i++) { /* The first changes a little, and later ones more. */
        size_t size = tl_dtype_bits(specs[i].dtype) / 8;
        for (size_t k = 0; k < specs[i].rank; k++)
            size *= specs[i].shape[k];
        for (size_t at = 0; at < size; at += 1 + below(300 >> i))
            ((unsigned char *)inputs[i].data)[at] ^= (unsigned char)below(256);
    }
    inputs[2].name = tl_text_of("renamed");
    assert_ok(tl_save("base", inputs, count, SAVING(.checksum = below(2)), &error));
    for (size_t i = 0; i < count; i++)
        free((void *)inputs[i].data);
    tl_model *model = open_model("damaged");
    uint64_t start = tl_header_data_offset(tl_model_shard(model, 0)->header);
    uint64_t offset = tl_model_find(model, tl_text_of("large"))->offset + 300000;
    tl_model_close(model);
    flip_bit("damaged", start + offset);
}

static tl_dtype choose_cast(void) {
    static const tl_dtype targets[] = {TL_DTYPE_F64, TL_DTYPE_F32, TL_DTYPE_F16, TL_DTYPE_BF16};
    return below(3) ? 0 : targets[below(TL_COUNT_OF(targets))];
}

static tl_slice choose_slice(size_t dimension, uint64_t length) {
    int64_t first = (int64_t)below(length);
    int64_t last = first + (int64_t)below(length - (uint64_t)first);
    int64_t step = below(2) ? 1 : 1 + (int64_t)below(5);
    if (below(4))
        return (tl_slice){dimension, first, last + 1, step};
    return (tl_slice){dimension, last, first > 0 ? first - 1 : INT64_MIN, -step};
}

static void choose_strides(trial *trial, size_t index, size_t rank) {
    const reference *expected = &trial->expected[index];
    bool has_buffer = trial->destination == BUFFER || trial->destination == GPU_BUFFER;
    trial->spacings[index] = has_buffer && below(4) == 0 ? 2 + below(2) : 1;
    uint64_t stride = trial->spacings[index] * tl_dtype_bits(expected->dtype) / 8;
    for (size_t k = rank; k-- > 0; stride *= tl_max(expected->shape[k], 1))
        trial->strides[index][k] = (int64_t)stride;
    trial->requests[index].strides = trial->spacings[index] > 1 ? trial->strides[index] : NULL;
}

/* A reader reads ahead only when it is asked for neighbours, whole. */
static void choose_requests(trial *trial, const tl_model *plain) {
    bool is_in_order = below(3) == 0;
    size_t first = below(TL_COUNT_OF(specs));
    size_t end = 0;
    trial->options.request_count = 1 + below(MOST_REQUESTS);
    for (size_t i = 0; i < trial->options.request_count; i++) {
        const tl_tensor_info *tensor = tl_model_tensor(
            plain, (is_in_order ? first + i : below(UINT32_MAX)) % TL_COUNT_OF(specs));
        tl_request *request = &trial->requests[i];
        *request = (tl_request){sizeof *request, tensor->name, trial->slices[i],
                                .dtype = is_in_order ? 0 : choose_cast()};
        for (size_t k = 0; !is_in_order && tensor->size > 0 && k < tensor->rank; k++) {
            if (below(3) == 0)
                trial->slices[i][request->slice_count++] = choose_slice(k, tensor->shape[k]);
        }
        trial->expected[i] =
            read_reference(plain, request, request->dtype ? request->dtype : trial->options.dtype);
        request->buffer_offset = end + GUARD + below(64);
        choose_strides(trial, i, tensor->rank);
        end = request->buffer_offset + trial->expected[i].size * trial->spacings[i];
    }
    if (trial->destination != BUFFER && trial->destination != GPU_BUFFER)
        return;
    assert_ok(tl_buffer_allocate(trial->destination == BUFFER ? HOST : GPU, end + GUARD,
                                 &trial->buffer, &error));
    for (size_t i = 0; i < trial->options.request_count; i++)
        trial->requests[i].buffer = trial->buffer;
}

static void *allocate(void *context, const tl_tensor_info *tensor, void **owner) {
    tl_buffer *buffer = NULL;
    tl_buffer_allocate(((const trial *)context)->options.device, tensor->size, &buffer, NULL);
    *owner = buffer;
    return buffer ? tl_buffer_data(buffer) : NULL;
}

static void release(void *owner) {
    tl_buffer_release(owner);
}

static bool count_down(void *context, uint64_t done, uint64_t total) {
    trial *trial = context;
    assert_true(done <= total);
    return trial->reports_left > 0 && trial->reports_left--;
}

static void count_damage(void *context, const tl_tensor_info *tensor, const char *message) {
    assert_string_equal(tensor->name.data, "large");
    assert_contains(message, "is damaged");
    ((trial *)context)->damaged++;
}

static void choose_options(trial *trial, tl_engine engine) {
    bool allocates = trial->destination == ALLOCATOR || trial->destination == GPU_ALLOCATOR;
    bool is_for_gpu = trial->destination == OWN_ON_GPU || trial->destination == GPU_ALLOCATOR;
    tl_load_options *options = &trial->options;
    *options = (tl_load_options){.struct_size = sizeof *options,
                                 .requests = trial->requests,
                                 .engine = engine,
                                 .progress = count_down,
                                 .progress_context = trial,
                                 .on_damage = count_damage,
                                 .damage_context = trial,
                                 .device = is_for_gpu ? GPU : HOST,
                                 .allocate = allocates ? allocate : NULL,
                                 .release = allocates ? release : NULL,
                                 .allocator_context = trial};
    options->cache = (tl_cache)below(3);
    if (options->cache == (engine == TL_ENGINE_MAP ? TL_CACHE_BYPASS : TL_CACHE_KEEP) &&
        (engine == TL_ENGINE_MAP || engine == TL_ENGINE_CUFILE))
        options->cache = TL_CACHE_AUTO;
    options->budget = below(2) ? 0 : 1 + below(TL_MIB);
    options->threads = below(4);
    options->request_size = below(4) ? 16 * TL_KIB << below(4) : 0;
    options->alignment = below(2) ? 0 : (size_t)8 << below(10);
    options->dtype = choose_cast();
    options->context = below(2) ? shared_context : NULL;
    options->verify = trial->source == DAMAGED || below(2);
    trial->reports_left = below(5) ? UINT64_MAX : below(4);
}

static void check_tensor(trial *trial, size_t index, const tl_tensor *tensor) {
    const reference *expected = &trial->expected[index];
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    assert_string_equal(info->name.data, trial->requests[index].name.data);
    assert_int_equal(info->dtype, expected->dtype);
    assert_int_equal(info->size, expected->size);
    for (size_t i = 0; i < info->rank; i++)
        assert_int_equal(info->shape[i], expected->shape[i]);
    assert_int_equal(tl_tensor_device(tensor).kind, trial->destination >= OWN_ON_GPU);
    if (!trial->buffer && !trial->options.allocate && trial->options.alignment)
        assert_int_equal((uintptr_t)tl_tensor_data(tensor) % trial->options.alignment, 0);
    if (!trial->requests[index].strides) {
        unsigned char *bytes = fetch(tensor);
        assert_true(memcmp(bytes, expected->bytes, expected->size) == 0);
        free(bytes);
    }
    trial->has_arrived[index] = true;
    trial->arrived++;
}

static tl_status load_at_once(trial *trial) {
    tl_tensors *tensors = NULL;
    tl_status status = tl_load(trial->model, &trial->options, &tensors, &error);
    for (size_t i = 0; tensors && i < tl_tensors_count(tensors); i++)
        check_tensor(trial, i, tl_tensors_get(tensors, i));
    if (tensors && trial->source != PATCHED)
        assert_int_equal(tl_tensors_report(tensors)->verified,
                         trial->options.verify ? trial->arrived : 0);
    tl_tensors_free(tensors);
    return status;
}

/* Both go on after a damaged tensor. */
static tl_status load_one_by_one(trial *trial) {
    tl_stream *stream = NULL;
    tl_reader *reader = NULL;
    tl_load_options options = trial->options;
    if (trial->mode == READER) {
        options.requests = NULL;
        options.request_count = 0;
    }
    tl_status status = trial->mode == READER
                           ? tl_reader_open(trial->model, &options, &reader, &error)
                           : tl_stream_open(trial->model, &options, &stream, &error);
    size_t damaged = 0;
    for (size_t i = 0; status == TL_OK && i < trial->options.request_count; i++) {
        tl_tensor *tensor = NULL;
        status = reader ? tl_reader_get(reader, &trial->requests[i], &tensor, &error)
                        : tl_stream_next(stream, &tensor, &error);
        if (status == TL_OK)
            check_tensor(trial, i, tensor);
        tl_tensor_free(tensor);
        damaged += status == TL_ERROR_DAMAGED;
        status = status == TL_ERROR_DAMAGED ? TL_OK : status;
    }
    tl_stream_close(stream);
    tl_reader_close(reader);
    if (status == TL_OK)
        assert_int_equal(trial->arrived + damaged, trial->options.request_count);
    return status == TL_OK && damaged > 0 ? TL_ERROR_DAMAGED : status;
}

/* Returns where the tensor's place in the buffer ends. */
static size_t check_spaced(const trial *trial, size_t index, const unsigned char *buffer) {
    const reference *expected = &trial->expected[index];
    const unsigned char *start = buffer + trial->requests[index].buffer_offset;
    size_t width = tl_dtype_bits(expected->dtype) / 8;
    size_t spacing = trial->spacings[index];
    for (size_t at = 0; spacing > 1 && at < expected->size; at += width) {
        const unsigned char *place = start + at * spacing;
        assert_true(!trial->has_arrived[index] || memcmp(place, expected->bytes + at, width) == 0);
        assert_true(memcmp(place + width, (uint64_t[2]){0}, (spacing - 1) * width) == 0);
    }
    return (size_t)(start - buffer) + expected->size * spacing;
}

static void check_guards(const trial *trial) {
    const tl_buffer *buffer = trial->buffer;
    unsigned char *bytes = malloc(buffer->size);
    if (buffer->gpu)
        assert_ok(tl_copy_to_host(buffer->gpu, bytes, buffer->data, buffer->size, NULL, &error));
    else
        memcpy(bytes, buffer->data, buffer->size);
    size_t at = 0;
    for (size_t i = 0; i <= trial->options.request_count; i++) {
        bool is_last = i == trial->options.request_count;
        for (; at < (is_last ? buffer->size : trial->requests[i].buffer_offset); at++)
            assert_int_equal(bytes[at], 0);
        at = is_last ? at : check_spaced(trial, i, bytes);
    }
    free(bytes);
}

/* Returns TL_OK for a combination that must work. */
static tl_status refusal_of(const trial *trial) {
    const tl_load_options *options = &trial->options;
    if (options->engine == TL_ENGINE_MAP && (options->allocate || options->device.kind))
        return TL_ERROR_ARGUMENT;
    bool fits = options->engine == TL_ENGINE_AUTO ||
                (options->engine == TL_ENGINE_HTTP) == (trial->source == SERVED);
    return fits ? TL_OK : TL_ERROR_UNSUPPORTED;
}

/* Returns whether tensors arrived. One that did has the right bytes, so no damage got through. */
static bool try_out(trial *trial, const tl_model *plain, tl_engine engine) {
    choose_options(trial, engine);
    choose_requests(trial, plain);
    if (trial->source != SERVED && below(2))
        evict(tl_model_shard(trial->model, 0)->path, 0, 0);
    tl_status status = trial->mode == AT_ONCE ? load_at_once(trial) : load_one_by_one(trial);
    tl_status expected = refusal_of(trial);
    bool is_cancelled = status == TL_ERROR_CANCELLED && trial->reports_left == 0;
    bool is_damaged = status == TL_ERROR_DAMAGED && trial->source == DAMAGED && trial->damaged > 0;
    if (expected == TL_OK && (is_cancelled || is_damaged))
        expected = status;
    assert_fails(status, expected, "");
    if (trial->buffer)
        check_guards(trial);
    tl_buffer_release(trial->buffer);
    for (size_t i = 0; i < trial->options.request_count; i++)
        free(trial->expected[i].bytes);
    return trial->arrived > 0;
}

/* One that must work is tried until it has, however the cancelling falls. */
static void try_destinations(source source, const tl_model *model, tl_engine engine) {
    tl_model *plain = open_model("file");
    for (destination destination = 0; destination < DESTINATIONS; destination++) {
        for (mode mode = 0; mode < MANNERS; mode++) {
            for (int worked = 0; worked < (IS_THOROUGH ? 2 : 1);) {
                trial trial = {source, destination, mode, .model = model};
                worked += try_out(&trial, plain, engine) || refusal_of(&trial) != TL_OK;
            }
        }
    }
    tl_model_close(plain);
}

static tl_model *open_patched(void) {
    tl_model *base = open_model("base");
    tl_model *result = open_model("file");
    assert_ok(tl_save_delta(base, result, "delta", NULL, &error));
    tl_model_close(result);
    tl_model_close(base);
    tl_model_options options = {sizeof options, .deltas = &(const char *){"delta"},
                                .delta_count = 1};
    assert_ok(tl_model_open("base", &options, &result, &error));
    return result;
}

typedef struct pairing {
    source source;
    tl_engine engine;
    char name[80];
} pairing;

static void every_load_gives_what_a_plain_read_does(void **state) {
    static const char *const paths[] = {"file", "shards", "damaged", "shards"};
    source source = ((const pairing *)*state)->source;
    tl_engine engine = ((const pairing *)*state)->engine;
    if (engine == TL_ENGINE_URING)
        need_uring();
    if (engine == TL_ENGINE_URING ||
        engine == TL_ENGINE_THREADS) /* Named, they insist on O_DIRECT. */
        need_disk();
    if (source == PATCHED && tl_zstd_start(&(const tl_zstd *){NULL}, NULL) != TL_OK)
        skip();
    const char *chosen = getenv("TENSORLIFT_SEED");
    seed = (chosen ? strtoull(chosen, NULL, 10) << 40 : 0) + ((source * 8ULL + engine) << 32);
    write_sources();
    tl_server *server = source == SERVED ? start_server(paths[source], NULL) : NULL;
    tl_model *model = source == PATCHED
                          ? open_patched()
                          : open_model(server ? tl_server_url(server) : paths[source]);
    assert_ok(tl_context_open(NULL, &shared_context, &error));
    try_destinations(source, model, engine);
    tl_context_close(shared_context);
    tl_model_close(model);
    tl_server_close(server);
}

int main(void) {
    static const char *const sources[] = {"a file", "shards", "a damaged file", "a URL", "a delta"};
    static pairing pairings[SOURCES * (TL_ENGINE_HTTP + 1)];
    struct CMUnitTest tests[TL_COUNT_OF(pairings)];
    for (size_t i = 0; i < TL_COUNT_OF(pairings); i++) {
        pairing *each = &pairings[i];
        *each = (pairing){(source)(i % SOURCES), (tl_engine)(i / SOURCES), ""};
        snprintf(each->name, sizeof each->name, "every_load_gives_what_a_plain_read_does (%s, %s)",
                 sources[each->source], tl_engine_name(each->engine));
        tests[i] = (struct CMUnitTest){each->name, every_load_gives_what_a_plain_read_does,
                                       enter_gpu, leave_gpu, each};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
