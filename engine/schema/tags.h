/* The constraint for a tool call that is written in tags, with bare values. */
#ifndef SLM_SCHEMA_TAGS_H
#define SLM_SCHEMA_TAGS_H

#include <stdbool.h>
#include <stddef.h>

enum tag_part {
    PART_FIXED, /* the rest of a tag */
    PART_NAME,
    PART_MEMBER, /* before an argument, or the end of the call */
    PART_KEY,
    PART_END,   /* before the closing marker */
    PART_VALUE, /* at its start; the parts from here on are of values */
    PART_STRING,
    PART_JSON,
    PART_UNGUIDED, /* a value whose type only its whole text can tell */
};

/* Where the text is in the tags. Where it is in the schema is known to the constraint's matcher. */
struct tag_position {
    enum tag_part part, next; /* the second follows PART_FIXED */
    const char *tag;          /* what PART_FIXED still lacks, or the tag that a string may be ending with */
    size_t n_matched;         /* bytes of that second tag, or of those that PART_MEMBER allows */
    const char *closing_tag;  /* of the value */
    bool has_member;
};

struct constraint_step;

/* After the opening marker. */
void tags_begin(struct constraint_step *step);
/* Takes the row in PHASE_TAGS. */
void tags_take(struct constraint_step *step, float *logits);

#endif
