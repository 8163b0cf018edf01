/* A document as lines, each marked as text, a heading, or page furniture that would only crowd out answers.
 */
#ifndef SLMCTL_INDEX_OUTLINE_H
#define SLMCTL_INDEX_OUTLINE_H

#include <stdint.h>

#include "base/slice.h"
#include "tools/slmctl/index/manual.h"

#define OUTLINE_LEVELS 7 /* the last is for headings that show no level */

enum line_kind {
    LINE_BLANK,
    LINE_TEXT,
    LINE_CODE, /* in a Markdown fence, where spaces matter */
    LINE_HEADING,
    LINE_FURNITURE, /* a running header or footer, an entry in the contents, a heading's underline */
};

struct line {
    struct slice text; /* points into the manual; no blanks at either end */
    uint32_t page;     /* from 1 */
    uint32_t indent;   /* the bytes of blanks before the text */
    enum line_kind kind;
    uint8_t level;  /* of a heading, from 1 */
    bool is_listed; /* the table of contents names it */
};

struct outline {
    struct line *lines;
    size_t n_lines;
    uint32_t n_pages;
};

/* The caller frees outline->lines, after a failure too. */
int outline_read(struct outline *outline, const struct manual *manual, struct error *err);

/* The steps of it that furniture.c takes. */
int outline_mark_running_lines(struct outline *outline, struct error *err);
int outline_mark_contents(struct outline *outline, struct error *err);

#endif
