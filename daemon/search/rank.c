/* BM25 with a weight for each kind and column. It runs as an FTS5
 * function that keeps the best rows as they pass, so memory does not grow with the index. The constants were
 * chosen on the tuning questions in tools/manuals/. */
#include "daemon/search/rank.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "daemon/search/documents.h"
#include "daemon/search/thesaurus.h"

#define SATURATION 2.0      /* BM25's k1 */
#define LENGTH_EFFECT 0.5   /* BM25's b */
#define SECTION_WEIGHT 1.5  /* of a term in the headings, against one in the text */
#define DOCUMENT_WEIGHT 0.5 /* the score for a term in the file's name */
#define COMMON_WEIGHT 0.4
#define VARIANT_WEIGHT 0.7
#define CODE_WEIGHT 3.0
#define SYNONYM_WEIGHT 0.5    /* of an occurrence, against one of the word that was asked */
#define NEIGHBOUR_WEIGHT 0.15 /* the same, for a term in the section's passage before or after */
#define MIN_SHARE_OF_BEST 0.3 /* a passage that scores less would only distract the model */

/* A question has sources if one passage holds this share of its subject. The subject is the sum of its terms'
 * rarities, up to that of a few words which occur nowhere: a long question is not asked for more. */
#define MIN_COVERAGE 0.35
#define MAX_SUBJECT_WORDS 4
#define COMPANY_WEIGHT 1.2 /* one word meets a question by chance more often than two do */
/* In a smaller index a word may be in every passage by chance, so evidence is judged as if it had this many.
 */
#define MIN_PASSAGES 500

#define MAX_PHRASES (2 * QUERY_MAX_TERMS)
#define POINTER_TYPE "slmd_search"

/* What one passage holds of each phrase of the question. A synonym counts toward the phrase it stands for. */
struct tally {
    int64_t passage;
    bool has_evidence;
    double relative_length;
    float counts[MAX_PHRASES];
    float held[MAX_PHRASES];    /* 1 for the phrase itself, less for a synonym */
    float in_text[MAX_PHRASES]; /* the same, without the headings */
    bool names_document[MAX_PHRASES];
};

struct search {
    struct phrase {
        enum phrase_kind kind;
        const char *text; /* in the query; NULL for a synonym */
        size_t meaning;   /* the phrase that it stands for, or its own number */
        double share;     /* of an occurrence of that */
        double rarity;
        double weight;   /* in the score */
        double evidence; /* toward the subject; 0 for a common word */
    } phrases[MAX_PHRASES];
    size_t n_phrases;
    char expression[MAX_PHRASES * (TERM_BYTES + 6)]; /* "a" OR "b c" OR ... */
    size_t expression_bytes;
    double n_passages, subject, best_evidence;
    /* Rows come in the order of the text, and each waits for the next before it is scored. */
    struct tally waiting;
    int64_t document;
    char section[PASSAGE_SECTION_BYTES];
    struct ranking *ranking;
};

static void keep_hit(struct ranking *ranking, struct hit hit)
{
    size_t at = ranking->n_hits;
    if (at < RANK_MAX_HITS)
        ranking->n_hits++;
    for (; at > 0 && ranking->hits[at - 1].score < hit.score; at--)
        if (at < RANK_MAX_HITS)
            ranking->hits[at] = ranking->hits[at - 1];
    if (at < RANK_MAX_HITS)
        ranking->hits[at] = hit;
}

static void count_match(const struct search *s, struct tally *tally, size_t i, int column)
{
    size_t meaning = s->phrases[i].meaning;
    float share = (float)s->phrases[i].share;
    if (column == COLUMN_DOCUMENT) {
        tally->names_document[i] = i == meaning;
        return;
    }
    tally->counts[meaning] += column == COLUMN_SECTION ? (float)SECTION_WEIGHT * share : share;
    tally->held[meaning] = fmaxf(tally->held[meaning], share);
    if (column == COLUMN_TEXT)
        tally->in_text[meaning] = fmaxf(tally->in_text[meaning], share);
}

static int tally_row(const struct search *s, const Fts5ExtensionApi *api, Fts5Context *row,
                     struct tally *tally)
{
    int n_matches, n_terms;
    sqlite3_int64 n_all_terms;
    int status = api->xInstCount(row, &n_matches);
    for (int i = 0; status == SQLITE_OK && i < n_matches; i++) {
        int phrase, column, position;
        if ((status = api->xInst(row, i, &phrase, &column, &position)) == SQLITE_OK)
            count_match(s, tally, (size_t)phrase, column);
    }
    if (status == SQLITE_OK && (status = api->xColumnSize(row, COLUMN_TEXT, &n_terms)) == SQLITE_OK &&
        (status = api->xColumnTotalSize(row, COLUMN_TEXT, &n_all_terms)) == SQLITE_OK)
        tally->relative_length = n_terms * s->n_passages / fmax((double)n_all_terms, 1);
    return status;
}

static double evidence_of(const struct search *s, const struct tally *tally)
{
    double evidence = 0;
    size_t n_held = 0;
    for (size_t i = 0; i < s->n_phrases; i++) {
        evidence += tally->held[i] * s->phrases[i].evidence;
        n_held += tally->held[i] == 1 && s->phrases[i].evidence > 0;
    }
    return n_held > 1 ? COMPANY_WEIGHT * evidence : evidence;
}

static double score_of(const struct search *s, const struct tally *tally)
{
    double damping = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * tally->relative_length), score = 0;
    for (size_t i = 0; i < s->n_phrases; i++) {
        score += s->phrases[i].weight * tally->counts[i] * (SATURATION + 1) / (tally->counts[i] + damping);
        if (tally->names_document[i] && s->phrases[i].kind != PHRASE_COMMON)
            score += DOCUMENT_WEIGHT;
    }
    return score;
}

static void score_waiting(struct search *s)
{
    if (s->waiting.has_evidence)
        keep_hit(s->ranking,
                 (struct hit){ .passage = s->waiting.passage, .score = score_of(s, &s->waiting) });
}

/* A section that was cut into passages often names its subject in only one of them. */
static void share_terms(const struct search *s, struct tally *a, struct tally *b)
{
    for (size_t i = 0; i < s->n_phrases; i++) {
        a->counts[i] += (float)NEIGHBOUR_WEIGHT * b->in_text[i];
        b->counts[i] += (float)NEIGHBOUR_WEIGHT * a->in_text[i];
    }
}

static int take_row(struct search *s, const Fts5ExtensionApi *api, Fts5Context *row, int64_t document,
                    const char *section)
{
    struct tally tally = { .passage = api->xRowid(row) };
    int status = tally_row(s, api, row, &tally);
    if (status != SQLITE_OK)
        return status;
    double evidence = evidence_of(s, &tally);
    tally.has_evidence = evidence > 0;
    s->best_evidence = fmax(s->best_evidence, evidence);
    if (tally.passage > 0 && tally.passage - 1 == s->waiting.passage && document == s->document &&
        strcmp(section, s->section) == 0)
        share_terms(s, &s->waiting, &tally);
    score_waiting(s);
    s->waiting = tally;
    s->document = document;
    snprintf(s->section, sizeof s->section, "%s", section);
    return SQLITE_OK;
}

/* Its arguments are the search, and the passage's document and section. */
static void consider(const Fts5ExtensionApi *api, Fts5Context *row, sqlite3_context *result, int n_values,
                     sqlite3_value **values)
{
    struct search *s = n_values == 3 ? sqlite3_value_pointer(values[0], POINTER_TYPE) : NULL;
    int status = SQLITE_CORRUPT;
    if (s && api->xPhraseCount(row) == (int)s->n_phrases) {
        const char *section = (const char *)sqlite3_value_text(values[2]);
        status = take_row(s, api, row, sqlite3_value_int64(values[1]), section ? section : "");
    }
    if (status != SQLITE_OK)
        sqlite3_result_error_code(result, status);
}

int rank_install(sqlite3 *db, struct error *err)
{
    fts5_api *api = NULL;
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(db, "SELECT fts5(?)", -1, &statement, NULL) != SQLITE_OK)
        return sqlite3_errcode(db) == SQLITE_ERROR
                   ? error_set(err, ERR_UNSUPPORTED, "this system's SQLite was built without FTS5")
                   : database_fail(db, err);
    sqlite3_bind_pointer(statement, 1, &api, "fts5_api_ptr", NULL);
    sqlite3_step(statement);
    sqlite3_finalize(statement);
    if (!api || api->xCreateFunction(api, "consider", NULL, consider, NULL) != SQLITE_OK)
        return error_set(err, ERR_MEMORY, "SQLite is out of memory");
    return 0;
}

/* Runs a statement whose one row is a number, and readies it for the next time. */
static int read_number(sqlite3_stmt *statement, double *number, struct error *err)
{
    int status = sqlite3_step(statement) == SQLITE_ROW ? 0 : database_fail(sqlite3_db_handle(statement), err);
    *number = sqlite3_column_double(statement, 0);
    sqlite3_reset(statement);
    return status;
}

static double rarity(double n_holding, double n_passages)
{
    return log(1 + (fmax(n_passages - n_holding, 0) + 0.5) / (n_holding + 0.5));
}

static double rarest(const struct search *s)
{
    return rarity(0, fmax(s->n_passages, MIN_PASSAGES));
}

/* A term has no quotation mark, so within a pair of them it cannot be syntax. */
static int count_holding(sqlite3_stmt *count, const char *text, double *n_holding, struct error *err)
{
    char match[TERM_BYTES + 32];
    snprintf(match, sizeof match, "{text section}: \"%s\"", text);
    sqlite3_bind_text(count, 1, match, -1, SQLITE_STATIC);
    return read_number(count, n_holding, err);
}

static void look_for(struct search *s, const char *text, struct phrase phrase)
{
    s->expression_bytes +=
        (size_t)sprintf(s->expression + s->expression_bytes, "%s\"%s\"", s->n_phrases ? " OR " : "", text);
    s->phrases[s->n_phrases++] = phrase;
}

/* *n_holding is raised to the number of passages that hold the phrase. */
static int add_phrase(struct search *s, sqlite3_stmt *count, enum phrase_kind kind, const char *text,
                      double *n_holding, struct error *err)
{
    static const double weights[] = {
        [PHRASE_COMMON] = COMMON_WEIGHT, [PHRASE_VARIANT] = VARIANT_WEIGHT,
        [PHRASE_FRAGMENT] = 1,           [PHRASE_WORD] = 1,
        [PHRASE_CODE] = CODE_WEIGHT,
    };
    double n;
    if (count_holding(count, text, &n, err) < 0)
        return -1;
    *n_holding = fmax(*n_holding, n);
    /* A word may still be in a file's name, and either may have synonyms. */
    if (n == 0 && kind != PHRASE_WORD && !strchr(text, ' '))
        return 0;
    double evidence = weights[kind] * rarity(n, fmax(s->n_passages, MIN_PASSAGES));
    struct phrase phrase = {
        .kind = kind,
        .text = text,
        .meaning = s->n_phrases,
        .share = 1,
        .rarity = rarity(n, s->n_passages),
        .weight = weights[kind] * rarity(n, s->n_passages),
        .evidence = kind == PHRASE_COMMON ? 0 : evidence,
    };
    look_for(s, text, phrase);
    return 0;
}

static bool is_asked(const struct search *s, const char *text)
{
    for (size_t i = 0; i < s->n_phrases && s->phrases[i].text; i++)
        if (strcmp(s->phrases[i].text, text) == 0)
            return true;
    return false;
}

/* They take what room the question has left. One that is commoner than the word asked counts for less. */
static int add_synonyms(struct search *s, sqlite3_stmt *count, size_t meaning, struct error *err)
{
    const struct phrase *asked = &s->phrases[meaning];
    struct synonyms synonyms;
    if ((asked->kind != PHRASE_WORD && !strchr(asked->text, ' ')) || !thesaurus_find(&synonyms, asked->text))
        return 0;
    for (size_t i = 0; i < synonyms.n_texts && s->n_phrases < MAX_PHRASES; i++) {
        double n;
        if (count_holding(count, synonyms.texts[i], &n, err) < 0)
            return -1;
        double share = SYNONYM_WEIGHT * fmin(1, rarity(n, s->n_passages) / asked->rarity);
        if (n > 0 && !is_asked(s, synonyms.texts[i]))
            look_for(s, synonyms.texts[i], (struct phrase){ .meaning = meaning, .share = share });
    }
    return 0;
}

static int add_term(struct search *s, sqlite3_stmt *count, const struct query_term *term, struct error *err)
{
    double n_holding = 0;
    if (add_phrase(s, count, term->kind, term->text, &n_holding, err) < 0 ||
        (term->parts[0] && add_phrase(s, count, term->kind, term->parts, &n_holding, err) < 0))
        return -1;
    double share = rarity(n_holding, fmax(s->n_passages, MIN_PASSAGES));
    double absent = rarity(0, s->n_passages); /* the smaller the index, the less a word's absence says */
    if (term->kind == PHRASE_CODE)
        s->subject += CODE_WEIGHT * share;
    else if (term->kind == PHRASE_WORD)
        s->subject += n_holding > 0 ? share : absent;
    else if (term->kind == PHRASE_FRAGMENT)
        s->subject += n_holding > 0 ? share : absent / 2; /* about half of all pairs are no word */
    return 0;
}

static int weigh_terms(sqlite3 *db, struct search *s, const struct query *query, struct error *err)
{
    sqlite3_stmt *last_id = NULL, *count = NULL;
    int status = -1;
    /* Passages are numbered from 1 without gaps. */
    if (database_prepare(db, "SELECT max(id) FROM passages", &last_id, err) == 0 &&
        database_prepare(db, "SELECT count(*) FROM terms WHERE terms MATCH ?", &count, err) == 0)
        status = read_number(last_id, &s->n_passages, err);
    for (size_t i = 0; status == 0 && i < query->n_terms; i++)
        status = add_term(s, count, &query->terms[i], err);
    for (size_t i = 0, n_asked = s->n_phrases; status == 0 && i < n_asked; i++)
        status = add_synonyms(s, count, i, err);
    sqlite3_finalize(last_id);
    sqlite3_finalize(count);
    return status;
}

static int score_rows(sqlite3 *db, struct search *s, struct error *err)
{
    sqlite3_stmt *rows;
    if (database_prepare(db,
                         "SELECT consider(terms, ?, p.document, p.section) FROM terms"
                         " CROSS JOIN passages AS p ON p.id = terms.rowid WHERE terms MATCH ?",
                         &rows, err) < 0)
        return -1;
    sqlite3_bind_pointer(rows, 1, s, POINTER_TYPE, NULL);
    sqlite3_bind_text(rows, 2, s->expression, -1, SQLITE_STATIC);
    int step;
    while ((step = sqlite3_step(rows)) == SQLITE_ROW)
        continue;
    score_waiting(s);
    int status = step == SQLITE_DONE ? 0 : database_fail(db, err);
    sqlite3_finalize(rows);
    return status;
}

int rank_passages(sqlite3 *db, const struct query *query, struct ranking *ranking, struct error *err)
{
    struct search s = { .ranking = ranking };
    ranking->n_hits = 0;
    if (weigh_terms(db, &s, query, err) < 0 || (s.n_phrases > 0 && score_rows(db, &s, err) < 0))
        return -1;
    if (s.best_evidence < MIN_COVERAGE * fmin(s.subject, MAX_SUBJECT_WORDS * rarest(&s)))
        ranking->n_hits = 0;
    while (ranking->n_hits > 1 &&
           ranking->hits[ranking->n_hits - 1].score < MIN_SHARE_OF_BEST * ranking->hits[0].score)
        ranking->n_hits--;
    return 0;
}
