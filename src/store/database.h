/* The SQLite file behind a storage: finding it, its schema, and running one statement on it. */
#ifndef TL_STORE_DATABASE_H
#define TL_STORE_DATABASE_H

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#include <tensorlift/storage.h>

#include "os/path.h"

/* Any number of threads may use it. It must not be moved. */
typedef struct tl_database {
    struct tl_database *next; /* Of those that are connected. */
    tl_path path;
    uint64_t timeout_ms; /* Milliseconds. */
    sqlite3 *connection; /* NULL until there is a file. */
    bool is_immutable;   /* The connection reads a file that it can neither lock nor write. */
    bool can_write;      /* The connection is set up for that. */
} tl_database;

/* ?1 is the namespace, and ?2 to ?4 are the entry's key, value and origin, as far as the statement
 * goes. Its rows have those three columns. */
typedef struct tl_statement {
    const char *sql;
    const char *space;
    tl_entry entry;
    tl_entry_callback on_row; /* NULL for a write. */
    void *context;
    bool changed; /* Set by a write that touched a row. */
} tl_statement;

/* It touches no file. `folder` may be NULL. */
tl_status tl_database_init(tl_database *database, const char *folder, uint64_t timeout_ms,
                           tl_error *error);
void tl_database_close(tl_database *database);

/* Runs the statement as a transaction. To a read, a file that is not there is empty. */
tl_status tl_database_run(tl_database *database, tl_statement *statement, tl_error *error);

/* Whether the user may write the file, or make it, and its disk has room. */
tl_status tl_database_check_writable(const tl_database *database, tl_error *error);

#endif
