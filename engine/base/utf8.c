/* Checking and walking UTF-8, over utf8proc's decoder and character classes. */
#include "base/utf8.h"

#include <utf8proc.h>

size_t utf8_valid_bytes(const char *text, size_t n_bytes)
{
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < n_bytes) {
        int32_t code;
        utf8proc_ssize_t length =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(n_bytes - at), &code);
        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}

int32_t utf8_decode(const char *text)
{
    int32_t code = (unsigned char)*text;
    if (code >= 0x80)
        utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)utf8_char_bytes(*text), &code);
    return code;
}

static bool is_white_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

static bool is_blank(int32_t code)
{
    return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

static struct slice skip_while(struct slice slice, bool (*matches)(int32_t code))
{
    while (slice.n_bytes > 0 && matches(utf8_decode(slice.text)))
        slice = slice_from(slice, utf8_char_bytes(*slice.text));
    return slice;
}

struct slice utf8_skip_space(struct slice slice)
{
    return skip_while(slice, is_white_space);
}

static struct slice drop_while(struct slice slice, bool (*matches)(int32_t code))
{
    while (slice.n_bytes > 0) {
        size_t last = slice.n_bytes - 1;
        while ((slice.text[last] & 0xC0) == 0x80)
            last--;
        if (!matches(utf8_decode(slice.text + last)))
            break;
        slice.n_bytes = last;
    }
    return slice;
}

struct slice utf8_drop_space(struct slice slice)
{
    return drop_while(slice, is_white_space);
}

struct slice utf8_trim(struct slice slice)
{
    return drop_while(skip_while(slice, is_blank), is_blank);
}
