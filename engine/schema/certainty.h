/* How sure the model was of a token. An answer's certainty is the product over its tokens, in which a doubt
 * about the value counts and one about its spelling does not. */
#ifndef SLM_SCHEMA_CERTAINTY_H
#define SLM_SCHEMA_CERTAINTY_H

#include "schema/mask.h"

#define ROW_MAX_LIKELY 512

/* A row of logits as probabilities. */
struct row {
    const float *logits;
    uint32_t n_vocab;
    int32_t best_id;
    double log_total; /* of exp(logit) */
    /* The tokens with a chance of 1 in ROW_MAX_LIKELY or more, which a mask laid on the logits leaves here.
     */
    struct likely_token {
        int32_t id;
        float probability;
    } likely[ROW_MAX_LIKELY];
    size_t n_likely;
};

/* Borrows the logits. False if none of them is a number. */
bool row_open(struct row *row, const float *logits, uint32_t n_vocab);
double row_probability(const struct row *row, int32_t id);

/* That the model goes on with the same value as token `id` does, as far as the rule allows that token. */
double certainty_in_value(const struct row *row, int32_t id, struct mask *mask,
                          const struct token_table *tokens, const struct mask_rule *rule);
/* Whether the text starts with a word for "no value", after any white space. */
bool text_says_null(struct slice text);

#endif
