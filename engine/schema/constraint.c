/* What comes before the value: a thought, free text, a marker. */
#include <stdio.h>

#include "schema/turn.h"

#define MAX_LEAD_BYTES 32
#define ANSWER_SHARE 4 /* a thought leaves the answer one in so many of the spare tokens */

void constraint_lay_out(struct constraint_work *work, struct tokenizer *tokenizer, struct sampler *sampler,
                        struct arena *arena)
{
    work->sampler = sampler;
    lexicon_lay_out(&work->lexicon, tokenizer, sampler->n_vocab, arena);
    sampler_lay_out(&work->option_sampler, CHOICE_MAX_OPTIONS, arena);
    work->mask = arena_take(arena, sizeof *work->mask);
    work->rest = arena_take(arena, sizeof *work->rest);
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
    struct lexicon *lexicon = &work->lexicon;
    const char *gap = gap_before_frame(rules);
    char lead[MAX_LEAD_BYTES];
    find_lead(rules, gap, lead);
    matcher_start(work->mask->matchers, rules->schema);
    struct mask_rule rule = { slice_of(lead), slice_of(rules->frame.after), work->mask->matchers, false };
    if (!value_plan(&rule, work->rest) ||
        !lexicon_spell(lexicon, (struct slice){ work->rest->text, work->rest->n_bytes }, slice_of("")))
        return SIZE_MAX;
    size_t n_tokens = lexicon->spelt.n_ids + (rules->frame.close_id >= 0);
    if (rules->frame.open_id < 0)
        return n_tokens;
    return lexicon_spell(lexicon, slice_of(gap), slice_of("")) ? n_tokens + lexicon->spelt.n_ids + 1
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
    constraint->was_cut = constraint->is_closing = constraint->has_text = false;
    constraint->in_thought = rules->thinking.starts_open;
    constraint->guess = -1;
    constraint->n_confidences = constraint->n_pointer_bytes = 0;
}

static void open_frame(struct turn *turn, const char *gap)
{
    const struct constraint_rules *rules = &turn->constraint->rules;
    struct lexicon *lexicon = &turn->work->lexicon;
    if (rules->frame.open_id >= 0) {
        lexicon_spell(lexicon, slice_of(gap), slice_of(""));
        for (size_t i = 0; i < lexicon->spelt.n_ids; i++)
            token_list_add(turn->ids, lexicon->spelt.ids[i]);
        token_list_add(turn->ids, rules->frame.open_id);
    }
    char lead[MAX_LEAD_BYTES];
    find_lead(rules, gap, lead);
    value_begin(turn, lead);
}

static void begin(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    const struct constraint_rules *rules = &constraint->rules;
    if (!rules->thinks) {
        open_frame(turn, gap_before_frame(rules));
        return;
    }
    if (!rules->thinking.starts_open)
        token_list_add(turn->ids, rules->thinking.open_id);
    size_t n_needed = 1 + count_frame(rules, turn->work); /* with the marker that ends the thought */
    constraint->n_reserved = n_needed + (turn_tokens_left(turn) - n_needed) / ANSWER_SHARE;
    constraint->phase = PHASE_THOUGHT;
}

/* A thought is free, but it cannot be all of the answer. */
static void think(struct turn *turn, int32_t id)
{
    struct constraint *constraint = turn->constraint;
    int32_t close_id = constraint->rules.thinking.close_id;
    bool is_over = id == close_id || tokenizer_is_end(turn->work->lexicon.tokenizer, id);
    if (!is_over && turn_tokens_left(turn) > constraint->n_reserved) {
        token_list_add(turn->ids, id);
        return;
    }
    constraint->was_cut = !is_over;
    constraint->in_thought = false;
    token_list_add(turn->ids, close_id);
    open_frame(turn, gap_before_frame(&constraint->rules));
}

static void write_freely(struct turn *turn, int32_t id)
{
    struct constraint *constraint = turn->constraint;
    const struct constraint_rules *rules = &constraint->rules;
    struct slice text = lexicon_piece(&turn->work->lexicon, id);
    while (text.n_bytes > 0 && (uint8_t)text.text[0] <= ' ')
        text = slice_from(text, 1);
    bool is_first_brace = !constraint->has_text && text.n_bytes > 0 && text.text[0] == '{';
    if (!constraint->in_thought &&
        (rules->frame.open_id >= 0 ? id == rules->frame.open_id : is_first_brace)) {
        open_frame(turn, "");
        return;
    }
    token_list_add(turn->ids, id);
    if (id == rules->thinking.open_id || id == rules->thinking.close_id)
        constraint->in_thought = id == rules->thinking.open_id;
    else if (!constraint->in_thought && !tokenizer_is_marker(turn->work->lexicon.tokenizer, id))
        constraint->has_text |= text.n_bytes > 0;
}

void constraint_take(struct constraint *constraint, struct constraint_work *work, float *logits,
                     const struct engine_sampling *sampling, struct token_list *ids)
{
    struct turn turn = { constraint, work, sampling, ids, ids->n_ids, false };
    lexicon_fill(&work->lexicon);
    if (constraint->phase == PHASE_START)
        begin(&turn);
    if (ids->n_ids > turn.n_ids_before || constraint->phase >= PHASE_DONE)
        return;
    turn.is_row_spent = true;
    constraint->guess = -1;
    if (constraint->phase >= PHASE_VALUE) {
        value_take(&turn, logits);
        return;
    }
    int32_t id = sampler_pick(work->sampler, logits, sampling, ids->ids, ids->n_ids);
    if (id < 0)
        turn_fail(&turn, SAMPLER_FAILURE);
    else
        (constraint->phase == PHASE_THOUGHT ? think : write_freely)(&turn, id);
}
