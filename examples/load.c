/* Loads a model and lists its tensors.
 *
 *   cc load.c $(pkg-config --cflags --libs tensorlift) -o load && ./load MODEL */
#include <inttypes.h>
#include <stdio.h>

#include <tensorlift/tensorlift.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: load MODEL\n", stderr);
        return 2;
    }
    tl_error error;
    tl_model *model = NULL;
    tl_tensors *tensors = NULL;
    if (tl_model_open(argv[1], NULL, &model, &error) != TL_OK ||
        tl_load(model, NULL, &tensors, &error) != TL_OK) {
        fprintf(stderr, "%s\n", error.message);
        tl_model_close(model);
        return 1;
    }
    tl_model_close(model); /* The tensors own their memory. */

    for (size_t i = 0; i < tl_tensors_count(tensors); i++) {
        const tl_tensor *tensor = tl_tensors_get(tensors, i);
        const tl_tensor_info *info = tl_tensor_describe(tensor);
        char name[256];
        tl_text_escape(info->name, name, sizeof name);
        printf("%s: %s, %" PRIu64 " bytes at %p\n", name, tl_dtype_name(info->dtype), info->size,
               tl_tensor_data(tensor));
    }
    tl_tensors_free(tensors);
    return 0;
}
