/* Checking, walking and rewriting JSON in place. */
#include "engine/base/json_text.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"

#define MAX_DEPTH 2048
#define MAX_NAME_BYTES 1024 /* of a key with escapes that a path can find */

static const char escape_letters[] = "\"\\bfnrt/", escaped_bytes[] = "\"\\\b\f\n\r\t/";

static void add_raw(struct writer *writer, struct slice text)
{
    if (writer->n_bytes < writer->capacity && text.n_bytes > 0)
        memcpy(writer->text + writer->n_bytes, text.text,
               min_size(text.n_bytes, writer->capacity - writer->n_bytes));
    writer->n_bytes += text.n_bytes;
}

static void escape(struct writer *writer, struct slice text, void (*add)(struct writer *, struct slice))
{
    size_t start = 0;
    for (size_t i = 0; i < text.n_bytes; i++) {
        unsigned char c = (unsigned char)text.text[i];
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        const char *known = c ? strchr(escaped_bytes, c) : NULL;
        char code[8];
        if (known)
            snprintf(code, sizeof code, "\\%c", escape_letters[known - escaped_bytes]);
        else
            snprintf(code, sizeof code, "\\u%04x", c);
        add(writer, (struct slice){ text.text + start, i - start });
        add(writer, slice_of(code));
        start = i + 1;
    }
    add(writer, slice_from(text, start));
}

void writer_add(struct writer *writer, struct slice text)
{
    if (writer->is_in_string)
        escape(writer, text, add_raw);
    else
        add_raw(writer, text);
}

void writer_print(struct writer *writer, const char *fmt, ...)
{
    char text[128];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    writer_add(writer, slice_of(text));
}

void writer_quote(struct writer *writer, struct slice text)
{
    writer_add(writer, slice_of("\""));
    escape(writer, text, writer_add);
    writer_add(writer, slice_of("\""));
}

static bool is_one_of(char c, const char *set)
{
    while (*set && *set != c)
        set++;
    return *set;
}

/* Moves past the first byte, if it is one of the set. */
static bool take(struct slice *rest, const char *set)
{
    bool found = rest->n_bytes > 0 && is_one_of(rest->text[0], set);
    *rest = slice_from(*rest, found);
    return found;
}

static bool take_all(struct slice *rest, const char *set)
{
    bool found = false;
    while (take(rest, set))
        found = true;
    return found;
}

static void skip_blanks(struct slice *rest)
{
    take_all(rest, " \t\r\n");
}

/* A string, a word or number, or one sign of punctuation. The text is not empty, and starts with no blank. */
static struct slice take_token(struct slice *rest)
{
    const char *text = rest->text;
    size_t n = 1;
    if (text[0] == '"') {
        while (n < rest->n_bytes && text[n] != '"')
            n += 1 + (text[n] == '\\');
        n = min_size(n + 1, rest->n_bytes);
    } else if (!is_one_of(text[0], "{}[],:")) {
        while (n < rest->n_bytes && (isalnum((unsigned char)text[n]) || is_one_of(text[n], ".+-")))
            n++;
    }
    *rest = slice_from(*rest, n);
    return (struct slice){ text, n };
}

static bool is_number(struct slice word)
{
    static const char digits[] = "0123456789";
    take(&word, "-");
    if (!take(&word, "0") && !take_all(&word, digits))
        return false;
    if (take(&word, ".") && !take_all(&word, digits))
        return false;
    if (take(&word, "eE")) {
        take(&word, "+-");
        return take_all(&word, digits) && word.n_bytes == 0;
    }
    return word.n_bytes == 0;
}

/* As printf, Python and JavaScript spell them. */
static bool is_not_finite(struct slice word)
{
    take(&word, "+-");
    if (word.n_bytes == 3)
        return strncasecmp(word.text, "nan", 3) == 0 || strncasecmp(word.text, "inf", 3) == 0;
    return word.n_bytes == 8 && strncasecmp(word.text, "infinity", 8) == 0;
}

/* The value of a \uXXXX at the start of the text, or -1. */
static int32_t read_unit(struct slice text)
{
    if (text.n_bytes < 6 || text.text[0] != '\\' || text.text[1] != 'u')
        return -1;
    char digits[5] = "";
    memcpy(digits, text.text + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : -1;
}

/* The text starts with a backslash. Returns the code point, or -1. Half a surrogate pair is U+FFFD. */
static int32_t take_escape(struct slice *rest)
{
    int32_t code = read_unit(*rest);
    if (code < 0) {
        const char *letter =
            rest->n_bytes > 1 && rest->text[1] ? strchr(escape_letters, rest->text[1]) : NULL;
        *rest = slice_from(*rest, letter ? 2 : 0);
        return letter ? escaped_bytes[letter - escape_letters] : -1;
    }
    *rest = slice_from(*rest, 6);
    int32_t low = read_unit(*rest);
    if ((code & 0xfc00) != 0xd800 || (low & 0xfc00) != 0xdc00)
        return (code & 0xf800) == 0xd800 ? 0xfffd : code;
    *rest = slice_from(*rest, 6);
    return 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
}

int32_t json_text_take_character(struct slice *rest)
{
    if (rest->text[0] == '\\')
        return take_escape(rest);
    int32_t code = utf8_decode(rest->text);
    *rest = slice_from(*rest, utf8_char_bytes(rest->text[0]));
    return code;
}

static bool check_string(struct slice *rest)
{
    if (!take(rest, "\""))
        return false;
    while (rest->n_bytes > 0 && rest->text[0] != '"') {
        if (rest->text[0] != '\\')
            *rest = slice_from(*rest, 1);
        else if (take_escape(rest) < 0)
            return false;
    }
    return take(rest, "\"");
}

static bool check_word(struct slice *rest)
{
    struct slice after = *rest, word = take_token(&after);
    bool is_valid = is_number(word) || slice_is(word, "true") || slice_is(word, "false") ||
                    slice_is(word, "null") || is_not_finite(word);
    *rest = is_valid ? after : *rest;
    return is_valid;
}

static bool check_key(struct slice *rest)
{
    skip_blanks(rest);
    if (!check_string(rest))
        return false;
    skip_blanks(rest);
    return take(rest, ":");
}

/* Leaves *rest after the value, or at its fault. */
static bool check_value(struct slice *rest, int depth)
{
    skip_blanks(rest);
    if (rest->n_bytes == 0 || depth > MAX_DEPTH)
        return false;
    bool is_object = take(rest, "{");
    if (!is_object && !take(rest, "["))
        return rest->text[0] == '"' ? check_string(rest) : check_word(rest);
    skip_blanks(rest);
    if (take(rest, is_object ? "}" : "]"))
        return true;
    do {
        if ((is_object && !check_key(rest)) || !check_value(rest, depth + 1))
            return false;
        skip_blanks(rest);
    } while (take(rest, ","));
    return take(rest, is_object ? "}" : "]");
}

int json_text_check(struct slice text, struct error *err)
{
    struct slice rest = text;
    if (check_value(&rest, 0) && rest.n_bytes == 0)
        return 0;
    return error_set(err, ERR_INVALID, "invalid JSON at offset %zu%s", text.n_bytes - rest.n_bytes,
                     rest.n_bytes == 0 ? ": it ends too early" : "");
}

static struct slice take_value(struct slice *rest)
{
    const char *start = rest->text;
    int depth = 0;
    do {
        skip_blanks(rest);
        char first = take_token(rest).text[0];
        depth += (first == '{' || first == '[') - (first == '}' || first == ']');
    } while (depth > 0);
    return (struct slice){ start, (size_t)(rest->text - start) };
}

bool json_text_next(struct json_cursor *cursor)
{
    struct slice *rest = &cursor->rest;
    skip_blanks(rest);
    take(rest, "{[,");
    skip_blanks(rest);
    if (is_one_of(rest->text[0], "}]"))
        return false;
    if (rest->text[rest->n_bytes - 1] == '}') {
        cursor->key = take_token(rest);
        take_all(rest, " \t\r\n:");
    }
    cursor->value = take_value(rest);
    return true;
}

/* Adds the characters of a string, without the NULs at either end. False if there are others. */
static bool decode(struct writer *writer, struct slice string, bool escapes)
{
    struct slice rest = { string.text + 1, string.n_bytes - 2 };
    bool has_text = false, is_clean = true;
    for (size_t n_nuls = 0; rest.n_bytes > 0;) {
        utf8proc_uint8_t bytes[4];
        struct slice part = { rest.text, slice_find(rest, "\\") };
        rest = slice_from(rest, part.n_bytes);
        if (part.n_bytes == 0)
            part = (struct slice){ (char *)bytes, (size_t)utf8proc_encode_char(take_escape(&rest), bytes) };
        if (part.n_bytes == 1 && !part.text[0]) {
            n_nuls += has_text;
            continue;
        }
        is_clean &= n_nuls == 0;
        for (; n_nuls > 0; n_nuls--)
            writer_add(writer, slice_of("\\u0000"));
        has_text = true;
        if (escapes)
            escape(writer, part, writer_add);
        else
            writer_add(writer, part);
    }
    return is_clean;
}

/* How much of the path's start is a step to that name, or 0. */
static size_t step_bytes(struct slice path, struct slice name)
{
    size_t n = name.n_bytes;
    if (n <= path.n_bytes && memcmp(path.text, name.text, n) == 0 &&
        (n == path.n_bytes || is_one_of(path.text[n], ".[")))
        return n;
    struct slice rest = path;
    if (!take(&rest, "["))
        return 0;
    bool is_quoted = take(&rest, "'\"");
    if (n > rest.n_bytes || memcmp(rest.text, name.text, n) != 0)
        return 0;
    rest = slice_from(rest, n);
    return (!is_quoted || take(&rest, "'\"")) && take(&rest, "]") ? path.n_bytes - rest.n_bytes : 0;
}

static size_t key_step_bytes(struct slice path, struct slice key)
{
    if (!key.text || key.text[0] != '"')
        return 0;
    if (!memchr(key.text, '\\', key.n_bytes))
        return step_bytes(path, (struct slice){ key.text + 1, key.n_bytes - 2 });
    char name[MAX_NAME_BYTES];
    struct writer writer = { .text = name, .capacity = sizeof name };
    decode(&writer, key, false);
    return writer.n_bytes <= sizeof name ? step_bytes(path, (struct slice){ name, writer.n_bytes }) : 0;
}

/* Whether the path starts with a step to a number, which is then taken. */
static bool take_index(struct slice *path, size_t *index)
{
    struct slice digits = slice_from(*path, path->text[0] == '['), rest = digits;
    take_all(&rest, "0123456789");
    digits.n_bytes -= rest.n_bytes;
    size_t n_bytes = digits.n_bytes > 0 && digits.n_bytes < 10 ? step_bytes(*path, digits) : 0;
    *index = 0;
    for (size_t i = 0; n_bytes > 0 && i < digits.n_bytes; i++)
        *index = 10 * *index + (size_t)(digits.text[i] - '0');
    *path = slice_from(*path, n_bytes);
    return n_bytes > 0;
}

static struct slice take_step(struct slice container, struct slice *path)
{
    struct json_cursor cursor = { .rest = container };
    struct slice found = { 0 };
    size_t index, n_longest = 0;
    if (container.text[0] == '[' && take_index(path, &index)) {
        while (json_text_next(&cursor)) {
            if (index-- == 0)
                return cursor.value;
        }
        return found;
    }
    while (json_text_next(&cursor)) {
        bool is_named = !cursor.key.text && cursor.value.text[0] == '{';
        size_t n =
            key_step_bytes(*path, is_named ? json_text_find(cursor.value, slice_of("name")) : cursor.key);
        if (n > 0 && n >= n_longest) {
            n_longest = n;
            found = cursor.value;
        }
    }
    *path = slice_from(*path, n_longest);
    return found;
}

struct slice json_text_find(struct slice value, struct slice path)
{
    for (take(&path, "."); value.text && path.n_bytes > 0; take(&path, "."))
        value = json_text_is_container(value) ? take_step(value, &path) : (struct slice){ 0 };
    return value;
}

static void rewrite(struct writer *writer, struct slice rest, bool keeps_layout)
{
    while (rest.n_bytes > 0) {
        const char *blanks = rest.text;
        skip_blanks(&rest);
        writer_add(writer, (struct slice){ blanks, keeps_layout ? (size_t)(rest.text - blanks) : 0 });
        struct slice token = take_token(&rest);
        if (token.text[0] == '"') {
            writer_add(writer, slice_of("\""));
            decode(writer, token, true);
            token = slice_of("\"");
        }
        writer_add(writer, !keeps_layout && is_not_finite(token) ? slice_of("null") : token);
        if (!keeps_layout && is_one_of(token.text[0], ",:"))
            writer_add(writer, slice_of(" "));
    }
}

void json_text_write(struct writer *writer, struct slice value)
{
    rewrite(writer, value, false);
}

void json_text_unescape(struct writer *writer, struct slice value)
{
    rewrite(writer, value, true);
}

bool json_text_write_plain(struct writer *writer, struct slice value)
{
    if (value.text[0] == '"')
        return decode(writer, value, false);
    rewrite(writer, value, !json_text_is_container(value));
    return true;
}

static bool is_too_wide(struct slice token)
{
    char text[32] = "";
    struct slice rest = token;
    take(&rest, "-");
    if (!take_all(&rest, "0123456789") || rest.n_bytes > 0)
        return false;
    errno = 0;
    long long number = strtoll(memcpy(text, token.text, min_size(token.n_bytes, sizeof text - 1)), NULL, 10);
    return errno == ERANGE && number != 0;
}

void json_text_widen_bounds(struct writer *writer, struct slice text)
{
    bool is_bound = false;
    while (text.n_bytes > 0) {
        struct slice token = { text.text, 1 };
        if (!take(&text, " \t\r\n"))
            token = take_token(&text);
        writer_add(writer, token);
        if (token.text[0] == '"')
            is_bound = slice_contains(token, "\"max") || slice_contains(token, "imum\"") ||
                       slice_is(token, "\"default\"") || slice_is(token, "\"seed\"");
        else if (is_bound && is_too_wide(token))
            writer_add(writer, slice_of(".0"));
    }
}
