/* Where cuFile hangs, crashes or is sure to refuse. Each returns a static text, or NULL. */
#ifndef TL_DRIVER_CUFILE_CHECKS_H
#define TL_DRIVER_CUFILE_CHECKS_H

const char *tl_cufile_driver_trap(void);
const char *tl_cufile_file_trap(int descriptor);

/* It works then, at a cost that nobody should pay unasked. */
const char *tl_cufile_crowd_trap(int gpus);

#endif
