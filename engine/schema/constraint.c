/* What comes before and between values: a thought, free text, a marker. */
#include "schema/constraint.h"

#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "schema/notation.h"
#include "schema/shortest.h"
#include "schema/value.h"

#define MAX_LEAD_BYTES 32
#define ANSWER_SHARE 4 /* a thought leaves the answer one in so many of the spare tokens */

void constraint_lay_out(struct constraint_work *work, struct tokenizer *tokenizer, struct sampler *sampler,
                        struct arena *arena)
{
    work->sampler = sampler;
    token_table_lay_out(&work->tokens, tokenizer, sampler->n_vocab, arena);
    sampler_lay_out(&work->option_sampler, CHOICE_MAX_OPTIONS, arena);
    work->mask = arena_take(arena, sizeof *work->mask);
    work->row = arena_take(arena, sizeof *work->row);
    work->scores = arena_take(arena, CHOICE_MAX_OPTIONS * sizeof *work->scores);
}

/* What the model was trained to write before a required frame, and the answer drops. */
static const char *gap_before_frame(const struct constraint_rules *rules)
{
    if (rules->thinks)
        return rules->thinking.label[0] == '\0' ? "\n\n" : "";
    return rules->adds_space && rules->frame.open_id < 0 ? " " : "";
}

/* The text right before the value. With a marker, the gap comes before that instead. */
static void find_lead(const struct constraint_rules *rules, const char *gap, char *lead)
{
    snprintf(lead, MAX_LEAD_BYTES, "%s%s", rules->frame.open_id < 0 ? gap : "", rules->frame.before);
}

static size_t count_frame(const struct constraint_rules *rules, struct constraint_work *work)
{
    struct token_table *tokens = &work->tokens;
    const char *gap = gap_before_frame(rules);
    char lead[MAX_LEAD_BYTES];
    find_lead(rules, gap, lead);
    char bytes[TOKEN_TABLE_MAX_TEXT_BYTES];
    struct shortest_text text = { .bytes = bytes, .capacity = sizeof bytes };
    if (!shortest_append(&text, slice_of(lead)) || !shortest_write(rules->schema, &text) ||
        !token_table_encode(tokens, (struct slice){ bytes, text.n_bytes }, slice_of(rules->frame.after)))
        return SIZE_MAX;
    size_t n_tokens = tokens->encoded.n_ids + (rules->frame.close_id >= 0);
    /* JSON stands in for the other notations. Those with brackets have only the name and the arguments. */
    if (rules->frame.syntax && !call_syntax_has_tags(rules->frame.syntax) &&
        token_table_encode(tokens, slice_of("\"name\": \"\", \"arguments\": "), slice_of("")))
        n_tokens -= min_size(tokens->encoded.n_ids, n_tokens - 1);
    if (rules->frame.open_id < 0)
        return n_tokens;
    return token_table_encode(tokens, slice_of(gap), slice_of("")) ? n_tokens + tokens->encoded.n_ids + 1
                                                                   : SIZE_MAX;
}

size_t constraint_min_tokens(const struct constraint_rules *rules, struct constraint_work *work)
{
    if (!rules->frame.is_required)
        return 1;
    size_t n_tokens = count_frame(rules, work);
    return n_tokens == SIZE_MAX || !rules->thinks ? n_tokens : n_tokens + 1 + !rules->thinking.starts_open;
}

void constraint_start(struct constraint *constraint, const struct constraint_rules *rules)
{
    constraint->rules = *rules;
    constraint->phase = rules->frame.is_required ? PHASE_START : PHASE_FREE;
    constraint->was_cut = constraint->has_strayed = constraint->has_text = false;
    constraint->lead = (struct string_lead){ 0 };
    constraint->first_value_id = constraint->end_value_id = 0;
    constraint->n_prompt_ids = SIZE_MAX;
    constraint->certainty = 1;
    printer_start(&constraint->printer);
    constraint->in_thought = rules->thinking.starts_open;
    constraint->guess = -1;
    constraint->n_confidences = constraint->n_pointer_bytes = 0;
}

static void open_frame(struct constraint_step *step, const char *gap)
{
    const struct constraint_rules *rules = &step->constraint->rules;
    struct token_table *tokens = &step->work->tokens;
    if (rules->frame.open_id >= 0) {
        token_table_encode(tokens, slice_of(gap), slice_of(""));
        for (size_t i = 0; i < tokens->encoded.n_ids; i++)
            token_list_add(step->ids, tokens->encoded.ids[i]);
        token_list_add(step->ids, rules->frame.open_id);
    }
    if (rules->frame.syntax) {
        notation_begin(step);
        return;
    }
    char lead[MAX_LEAD_BYTES];
    find_lead(rules, gap, lead);
    value_begin(step, lead);
}

static struct slice trimmed_piece(const struct token_table *tokens, int32_t id)
{
    struct slice text = token_table_piece(tokens, id);
    while (text.n_bytes > 0 && (uint8_t)text.text[0] <= ' ')
        text = slice_from(text, 1);
    return text;
}

static bool opens_frame(const struct constraint_step *step, int32_t id)
{
    const struct constraint *constraint = step->constraint;
    if (constraint->in_thought || constraint->rules.frame.open_id >= 0)
        return !constraint->in_thought && id == constraint->rules.frame.open_id;
    struct slice text = trimmed_piece(&step->work->tokens, id);
    return !constraint->has_text && text.n_bytes > 0 && text.text[0] == '{';
}

/* The model's chance of starting a call with this token, or with another that is likely. */
static double chance_of_call(const struct constraint_step *step, int32_t id)
{
    const struct row *row = step->work->row;
    double chance = id >= 0 && opens_frame(step, id) ? row_probability(row, id) : 0;
    for (const struct likely_token *token = row->likely; token < row->likely + row->n_likely; token++)
        chance += token->id != id && opens_frame(step, token->id) ? token->probability : 0;
    return fmin(chance, 1);
}

static void begin(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    const struct constraint_rules *rules = &constraint->rules;
    if (!rules->thinks) {
        struct slice first = trimmed_piece(&step->work->tokens, step->work->row->best_id);
        constraint->has_strayed = first.n_bytes > 0 && !strchr("{[\"", first.text[0]);
        if (rules->frame.repeats) /* some call is required, and the model may think that none fits */
            constraint->certainty *= chance_of_call(step, step->work->row->best_id);
        open_frame(step, gap_before_frame(rules));
        return;
    }
    if (!rules->thinking.starts_open)
        token_list_add(step->ids, rules->thinking.open_id);
    size_t n_needed = 1 + count_frame(rules, step->work); /* with the marker that ends the thought */
    constraint->n_reserved = n_needed + (tokens_left(step) - n_needed) / ANSWER_SHARE;
    constraint->phase = PHASE_THOUGHT;
}

/* A thought is free, but it cannot be all of the answer. */
static void think(struct constraint_step *step, int32_t id)
{
    struct constraint *constraint = step->constraint;
    int32_t close_id = constraint->rules.thinking.close_id;
    bool is_over = id == close_id || tokenizer_is_end(step->work->tokens.tokenizer, id);
    if (!is_over && tokens_left(step) > constraint->n_reserved) {
        token_list_add(step->ids, id);
        return;
    }
    constraint->was_cut = !is_over;
    constraint->in_thought = false;
    token_list_add(step->ids, close_id);
    open_frame(step, gap_before_frame(&constraint->rules));
}

static void write_freely(struct constraint_step *step, int32_t id)
{
    struct constraint *constraint = step->constraint;
    const struct constraint_rules *rules = &constraint->rules;
    double chance = chance_of_call(step, id);
    constraint->certainty *= opens_frame(step, id) ? chance : 1 - chance;
    if (opens_frame(step, id)) {
        open_frame(step, "");
        return;
    }
    token_list_add(step->ids, id);
    if (id == rules->thinking.open_id || id == rules->thinking.close_id)
        constraint->in_thought = id == rules->thinking.open_id;
    else if (!constraint->in_thought && !tokenizer_is_marker(step->work->tokens.tokenizer, id))
        constraint->has_text |= trimmed_piece(&step->work->tokens, id).n_bytes > 0;
}

static void take_row(struct constraint_step *step, float *logits)
{
    struct constraint *constraint = step->constraint;
    constraint->guess = -1;
    if (constraint->phase >= PHASE_NOTATION) {
        (constraint->phase == PHASE_NOTATION ? notation_take : value_take)(step, logits);
        return;
    }
    int32_t id = sampler_pick(step->work->sampler, logits, step->sampling, step->ids->ids, step->ids->n_ids);
    (constraint->phase == PHASE_THOUGHT ? think : write_freely)(step, id);
}

void constraint_take(struct constraint *constraint, struct constraint_work *work, float *logits,
                     const struct engine_sampling *sampling, struct token_list *ids)
{
    struct constraint_step step = { constraint, work, sampling, ids, ids->n_ids, false };
    constraint->n_prompt_ids = min_size(constraint->n_prompt_ids, ids->n_ids);
    token_table_fill(&work->tokens);
    if (!row_open(work->row, logits, work->tokens.n_vocab))
        step_fail(&step, PHASE_FAILED, SAMPLER_FAILURE);
    else if (constraint->phase == PHASE_START)
        begin(&step);
    if (ids->n_ids == step.n_ids_before && constraint->phase < PHASE_DONE)
        take_row(&step, logits);
    value_check_room(&step);
}
