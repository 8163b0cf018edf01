/* Writes the new file: the documents that were read, then the passages of those that the old file keeps. All
 * terms are made afresh, so an update also brings an older format up to date. */
#include "tools/slmctl/index/update.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/search/terms.h"
#include "tools/slmctl/index/passages.h"

static int fail_to_write(const struct update *update, struct error *err)
{
    return error_set(err, ERR_IO, "cannot write %s: %s", update->path, strerror(errno));
}

static int fail_in_sqlite(const struct update *update, struct error *err)
{
    int error_number = update->new ? sqlite3_system_errno(update->new) : 0;
    return error_set(err, ERR_IO, "cannot write %s: %s", update->path,
                     error_number ? strerror(error_number) : sqlite3_errmsg(update->new));
}

/* A link is followed, so that it is the index which is replaced and not the link. */
static int lock_directory(struct update *update, const char *path, struct error *err)
{
    char *resolved = realpath(path, NULL);
    if (!resolved && !(resolved = catalog_absolute_path(path)))
        return error_set(err, ERR_IO, "cannot write %s: %s", path, strerror(errno));
    snprintf(update->path, sizeof update->path, "%s", resolved);
    snprintf(update->partial_path, sizeof update->partial_path, "%s.partial", update->path);
    strrchr(resolved, '/')[1] = '\0';
    update->directory_fd = open(resolved, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(resolved);
    if (update->directory_fd < 0)
        return fail_to_write(update, err);
    if (flock(update->directory_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        fprintf(stderr, "slmctl: waiting for another update in the directory of %s\n", path);
        if (flock(update->directory_fd, LOCK_EX) < 0)
            return fail_to_write(update, err);
    }
    return 0;
}

/* An empty file, as mktemp leaves, holds nothing to lose. */
static int load_old(struct update *update, struct error *err)
{
    struct stat status;
    if (stat(update->path, &status) < 0 ? errno == ENOENT : S_ISREG(status.st_mode) && status.st_size == 0)
        return 0;
    if (database_open(&update->old, update->path, err) < 0)
        return -1;
    return catalog_load(&update->catalog, update->old, err) < 0 ? error_prefix(err, "%s", update->path) : 0;
}

/* The daemon must still be able to read it. Only root can give a file away; others keep at least the group.
 */
static int copy_permissions(const struct update *update, int fd)
{
    struct stat old;
    if (stat(update->path, &old) < 0)
        return 0;
    if (fchown(fd, old.st_uid, old.st_gid) < 0 && fchown(fd, (uid_t)-1, old.st_gid) < 0)
        fprintf(stderr, "slmctl: warning: %s loses its owner and group: %s\n", update->path, strerror(errno));
    return fchmod(fd, old.st_mode & ACCESSPERMS);
}

int update_begin(struct update *update, const char *path, struct error *err)
{
    *update = (struct update){ .directory_fd = -1 };
    if (lock_directory(update, path, err) < 0 || load_old(update, err) < 0)
        return -1;
    unlink(update->partial_path); /* of an update that was killed */
    int fd = open(update->partial_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, update->old ? 0600 : 0666);
    if (fd < 0)
        return fail_to_write(update, err);
    close(fd);
    update->is_partial = true;
    if (database_create(&update->new, update->partial_path, err) < 0 ||
        database_prepare(update->new,
                         "INSERT INTO passages(document, page, section, text) VALUES(?, ?, ?, ?)",
                         &update->insert_passage, err) < 0 ||
        database_prepare(update->new, "INSERT INTO terms(rowid, text, section, document) VALUES(?, ?, ?, ?)",
                         &update->insert_terms, err) < 0)
        return fail_in_sqlite(update, err);
    return 0;
}

static void append_term(void *terms, enum term_kind kind, const char *term)
{
    (void)kind;
    sqlite3_str_appendall(terms, term);
    sqlite3_str_appendchar(terms, 1, ' ');
}

static bool bind_terms(sqlite3_stmt *insert, enum database_column column, const char *text, size_t n_bytes)
{
    sqlite3_str *terms = sqlite3_str_new(NULL);
    terms_scan(text, n_bytes, append_term, terms);
    bool is_whole = sqlite3_str_errcode(terms) == SQLITE_OK;
    return sqlite3_bind_text(insert, 2 + (int)column, sqlite3_str_finish(terms), -1, sqlite3_free) ==
               SQLITE_OK &&
           is_whole;
}

static bool run(sqlite3_stmt *statement)
{
    return sqlite3_step(statement) == SQLITE_DONE && sqlite3_reset(statement) == SQLITE_OK;
}

static int64_t new_id(const struct update *update, const struct entry *entry)
{
    return entry - update->catalog.entries + 1;
}

static int insert(struct update *update, uint32_t page, const char *section, const char *text,
                  struct error *err)
{
    sqlite3_stmt *passage = update->insert_passage, *terms = update->insert_terms;
    const char *name = basename(update->entry->path), *dot = strrchr(name, '.');
    sqlite3_bind_int64(passage, 1, new_id(update, update->entry));
    sqlite3_bind_int64(passage, 2, update->entry->n_pages ? page : 0);
    sqlite3_bind_text(passage, 3, section, -1, SQLITE_STATIC);
    sqlite3_bind_text(passage, 4, text, -1, SQLITE_STATIC);
    if (!run(passage))
        return fail_in_sqlite(update, err);
    sqlite3_bind_int64(terms, 1, sqlite3_last_insert_rowid(update->new));
    if (!bind_terms(terms, COLUMN_TEXT, text, strlen(text)) ||
        !bind_terms(terms, COLUMN_SECTION, section, strlen(section)) ||
        !bind_terms(terms, COLUMN_DOCUMENT, name, dot ? (size_t)(dot - name) : strlen(name)))
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    update->entry->n_passages++;
    return run(terms) ? 0 : fail_in_sqlite(update, err);
}

static int insert_cut(void *update, const struct passage *passage, struct error *err)
{
    return insert(update, passage->page, passage->section, passage->text, err);
}

int update_add(struct update *update, const char *path, const struct outline *outline, bool has_pages,
               struct error *err)
{
    struct entry *entry = update->entry = catalog_enter(&update->catalog, path, err);
    if (!entry)
        return -1;
    if (entry->state == ENTRY_READ)
        return 0;
    entry->state = ENTRY_READ;
    entry->n_pages = has_pages ? outline->n_pages : 0;
    entry->n_passages = 0;
    return passages_cut(outline, insert_cut, update, err);
}

static int copy_passages(struct update *update, struct entry *entry, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(update->old,
                         "SELECT page, section, text FROM passages WHERE document = ? ORDER BY id", &row,
                         err) < 0)
        return error_prefix(err, "%s", update->path);
    sqlite3_bind_int64(row, 1, entry->id);
    update->entry = entry;
    entry->n_passages = 0;
    int status = 0, step;
    while (status == 0 && (step = sqlite3_step(row)) == SQLITE_ROW)
        status = insert(update, (uint32_t)sqlite3_column_int(row, 0), database_text(row, 1),
                        database_text(row, 2), err);
    if (status == 0 && step != SQLITE_DONE) {
        database_fail(update->old, err);
        status = error_prefix(err, "%s", update->path);
    }
    sqlite3_finalize(row);
    return status;
}

static int write_documents(struct update *update, struct error *err)
{
    sqlite3_stmt *document;
    if (database_prepare(update->new, "INSERT INTO documents VALUES(?, ?, ?, ?)", &document, err) < 0)
        return -1;
    int status = 0;
    for (size_t i = 0; status == 0 && i < update->catalog.n_entries; i++) {
        struct entry *entry = &update->catalog.entries[i];
        if (entry->state == ENTRY_REMOVED)
            continue;
        sqlite3_bind_int64(document, 1, new_id(update, entry));
        sqlite3_bind_text(document, 2, entry->path, -1, SQLITE_STATIC);
        sqlite3_bind_text(document, 3, entry->name, -1, SQLITE_STATIC);
        sqlite3_bind_int64(document, 4, entry->n_pages);
        if (!run(document))
            status = fail_in_sqlite(update, err);
        else if (entry->state == ENTRY_KEPT)
            status = copy_passages(update, entry, err);
    }
    sqlite3_finalize(document);
    return status;
}

static int put_in_place(struct update *update, struct error *err)
{
    int fd = open(update->partial_path, O_RDONLY | O_CLOEXEC);
    int status = fd < 0 || copy_permissions(update, fd) < 0 || fsync(fd) < 0 ||
                         rename(update->partial_path, update->path) < 0
                     ? fail_to_write(update, err)
                     : 0;
    if (fd >= 0)
        close(fd);
    if (status == 0) {
        update->is_partial = false;
        fsync(update->directory_fd); /* not every file system can */
    }
    return status;
}

int update_commit(struct update *update, struct error *err)
{
    catalog_name_entries(&update->catalog);
    if (write_documents(update, err) < 0)
        return -1;
    /* With the terms merged into one tree, a search needs one cursor for each, whatever the index's size. */
    if (sqlite3_exec(update->new, "INSERT INTO terms(terms) VALUES('optimize'); COMMIT", NULL, NULL, NULL) !=
        SQLITE_OK)
        return fail_in_sqlite(update, err);
    return put_in_place(update, err);
}

void update_end(struct update *update)
{
    sqlite3_finalize(update->insert_passage);
    sqlite3_finalize(update->insert_terms);
    sqlite3_close(update->new);
    sqlite3_close(update->old);
    if (update->is_partial)
        unlink(update->partial_path);
    if (update->directory_fd >= 0)
        close(update->directory_fd);
    catalog_free(&update->catalog);
}
