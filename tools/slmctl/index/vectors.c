/* Encoding takes nearly all the time of an update, so only new texts are encoded, and progress is shown. */
#include "tools/slmctl/index/vectors.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/util.h"
#include "tools/slmctl/index/update.h"

#define LOG_STEP_PERCENT 10 /* where the progress does not go to a terminal */

static const char reuse_sql[] =
    "CREATE TEMP TABLE encoded(text, section, passage, PRIMARY KEY(text, section)) WITHOUT ROWID;"
    "INSERT OR IGNORE INTO encoded SELECT text, section, id FROM old.passages;"
    "INSERT INTO main.vectors SELECT id, vector FROM main.passages CROSS JOIN encoded USING (text, section)"
    " CROSS JOIN old.vectors AS v ON v.passage = encoded.passage;"
    "DELETE FROM encoded";

#define LACKS_VECTOR "NOT EXISTS (SELECT 1 FROM main.vectors WHERE passage = id)"

static int recall(struct index_models *models, const char *index_path, struct error *err)
{
    sqlite3 *db;
    sqlite3_stmt *row = NULL;
    int version = database_open(&db, index_path, err), status = version < 0 ? -1 : 0;
    if (version > 1 && database_prepare(db, "SELECT role = 'encoder', path FROM models", &row, err) < 0)
        status = error_prefix(err, "%s", index_path);
    while (row && sqlite3_step(row) == SQLITE_ROW)
        snprintf(sqlite3_column_int(row, 0) ? models->encoder : models->reranker, PATH_MAX, "%s",
                 database_text(row, 1));
    sqlite3_finalize(row);
    sqlite3_close(db);
    return status;
}

static int apply_flag(char path[PATH_MAX], const char *flag, struct error *err)
{
    if (flag && strcmp(flag, "none") == 0)
        path[0] = '\0';
    else if (flag && !update_absolute_path(path, flag))
        return error_set(err, ERR_IO, "%s: %s", flag, strerror(errno));
    return 0;
}

int vectors_load_models(struct index_models *models, const char *index_path, bool is_search,
                        struct error *err)
{
    if ((index_path && recall(models, index_path, err) < 0) ||
        apply_flag(models->encoder, models->encoder_flag, err) < 0 ||
        apply_flag(models->reranker, models->reranker_flag, err) < 0)
        return -1;
    uint32_t n_threads = models->n_threads ? models->n_threads : machine_cores();
    const struct search_model_options options = {
        .encoder = models->encoder[0] ? models->encoder : NULL,
        .reranker = models->reranker[0] && (is_search || models->reranker_flag) ? models->reranker : NULL,
        .n_encoder_threads = is_search ? 1 : n_threads,
        .n_reranker_threads = is_search ? n_threads : 1,
    };
    if (search_models_open(&models->loaded, &options, err) == 0)
        return search_models_load(models->loaded, false, err);
    bool is_encoder = strcmp(err->key, "search.encoder") == 0;
    const char *role = is_encoder ? "encoder" : "reranker";
    if (is_encoder ? models->encoder_flag : models->reranker_flag)
        return -1;
    return error_prefix(err, "the index needs its %s; give --%s FILE, or --%s none to do without", role, role,
                        role);
}

static int remember(sqlite3 *db, const char *role, const char *path, const struct search_models *encoder)
{
    sqlite3_stmt *insert;
    sqlite3_prepare_v2(db, "INSERT INTO main.models SELECT ?1, ?2, ?3, ?4 WHERE ?3 != ''", -1, &insert, NULL);
    sqlite3_bind_text(insert, 1, role, -1, SQLITE_STATIC);
    sqlite3_bind_text(insert, 2, encoder ? encoder_info(encoder->encoder)->name : basename(path), -1,
                      SQLITE_STATIC);
    sqlite3_bind_text(insert, 3, path, -1, SQLITE_STATIC);
    if (encoder)
        sqlite3_bind_blob(insert, 4, encoder->probe.values, (int)encoder->probe.n_values, SQLITE_STATIC);
    int step = sqlite3_step(insert);
    sqlite3_finalize(insert);
    return step == SQLITE_DONE ? 0 : -1;
}

static int reuse_vectors(sqlite3 *db, const struct search_models *models)
{
    sqlite3_stmt *row;
    if (sqlite3_prepare_v2(db, "SELECT probe FROM old.models WHERE role = 'encoder'", -1, &row, NULL))
        return -1;
    const void *probe = sqlite3_step(row) == SQLITE_ROW ? sqlite3_column_blob(row, 0) : NULL;
    bool is_same = probe && search_models_match(models, probe, (size_t)sqlite3_column_bytes(row, 0));
    return sqlite3_finalize(row) || (is_same && sqlite3_exec(db, reuse_sql, NULL, NULL, NULL)) ? -1 : 0;
}

static void show_progress(int64_t n_before, int64_t n_done, int64_t n_total)
{
    bool on_terminal = isatty(STDERR_FILENO);
    int64_t n_steps = 100 / LOG_STEP_PERCENT;
    if (on_terminal || n_before == 0 || n_done * n_steps / n_total > n_before * n_steps / n_total)
        fprintf(stderr, "%sencoded %lld of %lld passages%s", on_terminal ? "\r" : "", (long long)n_done,
                (long long)n_total, on_terminal && n_done < n_total ? "" : "\n");
}

/* Encodes the next rows, which hold an id, a section and a text. Returns how many. */
static int encode_rows(sqlite3_stmt *row, sqlite3_stmt *insert, struct search_models *models, int64_t n_left,
                       struct error *err)
{
    struct vector vectors[MODELS_MAX_PASSAGES];
    int64_t ids[MODELS_MAX_PASSAGES];
    size_t n_rows = min_size((size_t)n_left, MODELS_MAX_PASSAGES);
    for (size_t i = 0; i < n_rows; i++) {
        if (sqlite3_step(row) != SQLITE_ROW)
            return database_fail(sqlite3_db_handle(row), err);
        ids[i] = sqlite3_column_int64(row, 0);
        search_models_set_text(models, i, database_text(row, 1), database_text(row, 2));
    }
    if (search_models_encode_texts(models, n_rows, vectors, err) < 0)
        return -1;
    for (size_t i = 0; i < n_rows; i++) {
        sqlite3_bind_int64(insert, 1, ids[i]);
        sqlite3_bind_blob(insert, 2, vectors[i].values, (int)vectors[i].n_values, SQLITE_TRANSIENT);
        sqlite3_step(insert);
        if (sqlite3_reset(insert) != SQLITE_OK)
            return database_fail(sqlite3_db_handle(row), err);
    }
    return (int)n_rows;
}

static int encode_the_rest(sqlite3 *db, struct search_models *models, struct error *err)
{
    sqlite3_stmt *count = NULL, *row = NULL, *insert = NULL;
    int n_rows = 0;
    if (sqlite3_prepare_v2(db, "SELECT count(*) FROM main.passages WHERE " LACKS_VECTOR, -1, &count, NULL) ||
        sqlite3_prepare_v2(db, "SELECT id, section, text FROM main.passages WHERE " LACKS_VECTOR, -1, &row,
                           NULL) ||
        sqlite3_prepare_v2(db, "INSERT INTO main.vectors VALUES(?, ?)", -1, &insert, NULL) ||
        sqlite3_step(count) != SQLITE_ROW)
        n_rows = database_fail(db, err);
    int64_t n_total = sqlite3_column_int64(count, 0);
    for (int64_t n_done = 0; n_rows >= 0 && n_done < n_total; n_done += n_rows)
        if ((n_rows = encode_rows(row, insert, models, n_total - n_done, err)) >= 0)
            show_progress(n_done, n_done + n_rows, n_total);
    sqlite3_finalize(count);
    sqlite3_finalize(row);
    sqlite3_finalize(insert);
    return n_rows < 0 ? -1 : 0;
}

int vectors_write(sqlite3 *db, bool has_old, const struct index_models *models, struct error *err)
{
    struct search_models *encoder = models->loaded->encoder ? models->loaded : NULL;
    if (remember(db, "encoder", models->encoder, encoder) < 0 ||
        remember(db, "reranker", models->reranker, NULL) < 0 ||
        (encoder && has_old && reuse_vectors(db, encoder) < 0))
        return database_fail(db, err);
    return encoder ? encode_the_rest(db, encoder, err) : 0;
}
