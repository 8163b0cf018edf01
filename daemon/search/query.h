/* A question as the terms to look for, each with what finding it would mean. */
#ifndef SLMD_SEARCH_QUERY_H
#define SLMD_SEARCH_QUERY_H

#include <stddef.h>

#include "daemon/search/terms.h"

#define QUERY_MAX_TERMS 64

/* From the least telling to the most. */
enum role {
    ROLE_COMMON,   /* helps to rank, but is no reason to return a passage */
    ROLE_VARIANT,  /* another spelling, such as "startup" for "start up": it means nothing if absent */
    ROLE_FRAGMENT, /* of unspaced text: perhaps a word, perhaps the ends of two */
    ROLE_WORD,
    ROLE_CODE,
};

struct query {
    struct query_term {
        enum role role;
        char text[TERM_BYTES];
        char parts[TERM_BYTES]; /* of a code that has any, as a phrase: "e 042" */
    } terms[QUERY_MAX_TERMS];
    size_t n_terms;
};

/* Of a question with too many terms, the most telling are kept. */
void query_parse(struct query *query, const char *question, size_t n_bytes);

#endif
