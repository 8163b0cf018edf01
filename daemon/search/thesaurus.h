/* Other words for a question's word. */
#ifndef SLMD_SEARCH_THESAURUS_H
#define SLMD_SEARCH_THESAURUS_H

#include <stdbool.h>
#include <stddef.h>

#include "daemon/search/terms.h"

#define MAX_SYNONYMS 16

struct synonyms {
    char texts[MAX_SYNONYMS][TERM_BYTES]; /* each a term, or two with a space between */
    size_t n_texts;
};

/* The term, which may be two with a space between, may be inflected. Returns whether it has any. */
bool thesaurus_find(struct synonyms *synonyms, const char *term);

#endif
