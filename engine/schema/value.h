/* Writing the value inside a frame. Only the constraint's own files use it. */
#ifndef SLM_SCHEMA_VALUE_H
#define SLM_SCHEMA_VALUE_H

#include "schema/constraint.h"

#define MAX_QUOTED_BYTES 64 /* of the model's text, in a failure */
/* Below this chance for all its names together, the model means something that a tool's enum does not have.
 * In HWU64's commands to SmolLM2 360M, a room that was listed had 0.9 or more, and most others under 0.3. */
#define MIN_ENUM_CHANCE 0.3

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
/* For a date or time that the tokens and the matcher have had, and that the model ends with `next`, or with
 * Z. What it lacks can then be added, and nothing changed. `add` does that if the schema allows it. False if
 * the model's token is still to be dealt with. */
bool value_end_date(struct constraint_step *step, struct slice next,
                    bool (*add)(struct constraint_step *step, struct slice text));

/* Between the files value*.c. */

/* No penalty acts inside a value, whose right text is often in the prompt. */
static inline struct engine_sampling value_sampling(const struct engine_sampling *sampling)
{
    return (struct engine_sampling){ .temperature = sampling->temperature,
                                     .top_k = sampling->top_k,
                                     .top_p = sampling->top_p,
                                     .min_p = sampling->min_p,
                                     .repeat_penalty = 1,
                                     .seed = sampling->seed };
}

/* Gives text that the matcher allows to it and to the printer, and makes it pending. */
void value_accept(struct constraint_step *step, struct slice text);
void value_drop_pending(struct constraint *constraint, size_t n_bytes);
/* The failure is the field's pointer and then the three texts. */
void value_fail_at_field(struct constraint_step *step, enum constraint_phase phase, const char *before,
                         struct slice text, const char *after);
/* Writes the tokens that all options start with, or the only option. */
void value_open_choice(struct constraint_step *step);
/* If the model is repeating itself without end, has a free text in which it does so cut short. */
void value_end_loop(struct constraint_step *step);
/* The token is allowed for n_allowed bytes, which lead to a `matcher` in a string. False if the model may be
 * led on. */
bool value_leave_string(struct constraint_step *step, struct slice piece, const struct matcher *matcher,
                        size_t n_allowed);
/* Before the byte that ends a value in which the model was led. False if that has failed the answer. */
bool value_end_lead(struct constraint_step *step);
/* The last bytes of the string that is open after `start`, and then `rest` up to a quote, in
 * out[INPUT_MAX_SOUGHT_BYTES]. */
struct slice value_meant_string(const struct constraint_step *step, struct slice start, struct slice rest,
                                char *out);
bool value_takes_text(struct constraint_step *step, struct slice text);
/* These fail the answer for a string of the model's, which may end inside a character. */
void value_refuse_string(struct constraint_step *step, const char *before, struct slice text,
                         const char *after);
void value_refuse_meant(struct constraint_step *step, struct slice meant);
/* Takes the token if it is part of a date, time or duration that will be spelt anew, or if it would end a
 * date that lacks something. A token to which the model was led starts none. */
bool value_take_respelt(struct constraint_step *step, int32_t id, bool is_led);
/* These take the row: the second in PHASE_COMMA. */
void value_pick(struct constraint_step *step, float *logits);
void value_settle_comma(struct constraint_step *step);

#endif
