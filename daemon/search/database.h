/* The index as an SQLite file: its identity, its tables, and opening it to read. */
#ifndef SLMD_SEARCH_DATABASE_H
#define SLMD_SEARCH_DATABASE_H

#include <sqlite3.h>

#include "base/error.h"

#define DATABASE_APPLICATION_ID 0x736C6D64 /* "slmd" */
#define DATABASE_VERSION 2                 /* every release reads all versions up to its own */
#define DATABASE_CACHE_KIB 256

/* Of the table `terms`, whose rowid is the passage's id. */
enum database_column { COLUMN_TEXT, COLUMN_SECTION, COLUMN_DOCUMENT, N_COLUMNS };

/* Returns the format's version, or fails as documents_open does. A file that is not ours is never handed to
 * SQLite. */
int database_check(const char *path, struct error *err);
/* The same, and opens the file to read. */
int database_open(sqlite3 **db, const char *path, struct error *err);
/* Makes the tables in a new file, inside a transaction that the caller commits. Close *db on failure too. */
int database_create(sqlite3 **db, const char *path, struct error *err);
int database_prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement, struct error *err);
/* Describes the connection's last failure and returns -1. */
int database_fail(sqlite3 *db, struct error *err);
/* Never NULL. */
const char *database_text(sqlite3_stmt *row, int column);

#endif
