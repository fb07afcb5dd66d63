#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

static const command *const commands[] = {&load_command,     &inspect_command,
                                          &convert_command,  &verify_command,
                                          &diff_command,     &delta_command,
                                          &metadata_command, &hash_command,
                                          &tune_command,     &serve_command,
                                          &pull_command,     &cache_command,
                                          &doctor_command,   NULL};

static void show_help(FILE *output) {
    fputs("usage: tensorlift COMMAND [arguments]\n\n"
          "Moves model weights in safetensors files as fast as the hardware allows.\n\n",
          output);
    for (const command *const *command = commands; *command; command++)
        fprintf(output, "  %-10s%s\n            tensorlift %s %s\n", (*command)->name,
                (*command)->summary, (*command)->name, (*command)->example);
    fputs("\nA MODEL is a file of safetensors or of PyTorch, an index, or a folder; or the\n"
          "http://, https://, s3://, gs://, az:// or hf:// URL of one.\n"
          "'tensorlift COMMAND --help' lists a command's options; --version shows the version.\n",
          output);
}

static int dispatch(int count, char **words) {
    if (count == 0) {
        show_help(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 ||
        (count == 1 && strcmp(words[0], "help") == 0)) {
        show_help(stdout);
        return EXIT_FINE;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("tensorlift %s\n", tl_version());
        return EXIT_FINE;
    }
    if (strcmp(words[0], "help") == 0) {
        words[0] = words[1];
        words[1] = "--help";
    }
    for (const command *const *command = commands; *command; command++) {
        if (strcmp(words[0], (*command)->name) == 0)
            return run_command(*command, count, words);
    }
    return complain(NULL, "unknown command", words[0]);
}

int main(int count, char **words) {
    /* Names in a header are UTF-8, whatever the user's locale is. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* Or cuFile would complain where it cannot make its log in the working folder. */
    setenv("CUFILE_LOGFILE_PATH", "/dev/null", false);
    int status = dispatch(count - 1, words + 1);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    fprintf(stderr, "tensorlift: cannot write the output: %s\n", strerror(errno));
    return EXIT_FAILED;
}
