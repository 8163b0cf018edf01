/* Which tokens may come next. */
#ifndef SLM_SCHEMA_MASK_H
#define SLM_SCHEMA_MASK_H

#include "schema/matcher.h"
#include "schema/token_table.h"

/* What the text must go on with: `pending`, and then what the matcher allows. No token may reach into a value
 * that a choice settles. */
struct mask_rule {
    struct slice pending;
    const struct matcher *matcher;
};

/* Working memory. */
struct mask {
    struct matcher matchers[2];
    uint8_t verdicts[1 << 16]; /* by a token's head */
};

/* How many bytes of the text the rule allows. *left is the rule for what follows those, valid until the mask
 * is used again. The rule's matcher is not one of the mask's. */
size_t mask_follow(struct mask *mask, const struct mask_rule *rule, struct slice text,
                   struct mask_rule *left);
/* An end token is allowed where the value may end. */
bool mask_allows(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                 int32_t id);
/* Sets the logit of each token that mask_allows refuses to minus infinity. */
void mask_apply(struct mask *mask, const struct token_table *tokens, const struct mask_rule *rule,
                float *logits);

#endif
