/* Each state that a lexer accepts can still be brought to a valid end. For a number in a range: with n more
 * digits, the digits so far span an interval; the search tries ever more until that interval meets the
 * range. */
#include "schema/lexer.h"

#include <math.h>
#include <string.h>

#include "base/utf8.h"

#define MAX_INTEGER_DIGITS 19
#define MAX_DECIMAL_DIGITS 999999999999999.0
#define MAX_FRACTION 22 /* the last power of ten that is a double, so that one division rounds correctly */

/* --- Numbers --- */

static const double tens[] = { 1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                               1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23 };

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

bool number_lexer_add(struct number_lexer *number, char byte)
{
    if (byte == '-' && number->n_whole == 0 && !number->is_negative) {
        number->is_negative = true;
        return true;
    }
    if (byte == '.' && number->n_whole > 0 && !number->has_point) {
        number->has_point = true;
        return true;
    }
    bool follows_zero = number->n_whole > 0 && number->digits == 0 && !number->has_point;
    if (byte < '0' || byte > '9' || follows_zero || number->digits > (UINT64_MAX - 9) / 10)
        return false;
    number->digits = number->digits * 10 + (uint64_t)(byte - '0');
    number->n_fraction += number->has_point;
    number->n_whole += !number->has_point;
    return true;
}

/* The last n_whole + n_fraction digits. */
static int write_digits(uint64_t digits, int n_whole, bool adds_point, int n_fraction, char *out)
{
    int n_bytes = n_whole + adds_point + n_fraction;
    for (int i = n_bytes - 1; i >= 0; i--) {
        if (adds_point && i == n_whole) {
            out[i] = '.';
        } else {
            out[i] = (char)('0' + digits % 10);
            digits /= 10;
        }
    }
    return n_bytes;
}

static int finish_integer(const struct number_lexer *number, int64_t min, int64_t max, char *out)
{
    if (number->has_point || min > max || (number->is_negative ? min >= 0 : max < 0))
        return -1;
    /* Of the magnitude. There is no minus zero. */
    uint64_t least = number->is_negative ? (max < 0 ? -(uint64_t)max : 1) : (min > 0 ? (uint64_t)min : 0);
    uint64_t most = number->is_negative ? -(uint64_t)min : (uint64_t)max;
    uint64_t low = number->digits, high = low;
    for (int n_more = 0; number->n_whole + n_more <= MAX_INTEGER_DIGITS && low <= most; n_more++) {
        if (number->n_whole + n_more > 0 && high >= least)
            return write_digits(low > least ? low : least, n_more, false, 0, out);
        if (number->n_whole > 0 && low == 0)
            break;
        low *= 10;
        high = high * 10 + 9;
    }
    return -1;
}

/* The least digits from low to high that, over `scale`, are from `least` to `most`; or -1. */
static double least_digits(double low, double high, double scale, double least, double most)
{
    /* The product is off by less than one. */
    double digits = fmax(low, ceil(least * scale) - 1);
    high = fmin(high, MAX_DECIMAL_DIGITS);
    while (digits <= high && digits / scale < least)
        digits++;
    return digits <= high && digits / scale <= most ? digits : -1;
}

static int finish_decimal(const struct number_lexer *number, double min, double max, char *out)
{
    double least = number->is_negative ? -max : min, most = number->is_negative ? -min : max;
    bool is_empty = number->n_whole == 0;
    bool is_whole_done = number->has_point || (!is_empty && number->digits == 0);
    for (int n_more = 0; n_more <= MAX_FRACTION + 1; n_more++) {
        double first = (double)number->digits * tens[n_more], high = first + tens[n_more] - 1;
        for (int n_whole = is_empty; n_whole <= (is_whole_done ? 0 : n_more); n_whole++) {
            int n_fraction = number->n_fraction + n_more - n_whole;
            if (n_fraction == 0 || n_fraction > MAX_FRACTION)
                continue;
            /* No leading zero, and no minus zero. */
            double low = is_empty && n_whole > 1 ? tens[n_more - 1] : fmax(first, number->is_negative);
            double digits = least_digits(low, high, tens[n_fraction], least, most);
            if (digits >= 0)
                return write_digits((uint64_t)digits, n_whole, !number->has_point, n_more - n_whole, out);
        }
    }
    return -1;
}

static int finish(const struct number_lexer *number, const struct schema_node *node, char *out)
{
    return node->kind == NODE_INTEGER ? finish_integer(number, node->integer.min, node->integer.max, out)
                                      : finish_decimal(number, node->decimal.min, node->decimal.max, out);
}

int number_lexer_finish(const struct number_lexer *number, const struct schema_node *node, char *out)
{
    int n_bytes = finish(number, node, out);
    if (n_bytes >= 0 || number->n_whole > 0 || number->is_negative)
        return n_bytes;
    out[0] = '-';
    n_bytes = finish(&(struct number_lexer){ .is_negative = true }, node, out + 1);
    return n_bytes < 0 ? -1 : n_bytes + 1;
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

char string_lexer_next_byte(const struct string_lexer *string)
{
    const char *byte = "n01cd\\u\x80\xa0";
    for (struct string_lexer trial = *string; byte[1] && !string_lexer_add(&trial, *byte, false);
         trial = *string)
        byte++;
    return *byte;
}
