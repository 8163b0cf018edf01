/* The model's own token is taken wherever the schema allows it. Where it does not, the token may still show
 * that the model has ended a number or a string, or wants a value that cannot be had. Only otherwise is the
 * model led on, by a mask. */
#include "schema/value.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/utf8.h"
#include "base/util.h"
#include "schema/pointer.h"

/* Tokens of pending text before a choice: what a value could join with, and is encoded again for every
 * option. */
#define N_KEPT_BEFORE_CHOICE 2
/* Below this chance for all its names together, the model means something that a tool's enum does not have.
 * In HWU64's commands to SmolLM2 360M, a room that was listed had 0.9 or more, and most others under 0.3. */
#define MIN_ENUM_CHANCE 0.3
#define MIN_COPIED_BYTES 3  /* fewer stand in any input by chance */
#define MAX_QUOTED_BYTES 64 /* of the model's text, in a failure */

static struct slice pending_of(const struct constraint *constraint)
{
    return (struct slice){ constraint->pending, constraint->n_pending_bytes };
}

static struct mask_rule rule_of(const struct constraint *constraint)
{
    return (struct mask_rule){ pending_of(constraint), &constraint->matcher };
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

/* The failure is the pointer and then the three texts. */
static void fail_at_field(struct constraint_step *step, enum constraint_phase phase, const char *before,
                          struct slice text, const char *after)
{
    char pointer[128] = "", failure[sizeof step->constraint->failure];
    size_t n_bytes = min_size(find_pointer(step, pointer, sizeof pointer), sizeof pointer);
    snprintf(failure, sizeof failure, "%.*s%s%s%.*s%s", (int)n_bytes, pointer, n_bytes > 0 ? ": " : "",
             before, (int)min_size(text.n_bytes, MAX_QUOTED_BYTES), text.text, after);
    step_fail(step, phase, failure);
}

/* What the printer holds back, and then `more`, is what the model wrote. */
static void refuse_number(struct constraint_step *step, struct slice more)
{
    char text[MAX_QUOTED_BYTES];
    struct slice held = printer_held(&step->constraint->printer);
    snprintf(text, sizeof text, "%.*s%.*s", (int)held.n_bytes, held.text, (int)more.n_bytes, more.text);
    fail_at_field(step, PHASE_OUT_OF_RANGE, "the model wrote ", slice_of(text),
                  ", which is outside the field's type or range");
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

/* Gives text that the matcher allows to it and to the printer, and makes it pending. */
static void accept(struct constraint_step *step, struct slice text)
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
    accept(step, indent > 0 ? slice_of("\n") : (struct slice){ &byte, 1 });
    for (size_t i = 1; i < indent; i++)
        accept(step, slice_of(" "));
}

static void drop_pending(struct constraint *constraint, size_t n_bytes)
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
    drop_pending(step->constraint, n_bytes);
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
        accept(step, slice_of(frame->after));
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
    accept(step, option->text);
    if (constraint->phase != PHASE_VALUE)
        return;
    printer_end_number(&constraint->printer, &constraint->matcher);
    matcher_end_scalar(&constraint->matcher);
    choice_encode(choice, option, &step->work->tokens);
    write_encoded(step, option->n_exact);
}

/* Writes the tokens that all options start with, or the only option. */
static void open_choice(struct constraint_step *step)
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

/* No penalty acts inside a value, whose right text is often in the prompt. */
static struct engine_sampling plain_sampling(const struct engine_sampling *sampling)
{
    return (struct engine_sampling){ .temperature = sampling->temperature,
                                     .top_k = sampling->top_k,
                                     .top_p = sampling->top_p,
                                     .min_p = sampling->min_p,
                                     .repeat_penalty = 1,
                                     .seed = sampling->seed };
}

/* What the model writes of its own accord stands, even if another option is likelier as a whole. */
static const struct option *pick_option(struct constraint_step *step)
{
    const struct choice *choice = &step->constraint->choice;
    if (!choice->is_drawn && choice->departure_id < 0)
        return choice_greedy(choice);
    struct engine_sampling sampling = plain_sampling(step->sampling);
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
    fail_at_field(step, PHASE_OUT_OF_RANGE, "the model began to write ", slice_of(text),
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
            open_choice(step);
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

/* --- The model's token --- */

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
        fail_at_field(step, PHASE_OUT_OF_RANGE, "the model wrote a text that is too ",
                      slice_of(matcher_is_string_full(&step->constraint->matcher) ? "long" : "short"),
                      " for the field");
        return;
    }
    accept(step, slice_of("\""));
    step->constraint->was_cut = true;
}

/* Whether the text before the value has these bytes. */
static bool stands_in_input(const struct constraint_step *step, struct slice text)
{
    char latest[MAX_QUOTED_BYTES] = "";
    for (size_t i = 0; i < step->constraint->first_value_id; i++) {
        struct slice piece = token_table_piece(&step->work->tokens, step->ids->ids[i]);
        for (size_t j = 0; j < piece.n_bytes; j++) {
            memmove(latest, latest + 1, text.n_bytes - 1);
            latest[text.n_bytes - 1] = piece.text[j];
            if (memcmp(latest, text.text, text.n_bytes) == 0)
                return true;
        }
    }
    return false;
}

/* The last bytes of the string that is open after `start`, and then `rest` up to a quote. */
static struct slice meant_string(const struct constraint_step *step, struct slice start, struct slice rest,
                                 char *out)
{
    size_t n_rest_bytes = min_size(slice_find(rest, "\""), MAX_QUOTED_BYTES / 2);
    char *end = out + MAX_QUOTED_BYTES, *first = memcpy(end - n_rest_bytes, rest.text, n_rest_bytes);
    for (size_t i = step->ids->n_ids;; start = token_table_piece(&step->work->tokens, step->ids->ids[--i])) {
        while (start.n_bytes > 0 && first > out && start.text[start.n_bytes - 1] != '"')
            *--first = start.text[--start.n_bytes];
        if (start.n_bytes > 0 || i == step->constraint->first_value_id)
            return (struct slice){ first, end - first };
    }
}

/* Whether one of the bytes can come next. The matcher may be one of the mask's. */
static bool takes_any(struct constraint_step *step, const struct matcher *matcher, const char *bytes)
{
    struct matcher *spare = &step->work->mask->matchers[matcher == step->work->mask->matchers];
    while (*bytes && !matcher_step(matcher, *bytes, spare))
        bytes++;
    return *bytes != '\0';
}

/* A pattern may lead the model to another separator, as to the T of a date and time, where no digit and no
 * end can come in its place. */
static bool is_respelling(struct constraint_step *step, const struct matcher *matcher, struct slice rest)
{
    bool is_separator = rest.n_bytes > 0 && rest.text[0] != '"' &&
                        (rest.text[0] == ' ' || ispunct((unsigned char)rest.text[0]));
    return is_separator && !takes_any(step, matcher, "0123456789\"");
}

/* A first token that goes wrong at once, as Pump for P-101, has not yet begun a value. */
static bool has_begun(struct constraint_step *step, const struct matcher *matcher)
{
    const struct matcher_state *before = step->constraint->matcher.states;
    return (before->mode == MODE_STRING && before->string.n_characters > 0) ||
           (matcher->states[0].string.n_characters > 0 && takes_any(step, matcher, "\""));
}

/* The model has left a pattern with `rest`. It is led on while it makes the string up, but an argument of a
 * call and what it is copying from the input stand as they are: P-12345 is not P-123. */
static bool refuses_string(struct constraint_step *step, const struct matcher *matcher, struct slice start,
                           struct slice rest)
{
    char bytes[MAX_QUOTED_BYTES];
    if (!matcher_is_in_pattern(matcher) || is_respelling(step, matcher, rest))
        return false;
    struct slice meant = meant_string(step, start, rest, bytes);
    bool is_copied =
        has_begun(step, matcher) && meant.n_bytes >= MIN_COPIED_BYTES && stands_in_input(step, meant);
    if (!step->constraint->rules.is_call && !is_copied)
        return false;
    accept(step, slice_from(start, step->constraint->n_pending_bytes));
    meant.n_bytes = utf8_valid_bytes(meant.text, meant.n_bytes);
    fail_at_field(step, PHASE_OUT_OF_RANGE, "the model began to write \"", meant,
                  "\", which does not fit the field's pattern or format");
    return true;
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
    struct slice start = { piece.text + rule.pending.n_bytes, n_allowed - rule.pending.n_bytes };
    struct slice rest = slice_from(piece, n_allowed);
    if (refuses_string(step, left.matcher, (struct slice){ piece.text, n_allowed }, rest))
        return true;
    unsigned modes = matcher_modes(left.matcher);
    bool in_number = modes & 1 << MODE_NUMBER;
    bool misfits =
        rest.n_bytes > 0 && (rest.text[0] == '"' ? constraint->rules.is_call && modes == 1 << MODE_STRING
                                                 : matcher_is_string_full(left.matcher));
    while (modes & MODES_BETWEEN & ~(1 << MODE_OPENED) && start.n_bytes > 0 &&
           json_is_space(start.text[start.n_bytes - 1]))
        start.n_bytes--;
    if (!in_number && !misfits && (start.n_bytes == 0 || modes & ~MODES_BETWEEN)) {
        if (text_says_null(piece) && expects_number(step))
            refuse_number(step, rest);
        return constraint->phase != PHASE_VALUE;
    }
    weigh(step, id);
    accept(step, start);
    if (in_number)
        end_number(step, rest);
    else if (misfits)
        end_string(step);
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
static void settle_comma(struct constraint_step *step)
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
        accept(step, slice_of(","));
        drop_pending(constraint, 1);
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
    accept(step, slice_from(piece, min_size(piece.n_bytes, constraint->n_pending_bytes)));
    drop_pending(constraint, min_size(piece.n_bytes, constraint->n_pending_bytes));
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
    if (id >= 0)
        take_token(step, id);
    else
        step_fail(step, PHASE_INCOMPLETE, "the answer is nested too deeply, or has too many keys");
}

static void sample(struct constraint_step *step, float *logits)
{
    struct constraint_work *work = step->work;
    struct engine_sampling sampling = plain_sampling(step->sampling);
    struct mask_rule rule = rule_of(step->constraint);
    int32_t id = sampling.temperature == 0
                     ? work->row->best_id
                     : sampler_pick(work->sampler, logits, &sampling, NULL, step->ids->n_ids);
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
            open_choice(step);
        else if (!is_settled)
            guide(step, logits, sampling);
    }
}

/* A row serves until a token is written after it. */
void value_take(struct constraint_step *step, float *logits)
{
    struct constraint *constraint = step->constraint;
    do {
        if (constraint->phase == PHASE_COMMA) {
            settle_comma(step);
        } else if (constraint->phase == PHASE_CHOICE) {
            if (!choice_score(&constraint->choice, step->work->row, &step->work->tokens))
                return;
            choose(step);
        } else if (!must_choose(&constraint->matcher)) {
            sample(step, logits);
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
    accept(step, (struct slice){ end, n_bytes });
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
