/* Reading CSV and TSV as spreadsheets save them: with commas, semicolons, tabs or bars, a byte order mark, a
 * `sep=` line, empty rows, and a title above the header. */
#ifndef SLMCTL_CSV_H
#define SLMCTL_CSV_H

#include <stddef.h>

#include "base/error.h"

struct csv_row {
    char **cells;   /* without blanks at either end; a line ends with '\n' within a cell */
    size_t n_cells; /* up to the last one that is not empty */
    unsigned line;  /* on which the row begins */
};

struct csv_table {
    struct csv_row *rows; /* none of them is empty */
    size_t n_rows;
    size_t header; /* the row that names the columns; those before it are a title */
    char separator;
};

/* `text` is UTF-8. Free the table after a failure too. */
int csv_table_read(struct csv_table *table, const char *text, struct error *err);
void csv_table_free(struct csv_table *table);

/* "" past the end of the row. */
static inline const char *csv_cell(const struct csv_row *row, size_t column)
{
    return column < row->n_cells ? row->cells[column] : "";
}

#endif
