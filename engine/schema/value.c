/* The text of a value on its way to the matcher, the printer and the tokens; what needs no model; and
 * choices. */
#include "schema/value.h"

#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "schema/pointer.h"

/* Tokens of pending text before a choice: what a value could join with, and is encoded again for every
 * option. */
#define N_KEPT_BEFORE_CHOICE 2

static struct slice pending_of(const struct constraint *constraint)
{
    return (struct slice){ constraint->pending, constraint->n_pending_bytes };
}

/* --- Failing --- */

void step_fail(struct constraint_step *step, enum constraint_phase phase, const char *failure)
{
    struct constraint *constraint = step->constraint;
    if (constraint->phase >= PHASE_FAILED)
        return;
    constraint->phase = phase;
    snprintf(constraint->failure, sizeof constraint->failure, "%s", failure);
}

/* Of the place that the text has reached. Returns its length, which may exceed the capacity. */
static size_t find_pointer(const struct constraint_step *step, char *out, size_t capacity)
{
    struct pointer pointer = { .text = { .bytes = out, .capacity = capacity } };
    for (size_t i = step->constraint->first_value_id; i < min_size(step->ids->n_ids, step->ids->capacity);
         i++)
        pointer_follow(&pointer, token_table_piece(&step->work->tokens, step->ids->ids[i]));
    pointer_follow(&pointer, pending_of(step->constraint));
    return pointer.text.n_bytes;
}

void value_fail_at_field(struct constraint_step *step, enum constraint_phase phase, const char *before,
                         struct slice text, const char *after)
{
    char pointer[128] = "", failure[sizeof step->constraint->failure];
    size_t n_bytes = min_size(find_pointer(step, pointer, sizeof pointer), sizeof pointer);
    snprintf(failure, sizeof failure, "%.*s%s%s%.*s%s", (int)n_bytes, pointer, n_bytes > 0 ? ": " : "",
             before, (int)min_size(text.n_bytes, MAX_QUOTED_BYTES), text.text, after);
    step_fail(step, phase, failure);
}

/* --- Text and tokens --- */

/* After the matcher has had the byte. */
static void note_indent(struct constraint *constraint, char byte)
{
    const struct matcher_state *state = constraint->matcher.states;
    uint8_t *indent = &constraint->indents[state->depth];
    if (state->mode == MODE_OPENED)
        *indent = byte == '\n'                         ? 1
                  : json_is_space(byte) && *indent > 0 ? min_size(*indent + 1, UINT8_MAX)
                                                       : 0;
}

void value_accept(struct constraint_step *step, struct slice text)
{
    struct constraint *constraint = step->constraint;
    struct matcher *matcher = &constraint->matcher, *next = step->work->mask->matchers;
    for (size_t i = 0; i < text.n_bytes; i++) {
        if (constraint->n_pending_bytes == sizeof constraint->pending ||
            constraint->printer.n_bytes + PRINTER_MAX_GROWTH > PRINTER_MAX_BYTES ||
            !matcher_step(matcher, text.text[i], next)) {
            step_fail(step, PHASE_INCOMPLETE, "the answer is nested too deeply, or has too many keys");
            return;
        }
        if (constraint->lead.is_led && matcher_modes(next) & 1 << MODE_AFTER && !value_end_lead(step))
            return;
        printer_add(&constraint->printer, matcher, text.text[i], next);
        matcher_copy(matcher, next);
        note_indent(constraint, text.text[i]);
        constraint->pending[constraint->n_pending_bytes++] = text.text[i];
    }
}

/* A model that has begun to write a line for each member goes on best if its commas are followed so too. */
static void accept_forced(struct constraint_step *step, char byte)
{
    const struct matcher *matcher = &step->constraint->matcher;
    size_t indent = byte == ' ' && matcher->last_byte == ',' && matcher_modes(matcher) & MODES_BETWEEN
                        ? step->constraint->indents[matcher->states->depth]
                        : 0;
    value_accept(step, indent > 0 ? slice_of("\n") : (struct slice){ &byte, 1 });
    for (size_t i = 1; i < indent; i++)
        value_accept(step, slice_of(" "));
}

void value_drop_pending(struct constraint *constraint, size_t n_bytes)
{
    constraint->n_pending_bytes -= n_bytes;
    memmove(constraint->pending, constraint->pending + n_bytes, constraint->n_pending_bytes);
}

/* Writes tokens that were encoded from the pending text. */
static void write_encoded(struct constraint_step *step, size_t n_tokens)
{
    const struct token_table *tokens = &step->work->tokens;
    size_t n_bytes = 0;
    for (size_t i = 0; i < n_tokens; i++) {
        token_list_add(step->ids, tokens->encoded.ids[i]);
        n_bytes += token_table_piece(tokens, tokens->encoded.ids[i]).n_bytes;
    }
    value_drop_pending(step->constraint, n_bytes);
}

/* Writes the pending text but for its last n_kept tokens, which the model may want to join to what follows.
 */
static void write_pending(struct constraint_step *step, size_t n_kept)
{
    struct token_table *tokens = &step->work->tokens;
    if (!token_table_encode(tokens, pending_of(step->constraint), slice_of(""))) {
        step_fail(step, PHASE_FAILED, "the model's vocabulary cannot spell a text of the schema");
        return;
    }
    size_t n_tokens = tokens->encoded.n_ids - min_size(n_kept, tokens->encoded.n_ids);
    step->constraint->guess = n_tokens + 1 == tokens->encoded.n_ids ? tokens->encoded.ids[n_tokens] : -1;
    write_encoded(step, n_tokens);
}

/* As write_pending, but it keeps nothing if otherwise the model would get no new token to go on from. */
static void hand_over(struct constraint_step *step, size_t n_kept)
{
    write_pending(step, n_kept);
    if (step->is_row_spent && step->ids->n_ids == step->n_ids_before)
        write_pending(step, 0);
}

static void end_value(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    const struct schema_frame *frame = &constraint->rules.frame;
    if (!json_is_space(constraint->matcher.last_byte))
        value_accept(step, slice_of(frame->after));
    write_pending(step, 0);
    if (constraint->phase != PHASE_VALUE || step->ids->n_ids > step->ids->capacity)
        return;
    constraint->end_value_id = step->ids->n_ids;
    if (frame->close_id >= 0 && tokens_left(step) > 0)
        token_list_add(step->ids, frame->close_id);
    bool goes_on = frame->repeats && tokens_left(step) > 0 && step->ids->n_ids > step->n_ids_before;
    constraint->was_cut |= frame->repeats && tokens_left(step) == 0;
    constraint->phase = goes_on ? PHASE_FREE : PHASE_DONE;
}

/* --- Choices --- */

static void add_confidence(struct constraint_step *step, double confidence)
{
    struct constraint *constraint = step->constraint;
    char *pointer = constraint->pointers + constraint->n_pointer_bytes;
    size_t room = ENGINE_MAX_POINTER_BYTES - constraint->n_pointer_bytes;
    size_t n_bytes =
        constraint->n_confidences < ENGINE_MAX_CONFIDENCES ? find_pointer(step, pointer, room) : room;
    if (n_bytes >= room)
        return;
    pointer[n_bytes] = '\0';
    constraint->confidences[constraint->n_confidences++] = (struct engine_confidence){ pointer, confidence };
    constraint->n_pointer_bytes += n_bytes + 1;
}

/* While a choice is open, the pending text stays whole, though the common tokens hold part of it. */
static void take_back_common(struct constraint_step *step)
{
    step->ids->n_ids -= step->constraint->choice.n_common;
}

static void write_option(struct constraint_step *step, const struct option *option)
{
    struct constraint *constraint = step->constraint;
    const struct choice *choice = &constraint->choice;
    constraint->certainty *= fmin(exp(option->score), 1);
    if (choice->has_confidence && option->is_value)
        add_confidence(step, exp(option->score) / choice_total(choice));
    constraint->phase = PHASE_VALUE;
    value_accept(step, option->text);
    if (constraint->phase != PHASE_VALUE)
        return;
    printer_end_number(&constraint->printer, &constraint->matcher);
    matcher_end_scalar(&constraint->matcher);
    choice_encode(choice, option, &step->work->tokens);
    write_encoded(step, option->n_exact);
}

void value_open_choice(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct choice *choice = &constraint->choice;
    struct token_table *tokens = &step->work->tokens;
    hand_over(step, N_KEPT_BEFORE_CHOICE);
    constraint->guess = -1;
    choice->is_call = constraint->rules.is_call;
    choice->is_drawn = step->sampling->temperature > 0;
    if (!choice_open(choice, &constraint->matcher, pending_of(constraint), tokens_left(step), tokens))
        step_fail(step, PHASE_FAILED, "the model's vocabulary cannot spell a text of the schema");
    if (constraint->phase != PHASE_VALUE)
        return;
    if (choice->n_options == 1 && !(choice->is_call && choice->is_listed)) {
        write_option(step, choice->options);
        return;
    }
    choice_encode(choice, choice->options, tokens);
    for (size_t i = 0; i < choice->n_common; i++)
        token_list_add(step->ids, tokens->encoded.ids[i]);
    constraint->phase = PHASE_CHOICE;
}

/* What the model writes of its own accord stands, even if another option is likelier as a whole. */
static const struct option *pick_option(struct constraint_step *step)
{
    const struct choice *choice = &step->constraint->choice;
    if (!choice->is_drawn && choice->departure_id < 0)
        return choice_greedy(choice);
    struct engine_sampling sampling = value_sampling(step->sampling);
    float *scores = step->work->scores;
    for (size_t i = 0; i < CHOICE_MAX_OPTIONS; i++) {
        bool is_candidate = i < choice->n_options && option_is_scored(&choice->options[i]);
        scores[i] = is_candidate ? (float)choice->options[i].score : -INFINITY;
    }
    return &choice->options[sampler_pick(&step->work->option_sampler, scores, &sampling, NULL,
                                         step->ids->n_ids)];
}

static void choose(struct constraint_step *step)
{
    const struct choice *choice = &step->constraint->choice;
    const struct option *option = pick_option(step);
    /* A boolean has no third value that the model could mean, and a list or an object has too many spellings
     * for the chance of one to tell. */
    bool is_unwanted = choice->is_call && choice->is_listed && !strchr("tf[]{", option->text.text[0]) &&
                       choice->departure_id >= 0 && choice_total(choice) < MIN_ENUM_CHANCE;
    step->is_row_spent = true;
    take_back_common(step);
    if (!is_unwanted) {
        write_option(step, option);
        return;
    }
    char text[MAX_QUOTED_BYTES];
    choice_write_departure(choice, &step->work->tokens, text, sizeof text);
    value_fail_at_field(step, PHASE_OUT_OF_RANGE, "the model began to write ", slice_of(text),
                        ", which is none of the field's values");
}

/* After a bracket the model is asked first, since it may want a line break or an empty array. */
static bool must_choose(const struct matcher *matcher)
{
    return choice_is_next(matcher) && !(matcher_modes(matcher) & 1 << MODE_OPENED);
}

/* Writes on until the model is needed or the value is done. */
static void advance(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    const struct matcher *matcher = &constraint->matcher;
    while (constraint->phase == PHASE_VALUE && step->ids->n_ids <= step->ids->capacity) {
        int byte = matcher_forced_byte(matcher);
        bool has_room =
            max_size(constraint->printer.n_bytes, constraint->n_pending_bytes) < CONSTRAINT_MAX_RUN_BYTES;
        if (matcher_has_ended(matcher)) {
            end_value(step);
        } else if (has_room && byte != ' ' && must_choose(matcher)) {
            value_open_choice(step);
        } else if (has_room && byte >= 0 && (byte == ' ' || !choice_is_next(matcher))) {
            accept_forced(step, (char)byte);
        } else {
            step->is_row_spent |= !has_room;
            hand_over(step, 1);
            return;
        }
    }
}

void value_begin(struct constraint_step *step, const char *lead)
{
    struct constraint *constraint = step->constraint;
    matcher_start(&constraint->matcher, constraint->rules.schema);
    constraint->n_pending_bytes = snprintf(constraint->pending, sizeof constraint->pending, "%s", lead);
    constraint->first_value_id = step->ids->n_ids;
    constraint->end_value_id = SIZE_MAX;
    constraint->phase = PHASE_VALUE;
    advance(step);
}

/* A row serves until a token is written after it. */
void value_take(struct constraint_step *step, float *logits)
{
    struct constraint *constraint = step->constraint;
    do {
        if (constraint->phase == PHASE_COMMA) {
            value_settle_comma(step);
        } else if (constraint->phase == PHASE_CHOICE) {
            if (!choice_score(&constraint->choice, step->work->row, &step->work->tokens))
                return;
            choose(step);
        } else if (!must_choose(&constraint->matcher)) {
            value_pick(step, logits);
        }
        advance(step);
    } while (step->ids->n_ids == step->n_ids_before && constraint->phase >= PHASE_VALUE &&
             constraint->phase < PHASE_DONE);
}

/* --- Running out of tokens --- */

/* Closes a string that the model has begun, if brackets are all that the value lacks then. Nothing is printed
 * otherwise. */
static bool close_early(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct matcher *matchers = step->work->mask->matchers;
    char end[1 + SCHEMA_MAX_DEPTH] = "\"";
    size_t n_bytes = 1;
    if (constraint->rules.is_call || !matcher_drop_partial_character(&constraint->matcher) ||
        !matcher_step(&constraint->matcher, '"', &matchers[1]))
        return false;
    for (; !matcher_may_end(&matchers[n_bytes % 2]); n_bytes++) {
        const struct matcher *now = &matchers[n_bytes % 2];
        end[n_bytes] = matcher_step(now, '}', &matchers[1 - n_bytes % 2]) ? '}' : ']';
        if (!matcher_step(now, end[n_bytes], &matchers[1 - n_bytes % 2]))
            return false;
    }
    printer_drop_partial_character(&constraint->printer);
    value_accept(step, (struct slice){ end, n_bytes });
    return true;
}

void value_check_room(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    bool is_out =
        constraint->phase >= PHASE_VALUE && constraint->phase < PHASE_DONE && tokens_left(step) == 0;
    step->ids->n_ids = max_size(min_size(step->ids->n_ids, step->ids->capacity), step->n_ids_before);
    if (is_out && close_early(step)) {
        constraint->was_cut = true;
        constraint->phase = PHASE_DONE;
    } else if (is_out) {
        step_fail(step, PHASE_INCOMPLETE, "max_tokens or the context ran out before the answer was whole");
    }
}
