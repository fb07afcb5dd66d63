/* tensorlift doctor */
#include "command.h"
#include "output.h"

enum {
    JSON
};

static void print_line(void *context, const tl_finding *finding) {
    (void)context;
    printf("%-12s%-13s%s\n", finding->topic, tl_verdict_name(finding->verdict), finding->detail);
    if (finding->advice)
        printf("%25s-> %s\n", "", finding->advice);
}

static void print_member(void *context, const tl_finding *finding) {
    size_t *printed = context;
    printf("%s\n  \"%s\": {\"verdict\": \"%s\", \"detail\": ", (*printed)++ ? "," : "{",
           finding->topic, tl_verdict_name(finding->verdict));
    print_json_string(finding->detail);
    fputs(", \"advice\": ", stdout);
    if (finding->advice)
        print_json_string(finding->advice);
    else
        fputs("null", stdout);
    putchar('}');
}

static int run(const arguments *arguments) {
    const char *path = arguments->operand_count > 0 ? arguments->operands[0] : ".";
    size_t members = 0;
    tl_error error;
    tl_status status =
        tl_doctor(path, has_flag(arguments, JSON) ? print_member : print_line, &members, &error);
    if (members > 0)
        puts("\n}");
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

const command doctor_command = {
    .name = "doctor",
    .operands = "[PATH]",
    .most_operands = 1,
    .summary = "Say which engines work here and on a path, and what would make them faster",
    .example = "/mnt/models/llama",
    .flags = {[JSON] = JSON_FLAG},
    .run = run,
};
