/* An assembly as a source: a read of it gathers from the tiles that it meets. */
#ifndef TL_MODEL_ASSEMBLY_SOURCE_H
#define TL_MODEL_ASSEMBLY_SOURCE_H

#include "model/assembly.h"

/* Returns one that has no tiles yet, or NULL. The shards must outlive it. */
tl_assembly *tl_assembly_create(const char *path, const tl_shard *shards);

#endif
