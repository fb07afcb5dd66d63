/* The mark on a file that a pull or a conversion wrote, which says what it is a copy of. It holds
 * only while the file keeps its size and time, so a file that the user has changed has none.
 *
 * It is an extended attribute, or on a mount without those a file in a hidden folder beside it. */
#ifndef TL_TOOLS_PULL_MARK_H
#define TL_TOOLS_PULL_MARK_H

#include "os/file.h"

typedef struct tl_mark {
    char id[65]; /* Empty if there is none. */
} tl_mark;

tl_mark tl_read_mark(const char *path);

/* `written` is what the file was when it was written. A failure only costs a later download. */
void tl_write_mark(const char *path, const char *id, const tl_identity *written);

#endif
