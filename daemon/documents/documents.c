/* An open index: following its file, bounding SQLite's heap, and turning a ranking into passages. */
#include "daemon/documents/documents.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "daemon/documents/rank.h"
#include "text/utf8.h"

/* One search of as many terms as a query holds, or the second connection while a file is being replaced. */
#define SEARCH_BYTES (1536 * KIB)
/* A connection: its page cache, its schema and its lookaside buffers. */
#define CONNECTION_BYTES ((DATABASE_CACHE_KIB + 192) * KIB)

struct documents {
    sqlite3 *db;
    struct stat seen; /* what was at the path when it was last tried; zero for nothing */
    char path[];
};

/* SQLite has one limit for the whole process. */
static atomic_size_t n_open;

size_t documents_heap_bytes(size_t n_indexes)
{
    return n_indexes ? SEARCH_BYTES + n_indexes * CONNECTION_BYTES : 0;
}

static void limit_heap(size_t n_indexes)
{
    /* An eighth is left for malloc's headers and gaps, which SQLite does not count. */
    sqlite3_int64 n_bytes = (sqlite3_int64)documents_heap_bytes(n_indexes) / 8 * 7;
    sqlite3_hard_heap_limit64(n_bytes);
    sqlite3_soft_heap_limit64(n_bytes);
}

static void copy_text(char *to, size_t capacity, sqlite3_stmt *row, int column)
{
    const char *text = database_text(row, column);
    size_t n_bytes = utf8_valid_bytes(text, strnlen(text, capacity - 1));
    memcpy(to, text, n_bytes);
    to[n_bytes] = '\0';
}

static int read_passage(sqlite3_stmt *row, int64_t id, struct passage *passage, struct error *err)
{
    sqlite3 *db = sqlite3_db_handle(row);
    sqlite3_reset(row);
    sqlite3_bind_int64(row, 1, id);
    int step = sqlite3_step(row);
    if (step != SQLITE_ROW)
        return step == SQLITE_DONE ? error_set(err, ERR_INVALID, "the index is damaged: a passage is missing")
                                   : database_fail(db, err);
    copy_text(passage->document, sizeof passage->document, row, 0);
    passage->page = (uint32_t)sqlite3_column_int(row, 1);
    copy_text(passage->section, sizeof passage->section, row, 2);
    copy_text(passage->text, sizeof passage->text, row, 3);
    return sqlite3_errcode(db) == SQLITE_NOMEM ? database_fail(db, err) : 0;
}

/* Manuals repeat their warnings, and two revisions of one share most of their text. */
static bool is_repeat(const struct passage *passages, size_t last)
{
    for (size_t i = 0; i < last; i++)
        if (strcmp(passages[i].text, passages[last].text) == 0)
            return true;
    return false;
}

static int search(sqlite3 *db, const char *question, size_t question_bytes, struct passage *passages,
                  size_t max_passages, struct error *err)
{
    struct query query;
    struct ranking ranking;
    sqlite3_stmt *row;
    query_parse(&query, question, question_bytes);
    if (rank_passages(db, &query, &ranking, err) < 0 ||
        database_prepare(
            db,
            "SELECT name, page, section, text FROM passages JOIN documents ON documents.id = document"
            " WHERE passages.id = ?",
            &row, err) < 0)
        return -1;
    size_t n_passages = 0;
    int status = 0;
    for (size_t i = 0; status == 0 && i < ranking.n_hits && n_passages < max_passages; i++) {
        status = read_passage(row, ranking.hits[i].passage, &passages[n_passages], err);
        n_passages += status == 0 && !is_repeat(passages, n_passages);
    }
    sqlite3_finalize(row);
    return status < 0 ? -1 : (int)n_passages;
}

/* Switches to the file at the path, if a trial search of it works. */
static int reopen(struct documents *documents, struct error *err)
{
    static const char trial[] = "trial";
    struct passage passage;
    sqlite3 *db;
    if (database_open(&db, documents->path, err) < 0)
        return -1;
    if (rank_install(db, err) < 0 || search(db, trial, strlen(trial), &passage, 1, err) < 0) {
        sqlite3_close(db);
        return error_prefix(err, "%s", documents->path);
    }
    sqlite3_close(documents->db);
    documents->db = db;
    return 0;
}

/* The time of the last change of status also moves when an unreadable file is made readable. */
static bool notice_change(struct documents *documents)
{
    struct stat before = documents->seen, *now = &documents->seen;
    if (stat(documents->path, now) < 0)
        *now = (struct stat){ 0 };
    return now->st_dev != before.st_dev || now->st_ino != before.st_ino || now->st_size != before.st_size ||
           now->st_ctim.tv_sec != before.st_ctim.tv_sec || now->st_ctim.tv_nsec != before.st_ctim.tv_nsec;
}

int documents_open(struct documents **documents, const char *path, struct error *err)
{
    size_t path_bytes = strlen(path) + 1;
    struct documents *opened = calloc(1, sizeof *opened + path_bytes);
    *documents = NULL;
    if (!opened)
        return error_set(err, ERR_MEMORY, "out of memory opening %s", path);
    memcpy(opened->path, path, path_bytes);
    limit_heap(++n_open);
    notice_change(opened);
    if (reopen(opened, err) < 0) {
        documents_close(opened);
        return -1;
    }
    *documents = opened;
    return 0;
}

void documents_close(struct documents *documents)
{
    if (!documents)
        return;
    sqlite3_close(documents->db);
    free(documents);
    limit_heap(--n_open);
}

int documents_refresh(struct documents *documents, struct error *err)
{
    if (!notice_change(documents))
        return 0;
    return reopen(documents, err) < 0 ? -1 : 1;
}

int documents_search(struct documents *documents, const char *question, size_t question_bytes,
                     struct passage *passages, size_t max_passages, struct error *err)
{
    int n_passages = search(documents->db, question, question_bytes, passages, max_passages, err);
    return n_passages < 0 ? error_prefix(err, "%s", documents->path) : n_passages;
}

/* Counts what does not fit, too. */
static size_t put(char *prompt, size_t capacity, size_t at, struct slice part)
{
    if (at < capacity) {
        size_t n_bytes = min_size(part.n_bytes, capacity - at - 1);
        memcpy(prompt + at, part.text, n_bytes);
        prompt[at + n_bytes] = '\0';
    }
    return at + part.n_bytes;
}

size_t documents_prompt(char *prompt, size_t capacity, const struct passage *passages, size_t n_passages,
                        const char *question, size_t question_bytes)
{
    size_t at = put(prompt, capacity, 0, slice_of("Excerpts from the manual:\n\n"));
    /* The best comes last, since a small model heeds most what is next to the question. */
    for (size_t i = n_passages; i-- > 0;) {
        const struct passage *passage = &passages[i];
        if (passage->section[0]) {
            at = put(prompt, capacity, at, slice_of("["));
            at = put(prompt, capacity, at, slice_of(passage->section));
            at = put(prompt, capacity, at, slice_of("]\n"));
        }
        at = put(prompt, capacity, at, slice_of(passage->text));
        at = put(prompt, capacity, at, slice_of("\n\n"));
    }
    at = put(prompt, capacity, at, slice_of("Using only these excerpts, answer the question.\nQuestion: "));
    return put(prompt, capacity, at, (struct slice){ question, question_bytes });
}
