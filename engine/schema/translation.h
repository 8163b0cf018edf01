/* Translating a call in tags or brackets into JSON, a byte at a time, for the matcher to judge. */
#ifndef SLM_SCHEMA_TRANSLATION_H
#define SLM_SCHEMA_TRANSLATION_H

#include "schema/matcher.h"
#include "text/call_syntax.h"

enum call_part {
    PART_FIXED, /* the rest of a tag, or of other text that leaves no choice */
    PART_NAME,
    PART_MEMBER, /* before a key, or the end of the arguments or of an object in brackets */
    PART_KEY,
    PART_NEXT,  /* after a call in a list */
    PART_END,   /* before the closing marker */
    PART_VALUE, /* at its start; the parts from here on are of values */
    PART_STRING,
    PART_JSON,
    PART_UNGUIDED, /* a bare value whose type only its whole text can tell */
};

/* What the model has made of the names of an enum so far. All zero at the start of each value. */
struct enum_odds {
    double log_chance; /* of the tokens written */
    double lost;       /* the chance of all the ways that left them for no name */
    bool has_departed; /* its likeliest token has been on such a way */
    int32_t departure_id;
};

/* Where the text is in the notation. Where it is in the schema is known to the matcher. */
struct call_position {
    enum call_part part, next; /* the second follows PART_FIXED */
    const char *tag;           /* what PART_FIXED still lacks, or the tag that a string may be ending with */
    size_t n_matched;          /* bytes of that second tag, or of those that PART_MEMBER allows */
    const char *closing_tag;   /* of the value */
    bool has_member;           /* so that the next key needs a comma */
    char quote;                /* that ends a string in brackets */
    bool is_escaped;
    struct enum_odds odds;
};

struct translation {
    struct call_position at;
    const struct call_syntax *syntax;
    bool is_single; /* a list has only one call */
    struct matcher *matcher, *spare;
};

/* After the opening marker, with a matcher that knows its schema. */
void translation_begin(struct translation *t);
/* How many bytes of the text are allowed. After one that is not, the translation is spoilt. */
size_t translation_read(struct translation *t, struct slice text);
/* Whether the closing marker may come. */
bool translation_may_end(struct translation *t);

#endif
