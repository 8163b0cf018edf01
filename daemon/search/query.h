/* A question as the terms to look for, each with what finding it would mean. */
#ifndef SLMD_SEARCH_QUERY_H
#define SLMD_SEARCH_QUERY_H

#include <stdbool.h>
#include <stddef.h>

#include "daemon/search/terms.h"

#define QUERY_MAX_TERMS 64

/* From the least telling to the most. */
enum phrase_kind {
    PHRASE_COMMON,   /* helps to rank, but is no reason to return a passage */
    PHRASE_VARIANT,  /* another spelling, such as "startup" for "start up": it means nothing if absent */
    PHRASE_FRAGMENT, /* of unspaced text: perhaps a word, perhaps the ends of two */
    PHRASE_WORD,
    PHRASE_CODE,
};

/* What it means if no passage has a term. */
enum term_need {
    NEED_NONE,
    NEED_UNLESS_CODE, /* a code or a name: there are no sources, unless another code is found */
    NEED_ALWAYS,      /* a maker, or the code that the question is about */
};

struct query {
    struct query_term {
        enum phrase_kind kind;
        enum term_need need;
        bool is_announced; /* it follows "fault" or the like */
        char text[TERM_BYTES];
        char parts[TERM_BYTES]; /* of a code that has any, as a phrase: "e 042"; or its number alone */
    } terms[QUERY_MAX_TERMS];
    size_t n_terms;
    bool is_english; /* for certain, and so no mere list of words */
    bool is_foreign; /* in another language than English */
};

/* Of a question with too many terms, the most telling are kept. */
void query_parse(struct query *query, const char *question, size_t n_bytes);

#endif
