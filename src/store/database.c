#include "store/database.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/mount.h"
#include "os/system.h"
#include "os/writing.h"

#define FILE_NAME "store.sqlite"
#define LEAST_ROOM (128 * TL_KIB) /* For a new file, its log and the log's index. */

/* Step n takes the schema from version n to n + 1, with every entry. The first write runs those
 * that a file lacks. Reads do not, so their statements must suit every version. */
static const char *const upgrades[] = {
    "CREATE TABLE entries (space TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL,"
    " origin INTEGER NOT NULL, PRIMARY KEY (space, key)) WITHOUT ROWID; PRAGMA user_version = 1",
};

enum {
    NEWER_SCHEMA = -1 /* Beside SQLite's own results. */
};

tl_status tl_database_init(tl_database *database, const char *folder, uint64_t timeout_ms,
                           tl_error *error) {
    *database = (tl_database){.timeout_ms = timeout_ms};
    tl_path usual;
    tl_status status = folder ? TL_OK : tl_cache_folder(&usual, error);
    return status == TL_OK
               ? tl_path_absolute(tl_path_join(folder ? folder : usual.text, FILE_NAME).text,
                                  &database->path, error)
               : status;
}

/* SQLite does not survive a fork: the child inherits its mutexes as they are, and its record of
 * file locks without the locks. So a fork waits for this lock, which is held for one attempt at a
 * statement, and closes every connection. They come back when they are next used. */
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER;
static tl_database *connected;

static void disconnect(tl_database *database) {
    for (tl_database **link = &connected; *link; link = &(*link)->next) {
        if (*link == database) {
            *link = database->next;
            break;
        }
    }
    sqlite3_close(database->connection);
    database->connection = NULL;
    database->is_immutable = database->can_write = false;
}

static void prepare_to_fork(void) {
    pthread_mutex_lock(&in_use);
    while (connected)
        disconnect(connected);
}

static void unlock_sqlite(void) {
    pthread_mutex_unlock(&in_use);
}

static void watch_forks(void) {
    pthread_atfork(prepare_to_fork, unlock_sqlite, unlock_sqlite);
}

static void lock_sqlite(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&in_use);
}

/* The program may have forked while a thread of its own was in SQLite. */
static bool are_mutexes_free(void) {
    for (int kind = SQLITE_MUTEX_STATIC_MASTER; kind <= SQLITE_MUTEX_STATIC_VFS1; kind++) {
        sqlite3_mutex *mutex = sqlite3_mutex_alloc(kind);
        if (sqlite3_mutex_try(mutex) != SQLITE_OK)
            return false;
        sqlite3_mutex_leave(mutex);
    }
    return true;
}

void tl_database_close(tl_database *database) {
    lock_sqlite();
    disconnect(database);
    unlock_sqlite();
}

tl_status tl_database_check_writable(const tl_database *database, tl_error *error) {
    const char *path = database->path.text;
    int result = tl_sys_access(path, W_OK);
    tl_path folder = database->path;
    if (result == 0 || result == -ENOENT) {
        do {
            folder = tl_path_folder(folder.text);
            result = tl_sys_access(folder.text, W_OK | X_OK);
        } while (result == -ENOENT && folder.text[1] != '\0');
    }
    int descriptor = result == 0 ? tl_sys_open(folder.text, O_PATH) : -1;
    if (descriptor >= 0) {
        struct statfs disk;
        if (tl_sys_statfs(descriptor, NULL, &disk) == 0 && disk.f_blocks > 0 &&
            (geteuid() ? disk.f_bavail : disk.f_bfree) * (uint64_t)disk.f_bsize < LEAST_ROOM)
            result = -ENOSPC;
        tl_sys_close(descriptor);
    }
    return result == 0 ? TL_OK : tl_fail_system(error, -result, path, "write the store");
}

static tl_status explain(const tl_database *database, int result, tl_error *error) {
    tl_shown path = tl_show_string(database->path.text);
    switch (result) {
    case NEWER_SCHEMA:
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: a newer Tensorlift wrote this store, so it is left as it is; upgrade, "
                       "or set TENSORLIFT_CACHE to another folder",
                       path.text);
    case SQLITE_ERROR: /* Our statements are right, so its tables are not. */
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: the store is corrupt; remove it to start anew",
                       path.text);
    case SQLITE_BUSY:
        return TL_FAIL(error, TL_ERROR_IO, "%s: the store is locked by another process", path.text);
    case SQLITE_NOMEM:
        return tl_fail_memory(error);
    case SQLITE_FULL:
        return tl_fail_system(error, ENOSPC, database->path.text, "write the store");
    default:
        break;
    }
    tl_status status = tl_database_check_writable(database, error);
    if (status != TL_OK)
        return status;
    return TL_FAIL(error, TL_ERROR_IO, "%s: cannot use the store: %s", path.text,
                   sqlite3_errstr(result));
}

static int execute(const tl_database *database, const char *sql) {
    return sqlite3_exec(database->connection, sql, NULL, NULL, NULL);
}

/* Our schema has neither, and one in the file could make a statement run for ever. */
static void disable_views_and_triggers(sqlite3 *connection) {
    sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
#ifdef SQLITE_DBCONFIG_ENABLE_VIEW
    sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
#endif
}

/* The log is emptied and left in place, since making and removing it is a fifth of a short read. */
static int connect_to(tl_database *database, const char *name, int flags) {
    int result = sqlite3_open_v2(name, &database->connection, flags | SQLITE_OPEN_NOMUTEX, NULL);
    database->next = connected;
    connected = database;
    if (result == SQLITE_OK) {
        disable_views_and_triggers(database->connection);
        sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
        result = execute(database, "PRAGMA journal_size_limit = 0");
    }
    if (result != SQLITE_OK)
        disconnect(database);
    return result;
}

/* A reader of a write-ahead log has to make files beside it. Where it cannot, and there is no log,
 * the main file has everything. */
static int connect_immutable(tl_database *database) {
    static const char digits[] = "0123456789ABCDEF";
    char name[3 * sizeof database->path.text + 32];
    snprintf(name, sizeof name, "%s-wal", database->path.text);
    struct statx log;
    if (tl_sys_stat(AT_FDCWD, name, 0, &log) == 0 && log.stx_size > 0)
        return SQLITE_CANTOPEN;
    char *end = stpcpy(name, "file:");
    for (const unsigned char *at = (const unsigned char *)database->path.text; *at; at++)
        end = mempcpy(end, (char[]){'%', digits[*at / 16], digits[*at % 16]}, 3);
    stpcpy(end, "?immutable=1");
    disconnect(database);
    int result = connect_to(database, name, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI);
    database->is_immutable = result == SQLITE_OK;
    return result;
}

static int read_version(const tl_database *database, size_t *version) {
    sqlite3_stmt *query = NULL;
    int result = sqlite3_prepare_v2(database->connection, "PRAGMA user_version", -1, &query, NULL);
    if (result == SQLITE_OK && sqlite3_step(query) == SQLITE_ROW)
        *version = (unsigned)sqlite3_column_int(query, 0);
    result = result == SQLITE_OK ? sqlite3_finalize(query) : result;
    if (result != SQLITE_OK || *version <= TL_COUNT_OF(upgrades))
        return result;
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return NEWER_SCHEMA;
}

/* The index of a write-ahead log is shared memory, which machines that mount one home folder do
 * not share. There, SQLite's plain journal serves. */
static int prepare_to_write(tl_database *database) {
    int folder = tl_sys_open(tl_path_folder(database->path.text).text, O_PATH);
    bool is_shared = folder >= 0 && tl_mount_of(folder)->kind == TL_MOUNT_NETWORK;
    if (folder >= 0)
        tl_sys_close(folder);
    size_t version = 0;
    int result = read_version(database, &version);
    if (result == SQLITE_OK && !is_shared)
        result = execute(database, "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL");
    database->can_write = result == SQLITE_OK;
    return result;
}

/* A NULL pointer would bind NULL, not an empty blob. */
static void bind_bytes(sqlite3_stmt *query, int number, tl_bytes bytes) {
    sqlite3_bind_blob64(query, number, bytes.size ? bytes.data : "", bytes.size, SQLITE_STATIC);
}

static tl_bytes column_bytes(sqlite3_stmt *query, int column) {
    const void *data = sqlite3_column_blob(query, column);
    return (tl_bytes){data, data ? (size_t)sqlite3_column_bytes(query, column) : 0};
}

static int step_through(const tl_database *database, tl_statement *statement) {
    sqlite3_stmt *query = NULL;
    int result = sqlite3_prepare_v2(database->connection, statement->sql, -1, &query, NULL);
    if (result != SQLITE_OK)
        return result;
    sqlite3_bind_text(query, 1, statement->space, -1, SQLITE_STATIC);
    bind_bytes(query, 2, statement->entry.key);
    bind_bytes(query, 3, statement->entry.value);
    sqlite3_bind_int(query, 4, (int)statement->entry.origin);
    while (sqlite3_step(query) == SQLITE_ROW && statement->on_row) {
        tl_entry entry = {column_bytes(query, 0), column_bytes(query, 1),
                          sqlite3_column_int(query, 2) ? TL_ORIGIN_IMPORTED : TL_ORIGIN_LOCAL};
        statement->on_row(statement->context, &entry);
    }
    result = sqlite3_finalize(query);
    statement->changed = sqlite3_changes(database->connection) > 0;
    return result;
}

/* The version is read each time, since another process may upgrade the file while it is open. */
static int transact(tl_database *database, tl_statement *statement) {
    bool writes = !statement->on_row;
    int result = writes && !database->can_write ? prepare_to_write(database) : SQLITE_OK;
    if (result == SQLITE_OK)
        result = execute(database, writes ? "BEGIN IMMEDIATE" : "BEGIN");
    size_t version = 0;
    if (result == SQLITE_OK)
        result = read_version(database, &version);
    for (; writes && result == SQLITE_OK && version < TL_COUNT_OF(upgrades); version++)
        result = execute(database, upgrades[version]);
    if (result == SQLITE_OK && version > 0)
        result = step_through(database, statement);
    if (result == SQLITE_OK)
        result = execute(database, "COMMIT");
    if (!sqlite3_get_autocommit(database->connection))
        execute(database, "ROLLBACK");
    return result;
}

static bool has_irregular_journal(const tl_database *database) {
    char path[sizeof database->path.text + sizeof "-journal"];
    snprintf(path, sizeof path, "%s-journal", database->path.text);
    struct statx status;
    return tl_sys_stat(AT_FDCWD, path, 0, &status) == 0 && !S_ISREG(status.stx_mode);
}

/* SQLite would block on a pipe. */
static tl_status find_file(const tl_database *database, bool writes, bool *exists,
                           tl_error *error) {
    const char *path = database->path.text;
    struct statx status;
    int result = tl_sys_stat(AT_FDCWD, path, 0, &status);
    *exists = result == 0;
    if (*exists && !S_ISREG(status.stx_mode))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s: the store is not a regular file",
                       tl_show_string(path).text);
    if (has_irregular_journal(database))
        return TL_FAIL(error, TL_ERROR_FORMAT, "%s-journal: this is not a regular file",
                       tl_show_string(path).text);
    if (result == -ENOENT)
        result = writes ? tl_make_folders(tl_path_folder(path).text, false) : 0;
    return result >= 0 ? TL_OK : tl_fail_system(error, -result, path, "open the store");
}

/* Sets `*result` unless it fails before it gets to SQLite. */
static tl_status attempt(tl_database *database, tl_statement *statement, int *result,
                         tl_error *error) {
    bool writes = !statement->on_row;
    int moved = 0;
    if (database->connection)
        sqlite3_file_control(database->connection, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved || database->is_immutable)
        disconnect(database);
    *result = SQLITE_OK;
    if (!database->connection) {
        bool exists = false;
        tl_status status = find_file(database, writes, &exists, error);
        if (status != TL_OK || (!exists && !writes))
            return status;
        *result = are_mutexes_free() ? connect_to(database, database->path.text,
                                                  SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)
                                     : SQLITE_BUSY;
    }
    if (*result == SQLITE_OK)
        *result = transact(database, statement);
    bool cannot_make_log = *result == SQLITE_CANTOPEN || *result == SQLITE_READONLY ||
                           *result == SQLITE_IOERR || *result == SQLITE_FULL;
    if (!writes && cannot_make_log && connect_immutable(database) == SQLITE_OK)
        *result = transact(database, statement);
    return TL_OK;
}

/* SQLite's own waiting leaves some locks out, such as that for the switch to a log. */
tl_status tl_database_run(tl_database *database, tl_statement *statement, tl_error *error) {
    uint64_t deadline = tl_sys_now() + database->timeout_ms * 1000000;
    for (;;) {
        int result = SQLITE_OK;
        lock_sqlite();
        tl_status status = attempt(database, statement, &result, error);
        unlock_sqlite();
        if (result == SQLITE_OK)
            return status;
        if (result != SQLITE_BUSY || tl_sys_now() >= deadline)
            return explain(database, result, error);
        nanosleep(&(struct timespec){.tv_nsec = 100000 + (long)(tl_sys_now() % 900000)}, NULL);
    }
}
