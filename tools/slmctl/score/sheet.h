/* Cases in the rows of a CSV file: a column `input`, perhaps `topic`, and `expected` or one for each field.
 */
#ifndef SLMCTL_SCORE_SHEET_H
#define SLMCTL_SCORE_SHEET_H

#include "../csv.h"
#include "cases.h"

/* Set the first two, and zero the rest. */
struct sheet {
    const struct task *task;
    struct checker *checker;
    struct csv_table table;
    size_t input, topic, expected; /* columns, or SIZE_MAX */
    const char *ambiguous;         /* a cell that should be a number, and has two readings */
};

/* Free the table whatever the outcome. */
int sheet_open(struct sheet *sheet, const char *text, struct error *err);
/* The object that the case would be on a JSON line; NULL after a failure. */
json_t *sheet_read_case(struct sheet *sheet, const struct csv_row *row, struct error *err);

#endif
