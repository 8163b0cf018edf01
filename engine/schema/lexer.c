/* The states of the two lexers, and the ranges of numbers. */
#include "schema/lexer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

#define FIRST_WITH_19_DIGITS 1000000000000000000
#define MAX_EXPONENT 999

/* --- Numbers --- */

bool number_is_integer(const json_t *value, int64_t *out)
{
    double real = json_real_value(value);
    bool is_whole = json_is_real(value) && real == floor(real) && real >= -0x1p63 && real < 0x1p63;
    *out = is_whole ? (int64_t)real : json_integer_value(value);
    return is_whole || json_is_integer(value);
}

static void bound_integer(struct schema_node *node, const json_t *bound, bool is_upper, bool is_exclusive)
{
    double real = json_number_value(bound);
    int64_t end;
    if (!number_is_integer(bound, &end)) {
        bool is_beyond = fabs(real) >= 0x1p63;
        if (is_beyond && is_upper == (real > 0))
            return;
        end = is_beyond ? (is_upper ? INT64_MIN : INT64_MAX) : (int64_t)(is_upper ? floor(real) : ceil(real));
        is_exclusive = is_beyond;
    }
    if (is_exclusive && end == (is_upper ? INT64_MIN : INT64_MAX)) {
        node->integer.min = INT64_MAX;
        node->integer.max = INT64_MIN;
    } else if (is_upper && end - is_exclusive < node->integer.max) {
        node->integer.max = end - is_exclusive;
    } else if (!is_upper && end + is_exclusive > node->integer.min) {
        node->integer.min = end + is_exclusive;
    }
}

void number_narrow(struct schema_node *node, const json_t *bound, bool is_upper, bool is_exclusive)
{
    double end = json_number_value(bound);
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
