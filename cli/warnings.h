/* The command's warnings: on standard error at once, and again in its JSON document. */
#ifndef TL_CLI_WARNINGS_H
#define TL_CLI_WARNINGS_H

/* A tl_warning_callback. Its context is the progress bar to clear first, or NULL. */
void print_warning(void *bar, const char *message);

/* Prints `, "warnings": [...]` on standard output. */
void print_json_warnings(void);

/* For a model's `on_wait`. Any thread may call it. */
void print_wait(void *nothing, const char *message);

#endif
