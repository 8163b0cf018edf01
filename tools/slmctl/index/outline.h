/* A document as lines, each marked as text, a row, a heading, or page furniture that would crowd out answers.
 */
#ifndef SLMCTL_INDEX_OUTLINE_H
#define SLMCTL_INDEX_OUTLINE_H

#include <stdint.h>

#include "base/slice.h"

enum line_kind {
    LINE_BLANK,
    LINE_TEXT,
    LINE_CODE, /* where spaces matter */
    LINE_ROW,  /* of a table, with its column names */
    LINE_HEADING,
    LINE_MARGIN,    /* a running header or footer that is kept */
    LINE_FURNITURE, /* one that is not, an entry in the contents, or a heading's underline */
};

/* How a PDF sets a line off from its body text. */
enum line_style { STYLE_PLAIN, STYLE_LARGER, STYLE_BOLD, STYLE_LARGE };

struct line {
    struct slice text; /* without blanks at either end; the outline owns it */
    uint32_t page;     /* from 1 */
    uint32_t indent;   /* the bytes of blanks before the text */
    uint32_t level;    /* of a heading; one with a higher level stands under one with a lower */
    enum line_kind kind;
    enum line_style style;
    uint8_t points; /* the size of its type, in a PDF */
    bool is_in_margin;
    bool is_caption; /* of the rows under it, in whichever passage they are */
    bool is_listed;  /* the table of contents names it */
};

struct outline {
    struct line *lines;
    size_t n_lines;
    uint32_t n_pages; /* lines are added to the last one */
    bool has_pages;
    char warning[384]; /* what was left out, or "" */
};

/* Copies and cleans the text. The line is valid until the next is added. */
struct line *outline_add(struct outline *outline, enum line_kind kind, struct slice text);
void outline_add_blank(struct outline *outline);
void outline_free(struct outline *outline);

/* For plain text, takes the lines that a blank line sets off at either end of a page as its margins. */
void outline_find_margins(struct outline *outline);
/* For formats that mark neither, in this order. */
void outline_mark_furniture(struct outline *outline);
void outline_mark_headings(struct outline *outline);

#endif
