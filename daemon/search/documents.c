/* An open index: following its file, bounding SQLite's heap, and turning a ranking into passages. */
#include "daemon/search/documents.h"

#include <fcntl.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"
#include "daemon/search/rank.h"
#include "daemon/util/sqlite_heap.h"

/* One search of as many terms as a query holds, or the second connection while a file is being replaced. */
#define SEARCH_BYTES (1536 * KIB)
/* A connection: its page cache, its schema and its lookaside buffers. */
#define CONNECTION_BYTES ((DATABASE_CACHE_KIB + 192) * KIB)
#define MAX_JOINED_HITS 16 /* a neighbour that ranks lower is not worth its tokens */
#define JOINT "\n\n"

struct documents {
    struct scope all;
    struct search_models *models; /* or NULL */
    bool has_vectors;
    int fd;             /* of the same file, to see whether it is written over; -1 for none */
    struct stat opened; /* what it was like then */
    struct stat seen;   /* what was at the path when it was last tried; zero for nothing */
    char path[];
};

static atomic_size_t n_open;

size_t documents_heap_bytes(size_t n_indexes)
{
    return n_indexes ? SEARCH_BYTES + n_indexes * CONNECTION_BYTES : 0;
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
    passage->best_at = 0;
    passage->best_bytes = (uint32_t)strlen(passage->text);
    return sqlite3_errcode(db) == SQLITE_NOMEM ? database_fail(db, err) : 0;
}

/* Manuals repeat their warnings, and two revisions of one share most of their text. */
static bool is_repeat(const struct passage *passages, size_t n_passages, const char *text)
{
    /* As whole paragraphs: "5 bar" does not repeat "15 bar". */
    for (const struct passage *p = passages; p < passages + n_passages; p++)
        for (const char *at = p->text; *text && (at = strstr(at, text)); at++) {
            const char *end = at + strlen(text);
            if ((at == p->text || at[-1] == '\n') && (!*end || strncmp(end, JOINT, strlen(JOINT)) == 0))
                return true;
        }
    return false;
}

/* Text of another section may only follow, under its own heading, so that `section` stays true. */
static bool join(struct passage *source, const struct passage *next, bool is_before)
{
    size_t n_bytes = strlen(source->text), n_more = next->best_bytes + strlen(JOINT);
    if (n_bytes + n_more >= sizeof source->text || next->page != source->page ||
        strcmp(next->document, source->document) != 0 ||
        (is_before && strcmp(next->section, source->section) != 0))
        return false;
    if (is_before) {
        memmove(source->text + n_more, source->text, n_bytes + 1);
        memcpy(stpcpy(source->text, next->text), JOINT, n_more - next->best_bytes);
        source->best_at += (uint32_t)n_more;
    } else {
        stpcpy(stpcpy(source->text + n_bytes, JOINT), next->text);
    }
    return true;
}

/* Adds the hits on either side of passages[last], which is hit `best`, the better first. An answer often runs
 * over a cut, and this way it takes one source. */
static int join_neighbours(sqlite3_stmt *row, struct ranking *ranking, size_t best, struct passage *passages,
                           size_t last, struct error *err)
{
    int64_t from = ranking->hits[best].passage, to = from;
    for (size_t i = best + 1; i < min_size(ranking->n_hits, MAX_JOINED_HITS); i++) {
        struct hit *hit = &ranking->hits[i];
        bool is_before = hit->passage < from && hit->passage + 1 == from;
        struct passage next = { 0 };
        if (hit->is_joined || !(is_before || (hit->passage > to && hit->passage - 1 == to)))
            continue;
        if (read_passage(row, hit->passage, &next, err) < 0)
            return -1;
        if (is_repeat(passages, last + 1, next.text) || !join(&passages[last], &next, is_before))
            continue;
        hit->is_joined = true;
        *(is_before ? &from : &to) = hit->passage;
        i = best; /* a better hit may be a neighbour now */
    }
    return 0;
}

static int read_sources(sqlite3 *db, struct ranking *ranking, struct passage *passages, size_t max_passages,
                        struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(
            db,
            "SELECT name, page, section, text FROM passages JOIN documents ON documents.id = document"
            " WHERE passages.id = ?",
            &row, err) < 0)
        return -1;
    size_t n_passages = 0;
    int status = 0;
    for (size_t i = 0; status == 0 && i < ranking->n_hits && n_passages < max_passages; i++) {
        if (ranking->hits[i].is_joined)
            continue;
        status = read_passage(row, ranking->hits[i].passage, &passages[n_passages], err);
        passages[n_passages].score = round(ranking->hits[i].score * 1e3) / 1e3;
        passages[n_passages].is_weak = ranking->is_weak;
        if (status == 0 && !is_repeat(passages, n_passages, passages[n_passages].text))
            status = join_neighbours(row, ranking, i, passages, n_passages++, err);
    }
    sqlite3_finalize(row);
    return status < 0 ? -1 : (int)n_passages;
}

/* The small encoders know only English, and would put chance in the place of the words' order. */
static int search(const struct scope *scope, struct search_models *models, struct slice question,
                  struct passage *passages, size_t max_passages, struct error *err)
{
    struct query query;
    struct ranking ranking;
    query_parse(&query, question.text, question.n_bytes);
    if (rank_by_words(scope, &query, &ranking, err) < 0)
        return -1;
    if (ranking.unknown) {
        error_format(err, ERR_NONE, "the documents do not mention \"%.*s\"",
                     (int)strcspn(ranking.unknown, "_"), ranking.unknown);
        return 0;
    }
    if (!models || !(scope->has_vectors || models->reranker) || query.is_foreign)
        rank_cut_by_words(&ranking);
    else if (rank_by_meaning(scope, models, question, &ranking, err) < 0)
        return -1;
    error_format(err, ERR_NONE, "nothing in the documents matches the question");
    return read_sources(scope->db, &ranking, passages, max_passages, err);
}

/* Returns the number of documents of that name. A name gets longer when a second one has the same file name,
 * so any end of its path will do that only it has. */
static int narrow_scope(struct scope *scope, const char *document, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(scope->db,
                         "SELECT count(DISTINCT document), min(id), max(id) FROM passages WHERE document IN"
                         " (SELECT id FROM documents WHERE ?1 IN (name, path)"
                         "  OR substr(path, -length(?1) - 1) = '/' || ?1)",
                         &row, err) < 0)
        return -1;
    sqlite3_bind_text(row, 1, document, -1, SQLITE_STATIC);
    int n_documents = sqlite3_step(row) == SQLITE_ROW ? sqlite3_column_int(row, 0) : 0;
    scope->first = sqlite3_column_int64(row, 1);
    scope->last = sqlite3_column_int64(row, 2);
    return sqlite3_finalize(row) == SQLITE_OK ? n_documents : database_fail(scope->db, err);
}

/* Sets all but the connection and the version. Returns whether the index has vectors. */
static int describe_index(struct scope *all, const struct search_models *models, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(all->db,
                         all->version == 1
                             ? "SELECT max(id), NULL, NULL FROM passages"
                             : "SELECT (SELECT max(id) FROM passages), name, probe FROM (SELECT 1)"
                               " LEFT JOIN models ON role = 'encoder'",
                         &row, err) < 0)
        return -1;
    int status = sqlite3_step(row) == SQLITE_ROW ? 0 : database_fail(all->db, err);
    all->first = 1;
    all->last = all->n_all = sqlite3_column_int64(row, 0);
    const void *probe = sqlite3_column_blob(row, 2);
    all->has_vectors = probe && models && models->encoder;
    if (all->has_vectors && !search_models_match(models, probe, (size_t)sqlite3_column_bytes(row, 2)))
        status =
            error_set(err, ERR_UNSUPPORTED,
                      "the index was made with the encoder %.96s, and this %s is another; use that one, or "
                      "give this one to `slmctl index --encoder`",
                      database_text(row, 1), encoder_info(models->encoder)->name);
    sqlite3_finalize(row);
    return status < 0 ? -1 : probe != NULL;
}

static void close_file(struct documents *documents)
{
    sqlite3_close(documents->all.db);
    if (documents->fd >= 0)
        close(documents->fd);
}

static bool is_overwritten(const struct documents *documents)
{
    const struct stat *then = &documents->opened;
    struct stat now;
    return fstat(documents->fd, &now) == 0 &&
           (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

/* Some programs give a copy its full size first, so the size does not show that it is whole. */
static int check_pages(sqlite3 *db, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(db, "PRAGMA quick_check(1)", &row, err) < 0)
        return -1;
    int step = sqlite3_step(row);
    bool is_whole = step == SQLITE_ROW ? strcmp(database_text(row, 0), "ok") == 0 : step == SQLITE_NOMEM;
    sqlite3_finalize(row);
    return is_whole ? 0 : error_set(err, ERR_INVALID, "the index is not whole; is it still being copied?");
}

/* Switches to the file at the path, if a trial search of it works. */
static int reopen(struct documents *documents, struct error *err)
{
    struct passage passage;
    struct scope all = { 0 };
    int version = database_open(&all.db, documents->path, err), has_vectors;
    if (version < 0)
        return -1;
    all.version = (uint32_t)version;
    if ((is_overwritten(documents) && check_pages(all.db, err) < 0) || rank_install(all.db, err) < 0 ||
        (has_vectors = describe_index(&all, documents->models, err)) < 0 ||
        search(&all, NULL, slice_of("trial"), &passage, 1, err) < 0) {
        sqlite3_close(all.db);
        return error_prefix(err, "%s", documents->path);
    }
    close_file(documents);
    documents->all = all;
    documents->has_vectors = has_vectors;
    documents->fd = open(documents->path, O_PATH | O_CLOEXEC);
    documents->opened = documents->seen;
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

int documents_open(struct documents **documents, const char *path, struct search_models *models,
                   struct error *err)
{
    size_t path_bytes = strlen(path) + 1;
    struct documents *opened = calloc(1, sizeof *opened + path_bytes);
    *documents = NULL;
    if (!opened)
        return error_set(err, ERR_MEMORY, "out of memory opening %s", path);
    memcpy(opened->path, path, path_bytes);
    opened->models = models;
    opened->fd = -1;
    sqlite_heap_allow(CONNECTION_BYTES + (n_open++ == 0 ? SEARCH_BYTES : 0));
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
    close_file(documents);
    free(documents);
    sqlite_heap_allow(-(int64_t)(CONNECTION_BYTES + (--n_open == 0 ? SEARCH_BYTES : 0)));
}

bool documents_have_vectors(const struct documents *documents)
{
    return documents->has_vectors;
}

int documents_refresh(struct documents *documents, struct error *err)
{
    bool has_changed = notice_change(documents);
    if (!has_changed && !is_overwritten(documents))
        return 0;
    if (reopen(documents, err) == 0)
        return 1;
    return has_changed ? -1 : 0;
}

static int refuse_name(int n_documents, const char *name, struct error *err)
{
    if (n_documents > 1)
        return error_set(err, ERR_INVALID, "several documents are named %.200s; give the folder too", name);
    return error_set(err, ERR_INVALID, "the index has no document named %.200s", name);
}

int documents_check_name(const struct documents *documents, const char *name, struct error *err)
{
    struct scope scope = documents->all;
    int n_documents = narrow_scope(&scope, name, err);
    return n_documents < 0 ? -1 : n_documents == 1 ? 0 : refuse_name(n_documents, name, err);
}

int documents_search(struct documents *documents, const struct question *question, struct passage *passages,
                     size_t max_passages, struct error *err)
{
    struct scope scope = documents->all;
    int n_documents = question->document ? narrow_scope(&scope, question->document, err) : 1;
    int n_passages = n_documents == 1
                         ? search(&scope, documents->models, question->text, passages, max_passages, err)
                         : -1;
    if (is_overwritten(documents)) /* asked afterwards, since a copy may begin during the search */
        return error_set(err, ERR_IO, "the index is being written over, and is not whole yet");
    if (n_documents == 0 || n_documents > 1)
        return refuse_name(n_documents, question->document, err);
    if (n_passages < 0 && err->code != ERR_MEMORY)
        err->code = ERR_IO;
    return n_passages;
}

bool documents_narrow(struct passage *passages, size_t n_passages)
{
    bool was_joined = false;
    for (struct passage *p = passages; p < passages + n_passages; p++) {
        was_joined |= p->best_bytes < strlen(p->text);
        memmove(p->text, p->text + p->best_at, p->best_bytes);
        p->text[p->best_bytes] = '\0';
        p->best_at = 0;
    }
    return was_joined;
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
