/* Folds case, width and accents away, and finds words, compounds and the characters of unspaced scripts. */
#include "daemon/search/terms.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <utf8proc.h>

#include "base/util.h"

#define MAX_FOLDED 18 /* the longest compatibility decomposition, that of U+FDFA */

struct term {
    char text[TERM_BYTES];
    size_t n_bytes;
    bool has_digit;
};

struct scanner {
    term_sink *sink;
    void *context;
    struct term word, compound;
    size_t n_parts;   /* of the compound, so far */
    bool is_joining;  /* a connector has followed the word */
    int32_t unspaced; /* the last character, if it was of such a script; else 0 */
};

static bool is_hangul(int32_t c)
{
    return c >= 0xAC00 && c <= 0xD7A3;
}

/* Korean has spaces, but writes its particles onto the words. */
static bool is_unspaced(int32_t c)
{
    static const int32_t ranges[][2] = {
        { 0x0E00, 0x0EFF },   /* Thai, Lao */
        { 0x1000, 0x109F },   /* Myanmar */
        { 0x1780, 0x17FF },   /* Khmer */
        { 0x3005, 0x30FF },   /* kana */
        { 0x3400, 0x9FFF },   /* Han */
        { 0x20000, 0x3FFFF }, /* rare Han */
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && c >= ranges[i][0]; i++)
        if (c <= ranges[i][1])
            return true;
    return is_hangul(c);
}

static bool is_letter_or_digit(int32_t c)
{
    if (c < 0x80)
        return isalnum(c);
    utf8proc_category_t category = utf8proc_category(c);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO; /* with marks between */
}

/* Typesetting turns a code's hyphen into any of these dashes. */
static bool is_connector(int32_t c)
{
    return c == '-' || c == '_' || c == '.' || (c >= 0x2010 && c <= 0x2013) || c == 0x2212;
}

/* Accents, the soft hyphen, and the voicing marks that join_voicing has dealt with. */
static bool is_ignored(int32_t c)
{
    return (c >= 0x0300 && c <= 0x036F) || c == 0x3099 || c == 0x309A || c == 0xAD;
}

static void append(struct term *term, int32_t c)
{
    if (term->n_bytes + 6 > TERM_BYTES) /* a character, a final '_' and the NUL */
        return;
    term->n_bytes += (size_t)utf8proc_encode_char(c, (utf8proc_uint8_t *)term->text + term->n_bytes);
    term->has_digit |= c >= '0' && c <= '9';
}

static void emit(struct scanner *s, enum term_kind kind, struct term *term)
{
    /* Or the stemmer would take "E42S" for the plural of "E42", and "UPS" for that of "up". */
    unsigned char last = (unsigned char)term->text[term->n_bytes - 1];
    if (term->has_digit ? islower(last) : term->n_bytes == 3 && last == 's')
        term->text[term->n_bytes++] = '_';
    term->text[term->n_bytes] = '\0';
    s->sink(s->context, kind, term->text);
    term->n_bytes = 0;
    term->has_digit = false;
}

static void end_word(struct scanner *s)
{
    if (s->word.n_bytes > 0)
        emit(s, s->n_parts > 0 ? TERM_PART : TERM_WORD, &s->word);
    if (s->n_parts > 0)
        emit(s, TERM_COMPOUND, &s->compound);
    s->compound.n_bytes = s->n_parts = 0;
    s->compound.has_digit = s->is_joining = false;
}

static void add_to_word(struct scanner *s, int32_t c)
{
    if (s->is_joining) {
        /* "2.4" is not "24". */
        if (c >= '0' && c <= '9' && isdigit((unsigned char)s->word.text[s->word.n_bytes - 1]))
            append(&s->compound, '.');
        emit(s, TERM_PART, &s->word);
        s->n_parts++;
        s->is_joining = false;
    }
    append(&s->word, c);
    append(&s->compound, c);
}

static void add_unspaced(struct scanner *s, int32_t c)
{
    struct term term = { 0 };
    end_word(s);
    if (s->unspaced) {
        append(&term, s->unspaced);
        append(&term, c);
        emit(s, TERM_PAIR, &term);
    }
    append(&term, c);
    emit(s, TERM_CHARACTER, &term);
    s->unspaced = c;
}

static void add_folded(struct scanner *s, int32_t c)
{
    if (is_ignored(c))
        return;
    bool is_text = is_letter_or_digit(c);
    if (is_text && is_unspaced(c)) {
        add_unspaced(s, c);
        return;
    }
    if (c != '\n' && (c != ' ' || is_hangul(s->unspaced))) /* lines are wrapped in the middle of words */
        s->unspaced = 0;
    if (is_text)
        add_to_word(s, c);
    else if (is_connector(c) && s->word.n_bytes > 0 && !s->is_joining)
        s->is_joining = true;
    else
        end_word(s);
}

static void add_character(struct scanner *s, int32_t c)
{
    if (c < 0x80 || is_hangul(c) || (c >= 0x3041 && c <= 0x30FE)) { /* kana stay composed too */
        add_folded(s, c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
        return;
    }
    utf8proc_int32_t folded[MAX_FOLDED];
    utf8proc_ssize_t n = utf8proc_decompose_char(
        c, folded, MAX_FOLDED, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD, NULL);
    if (n > 1 && utf8proc_category(c) == UTF8PROC_CATEGORY_SO)
        end_word(s); /* the "TM" of a trade mark is no part of the name */
    for (utf8proc_ssize_t i = 0; i < n && i < MAX_FOLDED; i++)
        add_folded(s, folded[i]);
}

/* Half-width and decomposed Japanese has the mark that tells "ba" from "ha" as a character of its own. */
static int32_t join_voicing(int32_t c, const utf8proc_uint8_t *rest, size_t n_bytes)
{
    utf8proc_int32_t pair[2], next;
    if (c < 0x3041 || utf8proc_iterate(rest, (utf8proc_ssize_t)n_bytes, &next) <= 0 ||
        (next != 0x3099 && next != 0x309A && next != 0xFF9E && next != 0xFF9F) ||
        utf8proc_decompose_char(c, pair, 2, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL) != 1)
        return c;
    pair[1] = next == 0x3099 || next == 0xFF9E ? 0x3099 : 0x309A;
    utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE);
    return pair[0];
}

void terms_scan(const char *text, size_t n_bytes, term_sink *sink, void *context)
{
    struct scanner s = { .sink = sink, .context = context };
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    for (size_t at = 0; at < n_bytes;) {
        utf8proc_int32_t c;
        utf8proc_ssize_t n = utf8proc_iterate(bytes + at, n_bytes - at, &c);
        at += n > 0 ? (size_t)n : 1;
        add_character(&s, n > 0 ? join_voicing(c, bytes + at, n_bytes - at) : '?');
    }
    end_word(&s);
}
