/* From the encodings that text files are saved in to UTF-8. */
#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "tools/slmctl/index/manual.h"

#define MAX_GROWTH 4     /* bytes of UTF-8 for a byte of any encoding */
#define MIN_STRAY_RUNS 6 /* fewer could be one German word or two */

static bool open_converter(iconv_t *converter, const char *encoding)
{
    *converter = iconv_open("UTF-8", encoding);
    return (intptr_t)*converter != -1;
}

bool manual_knows_encoding(const char *encoding)
{
    iconv_t converter;
    return encoding[0] && open_converter(&converter, encoding) && iconv_close(converter) == 0;
}

static size_t last_line(const struct manual *manual)
{
    size_t line = 1;
    for (size_t i = 0; i < manual->n_bytes; i++)
        line += manual->text[i] == '\n' || (manual->text[i] == '\r' && manual->text[i + 1] != '\n');
    return line;
}

static bool append_converted(struct manual *manual, iconv_t converter, const char *bytes, size_t n_bytes)
{
    char *in = (char *)bytes, *out = manual->text + manual->n_bytes;
    size_t room = MAX_GROWTH * n_bytes;
    bool is_valid = iconv(converter, &in, &n_bytes, &out, &room) != (size_t)-1 &&
                    iconv(converter, NULL, NULL, &out, &room) != (size_t)-1;
    manual->n_bytes = (size_t)(out - manual->text);
    return is_valid;
}

/* With `only_strays`, what is UTF-8 already stays: files get pasted together from both. */
static int convert(struct manual *manual, struct slice bytes, const char *encoding, bool only_strays,
                   struct error *err)
{
    iconv_t converter;
    if (!open_converter(&converter, encoding))
        return error_set(err, ERR_UNSUPPORTED, "this system cannot convert from %s", encoding);
    bool is_valid = only_strays || append_converted(manual, converter, bytes.text, bytes.n_bytes);
    while (only_strays && is_valid && bytes.n_bytes > 0) {
        size_t n_valid = utf8_valid_bytes(bytes.text, bytes.n_bytes), n_stray = n_valid < bytes.n_bytes;
        memcpy(manual->text + manual->n_bytes, bytes.text, n_valid);
        manual->n_bytes += n_valid;
        is_valid = append_converted(manual, converter, bytes.text + n_valid, n_stray);
        bytes = slice_from(bytes, n_valid + n_stray);
    }
    iconv_close(converter);
    if (!is_valid)
        return error_set(err, ERR_INVALID, "line %zu is not %s; name the file's encoding with --encoding",
                         last_line(manual), encoding);
    return 0;
}

static const char *marked_encoding(struct slice bytes)
{
    static const struct {
        struct slice mark;
        const char *encoding;
    } marks[] = {
        { { "\xFF\xFE\0\0", 4 }, "UTF-32LE" }, { { "\0\0\xFE\xFF", 4 }, "UTF-32BE" },
        { { "\xFF\xFE", 2 }, "UTF-16LE" },     { { "\xFE\xFF", 2 }, "UTF-16BE" },
        { { "\xEF\xBB\xBF", 3 }, "UTF-8" },
    };
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (bytes.n_bytes >= marks[i].mark.n_bytes &&
            memcmp(bytes.text, marks[i].mark.text, marks[i].mark.n_bytes) == 0)
            return marks[i].encoding;
    return NULL;
}

/* UTF-16 without a mark shows in the zero halves of its ASCII characters. Padding has two zero halves. */
static const char *unmarked_utf16(struct slice bytes)
{
    size_t n_little = 0, n_big = 0;
    for (size_t i = 0; i + 1 < bytes.n_bytes; i += 2) {
        n_little += bytes.text[i] && !bytes.text[i + 1];
        n_big += !bytes.text[i] && bytes.text[i + 1];
    }
    if (bytes.n_bytes % 2 != 0 || n_little + n_big < 2 + bytes.n_bytes / 200)
        return NULL;
    return n_little > 4 * n_big ? "UTF-16LE" : n_big > 4 * n_little ? "UTF-16BE" : NULL;
}

/* Western text has an accented letter here and there; Cyrillic, Chinese and Japanese have long runs. */
static bool has_stray_runs(struct slice bytes)
{
    size_t n_strays = 0, n_in_runs = 0;
    for (size_t at = 0; (at += utf8_valid_bytes(bytes.text + at, bytes.n_bytes - at)) < bytes.n_bytes; at++) {
        n_strays++;
        n_in_runs +=
            (at > 0 && bytes.text[at - 1] & 0x80) || (at + 1 < bytes.n_bytes && bytes.text[at + 1] & 0x80);
    }
    return n_in_runs >= MIN_STRAY_RUNS && 3 * n_in_runs > 2 * n_strays;
}

/* Tabs, line ends, page ends and terminal colours are text; so is padding at the end. */
static bool is_binary(const char *text, size_t n_bytes)
{
    size_t n_controls = 0;
    while (n_bytes > 0 && !text[n_bytes - 1])
        n_bytes--;
    for (size_t i = 0; i < n_bytes; i++)
        n_controls += (unsigned char)text[i] < ' ' && (text[i] < '\t' || text[i] > '\r') && text[i] != '\033';
    return n_controls > 2 + n_bytes / 50;
}

static int guess(struct manual *manual, struct slice bytes, struct error *err)
{
    if (has_stray_runs(bytes))
        return error_set(err, ERR_INVALID,
                         "the text is neither Unicode nor Windows-1252; name its encoding with --encoding, "
                         "such as CP1251, GB18030 or CP932");
    if (utf8_valid_bytes(bytes.text, bytes.n_bytes) < bytes.n_bytes)
        snprintf(manual->warning, sizeof manual->warning,
                 "what is not UTF-8 was read as Windows-1252; --encoding names another");
    return convert(manual, bytes, "WINDOWS-1252", true, err);
}

int manual_decode(struct manual *manual, const char *bytes, size_t n_bytes, const char *encoding,
                  struct error *err)
{
    struct slice all = { bytes, n_bytes };
    const char *marked = marked_encoding(all);
    encoding = marked ? marked : encoding ? encoding : unmarked_utf16(all);
    if (!(manual->text = calloc(MAX_GROWTH * n_bytes + 1, 1)))
        return error_set(err, ERR_MEMORY, "%s", strerror(ENOMEM));
    bool is_text = encoding || !is_binary(bytes, n_bytes);
    if (is_text && (encoding ? convert(manual, all, encoding, false, err) : guess(manual, all, err)) < 0)
        return -1;
    if (!is_text || is_binary(manual->text, manual->n_bytes))
        return error_set(err, ERR_UNSUPPORTED, "this is a binary file, not text, Markdown or PDF");
    return 0;
}
