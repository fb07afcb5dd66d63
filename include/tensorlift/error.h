/* How calls report failure, and how they warn. */
#ifndef TENSORLIFT_ERROR_H
#define TENSORLIFT_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tl_status {
    TL_OK = 0,
    TL_ERROR_ARGUMENT = 1,    /* The call itself is wrong. */
    TL_ERROR_NOT_FOUND = 2,   /* No such file, shard or tensor. */
    TL_ERROR_FORMAT = 3,      /* The input is malformed, ambiguous or past a limit. */
    TL_ERROR_IO = 4,          /* The system failed a request. */
    TL_ERROR_MEMORY = 5,      /* There is not enough memory. */
    TL_ERROR_UNSUPPORTED = 6, /* An engine asked for by name, or a sink, cannot do it. */
    TL_ERROR_CHANGED = 7,     /* A file was replaced or modified after the model was opened. */
    TL_ERROR_CANCELLED = 8,   /* The progress callback asked to stop. */
    TL_ERROR_DAMAGED = 9,     /* Tensors do not match their checksums. */
    TL_ERROR_FULL = 10,       /* A buffer, a disk or a quota has no room for a write. */
    TL_ERROR_CONFLICT = 11,   /* Another value, base, step or version is there. */
} tl_status;

/* Returns a static name, such as "not_found", or "unknown" for a number that is no status. */
const char *tl_status_name(tl_status status);

/* Owned by the caller, and written only by a call that fails. */
typedef struct tl_error {
    tl_status status;
    int system_code;    /* The errno behind the failure, or 0. */
    char message[2040]; /* One line of UTF-8 that is safe to print on a terminal. */
} tl_error;

/* Hears that a call goes on, but that its result may not be what the user meant: tensors left out,
 * a cast that overflows, a choice between two files. It runs on the thread that called the library.
 * `message` is as that of a tl_error, and lives while the callback runs. */
typedef void (*tl_warning_callback)(void *context, const char *message);

#ifdef __cplusplus
}
#endif

#endif
