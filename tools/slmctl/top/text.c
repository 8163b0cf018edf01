/* Makes text safe to print, and fits it to a width. */
#include "text.h"

#include <string.h>

static size_t decode(struct text *text, const char *bytes)
{
    size_t n_chars = 0;
    text->width = 0;
    for (const char *end = bytes + strlen(bytes); bytes < end && n_chars < TEXT_MAX_CHARS;) {
        wchar_t c = L'?';
        size_t n_left = (size_t)(end - bytes), n_used = mbrtowc(&c, bytes, n_left, &(mbstate_t){ 0 });
        bytes += n_used <= n_left ? n_used : 1;
        c = n_used <= n_left && wcwidth(c) > 0 ? c : L'?';
        text->chars[n_chars++] = c;
        text->width += wcwidth(c);
    }
    text->chars[n_chars] = L'\0';
    return n_chars;
}

/* Names in a fleet tend to differ at one end or the other. */
void text_make(struct text *text, const char *bytes, int max_width)
{
    size_t n_chars = decode(text, bytes), n_head = 0, tail = n_chars;
    if (text->width <= max_width)
        return;
    text->width = max_width > 0;
    while (text->width + wcwidth(text->chars[n_head]) <= max_width / 2 + 1 && max_width > 0)
        text->width += wcwidth(text->chars[n_head++]);
    while (text->width + wcwidth(text->chars[tail - 1]) <= max_width)
        text->width += wcwidth(text->chars[--tail]);
    text->chars[n_head] = max_width > 0 ? L'~' : L'\0';
    wmemmove(text->chars + n_head + 1, text->chars + tail, n_chars - tail + 1);
}
