/* What the code for local files keeps of one: for the model, and for each load. */
#ifndef TL_SOURCE_FILE_STATE_H
#define TL_SOURCE_FILE_STATE_H

#include <pthread.h>

#include "source/file/residency.h"
#include "source/source.h"

typedef struct tl_file_source {
    tl_source base;
    tl_file file; /* It has the identity even while it is closed. */
    const tl_mount *mount;
    /* These two are for a file that is held. */
    _Atomic(tl_context *) context; /* The one that may keep its handles. */
    atomic_int advice;             /* What the kernel was told last of its descriptor. */
} tl_file_source;

typedef struct tl_file_handle {
    tl_handle base;
    tl_resource resource; /* Its capacity is the number of cache policies that it serves. */
    tl_context *context;  /* The one that may keep it, or NULL. */
    tl_file file;
    tl_file direct; /* The same file with O_DIRECT; closed if that is refused or not wanted. */
    atomic_bool refuses_direct;
    bool may_change; /* That is no error, as it is for a model. */
    const tl_mount *mount;
    tl_prober prober;
    pthread_mutex_t lock; /* For mapping it, and for registering it with cuFile. */
    tl_buffer *mapping;   /* Of the whole file, to copy from. */
    bool refuses_mapping;
    void *cufile;
    _Atomic(const char *) cufile_refusal; /* Why cuFile does not serve it. */
} tl_file_handle;

#endif
