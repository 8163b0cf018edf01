/* Thompson's construction. Jumps are relative, so a piece can be moved and repeated by copying it. Only the
 * structure of a pattern is read here: PCRE2 is asked which characters each atom takes. */
#include "schema/nfa.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"
#include "schema/pattern.h"

#define ANY_CHARACTER "[^]"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define UNBOUNDED SIZE_MAX
#define STEPS_PER_SET 2000
#define MOVED_STATES_PER_STEP 16

struct parser {
    struct nfa *nfa;
    const char *at; /* in terminated text that PCRE2 has accepted */
    size_t max_repeat;
    int64_t *n_steps_left;
    bool is_caseless, is_exact, has_failed;
};

static bool skip(struct parser *parser, const char *text)
{
    bool is_next = strncmp(parser->at, text, strlen(text)) == 0;
    parser->at += is_next ? strlen(text) : 0;
    return is_next;
}

static bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

/* --- Symbols --- */

static void add_range_start(struct parser *parser, unsigned long code)
{
    struct nfa *nfa = parser->nfa;
    code = code >= 0xd800 && code < 0xe000 ? 0xe000 : code;
    size_t i = 0;
    while (i < nfa->n_ranges && nfa->range_starts[i] < code)
        i++;
    if (code < 128 || code > 0x10ffff || (i < nfa->n_ranges && nfa->range_starts[i] == code))
        return;
    parser->has_failed |= nfa->n_ranges == AUTOMATON_MAX_RANGES;
    if (parser->has_failed)
        return;
    memmove(nfa->range_starts + i + 1, nfa->range_starts + i, (nfa->n_ranges++ - i) * sizeof(uint32_t));
    nfa->range_starts[i] = code;
}

/* Passes a character or an escape, and returns its code if that can be above ASCII's. */
static unsigned long take_character(struct parser *parser)
{
    bool is_escape = skip(parser, "\\");
    const char *at = parser->at;
    if (*at == '\0') {
        parser->has_failed = true;
        return 0;
    }
    parser->at += utf8_char_bytes(*at);
    if (is_escape && is_among(*at, "upP") && at[1] == '{') {
        /* PCRE2 reads \u{ as two characters unless a code and a brace follow. */
        size_t n_code_bytes = strspn(at + 2, HEX_DIGITS);
        parser->has_failed |= *at == 'u' && (n_code_bytes == 0 || at[2 + n_code_bytes] != '}');
        parser->at = strchrnul(at, '}');
        skip(parser, "}");
        return *at == 'u' ? strtoul(at + 2, NULL, 16) : 0;
    }
    size_t n_digits = !is_escape ? 0 : *at == 'u' ? 4 : *at == 'x' ? 2 : 0;
    if (n_digits > 0 && strspn(at + 1, HEX_DIGITS) >= n_digits) {
        char digits[5] = "";
        parser->at += n_digits;
        return strtoul(memcpy(digits, at + 1, n_digits), NULL, 16);
    }
    if (is_escape && is_among(*at, "cpP") && isalpha((unsigned char)at[1]))
        parser->at++;
    else if (is_escape && isalnum((unsigned char)*at))
        parser->has_failed |= !strchr("bdDfnrsStvwW", *at);
    return utf8_decode(at);
}

static void find_ranges(struct parser *parser, const char *text)
{
    /* Where the spaces and line breaks of \s begin and end. */
    static const uint16_t spaces[] = {
        0x85,   0x86,   0xa0,   0xa1,   0x1680, 0x1681, 0x180e, 0x180f, 0x2000,
        0x200b, 0x2028, 0x202a, 0x202f, 0x2030, 0x205f, 0x2060, 0x3000, 0x3001
    };
    for (size_t i = 0; i < COUNT_OF(spaces) && strcasestr(text, "\\s"); i++)
        add_range_start(parser, spaces[i]);
    for (parser->at = text; *parser->at != '\0';) {
        bool had_failed = parser->has_failed;
        unsigned long code = take_character(parser);
        parser->has_failed = had_failed; /* \A and \1 are no characters, but the parser knows them */
        add_range_start(parser, code);
        add_range_start(parser, code + 1);
    }
}

/* A range is judged by its first character. Unicode's properties and cases do not keep to the ranges. */
static void fill_set(struct parser *parser, struct nfa_set *set)
{
    const struct nfa *nfa = parser->nfa;
    bool is_wide = false;
    for (size_t i = 0; i < set->atom.n_bytes; i++)
        is_wide |= (unsigned char)set->atom.text[i] >= 128;
    set->is_exact = !slice_contains(set->atom, "\\p") && !slice_contains(set->atom, "\\P") &&
                    !(set->is_caseless && is_wide);
    struct pattern *pattern = NULL;
    struct error ignored;
    *parser->n_steps_left -= STEPS_PER_SET;
    parser->has_failed |= pattern_new(&pattern, set->atom, set->is_caseless, &ignored) < 0;
    for (size_t symbol = 0; pattern && symbol < 128 + nfa->n_ranges; symbol++) {
        utf8proc_uint8_t bytes[4];
        uint32_t code = symbol < 128 ? symbol : nfa->range_starts[symbol - 128];
        struct slice character = { (const char *)bytes, utf8proc_encode_char((int32_t)code, bytes) };
        set->has[symbol] =
            symbol > 0 && ((symbol >= 128 && !set->is_exact) ||
                           pattern_search(pattern, character, &(int64_t){ STEPS_PER_SET }) == 1);
    }
    pattern_free(pattern);
}

static int find_set(struct parser *parser, struct slice atom)
{
    struct nfa *nfa = parser->nfa;
    size_t i = 0;
    while (i < nfa->n_sets &&
           !(slice_equals(nfa->sets[i].atom, atom) && nfa->sets[i].is_caseless == parser->is_caseless))
        i++;
    parser->has_failed |= i == NFA_MAX_SETS;
    if (parser->has_failed)
        return 0;
    if (i == nfa->n_sets) {
        nfa->sets[nfa->n_sets++] = (struct nfa_set){ .atom = atom, .is_caseless = parser->is_caseless };
        fill_set(parser, &nfa->sets[i]);
    }
    parser->is_exact &= nfa->sets[i].is_exact;
    return (int)i;
}

/* --- States --- */

static bool has_room(struct parser *parser, size_t n_added, size_t n_moved)
{
    *parser->n_steps_left -= (int64_t)(1 + n_moved / MOVED_STATES_PER_STEP);
    parser->has_failed |= parser->nfa->n_states + n_added > NFA_MAX_STATES || *parser->n_steps_left < 0;
    return !parser->has_failed;
}

static void insert(struct parser *parser, size_t index, int kind, int operand)
{
    struct nfa *nfa = parser->nfa;
    if (!has_room(parser, 1, nfa->n_states - index))
        return;
    memmove(nfa->states + index + 1, nfa->states + index, (nfa->n_states++ - index) * sizeof *nfa->states);
    nfa->states[index] = (struct nfa_state){ kind, operand };
}

static void append(struct parser *parser, int kind, int operand)
{
    insert(parser, parser->nfa->n_states, kind, operand);
}

/* Of the states from `first` on. An optional copy has a fork before it, which leads past all copies. */
static void repeat(struct parser *parser, size_t first, size_t min, size_t max)
{
    struct nfa *nfa = parser->nfa;
    if (min > parser->max_repeat || (max != UNBOUNDED && max > parser->max_repeat)) {
        min = min_size(min, parser->max_repeat);
        max = UNBOUNDED;
        parser->is_exact = false;
    }
    size_t n_states = nfa->n_states - first, n_copies = max == UNBOUNDED ? max_size(min, 1) : max;
    size_t end = first + n_copies * n_states + (n_copies - min) + (max == UNBOUNDED);
    if (min > n_copies || !has_room(parser, end - min_size(end, nfa->n_states), end - first))
        return;
    for (size_t i = n_copies; i-- > 0;) {
        size_t to = first + i * n_states + (i >= min ? i - min + 1 : 0);
        memmove(nfa->states + to, nfa->states + first, n_states * sizeof *nfa->states);
        if (i >= min)
            nfa->states[to - 1] = (struct nfa_state){ NFA_FORK, (int)(end - to + 1) };
    }
    if (max == UNBOUNDED)
        nfa->states[end - 1] = (struct nfa_state){ NFA_FORK, -(int)n_states };
    nfa->n_states = end;
}

static void append_any_text(struct parser *parser)
{
    size_t first = parser->nfa->n_states;
    append(parser, NFA_SYMBOL, find_set(parser, slice_of(ANY_CHARACTER)));
    repeat(parser, first, 0, UNBOUNDED);
}

/* --- Syntax --- */

static void parse_alternatives(struct parser *parser);

/* After the parenthesis. A lookahead or lookbehind is read without making states. */
static void parse_group(struct parser *parser)
{
    size_t first = parser->nfa->n_states;
    bool looks = skip(parser, "?=") || skip(parser, "?!") || skip(parser, "?<=") || skip(parser, "?<!");
    if (!looks && (skip(parser, "?<") || skip(parser, "?P<"))) {
        parser->at = strchrnul(parser->at, '>');
        skip(parser, ">");
    } else if (!looks && !skip(parser, "?:")) {
        parser->has_failed |= is_among(*parser->at, "?*");
    }
    parse_alternatives(parser);
    parser->has_failed |= !skip(parser, ")");
    parser->is_exact &= !looks;
    parser->nfa->n_states = looks ? first : parser->nfa->n_states;
}

static void skip_class(struct parser *parser)
{
    while (!parser->has_failed && !skip(parser, "]")) {
        const char *name_end = parser->at + strspn(parser->at, "[:^abcdefghijklmnopqrstuvwxyz");
        if (strncmp(parser->at, "[:", 2) == 0 && name_end - parser->at > 3 &&
            strncmp(name_end - 1, ":]", 2) == 0)
            parser->at = name_end + 1;
        else
            take_character(parser);
    }
}

static void parse_atom(struct parser *parser)
{
    const char *start = parser->at;
    if (skip(parser, "(")) {
        parse_group(parser);
    } else if (skip(parser, "^") || skip(parser, "\\A")) {
        append(parser, NFA_AT_START, 0);
    } else if (skip(parser, "$") || skip(parser, "\\z") || skip(parser, "\\Z")) {
        append(parser, NFA_AT_END, 0);
    } else if (skip(parser, "\\b") || skip(parser, "\\B")) {
        parser->is_exact = false;
    } else if (start[0] == '\\' && is_among(start[1], "123456789") && !isdigit((unsigned char)start[2])) {
        parser->at += 2;
        parser->is_exact = false;
        append_any_text(parser);
    } else {
        if (skip(parser, "["))
            skip_class(parser);
        else
            take_character(parser);
        append(parser, NFA_SYMBOL, find_set(parser, (struct slice){ start, parser->at - start }));
    }
}

/* A brace that starts no count stands for itself. */
static bool parse_count(struct parser *parser, size_t *min, size_t *max)
{
    char *end = (char *)parser->at;
    *min = *end == '+';
    *max = *end == '?' ? 1 : UNBOUNDED;
    if (*end == '{' && isdigit((unsigned char)end[1])) {
        *min = *max = strtoul(end + 1, &end, 10);
        if (*end == ',')
            *max = isdigit((unsigned char)*++end) ? strtoul(end, &end, 10) : UNBOUNDED;
        if (*end != '}')
            return false;
    } else if (!is_among(*end, "*+?")) {
        return false;
    }
    parser->at = end + 1;
    if (!skip(parser, "?") && skip(parser, "+"))
        parser->is_exact = false; /* possessive */
    return true;
}

static void parse_sequence(struct parser *parser)
{
    while (!parser->has_failed && !strchr("|)", *parser->at)) {
        size_t first = parser->nfa->n_states, min, max;
        parse_atom(parser);
        if (parse_count(parser, &min, &max))
            repeat(parser, first, min, max);
    }
}

static void parse_alternatives(struct parser *parser)
{
    struct nfa *nfa = parser->nfa;
    size_t first = nfa->n_states;
    parse_sequence(parser);
    while (!parser->has_failed && skip(parser, "|")) {
        insert(parser, first, NFA_FORK, (int)(nfa->n_states - first + 2));
        size_t jump = nfa->n_states;
        append(parser, NFA_JUMP, 0);
        parse_sequence(parser);
        if (!parser->has_failed)
            nfa->states[jump].operand = (int)(nfa->n_states - jump);
    }
}

/* A match may start anywhere. A negated pattern that lets too much pass would rule out too much, and is left
 * out. */
static void add_part(struct parser *parser, const struct automaton_pattern *pattern)
{
    struct nfa *nfa = parser->nfa;
    size_t first = nfa->n_states;
    parser->at = pattern->text;
    parser->is_caseless = skip(parser, "(?i)");
    parser->is_exact = true;
    append_any_text(parser);
    parse_alternatives(parser);
    append(parser, NFA_MATCH, 0);
    parser->has_failed |= *parser->at != '\0';
    if (pattern->is_negated && !parser->is_exact)
        nfa->n_states = first;
    else
        nfa->parts[nfa->n_parts++] = (struct nfa_part){ first, nfa->n_states - 1, pattern->is_negated };
}

bool nfa_build(struct nfa *nfa, const struct automaton_pattern *patterns, size_t n_patterns,
               size_t max_repeat, int64_t *n_steps_left)
{
    struct parser parser = { .nfa = nfa, .max_repeat = max_repeat };
    parser.n_steps_left = n_steps_left;
    nfa->n_states = nfa->n_sets = nfa->n_ranges = nfa->n_parts = 0;
    add_range_start(&parser, 128);
    for (size_t i = 0; i < n_patterns; i++)
        find_ranges(&parser, patterns[i].text);
    for (size_t i = 0; i < n_patterns && !parser.has_failed; i++)
        add_part(&parser, &patterns[i]);
    return !parser.has_failed;
}
