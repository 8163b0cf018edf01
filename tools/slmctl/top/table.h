/* The fleet at one moment, as filtered and sorted rows of cells. */
#ifndef SLMCTL_TOP_TABLE_H
#define SLMCTL_TOP_TABLE_H

#include "fleet.h"

#define FILTER_SIZE 128

enum column {
    COLUMN_NODE,
    COLUMN_STATUS,
    COLUMN_MODEL,
    COLUMN_HASH,
    COLUMN_RAM,
    COLUMN_QUEUE,
    COLUMN_SPEED,
    COLUMN_P50,
    COLUMN_P95,
    COLUMN_ERRORS,
    COLUMN_AGE,
    COLUMN_RUNNING,
    COLUMN_REQUESTS,
    COLUMN_POOL,
    COLUMN_TROUBLE,
    N_COLUMNS,
};

extern const char *const column_titles[N_COLUMNS];
/* Figures stand to the right, and the largest comes first. */
bool column_is_figure(enum column column);

struct view {
    enum column sort;
    bool is_reversed;
    char filter[FILTER_SIZE];
};

struct row {
    const struct node *node;
    enum trouble trouble;
};

struct table {
    struct row *rows;
    size_t n_rows;
    double now_ms;
    int widths[N_COLUMNS]; /* that would show every cell whole */
    char summary[256];     /* of the whole fleet */
};

/* The table borrows from the fleet, until that takes another message. Call table_free whatever the outcome.
 */
int table_make(struct table *table, const struct fleet *fleet, const struct view *view, double now_ms,
               struct error *err);
void table_free(struct table *table);
/* Never empty, and not yet safe to print. */
void table_cell(const struct table *table, size_t row, enum column column, char cell[NODE_TEXT_SIZE]);
/* The titles and a line for each row, in which only the last cell has spaces. */
void table_print(const struct table *table);

#endif
