/* Keeps a table's cells, names its columns, and writes its rows. */
#include "tools/slmctl/index/table.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/index/text.h"

#define MAX_LABEL_BYTES 40
#define MAX_REPEATED_BYTES 160 /* of a name, or of a cell that spans rows or columns */

const char *table_keep(struct table *table, struct slice text)
{
    table->texts = alloc_grow(table->texts, table->n_texts, sizeof *table->texts);
    return table->texts[table->n_texts++] = alloc_copy(utf8_trim(text));
}

void table_set(struct table *table, size_t row, size_t column, const char *text)
{
    while (table->n_rows <= row) {
        table->rows = alloc_grow(table->rows, table->n_rows, sizeof *table->rows);
        table->rows[table->n_rows++] = (struct table_row){ 0 };
    }
    struct table_row *r = &table->rows[row];
    while (r->n_cells <= column) {
        r->cells = alloc_grow(r->cells, r->n_cells, sizeof *r->cells);
        r->cells[r->n_cells++] = NULL;
    }
    r->cells[column] = text;
    table->n_columns = max_size(table->n_columns, r->n_cells);
}

const char *table_cell(const struct table *table, size_t row, size_t column)
{
    return row < table->n_rows && column < table->rows[row].n_cells ? table->rows[row].cells[column] : NULL;
}

static struct slice text_at(const struct table *table, size_t row, size_t column)
{
    const char *text = table_cell(table, row, column);
    return slice_of(text ? text : "");
}

static bool spans_from_left(const struct table *table, size_t row, size_t column)
{
    const char *text = table_cell(table, row, column);
    return text && column > 0 && text == table_cell(table, row, column - 1);
}

static bool spans_from_above(const struct table *table, size_t row, size_t column)
{
    const char *text = table_cell(table, row, column);
    return text && row > 0 && text == table_cell(table, row - 1, column);
}

static size_t count_filled(const struct table *table, size_t row)
{
    size_t n_filled = 0;
    for (size_t column = 0; column < table->rows[row].n_cells; column++)
        n_filled += !spans_from_left(table, row, column) && text_at(table, row, column).n_bytes > 0;
    return n_filled;
}

size_t table_first_full_row(const struct table *table)
{
    size_t row = 0;
    while (row < table->n_rows && count_filled(table, row) < 2)
        row++;
    return row;
}

bool table_has_only_labels(const struct table *table, size_t row)
{
    if (row + 1 >= table->n_rows || count_filled(table, row) < 3 || text_has_digit(text_at(table, row, 0)))
        return false;
    for (size_t column = 0; column < table->n_columns; column++) {
        struct slice text = text_at(table, row, column);
        if (text.n_bytes > MAX_LABEL_BYTES || text_count_leading(text, TEXT_DIGITS "+-<>=#"))
            return false;
    }
    return true;
}

bool table_has_labels_above_values(const struct table *table, size_t row)
{
    for (size_t column = 0; column < table->n_columns && table_has_only_labels(table, row); column++) {
        struct slice label = text_at(table, row, column);
        size_t n_values = 0;
        for (size_t below = row + 1; below < table->n_rows; below++)
            n_values += text_has_digit(text_at(table, below, column));
        if (label.n_bytes > 0 && !text_has_digit(label) && 4 * n_values > 3 * (table->n_rows - row - 1))
            return true;
    }
    return false;
}

void table_name_columns(struct table *table, size_t first, size_t end)
{
    struct buffer name = { 0 };
    table->names = alloc_check(calloc(table->n_columns + 1, sizeof *table->names));
    table->first_header_row = first;
    table->first_body_row = end;
    for (size_t column = 0; column < table->n_columns; column++, name.n_bytes = 0) {
        for (size_t row = first; row < end; row++) {
            struct slice part = text_at(table, row, column);
            part.n_bytes -= text_count_trailing(part, ":");
            if (part.n_bytes == 0 || (row > first && spans_from_above(table, row, column)))
                continue;
            buffer_put(&name, name.n_bytes ? " " : "");
            buffer_add(&name, part);
        }
        for (char *at = name.text; name.n_bytes > 0 && (at = strchr(at, '\n'));)
            *at = ' ';
        table->names[column] =
            name.n_bytes > MAX_REPEATED_BYTES ? "" : table_keep(table, buffer_slice(&name));
    }
    free(name.text);
}

void table_continue(struct table *table, const struct table *earlier)
{
    table->names = alloc_check(calloc(table->n_columns + 1, sizeof *table->names));
    for (size_t column = 0; column < table->n_columns; column++)
        table->names[column] =
            table_keep(table, slice_of(column < earlier->n_columns ? earlier->names[column] : ""));
}

/* A long cell is written once, however far it spans. */
static struct slice text_to_write(const struct table *table, size_t row, size_t column)
{
    const char *text = table_cell(table, row, column);
    bool is_repeat = spans_from_left(table, row, column) || spans_from_above(table, row, column);
    return slice_of(
        !text || (is_repeat && strnlen(text, MAX_REPEATED_BYTES + 1) > MAX_REPEATED_BYTES) ? "" : text);
}

static void add_named_cells(struct buffer *line, const struct table *table, size_t row)
{
    const char *last_name = NULL;
    for (size_t column = 0; column < table->rows[row].n_cells; column++) {
        struct slice text = text_to_write(table, row, column);
        const char *name = table->names[column];
        bool is_same_column = last_name && strcmp(name, last_name) == 0;
        if (text.n_bytes == 0 || (spans_from_left(table, row, column) && (is_same_column || !name[0])))
            continue;
        buffer_put(line, !last_name ? "" : is_same_column ? ", " : "; ");
        if (name[0] && !is_same_column) {
            buffer_put(line, name);
            buffer_put(line, ": ");
        }
        buffer_add(line, text);
        last_name = name;
    }
}

/* Bars show the place of an empty cell. A cell of several lines shares none with its neighbours, or the last
 * label of one would seem to have the first value of the next. */
static void add_bare_cells(struct buffer *line, const struct table *table, size_t row)
{
    size_t end = table->rows[row].n_cells;
    while (end > 0 && text_at(table, row, end - 1).n_bytes == 0)
        end--;
    bool has_gap = false;
    for (size_t column = 0; column < end; column++)
        has_gap |= text_at(table, row, column).n_bytes == 0;
    for (size_t column = 0; column < end; column++) {
        if (spans_from_left(table, row, column))
            continue;
        bool stands_apart = column > 0 && (slice_contains(text_at(table, row, column - 1), "\n") ||
                                           slice_contains(text_at(table, row, column), "\n"));
        buffer_put(line, column == 0                                    ? ""
                         : stands_apart                                 ? "\n | "
                         : !has_gap                                     ? "  "
                         : text_count_trailing(buffer_slice(line), " ") ? "| "
                                                                        : " | ");
        buffer_add(line, text_to_write(table, row, column));
    }
}

static bool has_own_text(const struct table *table, size_t row)
{
    for (size_t column = 0; column < table->rows[row].n_cells; column++)
        if (!spans_from_above(table, row, column) && text_at(table, row, column).n_bytes > 0)
            return true;
    return false;
}

static bool is_subtitle(const struct table *table, size_t row)
{
    return spans_from_left(table, row, 1) && count_filled(table, row) == 1;
}

/* A short line across the table, such as "400 V models", says what the rows under it are. */
static bool starts_group(const struct table *table, size_t row)
{
    size_t n_bytes = text_at(table, row, 0).n_bytes;
    return row + 1 < table->n_rows && is_subtitle(table, row) && n_bytes > 0 &&
           n_bytes <= 2 * MAX_LABEL_BYTES && count_filled(table, row + 1) > 1 && has_own_text(table, row + 1);
}

/* If so, the header need not be written too. */
static bool rows_show_every_name(const struct table *table)
{
    for (size_t column = 0; column < table->n_columns; column++) {
        bool has_header = false, is_shown = false;
        for (size_t row = table->first_header_row; row < table->first_body_row; row++)
            has_header |= text_at(table, row, column).n_bytes > 0;
        for (size_t row = table->first_body_row; has_header && !is_shown && row < table->n_rows; row++)
            is_shown = table->names[column][0] && text_to_write(table, row, column).n_bytes > 0 &&
                       !is_subtitle(table, row) && has_own_text(table, row);
        if (has_header && !is_shown)
            return false;
    }
    return true;
}

/* A short line of its own above the table, such as "400 V class". */
static void mark_caption(struct outline *outline)
{
    size_t n_lines = outline->n_lines;
    struct line *line = n_lines >= 2 ? &outline->lines[n_lines - 2] : NULL;
    if (line && line->kind == LINE_TEXT && !line->is_in_margin &&
        (n_lines == 2 || line[-1].kind != LINE_TEXT))
        line->is_caption = line->text.n_bytes <= 2 * MAX_LABEL_BYTES && !text_count_trailing(line->text, ".");
}

/* Repeating a list's first item, a first question or "Length  75 cm" would pair it with rows that it has
 * nothing to do with. */
static bool may_be_header(const struct table *table, size_t row)
{
    struct slice first = text_at(table, row, 0);
    if (count_filled(table, row) == 2 &&
        text_count_leading(text_at(table, row, table->rows[row].n_cells - 1), TEXT_DIGITS))
        return false;
    if (text_has_digit(first) || (first.n_bytes > 0 && slice_equals(first, text_at(table, row + 1, 0)) &&
                                  !spans_from_above(table, row + 1, 0)))
        return false;
    for (size_t column = 0; column < table->n_columns; column++) {
        struct slice text = text_at(table, row, column);
        if (text.n_bytes > MAX_LABEL_BYTES && text_count_trailing(text, ".?!"))
            return false;
    }
    return true;
}

void table_write(const struct table *table, struct outline *outline)
{
    struct buffer line = { 0 };
    bool has_groups = table->names && starts_group(table, table->first_body_row);
    struct slice group = { 0 };
    bool omits_header = table->names && rows_show_every_name(table);
    /* A first row that is not sure to be a header may still be one. */
    size_t first = table->names ? SIZE_MAX : table_first_full_row(table);
    /* One row alone is a box around some text, often the title of what follows. */
    enum line_kind kind = table->n_rows == 1 && !table->names ? LINE_TEXT : LINE_ROW;
    outline_add_blank(outline);
    mark_caption(outline);
    for (size_t row = 0; row < table->n_rows; row++, line.n_bytes = 0) {
        if (!has_own_text(table, row) ||
            (omits_header && row >= table->first_header_row && row < table->first_body_row))
            continue;
        if (has_groups && row >= table->first_body_row && starts_group(table, row)) {
            group = text_at(table, row, 0);
            continue;
        }
        if (table->names && row >= table->first_body_row && !is_subtitle(table, row))
            add_named_cells(&line, table, row);
        else
            add_bare_cells(&line, table, row);
        if (group.n_bytes > 0 && !is_subtitle(table, row)) {
            buffer_put(&line, " (");
            buffer_add(&line, group);
            buffer_put(&line, ")");
        }
        outline_add(outline, kind, buffer_slice(&line))->is_caption = kind == LINE_ROW && row == first &&
                                                                      line.n_bytes <= MAX_REPEATED_BYTES &&
                                                                      may_be_header(table, row);
    }
    outline_add_blank(outline);
    free(line.text);
}

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->n_rows; i++)
        free(table->rows[i].cells);
    for (size_t i = 0; i < table->n_texts; i++)
        free(table->texts[i]);
    free(table->rows);
    free(table->texts);
    free(table->names);
    *table = (struct table){ 0 };
}
