/* Training metadata for a person: a screen for one file, or a row for each of many. */
#ifndef TL_CLI_SUMMARY_H
#define TL_CLI_SUMMARY_H

#include <tensorlift/tensorlift.h>

/* `with_keys` adds a line for each key of the metadata. */
void print_training_screen(const tl_training_entry *entry, bool with_keys);

void print_training_heading(void);
void print_training_row(const tl_training_entry *entry);

#endif
