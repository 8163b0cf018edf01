/* Scores the values of an enum or a boolean as wholes, so that the choice among them, and its confidence, do
 * not hang on how their first tokens happen to overlap. Where values run to several tokens the model has to
 * be fed each in turn, as a probe that is then taken back. */
#ifndef SLM_SCHEMA_CHOICE_H
#define SLM_SCHEMA_CHOICE_H

#include "schema/certainty.h"

#define CHOICE_MAX_OPTIONS (SCHEMA_MAX_LITERALS + 1)
#define CHOICE_MAX_PROBE 64 /* tokens */
#define CHOICE_MAX_FORESEEN 3
#define CHOICE_MAX_FORESEEN_PROBE 4 /* tokens */

/* How an option's score ends, after its exact tokens. */
enum option_tail {
    TAIL_NONE,
    /* The model would join the last token to what follows, or "high" has to be told from "highest": any token
     * counts that starts as the last one does. */
    TAIL_TOKEN,
    TAIL_NUMBER, /* 1 has to be told from 12: any token counts that ends a number */
};

struct option {
    struct slice text;
    double score; /* log probability of the steps scored so far, and so a bound on the whole */
    uint64_t way; /* a hash of those steps */
    /* In one word, since every job has room for CHOICE_MAX_OPTIONS. */
    unsigned n_exact : 14; /* tokens, the common ones included */
    unsigned n_steps : 7, n_scored : 7;
    unsigned tail : 2;
    unsigned is_value : 1;  /* and not the bracket that leaves an array empty */
    unsigned is_greedy : 1; /* each step so far was the likeliest that any option has */
};

_Static_assert(TOKEN_TABLE_MAX_TEXT_BYTES < 1 << 14 && CHOICE_MAX_PROBE + 1 < 1 << 7,
               "an option's counts fit");

struct choice {
    struct slice pending; /* the text before the options, borrowed */
    size_t n_common;      /* tokens with which all options start */
    bool has_confidence;
    bool is_listed; /* the options are an enum's or a boolean's, and not a constant of each alternative */
    /* Set before choice_open. A call's options are scored only until the best is known, unless one is to be
     * drawn at random; and those of its enums from their first letter to their end. */
    bool is_call, is_drawn;
    /* The model's likeliest token after departure_depth steps of the greedy option, where no option has it;
     * or -1, if the model writes that option of its own accord. */
    int32_t departure_id;
    size_t departure_depth, n_probes;
    /* The next row of logits is the one after the common tokens and probe[0, depth). */
    int32_t probe[CHOICE_MAX_PROBE];
    size_t n_probe, depth;
    uint64_t way;
    /* The probes that are likely to come after this one, in that order. They may share its pass. */
    struct foreseen_probe {
        int32_t ids[CHOICE_MAX_FORESEEN_PROBE];
        uint32_t n_ids;
    } foreseen[CHOICE_MAX_FORESEEN];
    size_t n_foreseen;
    size_t n_options;
    struct option options[CHOICE_MAX_OPTIONS];
};

/* Whether the next value can only be a literal, and is one to score. */
bool choice_is_next(const struct matcher *matcher);
/* max_tokens, the common ones included, is the room for probes. False if an option cannot be encoded. */
bool choice_open(struct choice *choice, const struct matcher *matcher, struct slice pending,
                 size_t max_tokens, struct token_table *tokens);
/* Leaves the pending text and the option in the token table, its n_exact tokens first. */
bool choice_encode(const struct choice *choice, const struct option *option, struct token_table *tokens);
/* Takes the next row. Returns whether the scores are final. */
bool choice_score(struct choice *choice, const struct row *row, struct token_table *tokens);
/* Whether its score is that of all its steps. At least one option's is. */
static inline bool option_is_scored(const struct option *option)
{
    return option->n_scored == option->n_steps;
}
const struct option *choice_greedy(const struct choice *choice);
/* The probability of all values together; too high, if anything. */
double choice_total(const struct choice *choice);
/* Writes the start of the value that the model wanted instead of any option, as terminated text. */
void choice_write_departure(const struct choice *choice, struct token_table *tokens, char *out,
                            size_t capacity);

#endif
