/* The states of the two lexers, and the ranges of numbers. */
#include "schema/lexer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/utf8.h"
#include "base/util.h"
#include "schema/automaton.h"

#define FIRST_WITH_19_DIGITS 1000000000000000000
#define MAX_EXPONENT 999
#define MAX_CODE 0x10ffff

/* --- Numbers --- */

static void bound_integer(struct schema_node *node, long double bound, bool is_upper, bool is_exclusive)
{
    long double end = is_upper ? (is_exclusive ? ceill(bound) - 1 : floorl(bound))
                               : (is_exclusive ? floorl(bound) + 1 : ceill(bound));
    if (is_upper ? end < -0x1p63L : end >= 0x1p63L) {
        node->integer.min = INT64_MAX;
        node->integer.max = INT64_MIN;
    } else if (is_upper && end < node->integer.max) {
        node->integer.max = (int64_t)end;
    } else if (!is_upper && end > node->integer.min) {
        node->integer.min = (int64_t)end;
    }
}

void number_narrow(struct schema_node *node, long double bound, bool is_upper, bool is_exclusive)
{
    double end = (double)bound;
    if (node->kind == NODE_INTEGER)
        bound_integer(node, bound, is_upper, is_exclusive);
    else if (is_upper)
        node->decimal.max = fmin(node->decimal.max, is_exclusive ? nextafter(end, -INFINITY) : end);
    else
        node->decimal.min = fmax(node->decimal.min, is_exclusive ? nextafter(end, INFINITY) : end);
}

static bool add_digit(struct number_lexer *number, int digit)
{
    number->is_whole = true;
    if (number->part >= NUMBER_EXPONENT_SIGN) {
        number->part = NUMBER_EXPONENT;
        number->exponent = (int16_t)(number->exponent * 10 + digit);
        return number->exponent <= MAX_EXPONENT;
    }
    if (number->part == NUMBER_START)
        number->part = NUMBER_WHOLE;
    if (number->digits < FIRST_WITH_19_DIGITS) {
        number->digits = number->digits * 10 + digit;
        number->scale = (int8_t)(number->scale - (number->part == NUMBER_FRACTION));
    } else {
        number->is_inexact |= digit != 0;
        number->scale = (int8_t)(number->scale + (number->part == NUMBER_WHOLE));
    }
    return true;
}

bool number_lexer_add(struct number_lexer *number, char byte)
{
    bool is_sign = byte == '-' || byte == '+';
    if (++number->n_bytes > NUMBER_MAX_BYTES)
        return false;
    if (byte >= '0' && byte <= '9')
        return add_digit(number, byte - '0');
    if (is_sign && number->part == NUMBER_START) {
        number->is_negative = byte == '-';
        number->part = NUMBER_WHOLE;
    } else if (is_sign && number->part == NUMBER_EXPONENT_SIGN) {
        number->is_exponent_negative = byte == '-';
        number->part = NUMBER_EXPONENT;
    } else if (byte == '.' && number->part < NUMBER_FRACTION) {
        number->part = NUMBER_FRACTION;
    } else if ((byte == 'e' || byte == 'E') && number->is_whole && number->part < NUMBER_EXPONENT_SIGN) {
        number->part = NUMBER_EXPONENT_SIGN;
        number->is_whole = false;
    } else {
        return false;
    }
    return true;
}

static int power_of(const struct number_lexer *number)
{
    return number->scale + (number->is_exponent_negative ? -number->exponent : number->exponent);
}

bool number_lexer_to_integer(const struct number_lexer *number, int64_t *out)
{
    uint64_t digits = number->digits;
    int power = digits > 0 ? power_of(number) : 0;
    for (; power < 0 && digits % 10 == 0; power++)
        digits /= 10;
    for (; power > 0 && digits < FIRST_WITH_19_DIGITS; power--)
        digits *= 10;
    *out = (int64_t)(number->is_negative ? -digits : digits);
    return number->is_whole && !number->is_inexact && power == 0 &&
           digits <= (uint64_t)INT64_MAX + number->is_negative;
}

bool number_lexer_fits(const struct number_lexer *number, const struct schema_node *node)
{
    int64_t integer;
    bool is_integer = number_lexer_to_integer(number, &integer);
    if (node->kind == NODE_INTEGER)
        return is_integer && integer >= node->integer.min && integer <= node->integer.max;
    if (!number->is_whole || (is_integer && number->part == NUMBER_WHOLE))
        return false;
    char text[NUMBER_MAX_BYTES];
    snprintf(text, sizeof text, "%s%" PRIu64 "%de%d", number->is_negative ? "-" : "", number->digits,
             number->is_inexact, power_of(number) - 1);
    double real = strtod(text, NULL);
    return real >= node->decimal.min && real <= node->decimal.max && (real != 0 || number->digits == 0);
}

/* --- Strings --- */

static bool move(struct string_lexer *string, enum string_state state, uint8_t n_more, uint16_t code)
{
    string->state = state;
    string->n_more = n_more;
    string->code = code;
    return true;
}

static bool begin_character(struct string_lexer *string, uint8_t byte)
{
    string->n_characters++;
    if (byte == '\\')
        return move(string, STRING_ESCAPE, 0, 0);
    if (byte < 0x80)
        return byte >= ' ' && byte != '"';
    return byte >= 0xc2 && byte <= 0xf4 && move(string, STRING_UTF8, utf8_char_bytes((char)byte) - 1, byte);
}

static bool continue_utf8(struct string_lexer *string, uint8_t byte)
{
    return utf8_continues(string->code, byte) &&
           move(string, string->n_more > 1 ? STRING_UTF8 : STRING_BETWEEN, string->n_more - 1, 0);
}

static bool continue_hex(struct string_lexer *string, char byte)
{
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *digit = byte ? strchr(digits, byte) : NULL;
    if (!digit)
        return false;
    unsigned code = string->code << 4 | (digit - digits < 16 ? digit - digits : digit - digits - 6);
    if (string->n_more == 4 && string->is_low_half && code != 0xd)
        return false;
    if (string->n_more == 3 && string->is_low_half != (code >= 0xdc && code <= 0xdf))
        return false;
    if (string->n_more > 1)
        return move(string, STRING_HEX, string->n_more - 1, code);
    string->is_low_half = code >= 0xd800 && code <= 0xdbff;
    return code != 0 && move(string, string->is_low_half ? STRING_PAIR_SLASH : STRING_BETWEEN, 0, 0);
}

bool string_lexer_add(struct string_lexer *string, char byte, bool has_one_spelling)
{
    switch (string->state) {
    case STRING_BETWEEN:
        return begin_character(string, (uint8_t)byte);
    case STRING_UTF8:
        return continue_utf8(string, (uint8_t)byte);
    case STRING_ESCAPE:
        if (byte == 'u' || byte == '/')
            return !has_one_spelling && move(string, byte == 'u' ? STRING_HEX : STRING_BETWEEN, 4, 0);
        return byte && strchr("\"\\bfnrt", byte) && move(string, STRING_BETWEEN, 0, 0);
    case STRING_HEX:
        return continue_hex(string, byte);
    case STRING_PAIR_SLASH:
        return byte == '\\' && move(string, STRING_PAIR_U, 0, 0);
    default:
        return byte == 'u' && move(string, STRING_HEX, 4, 0);
    }
}

/* --- Strings under a pattern --- */

struct code_range {
    uint32_t first, last;
};

/* The characters that a byte of UTF-8 has left possible. */
static struct code_range follow_utf8(struct string_lexer *string, bool is_lead, uint8_t byte)
{
    static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
    unsigned n_bits = 6 * string->n_more;
    string->partial = is_lead ? byte & 0x3fu >> string->n_more : string->partial << 6 | (byte & 0x3f);
    uint32_t first = string->partial << n_bits;
    return (struct code_range){ max_size(first, is_lead ? least[string->n_more] : 0),
                                first + (1u << n_bits) - 1 };
}

/* The same for a byte of an escape. A pair of surrogates is judged by its first half until it is whole. */
static struct code_range follow_escape(struct string_lexer *string, const struct string_lexer *before,
                                       char byte)
{
    if (before->state == STRING_ESCAPE) {
        uint32_t code =
            byte == 'u' ? 0 : json_text_take_character(&(struct slice){ (char[]){ '\\', byte }, 2 });
        return (struct code_range){ code, byte == 'u' ? MAX_CODE : code };
    }
    uint32_t unit = before->code << 4 | strtoul((char[]){ byte, '\0' }, NULL, 16);
    if (string->state == STRING_PAIR_SLASH)
        string->partial = 0x10000 + ((unit & 0x3ff) << 10);
    if (string->is_low_half)
        return (struct code_range){ string->partial, string->partial + 0x3ff };
    unsigned n_bits = 4 * string->n_more;
    uint32_t first = before->is_low_half ? string->partial + (unit & 0x3ff) : unit << n_bits;
    bool may_be_pair = first >= 0xd000 && first < 0xdc00 && n_bits > 0;
    return (struct code_range){ first, may_be_pair ? MAX_CODE : first + (1u << n_bits) - 1 };
}

/* A backslash has to lead to a character that is ever escaped, or a model could be led to spell digits so. */
static bool can_escape(const struct automaton *automaton, uint16_t state, uint32_t min, uint32_t max)
{
    static const struct code_range escaped[] = {
        { 1, ' ' - 1 }, { '"', '"' }, { '/', '/' }, { '\\', '\\' }, { 128, MAX_CODE }
    };
    for (size_t i = 0; i < COUNT_OF(escaped); i++)
        if (automaton_can_go_on(automaton, state, escaped[i].first, escaped[i].last, min, max))
            return true;
    return false;
}

bool string_lexer_follow(struct string_lexer *string, char byte, const struct schema *schema,
                         const struct schema_node *node)
{
    const struct automaton *automaton = schema_automaton(schema, node);
    struct string_lexer before = *string;
    bool is_full = before.state == STRING_BETWEEN && before.n_characters >= node->count.max;
    if (is_full || !string_lexer_add(string, byte, node->kind == NODE_KEY))
        return false;
    if (!automaton)
        return true;
    uint32_t min = node->count.min - min_size(node->count.min, string->n_characters);
    uint32_t max = node->count.max - string->n_characters;
    if (string->state == STRING_ESCAPE)
        return can_escape(automaton, string->position, min, max);
    struct code_range range = { (uint8_t)byte, (uint8_t)byte };
    if ((uint8_t)byte >= 128)
        range = follow_utf8(string, before.state == STRING_BETWEEN, (uint8_t)byte);
    else if (before.state != STRING_BETWEEN)
        range = follow_escape(string, &before, byte);
    if (string->state != STRING_BETWEEN)
        return automaton_can_go_on(automaton, string->position, range.first, range.last, min, max);
    string->position = automaton_next(automaton, string->position, range.first);
    return automaton_can_end(automaton, string->position, min, max);
}

bool string_lexer_takes_ascii(const struct string_lexer *string, struct slice text,
                              const struct schema *schema, const struct schema_node *node)
{
    const struct automaton *automaton = schema_automaton(schema, node);
    size_t n_characters = string->n_characters + text.n_bytes;
    return n_characters <= node->count.max &&
           (!automaton || automaton_can_end(automaton, automaton_run(automaton, string->position, text),
                                            node->count.min - min_size(node->count.min, n_characters),
                                            node->count.max - n_characters));
}

bool string_lexer_may_end(const struct string_lexer *string, const struct schema *schema,
                          const struct schema_node *node)
{
    const struct automaton *automaton = schema_automaton(schema, node);
    return string->n_characters >= node->count.min &&
           (!automaton || automaton_can_end(automaton, string->position, 0, 0));
}
