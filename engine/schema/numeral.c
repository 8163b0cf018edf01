/* Ranges of numbers. With n more digits, the digits so far span an interval; the search tries ever more until
 * that interval meets the range. */
#include "schema/numeral.h"

#include <math.h>

#define MAX_INTEGER_DIGITS 19
#define MAX_DECIMAL_DIGITS 999999999999999.0
#define MAX_FRACTION 22 /* the last power of ten that is a double, so that one division rounds correctly */

static const double tens[] = { 1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                               1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23 };

bool numeral_is_integer(const json_t *value, int64_t *out)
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
    if (!numeral_is_integer(bound, &end)) {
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

void numeral_bound(struct schema_node *node, const json_t *bound, bool is_upper, bool is_exclusive)
{
    double end = json_number_value(bound);
    if (node->kind == NODE_INTEGER)
        bound_integer(node, bound, is_upper, is_exclusive);
    else if (is_upper)
        node->decimal.max = fmin(node->decimal.max, is_exclusive ? nextafter(end, -INFINITY) : end);
    else
        node->decimal.min = fmax(node->decimal.min, is_exclusive ? nextafter(end, INFINITY) : end);
}

bool numeral_add(struct numeral *numeral, char byte)
{
    if (byte == '-' && numeral->n_whole == 0 && !numeral->is_negative) {
        numeral->is_negative = true;
        return true;
    }
    if (byte == '.' && numeral->n_whole > 0 && !numeral->has_point) {
        numeral->has_point = true;
        return true;
    }
    bool follows_zero = numeral->n_whole > 0 && numeral->digits == 0 && !numeral->has_point;
    if (byte < '0' || byte > '9' || follows_zero || numeral->digits > (UINT64_MAX - 9) / 10)
        return false;
    numeral->digits = numeral->digits * 10 + (uint64_t)(byte - '0');
    numeral->n_fraction += numeral->has_point;
    numeral->n_whole += !numeral->has_point;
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

static int finish_integer(const struct numeral *numeral, int64_t min, int64_t max, char *out)
{
    if (numeral->has_point || min > max || (numeral->is_negative ? min >= 0 : max < 0))
        return -1;
    /* Of the magnitude. There is no minus zero. */
    uint64_t least = numeral->is_negative ? (max < 0 ? -(uint64_t)max : 1) : (min > 0 ? (uint64_t)min : 0);
    uint64_t most = numeral->is_negative ? -(uint64_t)min : (uint64_t)max;
    uint64_t low = numeral->digits, high = low;
    for (int n_more = 0; numeral->n_whole + n_more <= MAX_INTEGER_DIGITS && low <= most; n_more++) {
        if (numeral->n_whole + n_more > 0 && high >= least)
            return write_digits(low > least ? low : least, n_more, false, 0, out);
        if (numeral->n_whole > 0 && low == 0)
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

static int finish_decimal(const struct numeral *numeral, double min, double max, char *out)
{
    double least = numeral->is_negative ? -max : min, most = numeral->is_negative ? -min : max;
    bool is_empty = numeral->n_whole == 0;
    bool is_whole_done = numeral->has_point || (!is_empty && numeral->digits == 0);
    for (int n_more = 0; n_more <= MAX_FRACTION + 1; n_more++) {
        double first = (double)numeral->digits * tens[n_more], high = first + tens[n_more] - 1;
        for (int n_whole = is_empty; n_whole <= (is_whole_done ? 0 : n_more); n_whole++) {
            int n_fraction = numeral->n_fraction + n_more - n_whole;
            if (n_fraction == 0 || n_fraction > MAX_FRACTION)
                continue;
            /* No leading zero, and no minus zero. */
            double low = is_empty && n_whole > 1 ? tens[n_more - 1] : fmax(first, numeral->is_negative);
            double digits = least_digits(low, high, tens[n_fraction], least, most);
            if (digits >= 0)
                return write_digits((uint64_t)digits, n_whole, !numeral->has_point, n_more - n_whole, out);
        }
    }
    return -1;
}

static int finish(const struct numeral *numeral, const struct schema_node *node, char *out)
{
    return node->kind == NODE_INTEGER ? finish_integer(numeral, node->integer.min, node->integer.max, out)
                                      : finish_decimal(numeral, node->decimal.min, node->decimal.max, out);
}

int numeral_finish(const struct numeral *numeral, const struct schema_node *node, char *out)
{
    int n_bytes = finish(numeral, node, out);
    if (n_bytes >= 0 || numeral->n_whole > 0 || numeral->is_negative)
        return n_bytes;
    out[0] = '-';
    n_bytes = finish(&(struct numeral){ .is_negative = true }, node, out + 1);
    return n_bytes < 0 ? -1 : n_bytes + 1;
}
