/* Reading the values of flags. These leave the result alone when the flag is absent, and return
 * false after a complaint. */
#ifndef TL_CLI_FLAGS_H
#define TL_CLI_FLAGS_H

#include "command.h"

/* A size is a positive number with an optional unit: 512, 4KiB, 1.5GB. */
bool size_flag(const arguments *arguments, int flag, uint64_t *size);
/* A count is a positive whole number. */
bool count_flag(const arguments *arguments, int flag, size_t *count);
/* A number is finite and not negative. */
bool number_flag(const arguments *arguments, int flag, double *number);
/* A dtype to cast to has its name in headers or in PyTorch, in any letter case. */
bool dtype_flag(const arguments *arguments, int flag, tl_dtype *dtype);
/* A device is cpu, cuda or cuda:N. */
bool device_flag(const arguments *arguments, int flag, tl_device *device);
/* `name_of` gives the name of each choice from 0 on, and NULL after the last. */
bool choice_flag(const arguments *arguments, int flag, const char *(*name_of)(int), int *choice);

#endif
