/* Reads the figures of a text: each number, with its sign and unit, or the letters that make it a code. */
#include "daemon/search/grounding.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/util.h"
#include "daemon/search/units.h"

#define MAX_DIGITS 48

struct figure {
    struct slice whole, digits;
    struct slice prefix, suffix; /* of a code: the "E" and the "S" of "E-042S" */
    bool is_spaced;              /* from its prefix, which may then be just the word before */
    enum { PLUS, MINUS, EITHER } sign;
};

/* A figure of the answer. */
struct claim {
    struct figure figure;
    struct unit unit;
    bool is_unit_named; /* anywhere in the sources */
};

static bool is_digit_at(struct slice text, size_t at)
{
    return at < text.n_bytes && isdigit((unsigned char)text.text[at]);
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

/* The unit of a source's number: the one after it, after the range that it begins, or at the end of its
 * column's name, as in "Pressure (psi): 5". */
static struct unit unit_of_source(struct slice text, const struct figure *source)
{
    static const char *const ranges[] = { "-", "–", "~", " - ", " – ", " to ", "...", "…", NULL };
    static const char *const labels[] = { "): ", "]: ", ") ", "] ", NULL };
    size_t begin = (size_t)(source->whole.text - text.text), end = begin + source->whole.n_bytes, at = end;
    struct unit unit = unit_read(text, end);
    struct figure next;
    if (!unit.of && next_figure(text, &at, &next)) {
        size_t next_begin = (size_t)(next.digits.text - text.text);
        if (next_begin - mark_before(text, next_begin, ranges) == end)
            unit = unit_read(text, at);
    }
    size_t n_label = unit.of ? 0 : mark_before(text, begin, labels), opening = begin - n_label;
    while (n_label && opening > 0 && !strchr("([;\n", text.text[opening - 1]))
        opening--;
    struct unit label = n_label ? unit_read(text, opening) : unit;
    return label.end == begin - n_label ? label : unit;
}

/* A number that has no unit in its source may take any that the sources name. */
static bool allows_unit(struct unit source, const struct claim *claim)
{
    return !claim->unit.of || (source.of ? unit_agrees(source, claim->unit) : claim->is_unit_named);
}

/* "Every three months" supports "3 months". */
static bool spells_out(const char *text, const struct claim *claim)
{
    static const char *const names[] = { "zero",  "one",   "two",  "three", "four",   "five",  "six",
                                         "seven", "eight", "nine", "ten",   "eleven", "twelve" };
    const struct figure *figure = &claim->figure;
    struct slice whole = slice_of(text);
    for (size_t i = 0; !is_code(figure) && figure->sign == PLUS && i < COUNT_OF(names); i++) {
        char digits[4];
        snprintf(digits, sizeof digits, "%zu", i);
        for (const char *at = text; slice_is(figure->digits, digits) && (at = strcasestr(at, names[i]));
             at++) {
            size_t begin = (size_t)(at - text), end = begin + strlen(names[i]);
            if (!is_letter_at(whole, begin - 1) && !is_letter_at(whole, end) &&
                allows_unit(unit_read(whole, end), claim))
                return true;
        }
    }
    return false;
}

static bool has_figure(const char *text, const struct claim *claim)
{
    struct slice whole = slice_of(text);
    struct figure source;
    for (size_t at = 0; next_figure(whole, &at, &source);)
        if (supports(&source, &claim->figure) && allows_unit(unit_of_source(whole, &source), claim))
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

static bool is_supported(struct claim claim, const struct passage *passages, size_t n_passages)
{
    for (const struct passage *p = passages; claim.unit.of && p < passages + n_passages; p++)
        claim.is_unit_named = claim.is_unit_named || unit_is_named(slice_of(p->text), claim.unit) ||
                              unit_is_named(slice_of(p->section), claim.unit);
    for (const struct passage *p = passages; p < passages + n_passages; p++)
        if (has_figure(p->text, &claim) || has_figure(p->section, &claim) || has_figure(p->document, &claim))
            return true;
    return false;
}

struct slice grounding_find_unsupported(struct slice answer, const struct passage *passages,
                                        size_t n_passages)
{
    struct figure figure;
    unsigned n_steps = 0;
    for (size_t at = 0; next_figure(answer, &at, &figure);) {
        struct unit unit = is_code(&figure) ? (struct unit){ 0 } : unit_read(answer, at);
        if (numbers_a_step(answer, &figure, n_steps))
            n_steps++;
        else if (!is_supported((struct claim){ .figure = figure }, passages, n_passages))
            return figure.whole;
        else if (unit.of && !is_supported((struct claim){ figure, unit, false }, passages, n_passages))
            return between(answer, (size_t)(figure.whole.text - answer.text), unit.end);
    }
    return (struct slice){ "", 0 };
}
