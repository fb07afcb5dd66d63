/* A load's options: checking them, and their defaults. */
#ifndef TL_LOAD_PLAN_OPTIONS_H
#define TL_LOAD_PLAN_OPTIONS_H

#include <tensorlift/load.h>

/* Copies the caller's options and checks their ranges. */
tl_status tl_load_options_read(tl_load_options *options, const tl_load_options *given,
                               tl_error *error);

/* What the options amount to, defaults included. */
tl_cache tl_cache_policy(const tl_load_options *options);
size_t tl_request_size(const tl_load_options *options, bool has_device);
uint64_t tl_stream_budget(const tl_load_options *options);

#endif
