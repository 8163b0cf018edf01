/* Every later release must open formats 1 and 2; tests/recorded/ holds an index of each. SQLite's
 * application_id marks the file, and its user_version is the format's version.
 *
 * A document without pages has `pages` 0. Passages count from 1 without gaps, document by document, and
 * `section` is their headings joined by " > ". A row of `terms` has its passage's id, and is given the terms
 * of terms.h, not the text. In format 1, SQLite's `porter` tokenizer stems them, and there are no further
 * tables.
 *
 * In format 2, stem.h stems them. `long_words` lists the stems that may be compounds. `models` has a row for
 * the role "encoder" and one for "reranker", each only if the index was made with one. With an encoder, every
 * passage has a vector; models.h says what those and the probe are. */
#include "daemon/search/database.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Offsets in SQLite's file header, whose numbers are big-endian. */
enum { AT_PAGE_SIZE = 16, AT_N_PAGES = 28, AT_USER_VERSION = 60, AT_APPLICATION_ID = 68, HEADER_BYTES = 100 };

/* For reading a file that may be damaged. */
#define DISTRUST "PRAGMA trusted_schema=OFF; PRAGMA cell_size_check=ON;"

static const char schema[] =
    "CREATE TABLE documents(id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, name TEXT NOT NULL,"
    " pages INTEGER NOT NULL);"
    "CREATE TABLE passages(id INTEGER PRIMARY KEY, document INTEGER NOT NULL REFERENCES documents,"
    " page INTEGER NOT NULL, section TEXT NOT NULL, text TEXT NOT NULL);"
    "CREATE INDEX passages_by_document ON passages(document);"
    "CREATE VIRTUAL TABLE terms USING fts5(text, section, document, content='',"
    " tokenize=\"ascii tokenchars '.'\");"
    "CREATE TABLE long_words(word TEXT PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TABLE models(role TEXT PRIMARY KEY, name TEXT NOT NULL, path TEXT NOT NULL, probe BLOB);"
    "CREATE TABLE vectors(passage INTEGER PRIMARY KEY REFERENCES passages, vector BLOB NOT NULL);";

static uint32_t big_endian(const unsigned char *bytes, size_t n_bytes)
{
    uint32_t value = 0;
    for (size_t i = 0; i < n_bytes; i++)
        value = value << 8 | bytes[i];
    return value;
}

static int check_header(const unsigned char *header, uint64_t file_bytes, const char *path, struct error *err)
{
    if (memcmp(header, "SQLite format 3", 16) != 0)
        return error_set(err, ERR_INVALID, "%s is not a document index; `slmctl index` makes one", path);
    uint32_t version = big_endian(header + AT_USER_VERSION, 4);
    if (big_endian(header + AT_APPLICATION_ID, 4) != DATABASE_APPLICATION_ID || version == 0)
        return error_set(err, ERR_INVALID, "%s is another program's database, not a document index", path);
    if (version > DATABASE_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has format version %u, from a newer release; this one reads up to version %d",
                         path, version, DATABASE_VERSION);
    if ((uint64_t)big_endian(header + AT_PAGE_SIZE, 2) * big_endian(header + AT_N_PAGES, 4) > file_bytes)
        return error_set(err, ERR_INVALID, "%s is cut short; is it still being copied?", path);
    return (int)version;
}

int database_check(const char *path, struct error *err)
{
    unsigned char header[HEADER_BYTES] = { 0 };
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang us */
    int result = fd < 0 || fstat(fd, &status) < 0 || pread(fd, header, sizeof header, 0) < 0
                     ? error_set(err, ERR_IO, "cannot read %s: %s", path, strerror(errno))
                     : check_header(header, (uint64_t)status.st_size, path, err);
    if (fd >= 0)
        close(fd);
    return result;
}

static int connect_to(sqlite3 **db, const char *path, int flags, const char *setup, struct error *err)
{
    /* To SQLite, "file:x" and ":memory:" are not the names of files. */
    char plain[PATH_MAX + 2];
    snprintf(plain, sizeof plain, "%s%s", path[0] == '/' ? "" : "./", path);
    if (sqlite3_open_v2(plain, db, flags, NULL) != SQLITE_OK ||
        sqlite3_exec(*db, setup, NULL, NULL, NULL) != SQLITE_OK)
        return database_fail(*db, err);
    return 0;
}

int database_open(sqlite3 **db, const char *path, struct error *err)
{
    char setup[160];
    snprintf(setup, sizeof setup, DISTRUST "PRAGMA mmap_size=0; PRAGMA cache_size=-%d", DATABASE_CACHE_KIB);
    *db = NULL;
    int version = database_check(path, err);
    if (version < 0 || connect_to(db, path, SQLITE_OPEN_READONLY, setup, err) == 0)
        return version;
    sqlite3_close(*db);
    *db = NULL;
    return error_prefix(err, "%s", path);
}

int database_create(sqlite3 **db, const char *path, struct error *err)
{
    /* A file that is not finished is thrown away, so it needs no journal. */
    char setup[sizeof schema + 256];
    snprintf(setup, sizeof setup,
             DISTRUST "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN;"
                      "PRAGMA application_id=%d; PRAGMA user_version=%d; %s",
             DATABASE_APPLICATION_ID, DATABASE_VERSION, schema);
    return connect_to(db, path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, setup, err);
}

int database_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement, struct error *err)
{
    return sqlite3_prepare_v2(db, sql, -1, statement, NULL) == SQLITE_OK ? 0 : database_fail(db, err);
}

int database_fail(sqlite3 *db, struct error *err)
{
    switch (sqlite3_errcode(db)) {
    case SQLITE_NOMEM:
        return error_set(err, ERR_MEMORY, "SQLite is out of memory");
    case SQLITE_ERROR:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return error_set(err, ERR_INVALID, "the index is damaged (%s)", sqlite3_errmsg(db));
    default:
        return error_set(err, ERR_IO, "%s", sqlite3_errmsg(db));
    }
}

const char *database_text(sqlite3_stmt *row, int column)
{
    const unsigned char *text = sqlite3_column_text(row, column);
    return text ? (const char *)text : "";
}
