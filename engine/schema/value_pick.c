/* The model's own token is taken wherever the schema allows it. Where it does not, the token may still show
 * that the model has ended a number or a string, or wants a value that cannot be had. Only otherwise is the
 * model led on, by a mask. */
#include "schema/value.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"

static struct mask_rule rule_of(const struct constraint *constraint)
{
    return (struct mask_rule){ { constraint->pending, constraint->n_pending_bytes }, &constraint->matcher };
}

/* What the printer holds back, and then `more`, is what the model wrote. */
static void refuse_number(struct constraint_step *step, struct slice more)
{
    char text[MAX_QUOTED_BYTES];
    struct slice held = printer_held(&step->constraint->printer);
    snprintf(text, sizeof text, "%.*s%.*s", (int)held.n_bytes, held.text, (int)more.n_bytes, more.text);
    value_fail_at_field(step, PHASE_OUT_OF_RANGE, "the model wrote ", slice_of(text),
                        ", which is outside the field's type or range");
}

/* The model has ended a number with `rest`, which the schema does not allow there. A unit or a full stop
 * after it is harmless, but 1/2, 12:30, 0x1F and 4.5k are not 1, 12, 0 and 4.5. */
static void end_number(struct constraint_step *step, struct slice rest)
{
    struct constraint *constraint = step->constraint;
    bool goes_on =
        rest.n_bytes > 0 && (isdigit((unsigned char)rest.text[0]) ||
                             (rest.n_bytes == 1 && rest.text[0] && strchr("./:-+*^_xkKM", rest.text[0])));
    if (goes_on || !(matcher_modes(&constraint->matcher) & 1 << MODE_AFTER)) {
        refuse_number(step, goes_on ? rest : slice_of(""));
        return;
    }
    printer_end_number(&constraint->printer, &constraint->matcher);
    matcher_end_scalar(&constraint->matcher);
}

static bool expects_number(struct constraint_step *step)
{
    const struct matcher *matcher = &step->constraint->matcher;
    struct matcher *next = step->work->mask->matchers;
    return matcher_modes(matcher) & 1 << MODE_VALUE && matcher_step(matcher, '0', next) &&
           matcher_modes(next) & 1 << MODE_NUMBER;
}

/* The model wants a string to be longer or shorter than it may be. */
static void end_string(struct constraint_step *step)
{
    if (step->constraint->rules.is_call) {
        value_fail_at_field(step, PHASE_OUT_OF_RANGE, "the model wrote a text that is too ",
                            slice_of(matcher_is_string_full(&step->constraint->matcher) ? "long" : "short"),
                            " for the field");
        return;
    }
    value_accept(step, slice_of("\""));
    step->constraint->was_cut = true;
}

/* The model wants a list to be longer than it may be. */
static void end_list(struct constraint_step *step)
{
    if (step->constraint->rules.is_call) {
        value_fail_at_field(step, PHASE_OUT_OF_RANGE, "the model wrote a list that is too ", slice_of("long"),
                            " for the field");
        return;
    }
    value_accept(step, slice_of("]"));
    step->constraint->was_cut = true;
}

static void weigh(struct constraint_step *step, int32_t id)
{
    struct mask_rule rule = rule_of(step->constraint);
    step->constraint->certainty *=
        certainty_in_value(step->work->row, id, step->work->mask, &step->work->tokens, &rule);
}

/* For a token that is not allowed as a whole. False, with nothing done, if it settles nothing about the
 * value. */
static bool take_start(struct constraint_step *step, int32_t id)
{
    struct constraint *constraint = step->constraint;
    const struct token_table *tokens = &step->work->tokens;
    struct slice piece = tokens->heads[id] != 0 ? token_table_piece(tokens, id) : slice_of("");
    struct mask_rule rule = rule_of(constraint), left;
    size_t n_allowed = mask_follow(step->work->mask, &rule, piece, &left);
    if (left.pending.n_bytes > 0)
        return false;
    constraint->has_strayed |= !choice_is_next(left.matcher);
    struct slice start = { piece.text + rule.pending.n_bytes, n_allowed - rule.pending.n_bytes };
    struct slice rest = slice_from(piece, n_allowed);
    unsigned modes = matcher_modes(left.matcher);
    bool in_number = modes & 1 << MODE_NUMBER;
    bool misfits =
        rest.n_bytes > 0 && (rest.text[0] == '"' ? constraint->rules.is_call && modes == 1 << MODE_STRING
                                                 : matcher_is_string_full(left.matcher));
    bool overflows = rest.n_bytes > 0 && rest.text[0] == ',' && matcher_is_list_full(left.matcher);
    misfits &= !constraint->lead.is_shortened;
    if (modes & 1 << MODE_STRING && value_leave_string(step, piece, left.matcher, n_allowed))
        return true;
    while (modes & MODES_BETWEEN & ~(1 << MODE_OPENED) && start.n_bytes > 0 &&
           json_is_space(start.text[start.n_bytes - 1]))
        start.n_bytes--;
    if (!in_number && !misfits && !overflows && (start.n_bytes == 0 || modes & ~MODES_BETWEEN)) {
        if (text_says_null(piece) && expects_number(step))
            refuse_number(step, rest);
        return constraint->phase != PHASE_VALUE;
    }
    weigh(step, id);
    value_accept(step, start);
    if (in_number)
        end_number(step, rest);
    else if (misfits)
        end_string(step);
    else if (overflows)
        end_list(step);
    return true;
}

/* Whether the text before the value has the number that is being written, then a comma, and then a digit. */
static bool may_be_grouped(const struct constraint_step *step)
{
    struct slice number = printer_held(&step->constraint->printer);
    size_t n_matched = 0;
    for (size_t i = 0; i < step->constraint->first_value_id; i++) {
        struct slice piece = token_table_piece(&step->work->tokens, step->ids->ids[i]);
        for (const char *byte = piece.text; byte < piece.text + piece.n_bytes; byte++) {
            if (n_matched > number.n_bytes && isdigit((unsigned char)*byte))
                return true;
            bool matches = n_matched <= number.n_bytes &&
                           *byte == (n_matched < number.n_bytes ? number.text[n_matched] : ',');
            n_matched = matches ? n_matched + 1 : *byte == number.text[0];
        }
    }
    return false;
}

/* 1,500 and 2,5 are not 1 and 2. Where the model may be copying such a number, its next token has to tell. */
static bool doubts_comma(const struct constraint_step *step, int32_t id)
{
    const struct matcher *matcher = &step->constraint->matcher;
    const struct matcher_state *state = matcher->states;
    bool in_array =
        state->depth > 0 && matcher->schema->nodes[state->levels[state->depth - 1].node].kind == NODE_ARRAY;
    return matcher_modes(matcher) & 1 << MODE_NUMBER && !in_array &&
           slice_is(token_table_piece(&step->work->tokens, id), ",") && may_be_grouped(step);
}

/* The comma is among the tokens, and the matcher has it only if another member may follow. */
void value_settle_comma(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct slice next = token_table_piece(&step->work->tokens, step->work->row->best_id);
    bool goes_on = next.n_bytes > 0 && isdigit((unsigned char)next.text[0]);
    constraint->phase = PHASE_VALUE;
    step->ids->n_ids--; /* for the pointer */
    if (goes_on) {
        char text[] = { ',', next.text[0], '.', '.', '.' };
        refuse_number(step, (struct slice){ text, sizeof text });
    } else {
        end_number(step, slice_of(""));
    }
    step->ids->n_ids++;
    if (constraint->phase == PHASE_VALUE &&
        matcher_step(&constraint->matcher, ',', step->work->mask->matchers)) {
        value_accept(step, slice_of(","));
        value_drop_pending(constraint, 1);
    }
}

static void take_token(struct constraint_step *step, int32_t id)
{
    struct constraint *constraint = step->constraint;
    weigh(step, id);
    if (step->work->tokens.heads[id] == 0) { /* the end of the turn, after a number that is the whole value */
        printer_end_number(&constraint->printer, &constraint->matcher);
        matcher_end_scalar(&constraint->matcher);
        return;
    }
    struct slice piece = token_table_piece(&step->work->tokens, id);
    value_accept(step, slice_from(piece, min_size(piece.n_bytes, constraint->n_pending_bytes)));
    value_drop_pending(constraint, min_size(piece.n_bytes, constraint->n_pending_bytes));
    token_list_add(step->ids, id);
}

/* Whether the token is only a part of the pending one. The rest would then come in pieces that the model has
 * never seen there, and that lead it astray. */
static bool splits_pending(const struct constraint_step *step, int32_t id)
{
    return token_table_piece(&step->work->tokens, id).n_bytes < step->constraint->n_pending_bytes;
}

/* The second draw is independent of the first, so that together they draw from the allowed tokens fairly. */
static void guide(struct constraint_step *step, float *logits, struct engine_sampling sampling)
{
    struct constraint *constraint = step->constraint;
    struct mask_rule rule = rule_of(constraint);
    constraint->matcher.is_guiding = true;
    mask_apply(step->work->mask, &step->work->tokens, &rule, logits);
    constraint->matcher.is_guiding = false;
    sampling.seed = ~sampling.seed;
    int32_t id;
    while ((id = sampler_pick(step->work->sampler, logits, &sampling, NULL, step->ids->n_ids)) >= 0 &&
           splits_pending(step, id))
        logits[id] = -INFINITY;
    if (id < 0)
        step_fail(step, PHASE_INCOMPLETE,
                  "the answer is nested too deeply, or has too many or repeated keys");
    else if (!value_take_respelt(step, id, true))
        take_token(step, id);
}

void value_pick(struct constraint_step *step, float *logits)
{
    struct constraint_work *work = step->work;
    struct engine_sampling sampling = value_sampling(step->sampling);
    struct mask_rule rule = rule_of(step->constraint);
    value_end_loop(step);
    int32_t id = sampling.temperature == 0
                     ? work->row->best_id
                     : sampler_pick(work->sampler, logits, &sampling, NULL, step->ids->n_ids);
    if (value_take_respelt(step, id, false))
        return;
    if (doubts_comma(step, id)) {
        weigh(step, id);
        token_list_add(step->ids, id);
        step->constraint->phase = PHASE_COMMA;
    } else if (!splits_pending(step, id) && mask_allows(work->mask, &work->tokens, &rule, id)) {
        take_token(step, id);
    } else {
        bool is_settled = take_start(step, id);
        if (step->constraint->phase == PHASE_VALUE && matcher_modes(rule.matcher) == 1 << MODE_OPENED &&
            choice_is_next(rule.matcher))
            value_open_choice(step);
        else if (!is_settled)
            guide(step, logits, sampling);
    }
}
