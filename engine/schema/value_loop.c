/* A small model often repeats itself until its tokens run out. A free text in which it does so then
 * ends as it would at maxLength, so that the model can go on to the other fields. A repetition
 * may also be meant, so it stands in a call, where it copies the input, and where the model has needed no
 * guidance. */
#include "schema/value.h"

#include <ctype.h>

#include "base/util.h"
#include "schema/pointer.h"

#define MAX_PERIOD 128
#define MIN_LOOP_TOKENS 32
#define MAX_COMPARED_BYTES 32

/* The tokens in a cycle, once the repeats are half as long as the room that is left; otherwise 0. */
static size_t find_period(const struct constraint_step *step)
{
    const int32_t *end = step->ids->ids + step->ids->n_ids;
    size_t n_written = step->ids->n_ids - step->constraint->first_value_id;
    for (size_t period = 1; period <= MAX_PERIOD; period++) {
        size_t n_repeated = max_size(max_size(MIN_LOOP_TOKENS, 2 * period), tokens_left(step) / 2);
        if (n_repeated + period <= n_written &&
            memcmp(end - n_repeated, end - n_repeated - period, n_repeated * sizeof *end) == 0)
            return period;
    }
    return 0;
}

/* Moves the letters and digits of a token into the end of latest[MAX_COMPARED_BYTES]. Returns whether that
 * ended in `wanted` on the way. */
static bool add_letters(char *latest, struct slice piece, struct slice wanted)
{
    bool is_found = false;
    for (const char *byte = piece.text; byte < piece.text + piece.n_bytes; byte++) {
        if ((uint8_t)*byte < 128 && !isalnum((uint8_t)*byte))
            continue;
        memmove(latest, latest + 1, MAX_COMPARED_BYTES - 1);
        latest[MAX_COMPARED_BYTES - 1] = *byte;
        is_found |= memcmp(latest + MAX_COMPARED_BYTES - wanted.n_bytes, wanted.text, wanted.n_bytes) == 0;
    }
    return is_found;
}

/* Whether the input repeats the same letters and digits, whatever separates them there. */
static bool is_copied(const struct constraint_step *step)
{
    const struct token_table *tokens = &step->work->tokens;
    char written[MAX_COMPARED_BYTES + 1] = "", latest[MAX_COMPARED_BYTES] = "";
    for (size_t i = step->ids->n_ids - MIN_LOOP_TOKENS; i < step->ids->n_ids; i++)
        add_letters(written, token_table_piece(tokens, step->ids->ids[i]), slice_of(""));
    struct slice wanted = slice_of(written + MAX_COMPARED_BYTES);
    while (wanted.text > written && wanted.text[-1] != '\0')
        wanted = slice_of(wanted.text - 1);
    for (size_t i = 0; i < step->constraint->first_value_id && wanted.n_bytes > 0; i++)
        if (add_letters(latest, token_table_piece(tokens, step->ids->ids[i]), wanted))
            return true;
    return false;
}

/* Through the last cycle. A list that loops is not cut, since its repeats would pass for values. */
static bool stays_in_string(const struct constraint_step *step, size_t period)
{
    struct pointer pointer = { 0 };
    for (size_t i = step->constraint->first_value_id; i < step->ids->n_ids; i++) {
        struct slice piece = token_table_piece(&step->work->tokens, step->ids->ids[i]);
        for (size_t j = 0; j < piece.n_bytes; j++) {
            pointer_follow(&pointer, (struct slice){ piece.text + j, 1 });
            if (i + period >= step->ids->n_ids && !pointer.in_string)
                return false;
        }
    }
    return true;
}

void value_end_loop(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    bool may_be_cut = constraint->has_strayed && !constraint->rules.is_call &&
                      matcher_modes(&constraint->matcher) & 1 << MODE_STRING &&
                      !matcher_is_in_pattern(&constraint->matcher);
    size_t period = may_be_cut ? find_period(step) : 0;
    if (period > 0 && stays_in_string(step, period) && !is_copied(step) &&
        matcher_fill_text(&constraint->matcher))
        constraint->was_cut = true;
}
