/* Writes the new file: the documents that were read, then those that the old file keeps. All names and terms
 * are made afresh, so an update also brings an older format up to date. */
#include "tools/slmctl/index/update.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"
#include "daemon/search/stem.h"
#include "daemon/search/terms.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/passages.h"

/* `earlier` lists the documents of the old file. */
static const char begin_sql[] =
    "PRAGMA temp_store=MEMORY;"
    "CREATE TEMP TABLE earlier(id, path TEXT PRIMARY KEY, name TEXT, pages, passages, is_removed);"
    "CREATE INDEX earlier_by_name ON earlier(name)";

static const char load_old_sql[] =
    "INSERT INTO earlier SELECT id, path, name, pages,"
    " (SELECT count(*) FROM old.passages WHERE document = documents.id), 0 FROM old.documents";

/* The documents that this update adds, each with those of its file name that the update does not mention. */
static const char find_namesakes_sql[] =
    "CREATE TEMP TABLE unmentioned AS SELECT path, file_name(path) AS file FROM earlier"
    " WHERE NOT is_removed AND path NOT IN (SELECT path FROM documents);"
    "CREATE INDEX unmentioned_by_file ON unmentioned(file);"
    "CREATE TEMP TABLE namesakes AS SELECT added.path AS added, unmentioned.path AS kept"
    " FROM documents AS added CROSS JOIN unmentioned ON file = file_name(added.path)"
    " WHERE added.path NOT IN (SELECT path FROM earlier)";

static const char keep_documents_sql[] = "INSERT OR IGNORE INTO documents SELECT NULL, path, '', pages FROM "
                                         "earlier WHERE NOT is_removed ORDER BY path";

/* The documents with an id of up to ?1 were read in this update. */
static const char keep_passages_sql[] =
    "INSERT INTO passages SELECT NULL, kept.id, page, section, text FROM documents AS kept"
    " CROSS JOIN earlier USING (path) CROSS JOIN old.passages AS p ON p.document = earlier.id"
    " WHERE kept.id > ?1 ORDER BY kept.id, p.id";

/* As blobs, since a path need not be UTF-8. Beside min(), SQLite takes `tail` from the row that has it. */
static const char name_documents_sql[] =
    "WITH RECURSIVE tails(document, tail) AS (SELECT id, CAST(path AS BLOB) FROM documents UNION ALL"
    "  SELECT document, substr(tail, instr(tail, x'2F') + 1) FROM tails WHERE instr(tail, x'2F')),"
    " unshared AS (SELECT document, tail FROM tails GROUP BY tail HAVING count(*) = 1),"
    " shortest AS (SELECT document, tail, min(length(tail)) FROM unshared GROUP BY document)"
    "UPDATE documents SET name = as_name(tail) FROM shortest WHERE id = document";

static const char note_changes_sql[] =
    "CREATE TEMP TABLE changes AS"
    " SELECT 'removed ' AS verb, name, pages, passages, path FROM earlier WHERE is_removed UNION ALL"
    " SELECT iif(path IN (SELECT path FROM earlier), 'replaced ', 'added '), name, pages,"
    "  (SELECT count(*) FROM passages WHERE document = documents.id), path FROM documents WHERE id <= ?1";

/* With the terms merged into one tree, a search needs one cursor for each, whatever the index's size. */
static const char finish_sql[] =
    "INSERT INTO terms(rowid, text, section, document)"
    " SELECT passages.id, as_terms(text), as_terms(section), as_terms(file_stem(path))"
    " FROM passages CROSS JOIN documents ON documents.id = document ORDER BY passages.id;"
    "INSERT INTO terms(terms) VALUES('optimize');"
    "CREATE VIRTUAL TABLE temp.stems USING fts5vocab(main, terms, row);"
    "INSERT INTO long_words SELECT term FROM stems WHERE length(term) >= 10 AND term NOT GLOB '*[0-9]*';"
    "COMMIT";

static const char *text_of(sqlite3_value *value)
{
    const unsigned char *text = sqlite3_value_text(value);
    return text ? (const char *)text : "";
}

static void append_term(void *terms, enum term_kind kind, const char *term)
{
    (void)kind;
    char stem[TERM_BYTES];
    stem_term(memcpy(stem, term, strlen(term) + 1));
    sqlite3_str_appendf(terms, "%s ", stem);
}

static void as_terms(sqlite3_context *context, int n_values, sqlite3_value **values)
{
    (void)n_values;
    sqlite3_str *terms = sqlite3_str_new(NULL);
    terms_scan(text_of(values[0]), strlen(text_of(values[0])), append_term, terms);
    bool is_whole = sqlite3_str_errcode(terms) == SQLITE_OK;
    sqlite3_result_text(context, sqlite3_str_finish(terms), -1, sqlite3_free);
    if (!is_whole)
        sqlite3_result_error_nomem(context);
}

static void file_name(sqlite3_context *context, int n_values, sqlite3_value **values)
{
    (void)n_values;
    sqlite3_result_text(context, basename(text_of(values[0])), -1, SQLITE_TRANSIENT);
}

static void file_stem(sqlite3_context *context, int n_values, sqlite3_value **values)
{
    (void)n_values;
    const char *name = basename(text_of(values[0])), *dot = strrchr(name, '.');
    sqlite3_result_text(context, name, dot ? (int)(dot - name) : -1, SQLITE_TRANSIENT);
}

/* A name goes into JSON, so it must be UTF-8. */
static void as_name(sqlite3_context *context, int n_values, sqlite3_value **values)
{
    (void)n_values;
    char name[PASSAGE_DOCUMENT_BYTES];
    const char *tail = text_of(values[0]);
    size_t n_bytes = min_size(strlen(tail), sizeof name - 1);
    memcpy(name, tail + strlen(tail) - n_bytes, n_bytes + 1);
    for (size_t at = 0; (at += utf8_valid_bytes(name + at, n_bytes - at)) < n_bytes;)
        name[at] = '?';
    sqlite3_result_text(context, name, -1, SQLITE_TRANSIENT);
}

/* Only the old file can be damaged. */
static int fail(const struct update *update, struct error *err)
{
    database_fail(update->db, err);
    if (err->code == ERR_INVALID)
        return error_set(err, ERR_INVALID,
                         "%s: the index is damaged (%s); delete it and index the documents again",
                         update->output.name, sqlite3_errmsg(update->db));
    errno = err->code == ERR_IO ? sqlite3_system_errno(update->db) : 0;
    return errno ? output_error(&update->output, err)
                 : error_prefix(err, "cannot write %s", update->output.name);
}

static int run_script(const struct update *update, const char *sql, struct error *err)
{
    return sqlite3_exec(update->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(update, err);
}

/* Runs one statement, in which ?1 is update->document, ?2 the number, and ?3 and ?4 are the texts. */
static int run(const struct update *update, const char *sql, uint32_t number, const char *first,
               const char *second, struct error *err)
{
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(update->db, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail(update, err);
    sqlite3_bind_int64(statement, 1, update->document);
    sqlite3_bind_int64(statement, 2, number);
    sqlite3_bind_text(statement, 3, first, -1, SQLITE_STATIC);
    sqlite3_bind_text(statement, 4, second, -1, SQLITE_STATIC);
    int status = sqlite3_step(statement) == SQLITE_DONE ? 0 : fail(update, err);
    sqlite3_finalize(statement);
    return status;
}

/* A link keeps its own name, so that pointing it at a new revision replaces the old one. */
bool update_absolute_path(char absolute[PATH_MAX], const char *path)
{
    char given[PATH_MAX], directory[PATH_MAX];
    const char *name = basename(path);
    snprintf(given, sizeof given, "%.*s.", (int)(name - path), path);
    if (!realpath(given, directory))
        return false;
    errno = ENAMETOOLONG;
    return snprintf(absolute, PATH_MAX, "%s/%s", directory[1] ? directory : "", name) < PATH_MAX;
}

static int lock_directory(struct update *update, const char *path, struct error *err)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s", (int)(basename(path) - path), path);
    update->directory_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (update->directory_fd < 0)
        return output_error(&update->output, err);
    if (flock(update->directory_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return 0;
    cli_remark("slmctl: waiting for another update in the directory of %s", update->output.name);
    return flock(update->directory_fd, LOCK_EX) == 0 ? 0 : output_error(&update->output, err);
}

/* An empty file, as mktemp leaves, holds nothing to lose. */
static int load_old(struct update *update, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0 ? errno == ENOENT : status.st_size == 0)
        return 0;
    if ((update->old_version = database_check(update->output.name, err)) < 0 ||
        run(update, "ATTACH ?3 AS old", 0, path, NULL, err) < 0)
        return -1;
    return run_script(update, load_old_sql, err);
}

int update_begin(struct update *update, const char *path, struct error *err)
{
    char target[PATH_MAX];
    *update = (struct update){ .directory_fd = -1 };
    if (output_open(&update->output, path, OUTPUT_INDEX, NULL, 0, err) < 0)
        return -1;
    if (!update_absolute_path(target, update->output.target))
        return output_error(&update->output, err);
    if (lock_directory(update, target, err) < 0)
        return -1;
    if (database_create(&update->db, update->output.temporary, err) < 0 ||
        sqlite3_create_function(update->db, "as_terms", 1, SQLITE_UTF8, NULL, as_terms, NULL, NULL) ||
        sqlite3_create_function(update->db, "as_name", 1, SQLITE_UTF8, NULL, as_name, NULL, NULL) ||
        sqlite3_create_function(update->db, "file_name", 1, SQLITE_UTF8, NULL, file_name, NULL, NULL) ||
        sqlite3_create_function(update->db, "file_stem", 1, SQLITE_UTF8, NULL, file_stem, NULL, NULL))
        return fail(update, err);
    return run_script(update, begin_sql, err) < 0 ? -1 : load_old(update, target, err);
}

static int add_passage(void *context, const struct passage *passage, struct error *err)
{
    const struct update *update = context;
    return run(update, "INSERT INTO passages VALUES(NULL, ?1, ?2, ?3, ?4)",
               update->has_pages ? passage->page : 0, passage->section, passage->text, err);
}

int update_add(struct update *update, const char *path, const struct outline *outline, bool has_pages,
               struct error *err)
{
    const char *sql = "INSERT OR IGNORE INTO documents VALUES(?1 + 1, ?3, '', ?2)";
    if (run(update, sql, has_pages ? outline->n_pages : 0, path, NULL, err) < 0)
        return -1;
    if (sqlite3_changes(update->db) == 0)
        return 0;
    update->document++;
    update->has_pages = has_pages;
    return passages_cut(outline, add_passage, update, err);
}

int update_remove(struct update *update, const char *name, struct error *err)
{
    const char *sql = "UPDATE earlier SET is_removed = 1"
                      " WHERE path = coalesce((SELECT path FROM earlier WHERE name = ?3), ?4)";
    char path[PATH_MAX];
    if (!update->old_version)
        return error_set(err, ERR_IO, "there is no index at %s", update->output.name);
    if (run(update, sql, 0, name, update_absolute_path(path, name) ? path : name, err) < 0)
        return -1;
    if (sqlite3_changes(update->db) == 0)
        return error_set(err, ERR_INVALID, "the index has no document named %s; --list shows the names",
                         name);
    return 0;
}

/* Only the user knows whether a file of the same name is a new revision, or another machine's manual. */
static int settle_namesakes(struct update *update, enum same_name same_name, struct error *err)
{
    sqlite3_stmt *row;
    if (same_name == SAME_NAME_KEEP)
        return 0;
    if (run_script(update, find_namesakes_sql, err) < 0 ||
        database_prepare(update->db,
                         "SELECT added, kept, count(*) FROM namesakes GROUP BY added ORDER BY 3 DESC", &row,
                         err) < 0)
        return -1;
    int n_kept = sqlite3_step(row) == SQLITE_ROW ? sqlite3_column_int(row, 2) : 0;
    bool is_refused = n_kept > (same_name == SAME_NAME_REPLACE);
    if (is_refused)
        error_format(
            err, ERR_INVALID,
            "%.150s has the name of %.150s, which is in the index%s; give %s, or --same-name keep for both",
            database_text(row, 0), database_text(row, 1), n_kept > 1 ? ", and of others" : "",
            n_kept > 1 ? "--remove the one that is out of date" : "--same-name replace for a new revision");
    sqlite3_finalize(row);
    return is_refused
               ? -1
               : run_script(update,
                            "UPDATE earlier SET is_removed = 1 WHERE path IN (SELECT kept FROM namesakes)",
                            err);
}

static int write_vectors(struct update *update, const struct index_models *models, struct error *err)
{
    int status = vectors_write(update->db, update->old_version > 1, models, err);
    return status < 0 ? error_prefix(err, "cannot update %s", update->output.name) : 0;
}

int update_commit(struct update *update, enum same_name same_name, const struct index_models *models,
                  struct error *err)
{
    if (settle_namesakes(update, same_name, err) < 0 || run_script(update, keep_documents_sql, err) < 0 ||
        (update->old_version && run(update, keep_passages_sql, 0, NULL, NULL, err) < 0) ||
        run_script(update, name_documents_sql, err) < 0 ||
        run(update, note_changes_sql, 0, NULL, NULL, err) < 0 || write_vectors(update, models, err) < 0 ||
        run_script(update, finish_sql, err) < 0)
        return -1;
    return output_commit(&update->output, err);
}

void update_end(struct update *update)
{
    sqlite3_close(update->db);
    output_close(&update->output);
    if (update->directory_fd >= 0)
        close(update->directory_fd);
}
