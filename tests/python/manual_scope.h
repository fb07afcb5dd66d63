/* What the manual's C examples take for granted. Each becomes the body of example(). */
#include <stdio.h>
#include <stdlib.h>

#include <tensorlift/tensorlift.h>

typedef struct tiling {
    int rows;
} tiling;

tl_error error;
tl_status status;
tl_model *model;
tl_buffer *buffer;
struct ibv_pd *domain;
void *cuda_stream;
char memory[1 << 16];
size_t size = sizeof memory;
uint64_t file_offset;
size_t buffer_offset;
int64_t rank = 1;
int64_t width = 8;
const uint64_t shape[] = {2, 2};
const float weights[4];
const char blob[] = "blob";
size_t blob_size = sizeof blob;
const tl_input tensors[] = {{sizeof(tl_input), {"a", 1}, TL_DTYPE_F32, 2, shape, .data = weights}};
size_t count = 1;
tl_input input;
tl_save_options options = {.struct_size = sizeof options};

void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

void use(const void *data) {
    if (!data)
        fail("there is nothing to use");
}

#define upload use
#define launch use
#define train_some_more()
#define measure(shape) ((tiling){(int)(shape)[0]})

bool next_activation(tl_input *next) {
    bool is_first = !next->data;
    *next = tensors[0];
    return is_first;
}

void example(void);

int main(void) {
    if (tl_model_open("gpt2", NULL, &model, &error) == TL_OK &&
        tl_buffer_allocate((tl_device){TL_DEVICE_CUDA, 0}, size, &buffer, &error) == TL_OK)
        example();
    if (error.status != TL_OK)
        fail(error.message);
    return 0;
}
