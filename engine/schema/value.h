/* Writing the value inside a frame. Only constraint.c uses it. */
#ifndef SLM_SCHEMA_VALUE_H
#define SLM_SCHEMA_VALUE_H

#include "schema/constraint.h"

/* One call of constraint_take. */
struct constraint_step {
    struct constraint *constraint;
    struct constraint_work *work;
    const struct engine_sampling *sampling;
    struct token_list *ids;
    size_t n_ids_before;
    bool is_row_spent; /* so that only a new token can bring another */
};

static inline size_t tokens_left(const struct constraint_step *step)
{
    return step->ids->n_ids < step->ids->capacity ? step->ids->capacity - step->ids->n_ids : 0;
}

/* Ends the answer in one of the phases from PHASE_FAILED on. */
void step_fail(struct constraint_step *step, enum constraint_phase phase, const char *failure);
/* Starts the value after `lead`, and writes what needs no model. */
void value_begin(struct constraint_step *step, const char *lead);
/* Takes the row, which is open in the working memory. */
void value_take(struct constraint_step *step, float *logits);
/* Ends a value that has run out of tokens, and keeps the ids within their capacity. */
void value_check_room(struct constraint_step *step);

#endif
