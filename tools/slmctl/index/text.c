/* Small rules about characters and words. None of them drops a digit or a sign. */
#include "tools/slmctl/index/text.h"

#include <ctype.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "base/util.h"

#define SOFT_HYPHEN 0xAD
#define MIN_WRAPPED_BYTES 30 /* a shorter line has ended because its author ended it */
#define MAX_UNIT_LETTERS 3

static const char *const signal_words[] = {
    "danger",   "warning",    "caution",  "attention", "notice",  "note",          "important", "tip",
    "gefahr",   "warnung",    "vorsicht", "achtung",   "hinweis", "avertissement", "peligro",   "advertencia",
    "pericolo", "attenzione", "危险",     "危険",      "警告",    "注意",
};

/* Yields what stands for a character in clean text, or 0 for nothing. */
static int32_t clean_character(int32_t c)
{
    if (c == '\r' || c == '\v' || c == 0x85 || c == 0x2028 || c == 0x2029)
        return '\n';
    if (c == '\t' || c == '\n' || c == '\f' || (c >= ' ' && c < 0x7F))
        return c;
    if (c < 0xA0 || c == SOFT_HYPHEN || c == 0x200B || c == 0xFEFF)
        return 0;
    return utf8proc_category(c) == UTF8PROC_CATEGORY_ZS ? ' ' : c;
}

/* Of an escape sequence that colours a terminal's text, as saved help and logs have; else 0. */
static size_t colour_bytes(const char *text)
{
    if (text[0] != '\033' || text[1] != '[')
        return 0;
    size_t n_bytes = 2 + strspn(text + 2, "0123456789;");
    return text[n_bytes] == 'm' ? n_bytes + 1 : 0;
}

/* Of a picture or another file that is embedded as a data URL; else 0. */
static size_t data_url_bytes(const char *text)
{
    if (text[0] != 'd' || strncmp(text, "data:", 5) != 0)
        return 0;
    size_t at = 5 + strspn(text + 5, TEXT_LETTERS TEXT_DIGITS "/+-.;=");
    if (at < 12 || strncmp(text + at - 7, ";base64,", 8) != 0)
        return 0;
    return at + 1 + strspn(text + at + 1, TEXT_LETTERS TEXT_DIGITS "+/=");
}

size_t text_clean(char *bytes, size_t n_bytes)
{
    utf8proc_uint8_t *text = (utf8proc_uint8_t *)bytes;
    size_t n_kept = 0;
    for (size_t at = 0; at < n_bytes;) {
        size_t n_skipped = colour_bytes(bytes + at) + data_url_bytes(bytes + at);
        if (n_skipped > 0) {
            at += n_skipped;
            continue;
        }
        /* A second conversion to Windows' line ends makes CR CR LF. */
        if (text[at] == '\r' && text[at + 1] == '\r' && text[at + 2] == '\n')
            at++;
        if (text[at] == '\r' && text[at + 1] == '\n')
            at++;
        utf8proc_int32_t c;
        utf8proc_ssize_t n = utf8proc_iterate(text + at, n_bytes - at, &c);
        at += n > 0 ? (size_t)n : 1;
        if (c == SOFT_HYPHEN && isdigit(text[at]))
            c = '-';
        if (n > 0 && (c = clean_character(c)) != 0)
            n_kept += (size_t)utf8proc_encode_char(c, text + n_kept);
    }
    text[n_kept] = '\0';
    return n_kept;
}

size_t text_count_leading(struct slice text, const char *set)
{
    size_t n = 0;
    while (n < text.n_bytes && strchr(set, text.text[n]))
        n++;
    return n;
}

size_t text_count_trailing(struct slice text, const char *set)
{
    size_t n = 0;
    while (n < text.n_bytes && strchr(set, text.text[text.n_bytes - 1 - n]))
        n++;
    return n;
}

bool text_has_digit(struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++)
        if (isdigit((unsigned char)text.text[i]))
            return true;
    return false;
}

bool text_starts_lower(struct slice text)
{
    return text.n_bytes > 0 && utf8proc_category(utf8_decode(text.text)) == UTF8PROC_CATEGORY_LL;
}

bool text_continues_word(struct slice line, struct slice next)
{
    if (text_count_trailing(line, "-") != 1 || next.n_bytes == 0)
        return false;
    line.n_bytes--;
    size_t n_word = text_count_trailing(line, TEXT_LETTERS TEXT_DIGITS);
    size_t n_letters = text_count_trailing(line, TEXT_LETTERS);
    if (n_word == 0 || (n_letters > 0 && n_letters < n_word)) /* "24V-" is a terminal */
        return false;
    return text_starts_lower(next) ||
           (line.n_bytes >= MIN_WRAPPED_BYTES && isalnum((unsigned char)next.text[0]));
}

/* A power of ten or of two, or a unit such as "mm". */
static bool takes_exponent(struct slice line)
{
    struct slice number = slice_from(line, line.n_bytes - text_count_trailing(line, TEXT_DIGITS ".,"));
    size_t n_letters = text_count_trailing(line, TEXT_LETTERS);
    return slice_is(number, "10") || slice_is(number, "2") ||
           (n_letters > 0 && n_letters <= MAX_UNIT_LETTERS);
}

void text_add_raised(struct buffer *line, struct slice raised)
{
    struct slice before = buffer_slice(line);
    size_t n_letters = text_count_leading(raised, TEXT_LETTERS);
    bool is_mark = raised.n_bytes > 0 && (text_has_digit(raised) || (n_letters == 1 && raised.n_bytes <= 2));
    bool is_exponent = takes_exponent(before) && !slice_contains(raised, ")");
    if (is_mark && before.n_bytes > 0)
        buffer_put(line, is_exponent || text_count_trailing(before, " ") ? "^" : " ^");
    buffer_add(line, raised);
}

void text_add_lowered(struct buffer *line, struct slice lowered)
{
    if (text_count_trailing(buffer_slice(line), TEXT_DIGITS) && lowered.n_bytes > 0)
        buffer_put(line, "_");
    buffer_add(line, lowered);
}

static bool has_word(struct slice text, const char *const *words, size_t n_words)
{
    for (size_t at = 0; at < text.n_bytes; at++) {
        if (at > 0 && isalpha((unsigned char)text.text[at - 1]))
            continue;
        for (size_t i = 0; i < n_words; i++) {
            size_t end = at + strlen(words[i]);
            if (end <= text.n_bytes && strncasecmp(text.text + at, words[i], end - at) == 0 &&
                (end == text.n_bytes || !isalpha((unsigned char)text.text[end])))
                return true;
        }
    }
    return false;
}

bool text_warns(struct slice text)
{
    static const char *const commands[] = { "not",    "never", "must",   "only",  "always",
                                            "before", "risk",  "hazard", "nicht", "nie" };
    return has_word(text, signal_words, COUNT_OF(signal_words)) ||
           has_word(text, commands, COUNT_OF(commands));
}

bool text_is_signal_word(struct slice text)
{
    text.n_bytes -= text_count_trailing(text, "!: ");
    for (size_t i = 0; i < COUNT_OF(signal_words); i++)
        if (text.n_bytes == strlen(signal_words[i]) &&
            strncasecmp(text.text, signal_words[i], text.n_bytes) == 0)
            return true;
    return false;
}
