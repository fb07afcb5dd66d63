/* What a command is, and parsing its arguments from that description. */
#ifndef TL_CLI_COMMAND_H
#define TL_CLI_COMMAND_H

#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/tensorlift.h>

enum {
    EXIT_FINE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    MOST_FLAGS = 24,
};

typedef struct flag {
    const char *name;  /* Without its dashes. */
    const char *value; /* What the help calls its value, or NULL if it takes none. */
    const char *help;
} flag;

typedef struct command command;

/* The values of one flag, in the order given. A flag that takes no value has empty ones. */
typedef struct values {
    const char **items;
    size_t count;
} values;

typedef struct arguments {
    const command *command;
    values flags[MOST_FLAGS]; /* Numbered as the command's flags are. */
    char **operands;
    size_t operand_count;
} arguments;

struct command {
    const char *name;
    const char *operands; /* As the usage line shows them. */
    size_t least_operands;
    size_t most_operands;
    const char *summary;
    const char *example;
    flag flags[MOST_FLAGS]; /* Ended by one with no name. */
    int (*run)(const arguments *arguments);
};

extern const command load_command;
extern const command inspect_command;
extern const command convert_command;
extern const command verify_command;
extern const command diff_command;
extern const command delta_command;
extern const command metadata_command;
extern const command hash_command;
extern const command tune_command;
extern const command serve_command;
extern const command pull_command;
extern const command cache_command;
extern const command doctor_command;

#define DTYPE_FLAG                                                                                 \
    { "dtype", "T", "cast the floating-point tensors to F64, F32, F16 or BF16" }
#define DEVICE_FLAG                                                                                \
    { "device", "NAME", "load to cpu (the default) or cuda:N" }
#define LENIENT_FLAG                                                                               \
    { "lenient", NULL, "accept NUL padding and trailing bytes" }
#define VARIANT_FLAG                                                                               \
    { "variant", "NAME", "in a folder, take the weights of this variant, such as fp16" }
#define KEY_FLAG                                                                                   \
    { "key", "PATH", "take just the tensors below this path, and drop it from their names" }
#define DELTA_FLAG                                                                                 \
    { "delta", "FILE", "apply this delta to the model; may be repeated, in order" }
#define WEIGHTS_ONLY_FLAG                                                                          \
    { "weights-only", NULL, "leave out the config, the tokenizer and the like" }
#define JSON_FLAG                                                                                  \
    { "json", NULL, "print one JSON document" }

/* Parses the words after the program's name, and runs the command or shows its help. */
int run_command(const command *command, int count, char **words);

bool has_flag(const arguments *arguments, int flag);

/* Returns the last value that the flag was given, or NULL. */
const char *flag_value(const arguments *arguments, int flag);

/* Says "<problem> '<word>'" and where the help is; `word` may be NULL. Returns EXIT_USAGE. */
int complain(const command *command, const char *problem, const char *word);

/* Prints the library's message. Returns the exit status that it calls for. */
int report_failure(const tl_error *error);

/* Opens the model that an operand names, as the command's --lenient, --variant, --key and --delta
 * say. Or it reports the failure and returns NULL. It holds its files, so that a save does not take
 * them away meanwhile. */
tl_model *open_model(const arguments *arguments, size_t operand);

/* The same for the first operand of a command that covers a pipeline's components. */
tl_model *open_with_components(const arguments *arguments, bool hold_files);

/* Whether the model has nothing but its components. */
bool is_pipeline(const tl_model *model);

/* With those of its components. */
size_t count_shards(const tl_model *model);

/* Returns the operand as it was typed, or for a URL that without its secrets. */
const char *shown_path(const tl_model *model, const char *operand);

#endif
