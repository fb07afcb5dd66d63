#include "command.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "output.h"

enum {
    FIRST_FLAG = 256, /* Above what getopt returns for a letter. */
    KEEP_GOING = -1,
};

int complain(const command *command, const char *problem, const char *word) {
    fprintf(stderr, "tensorlift: %s", problem);
    if (word) {
        fputs(" '", stderr);
        const char *url = strstr(word, "://"); /* The rest of it may have secrets. */
        print_text(stderr, url ? (tl_text){word, (size_t)(url - word)} : tl_text_of(word));
        fputs(url ? "://...'" : "'", stderr);
    }
    fprintf(stderr, "\nTry 'tensorlift %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}

int report_failure(const tl_error *error) {
    fprintf(stderr, "tensorlift: %s\n", error->message);
    return error->status == TL_ERROR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}

tl_model *open_model(const char *path, bool lenient) {
    tl_model_options options = {.struct_size = sizeof options, .lenient = lenient};
    tl_model *model = NULL;
    tl_error error;
    if (tl_model_open(path, &options, &model, &error) != TL_OK)
        report_failure(&error);
    return model;
}

static int show_help(const command *command) {
    printf("usage: tensorlift %s %s [options]\n\n%s.\n\n", command->name, command->operands,
           command->summary);
    for (const flag *flag = command->flags; flag->name; flag++) {
        int width = printf("  --%s %s", flag->name, flag->value ? flag->value : "");
        printf("%*s%s\n", width < 26 ? 26 - width : 1, "", flag->help);
    }
    printf("\nexample: tensorlift %s %s\n", command->name, command->example);
    return EXIT_FINE;
}

static int parse(arguments *arguments, int count, char **words) {
    const command *command = arguments->command;
    struct option options[MOST_FLAGS + 1] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; command->flags[i].name; i++)
        options[i + 1] = (struct option){command->flags[i].name, command->flags[i].value != NULL,
                                         NULL, FIRST_FLAG + i};
    opterr = 0;
    for (int found = 0; (found = getopt_long(count, words, ":h", options, NULL)) != -1;) {
        if (found == 'h')
            return show_help(command);
        if (found == ':')
            return complain(command, "a value must follow", words[optind - 1]);
        if (found == '?') {
            bool is_letter = optopt != 0 && optopt < FIRST_FLAG;
            return complain(command, "unknown option",
                            is_letter ? (char[]){'-', (char)optopt, '\0'} : words[optind - 1]);
        }
        values *values = &arguments->flags[found - FIRST_FLAG];
        values->items[values->count++] = optarg ? optarg : "";
    }
    arguments->operands = words + optind;
    arguments->operand_count = (size_t)(count - optind);
    if (arguments->operand_count < command->least_operands)
        return complain(command, "expected", command->operands);
    if (arguments->operand_count > command->most_operands)
        return complain(command, "unexpected argument",
                        arguments->operands[command->most_operands]);
    return KEEP_GOING;
}

int run_command(const command *command, int count, char **words) {
    const char **items = allocate((size_t)count * MOST_FLAGS, sizeof *items);
    arguments arguments = {.command = command};
    for (size_t i = 0; i < MOST_FLAGS; i++)
        arguments.flags[i].items = items + i * (size_t)count;
    int status = parse(&arguments, count, words);
    if (status == KEEP_GOING)
        status = command->run(&arguments);
    free(items);
    return status;
}

bool has_flag(const arguments *arguments, int flag) {
    return arguments->flags[flag].count > 0;
}

const char *flag_value(const arguments *arguments, int flag) {
    const values *values = &arguments->flags[flag];
    return values->count > 0 ? values->items[values->count - 1] : NULL;
}

/* Returns 0 for an unknown unit. */
static double unit_size(const char *unit) {
    static const char *const prefixes = "KMGT";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0)
        return 1;
    bool is_binary = strcasecmp(unit + 1, "iB") == 0;
    if (!is_binary && unit[1] != '\0' && strcasecmp(unit + 1, "B") != 0)
        return 0;
    double size = 1;
    for (const char *prefix = prefixes; *prefix; prefix++) {
        size *= is_binary ? 1024 : 1000;
        if (strncasecmp(unit, prefix, 1) == 0)
            return size;
    }
    return 0;
}

static bool refuse_value(const arguments *arguments, int flag, const char *wanted) {
    char problem[256];
    snprintf(problem, sizeof problem, "--%s takes %s, not", arguments->command->flags[flag].name,
             wanted);
    complain(arguments->command, problem, flag_value(arguments, flag));
    return false;
}

bool size_flag(const arguments *arguments, int flag, uint64_t *size) {
    const char *text = flag_value(arguments, flag);
    if (!text)
        return true;
    char *unit = NULL;
    double number = strtod(text, &unit);
    bool is_plain = unit == text + strspn(text, "0123456789.");
    number *= unit_size(unit + strspn(unit, " "));
    if (!is_plain || !(number >= 1 && number < 1e19))
        return refuse_value(arguments, flag, "a positive number, such as 64, 4KiB or 1.5GB");
    *size = (uint64_t)(number + 0.5);
    return true;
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

bool dtype_flag(const arguments *arguments, int flag, tl_dtype *dtype) {
    static const struct {
        tl_dtype dtype;
        const char *aliases[2];
    } targets[] = {{TL_DTYPE_F64, {"float64", "fp64"}},
                   {TL_DTYPE_F32, {"float32", "fp32"}},
                   {TL_DTYPE_F16, {"float16", "fp16"}},
                   {TL_DTYPE_BF16, {"bfloat16", "bf16"}}};
    const char *text = flag_value(arguments, flag);
    if (!text)
        return true;
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        if (strcasecmp(text, tl_dtype_name(targets[i].dtype)) == 0 ||
            strcasecmp(text, targets[i].aliases[0]) == 0 ||
            strcasecmp(text, targets[i].aliases[1]) == 0) {
            *dtype = targets[i].dtype;
            return true;
        }
    }
    return refuse_value(arguments, flag, "one of F64, F32, F16, BF16");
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

const char *shown_path(const tl_model *model, const char *operand) {
    return tl_model_path(model)[0] == '/' ? operand : tl_model_path(model);
}
