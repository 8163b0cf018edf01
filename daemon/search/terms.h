/* Text as the terms that an index stores and a question looks for. What terms_scan yields is part of the
 * file format: a change to it needs a new version. */
#ifndef SLMD_SEARCH_TERMS_H
#define SLMD_SEARCH_TERMS_H

#include <stddef.h>

#define TERM_BYTES 64 /* with the NUL; a longer term is cut */

enum term_kind {
    TERM_WORD,      /* letters and digits */
    TERM_PART,      /* the same, within a compound: the "e" and the "042" of "E-042" */
    TERM_COMPOUND,  /* follows its parts: "e042" */
    TERM_CHARACTER, /* of a script that has no spaces */
    TERM_PAIR,      /* two such characters in a row; comes between them */
};

/* A term is UTF-8 in lower case and without accents. Of ASCII it has only letters, digits, '.', and a final
 * '_' that keeps the stemmer off it. */
typedef void term_sink(void *context, enum term_kind kind, const char *term);

/* A byte that is not UTF-8 separates terms. */
void terms_scan(const char *text, size_t n_bytes, term_sink *sink, void *context);

#endif
