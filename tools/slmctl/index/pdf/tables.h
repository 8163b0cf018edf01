/* Finding tables on a page, by their ruled lines or by the gaps between their columns. */
#ifndef SLMCTL_INDEX_PDF_TABLES_H
#define SLMCTL_INDEX_PDF_TABLES_H

#include "tools/slmctl/index/pdf/page.h"
#include "tools/slmctl/index/table.h"

#define MAX_COLUMNS 64

/* The columns are not named yet, since that may take the page before. */
struct page_table {
    struct table table;
    size_t first_plain_row; /* the first that is not bold */
    bool is_ruled;
    float width;
};

/* Replaces the words of each ruled table among `words` by one that holds the table, which the caller frees.
 */
void grid_find_tables(const struct page *page, struct words *words);

/* Returns how many of the first lines are a table without upright rules, or 0. One row is enough if it has
 * the `n_open_columns` of a table that the page before left open. The caller frees the table. */
size_t aligned_find_table(const struct page *page, const struct words *lines, size_t n_lines,
                          size_t n_open_columns, struct page_table *found);

#endif
