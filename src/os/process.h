/* Running a command that the user has configured, for what it prints. */
#ifndef TL_OS_PROCESS_H
#define TL_OS_PROCESS_H

#include <tensorlift/error.h>

#include "base/builder.h"
#include "os/cancel.h"

/* Runs a line in the shell, with the program's own input and error output. It fails unless the
 * command succeeds within a minute and prints at most 1 MiB. Messages call the command `what`. */
tl_status tl_run_command(const char *line, const char *what, tl_cancel_check cancel_check,
                         tl_builder *output, tl_error *error);

#endif
