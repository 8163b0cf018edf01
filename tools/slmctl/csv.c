/* libcsv splits the rows. This file chooses the separator and finds the header. */
#include "tools/slmctl/csv.h"

#include <csv.h>
#include <stdint.h>
#include <stdlib.h>
#include <strings.h>

#include "base/bom.h"
#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/alloc.h"

#define SAMPLE_ROWS 50
#define STATE_IN_FIELD 2 /* libcsv's FIELD_BEGUN, which its header does not name */

struct reader {
    struct csv_table *table;
    struct csv_row row; /* being read */
    unsigned line;
    size_t widths[SAMPLE_ROWS]; /* of the first rows, with their empty cells */
};

static void add_cell(void *text, size_t n_bytes, void *context)
{
    struct csv_row *row = &((struct reader *)context)->row;
    struct slice cell = utf8_trim((struct slice){ n_bytes ? text : "", n_bytes });
    row->cells = alloc_grow(row->cells, row->n_cells, sizeof *row->cells);
    row->cells[row->n_cells++] = alloc_copy(cell);
}

static void end_row(int terminator, void *context)
{
    (void)terminator;
    struct reader *r = context;
    struct csv_table *table = r->table;
    if (table->n_rows < SAMPLE_ROWS)
        r->widths[table->n_rows] = r->row.n_cells;
    while (r->row.n_cells > 0 && !r->row.cells[r->row.n_cells - 1][0])
        free(r->row.cells[--r->row.n_cells]);
    if (r->row.n_cells > 0) {
        table->rows = alloc_grow(table->rows, table->n_rows, sizeof *table->rows);
        table->rows[table->n_rows++] = r->row;
    } else {
        free(r->row.cells);
    }
    r->row = (struct csv_row){ .line = r->line + 1 };
}

/* Line by line, to count them. Returns the line of a row whose quote is never closed, or 0. */
static unsigned parse(struct reader *r, const char *text, char separator, size_t max_rows)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)separator);
    for (r->row.line = r->line; *text && r->table->n_rows < max_rows; r->line++) {
        size_t n_bytes = strcspn(text, "\r\n");
        if (csv_parse(&parser, text, n_bytes, add_cell, end_row, r) != n_bytes ||
            csv_parse(&parser, "\n", 1, add_cell, end_row, r) != 1)
            alloc_check(NULL);
        text += n_bytes + strspn(text + n_bytes, "\r");
        text += *text == '\n';
    }
    unsigned open_line = parser.pstate == STATE_IN_FIELD ? r->row.line : 0;
    csv_fini(&parser, add_cell, end_row, r);
    csv_free(&parser);
    return open_line;
}

/* How many of the first rows the separator splits into the same number of cells. */
static size_t count_even_rows(const char *text, char separator)
{
    struct csv_table sample = { 0 };
    struct reader r = { .table = &sample };
    parse(&r, text, separator, SAMPLE_ROWS);
    size_t n_rows = min_size(sample.n_rows, SAMPLE_ROWS), most = 0;
    for (size_t i = 0; i < n_rows; i++) {
        size_t n_alike = 0;
        for (size_t j = 0; j < n_rows; j++)
            n_alike += r.widths[i] > 1 && r.widths[j] == r.widths[i];
        most = max_size(most, n_alike);
    }
    csv_table_free(&sample);
    return most;
}

/* Of equals the comma comes last, since it is also a decimal mark. */
static char choose_separator(const char *text)
{
    char best = ',';
    size_t most = 0;
    for (const char *separator = "\t;,|"; *separator; separator++) {
        size_t n_rows = count_even_rows(text, *separator);
        if (n_rows > most) {
            most = n_rows;
            best = *separator;
        }
    }
    return best;
}

/* The first row that fills over two thirds of the columns in use. The first column may have no name. */
static size_t find_header(const struct csv_table *table)
{
    size_t n_rows = min_size(table->n_rows, SAMPLE_ROWS), n_columns = 0;
    for (size_t column = 0, n_reaching = 1; n_reaching > 0; column++) {
        size_t n_filled = n_reaching = 0;
        for (size_t i = 0; i < n_rows; i++) {
            n_reaching += column < table->rows[i].n_cells;
            n_filled += csv_cell(&table->rows[i], column)[0] != '\0';
        }
        n_columns += 4 * n_filled > n_rows;
    }
    for (size_t i = 0; i < n_rows; i++) {
        const struct csv_row *row = &table->rows[i];
        size_t n_filled = 0;
        for (size_t column = 0; column < row->n_cells; column++)
            n_filled += row->cells[column][0] != '\0';
        if (3 * (n_filled + (n_filled > 1 && !row->cells[0][0])) > 2 * n_columns)
            return i;
    }
    return 0;
}

int csv_table_read(struct csv_table *table, const char *text, struct error *err)
{
    *table = (struct csv_table){ 0 };
    struct reader r = { .table = table, .line = 1 };
    text += bom_bytes(text, strlen(text));
    const char *hint = text + (text[0] == '"');
    bool has_hint = strncasecmp(hint, "sep=", 4) == 0 && hint[4] > 0 && !strchr("\r\n", hint[4]);
    if (has_hint)
        text += strcspn(text, "\r\n");
    table->separator = (char)(has_hint ? hint[4] : choose_separator(text));
    unsigned open_line = parse(&r, text, table->separator, SIZE_MAX);
    if (open_line)
        return error_set(err, ERR_INVALID, "line %u opens a quote that is never closed", open_line);
    table->header = find_header(table);
    return 0;
}

void csv_table_free(struct csv_table *table)
{
    for (size_t i = 0; i < table->n_rows; i++) {
        for (size_t column = 0; column < table->rows[i].n_cells; column++)
            free(table->rows[i].cells[column]);
        free(table->rows[i].cells);
    }
    free(table->rows);
    *table = (struct csv_table){ 0 };
}
