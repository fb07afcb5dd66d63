#include "flags.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool refuse_value(const arguments *arguments, int flag, const char *wanted) {
    char problem[256];
    snprintf(problem, sizeof problem, "--%s takes %s, not", arguments->command->flags[flag].name,
             wanted);
    complain(arguments->command, problem, flag_value(arguments, flag));
    return false;
}

bool size_flag(const arguments *arguments, int flag, uint64_t *size) {
    const char *text = flag_value(arguments, flag);
    return !text || tl_text_to_size(tl_text_of(text), size) ||
           refuse_value(arguments, flag, "a positive number, such as 64, 4KiB or 1.5GB");
}

bool count_flag(const arguments *arguments, int flag, size_t *count) {
    const char *text = flag_value(arguments, flag);
    if (!text)
        return true;
    *count = strtoul(text, NULL, 10);
    if (*count == 0 || text[strspn(text, "0123456789")] != '\0')
        return refuse_value(arguments, flag, "a positive whole number");
    return true;
}

bool number_flag(const arguments *arguments, int flag, double *number) {
    const char *text = flag_value(arguments, flag);
    if (!text)
        return true;
    char *end = NULL;
    *number = strtod(text, &end);
    if (end == text || *end != '\0' || !isfinite(*number) || *number < 0)
        return refuse_value(arguments, flag, "a number from 0 up, such as 0.01 or 1e-5");
    return true;
}

/* "bfloat16" and "fp16" are the headers' BF16 and F16. */
static bool find_dtype(const char *text, tl_dtype *dtype) {
    char name[16] = "";
    size_t size = 0;
    while (*text && size < sizeof name) {
        name[size++] = (char)toupper((unsigned char)*text);
        text += strncasecmp(text, "float", 5) == 0 ? 5 : strncasecmp(text, "fp", 2) == 0 ? 2 : 1;
    }
    return tl_dtype_find((tl_text){name, size}, dtype);
}

bool dtype_flag(const arguments *arguments, int flag, tl_dtype *dtype) {
    const char *text = flag_value(arguments, flag);
    return !text || (find_dtype(text, dtype) && tl_dtype_cast(*dtype, *dtype)) ||
           refuse_value(arguments, flag, "one of F64, F32, F16, BF16");
}

bool device_flag(const arguments *arguments, int flag, tl_device *device) {
    const char *text = flag_value(arguments, flag);
    if (!text || strcmp(text, "cpu") == 0)
        return true;
    const char *number = strncmp(text, "cuda:", 5) == 0 ? text + 5
                         : strcmp(text, "cuda")         ? ""
                                                        : "0";
    size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > 6 || number[digits] != '\0')
        return refuse_value(arguments, flag, "cpu, cuda or cuda:N");
    *device = (tl_device){TL_DEVICE_CUDA, (int)strtol(number, NULL, 10)};
    return true;
}

bool choice_flag(const arguments *arguments, int flag, const char *(*name_of)(int), int *choice) {
    const char *text = flag_value(arguments, flag);
    if (!text)
        return true;
    char names[192] = "one of";
    for (int i = 0; name_of(i); i++) {
        if (strcmp(text, name_of(i)) == 0) {
            *choice = i;
            return true;
        }
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s %s", i ? "," : "", name_of(i));
    }
    return refuse_value(arguments, flag, names);
}
