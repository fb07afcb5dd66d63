#include "command.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"
#include "warnings.h"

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

/* There are none if the command has no such flag. */
static values values_named(const arguments *arguments, const char *name) {
    for (int i = 0; arguments->command->flags[i].name; i++) {
        if (strcmp(arguments->command->flags[i].name, name) == 0)
            return arguments->flags[i];
    }
    return (values){0};
}

static const char *value_named(const arguments *arguments, const char *name) {
    values found = values_named(arguments, name);
    return found.count > 0 ? found.items[found.count - 1] : NULL;
}

static tl_model *open_with(const arguments *arguments, size_t operand, tl_model_options options) {
    options.struct_size = sizeof options;
    options.lenient = value_named(arguments, "lenient");
    options.variant = value_named(arguments, "variant");
    options.key = value_named(arguments, "key");
    options.deltas = values_named(arguments, "delta").items;
    options.delta_count = values_named(arguments, "delta").count;
    options.on_warning = print_warning;
    options.on_wait = print_wait;
    tl_model *model = NULL;
    tl_error error;
    if (tl_model_open(arguments->operands[operand], &options, &model, &error) != TL_OK)
        report_failure(&error);
    return model;
}

tl_model *open_model(const arguments *arguments, size_t operand) {
    return open_with(arguments, operand, (tl_model_options){.hold_files = true});
}

tl_model *open_with_components(const arguments *arguments, bool hold_files) {
    return open_with(arguments, 0,
                     (tl_model_options){.hold_files = hold_files, .components = true});
}

bool is_pipeline(const tl_model *model) {
    return tl_model_shard_count(model) == 0;
}

size_t count_shards(const tl_model *model) {
    size_t count = tl_model_shard_count(model);
    for (size_t i = 0; i < tl_model_component_count(model); i++)
        count += tl_model_shard_count(tl_model_component(model, i));
    return count;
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

/* getopt takes any unambiguous start of a name, which a flag that is added later could break. */
static bool is_abbreviated(const char *word, const char *name) {
    return strcspn(word + strlen("--"), "=") < strlen(name);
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
        const char *word = words[optind - 1 - (optarg == words[optind - 1])];
        if (is_abbreviated(word, command->flags[found - FIRST_FLAG].name))
            return complain(command, "unknown option", word);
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

const char *shown_path(const tl_model *model, const char *operand) {
    return tl_model_path(model)[0] == '/' ? operand : tl_model_path(model);
}
