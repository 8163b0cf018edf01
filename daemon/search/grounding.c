/* Reads the figures of a text: each number, with its sign or with the letters that make it a code. */
#include "daemon/search/grounding.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/util.h"

#define MAX_DIGITS 48

struct figure {
    struct slice whole, digits;
    struct slice prefix, suffix; /* of a code: the "E" and the "S" of "E-042S" */
    bool is_spaced;              /* from its prefix, which may then be just the word before */
    enum { PLUS, MINUS, EITHER } sign;
};

static bool is_digit_at(struct slice text, size_t at)
{
    return at < text.n_bytes && isdigit((unsigned char)text.text[at]);
}

static bool is_letter_at(struct slice text, size_t at)
{
    return at < text.n_bytes && isalpha((unsigned char)text.text[at]);
}

static struct slice between(struct slice text, size_t begin, size_t end)
{
    return (struct slice){ text.text + begin, end - begin };
}

/* The length of the one of these marks that ends before `at`, or 0. */
static size_t mark_before(struct slice text, size_t at, const char *const *marks)
{
    for (; *marks; marks++)
        if (at >= strlen(*marks) && slice_is(between(text, at - strlen(*marks), at), *marks))
            return strlen(*marks);
    return 0;
}

/* Reads what stands before the digits, and returns where the figure begins. The "x" of "800x600" and the
 * escape "\n" of JSON are no prefixes, and the dash of "3-5" is no sign. */
static size_t read_before(struct slice text, size_t at, struct figure *figure)
{
    static const char *const dashes[] = { "-", "‐", "‑", "–", "−", NULL }, *const either[] = { "±", "+/-",
                                                                                               NULL };
    size_t n_dash = mark_before(text, at, dashes);
    figure->is_spaced = at > 0 && text.text[at - 1] == ' ';
    size_t end = at - n_dash - figure->is_spaced, begin = end;
    while (is_letter_at(text, begin - 1) && (begin < 2 || text.text[begin - 2] != '\\'))
        begin--;
    bool follows_number = is_digit_at(text, begin - 1);
    if (begin < end && !follows_number && (!n_dash || isupper((unsigned char)text.text[end - 1])))
        figure->prefix = between(text, begin, end);
    if (mark_before(text, at - figure->is_spaced, either))
        figure->sign = EITHER;
    else if (n_dash && begin == end && !follows_number)
        figure->sign = MINUS;
    return figure->sign == MINUS ? end : figure->prefix.n_bytes && !figure->is_spaced ? begin : at;
}

/* Reads the next figure from *at on. */
static bool next_figure(struct slice text, size_t *at, struct figure *figure)
{
    size_t begin = *at;
    while (begin < text.n_bytes && !is_digit_at(text, begin))
        begin += begin + 1 < text.n_bytes && slice_is(between(text, begin, begin + 2), "\\u") ? 6 : 1;
    if (begin >= text.n_bytes)
        return false;
    size_t end = begin;
    while (is_digit_at(text, end) || (is_digit_at(text, end + 1) && strchr(".,", text.text[end])))
        end++;
    *figure = (struct figure){ .digits = between(text, begin, end) };
    begin = read_before(text, begin, figure);
    *at = end;
    while (figure->prefix.n_bytes && !figure->is_spaced && is_letter_at(text, end))
        end++;
    figure->suffix = between(text, *at, end);
    figure->whole = between(text, begin, end);
    return true;
}

/* The number without needless zeros, if `point` is the decimal mark and the other of ".," parts thousands.
 * False if it cannot be read so. */
static bool read_value(struct slice digits, char point, char value[MAX_DIGITS])
{
    size_t n = 0, n_points = 0;
    for (size_t i = 0; i < digits.n_bytes; i++) {
        char c = digits.text[i];
        bool parts_thousands = !isdigit((unsigned char)c) && c != point;
        if (n + 1 == MAX_DIGITS ||
            (parts_thousands &&
             (n == 0 || n_points > 0 || !is_digit_at(digits, i + 3) || is_digit_at(digits, i + 4))))
            return false;
        n_points += c == point;
        if (!parts_thousands && (c != '0' || n > 0))
            value[n++] = c == point ? '.' : c;
    }
    while (n_points > 0 && value[n - 1] == '0')
        n--;
    value[n > 0 && value[n - 1] == '.' ? n - 1 : n] = '\0';
    return n_points <= 1;
}

/* A number is read in the English way unless it cannot be. */
static bool is_same_number(struct slice a, struct slice b)
{
    char x[MAX_DIGITS], y[MAX_DIGITS];
    return slice_equals(a, b) || ((read_value(a, '.', x) || read_value(a, ',', x)) &&
                                  (read_value(b, '.', y) || read_value(b, ',', y)) && strcmp(x, y) == 0);
}

static bool is_same_word(struct slice a, struct slice b)
{
    return a.n_bytes == b.n_bytes && (a.n_bytes == 0 || strncasecmp(a.text, b.text, a.n_bytes) == 0);
}

static bool is_code(const struct figure *figure)
{
    return figure->prefix.n_bytes > 0 && !figure->is_spaced;
}

static bool supports(const struct figure *source, const struct figure *claim)
{
    if (!is_same_number(source->digits, claim->digits))
        return false;
    if (is_code(source) || is_code(claim))
        return is_same_word(source->prefix, claim->prefix) && is_same_word(source->suffix, claim->suffix);
    return source->sign == claim->sign || source->sign == EITHER;
}

/* "Every three months" supports "3". */
static bool spells_out(const char *text, const struct figure *claim)
{
    static const char *const names[] = { "zero",  "one",   "two",  "three", "four",   "five",  "six",
                                         "seven", "eight", "nine", "ten",   "eleven", "twelve" };
    for (size_t i = 0; !is_code(claim) && claim->sign == PLUS && i < COUNT_OF(names); i++) {
        char digits[4];
        snprintf(digits, sizeof digits, "%zu", i);
        for (const char *at = text; slice_is(claim->digits, digits) && (at = strcasestr(at, names[i])); at++)
            if ((at == text || !isalpha((unsigned char)at[-1])) &&
                !isalpha((unsigned char)at[strlen(names[i])]))
                return true;
    }
    return false;
}

static bool has_figure(const char *text, const struct figure *claim)
{
    struct slice whole = slice_of(text);
    struct figure source;
    for (size_t at = 0; next_figure(whole, &at, &source);)
        if (supports(&source, claim))
            return true;
    return spells_out(text, claim);
}

/* The "2." before the second step. An answer that is only "2." is no list. */
static bool numbers_a_step(struct slice answer, const struct figure *figure, unsigned n_steps)
{
    char expected[16];
    size_t begin = (size_t)(figure->whole.text - answer.text), end = begin + figure->whole.n_bytes;
    snprintf(expected, sizeof expected, "%u", n_steps + 1);
    while (begin > 0 && answer.text[begin - 1] == ' ')
        begin--;
    return slice_is(figure->whole, expected) && (begin == 0 || strchr("\n.:", answer.text[begin - 1])) &&
           end + 2 < answer.n_bytes && strchr(".)", answer.text[end]) && answer.text[end + 1] == ' ';
}

struct slice grounding_find_unsupported(struct slice answer, const struct passage *passages,
                                        size_t n_passages)
{
    struct figure claim;
    unsigned n_steps = 0;
    for (size_t at = 0; next_figure(answer, &at, &claim);) {
        bool is_supported = numbers_a_step(answer, &claim, n_steps);
        n_steps += is_supported;
        for (const struct passage *p = passages; !is_supported && p < passages + n_passages; p++)
            is_supported = has_figure(p->text, &claim) || has_figure(p->section, &claim) ||
                           has_figure(p->document, &claim);
        if (!is_supported)
            return claim.whole;
    }
    return (struct slice){ "", 0 };
}
