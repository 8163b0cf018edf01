/* Writes the value. One invariant keeps it valid: the tokens of the constraint's rest fit into those that are
 * left. A step is taken only if the rest after it fits too, and otherwise the rest is what gets written. */
#include <math.h>

#include "schema/pointer.h"
#include "schema/turn.h"

/* Of pending text before a choice: what a value could join with, and is spelled again for every option. */
#define MAX_CHOICE_PENDING_BYTES 48
#define N_KEPT_BEFORE_CHOICE 4

static struct slice whole(const struct rest *rest)
{
    return (struct slice){ rest->text, rest->n_bytes };
}

static struct mask_rule rule_of(const struct constraint *constraint)
{
    const struct rest *rest = &constraint->rest;
    return (struct mask_rule){ .pending = { rest->text, rest->n_pending },
                               .after = slice_from(whole(rest), rest->n_bytes - rest->n_after),
                               .matcher = &constraint->matcher,
                               .stops_at_choice = !constraint->rules.is_call };
}

bool value_plan(const struct mask_rule *rule, struct rest *rest)
{
    struct shortest_text text = { .bytes = rest->text, .capacity = sizeof rest->text };
    bool has_room = shortest_append(&text, rule->pending) && shortest_close(rule->matcher, &text) &&
                    shortest_append(&text, rule->after);
    rest->n_bytes = text.n_bytes;
    rest->n_pending = rule->pending.n_bytes;
    rest->n_after = rule->after.n_bytes;
    return has_room;
}

/* Whether the text fits after n_spent more tokens. May overwrite what the lexicon has spelled. */
static bool fits(struct turn *turn, size_t n_spent, struct slice text)
{
    const struct constraint_rules *rules = &turn->constraint->rules;
    struct lexicon *lexicon = &turn->work->lexicon;
    size_t n_left = turn_tokens_left(turn);
    n_spent += rules->frame.close_id >= 0;
    return rules->is_call || n_spent + text.n_bytes <= n_left ||
           (lexicon_spell(lexicon, text, slice_of("")) && n_spent + lexicon->spelt.n_ids <= n_left);
}

/* Plans the rest that follows a step, in the shared memory. */
static bool step_fits(struct turn *turn, size_t n_spent, const struct mask_rule *left)
{
    return value_plan(left, turn->work->rest) && fits(turn, n_spent, whole(turn->work->rest));
}

/* Moves on to what step_fits has planned. */
static void take_step(struct turn *turn, const struct mask_rule *left)
{
    struct constraint *constraint = turn->constraint;
    if (left->matcher != &constraint->matcher)
        matcher_copy(&constraint->matcher, left->matcher);
    constraint->rest = *turn->work->rest;
}

static void write_spelt(struct turn *turn, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        token_list_add(turn->ids, turn->work->lexicon.spelt.ids[i]);
}

static size_t spelt_bytes(const struct lexicon *lexicon, size_t n_tokens)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < n_tokens; i++)
        n_bytes += lexicon_piece(lexicon, lexicon->spelt.ids[i]).n_bytes;
    return n_bytes;
}

static void write_rest(struct turn *turn, bool is_cut)
{
    struct constraint *constraint = turn->constraint;
    const struct schema_frame *frame = &constraint->rules.frame;
    struct lexicon *lexicon = &turn->work->lexicon;
    if (!lexicon_spell(lexicon, whole(&constraint->rest), slice_of(""))) {
        turn_fail(turn, "the model's vocabulary cannot spell a text of the schema");
        return;
    }
    write_spelt(turn, 0, lexicon->spelt.n_ids);
    if (frame->close_id >= 0)
        token_list_add(turn->ids, frame->close_id);
    constraint->was_cut |= is_cut || turn->ids->n_ids > turn->ids->capacity;
    bool goes_on =
        frame->repeats && !is_cut && turn_tokens_left(turn) > 0 && turn->ids->n_ids > turn->n_ids_before;
    constraint->phase = goes_on ? PHASE_FREE : PHASE_DONE;
}

/* Writes the pending text but for its last n_kept tokens, which the model may want to join to what follows.
 * False if the rest would then not fit. */
static bool write_pending(struct turn *turn, size_t n_kept)
{
    struct rest *rest = &turn->constraint->rest;
    struct lexicon *lexicon = &turn->work->lexicon;
    struct slice pending = { rest->text, rest->n_pending };
    if (!lexicon_spell(lexicon, pending, slice_of("")))
        return false;
    size_t n_tokens = lexicon->spelt.n_ids > n_kept ? lexicon->spelt.n_ids - n_kept : 0;
    size_t n_bytes = spelt_bytes(lexicon, n_tokens);
    if (!fits(turn, n_tokens, slice_from(whole(rest), n_bytes)))
        return false;
    lexicon_spell(lexicon, pending, slice_of(""));
    write_spelt(turn, 0, n_tokens);
    turn->constraint->guess = n_tokens + 1 == lexicon->spelt.n_ids ? lexicon->spelt.ids[n_tokens] : -1;
    rest->n_bytes -= n_bytes;
    rest->n_pending -= n_bytes;
    memmove(rest->text, rest->text + n_bytes, rest->n_bytes);
    return true;
}

static bool needs_token(const struct turn *turn)
{
    return turn->is_row_spent && turn->ids->n_ids == turn->n_ids_before;
}

static bool is_at_choice(const struct constraint *constraint)
{
    return !constraint->rules.is_call && choice_is_next(&constraint->matcher);
}

/* Makes pending the bytes of the rest that are certain. False if all of them are. */
static bool settle_forced(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    struct rest *rest = &constraint->rest;
    struct matcher *matcher = &constraint->matcher, *spare = turn->work->mask->matchers;
    for (; rest->n_pending < rest->n_bytes - rest->n_after; rest->n_pending++) {
        char byte = rest->text[rest->n_pending];
        if (is_at_choice(constraint) || !(constraint->is_closing || matcher_is_forced(matcher, byte, spare)))
            return true;
        if (!matcher_step(matcher, byte, spare))
            return false;
        matcher_copy(matcher, spare);
    }
    /* A number that is the whole value may have more digits. */
    return !constraint->is_closing && !matcher_is_forced(matcher, '\0', spare);
}

/* Whether the option leaves enough tokens, if n_written of its own are in the answer already. */
static bool option_fits(struct turn *turn, const struct option *option, size_t n_written,
                        struct mask_rule *left)
{
    struct constraint *constraint = turn->constraint;
    struct lexicon *lexicon = &turn->work->lexicon;
    struct mask *mask = turn->work->mask;
    struct mask_rule rule = rule_of(constraint);
    rule.pending.n_bytes = 0;
    rule.stops_at_choice = false;
    if (!mask_follow(mask, &rule, option->text, left))
        return false;
    matcher_end_literal(&mask->matchers[left->matcher - mask->matchers]);

    choice_spell(&constraint->choice, option, lexicon);
    /* What is not written with the option's tokens stays pending, the closing quote included. */
    size_t n_exact_bytes = spelt_bytes(lexicon, option->n_exact),
           n_before = constraint->choice.pending.n_bytes;
    memcpy(lexicon->text + n_before, option->text.text, option->text.n_bytes);
    left->pending =
        slice_from((struct slice){ lexicon->text, n_before + option->text.n_bytes }, n_exact_bytes);
    return step_fits(turn, option->n_exact - n_written, left);
}

static void find_pointer(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    struct pointer pointer = { .text = { .bytes = constraint->pointers + constraint->n_pointer_bytes,
                                         .capacity =
                                             ENGINE_MAX_POINTER_BYTES - constraint->n_pointer_bytes } };
    for (size_t i = constraint->first_value_id; i < turn->ids->n_ids; i++)
        pointer_follow(&pointer, lexicon_piece(&turn->work->lexicon, turn->ids->ids[i]));
    pointer_follow(&pointer, constraint->choice.pending);
    bool has_room = shortest_append(&pointer.text, (struct slice){ "", 1 }) &&
                    constraint->n_confidences < ENGINE_MAX_CONFIDENCES;
    constraint->n_next_pointer_bytes = has_room ? pointer.text.n_bytes : 0;
}

/* False if the option does not fit. */
static bool write_option(struct turn *turn, const struct option *option)
{
    struct constraint *constraint = turn->constraint;
    const struct choice *choice = &constraint->choice;
    struct mask_rule left;
    if (!option_fits(turn, option, choice->n_common, &left))
        return false;
    choice_spell(choice, option, &turn->work->lexicon);
    write_spelt(turn, choice->n_common, option->n_exact);
    take_step(turn, &left);
    if (choice->has_confidence && option->is_value && constraint->n_next_pointer_bytes > 0) {
        constraint->confidences[constraint->n_confidences++] =
            (struct engine_confidence){ constraint->pointers + constraint->n_pointer_bytes,
                                        choice_confidence(choice, option) };
        constraint->n_pointer_bytes += constraint->n_next_pointer_bytes;
    }
    constraint->phase = PHASE_VALUE;
    return true;
}

/* Writes the tokens that all options start with. False, with none written, if no option fits. */
static bool open_choice(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    struct choice *choice = &constraint->choice;
    struct lexicon *lexicon = &turn->work->lexicon;
    if (constraint->rest.n_pending > MAX_CHOICE_PENDING_BYTES)
        write_pending(turn, N_KEPT_BEFORE_CHOICE);
    constraint->guess = -1;
    if (!choice_open(choice, &constraint->matcher, rule_of(constraint).pending, turn_tokens_left(turn),
                     lexicon))
        return false;
    const struct option *option = choice->options, *end = option + choice->n_options;
    for (struct mask_rule left; option < end && !option_fits(turn, option, 0, &left);)
        option++;
    if (option == end || (choice->n_common == 0 && choice->n_options > 1 && needs_token(turn)))
        return false;
    find_pointer(turn);
    choice_spell(choice, option, lexicon);
    write_spelt(turn, 0, choice->n_common);
    constraint->phase = PHASE_CHOICE;
    return choice->n_options > 1 || write_option(turn, option);
}

/* Leaves the pending text so that the model can go on. False if there is no room for that. */
static bool hand_over(struct turn *turn)
{
    return write_pending(turn, 1) && (!needs_token(turn) || write_pending(turn, 0)) && !needs_token(turn) &&
           (turn_tokens_left(turn) > 0 || turn->constraint->rules.is_call);
}

/* Writes on until the model is needed or the value is done. */
static void advance(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    while (constraint->phase == PHASE_VALUE) {
        if (!settle_forced(turn)) {
            write_rest(turn, constraint->is_closing);
        } else if (!is_at_choice(constraint)) {
            if (!hand_over(turn))
                write_rest(turn, true);
            return;
        } else if (!open_choice(turn)) {
            write_rest(turn, true);
        }
    }
}

void value_begin(struct turn *turn, const char *lead)
{
    struct constraint *constraint = turn->constraint;
    matcher_start(&constraint->matcher, constraint->rules.schema);
    struct mask_rule rule = { slice_of(lead), slice_of(constraint->rules.frame.after), &constraint->matcher,
                              false };
    value_plan(&rule, &constraint->rest);
    constraint->first_value_id = turn->ids->n_ids;
    constraint->phase = PHASE_VALUE;
    advance(turn);
}

/* The likeliest option may not fit; then the answer is closing, and the next one gets its turn. */
static void choose(struct turn *turn)
{
    struct constraint *constraint = turn->constraint;
    const struct choice *choice = &constraint->choice;
    struct engine_sampling sampling = *turn->sampling;
    sampling.repeat_penalty = 1;
    float *scores = turn->work->scores;
    for (size_t i = 0; i < CHOICE_MAX_OPTIONS; i++)
        scores[i] = i < choice->n_options ? (float)choice->options[i].score : -INFINITY;
    for (;;) {
        int32_t index = sampler_pick(&turn->work->option_sampler, scores, &sampling, NULL, turn->ids->n_ids);
        if (index < 0) {
            turn_fail(turn, SAMPLER_FAILURE);
            return;
        }
        if (write_option(turn, &choice->options[index]))
            return;
        scores[index] = -INFINITY;
        constraint->is_closing = true;
    }
}

/* The best token is mostly allowed, and then greedy decoding needs no mask. */
static int32_t pick_allowed(struct turn *turn, const struct mask_rule *rule, float *logits)
{
    struct constraint_work *work = turn->work;
    struct engine_sampling sampling = *turn->sampling;
    if (sampling.temperature == 0) {
        int32_t id = sampler_pick(work->sampler, logits, &sampling, turn->ids->ids, turn->ids->n_ids);
        if (id < 0 || mask_allows(work->mask, &work->lexicon, rule, id))
            return id;
        sampling.repeat_penalty = 1;
    }
    mask_apply(work->mask, &work->lexicon, rule, logits);
    return sampler_pick(work->sampler, logits, &sampling, turn->ids->ids, turn->ids->n_ids);
}

static void sample(struct turn *turn, float *logits)
{
    struct constraint *constraint = turn->constraint;
    struct lexicon *lexicon = &turn->work->lexicon;
    struct mask_rule rule = rule_of(constraint), left;
    bool is_broken = !(logits[0] > -INFINITY);
    int32_t id = pick_allowed(turn, &rule, logits);
    if (id < 0 && is_broken) {
        turn_fail(turn, SAMPLER_FAILURE);
    } else if (id >= 0 && tokenizer_is_end(lexicon->tokenizer, id)) {
        write_rest(turn, false);
    } else if (id >= 0 && mask_follow(turn->work->mask, &rule, lexicon_piece(lexicon, id), &left) &&
               step_fits(turn, 1, &left)) {
        token_list_add(turn->ids, id);
        take_step(turn, &left);
    } else {
        constraint->is_closing = true;
    }
}

void value_take(struct turn *turn, float *logits)
{
    struct constraint *constraint = turn->constraint;
    if (constraint->phase == PHASE_VALUE)
        sample(turn, logits);
    else if (choice_score(&constraint->choice, logits, &turn->work->lexicon))
        choose(turn);
    advance(turn);
}
