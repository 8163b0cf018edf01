/* The readers of plain text, CSV and Markdown, which go line by line. Markdown keeps its marks, since a
 * parser would take the signs out of "2*3*4" and the key out of "press <Enter>". */
#include <ctype.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "tools/slmctl/csv.h"
#include "tools/slmctl/index/readers.h"
#include "tools/slmctl/index/table.h"
#include "tools/slmctl/index/text.h"

#define MAX_UNIT_BYTES 10

static struct slice peek_line(const char *text)
{
    return (struct slice){ text, strcspn(text, "\n\f") };
}

static const char *after_line(struct slice line)
{
    return line.text + line.n_bytes + (line.text[line.n_bytes] != '\0');
}

/* Moves *text past the line, which the outline has been given. */
static void pass_line(struct outline *outline, const char **text, struct slice line)
{
    *text = after_line(line);
    outline->has_pages |= line.text[line.n_bytes] == '\f';
    outline->n_pages += line.text[line.n_bytes] == '\f' && (*text)[strspn(*text, "\n")];
}

static void split_at_tabs(struct table *table, struct slice line)
{
    for (size_t row = table->n_rows, column = 0;; column++) {
        size_t n_bytes = slice_find(line, "\t");
        table_set(table, row, column, table_keep(table, (struct slice){ line.text, n_bytes }));
        if (n_bytes == line.n_bytes)
            return;
        line = slice_from(line, n_bytes + 1);
    }
}

/* 0 for a line in which tabs only indent. */
static size_t count_tabs(struct slice line)
{
    size_t n_tabs = 0;
    for (size_t i = 0; i < line.n_bytes; i++)
        n_tabs += line.text[i] == '\t';
    return slice_contains(utf8_trim(line), "\t") ? n_tabs : 0;
}

/* Lines with the same number of tabs, as a spreadsheet saves them. */
static void read_tabbed_table(struct outline *outline, const char **text)
{
    struct table table = { 0 };
    struct slice line = peek_line(*text);
    size_t n_tabs = count_tabs(line);
    for (; count_tabs(line) == n_tabs && line.text[line.n_bytes] != '\f';
         line = peek_line(*text = after_line(line)))
        split_at_tabs(&table, line);
    if (table_has_only_labels(&table, 0))
        table_name_columns(&table, 0, 1);
    table_write(&table, outline);
    table_free(&table);
}

void read_plain(struct outline *outline, const char *text)
{
    while (*text) {
        struct slice line = peek_line(text);
        size_t n_tabs = count_tabs(line);
        if (n_tabs > 0 && text[line.n_bytes] == '\n' && count_tabs(peek_line(after_line(line))) == n_tabs) {
            read_tabbed_table(outline, &text);
            continue;
        }
        outline_add(outline, LINE_TEXT, line);
        pass_line(outline, &text, line);
    }
    outline_find_margins(outline);
    outline_mark_furniture(outline);
    outline_mark_headings(outline);
}

/* A row with a bare number, or with a code in its first cell, may have values as well as names. */
static bool is_header(const struct csv_row *row)
{
    for (size_t column = 0; column < row->n_cells; column++)
        if (text_has_digit(slice_of(row->cells[column])) &&
            !row->cells[column][strspn(row->cells[column], TEXT_DIGITS "+-.,")])
            return false;
    struct slice first = slice_of(row->cells[0]);
    return row->n_cells > 1 && (!text_has_digit(first) || slice_contains(first, " "));
}

/* Units may stand under the names of columns of numbers. */
static bool has_units(const struct csv_table *csv, size_t row)
{
    if (row + 1 >= csv->n_rows || csv->rows[row].cells[0][0])
        return false;
    for (size_t column = 1; column < csv->rows[row].n_cells; column++) {
        struct slice unit = slice_of(csv->rows[row].cells[column]);
        if (unit.n_bytes > 0 && (unit.n_bytes > MAX_UNIT_BYTES || text_count_leading(unit, TEXT_DIGITS) ||
                                 !text_has_digit(slice_of(csv_cell(&csv->rows[row + 1], column)))))
            return false;
    }
    return true;
}

int read_csv(struct outline *outline, const char *text, struct error *err)
{
    struct csv_table csv;
    struct table table = { 0 };
    int status = csv_table_read(&csv, text, err);
    if (status == 0 && csv.n_rows > 0) {
        for (size_t row = 0; row < csv.n_rows; row++)
            for (size_t column = 0; column < csv.rows[row].n_cells; column++)
                table_set(&table, row, column, csv.rows[row].cells[column]);
        if (is_header(&csv.rows[csv.header]))
            table_name_columns(&table, csv.header, csv.header + 1 + has_units(&csv, csv.header + 1));
        table_write(&table, outline);
    }
    table_free(&table);
    csv_table_free(&csv);
    return status;
}

struct markdown {
    struct outline *outline;
    const char *text;
    struct buffer line;           /* as a reader sees it */
    const char *last_comment_end; /* in the text, or NULL: a comment that is never closed hides nothing */
    bool in_comment;
};

/* Of text between two marks on this line, with the marks; else 0. */
static size_t enclosed_bytes(struct slice text, const char *mark)
{
    size_t n_mark = strlen(mark);
    if (text.n_bytes <= 2 * n_mark || strncmp(text.text, mark, n_mark) != 0 || text.text[n_mark] == ' ')
        return 0;
    size_t end = n_mark + slice_find(slice_from(text, n_mark), mark);
    return end < text.n_bytes && end > n_mark && text.text[end - 1] != ' ' ? end + n_mark : 0;
}

/* The next line without comments and struck text. */
static struct slice take_visible_line(struct markdown *m)
{
    struct slice whole = peek_line(m->text);
    m->line.n_bytes = 0;
    for (size_t at = 0, n; at < whole.n_bytes; at += n) {
        struct slice rest = slice_from(whole, at);
        bool starts_word = at == 0 || !isalnum((unsigned char)whole.text[at - 1]);
        if (m->in_comment) {
            n = slice_find(rest, "-->") + 3;
            m->in_comment = n > rest.n_bytes;
        } else if (m->last_comment_end > rest.text && strncmp(rest.text, "<!--", 4) == 0) {
            m->in_comment = true;
            n = 2;
        } else if (!starts_word || (n = enclosed_bytes(rest, "~~")) == 0) {
            n = enclosed_bytes(rest, "`");
            n += n == 0;
            buffer_add(&m->line, (struct slice){ rest.text, n });
        }
    }
    pass_line(m->outline, &m->text, whole);
    return buffer_slice(&m->line);
}

static void split_at_bars(struct table *table, struct slice line)
{
    line = utf8_trim(line);
    struct buffer cell = { 0 };
    size_t row = table->n_rows, column = 0;
    for (size_t at = line.n_bytes > 0 && line.text[0] == '|'; at <= line.n_bytes; at++) {
        if (at == line.n_bytes || line.text[at] == '|') {
            table_set(table, row, column++, table_keep(table, buffer_slice(&cell)));
            cell.n_bytes = 0;
            continue;
        }
        at += at + 1 < line.n_bytes && line.text[at] == '\\' && line.text[at + 1] == '|';
        buffer_add(&cell, (struct slice){ line.text + at, 1 });
    }
    free(cell.text);
}

static void read_markdown_table(struct markdown *m, struct slice header)
{
    struct table table = { 0 };
    split_at_bars(&table, header);
    take_visible_line(m);
    while (slice_contains(peek_line(m->text), "|"))
        split_at_bars(&table, take_visible_line(m));
    table_name_columns(&table, 0, 1);
    table_write(&table, m->outline);
    table_free(&table);
}

static size_t fence_bytes(struct slice line)
{
    const char *mark = line.n_bytes > 0 && line.text[0] == '~' ? "~" : "`";
    size_t n_marks = text_count_leading(line, mark);
    return n_marks >= 3 && !slice_contains(slice_from(line, n_marks), mark) ? n_marks : 0;
}

static void read_fenced_code(struct markdown *m, struct slice fence)
{
    for (bool is_first = true, is_closed = false; *m->text && !is_closed; is_first = false) {
        struct slice line = peek_line(m->text), bare = utf8_trim(line);
        is_closed = !is_first && fence_bytes(bare) == bare.n_bytes && bare.n_bytes >= fence_bytes(fence) &&
                    bare.text[0] == fence.text[0];
        outline_add(m->outline, LINE_CODE, line);
        pass_line(m->outline, &m->text, line);
    }
}

static bool is_made_of(struct slice text, const char *set)
{
    return text.n_bytes >= 3 && text_count_leading(text, set) == text.n_bytes;
}

/* "- [Title](#anchor)", numbered or not. */
static bool is_contents_link(struct slice text)
{
    size_t n_marks = text_count_leading(text, "-*+. " TEXT_DIGITS);
    return n_marks > 0 && n_marks < text.n_bytes && text.text[n_marks] == '[' &&
           slice_contains(text, "](#") && slice_find(text, ")") + 1 == text.n_bytes && !text_warns(text);
}

static void read_markdown_line(struct markdown *m)
{
    struct outline *outline = m->outline;
    bool starts = outline->n_lines == 0 || outline->lines[outline->n_lines - 1].kind != LINE_TEXT;
    struct slice line = take_visible_line(m), bare = utf8_trim(line), next = utf8_trim(peek_line(m->text));
    size_t level = text_count_leading(bare, "#");
    if (level >= 1 && level <= 6 && bare.text - line.text < 4 &&
        text_count_leading(slice_from(bare, level), " \t")) {
        outline_add(outline, LINE_HEADING, slice_from(bare, level))->level = (uint32_t)level;
    } else if (slice_contains(bare, "|") && is_made_of(next, "|:- \t") && slice_contains(next, "|")) {
        read_markdown_table(m, bare);
    } else if (starts && bare.n_bytes > 0 && !strchr("-=>", bare.text[0]) &&
               (is_made_of(next, "=") || is_made_of(next, "-"))) {
        outline_add(outline, LINE_HEADING, bare)->level = next.text[0] == '=' ? 1 : 2;
        take_visible_line(m);
        outline_add_blank(outline);
    } else {
        outline_add(outline, is_contents_link(bare) ? LINE_FURNITURE : LINE_TEXT, line);
    }
}

void read_markdown(struct outline *outline, const char *text)
{
    struct markdown m = { .outline = outline, .text = text };
    for (const char *end = text; (end = strstr(end, "-->")); end++)
        m.last_comment_end = end;
    while (*m.text) {
        struct slice next = utf8_trim(peek_line(m.text));
        if (!m.in_comment && fence_bytes(next) > 0)
            read_fenced_code(&m, next);
        else
            read_markdown_line(&m);
    }
    free(m.line.text);
}
