/* One call of constraint_take. constraint.c has the text around the value, and value.c the value. */
#ifndef SLM_SCHEMA_TURN_H
#define SLM_SCHEMA_TURN_H

#include "schema/constraint.h"

struct turn {
    struct constraint *constraint;
    struct constraint_work *work;
    const struct engine_sampling *sampling;
    struct token_list *ids;
    size_t n_ids_before;
    bool is_row_spent; /* so that only a new token can bring another */
};

static inline size_t turn_tokens_left(const struct turn *turn)
{
    return turn->ids->n_ids < turn->ids->capacity ? turn->ids->capacity - turn->ids->n_ids : 0;
}

static inline void turn_fail(struct turn *turn, const char *failure)
{
    turn->constraint->phase = PHASE_FAILED;
    turn->constraint->failure = failure;
}

/* Sets `rest` to the rule's pending text, the matcher's shortest end and what comes after it. */
bool value_plan(const struct mask_rule *rule, struct rest *rest);
/* Starts the value after `lead`, and writes what needs no model. */
void value_begin(struct turn *turn, const char *lead);
/* For PHASE_VALUE and PHASE_CHOICE. */
void value_take(struct turn *turn, float *logits);

#endif
