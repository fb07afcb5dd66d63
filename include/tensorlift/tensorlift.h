/* Tensorlift: move model weights as fast as the hardware allows, in plain safetensors files.
 *
 * Rules for the whole API:
 *  - A call that can fail returns a tl_status and describes the failure in the caller's tl_error,
 *    which may be NULL. On failure its output handles are NULL and there is nothing to free.
 *  - An options struct starts with `struct_size`, which the caller sets to its sizeof. Zero means
 *    the default for every other field, and a NULL options pointer means all the defaults.
 *  - What is on by default is switched off by `no_NAME`: `--no-NAME` in the command, and
 *    `NAME=False` in Python.
 *  - A struct that the library hands out singly, by pointer, may grow at its end. Any other that
 *    has no `struct_size` never grows.
 *  - Functions that close, discard, free or release a handle accept NULL.
 *  - The library never prints, exits, aborts or installs a signal handler. */
#ifndef TENSORLIFT_TENSORLIFT_H
#define TENSORLIFT_TENSORLIFT_H

#include <tensorlift/buffer.h>
#include <tensorlift/channel.h>
#include <tensorlift/checkpoints.h>
#include <tensorlift/context.h>
#include <tensorlift/convert.h>
#include <tensorlift/credentials.h>
#include <tensorlift/delta.h>
#include <tensorlift/device.h>
#include <tensorlift/diff.h>
#include <tensorlift/doctor.h>
#include <tensorlift/draft.h>
#include <tensorlift/dtype.h>
#include <tensorlift/error.h>
#include <tensorlift/fetch.h>
#include <tensorlift/hash.h>
#include <tensorlift/header.h>
#include <tensorlift/load.h>
#include <tensorlift/model.h>
#include <tensorlift/progress.h>
#include <tensorlift/pull.h>
#include <tensorlift/rdma.h>
#include <tensorlift/reader.h>
#include <tensorlift/save.h>
#include <tensorlift/serve.h>
#include <tensorlift/sink.h>
#include <tensorlift/state.h>
#include <tensorlift/storage.h>
#include <tensorlift/store.h>
#include <tensorlift/tensor.h>
#include <tensorlift/text.h>
#include <tensorlift/training.h>
#include <tensorlift/tune.h>
#include <tensorlift/verify.h>
#include <tensorlift/version.h>
#include <tensorlift/versions.h>

#endif
