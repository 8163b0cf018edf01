/* Format version 1, which every later release must open; tests/recorded/state-v1.sql holds one. SQLite's
 * application_id marks the file, and its user_version is the format's version. The columns are the members of
 * the structures in store.h. */
#include "daemon/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"

#define APPLICATION_ID 0x736c6d73 /* "slms" */
#define VERSION 1
#define PAGE_BYTES 1024 /* small, since a commit writes each page that it touches whole */
#define DAMAGED_FILE "damaged.db"
#define JOB_COLUMNS                                                                                          \
    "number, task, topic, id, payload, item, clears, time_ms, boot, boot_ms, away_ms, expiry_ms"
#define HISTORY_COLUMNS                                                                                      \
    "time_ms, until_ms, task, id, revision, topic, input, item, kind, answer, certainty, doubtful"

static const char schema[] =
    "CREATE TABLE jobs(number INTEGER PRIMARY KEY, task TEXT NOT NULL, topic TEXT NOT NULL, id TEXT NOT NULL,"
    " payload BLOB NOT NULL, item BLOB NOT NULL, clears INTEGER NOT NULL, time_ms INTEGER NOT NULL,"
    " boot INTEGER NOT NULL, boot_ms INTEGER NOT NULL, away_ms INTEGER NOT NULL, expiry_ms INTEGER NOT NULL);"
    "CREATE INDEX jobs_by_topic ON jobs(task, topic);"
    "CREATE TABLE deliveries(key INTEGER PRIMARY KEY, digest INTEGER NOT NULL, number INTEGER NOT NULL,"
    " id TEXT NOT NULL);"
    "CREATE TABLE history(time_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL, task TEXT NOT NULL,"
    " id TEXT NOT NULL, revision TEXT NOT NULL, topic TEXT, input BLOB NOT NULL, item BLOB NOT NULL, kind "
    "TEXT NOT NULL,"
    " answer BLOB NOT NULL, certainty REAL NOT NULL, doubtful INTEGER NOT NULL);"
    "CREATE TABLE notes(name TEXT PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID;";

struct store {
    sqlite3 *db;
    struct error failure;
    int64_t n_jobs;
    int64_t last_rerun; /* the number of the latest repeat that was added */
    sqlite3_stmt *row;  /* the statement that was used last */
    struct statement {
        const char *sql;
        sqlite3_stmt *compiled;
    } statements[32];
};

static void note_failure(struct store *store)
{
    int code = sqlite3_errcode(store->db), cause = sqlite3_system_errno(store->db);
    bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    bool has_cause = (code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && cause != 0;
    if (!store->failure.code)
        error_format(&store->failure,
                     is_damaged             ? ERR_INVALID
                     : code == SQLITE_NOMEM ? ERR_MEMORY
                                            : ERR_IO,
                     "%s", has_cause ? strerror(cause) : sqlite3_errmsg(store->db));
}

/* `sql` is a literal, and is compiled once. */
static sqlite3_stmt *compile(struct store *store, const char *sql)
{
    struct statement *statement = store->statements;
    while (statement->sql && statement->sql != sql)
        statement++;
    if (!statement->sql && sqlite3_prepare_v2(store->db, sql, -1, &statement->compiled, NULL) == SQLITE_OK)
        statement->sql = sql;
    return statement->compiled;
}

/* Each letter of `types` is an argument: an int64_t, a double, a text or NULL, or the bytes of a slice. */
static bool run(struct store *store, const char *sql, const char *types, va_list args)
{
    sqlite3_stmt *before = store->row, *row = store->row = compile(store, sql);
    sqlite3_reset(row);
    for (int i = 1; row && *types; i++, types++) {
        if (*types == 'b') {
            struct slice bytes = va_arg(args, struct slice);
            sqlite3_bind_blob(row, i, bytes.text ? bytes.text : "", (int)bytes.n_bytes, SQLITE_STATIC);
        } else if (*types == 't') {
            sqlite3_bind_text(row, i, va_arg(args, const char *), -1, SQLITE_STATIC);
        } else if (*types == 'd') {
            sqlite3_bind_double(row, i, va_arg(args, double));
        } else {
            sqlite3_bind_int64(row, i, va_arg(args, int64_t));
        }
    }
    int step = row ? sqlite3_step(row) : SQLITE_ERROR;
    if (step != SQLITE_ROW && step != SQLITE_DONE)
        note_failure(store);
    if (before != row) /* not sooner, since an argument may lie in its row */
        sqlite3_reset(before);
    return step == SQLITE_ROW;
}

/* Returns whether there is a row. */
static bool query(struct store *store, const char *sql, const char *types, ...)
{
    va_list args;
    va_start(args, types);
    bool found = run(store, sql, types, args);
    va_end(args);
    return found;
}

static void execute(struct store *store, const char *sql)
{
    if (!store->failure.code && sqlite3_exec(store->db, sql, NULL, NULL, NULL) != SQLITE_OK)
        note_failure(store);
}

/* Returns the number of rows that it has changed. */
static int change(struct store *store, const char *sql, const char *types, ...)
{
    if (sqlite3_get_autocommit(store->db))
        execute(store, "BEGIN");
    if (store->failure.code)
        return 0;
    va_list args;
    va_start(args, types);
    run(store, sql, types, args);
    va_end(args);
    return store->failure.code ? 0 : sqlite3_changes(store->db);
}

static int64_t number_at(const struct store *store, int column)
{
    return sqlite3_column_int64(store->row, column);
}

static struct slice bytes_at(const struct store *store, int column)
{
    const char *text = (const char *)sqlite3_column_text(store->row, column);
    return (struct slice){ text ? text : "", (size_t)sqlite3_column_bytes(store->row, column) };
}

static const char *text_at(const struct store *store, int column)
{
    return bytes_at(store, column).text;
}

static int64_t query_number(struct store *store, const char *sql)
{
    return query(store, sql, "") ? number_at(store, 0) : 0;
}

/* Returns whether the file is new. */
static bool check_format(struct store *store)
{
    int64_t id = query_number(store, "PRAGMA application_id"),
            version = query_number(store, "PRAGMA user_version");
    bool is_new = id == 0 && query_number(store, "SELECT count(*) FROM sqlite_master") == 0;
    if (store->failure.code || is_new)
        return is_new;
    if (id != APPLICATION_ID)
        error_format(&store->failure, ERR_INVALID, "it is another program's database");
    else if (version > VERSION)
        error_format(&store->failure, ERR_UNSUPPORTED, "it has format version %d, from a newer release",
                     (int)version);
    return false;
}

/* A commit does not wait for the disk, and stays whole in the log if the power fails; store_sync waits. */
static void prepare_to_write(struct store *store, bool is_new)
{
    char setup[256];
    snprintf(setup, sizeof setup,
             "PRAGMA page_size=%d; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA "
             "wal_autocheckpoint=512;"
             "PRAGMA journal_size_limit=1048576; PRAGMA secure_delete=FAST;"
             "BEGIN; PRAGMA application_id=%d; PRAGMA user_version=%d",
             PAGE_BYTES, APPLICATION_ID, VERSION);
    if (!is_new && query(store, "PRAGMA quick_check(1)", "") && strcmp(text_at(store, 0), "ok") != 0 &&
        !store->failure.code)
        error_format(&store->failure, ERR_INVALID, "it fails SQLite's check");
    sqlite3_reset(store->row);
    execute(store, setup);
    if (is_new)
        execute(store, schema);
    store_commit(store);
}

static struct store *open_file(const char *directory, const char *name, bool is_read_only)
{
    struct store *store = calloc(1, sizeof *store);
    char path[PATH_MAX + 32] = ":memory:";
    if (directory) /* to SQLite, "file:x" is not the name of a file */
        snprintf(path, sizeof path, "%s%s/%s", directory[0] == '/' ? "" : "./", directory, name);
    int flags = is_read_only ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
    if (store && sqlite3_open_v2(path, &store->db, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        note_failure(store);
    if (!store || !store->db) {
        free(store);
        return NULL;
    }
    sqlite3_busy_timeout(store->db, 1000);
    execute(store, "PRAGMA trusted_schema=OFF; PRAGMA cell_size_check=ON; PRAGMA cache_size=-128; PRAGMA "
                   "temp_store=MEMORY");
    bool is_new = check_format(store);
    if (!is_read_only && !store->failure.code)
        prepare_to_write(store, is_new);
    store->n_jobs = is_new ? 0 : query_number(store, "SELECT count(*) FROM jobs");
    return store;
}

struct store *store_open(const char *directory, bool is_read_only)
{
    return open_file(directory, STORE_FILE, is_read_only);
}

struct store *store_open_damaged(const char *directory)
{
    return open_file(directory, DAMAGED_FILE, true);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    for (size_t i = 0; i < COUNT_OF(store->statements); i++)
        sqlite3_finalize(store->statements[i].compiled);
    sqlite3_close(store->db);
    free(store);
}

int store_check(const struct store *store, struct error *err)
{
    if (!store)
        return error_set(err, ERR_MEMORY, "out of memory");
    *err = store->failure;
    return err->code ? -1 : 0;
}

void store_forgive(struct store *store)
{
    store->failure.code = ERR_NONE;
    store->n_jobs = query_number(store, "SELECT count(*) FROM jobs");
}

void store_commit(struct store *store)
{
    sqlite3_reset(store->row);
    if (!sqlite3_get_autocommit(store->db))
        execute(store, "COMMIT");
    if (!sqlite3_get_autocommit(store->db))
        sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
}

int store_sync(const char *directory, struct error *err)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/" STORE_FILE "-wal", directory);
    int fd =
        open(path, O_RDONLY | O_CLOEXEC); /* SQLite holds no lock on this file, which closing it would end */
    int result = fd < 0 || fdatasync(fd) != 0 ? error_set(err, ERR_IO, "%s", strerror(errno)) : 0;
    if (fd >= 0)
        close(fd);
    return result;
}

void store_set_aside(const char *directory)
{
    static const char *const endings[] = { "", "-wal", "-shm" };
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char from[PATH_MAX + 32], to[PATH_MAX + 32];
        snprintf(from, sizeof from, "%s/" STORE_FILE "%s", directory, endings[i]);
        snprintf(to, sizeof to, "%s/" DAMAGED_FILE "%s", directory, endings[i]);
        unlink(to);
        rename(from, to);
    }
}

int64_t store_used_bytes(struct store *store)
{
    return (query_number(store, "PRAGMA page_count") - query_number(store, "PRAGMA freelist_count")) *
           PAGE_BYTES;
}

static void insert_job(struct store *store, const struct job *job, const char *id)
{
    store->n_jobs +=
        change(store, "INSERT OR IGNORE INTO jobs(" JOB_COLUMNS ") VALUES(?,?,?,?,?,?,?,?,?,?,?,?)",
               "itttbbiiiiii", job->number, job->task, job->topic, id, job->payload, job->item,
               (int64_t)job->clears, job->time_ms, job->boot, job->boot_ms, job->away_ms, job->expiry_ms);
}

void store_add_job(struct store *store, const struct job *job, const struct delivery *delivery)
{
    char id[160];
    snprintf(id, sizeof id, "%s", job->id);
    if (delivery->is_repeat && query(store,
                                     "SELECT id, (SELECT number FROM jobs WHERE jobs.number = "
                                     "deliveries.number) FROM deliveries WHERE key = ? AND digest = ?",
                                     "ii", delivery->key, delivery->digest)) {
        if (number_at(store, 1) > store->last_rerun)
            return;
        store->last_rerun = job->number;
        snprintf(id, sizeof id, "%s", text_at(store, 0));
    }
    insert_job(store, job, id);
    if (delivery->key)
        change(store, "REPLACE INTO deliveries VALUES(?,?,?,?)", "iiit", delivery->key, delivery->digest,
               job->number, id);
}

void store_keep_result(struct store *store, const struct job *result)
{
    change(store, "UPDATE jobs SET task = ?, topic = ?, payload = ?, item = ?, clears = ? WHERE number = ?",
           "ttbbii", STORE_RESULTS, result->topic, result->payload, result->item, (int64_t)result->clears,
           result->number);
}

void store_remove_jobs(struct store *store, int64_t first, int64_t last)
{
    store->n_jobs -= change(store, "DELETE FROM jobs WHERE number BETWEEN ? AND ?", "ii", first, last);
}

int64_t store_last_delivery(struct store *store)
{
    return query_number(store, "SELECT max(number) FROM deliveries");
}

void store_forget_deliveries(struct store *store, int64_t last_number)
{
    change(store, "DELETE FROM deliveries WHERE number <= ?", "i", last_number);
}

int64_t store_count_jobs(const struct store *store)
{
    return store->n_jobs;
}

int64_t store_last_number(struct store *store)
{
    return query_number(store, "SELECT max(number) FROM jobs");
}

const char *store_next_task(struct store *store, const char *after)
{
    return query(store, "SELECT task FROM jobs WHERE task > ? ORDER BY task LIMIT 1", "t", after)
               ? text_at(store, 0)
               : NULL;
}

const char *store_next_topic(struct store *store, const char *task, const char *after)
{
    bool found = query(store, "SELECT topic FROM jobs WHERE task = ? AND topic > ? ORDER BY topic LIMIT 1",
                       "tt", task, after);
    return found ? text_at(store, 0) : NULL;
}

bool store_next_job(struct store *store, const char *task, const char *topic, int64_t after, struct job *job)
{
    bool found =
        task ? query(store,
                     "SELECT " JOB_COLUMNS " FROM jobs WHERE task = ? AND topic = ? AND number > ?"
                     " ORDER BY number LIMIT 1",
                     "tti", task, topic, after)
             : query(store, "SELECT " JOB_COLUMNS " FROM jobs WHERE number > ? ORDER BY number LIMIT 1", "i",
                     after);
    if (found)
        *job = (struct job){ number_at(store, 0), text_at(store, 1),    text_at(store, 2),
                             text_at(store, 3),   bytes_at(store, 4),   bytes_at(store, 5),
                             number_at(store, 6), number_at(store, 7),  number_at(store, 8),
                             number_at(store, 9), number_at(store, 10), number_at(store, 11) };
    return found;
}

bool store_find_job(struct store *store, int64_t number, struct job *job)
{
    return store_next_job(store, NULL, NULL, number - 1, job) && job->number == number;
}

int64_t store_find_busiest(struct store *store, struct job *job)
{
    if (!query(store,
               "SELECT max(n), oldest FROM (SELECT count(*) AS n, min(number) AS oldest FROM jobs GROUP BY "
               "task, topic)",
               ""))
        return 0;
    int64_t count = number_at(store, 0);
    return store_next_job(store, NULL, NULL, number_at(store, 1) - 1, job) ? count : 0;
}

void store_copy_jobs(struct store *from, struct store *to, int64_t *last, int64_t max_bytes)
{
    struct job job;
    for (int64_t skip = 0; skip < INT64_MAX / 4 && !to->failure.code && store_used_bytes(to) < max_bytes;) {
        if (store_next_job(from, NULL, NULL, *last + skip, &job) && job.number > *last) {
            insert_job(to, &job, job.id);
            *last = job.number;
            skip = 0;
        } else if (sqlite3_errcode(from->db) == SQLITE_CORRUPT) {
            skip += 1 + skip / 8;
        } else {
            break;
        }
    }
    sqlite3_reset(from->row);
}

void store_add_history(struct store *store, const struct history_entry *entry)
{
    change(store, "INSERT INTO history(" HISTORY_COLUMNS ") VALUES(?,?,?,?,?,?,?,?,?,?,?,?)", "iittttbbtbdi",
           entry->time_ms, entry->until_ms, entry->task, entry->id, entry->revision, entry->topic,
           entry->input, entry->item, entry->kind, entry->answer, entry->certainty,
           (int64_t)entry->is_doubtful);
}

void store_expire_history(struct store *store, int64_t now_ms, const char *task, int64_t oldest_ms)
{
    change(store, "DELETE FROM history WHERE until_ms < ? OR task = ? AND time_ms <= ?", "iti", now_ms, task,
           oldest_ms);
}

bool store_shorten_history(struct store *store)
{
    return change(store,
                  "DELETE FROM history WHERE rowid IN (SELECT rowid FROM history ORDER BY rowid LIMIT 16)",
                  "") > 0;
}

bool store_next_history(struct store *store, const char *task, int64_t since_ms, int64_t *position,
                        struct history_entry *entry)
{
    if (!query(store,
               "SELECT " HISTORY_COLUMNS ", rowid FROM history WHERE rowid > ? AND time_ms >= ?"
               " AND task = coalesce(?, task) ORDER BY rowid LIMIT 1",
               "iit", *position, since_ms, task))
        return false;
    *entry = (struct history_entry){ number_at(store, 0),
                                     number_at(store, 1),
                                     text_at(store, 2),
                                     text_at(store, 3),
                                     text_at(store, 4),
                                     (const char *)sqlite3_column_text(store->row, 5),
                                     bytes_at(store, 6),
                                     bytes_at(store, 7),
                                     text_at(store, 8),
                                     bytes_at(store, 9),
                                     sqlite3_column_double(store->row, 10),
                                     number_at(store, 11) };
    *position = number_at(store, 12);
    return true;
}

void store_set_note(struct store *store, const char *name, const char *text)
{
    change(store, "REPLACE INTO notes VALUES(?,?)", "tt", name, text);
}

const char *store_note(struct store *store, const char *name)
{
    return query(store, "SELECT text FROM notes WHERE name = ?", "t", name) ? text_at(store, 0) : "";
}
