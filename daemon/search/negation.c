/* Compares runs of words, by their hashes: those after a negation in a clause of a source, and the answer's.
 */
#include <string.h>

#include "base/util.h"
#include "daemon/search/grounding.h"
#include "daemon/search/terms.h"

#define RUN_WORDS 4

struct reader {
    uint64_t words; /* 16 bits for each of the last RUN_WORDS */
    size_t n_words;
    bool is_negated, has_run;
    uint64_t runs[PASSAGE_TEXT_BYTES / 2];
    size_t n_runs;
};

static bool is_negation(const char *term)
{
    static const char *const words[] = { "not",   "never", "no",      "cannot", "avoid", "don",
                                         "doesn", "mustn", "shouldn", "isn",    "won" };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == strcspn(term, "_") && strncmp(term, words[i], strlen(words[i])) == 0)
            return true;
    return false;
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
static size_t clause_bytes(const char *text)
{
    size_t n = 1;
    for (bool is_row = false; text[n]; n++) {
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
        for (const char *at = p->text; *at; at += clause_bytes(at))
            scan(&r, (struct slice){ at, clause_bytes(at) }, read_source);
        scan(&r, answer, read_answer);
        if (r.has_run && !r.is_negated)
            return true;
    }
    return false;
}
