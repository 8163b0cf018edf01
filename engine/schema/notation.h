/* The constraint for a tool call in a notation other than JSON. */
#ifndef SLM_SCHEMA_NOTATION_H
#define SLM_SCHEMA_NOTATION_H

struct constraint_step;

/* After the opening marker. */
void notation_begin(struct constraint_step *step);
/* Takes the row in PHASE_NOTATION. */
void notation_take(struct constraint_step *step, float *logits);

#endif
