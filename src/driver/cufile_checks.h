/* Where cuFile hangs, crashes or is sure to refuse. Each returns a static text, or NULL. */
#ifndef TL_DRIVER_CUFILE_CHECKS_H
#define TL_DRIVER_CUFILE_CHECKS_H

const char *tl_cufile_check_driver(void);
const char *tl_cufile_check_file(int descriptor);

/* It works then, at a cost that nobody should pay unasked. */
const char *tl_cufile_check_gpu_count(int gpus);

#endif
