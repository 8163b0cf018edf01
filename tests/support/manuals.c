/* Writing documents, PDFs among them, and looking into the index that they become. */
#include "tests/support/manuals.h"

#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_OBJECTS 64
#define FIRST_PAGE_OBJECT 3 /* each page is followed by its content */

static const char fonts[] =
    "/F << /Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding >>"
    "/H << /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"
    "/B << /Subtype /Type1 /BaseFont /Helvetica-Bold /Encoding /WinAnsiEncoding >>"
    "/S << /Subtype /Type1 /BaseFont /Symbol /FontDescriptor << /Flags 4 /MissingWidth 600 >>"
    "/Encoding << /Differences"
    " [45 /uniF02D 87 /uniF057 109 /uniF06D 120 /uniE123 176 /uniF0B0] >> >>";

const char *manuals_write(const char *name, const char *text)
{
    const char *path = support_scratch(name), *slash = strrchr(name, '/');
    if (slash)
        mkdir(support_scratch(support_format("%.*s", (int)(slash - name), name)), 0777);
    support_write_file(path, text, strlen(text));
    return path;
}

static const char *page_content(const char *text, size_t n_bytes)
{
    if (n_bytes == 0)
        return "q 400 0 0 400 50 50 cm BI /W 2 /H 1 /BPC 8 /CS /G /F /AHx ID 20 E0> EI Q";
    if (text[0] == '%')
        return support_format("%.*s", (int)n_bytes, text);
    const char *content = "BT /F 8 Tf 10 TL 30 810 Td";
    for (size_t at = 0, n; at < n_bytes; at += n + 1) {
        n = strcspn(text + at, "\n\f");
        content = support_format("%s (%.*s) Tj T*\n", content, (int)n, text + at);
    }
    return support_format("%s ET", content);
}

const char *manuals_write_pdf(const char *name, const char *text, const char *trailer)
{
    const char *objects[MAX_OBJECTS] = {
        [1] = "<< /Type /Catalog /Pages 2 0 R >>",

    };
    const char *kids = "";
    int n_objects = FIRST_PAGE_OBJECT;
    for (size_t n; *text; text += n + (text[n] != '\0'), n_objects += 2) {
        assert_true(n_objects + 2 <= MAX_OBJECTS);
        const char *content = page_content(text, n = strcspn(text, "\f"));
        kids = support_format("%s %d 0 R", kids, n_objects);
        objects[n_objects] =
            support_format("<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents %d 0 R"
                           " /Resources << /Font << %s >> >> %.*s >>",
                           n_objects + 1, fonts, text[0] == '%' ? (int)strcspn(text + 1, "\n") : 0, text + 1);
        objects[n_objects + 1] =
            support_format("<< /Length %zu >>\nstream\n%s\nendstream", strlen(content), content);
    }
    objects[2] =
        support_format("<< /Type /Pages /Kids [%s ] /Count %d >>", kids, (n_objects - FIRST_PAGE_OBJECT) / 2);

    const char *body = "%PDF-1.4\n", *table = "0000000000 65535 f \n";
    for (int i = 1; i < n_objects; i++) {
        table = support_format("%s%010zu 00000 n \n", table, strlen(body));
        body = support_format("%s%d 0 obj\n%s\nendobj\n", body, i, objects[i]);
    }
    return manuals_write(name,
                         support_format("%sxref\n0 %d\n%strailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n"
                                        "%zu\n%%%%EOF\n",
                                        body, n_objects, table, n_objects, trailer, strlen(body)));
}

const char *manuals_text(const char *font, double x, double y, const char *text)
{
    return support_format("BT /%s Tf %g %g Td (%s) Tj ET\n", font, x, y, text);
}

const char *manuals_rule(double x1, double y1, double x2, double y2)
{
    return support_format("%g %g m %g %g l S\n", x1, y1, x2, y2);
}

const char *manuals_passages(const char *arguments)
{
    unlink(support_scratch("one.db"));
    manuals_index(support_format("-o one.db %s", arguments));
    return manuals_sql("one.db", "SELECT page, section, text FROM passages ORDER BY id");
}

struct support_result manuals_run(const char *arguments)
{
    return support_run("slmctl=$(realpath %s) && cd %s && \"$slmctl\" index %s", support_program("slmctl"),
                       support_scratch("."), arguments);
}

struct support_result manuals_index(const char *arguments)
{
    struct support_result result = manuals_run(arguments);
    if (result.status != 0)
        fail_msg("index %s: status %d: %s", arguments, result.status, result.err);
    return result;
}

void manuals_assert_refused(const char *arguments, const char *cause)
{
    struct support_result result = manuals_run(arguments);
    support_assert_contains(result.err, cause);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.out, "");
}

struct found manuals_search(const char *index_name, const char *question)
{
    struct documents *documents;
    struct error err;
    struct found found = { 0 };
    if (documents_open(&documents, support_scratch(index_name), NULL, &err) < 0 ||
        (found.n_passages = documents_search(documents, &(struct question){ .text = slice_of(question) },
                                             found.passages, 3, &err)) < 0)
        fail_msg("%s: %s", question, err.text);
    documents_close(documents);
    return found;
}

struct passage manuals_assert_finds(const char *index_name, const char *question, const char *text)
{
    struct found found = manuals_search(index_name, question);
    if (!strstr(found.passages[0].text, text))
        fail_msg("'%s' found '%s', not '%s'", question, found.passages[0].text, text);
    return found.passages[0];
}

static int append_row(void *rows, int n_columns, char **values, char **names)
{
    (void)names;
    for (int i = 0; i < n_columns; i++)
        fprintf(rows, "%s%c", values[i] ? values[i] : "", i + 1 < n_columns ? '|' : '\n');
    return 0;
}

const char *manuals_sql(const char *index_name, const char *sql)
{
    sqlite3 *db;
    char *text;
    size_t n_bytes;
    FILE *rows = open_memstream(&text, &n_bytes);
    if (sqlite3_open(support_scratch(index_name), &db) != SQLITE_OK ||
        sqlite3_exec(db, sql, append_row, rows, NULL) != SQLITE_OK)
        fail_msg("%s: %s", sql, sqlite3_errmsg(db));
    sqlite3_close(db);
    fclose(rows);
    const char *result = support_format("%s", text);
    free(text);
    return result;
}
