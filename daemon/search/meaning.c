/* The passages whose vectors are nearest join those that the words found, and the reranker reads the best of
 * both. The constants were chosen on the tuning questions in tools/manuals/, with the two MiniLM models. */
#include <math.h>

#include "base/util.h"
#include "daemon/search/rank.h"

#define FUSION_OFFSET 5.0 /* a hit at place i of a list adds 1 / (this + i) */

/* What the reranker reads for one question, and so what a search costs. More found no more passages. */
#define MAX_RERANKED_TOKENS 2000
#define FUSION_WEIGHT 10.0 /* of the fused score, beside the reranker's logit */
#define COSINE_WEIGHT 10.0
#define CODE_BONUS 3.0

/* A passage that scores less would only distract the model. */
#define MAX_BELOW_BEST 10.0   /* with a reranker */
#define MIN_SHARE_OF_BEST 0.3 /* without */

/* Bars for the fit. The reranker alone cannot tell a question in other words than the manual's from one that
 * has no answer, so all between its bars are weak: the lower declines 4% of the questions that have an
 * answer, and hardly any without one passes the upper. */
struct bars {
    double least, firm;
};
static const struct bars encoder_bars = { 0.35, 0.7 }, reranker_bars = { -1.5, 16 };

#define USUAL_CONTRAST 0.32 /* where there are no vectors */

_Static_assert(RANK_MAX_HITS <= MODELS_MAX_PASSAGES, "all hits are reranked in one call");

static int find_nearest(const struct scope *scope, const struct vector *question, struct ranking *nearest,
                        double *contrast, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(scope->db, "SELECT passage, vector FROM vectors WHERE passage BETWEEN ? AND ?", &row,
                         err) < 0)
        return -1;
    sqlite3_bind_int64(row, 1, scope->first);
    sqlite3_bind_int64(row, 2, scope->last);
    double sum = 0, n = 1; /* as if one more were unrelated, which matters where there are few */
    for (; sqlite3_step(row) == SQLITE_ROW; n++) {
        const void *stored = sqlite3_column_blob(row, 1);
        double cosine = vector_cosine(question, stored, (size_t)sqlite3_column_bytes(row, 1));
        ranking_add(nearest, (struct hit){ .passage = sqlite3_column_int64(row, 0), .score = cosine });
        sum += cosine;
    }
    *contrast = (nearest->hits[0].score - sum / n) / (1 - sum / n);
    return sqlite3_finalize(row) == SQLITE_OK ? 0 : database_fail(scope->db, err);
}

static double share_of_list(const struct ranking *list, int64_t passage)
{
    for (size_t i = 0; i < list->n_hits; i++)
        if (list->hits[i].passage == passage)
            return 1 / (FUSION_OFFSET + (double)i);
    return 0;
}

/* How far its cosine is below the best. One that is not listed counts as the last. */
static double cosine_deficit(const struct ranking *nearest, int64_t passage)
{
    size_t at = 0;
    while (at + 1 < nearest->n_hits && nearest->hits[at].passage != passage)
        at++;
    return nearest->hits[0].score - nearest->hits[at].score;
}

/* Reciprocal rank fusion. Meaning cannot tell one code from the next, so it brings no passage for a code. */
static void fuse(struct ranking *ranking, const struct ranking *nearest)
{
    const struct ranking by_words = *ranking;
    ranking->n_hits = 0;
    for (size_t i = 0; i < by_words.n_hits; i++) {
        struct hit hit = by_words.hits[i];
        hit.score = share_of_list(&by_words, hit.passage) + share_of_list(nearest, hit.passage);
        ranking_add(ranking, hit);
    }
    for (size_t i = 0; !ranking->is_about_code && i < nearest->n_hits; i++) {
        int64_t passage = nearest->hits[i].passage;
        if (share_of_list(&by_words, passage) == 0)
            ranking_add(ranking,
                        (struct hit){ .passage = passage, .score = share_of_list(nearest, passage) });
    }
}

/* Keeps as many hits as the reranker has time for, and makes them its inputs. */
static int read_inputs(const struct scope *scope, struct search_models *models, struct slice question,
                       struct ranking *ranking, struct encoder_input *inputs, struct error *err)
{
    sqlite3_stmt *row;
    if (database_prepare(scope->db, "SELECT section, text FROM passages WHERE id = ?", &row, err) < 0)
        return -1;
    size_t n_read = 0;
    for (size_t n_tokens = 0; n_read < ranking->n_hits && n_tokens < MAX_RERANKED_TOKENS; n_read++) {
        int32_t ids[ENCODER_MAX_TOKENS];
        sqlite3_reset(row);
        sqlite3_bind_int64(row, 1, ranking->hits[n_read].passage);
        if (sqlite3_step(row) != SQLITE_ROW)
            break;
        search_models_set_text(models, n_read, database_text(row, 0), database_text(row, 1));
        inputs[n_read] = (struct encoder_input){ question, slice_of(models->texts[n_read]) };
        n_tokens += encoder_tokenize(models->reranker, inputs[n_read], ids);
    }
    ranking->n_hits = n_read;
    return sqlite3_finalize(row) == SQLITE_OK ? 0 : database_fail(scope->db, err);
}

static int rerank(const struct scope *scope, struct search_models *models, struct slice question,
                  const struct ranking *nearest, struct ranking *ranking, struct error *err)
{
    struct encoder_input inputs[RANK_MAX_HITS];
    float logits[RANK_MAX_HITS];
    if (read_inputs(scope, models, question, ranking, inputs, err) < 0 ||
        encoder_run(models->reranker, inputs, ranking->n_hits, logits, err) < 0)
        return -1;
    const struct ranking fused = *ranking;
    ranking->n_hits = 0;
    for (size_t i = 0; i < fused.n_hits; i++) {
        struct hit hit = fused.hits[i];
        hit.score = logits[i] + FUSION_WEIGHT * hit.score -
                    COSINE_WEIGHT * cosine_deficit(nearest, hit.passage) + (hit.has_code ? CODE_BONUS : 0);
        if (isfinite(hit.score))
            ranking_add(ranking, hit);
    }
    return 0;
}

/* The best passage that has the code goes first, with the best score. */
static void promote_code(struct ranking *ranking)
{
    struct hit *hits = ranking->hits;
    size_t at = 0;
    while (at < ranking->n_hits && !hits[at].has_code)
        at++;
    for (; at > 0 && at < ranking->n_hits; at--) {
        struct hit hit = hits[at];
        hit.score = hits[at - 1].score;
        hits[at] = hits[at - 1];
        hits[at - 1] = hit;
    }
}

/* Each of the three signs is weak by itself. The contrast is how far the nearest vector stands out from the
 * average one, as a share of what is possible. */
static void judge(struct ranking *ranking, double contrast, bool is_reranked)
{
    struct bars bars = is_reranked ? reranker_bars : encoder_bars;
    double fit = is_reranked ? ranking->hits[0].score + 4 * ranking->coverage + 20 * contrast
                             : contrast + 0.3 * ranking->coverage;
    if (fit < bars.least && !ranking->words_suffice)
        ranking->n_hits = 0;
    ranking->is_weak = fit < bars.firm && !ranking->is_about_code;
}

int rank_by_meaning(const struct scope *scope, struct search_models *models, struct slice question,
                    struct ranking *ranking, struct error *err)
{
    struct ranking nearest = { 0 };
    struct vector vector;
    double contrast = USUAL_CONTRAST;
    if (scope->has_vectors && (search_models_encode(models, question, &vector, err) < 0 ||
                               find_nearest(scope, &vector, &nearest, &contrast, err) < 0))
        return -1;
    fuse(ranking, &nearest);
    promote_code(ranking);
    if (models->reranker && rerank(scope, models, question, &nearest, ranking, err) < 0)
        return -1;
    promote_code(ranking);
    judge(ranking, contrast, models->reranker != NULL);
    double best = ranking->hits[0].score;
    ranking_cut(ranking, models->reranker ? best - MAX_BELOW_BEST : best * MIN_SHARE_OF_BEST);
    return 0;
}
