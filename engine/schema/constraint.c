/* Writes the value, and the text around it. One invariant keeps the value valid: the tokens of the
 * constraint's suffix fit into those that are left. A transition is made only if the suffix after it fits
 * too, and otherwise the suffix is what gets written. */
#include "schema/constraint.h"

#include <math.h>
#include <stdio.h>

#include "schema/pointer.h"

#define MAX_LEAD_BYTES 32
#define ANSWER_SHARE 4 /* a thought leaves the answer one in so many of the spare tokens */
/* Of pending text before a choice: what a value could join with, and is encoded again for every option. */
#define MAX_CHOICE_PENDING_BYTES 48
#define N_KEPT_BEFORE_CHOICE 4

/* One call of constraint_take. */
struct constraint_step {
    struct constraint *constraint;
    struct constraint_work *work;
    const struct engine_sampling *sampling;
    struct token_list *ids;
    size_t n_ids_before;
    bool is_row_spent; /* so that only a new token can bring another */
};

static size_t tokens_left(const struct constraint_step *step)
{
    return step->ids->n_ids < step->ids->capacity ? step->ids->capacity - step->ids->n_ids : 0;
}

static void fail(struct constraint_step *step, const char *failure)
{
    step->constraint->phase = PHASE_FAILED;
    step->constraint->failure = failure;
}

/* --- The value --- */

static struct slice whole(const struct suffix *suffix)
{
    return (struct slice){ suffix->text, suffix->n_bytes };
}

static struct mask_rule rule_of(const struct constraint *constraint)
{
    const struct suffix *suffix = &constraint->suffix;
    return (struct mask_rule){ .pending = { suffix->text, suffix->n_pending },
                               .after = slice_from(whole(suffix), suffix->n_bytes - suffix->n_after),
                               .matcher = &constraint->matcher,
                               .stops_at_choice = !constraint->rules.is_call };
}

/* Sets `suffix` to the rule's pending text, the matcher's shortest end and what comes after it. */
static bool plan_suffix(const struct mask_rule *rule, struct suffix *suffix)
{
    struct shortest_text text = { .bytes = suffix->text, .capacity = sizeof suffix->text };
    bool has_room = shortest_append(&text, rule->pending) && shortest_close(rule->matcher, &text) &&
                    shortest_append(&text, rule->after);
    suffix->n_bytes = text.n_bytes;
    suffix->n_pending = rule->pending.n_bytes;
    suffix->n_after = rule->after.n_bytes;
    return has_room;
}

/* Whether the text fits after n_spent more tokens. May overwrite what the token table has encoded. */
static bool fits(struct constraint_step *step, size_t n_spent, struct slice text)
{
    const struct constraint_rules *rules = &step->constraint->rules;
    struct token_table *tokens = &step->work->tokens;
    size_t n_left = tokens_left(step);
    n_spent += rules->frame.close_id >= 0;
    return rules->is_call || n_spent + text.n_bytes <= n_left ||
           (token_table_encode(tokens, text, slice_of("")) && n_spent + tokens->encoded.n_ids <= n_left);
}

/* Plans the suffix that follows a transition, in the shared memory. */
static bool transition_fits(struct constraint_step *step, size_t n_spent, const struct mask_rule *left)
{
    return plan_suffix(left, step->work->suffix) && fits(step, n_spent, whole(step->work->suffix));
}

/* Moves on to what transition_fits has planned. */
static void make_transition(struct constraint_step *step, const struct mask_rule *left)
{
    struct constraint *constraint = step->constraint;
    if (left->matcher != &constraint->matcher)
        matcher_copy(&constraint->matcher, left->matcher);
    constraint->suffix = *step->work->suffix;
}

static void write_encoded(struct constraint_step *step, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        token_list_add(step->ids, step->work->tokens.encoded.ids[i]);
}

static size_t encoded_bytes(const struct token_table *tokens, size_t n_tokens)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < n_tokens; i++)
        n_bytes += token_table_piece(tokens, tokens->encoded.ids[i]).n_bytes;
    return n_bytes;
}

static void write_suffix(struct constraint_step *step, bool is_cut)
{
    struct constraint *constraint = step->constraint;
    const struct schema_frame *frame = &constraint->rules.frame;
    struct token_table *tokens = &step->work->tokens;
    if (!token_table_encode(tokens, whole(&constraint->suffix), slice_of(""))) {
        fail(step, "the model's vocabulary cannot spell a text of the schema");
        return;
    }
    write_encoded(step, 0, tokens->encoded.n_ids);
    if (frame->close_id >= 0)
        token_list_add(step->ids, frame->close_id);
    constraint->was_cut |= is_cut || step->ids->n_ids > step->ids->capacity;
    bool goes_on =
        frame->repeats && !is_cut && tokens_left(step) > 0 && step->ids->n_ids > step->n_ids_before;
    constraint->phase = goes_on ? PHASE_FREE : PHASE_DONE;
}

/* Writes the pending text but for its last n_kept tokens, which the model may want to join to what follows.
 * False if the suffix would then not fit. */
static bool write_pending(struct constraint_step *step, size_t n_kept)
{
    struct suffix *suffix = &step->constraint->suffix;
    struct token_table *tokens = &step->work->tokens;
    struct slice pending = { suffix->text, suffix->n_pending };
    if (!token_table_encode(tokens, pending, slice_of("")))
        return false;
    size_t n_tokens = tokens->encoded.n_ids > n_kept ? tokens->encoded.n_ids - n_kept : 0;
    size_t n_bytes = encoded_bytes(tokens, n_tokens);
    if (!fits(step, n_tokens, slice_from(whole(suffix), n_bytes)))
        return false;
    token_table_encode(tokens, pending, slice_of(""));
    write_encoded(step, 0, n_tokens);
    step->constraint->guess = n_tokens + 1 == tokens->encoded.n_ids ? tokens->encoded.ids[n_tokens] : -1;
    suffix->n_bytes -= n_bytes;
    suffix->n_pending -= n_bytes;
    memmove(suffix->text, suffix->text + n_bytes, suffix->n_bytes);
    return true;
}

static bool needs_token(const struct constraint_step *step)
{
    return step->is_row_spent && step->ids->n_ids == step->n_ids_before;
}

static bool is_at_choice(const struct constraint *constraint)
{
    return !constraint->rules.is_call && choice_is_next(&constraint->matcher);
}

/* Makes pending the bytes of the suffix that are certain. False if all of them are. */
static bool settle_forced(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct suffix *suffix = &constraint->suffix;
    struct matcher *matcher = &constraint->matcher, *spare = step->work->mask->matchers;
    for (; suffix->n_pending < suffix->n_bytes - suffix->n_after; suffix->n_pending++) {
        char byte = suffix->text[suffix->n_pending];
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
static bool option_fits(struct constraint_step *step, const struct option *option, size_t n_written,
                        struct mask_rule *left)
{
    struct constraint *constraint = step->constraint;
    struct token_table *tokens = &step->work->tokens;
    struct mask *mask = step->work->mask;
    struct mask_rule rule = rule_of(constraint);
    rule.pending.n_bytes = 0;
    rule.stops_at_choice = false;
    if (!mask_follow(mask, &rule, option->text, left))
        return false;
    matcher_end_literal(&mask->matchers[left->matcher - mask->matchers]);

    choice_encode(&constraint->choice, option, tokens);
    /* What is not written with the option's tokens stays pending, the closing quote included. */
    size_t n_exact_bytes = encoded_bytes(tokens, option->n_exact),
           n_before = constraint->choice.pending.n_bytes;
    memcpy(tokens->text + n_before, option->text.text, option->text.n_bytes);
    left->pending =
        slice_from((struct slice){ tokens->text, n_before + option->text.n_bytes }, n_exact_bytes);
    return transition_fits(step, option->n_exact - n_written, left);
}

static void find_pointer(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct pointer pointer = { .text = { .bytes = constraint->pointers + constraint->n_pointer_bytes,
                                         .capacity =
                                             ENGINE_MAX_POINTER_BYTES - constraint->n_pointer_bytes } };
    for (size_t i = constraint->first_value_id; i < step->ids->n_ids; i++)
        pointer_follow(&pointer, token_table_piece(&step->work->tokens, step->ids->ids[i]));
    pointer_follow(&pointer, constraint->choice.pending);
    bool has_room = shortest_append(&pointer.text, (struct slice){ "", 1 }) &&
                    constraint->n_confidences < ENGINE_MAX_CONFIDENCES;
    constraint->n_next_pointer_bytes = has_room ? pointer.text.n_bytes : 0;
}

/* False if the option does not fit. */
static bool write_option(struct constraint_step *step, const struct option *option)
{
    struct constraint *constraint = step->constraint;
    const struct choice *choice = &constraint->choice;
    struct mask_rule left;
    if (!option_fits(step, option, choice->n_common, &left))
        return false;
    choice_encode(choice, option, &step->work->tokens);
    write_encoded(step, choice->n_common, option->n_exact);
    make_transition(step, &left);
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
static bool open_choice(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct choice *choice = &constraint->choice;
    struct token_table *tokens = &step->work->tokens;
    if (constraint->suffix.n_pending > MAX_CHOICE_PENDING_BYTES)
        write_pending(step, N_KEPT_BEFORE_CHOICE);
    constraint->guess = -1;
    if (!choice_open(choice, &constraint->matcher, rule_of(constraint).pending, tokens_left(step), tokens))
        return false;
    const struct option *option = choice->options, *end = option + choice->n_options;
    for (struct mask_rule left; option < end && !option_fits(step, option, 0, &left);)
        option++;
    if (option == end || (choice->n_common == 0 && choice->n_options > 1 && needs_token(step)))
        return false;
    find_pointer(step);
    choice_encode(choice, option, tokens);
    write_encoded(step, 0, choice->n_common);
    constraint->phase = PHASE_CHOICE;
    return choice->n_options > 1 || write_option(step, option);
}

/* Leaves the pending text so that the model can go on. False if there is no room for that. */
static bool hand_over(struct constraint_step *step)
{
    return write_pending(step, 1) && (!needs_token(step) || write_pending(step, 0)) && !needs_token(step) &&
           (tokens_left(step) > 0 || step->constraint->rules.is_call);
}

/* Writes on until the model is needed or the value is done. */
static void advance(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    while (constraint->phase == PHASE_VALUE) {
        if (!settle_forced(step)) {
            write_suffix(step, constraint->is_closing);
        } else if (!is_at_choice(constraint)) {
            if (!hand_over(step))
                write_suffix(step, true);
            return;
        } else if (!open_choice(step)) {
            write_suffix(step, true);
        }
    }
}

/* Starts the value after `lead`, and writes what needs no model. */
static void begin_value(struct constraint_step *step, const char *lead)
{
    struct constraint *constraint = step->constraint;
    matcher_start(&constraint->matcher, constraint->rules.schema);
    struct mask_rule rule = { slice_of(lead), slice_of(constraint->rules.frame.after), &constraint->matcher,
                              false };
    plan_suffix(&rule, &constraint->suffix);
    constraint->first_value_id = step->ids->n_ids;
    constraint->phase = PHASE_VALUE;
    advance(step);
}

/* The likeliest option may not fit; then the answer is closing, and the next one is tried. */
static void choose(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    const struct choice *choice = &constraint->choice;
    struct engine_sampling sampling = *step->sampling;
    sampling.repeat_penalty = 1;
    float *scores = step->work->scores;
    for (size_t i = 0; i < CHOICE_MAX_OPTIONS; i++)
        scores[i] = i < choice->n_options ? (float)choice->options[i].score : -INFINITY;
    for (;;) {
        int32_t index = sampler_pick(&step->work->option_sampler, scores, &sampling, NULL, step->ids->n_ids);
        if (index < 0) {
            fail(step, SAMPLER_FAILURE);
            return;
        }
        if (write_option(step, &choice->options[index]))
            return;
        scores[index] = -INFINITY;
        constraint->is_closing = true;
    }
}

/* The best token is mostly allowed, and then greedy decoding needs no mask. */
static int32_t pick_allowed(struct constraint_step *step, const struct mask_rule *rule, float *logits)
{
    struct constraint_work *work = step->work;
    struct engine_sampling sampling = *step->sampling;
    if (sampling.temperature == 0) {
        int32_t id = sampler_pick(work->sampler, logits, &sampling, step->ids->ids, step->ids->n_ids);
        if (id < 0 || mask_allows(work->mask, &work->tokens, rule, id))
            return id;
        sampling.repeat_penalty = 1;
    }
    mask_apply(work->mask, &work->tokens, rule, logits);
    return sampler_pick(work->sampler, logits, &sampling, step->ids->ids, step->ids->n_ids);
}

static void sample(struct constraint_step *step, float *logits)
{
    struct constraint *constraint = step->constraint;
    struct token_table *tokens = &step->work->tokens;
    struct mask_rule rule = rule_of(constraint), left;
    bool is_broken = !(logits[0] > -INFINITY);
    int32_t id = pick_allowed(step, &rule, logits);
    if (id < 0 && is_broken) {
        fail(step, SAMPLER_FAILURE);
    } else if (id >= 0 && tokenizer_is_end(tokens->tokenizer, id)) {
        write_suffix(step, false);
    } else if (id >= 0 && mask_follow(step->work->mask, &rule, token_table_piece(tokens, id), &left) &&
               transition_fits(step, 1, &left)) {
        token_list_add(step->ids, id);
        make_transition(step, &left);
    } else {
        constraint->is_closing = true;
    }
}

/* For PHASE_VALUE and PHASE_CHOICE. */
static void take_in_value(struct constraint_step *step, float *logits)
{
    struct constraint *constraint = step->constraint;
    if (constraint->phase == PHASE_VALUE)
        sample(step, logits);
    else if (choice_score(&constraint->choice, logits, &step->work->tokens))
        choose(step);
    advance(step);
}

/* --- Before the value: a thought, free text, a marker --- */

void constraint_lay_out(struct constraint_work *work, struct tokenizer *tokenizer, struct sampler *sampler,
                        struct arena *arena)
{
    work->sampler = sampler;
    token_table_lay_out(&work->tokens, tokenizer, sampler->n_vocab, arena);
    sampler_lay_out(&work->option_sampler, CHOICE_MAX_OPTIONS, arena);
    work->mask = arena_take(arena, sizeof *work->mask);
    work->suffix = arena_take(arena, sizeof *work->suffix);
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
    matcher_start(work->mask->matchers, rules->schema);
    struct mask_rule rule = { slice_of(lead), slice_of(rules->frame.after), work->mask->matchers, false };
    if (!plan_suffix(&rule, work->suffix) ||
        !token_table_encode(tokens, (struct slice){ work->suffix->text, work->suffix->n_bytes },
                            slice_of("")))
        return SIZE_MAX;
    size_t n_tokens = tokens->encoded.n_ids + (rules->frame.close_id >= 0);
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
    constraint->was_cut = constraint->is_closing = constraint->has_text = false;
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
    char lead[MAX_LEAD_BYTES];
    find_lead(rules, gap, lead);
    begin_value(step, lead);
}

static void begin(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    const struct constraint_rules *rules = &constraint->rules;
    if (!rules->thinks) {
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
    struct slice text = token_table_piece(&step->work->tokens, id);
    while (text.n_bytes > 0 && (uint8_t)text.text[0] <= ' ')
        text = slice_from(text, 1);
    bool is_first_brace = !constraint->has_text && text.n_bytes > 0 && text.text[0] == '{';
    if (!constraint->in_thought &&
        (rules->frame.open_id >= 0 ? id == rules->frame.open_id : is_first_brace)) {
        open_frame(step, "");
        return;
    }
    token_list_add(step->ids, id);
    if (id == rules->thinking.open_id || id == rules->thinking.close_id)
        constraint->in_thought = id == rules->thinking.open_id;
    else if (!constraint->in_thought && !tokenizer_is_marker(step->work->tokens.tokenizer, id))
        constraint->has_text |= text.n_bytes > 0;
}

void constraint_take(struct constraint *constraint, struct constraint_work *work, float *logits,
                     const struct engine_sampling *sampling, struct token_list *ids)
{
    struct constraint_step step = { constraint, work, sampling, ids, ids->n_ids, false };
    token_table_fill(&work->tokens);
    if (constraint->phase == PHASE_START)
        begin(&step);
    if (ids->n_ids > step.n_ids_before || constraint->phase >= PHASE_DONE)
        return;
    step.is_row_spent = true;
    constraint->guess = -1;
    if (constraint->phase >= PHASE_VALUE) {
        take_in_value(&step, logits);
        return;
    }
    int32_t id = sampler_pick(work->sampler, logits, sampling, ids->ids, ids->n_ids);
    if (id < 0)
        fail(&step, SAMPLER_FAILURE);
    else
        (constraint->phase == PHASE_THOUGHT ? think : write_freely)(&step, id);
}
