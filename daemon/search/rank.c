/* BM25 with a weight for each kind and column. It runs as an FTS5
 * function that keeps the best rows as they pass, so memory does not grow with the index. The constants were
 * chosen on the tuning questions in tools/manuals/. */
#include "daemon/search/rank.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "daemon/search/stem.h"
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
#define MIN_COVERAGE 0.38
#define FIRM_COVERAGE 0.9 /* with less they are weak */
#define MAX_SUBJECT_WORDS 4
#define COMPANY_WEIGHT 1.2 /* one word meets a question by chance more often than two do */
/* In a smaller index a word may be in every passage by chance, so evidence is judged as if it had this many.
 */
#define MIN_PASSAGES 500

/* "Anzugsdrehmoment" stands for "Drehmoment", but "disconnect" not for "connect". */
#define MIN_PART_BYTES 6
#define MIN_REST_BYTES 4
#define MAX_COMPOUNDS 6 /* of one word */

#define MAX_PHRASES (2 * QUERY_MAX_TERMS)
#define IN_PASSAGE "text section" /* the columns */
#define POINTER_TYPE "slmd_search"

/* What one passage holds of each phrase of the question. A synonym counts toward the phrase it stands for. */
struct tally {
    int64_t passage;
    bool has_evidence, has_code;
    double relative_length;
    float counts[MAX_PHRASES];
    float held[MAX_PHRASES];    /* 1 for the phrase itself, less for a synonym */
    float in_text[MAX_PHRASES]; /* the same, without the headings */
    bool names_document[MAX_PHRASES];
};

struct search {
    const struct scope *scope;
    sqlite3_stmt *count, *compounds; /* the second is NULL in format 1 */
    struct phrase {
        enum phrase_kind kind;
        const char *text; /* in the query; NULL for a synonym */
        size_t meaning;   /* the phrase that it stands for, or its own number */
        double share;     /* of an occurrence of that */
        double n_holding;
        double weight;   /* in the score */
        double evidence; /* toward the subject; 0 for a common word */
        bool is_code;    /* whose passages come first */
    } phrases[MAX_PHRASES];
    size_t n_phrases;
    char expression[MAX_PHRASES * (TERM_BYTES + 6)]; /* "a" OR "b c" OR ... */
    size_t expression_bytes;
    double n_passages, n_all_passages, subject, best_evidence;
    /* Rows come in the order of the text, and each waits for the next before it is scored. */
    struct tally waiting;
    int64_t document;
    char section[PASSAGE_SECTION_BYTES];
    struct ranking *ranking;
};

void ranking_add(struct ranking *ranking, struct hit hit)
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

void ranking_cut(struct ranking *ranking, double min_score)
{
    while (ranking->n_hits > 1 && ranking->hits[ranking->n_hits - 1].score < min_score)
        ranking->n_hits--;
}

static void count_match(const struct search *s, struct tally *tally, size_t i, int column)
{
    size_t meaning = s->phrases[i].meaning;
    float share = (float)s->phrases[i].share;
    if (column == COLUMN_DOCUMENT) {
        tally->names_document[i] = i == meaning;
        return;
    }
    tally->has_code |= s->phrases[i].is_code;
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
        tally->relative_length = n_terms * s->n_all_passages / fmax((double)n_all_terms, 1);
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
    if (s->ranking->is_about_code ? s->waiting.has_code : s->waiting.has_evidence)
        ranking_add(s->ranking, (struct hit){ .passage = s->waiting.passage,
                                              .score = score_of(s, &s->waiting),
                                              .has_code = s->waiting.has_code });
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

/* A phrase as the index has it. In format 1, SQLite does the stemming. */
struct spelling {
    char text[TERM_BYTES];
};

static struct spelling spell(const struct search *s, const char *phrase)
{
    struct spelling spelling = { "" };
    for (size_t n_bytes = 0, n; *phrase; phrase += n + (phrase[n] == ' ')) {
        char *word = spelling.text + n_bytes;
        n = strcspn(phrase, " ");
        snprintf(word, TERM_BYTES - n_bytes, "%.*s", (int)n, phrase);
        if (s->scope->version > 1)
            stem_term(word);
        n_bytes += strlen(word);
        if (phrase[n] && n_bytes + 1 < TERM_BYTES)
            memcpy(spelling.text + n_bytes++, " ", 2);
    }
    return spelling;
}

/* A term has no quotation mark, so within a pair of them it cannot be syntax. */
static int count_holding(const struct search *s, const char *columns, const char *spelt, double *n_holding,
                         struct error *err)
{
    char match[TERM_BYTES + 32];
    snprintf(match, sizeof match, "{%s}: \"%s\"", columns, spelt);
    sqlite3_bind_text(s->count, 1, match, -1, SQLITE_STATIC);
    return read_number(s->count, n_holding, err);
}

static void look_for(struct search *s, const char *spelt, struct phrase phrase)
{
    s->expression_bytes +=
        (size_t)sprintf(s->expression + s->expression_bytes, "%s\"%s\"", s->n_phrases ? " OR " : "", spelt);
    s->phrases[s->n_phrases++] = phrase;
}

static bool is_looked_for(const struct search *s, const char *spelt)
{
    char quoted[TERM_BYTES + 2];
    snprintf(quoted, sizeof quoted, "\"%s\"", spelt);
    return strstr(s->expression, quoted);
}

/* *n_holding is raised to the number of passages that hold the phrase. */
static int add_phrase(struct search *s, enum phrase_kind kind, const char *text, bool is_code,
                      double *n_holding, struct error *err)
{
    static const double weights[] = {
        [PHRASE_COMMON] = COMMON_WEIGHT, [PHRASE_VARIANT] = VARIANT_WEIGHT,
        [PHRASE_FRAGMENT] = 1,           [PHRASE_WORD] = 1,
        [PHRASE_CODE] = CODE_WEIGHT,
    };
    struct spelling spelt = spell(s, text);
    double n;
    if (count_holding(s, IN_PASSAGE, spelt.text, &n, err) < 0)
        return -1;
    *n_holding = fmax(*n_holding, n);
    /* A word or a code may still be in a file's name, and a word or a phrase may have synonyms. */
    if (n == 0 && kind < PHRASE_WORD && !strchr(text, ' '))
        return 0;
    double evidence = weights[kind] * rarity(n, fmax(s->n_passages, MIN_PASSAGES));
    struct phrase phrase = {
        .kind = kind,
        .text = text,
        .meaning = s->n_phrases,
        .share = 1,
        .n_holding = n,
        .weight = weights[kind] * rarity(n, s->n_passages),
        .evidence = kind == PHRASE_COMMON ? 0 : evidence,
        .is_code = is_code,
    };
    look_for(s, spelt.text, phrase);
    return 0;
}

/* It takes what room the question has left. One that is commoner than the word asked counts for less. */
static int add_synonym(struct search *s, size_t meaning, const char *spelt, double weight, struct error *err)
{
    double n;
    if (s->n_phrases == MAX_PHRASES || is_looked_for(s, spelt))
        return 0;
    if (count_holding(s, IN_PASSAGE, spelt, &n, err) < 0)
        return -1;
    double share = fmin(1, rarity(n, s->n_passages) / rarity(s->phrases[meaning].n_holding, s->n_passages));
    if (n > 0)
        look_for(s, spelt, (struct phrase){ .meaning = meaning, .share = weight * share });
    return 0;
}

static int add_compounds(struct search *s, size_t meaning, struct error *err)
{
    const struct phrase *asked = &s->phrases[meaning];
    struct spelling part = spell(s, asked->text);
    if (!s->compounds || asked->kind != PHRASE_WORD || strlen(part.text) < MIN_PART_BYTES)
        return 0;
    int status = 0;
    sqlite3_bind_text(s->compounds, 1, part.text, -1, SQLITE_STATIC);
    sqlite3_bind_int(s->compounds, 2, (int)strlen(part.text) + MIN_REST_BYTES);
    sqlite3_bind_int(s->compounds, 3, MAX_COMPOUNDS);
    while (status == 0 && sqlite3_step(s->compounds) == SQLITE_ROW) {
        char compound[TERM_BYTES];
        snprintf(compound, sizeof compound, "%s", database_text(s->compounds, 0));
        compound[strcspn(compound, "\" ")] = '\0'; /* the file may be damaged */
        status = add_synonym(s, meaning, compound, asked->n_holding > 0 ? SYNONYM_WEIGHT : 1, err);
    }
    return sqlite3_reset(s->compounds) == SQLITE_OK ? status : database_fail(s->scope->db, err);
}

static int add_synonyms(struct search *s, size_t meaning, struct error *err)
{
    const struct phrase *asked = &s->phrases[meaning];
    struct synonyms synonyms = { 0 };
    if (asked->kind == PHRASE_WORD || strchr(asked->text, ' '))
        thesaurus_find(&synonyms, asked->text);
    for (size_t i = 0; i < synonyms.n_texts; i++)
        if (add_synonym(s, meaning, spell(s, synonyms.texts[i]).text, SYNONYM_WEIGHT, err) < 0)
            return -1;
    return add_compounds(s, meaning, err);
}

/* `is_code` is for the phrases; *n_holding gets the number of passages with the term. */
static int add_term(struct search *s, const struct query_term *term, bool is_code, double *n_holding,
                    struct error *err)
{
    *n_holding = 0;
    if (add_phrase(s, term->kind, term->text, is_code, n_holding, err) < 0 ||
        (term->parts[0] && add_phrase(s, term->kind, term->parts, is_code, n_holding, err) < 0))
        return -1;
    double share = rarity(*n_holding, fmax(s->n_passages, MIN_PASSAGES));
    double absent = rarity(0, s->n_passages); /* the smaller the index, the less a word's absence says */
    if (*n_holding == 0 && term->need != NEED_NONE)
        return 0; /* check_needs judges that */
    if (term->kind == PHRASE_CODE)
        s->subject += CODE_WEIGHT * share;
    else if (term->kind == PHRASE_WORD)
        s->subject += *n_holding > 0 ? share : absent;
    else if (term->kind == PHRASE_FRAGMENT)
        s->subject += *n_holding > 0 ? share : absent / 2; /* about half of all pairs are no word */
    return 0;
}

static bool is_subject_code(const struct query_term *term)
{
    return term->kind == PHRASE_CODE && term->need == NEED_ALWAYS;
}

/* A product's name may be in a file's name alone. */
static int check_needs(struct search *s, const struct query *query, const double *n_holding,
                       struct error *err)
{
    bool has_code = false, has_word = false;
    for (size_t i = 0; i < query->n_terms; i++) {
        has_code |= query->terms[i].kind == PHRASE_CODE && n_holding[i] > 0;
        has_word |= query->terms[i].kind == PHRASE_WORD || query->terms[i].kind == PHRASE_FRAGMENT;
    }
    s->ranking->is_about_code |= has_code && !has_word;
    for (size_t i = 0; i < query->n_terms; i++) {
        const struct query_term *term = &query->terms[i];
        double n_named = 0;
        if (n_holding[i] > 0 || term->need == NEED_NONE || (term->need == NEED_UNLESS_CODE && has_code))
            continue;
        if (!is_subject_code(term) &&
            count_holding(s, "document", spell(s, term->text).text, &n_named, err) < 0)
            return -1;
        if (n_named == 0)
            s->ranking->unknown = term->text;
    }
    return 0;
}

static int add_terms(struct search *s, const struct query *query, struct error *err)
{
    double n_holding[QUERY_MAX_TERMS];
    for (size_t i = 0; i < query->n_terms; i++)
        s->ranking->is_about_code |= is_subject_code(&query->terms[i]);
    for (size_t i = 0; i < query->n_terms; i++) {
        const struct query_term *term = &query->terms[i];
        bool is_code = s->ranking->is_about_code ? is_subject_code(term) : term->kind == PHRASE_CODE;
        if (add_term(s, term, is_code, &n_holding[i], err) < 0)
            return -1;
    }
    for (size_t i = 0, n_asked = s->n_phrases; i < n_asked; i++)
        if (add_synonyms(s, i, err) < 0)
            return -1;
    return check_needs(s, query, n_holding, err);
}

/* For a statement that has the scope's ends as ?2 and ?3. */
static int prepare_in_scope(const struct scope *scope, const char *sql, sqlite3_stmt **statement,
                            struct error *err)
{
    if (database_prepare(scope->db, sql, statement, err) < 0)
        return -1;
    sqlite3_bind_int64(*statement, 2, scope->first);
    sqlite3_bind_int64(*statement, 3, scope->last);
    return 0;
}

static int weigh_terms(struct search *s, const struct query *query, struct error *err)
{
    static const char count[] = "SELECT count(*) FROM terms WHERE terms MATCH ?1 AND rowid BETWEEN ?2 AND ?3";
    static const char compounds[] = "SELECT word FROM long_words WHERE instr(word, ?1) AND length(word) >= ?2"
                                    " ORDER BY length(word) LIMIT ?3";
    const struct scope *scope = s->scope;
    int status = -1;
    if (prepare_in_scope(scope, count, &s->count, err) == 0 &&
        (scope->version == 1 || database_prepare(scope->db, compounds, &s->compounds, err) == 0))
        status = add_terms(s, query, err);
    sqlite3_finalize(s->count);
    sqlite3_finalize(s->compounds);
    return status;
}

static int score_rows(struct search *s, struct error *err)
{
    sqlite3_stmt *rows;
    if (prepare_in_scope(s->scope,
                         "SELECT consider(terms, ?4, p.document, p.section) FROM terms"
                         " CROSS JOIN passages AS p ON p.id = terms.rowid"
                         " WHERE terms MATCH ?1 AND terms.rowid BETWEEN ?2 AND ?3",
                         &rows, err) < 0)
        return -1;
    sqlite3_bind_text(rows, 1, s->expression, -1, SQLITE_STATIC);
    sqlite3_bind_pointer(rows, 4, s, POINTER_TYPE, NULL);
    while (sqlite3_step(rows) == SQLITE_ROW)
        continue;
    score_waiting(s);
    return sqlite3_finalize(rows) == SQLITE_OK ? 0 : database_fail(s->scope->db, err);
}

int rank_by_words(const struct scope *scope, const struct query *query, struct ranking *ranking,
                  struct error *err)
{
    struct search s = { .scope = scope,
                        .n_passages = (double)scope->last - (double)scope->first + 1,
                        .n_all_passages = (double)scope->n_all,
                        .ranking = ranking };
    *ranking = (struct ranking){ 0 };
    if (weigh_terms(&s, query, err) < 0 || (s.n_phrases > 0 && !ranking->unknown && score_rows(&s, err) < 0))
        return -1;
    if (s.best_evidence > 0)
        ranking->coverage = fmin(s.best_evidence / fmin(s.subject, MAX_SUBJECT_WORDS * rarest(&s)), 1);
    ranking->words_suffice =
        ranking->is_about_code || (!query->is_english && ranking->coverage >= MIN_COVERAGE);
    return 0;
}

void rank_cut_by_words(struct ranking *ranking)
{
    if (ranking->coverage < MIN_COVERAGE && !ranking->is_about_code)
        ranking->n_hits = 0;
    ranking->is_weak = ranking->coverage < FIRM_COVERAGE && !ranking->is_about_code;
    ranking_cut(ranking, MIN_SHARE_OF_BEST * ranking->hits[0].score);
}
