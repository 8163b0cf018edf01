/* Python's rules for values: truth, comparison, items, slices, and how they are written. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "jinja/interpreter.h"

#define BYTES_PER_STEP 32
#define ESCAPE_BYTES 16

static bool is_container(struct jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_DICT;
}

bool value_is_number(struct jinja_value value)
{
    return value.kind == JINJA_BOOL || value.kind == JINJA_INTEGER || value.kind == JINJA_REAL;
}

bool value_is_true(struct jinja_value value)
{
    if (value_is_number(value))
        return value.kind == JINJA_REAL ? value.real != 0 : value.integer != 0;
    if (value.kind == JINJA_STRING)
        return value.string.n_bytes > 0;
    return is_container(value) ? value.n_items > 0 : value.kind > JINJA_NONE;
}

int64_t value_integer(struct jinja *j, struct jinja_value value)
{
    if (value.kind != JINJA_INTEGER && value.kind != JINJA_BOOL)
        jinja_fail(j, "expected a whole number");
    return value.integer;
}

double value_real(struct jinja *j, struct jinja_value value)
{
    return value.kind == JINJA_REAL ? value.real : (double)value_integer(j, value);
}

int value_compare(struct jinja *j, struct jinja_value a, struct jinja_value b)
{
    if (a.kind != JINJA_STRING || b.kind != JINJA_STRING)
        return (value_real(j, a) > value_real(j, b)) - (value_real(j, a) < value_real(j, b));
    size_t n_bytes = min_size(a.string.n_bytes, b.string.n_bytes);
    jinja_count_steps(j, n_bytes / BYTES_PER_STEP);
    int order = memcmp(a.string.text, b.string.text, n_bytes);
    return order != 0 ? order : (a.string.n_bytes > n_bytes) - (b.string.n_bytes > n_bytes);
}

bool value_equals(struct jinja *j, struct jinja_value a, struct jinja_value b)
{
    jinja_count_steps(j, 1);
    if ((value_is_number(a) && value_is_number(b)) || (a.kind == JINJA_STRING && b.kind == JINJA_STRING))
        return value_compare(j, a, b) == 0;
    if (a.kind != b.kind || !is_container(a))
        return a.kind == b.kind && a.kind <= JINJA_NONE;
    bool is_equal = a.n_items == b.n_items;
    jinja_descend(j);
    for (size_t i = 0; is_equal && i < a.n_items; i += a.kind == JINJA_DICT ? 2 : 1)
        is_equal = a.kind == JINJA_DICT ? value_equals(j, a.items[i + 1], value_item(j, b, a.items[i]))
                                        : value_equals(j, a.items[i], b.items[i]);
    j->depth--;
    return is_equal;
}

size_t text_find(struct jinja *j, struct slice text, struct slice part)
{
    const char *found = memmem(text.text, text.n_bytes, part.text, part.n_bytes);
    jinja_count_steps(j,
                      (found ? (size_t)(found - text.text) + part.n_bytes : text.n_bytes) / BYTES_PER_STEP);
    return found ? (size_t)(found - text.text) : SIZE_MAX;
}

/* The first item of a list, or key of a dict, that equals `wanted`; or NULL. */
static const struct jinja_value *find(struct jinja *j, struct jinja_value whole, struct jinja_value wanted)
{
    for (size_t i = 0; i < whole.n_items; i += whole.kind == JINJA_DICT ? 2 : 1)
        if (value_equals(j, whole.items[i], wanted))
            return &whole.items[i];
    return NULL;
}

bool value_contains(struct jinja *j, struct jinja_value whole, struct jinja_value part)
{
    if (whole.kind == JINJA_STRING && part.kind == JINJA_STRING)
        return text_find(j, whole.string, part.string) != SIZE_MAX;
    return find(j, whole.kind == JINJA_DICT ? whole : value_list(j, whole), part) != NULL;
}

size_t value_length(struct jinja *j, struct jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED)
        return 0;
    if (is_container(value))
        return value.kind == JINJA_DICT ? value.n_items / 2 : value.n_items;
    if (value.kind != JINJA_STRING)
        jinja_fail(j, "expected a list, a dict or a string");
    size_t length = 0;
    jinja_count_steps(j, value.string.n_bytes / 8);
    for (size_t at = 0; at < value.string.n_bytes; at += utf8_char_bytes(value.string.text[at]))
        length++;
    return length;
}

static struct slice skip_characters(struct slice text, int64_t n_characters)
{
    for (; n_characters > 0; n_characters--)
        text = slice_from(text, utf8_char_bytes(*text.text));
    return text;
}

static struct jinja_value substring(struct slice text, int64_t start, int64_t n_characters)
{
    text = skip_characters(text, start);
    text.n_bytes -= skip_characters(text, n_characters).n_bytes;
    return jinja_string(text);
}

struct jinja_value value_list(struct jinja *j, struct jinja_value value)
{
    if (value.kind == JINJA_LIST)
        return value;
    size_t length = value.kind == JINJA_NONE ? 0 : value_length(j, value);
    struct jinja_value list = jinja_container(j, JINJA_LIST, length);
    for (size_t i = 0; i < length; i++) {
        jinja_add(&list, value.kind == JINJA_DICT ? value.items[2 * i] : substring(value.string, 0, 1));
        if (value.kind == JINJA_STRING)
            value.string = skip_characters(value.string, 1);
    }
    return list;
}

struct jinja_value value_item(struct jinja *j, struct jinja_value whole, struct jinja_value key)
{
    if (whole.kind == JINJA_UNDEFINED)
        jinja_fail(j, "it asks for a part of what is undefined");
    if (whole.kind == JINJA_NAMESPACE)
        return scope_get(j, whole.scope, value_text(j, key));
    if (whole.kind == JINJA_DICT) {
        const struct jinja_value *found = find(j, whole, key);
        return found ? found[1] : UNDEFINED;
    }
    if (key.kind != JINJA_INTEGER || (whole.kind != JINJA_LIST && whole.kind != JINJA_STRING))
        return UNDEFINED;
    int64_t length = (int64_t)value_length(j, whole), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length)
        return UNDEFINED;
    return whole.kind == JINJA_LIST ? whole.items[index] : substring(whole.string, index, 1);
}

/* Within the places that a slice in this direction can start and stop at. */
static int64_t clamp_bound(struct jinja *j, struct jinja_value bound, int64_t length, bool is_backward,
                           bool defaults_high)
{
    int64_t lowest = is_backward ? -1 : 0, highest = length + lowest;
    if (bound.kind <= JINJA_NONE)
        return defaults_high ? highest : lowest;
    int64_t index = value_integer(j, bound);
    index += index < 0 ? length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

struct jinja_value value_slice(struct jinja *j, struct jinja_value whole, const struct jinja_value bounds[3])
{
    int64_t length = (int64_t)value_length(j, whole);
    int64_t step = bounds[2].kind <= JINJA_NONE ? 1 : value_integer(j, bounds[2]);
    if (step == 0 || step != (int32_t)step ||
        (whole.kind != JINJA_LIST && (whole.kind != JINJA_STRING || step != 1)))
        jinja_fail(j, "this kind of slice is not supported");
    int64_t start = clamp_bound(j, bounds[0], length, step < 0, step < 0);
    int64_t stop = clamp_bound(j, bounds[1], length, step<0, step> 0);
    if (whole.kind == JINJA_STRING)
        return substring(whole.string, start, stop - start);
    if (step == 1)
        return (struct jinja_value){ JINJA_LIST, .items = whole.items + start,
                                     .n_items = stop > start ? (size_t)(stop - start) : 0 };
    struct jinja_value list = jinja_container(j, JINJA_LIST, whole.n_items);
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step)
        jinja_add(&list, whole.items[i]);
    return list;
}

/* --- Writing --- */

void jinja_format_real(char text[JINJA_REAL_BYTES], double value)
{
    int n_decimals = -1;
    do
        snprintf(text, JINJA_REAL_BYTES, "%.*e", ++n_decimals, value);
    while (strtod(text, NULL) != value);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, JINJA_REAL_BYTES, "%.*f", n_decimals > exponent ? n_decimals - exponent : 1, value);
}

/* As JSON, in UTF-16. */
static void escape_character(char escape[ESCAPE_BYTES], uint32_t code)
{
    if (code < 0x10000)
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
    else
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10 & 0x3FF),
                 0xDC00 + (code & 0x3FF));
}

static void append_quoted(struct jinja *j, struct slice text, const struct notation *notation)
{
    bool is_json = notation->is_json;
    static const char special[] = "\\\n\r\t\b\f", letters[] = "\\nrtbf";
    const char *quote = is_json || (slice_contains(text, "'") && !slice_contains(text, "\"")) ? "\"" : "'";
    jinja_append(j, slice_of(quote));
    for (const char *byte = text.text; byte < text.text + text.n_bytes; byte++) {
        const char *found = memchr(special, *byte, is_json ? 6 : 4);
        char escape[ESCAPE_BYTES] = "";
        if (found || *byte == *quote)
            snprintf(escape, sizeof escape, "\\%c", found ? letters[found - special] : *byte);
        else if ((unsigned char)*byte < ' ')
            snprintf(escape, sizeof escape, is_json ? "\\u%04x" : "\\x%02x", (unsigned char)*byte);
        if (notation->is_ascii && (unsigned char)*byte >= 0x7F) {
            escape_character(escape, (uint32_t)utf8_decode(byte));
            byte += utf8_char_bytes(*byte) - 1;
        }
        jinja_append(j, *escape ? slice_of(escape) : (struct slice){ byte, 1 });
    }
    jinja_append(j, slice_of(quote));
}

static void append_scalar(struct jinja *j, struct jinja_value value, bool is_json)
{
    char digits[JINJA_REAL_BYTES];
    const char *text = digits;
    if (value.kind == JINJA_NONE)
        text = is_json ? "null" : "None";
    else if (value.kind == JINJA_BOOL)
        text = value.integer ? (is_json ? "true" : "True") : (is_json ? "false" : "False");
    else if (value.kind == JINJA_INTEGER)
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
    else if (value.kind == JINJA_REAL && isfinite(value.real))
        jinja_format_real(digits, value.real);
    else
        jinja_fail(j, "this value cannot be written");
    jinja_append_as(j, slice_of(text), !is_json); /* a marker may be numbered */
}

static void break_line(struct jinja *j, const struct notation *notation, int64_t level)
{
    if (notation->indent >= 0)
        jinja_append(j, slice_of("\n"));
    for (int64_t i = 0; i < level * notation->indent; i++)
        jinja_append(j, slice_of(" "));
}

void value_append(struct jinja *j, struct jinja_value value, const struct notation *notation, int64_t level)
{
    if (!is_container(value)) {
        if (value.kind == JINJA_STRING)
            append_quoted(j, value.string, notation);
        else
            append_scalar(j, value, notation->is_json);
        return;
    }
    jinja_descend(j);
    jinja_append(j, slice_of(value.kind == JINJA_DICT ? "{" : "["));
    for (size_t i = 0; i < value.n_items; i++) {
        bool follows_key = value.kind == JINJA_DICT && i % 2 == 1;
        if (i > 0)
            jinja_append(j, follows_key ? notation->colon : notation->comma);
        if (!follows_key)
            break_line(j, notation, level + 1);
        value_append(j, value.items[i], notation, level + 1);
    }
    if (value.n_items > 0)
        break_line(j, notation, level);
    jinja_append(j, slice_of(value.kind == JINJA_DICT ? "}" : "]"));
    j->depth--;
}

struct slice value_text(struct jinja *j, struct jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value.string;
    size_t start = j->low;
    if (value.kind != JINJA_UNDEFINED)
        value_append(j, value, &(struct notation){ false, slice_of(", "), slice_of(": "), -1, false }, 0);
    return jinja_since(j, start).string;
}
