/* open_model MODEL: prints the seconds that opening it takes. */
#include <tensorlift/tensorlift.h>

#include "bench.h"

int main(int argc, char **argv) {
    require(argc == 2, "usage: open_model MODEL");
    tl_error error;
    tl_model *model = NULL;
    double start = seconds_now();
    require(tl_model_open(argv[1], NULL, &model, &error) == TL_OK, error.message);
    printf("{\"seconds\": %.6f}\n", seconds_now() - start);
    tl_model_close(model);
    return 0;
}
