/* Tells a document's type, converts its text to UTF-8, and hands it to the reader of that type. */
#include "tools/slmctl/index/manual.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/bom.h"
#include "base/util.h"
#include "tools/slmctl/cli.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/text.h"

#define MAX_FILE_BYTES (128 * MIB) /* of a document that is no PDF */
#define HEAD_BYTES 1024            /* a PDF's mark may come anywhere in them */
#define MAX_GROWTH 4               /* bytes of UTF-8 for a byte of any encoding */

enum type { TYPE_UNKNOWN, TYPE_TEXT, TYPE_MARKDOWN, TYPE_HTML, TYPE_CSV, TYPE_PDF };

static enum type type_of_name(const char *path)
{
    static const struct {
        const char *extension;
        enum type type;
    } types[] = {
        { ".txt", TYPE_TEXT },  { ".md", TYPE_MARKDOWN }, { ".markdown", TYPE_MARKDOWN },
        { ".html", TYPE_HTML }, { ".htm", TYPE_HTML },    { ".xhtml", TYPE_HTML },
        { ".csv", TYPE_CSV },   { ".tsv", TYPE_CSV },     { ".pdf", TYPE_PDF },
    };
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(types); i++)
        if (strcasecmp(dot, types[i].extension) == 0)
            return types[i].type;
    return TYPE_UNKNOWN;
}

bool manual_knows_extension(const char *path)
{
    return type_of_name(path) != TYPE_UNKNOWN;
}

static int refuse_other_formats(const char *head, struct error *err)
{
    static const struct {
        const char *mark, *complaint;
    } formats[] = {
        { "PK\3\4", "a ZIP archive or an office document; export it as PDF or text" },
        { "\xD0\xCF\x11\xE0", "an office document; export it as PDF or text" },
        { "{\\rtf", "an RTF document; export it as PDF or text" },
        { "\x1F\x8B", "compressed; unpack it with gunzip first" },
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strncasecmp(head, formats[i].mark, strlen(formats[i].mark)) == 0)
            return error_set(err, ERR_UNSUPPORTED, "this is %s", formats[i].complaint);
    return 0;
}

static int read_head(const char *path, char head[HEAD_BYTES + 1], struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERR_INVALID, "this is not a regular file");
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

static int decode(char **text, char *bytes, size_t n_bytes, const char *encoding, struct error *err)
{
    size_t room = MAX_GROWTH * n_bytes;
    char *end = *text = alloc_check(calloc(room + 1, 1));
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return error_set(err, ERR_UNSUPPORTED, "this system cannot convert from %s", encoding);
    bool is_valid = iconv(converter, &bytes, &n_bytes, &end, &room) != (size_t)-1 &&
                    iconv(converter, NULL, NULL, &end, &room) != (size_t)-1;
    iconv_close(converter);
    if (is_binary(*text, (size_t)(end - *text)))
        return error_set(err, ERR_UNSUPPORTED,
                         "this is a binary file, or text whose encoding --encoding must name");
    if (is_valid) {
        text_clean(*text, (size_t)(end - *text));
        return 0;
    }
    size_t line = 1;
    for (const char *at = *text; at < end; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return error_set(err, ERR_INVALID,
                     "line %zu is not %s; name the file's encoding with --encoding, such as CP1252", line,
                     encoding);
}

static int read_decoded(struct outline *outline, char *text, enum type type, struct error *err)
{
    const char *start = text + strspn(text, " \t\n");
    if (type == TYPE_HTML || strncasecmp(start, "<!doctype html", 14) == 0 ||
        strncasecmp(start, "<html", 5) == 0)
        return read_html(outline, text, err);
    if (type == TYPE_CSV)
        return read_csv(outline, text, err);
    if (type == TYPE_MARKDOWN)
        read_markdown(outline, text);
    else
        read_plain(outline, text);
    return 0;
}

static int read_text(struct outline *outline, const char *path, const char *encoding, struct error *err)
{
    char *bytes, *text = NULL;
    size_t n_bytes;
    if (cli_read_file(path, MAX_FILE_BYTES, &bytes, &n_bytes, err) < 0)
        return -1;
    int status = decode(&text, bytes, n_bytes, choose_encoding(bytes, n_bytes, encoding), err);
    free(bytes);
    if (status == 0)
        status = read_decoded(outline, text, type_of_name(path), err);
    free(text);
    return status;
}

int manual_read(struct outline *outline, const char *path, const char *encoding, struct error *err)
{
    char head[HEAD_BYTES + 1] = { 0 };
    *outline = (struct outline){ .n_pages = 1 };
    if (read_head(path, head, err) < 0 || refuse_other_formats(head, err) < 0)
        return -1;
    bool is_pdf = type_of_name(path) == TYPE_PDF || strncmp(head, "%PDF-", 5) == 0;
    if (is_pdf && !memmem(head, HEAD_BYTES, "%PDF-", 5))
        return error_set(err, ERR_INVALID, "this is a broken PDF: it does not begin as one");
    if ((is_pdf ? read_pdf(outline, path, err) : read_text(outline, path, encoding, err)) < 0)
        return -1;
    for (size_t i = 0; i < outline->n_lines; i++)
        if (outline->lines[i].kind != LINE_BLANK && outline->lines[i].kind != LINE_FURNITURE)
            return 0;
    return error_set(err, ERR_INVALID, "the file has no text");
}
