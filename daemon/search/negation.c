/* English negations: one that an answer has dropped, and one by which it says that its sources do not tell.
 */
#include <string.h>

#include "base/util.h"
#include "daemon/search/grounding.h"
#include "daemon/search/terms.h"

#define RUN_WORDS 4
#define MAX_WORDS_TO_VERB 3 /* from its negation: "isn't explicitly stated" */

/* Compares runs of words, by their hashes: those after a negation in a clause of a source, and the answer's.
 */
struct reader {
    uint64_t words; /* 16 bits for each of the last RUN_WORDS */
    size_t n_words;
    bool is_negated, has_run;
    uint64_t runs[PASSAGE_TEXT_BYTES / 2];
    size_t n_runs;
};

static bool is_among(const char *term, const char *const *words)
{
    for (; *words; words++)
        if (slice_is((struct slice){ term, strcspn(term, "_") }, *words))
            return true;
    return false;
}

static bool is_negation(const char *term)
{
    static const char *const words[] = { "not",   "never",   "no",  "cannot", "avoid", "don", "doesn",
                                         "mustn", "shouldn", "isn", "aren",   "won",   NULL };
    return is_among(term, words);
}

/* Returns whether the term ends a run. */
static bool add_word(struct reader *r, enum term_kind kind, const char *term)
{
    uint32_t hash = 0;
    if (kind != TERM_WORD && kind != TERM_PART)
        return false;
    for (; *term; term++)
        hash = hash * 31 + (uint8_t)*term;
    r->words = r->words << 16 | (uint16_t)hash;
    return ++r->n_words >= RUN_WORDS;
}

static void read_source(void *context, enum term_kind kind, const char *term)
{
    struct reader *r = context;
    if (r->is_negated && add_word(r, kind, term) && r->n_runs < COUNT_OF(r->runs))
        r->runs[r->n_runs++] = r->words;
    r->is_negated |= is_negation(term);
}

static void read_answer(void *context, enum term_kind kind, const char *term)
{
    struct reader *r = context;
    bool ends_run = add_word(r, kind, term);
    for (size_t i = 0; ends_run && i < r->n_runs; i++)
        r->has_run |= r->runs[i] == r->words;
    r->is_negated |= is_negation(term);
}

/* A clause goes on over the end of a line, unless that is a table's row, whose cells are two spaces apart. */
static size_t clause_bytes(struct slice whole)
{
    const char *text = whole.text;
    size_t n = whole.n_bytes > 0;
    for (bool is_row = false; n < whole.n_bytes; n++) {
        is_row |= n > 1 && !strchr(" \n", text[n - 2]) && text[n - 1] == ' ' && text[n] == ' ';
        if ((strchr(".,;:!?", text[n - 1]) && strchr(" \n", text[n])) ||
            (text[n] == '\n' && (is_row || text[n - 1] == '\n')))
            break;
    }
    return n;
}

static void scan(struct reader *r, struct slice text, term_sink *sink)
{
    r->n_words = 0;
    r->is_negated = false;
    terms_scan(text.text, text.n_bytes, sink, r);
}

bool grounding_drops_negation(struct slice answer, const struct passage *passages, size_t n_passages)
{
    for (const struct passage *p = passages; p < passages + n_passages; p++) {
        struct reader r = { 0 };
        for (struct slice rest = slice_of(p->text); rest.n_bytes > 0;) {
            size_t n_bytes = clause_bytes(rest);
            scan(&r, (struct slice){ rest.text, n_bytes }, read_source);
            rest = slice_from(rest, n_bytes);
        }
        scan(&r, answer, read_answer);
        if (r.has_run && !r.is_negated)
            return true;
    }
    return false;
}

/* Looks in one clause for "the manual does not say", "not stated in the manual" or "no mention". */
struct refusal {
    bool follows_sources, negates_sources, denies_telling, has_preposition;
    bool has_article;              /* "in manual" is a mode of the machine */
    bool is_found, ends_in_manual; /* and so is "in the manual mode" */
    bool is_exempt;                /* a condition, or "no further details" after an answer */
    bool follows_verb,
        has_subject;       /* unlike "those not listed", "do not list" and "any that is not listed" */
    unsigned n_words_left; /* for the verb to come */
};

static bool is_about_telling(const char *term)
{
    static const char *const starts[] = {
        "mention", "specif",  "provid", "describ",  "contain", "includ",
        "explain", "address", "detail", "determin", "answer",  "information"
    };
    static const char *const words[] = { "say",    "state", "stated",  "give",  "given",     "list",
                                         "listed", "cover", "covered", "found", "available", NULL };
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (slice_starts_with(slice_of(term), slice_of(starts[i])))
            return true;
    return is_among(term, words);
}

static void read_refusal(void *context, enum term_kind kind, const char *term)
{
    static const char *const excerpts[] = { "excerpt", "excerpts", NULL }; /* as the prompt calls them */
    static const char *const manuals[] = { "manual", "manuals", "documentation", "text", NULL };
    static const char *const prepositions[] = { "in", "from", "by", NULL };
    static const char *const auxiliaries[] = { "do", "does", NULL };
    static const char *const citations[] = { "as", "according", NULL };
    static const char *const verbs[] = { "do",   "does", "did", "is",    "are", "was",
                                         "were", "s",    "can", "could", NULL };
    static const char *const relatives[] = { "that", "which", NULL };
    static const char *const articles[] = { "the", "this", "these", "your", NULL };
    static const char *const conditions[] = { "if", "unless", NULL };
    struct refusal *r = context;
    if (kind != TERM_WORD && kind != TERM_PART)
        return;
    bool tells = is_about_telling(term), is_excerpt = is_among(term, excerpts);
    bool is_manual = is_among(term, manuals);
    if (r->n_words_left > 0) {
        r->n_words_left--;
        r->denies_telling |= tells;
        r->is_found |=
            (tells && r->negates_sources) || slice_starts_with(slice_of(term), slice_of("mention"));
    }
    if (is_among(term, citations)) /* "not covered as stated in the manual" */
        *r = (struct refusal){ .is_found = r->is_found };
    r->is_exempt |=
        (!r->is_found && is_among(term, conditions)) || (r->n_words_left > 0 && strcmp(term, "further") == 0);
    if (is_negation(term) && (strcmp(term, "not") != 0 || r->follows_verb)) {
        r->n_words_left = MAX_WORDS_TO_VERB;
        r->negates_sources = r->follows_sources;
    }
    r->has_preposition |= r->denies_telling && is_among(term, prepositions);
    r->is_found |= r->has_preposition && is_excerpt;
    r->has_article |= r->has_preposition && is_among(term, articles);
    r->ends_in_manual = r->has_article && is_manual;
    r->follows_verb = r->has_subject && is_among(term, verbs);
    r->has_subject = !r->has_subject || !is_among(term, relatives); /* ", which" is one */
    r->follows_sources =
        is_excerpt || is_manual || (r->follows_sources && (tells || is_among(term, auxiliaries)));
}

bool grounding_is_refusal(struct slice answer, bool in_any_clause)
{
    do {
        struct refusal r = { 0 };
        size_t n_bytes = clause_bytes(answer);
        terms_scan(answer.text, n_bytes, read_refusal, &r);
        if (!r.is_exempt && (r.is_found || r.ends_in_manual))
            return true;
        answer = slice_from(answer, n_bytes);
    } while (in_any_clause && answer.n_bytes > 0);
    return false;
}
