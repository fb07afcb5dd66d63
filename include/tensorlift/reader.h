/* Tensors on demand, for a caller who asks for them one by one and cannot say which beforehand. */
#ifndef TENSORLIFT_READER_H
#define TENSORLIFT_READER_H

#include <tensorlift/load.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A lone request reads about its own bytes. Once whole tensors are being asked for in about the
 * order of their names, with numbers by digits or by value, or in that of the model, it reads
 * ahead: at most four times what was asked for, and holding about twice `budget`.
 *
 * Any number of threads may use it at once. So may a forked child, which gets no reading ahead. */
typedef struct tl_reader tl_reader;

/* The options must choose no tensors. The default `budget` is 256 MiB. `progress` counts the bytes
 * of the current run of reads, on whichever thread is asking. The model may be closed afterwards.
 */
tl_status tl_reader_open(const tl_model *model, const tl_load_options *options, tl_reader **reader,
                         tl_error *error);

/* Makes the caller the owner of a tensor, which shares its memory with no other, however often it
 * is asked for. Only with the map engine, and thousands of overlapping views alive, do further ones
 * share theirs. A failure leaves the reader usable. */
tl_status tl_reader_get(tl_reader *reader, const tl_request *request, tl_tensor **tensor,
                        tl_error *error);

/* Returns when no read is in flight. The tensors that it handed out stay valid. */
void tl_reader_close(tl_reader *reader);

#ifdef __cplusplus
}
#endif

#endif
