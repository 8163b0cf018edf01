/* The model is led through the notation, the names and the keys. Where it wants a value that is not allowed
 * it is let go instead, and the finished call fails its validation with what the model really wrote. */
#include "schema/notation.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/utf8.h"
#include "base/util.h"
#include "schema/value.h"

#define NEGLIGIBLE_CHANCE 1e-7

/* A copy of the constraint's state, on which to try text. It uses the mask's matchers. */
static struct translation start_trial(const struct constraint_step *step)
{
    const struct constraint *constraint = step->constraint;
    struct matcher *matchers = step->work->mask->matchers;
    matcher_copy(matchers, &constraint->matcher);
    return (struct translation){ constraint->position, constraint->rules.frame.syntax,
                                 !constraint->rules.frame.repeats, matchers, matchers + 1 };
}

static void keep_trial(struct constraint_step *step, const struct translation *t)
{
    step->constraint->position = t->at;
    matcher_copy(&step->constraint->matcher, t->matcher);
}

/* Empty for an end token or a marker, unless that is the quote or one of XML's inner tags. */
static struct slice text_of(const struct constraint_step *step, int32_t id)
{
    static const char quote = CALL_QUOTE;
    const struct call_syntax *syntax = step->constraint->rules.frame.syntax;
    struct slice text = tokenizer_text(step->work->tokens.tokenizer, id);
    if (step->work->tokens.heads[id] != 0)
        return memchr(text.text, CALL_QUOTE, text.n_bytes) ? slice_of("") : text;
    if (syntax->markers[MARKER_QUOTE] && slice_is(text, syntax->markers[MARKER_QUOTE]))
        return (struct slice){ &quote, 1 };
    bool is_tag = syntax->notation == NOTATION_XML && (slice_is(text, syntax->after_value) ||
                                                       slice_starts_with(slice_of(syntax->before_key), text));
    return is_tag ? text : slice_of("");
}

static bool read_token(const struct constraint_step *step, struct translation *t, int32_t id)
{
    if (id == step->constraint->rules.frame.close_id)
        return translation_may_end(t);
    struct slice text = text_of(step, id);
    return text.n_bytes > 0 && translation_read(t, text) == text.n_bytes;
}

static bool allows(const struct constraint_step *step, int32_t id)
{
    struct translation t = start_trial(step);
    return read_token(step, &t, id);
}

/* --- Writing --- */

/* Writes text that is allowed, but for its last n_kept tokens. False if that was none. */
static bool write_text(struct constraint_step *step, struct slice text, size_t n_kept)
{
    const struct token_list *encoded = &step->work->tokens.encoded;
    if (!token_table_encode(&step->work->tokens, text, slice_of("")))
        return false;
    struct translation t = start_trial(step);
    for (size_t i = 0; i + n_kept < encoded->n_ids; i++) {
        translation_read(&t, token_table_piece(&step->work->tokens, encoded->ids[i]));
        token_list_add(step->ids, encoded->ids[i]);
    }
    keep_trial(step, &t);
    step->constraint->guess = n_kept > 0 ? encoded->ids[encoded->n_ids - 1] : -1;
    return encoded->n_ids > n_kept;
}

static void close_call(struct constraint_step *step)
{
    const struct schema_frame *frame = &step->constraint->rules.frame;
    token_list_add(step->ids, frame->close_id);
    step->constraint->phase = frame->repeats ? PHASE_FREE : PHASE_DONE;
}

/* The model may want to join the last token of a tag to what follows. */
static void write_fixed(struct constraint_step *step)
{
    const struct call_position *at = &step->constraint->position;
    if (at->part == PART_FIXED)
        write_text(step, slice_of(at->tag), at->next != PART_END);
    if (at->part == PART_END)
        close_call(step);
}

/* Of a token that is allowed. */
static void write_token(struct constraint_step *step, int32_t id)
{
    struct translation t = start_trial(step);
    read_token(step, &t, id);
    keep_trial(step, &t);
    step->constraint->certainty *= row_probability(step->work->row, id);
    if (id == step->constraint->rules.frame.close_id) {
        close_call(step);
    } else {
        token_list_add(step->ids, id);
        write_fixed(step);
    }
}

void notation_begin(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    matcher_start(&constraint->matcher, constraint->rules.schema);
    constraint->phase = PHASE_NOTATION;
    struct translation t = start_trial(step);
    translation_begin(&t);
    keep_trial(step, &t);
    write_fixed(step);
}

/* --- Guiding --- */

/* The chance of the tokens that are allowed. The others are masked, unless `logits` is NULL; and then those
 * that add next to nothing are not tried. */
static double find_allowed(struct constraint_step *step, float *logits)
{
    const struct token_table *tokens = &step->work->tokens;
    bool may_start[256] = { true }; /* which is the head of markers too */
    const struct row *row = step->work->row;
    float cutoff = logits ? -INFINITY : (float)(row->log_total + log(NEGLIGIBLE_CHANCE));
    double chance = 0;
    step->constraint->matcher.is_guiding = logits != NULL;
    for (int byte = 1; byte < 256; byte++) {
        struct translation t = start_trial(step);
        may_start[byte] = translation_read(&t, (struct slice){ &(char){ (char)byte }, 1 }) == 1;
    }
    for (int32_t id = 0; id < (int32_t)tokens->n_vocab; id++) {
        if (row->logits[id] >= cutoff && may_start[tokens->heads[id] >> 8] && allows(step, id))
            chance += row_probability(row, id);
        else if (logits)
            logits[id] = -INFINITY;
    }
    step->constraint->matcher.is_guiding = false;
    return chance;
}

/* What a value may be. As in JSON, the model cannot mean anything else by a constant or a boolean. */
enum value_kind { VALUE_FREE, VALUE_FIXED, VALUE_ENUM };

static enum value_kind find_kind(const struct matcher *matcher)
{
    const struct schema *schema = matcher->schema;
    enum value_kind kind = VALUE_FIXED;
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++) {
        const struct schema_node *literals = state->mode == MODE_LITERAL ? &schema->nodes[state->node]
                                             : state->mode == MODE_VALUE
                                                 ? schema_literals(schema, state->node)
                                                 : NULL;
        if (!literals)
            return VALUE_FREE;
        bool is_listed = literals->is_scored || literals->n_edges > 1;
        for (size_t i = 0; i < literals->n_edges; i++) {
            char first = *schema_text(schema, &schema_edges(schema, literals)[i]).text;
            if (first == 'n' || (is_listed && first != 't' && first != 'f'))
                kind = VALUE_ENUM;
        }
    }
    return kind;
}

/* Whether the byte that is refused is no part of a value. The 500 of {"a": 1,500} is. */
static bool is_between_values(const struct translation *t, char byte)
{
    unsigned modes = matcher_modes(t->matcher);
    if (t->at.part < PART_VALUE)
        return t->at.part != PART_MEMBER || call_syntax_has_tags(t->syntax) || !isdigit((unsigned char)byte);
    if (modes & 1 << MODE_AFTER)
        return t->at.part == PART_JSON && (byte == '}' || byte == ']' || byte == ')');
    return modes & (1 << MODE_MEMBER | 1 << MODE_KEY | 1 << MODE_KEY_ENDED) && !isdigit((unsigned char)byte);
}

static void let_go(struct constraint_step *step, int32_t id)
{
    step->constraint->certainty *= row_probability(step->work->row, id);
    token_list_add(step->ids, id);
    step->constraint->phase = PHASE_FREE;
}

/* Before the token `id` of an enum's value. As in JSON, the names need MIN_ENUM_CHANCE together, from their
 * first token to their end, once the model has left them. False if they lack it, and the row is dealt with.
 */
static bool weigh_enum(struct constraint_step *step, int32_t id, bool is_allowed)
{
    struct enum_odds *odds = &step->constraint->position.odds;
    odds->lost += exp(odds->log_chance) * (1 - find_allowed(step, NULL));
    bool was_led = odds->has_departed;
    if (!was_led) {
        odds->departure_id = step->work->row->best_id;
        odds->has_departed = !allows(step, odds->departure_id);
    }
    if (!odds->has_departed || 1 - odds->lost >= MIN_ENUM_CHANCE)
        return true;
    if (!was_led && !is_allowed) {
        let_go(step, id);
        return false;
    }
    char failure[sizeof step->constraint->failure];
    struct slice text = tokenizer_text(step->work->tokens.tokenizer, odds->departure_id);
    snprintf(failure, sizeof failure, "the model wanted \"%.*s\" in a value, which is none of its enum's",
             (int)utf8_valid_bytes(text.text, min_size(text.n_bytes, MAX_QUOTED_BYTES)), text.text);
    step_fail(step, PHASE_OUT_OF_RANGE, failure);
    return false;
}

static void write_weighed(struct constraint_step *step, int32_t id, bool is_enum)
{
    if (is_enum)
        step->constraint->position.odds.log_chance += log(row_probability(step->work->row, id));
    write_token(step, id);
}

/* For a token that is refused. The second draw is independent of the first. */
static void guide(struct constraint_step *step, int32_t id, float *logits, struct engine_sampling sampling)
{
    struct constraint *constraint = step->constraint;
    struct slice text = text_of(step, id);
    struct translation t = start_trial(step);
    struct slice start = { text.text, translation_read(&t, text) };
    t = start_trial(step);
    translation_read(&t, start);
    char refused = (char)(start.n_bytes < text.n_bytes ? text.text[start.n_bytes] : 0);
    bool is_between = is_between_values(&t, refused);
    bool opens_bracket = refused && strchr("{[(", refused) && matcher_modes(t.matcher) & MODES_BETWEEN;
    bool ends_value = is_between && t.at.part == PART_JSON && matcher_modes(t.matcher) & 1 << MODE_AFTER;
    enum value_kind kind = is_between ? VALUE_FIXED : opens_bracket ? VALUE_FREE : find_kind(t.matcher);
    if (is_between && constraint->position.part >= PART_VALUE && start.n_bytes > 0 &&
        write_text(step, start, 0)) { /* the value ends as the model wants */
        constraint->certainty *= row_probability(step->work->row, id);
        return;
    }
    if (kind == VALUE_ENUM && !weigh_enum(step, id, false))
        return;
    if (ends_value)
        matcher_end_scalar(&constraint->matcher);
    int32_t other_id = -1;
    float logit = logits[id];
    if (kind != VALUE_FREE) {
        find_allowed(step, logits);
        sampling.seed = ~sampling.seed;
        other_id = sampler_pick(step->work->sampler, logits, &sampling, NULL, step->ids->n_ids);
        logits[id] = logit;
    }
    if (other_id >= 0)
        write_weighed(step, other_id, kind == VALUE_ENUM);
    else
        let_go(step, id);
}

static bool write_if_allowed(struct constraint_step *step, struct slice text)
{
    struct translation t = start_trial(step);
    return translation_read(&t, text) == text.n_bytes && write_text(step, text, 0);
}

void notation_take(struct constraint_step *step, float *logits)
{
    const struct constraint *constraint = step->constraint;
    struct engine_sampling sampling = value_sampling(step->sampling);
    int32_t id = sampler_pick(step->work->sampler, logits, &sampling, NULL, step->ids->n_ids);
    if (value_end_date(step, text_of(step, id), write_if_allowed))
        return;
    bool is_enum = constraint->position.part >= PART_VALUE && find_kind(&constraint->matcher) == VALUE_ENUM;
    if (!allows(step, id))
        guide(step, id, logits, sampling);
    else if (!is_enum || weigh_enum(step, id, true))
        write_weighed(step, id, is_enum);
}
