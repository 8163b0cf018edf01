/* Tells a document's type, converts its text to UTF-8, and cleans it. */
#include "tools/slmctl/index/manual.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "base/bom.h"
#include "tools/slmctl/cli.h"

#define HEAD_BYTES 1024 /* a PDF's mark may come anywhere in them */
#define MAX_GROWTH 4    /* bytes of UTF-8 for a byte of any encoding */

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

static int refuse_other_formats(const char *head, struct error *err)
{
    static const struct {
        const char *mark, *complaint;
    } formats[] = {
        { "PK\3\4", "a ZIP archive or an office document; export it as PDF or text" },
        { "\xD0\xCF\x11\xE0", "an office document; export it as PDF or text" },
        { "{\\rtf", "an RTF document; export it as PDF or text" },
        { "<!doctype html", "an HTML page; export it as PDF or text" },
        { "<html", "an HTML page; export it as PDF or text" },
        { "\x1F\x8B", "compressed; unpack it with gunzip first" },
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strncasecmp(head, formats[i].mark, strlen(formats[i].mark)) == 0)
            return error_set(err, ERR_UNSUPPORTED, "this is %s", formats[i].complaint);
    return 0;
}

/* Yields what stands for a character in clean text, or 0 for nothing. */
static int32_t clean_character(int32_t c)
{
    if (c == '\r' || c == '\v' || c == 0x85 || c == 0x2028 || c == 0x2029)
        return '\n';
    if (c == '\t' || c == '\n' || c == '\f' || (c >= ' ' && c < 0x7F))
        return c;
    if (c < 0xA0 || c == 0xAD || c == 0x200B || c == 0xFEFF)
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

/* In place: nothing grows. */
static void clean(struct manual *manual)
{
    utf8proc_uint8_t *text = (utf8proc_uint8_t *)manual->text;
    size_t n_kept = 0;
    for (size_t at = 0; at < manual->n_bytes;) {
        size_t n_colour = colour_bytes(manual->text + at);
        if (n_colour > 0) {
            at += n_colour;
            continue;
        }
        /* A second conversion to Windows' line ends makes CR CR LF. */
        if (text[at] == '\r' && text[at + 1] == '\r' && text[at + 2] == '\n')
            at++;
        if (text[at] == '\r' && text[at + 1] == '\n')
            at++;
        utf8proc_int32_t c;
        utf8proc_ssize_t n = utf8proc_iterate(text + at, manual->n_bytes - at, &c);
        at += n > 0 ? (size_t)n : 1;
        if (n > 0 && (c = clean_character(c)) != 0)
            n_kept += (size_t)utf8proc_encode_char(c, text + n_kept);
    }
    text[n_kept] = '\0';
    manual->n_bytes = n_kept;
}

static int read_head(const char *path, char head[HEAD_BYTES + 1], struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "%s",
                         S_ISDIR(status.st_mode) ? "this is a directory; name the files in it"
                                                 : "this is not a regular file");
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_set(err, ERR_IO, "%s", strerror(errno));
    size_t n_bytes = fread(head, 1, HEAD_BYTES, file);
    fclose(file);
    return n_bytes > 0 ? 0 : error_set(err, ERR_INVALID, "the file is empty");
}

bool manual_knows_encoding(const char *encoding)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    return (intptr_t)converter != -1 && iconv_close(converter) == 0 && encoding[0];
}

/* A byte order mark wins over what the user has named for all files. */
static const char *choose_encoding(const char *bytes, size_t n_bytes, const char *named)
{
    if (n_bytes >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
        return n_bytes >= 4 && memcmp(bytes, "\xFF\xFE\0\0", 4) == 0 ? "UTF-32" : "UTF-16";
    return named && !bom_bytes(bytes, n_bytes) ? named : "UTF-8";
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

static int decode(struct manual *manual, char *bytes, size_t n_bytes, const char *encoding, struct error *err)
{
    size_t room = MAX_GROWTH * n_bytes;
    char *end = manual->text = calloc(room + 1, 1);
    if (!end)
        return error_set(err, ERR_MEMORY, "out of memory");
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return error_set(err, ERR_UNSUPPORTED, "this system cannot convert from %s", encoding);
    bool is_valid = iconv(converter, &bytes, &n_bytes, &end, &room) != (size_t)-1 &&
                    iconv(converter, NULL, NULL, &end, &room) != (size_t)-1;
    iconv_close(converter);
    manual->n_bytes = (size_t)(end - manual->text);
    if (is_binary(manual->text, manual->n_bytes))
        return error_set(err, ERR_UNSUPPORTED,
                         "this is a binary file, or text whose encoding --encoding must name");
    if (is_valid)
        return 0;
    size_t line = 1;
    for (const char *at = manual->text; at < end; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return error_set(err, ERR_INVALID,
                     "line %zu is not %s; name the file's encoding with --encoding, such as CP1252", line,
                     encoding);
}

static int read_text(struct manual *manual, const char *path, const char *encoding, struct error *err)
{
    char *bytes;
    size_t n_bytes;
    if (cli_read_file(path, MANUAL_MAX_BYTES, &bytes, &n_bytes, err) < 0)
        return -1;
    int status = decode(manual, bytes, n_bytes, choose_encoding(bytes, n_bytes, encoding), err);
    free(bytes);
    manual->is_markdown = has_extension(path, "md") || has_extension(path, "markdown");
    return status;
}

int manual_read(struct manual *manual, const char *path, const char *encoding, struct error *err)
{
    char head[HEAD_BYTES + 1] = { 0 };
    *manual = (struct manual){ 0 };
    if (read_head(path, head, err) < 0 || refuse_other_formats(head, err) < 0)
        return -1;
    bool is_pdf = has_extension(path, "pdf") || strncmp(head, "%PDF-", 5) == 0;
    if (is_pdf && !memmem(head, HEAD_BYTES, "%PDF-", 5))
        return error_set(err, ERR_INVALID, "this is a broken PDF: it does not begin as one");
    if ((is_pdf ? manual_extract_pdf(manual, path, err) : read_text(manual, path, encoding, err)) < 0)
        return -1;
    clean(manual);
    manual->has_pages = strchr(manual->text, '\f') != NULL;
    return 0;
}
