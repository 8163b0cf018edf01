/* Gives each of a question's terms its kind. */
#include "daemon/search/query.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "daemon/search/common_words.h"
#include "daemon/search/thesaurus.h"

#define MAX_PARTS 8

struct parser {
    struct query *query;
    char word[TERM_BYTES]; /* the one before, or "" */
    char parts[MAX_PARTS][TERM_BYTES];
    size_t n_parts;
    char character[TERM_BYTES]; /* held until the pair after it is known */
    bool is_paired, is_next_paired;
};

/* Returns NULL if the query is full of terms that tell as much. */
static struct query_term *add(struct query *query, enum phrase_kind kind, const char *text)
{
    struct query_term *slot = NULL;
    for (size_t i = 0; i < query->n_terms; i++) {
        struct query_term *term = &query->terms[i];
        if (strcmp(term->text, text) == 0) {
            term->kind = kind > term->kind ? kind : term->kind;
            return term;
        }
        if (term->kind < kind && (!slot || term->kind <= slot->kind))
            slot = term;
    }
    if (query->n_terms < QUERY_MAX_TERMS)
        slot = &query->terms[query->n_terms++];
    if (slot) {
        *slot = (struct query_term){ .kind = kind };
        snprintf(slot->text, sizeof slot->text, "%s", text);
    }
    return slot;
}

/* "F07801", "X12" and "940-0024C" are codes; "24V", "2nd" and "1500" are not. */
static bool is_code(const char *term)
{
    size_t n_digits = 0, n_letters = 0;
    for (const char *c = term; *c; c++) {
        n_digits += isdigit((unsigned char)*c) != 0;
        n_letters += islower((unsigned char)*c) != 0;
    }
    return n_letters > 0 && n_digits >= (isdigit((unsigned char)term[0]) ? 4 : 1);
}

static enum phrase_kind role_of(const char *word)
{
    return is_code(word) ? PHRASE_CODE : is_common_word(word) ? PHRASE_COMMON : PHRASE_WORD;
}

/* "Turn off" has synonyms that neither of its words has. */
static void add_idiom(struct parser *p, const char *word)
{
    char idiom[2 * TERM_BYTES];
    struct synonyms synonyms;
    snprintf(idiom, sizeof idiom, "%s %s", p->word, word);
    if (p->word[0] && thesaurus_find(&synonyms, idiom))
        add(p->query, is_common_word(p->word) && is_common_word(word) ? PHRASE_COMMON : PHRASE_VARIANT,
            idiom);
}

static void add_word(struct parser *p, const char *word)
{
    char joined[2 * TERM_BYTES];
    int n_bytes = snprintf(joined, sizeof joined, "%s%s", p->word, word);
    bool is_number = isdigit((unsigned char)word[0]);
    add(p->query, role_of(word), word);
    /* "shut down" may be written "shutdown", and "E 042" "E-042". */
    if (p->word[0] && n_bytes < TERM_BYTES && !is_common_word(joined) &&
        (is_number ? is_code(joined) : word[1] && !is_common_word(p->word)))
        add(p->query, PHRASE_VARIANT, joined);
    add_idiom(p, word);
    snprintf(p->word, sizeof p->word, "%.*s", (int)strcspn(word, "_"), word);
}

static void spell_parts(const struct parser *p, char phrase[TERM_BYTES])
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < p->n_parts && n_bytes < TERM_BYTES; i++)
        n_bytes +=
            (size_t)snprintf(phrase + n_bytes, TERM_BYTES - n_bytes, "%s%s", i ? " " : "", p->parts[i]);
    if (n_bytes >= TERM_BYTES)
        phrase[0] = '\0';
}

static void add_compound(struct parser *p, const char *compound)
{
    bool code = is_code(compound), is_number = !compound[strspn(compound, "0123456789.")];
    bool has_word = false;
    for (size_t i = 0; i < p->n_parts; i++) {
        /* Neither "E-043" nor "F-042" is an answer about "E-042". */
        const char *part = p->parts[i];
        bool is_piece = is_number || (code && (strlen(part) <= 3 || isdigit((unsigned char)part[0])));
        enum phrase_kind kind = is_piece ? PHRASE_COMMON : role_of(part);
        has_word |= kind != PHRASE_COMMON;
        add(p->query, kind, part);
    }
    struct query_term *term = add(p->query,
                                  code       ? PHRASE_CODE
                                  : has_word ? PHRASE_VARIANT
                                             : PHRASE_WORD,
                                  compound);
    if (term && code)
        spell_parts(p, term->parts);
    p->n_parts = 0;
}

/* A Han character is a word by itself where it stands between common ones. */
static void flush_character(struct parser *p)
{
    if (!p->character[0] || is_common_character(p->character))
        return;
    int32_t c = utf8_decode(p->character);
    if (c >= 0x3400)
        add(p->query, p->is_paired || p->is_next_paired ? PHRASE_COMMON : PHRASE_FRAGMENT, p->character);
}

static void add_pair(struct parser *p, const char *pair)
{
    const char *second = pair + utf8_char_bytes(pair[0]);
    p->is_next_paired = !is_common_character(p->character) && !is_common_character(second);
    add(p->query, p->is_next_paired ? PHRASE_FRAGMENT : PHRASE_COMMON, pair);
}

static void take_term(void *context, enum term_kind kind, const char *term)
{
    struct parser *p = context;
    if (kind != TERM_WORD)
        p->word[0] = '\0';
    switch (kind) {
    case TERM_WORD:
        add_word(p, term);
        break;
    case TERM_PART:
        if (p->n_parts < MAX_PARTS)
            snprintf(p->parts[p->n_parts++], TERM_BYTES, "%s", term);
        break;
    case TERM_COMPOUND:
        add_compound(p, term);
        break;
    case TERM_PAIR:
        add_pair(p, term);
        break;
    case TERM_CHARACTER:
        flush_character(p);
        p->is_paired = p->is_next_paired;
        p->is_next_paired = false;
        snprintf(p->character, sizeof p->character, "%s", term);
        break;
    }
}

/* "Error code E-999" is not answered by the other errors and their codes. */
static void demote_code_labels(struct query *query)
{
    bool has_code = false;
    for (size_t i = 0; i < query->n_terms; i++)
        has_code |= query->terms[i].kind == PHRASE_CODE;
    for (size_t i = 0; has_code && i < query->n_terms; i++)
        if (is_code_label(query->terms[i].text))
            query->terms[i].kind = PHRASE_COMMON;
}

void query_parse(struct query *query, const char *question, size_t n_bytes)
{
    struct parser p = { .query = query };
    query->n_terms = 0;
    terms_scan(question, n_bytes, take_term, &p);
    flush_character(&p);
    demote_code_labels(query);
}
