/* Documents for tests, and `slmctl index` on them. All paths are in the scratch directory. */
#ifndef TESTS_MANUALS_H
#define TESTS_MANUALS_H

#include "daemon/search/documents.h"
#include "tests/support/support.h"

struct found {
    struct passage passages[DOCUMENTS_MAX_PASSAGES];
    int n_passages;
};

/* Makes the directory that the name has, if any. Returns the path. */
const char *manuals_write(const char *name, const char *text);
/* A PDF in Courier, in which '\n' ends a line and '\f' a page. A page without text gets a picture. `trailer`
 * is added to the trailer's dictionary. A page that starts with '%' is PDF's own drawing commands, and the
 * rest of that first line is added to the page's dictionary. */
const char *manuals_write_pdf(const char *name, const char *text, const char *trailer);
/* Such commands, in points from the bottom left. `font` is as "H 10": H for Helvetica, B for its bold, F for
 * Courier, and S for Symbol with private-use characters, as Word writes it. */
const char *manuals_text(const char *font, double x, double y, const char *text);
const char *manuals_rule(double x1, double y1, double x2, double y2);
/* Makes one.db afresh, and returns "page|section|text\n" for each passage. */
const char *manuals_passages(const char *arguments);
/* Runs `slmctl index` in the scratch directory. */
struct support_result manuals_run(const char *arguments);
/* The same, which must succeed. */
struct support_result manuals_index(const char *arguments);
void manuals_assert_refused(const char *arguments, const char *cause);
/* Up to three passages. */
struct found manuals_search(const char *index_name, const char *question);
/* The best passage must have that text; it is returned. */
struct passage manuals_assert_finds(const char *index_name, const char *question, const char *text);
/* The rows of a query, as "a|b\n". */
const char *manuals_sql(const char *index_name, const char *sql);

#endif
