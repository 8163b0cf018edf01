/* The verifier is slow, and was trained on single sentences. So the best hits are cut into windows, the
 * reranker chooses one window of each, and the verifier reads only those. */
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "daemon/search/rank.h"

#define MAX_VERIFIED 4
#define MAX_WINDOWS (MODELS_MAX_PASSAGES / MAX_VERIFIED) /* of one hit */
#define WINDOW_BYTES 300

struct windows {
    struct encoder_input inputs[MODELS_MAX_PASSAGES];
    size_t hits[MODELS_MAX_PASSAGES]; /* that each is part of */
    size_t n;
};

/* A window ends with a sentence or a paragraph, or else with a line, or else with a word. */
static size_t window_bytes(const char *text)
{
    size_t n_bytes = strnlen(text, WINDOW_BYTES + 1), sentence = 0, line = 0, word = 0;
    if (n_bytes <= WINDOW_BYTES)
        return n_bytes;
    for (size_t i = 1; i < n_bytes; i++) {
        if (text[i] != ' ' && text[i] != '\n')
            continue;
        word = i + 1;
        line = text[i] == '\n' ? word : line;
        sentence = strchr(".!?\n", text[i - 1]) ? word : sentence;
    }
    return sentence ? sentence : line ? line : word ? word : WINDOW_BYTES;
}

static const char *last_heading(const char *section)
{
    for (const char *next; (next = strstr(section, " > "));)
        section = next + strlen(" > ");
    return section;
}

static int read_windows(const struct scope *scope, struct search_models *models, struct slice question,
                        const struct ranking *ranking, struct windows *windows, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(scope->db, "SELECT section, text FROM passages WHERE id = ?", &row, err) < 0)
        return -1;
    for (size_t hit = 0; hit < min_size(ranking->n_hits, MAX_VERIFIED); hit++) {
        sqlite3_reset(row);
        sqlite3_bind_int64(row, 1, ranking->hits[hit].passage);
        if (sqlite3_step(row) != SQLITE_ROW)
            break;
        const char *heading = last_heading(database_text(row, 0)), *text = database_text(row, 1);
        for (size_t i = 0; i < MAX_WINDOWS && (i == 0 || *text); i++) {
            char *window = models->texts[windows->n];
            size_t n_bytes = window_bytes(text);
            snprintf(window, sizeof models->texts[0], "%s%s%.*s", heading, *heading ? ": " : "", (int)n_bytes,
                     text);
            windows->inputs[windows->n] = (struct encoder_input){ question, slice_of(window) };
            windows->hits[windows->n++] = hit;
            text += n_bytes;
        }
    }
    return sqlite3_finalize(row) == SQLITE_OK ? 0 : database_fail(scope->db, err);
}

/* Returns the number of hits, each of which gets one. */
static size_t choose_windows(const struct windows *windows, const float *logits, struct encoder_input *chosen)
{
    size_t n_chosen = 0, best = 0;
    for (size_t i = 0; i < windows->n; i++) {
        if (windows->hits[i] == n_chosen || logits[i] > logits[best])
            best = i;
        n_chosen = windows->hits[i] + 1;
        chosen[n_chosen - 1] = windows->inputs[best];
    }
    return n_chosen;
}

int rank_verify(const struct scope *scope, struct search_models *models, struct slice question,
                struct ranking *ranking, struct error *err)
{
    struct windows windows = { .n = 0 };
    struct encoder_input chosen[MAX_VERIFIED];
    float logits[MODELS_MAX_PASSAGES], least = INFINITY;
    if (read_windows(scope, models, question, ranking, &windows, err) < 0 ||
        encoder_run(models->of[SEARCH_RERANKER], windows.inputs, windows.n, logits, err) < 0)
        return -1;
    size_t n_chosen = choose_windows(&windows, logits, chosen);
    if (encoder_run(models->of[SEARCH_VERIFIER], chosen, n_chosen, logits, err) < 0)
        return -1;
    const struct ranking reranked = *ranking;
    ranking->n_hits = 0;
    for (size_t i = 0; i < reranked.n_hits; i++) {
        struct hit hit = reranked.hits[i];
        least = i < n_chosen ? fminf(least, logits[i]) : least;
        hit.score += i < n_chosen ? logits[i] : least;
        if (isfinite(hit.score))
            ranking_add(ranking, hit);
    }
    return 0;
}
