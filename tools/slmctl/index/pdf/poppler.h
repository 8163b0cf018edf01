/* Runs Poppler in a child process, which loads the library when a PDF is read. So no other command needs it,
 * and a file that crashes it costs only that file. */
#ifndef SLMCTL_INDEX_PDF_POPPLER_H
#define SLMCTL_INDEX_PDF_POPPLER_H

#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

/* In points, from the top left corner of the visible page. */
struct box {
    float left, top, right, bottom;
};

enum mark_kind {
    MARK_CHARACTER, /* with spaces and line ends, in Poppler's order */
    MARK_RULE,      /* a level or upright line; its box has no thickness */
    MARK_STRIKE,    /* what a StrikeOut annotation covers */
    MARK_DAMAGE,    /* Poppler has met an error, and gone on */
    MARK_PAGE_END,  /* its box is the page, and its code the number of pages */
};

enum font_trait { FONT_BOLD = 1, FONT_SYMBOL = 2, FONT_DINGBATS = 4 };

/* Something on a page. */
struct mark {
    enum mark_kind kind;
    struct box box;
    uint32_t code; /* in Unicode */
    float size;
    unsigned font_traits;
};

struct poppler {
    pid_t pid;
    FILE *marks;
    struct error *failure; /* shared with the child */
};

/* Call poppler_close only after a success. */
int poppler_open(struct poppler *poppler, const char *path, struct error *err);
/* False at the end, which a failure may have brought early. */
bool poppler_next(struct poppler *poppler, struct mark *mark);
/* Fails if the child has. */
int poppler_close(struct poppler *poppler, struct error *err);

#endif
