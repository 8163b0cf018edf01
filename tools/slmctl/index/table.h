/* A table from any format. Each row becomes one line that names its columns: "Code: E-042; Cause: Seal
 * leaks". */
#ifndef SLMCTL_INDEX_TABLE_H
#define SLMCTL_INDEX_TABLE_H

#include "tools/slmctl/index/outline.h"

/* Zeroed, it is empty. A cell that spans columns or rows has the same pointer in each. */
struct table {
    struct table_row {
        const char **cells;
        size_t n_cells;
    } * rows;
    size_t n_rows, n_columns;
    size_t first_header_row, first_body_row; /* a title may come before them */
    const char **names;                      /* of the columns, or NULL */
    char **texts;                            /* all that the table owns */
    size_t n_texts;
};

/* A trimmed copy that lasts as long as the table. */
const char *table_keep(struct table *table, struct slice text);
/* The table grows as needed. `text` must last as long as the table. */
void table_set(struct table *table, size_t row, size_t column, const char *text);
/* NULL where nothing was set. */
const char *table_cell(const struct table *table, size_t row, size_t column);

/* The first row with two cells or more, below any title; n_rows if there is none. */
size_t table_first_full_row(const struct table *table);
/* Whether the row has three cells or more, and none starts with a number or is as long as a sentence. */
bool table_has_only_labels(const struct table *table, size_t row);
/* The same, and one of them stands above numbers or codes. */
bool table_has_labels_above_values(const struct table *table, size_t row);
/* Takes the columns' names from the rows `first` to `end` - 1. */
void table_name_columns(struct table *table, size_t first, size_t end);
/* Takes them from the part of the same table on the page before. */
void table_continue(struct table *table, const struct table *earlier);

void table_write(const struct table *table, struct outline *outline);
void table_free(struct table *table);

#endif
