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
#define MAX_LETTER_CODE_BYTES 4
#define MAX_CODE_BYTES 20 /* a longer one is more likely a message's id */

struct parser {
    struct query *query;
    char word[TERM_BYTES]; /* the one before, or "" */
    char parts[MAX_PARTS][TERM_BYTES];
    size_t n_parts;
    char character[TERM_BYTES]; /* held until the pair after it is known */
    bool is_paired, is_next_paired;
    char announcement[TERM_BYTES]; /* the "fault" of "fault no. 77", until a term follows that is no filler */
    size_t n_english, n_foreign;   /* words that tell the language */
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

static size_t count_digits(const char *term)
{
    size_t n_digits = 0;
    for (; *term; term++)
        n_digits += isdigit((unsigned char)*term) != 0;
    return n_digits;
}

/* "F07801", "X12" and "940-0024C" are codes; "24V", "2nd" and "1500" are not. */
static bool is_code(const char *term)
{
    return strpbrk(term, "abcdefghijklmnopqrstuvwxyz") &&
           count_digits(term) >= (isdigit((unsigned char)term[0]) ? 4 : 1);
}

static enum phrase_kind role_of(const char *word)
{
    return is_code(word) ? PHRASE_CODE : is_common_word(word) ? PHRASE_COMMON : PHRASE_WORD;
}

/* "1500rpm", a date with its time and a message's id look like codes, and no manual need have them. */
static bool is_value(const char *code)
{
    const char *rest = code + strspn(code, "0123456789");
    return strlen(code) > MAX_CODE_BYTES ||
           (rest > code && (count_digits(rest) == 0 || strchr(rest, '.') != strrchr(rest, '.')));
}

/* "IPv6" may be absent too, and "DN50" be written "DN 50". */
static struct query_term *add_code(struct parser *p, const char *code)
{
    struct query_term *term = add(p->query, PHRASE_CODE, code);
    int n_letters = (int)strcspn(code, "0123456789");
    if (!term || is_value(code))
        return term;
    if (n_letters > 0 && !term->parts[0])
        snprintf(term->parts, sizeof term->parts, "%.*s %.20s", n_letters, code, code + n_letters);
    if (p->announcement[0])
        term->need = NEED_ALWAYS;
    else if (count_digits(code) >= 2 && term->need == NEED_NONE)
        term->need = NEED_UNLESS_CODE;
    return term;
}

/* "E 042" is "E-042", and "fault 77" is "F77" or just "77". Most single letters are units, or end "what's".
 */
static bool add_number_as_code(struct parser *p, const char *number)
{
    bool has_letter = islower((unsigned char)p->word[0]) && !p->word[1] &&
                      (p->announcement[0] || strchr("efp", p->word[0]));
    size_t n_digits = count_digits(number);
    if (n_digits < 2 || n_digits > MAX_CODE_BYTES || number[n_digits] ||
        !(has_letter || is_code_label(p->announcement)))
        return false;
    char code[TERM_BYTES];
    snprintf(code, sizeof code, "%c%.20s", has_letter ? p->word[0] : p->announcement[0], number);
    struct query_term *term = add_code(p, code);
    if (term && !has_letter)
        snprintf(term->parts, sizeof term->parts, "%s", number);
    return true;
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
    struct query_term *term;
    if (is_code(word))
        add_code(p, word);
    else if (!add_number_as_code(p, word) && (term = add(p->query, role_of(word), word)))
        term->is_announced |= p->announcement[0] != '\0';
    /* "shut down" may be written "shutdown", and "RS 485" "RS-485". */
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
    struct query_term *term =
        code ? add_code(p, compound) : add(p->query, has_word ? PHRASE_VARIANT : PHRASE_WORD, compound);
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

static void note_context(struct parser *p, enum term_kind kind, const char *term)
{
    if (kind == TERM_PART)
        return;
    if (announces_code(term) && !(p->announcement[0] && strcmp(term, "code") == 0))
        snprintf(p->announcement, sizeof p->announcement, "%s", term);
    else if ((term[1] || !is_code_label(p->announcement)) && !is_code_label(term) && strcmp(term, "no") != 0)
        p->announcement[0] = '\0';
    bool is_english = is_english_word(term);
    p->n_english += is_english;
    p->n_foreign += !is_english && (term[0] & 0x80 || (term[1] && is_common_word(term)));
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
    note_context(p, kind, term);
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

/* Whether the word stands in the question with a capital, after a word that has none: "the Danfoss drive". */
static bool is_capitalized(struct slice question, const char *word)
{
    size_t n_bytes = strlen(word), n_small = 0; /* letters of the word before */
    for (size_t at = 0; at + n_bytes < question.n_bytes; at++) {
        const unsigned char *c = (const unsigned char *)question.text + at;
        if (*c == ' ' && n_small > 0 && (n_small == at || c[-(ptrdiff_t)n_small - 1] == ' ') &&
            isupper(c[1]) && strncasecmp((const char *)c + 1, word, n_bytes) == 0 && islower(c[n_bytes]))
            return true;
        n_small = islower(*c) ? n_small + 1 : 0;
    }
    return false;
}

/* Whether the word stands in capitals in a question that has small letters too: "fault OCD". */
static bool is_in_capitals(struct slice question, const char *word)
{
    char capitals[TERM_BYTES] = "";
    bool has_small = false;
    for (size_t i = 0; word[i] && word[i] != '_'; i++)
        capitals[i] = (char)toupper((unsigned char)word[i]);
    for (size_t i = 0; i < question.n_bytes; i++)
        has_small |= islower((unsigned char)question.text[i]) != 0;
    return has_small && isupper((unsigned char)capitals[0]) && strlen(capitals) <= MAX_LETTER_CODE_BYTES &&
           slice_contains(question, capitals);
}

/* German gives every noun a capital. */
static void mark_names(struct query *query, struct slice question)
{
    for (struct query_term *term = query->terms; term < query->terms + query->n_terms; term++) {
        struct synonyms synonyms;
        bool may_be_name = term->kind == PHRASE_WORD && !thesaurus_find(&synonyms, term->text);
        if (may_be_name && term->is_announced && is_in_capitals(question, term->text))
            term->kind = PHRASE_CODE;
        else if (may_be_name && !query->is_foreign && is_capitalized(question, term->text) &&
                 !is_date_word(term->text))
            term->need = NEED_UNLESS_CODE;
        if (may_be_name && (term->kind == PHRASE_CODE || is_make(term->text)))
            term->need = NEED_ALWAYS;
    }
}

void query_parse(struct query *query, const char *question, size_t n_bytes)
{
    struct parser p = { .query = query };
    query->n_terms = 0;
    terms_scan(question, n_bytes, take_term, &p);
    flush_character(&p);
    query->is_english = p.n_english > p.n_foreign;
    query->is_foreign = p.n_foreign > p.n_english;
    mark_names(query, (struct slice){ question, n_bytes });
    demote_code_labels(query);
}
