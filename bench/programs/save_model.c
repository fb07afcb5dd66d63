/* save_model durable|quick|async MODEL OUT PREPARE...
 *
 * Brings the model into memory and runs the PREPARE command. Then it saves to OUT, and prints the
 * seconds for which that held it up. */
#include <string.h>

#include <tensorlift/tensorlift.h>

#include "bench.h"

static tl_error error;

/* Each tensor gets an allocation of its own in ordinary pages, as PyTorch would give it. */
static tl_input *read_inputs(const tl_model *model) {
    tl_input *inputs = calloc(tl_model_tensor_count(model), sizeof *inputs);
    tl_load_options options = {.struct_size = sizeof options, .budget = 1};
    tl_stream *stream = NULL;
    require(inputs && tl_stream_open(model, &options, &stream, &error) == TL_OK, error.message);
    for (size_t i = 0; i < tl_model_tensor_count(model); i++) {
        const tl_tensor_info *info = tl_model_tensor(model, i);
        tl_tensor *tensor = NULL;
        void *data = NULL;
        require(tl_stream_next(stream, &tensor, &error) == TL_OK, error.message);
        require(posix_memalign(&data, 64, info->size) == 0, "posix_memalign");
        memcpy(data, tl_tensor_data(tensor), info->size);
        tl_tensor_free(tensor);
        inputs[i] = (tl_input){sizeof *inputs, info->name,  info->dtype,
                               info->rank,     info->shape, .data = data};
    }
    tl_stream_close(stream);
    return inputs;
}

/* The peak so far is forgotten, so that the one read later is that of the save. */
static void prepare(char **command) {
    run_command(command);
    FILE *file = fopen("/proc/self/clear_refs", "w");
    require(file && fputs("5", file) >= 0 && fclose(file) == 0, "reset the peak memory");
}

static long peak_memory(void) {
    char line[256] = "";
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file) && strncmp(line, "VmHWM:", 6) != 0)
        continue;
    require(file && fclose(file) == 0, "read the peak memory");
    return strtol(line + 6, NULL, 10) * 1024;
}

int main(int argc, char **argv) {
    require(argc > 4, "usage: save_model durable|quick|async MODEL OUT PREPARE...");
    tl_model *model = NULL;
    require(tl_model_open(argv[2], NULL, &model, &error) == TL_OK, error.message);
    size_t count = tl_model_tensor_count(model);
    tl_input *inputs = read_inputs(model);
    tl_save_options options = {.struct_size = sizeof options,
                               .no_durable = strcmp(argv[1], "quick") == 0};
    prepare(argv + 4);

    tl_saving *saving = NULL;
    double start = seconds_now();
    tl_status status = strcmp(argv[1], "async") == 0
                           ? tl_save_async(argv[3], inputs, count, &options, &saving, &error)
                           : tl_save(argv[3], inputs, count, &options, &error);
    double seconds = seconds_now() - start;
    require(status == TL_OK && (!saving || tl_saving_wait(saving, &error) == TL_OK), error.message);
    printf("{\"seconds\": %.6f, \"peak_memory\": %ld}\n", seconds, peak_memory());
    for (size_t i = 0; i < count; i++)
        free((void *)inputs[i].data);
    free(inputs);
    tl_model_close(model);
    return 0;
}
