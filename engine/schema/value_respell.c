/* Dates, times and durations. As with a number, the model writes the whole of one freely. The matcher and the
 * printer then get it in the format's spelling, while the tokens keep the model's own. */
#include "schema/value.h"

#include <ctype.h>
#include <stdio.h>

#include "schema/date_check.h"
#include "schema/duration.h"

/* Ends the string with this text, if the schema allows that. */
static bool write_string(struct constraint_step *step, struct slice text)
{
    char bytes[INPUT_MAX_SOUGHT_BYTES + 1];
    struct slice quoted = { memcpy(bytes, text.text, text.n_bytes), text.n_bytes + 1 };
    bytes[text.n_bytes] = '"';
    if (!value_takes_text(step, quoted))
        return false;
    step->constraint->phase = PHASE_VALUE;
    value_accept(step, quoted);
    return true;
}

static bool write_duration(struct constraint_step *step, struct slice meant)
{
    char spelt[INPUT_MAX_SOUGHT_BYTES];
    struct shortest_text duration = { .bytes = spelt, .capacity = sizeof spelt };
    return duration_respell(meant, &duration) &&
           write_string(step, (struct slice){ spelt, duration.n_bytes });
}

/* A text that is no date may still be one of the schema's constants. */
static bool write_date(struct constraint_step *step, struct slice meant, unsigned formats)
{
    const struct constraint *constraint = step->constraint;
    char text[INPUT_MAX_SOUGHT_BYTES + 1], spelt[DATE_MAX_BYTES], cause[128];
    snprintf(text, sizeof text, "%.*s", (int)meant.n_bytes, meant.text);
    const char *rest = text;
    struct date written;
    if (!date_read(&rest, &written) || rest + (*rest == '.') != text + meant.n_bytes)
        return write_string(step, meant);
    struct input input = { &step->work->tokens, step->ids->ids, constraint->n_prompt_ids };
    struct date date = written;
    const char *fault = date_check(&date, formats, &input, constraint->rules.now);
    if (fault) {
        snprintf(cause, sizeof cause, "\", %s", fault);
        value_refuse_string(step, "the model wrote \"", meant, cause);
        return false;
    }
    bool is_written = date_has_kept_zone(&written, &date) && write_string(step, meant);
    for (size_t i = 0; !is_written && date_spell(&date, i, spelt); i++)
        is_written = write_string(step, slice_of(spelt));
    return is_written;
}

static void set_pending(struct constraint *constraint, struct slice text)
{
    memcpy(constraint->pending, text.text, text.n_bytes);
    constraint->n_pending_bytes = text.n_bytes;
}

/* The first n_taken bytes of the token come before the string's text, and the matcher has had them. A token
 * that ends the string is left pending as far as the quote, so that the same row can go on from there. */
static void take_token(struct constraint_step *step, int32_t id, size_t n_taken)
{
    struct constraint *constraint = step->constraint;
    struct slice piece = token_table_piece(&step->work->tokens, id), rest = slice_from(piece, n_taken);
    char bytes[INPUT_MAX_SOUGHT_BYTES];
    struct slice meant = value_meant_string(step, (struct slice){ piece.text, n_taken }, rest, bytes);
    size_t n_inside = slice_find(rest, "\"");
    if (step->work->tokens.heads[id] == 0 || meant.n_bytes == sizeof bytes || n_inside > sizeof bytes / 2) {
        value_refuse_meant(step, meant);
        return;
    }
    if (n_inside == rest.n_bytes) {
        constraint->certainty *= row_probability(step->work->row, id);
        constraint->n_pending_bytes = 0;
        token_list_add(step->ids, id);
        return;
    }
    set_pending(constraint, (struct slice){ piece.text, n_taken + n_inside });
    if (constraint->lead.is_led && !value_end_lead(step))
        return;
    unsigned formats = matcher_respelt_formats(&constraint->matcher), dates = formats & ~FORMAT_DURATION;
    if ((formats & FORMAT_DURATION && write_duration(step, meant)) ||
        (dates && write_date(step, meant, dates)))
        set_pending(constraint, (struct slice){ piece.text, n_taken + n_inside + 1 });
    else
        value_refuse_meant(step, meant);
}

/* Whether the token, from n_bytes on, starts such a string. A model that starts a date with any other word
 * is led to a digit first. */
static bool starts_string(struct constraint_step *step, struct slice piece, size_t n_bytes)
{
    const struct constraint *constraint = step->constraint;
    struct mask_rule rule = { { constraint->pending, constraint->n_pending_bytes }, &constraint->matcher },
                     left;
    struct slice rest = slice_from(piece, n_bytes);
    if (mask_follow(step->work->mask, &rule, (struct slice){ piece.text, n_bytes }, &left) < n_bytes)
        return false;
    unsigned formats = matcher_respelt_formats(left.matcher);
    if (formats == 0 || matcher_string_length(left.matcher) > 0 || rest.text[0] == '"')
        return false;
    return isdigit((uint8_t)rest.text[0]) ||
           (mask_follow(step->work->mask, &rule, piece, &left) < piece.n_bytes &&
            (formats == FORMAT_DURATION ? rest.text[0] != 'P' : date_begins_name(rest)));
}

bool value_take_respelt(struct constraint_step *step, int32_t id)
{
    struct constraint *constraint = step->constraint;
    if (constraint->phase == PHASE_RESPELT) {
        take_token(step, id, 0);
        return true;
    }
    const struct token_table *tokens = &step->work->tokens;
    struct slice piece = tokens->heads[id] != 0 ? token_table_piece(tokens, id) : slice_of("");
    size_t n_pending = constraint->n_pending_bytes;
    for (size_t n_bytes = n_pending; n_bytes < piece.n_bytes; n_bytes++) {
        if ((n_bytes > n_pending && piece.text[n_bytes - 1] != '"') || !starts_string(step, piece, n_bytes))
            continue;
        value_accept(step, (struct slice){ piece.text + n_pending, n_bytes - n_pending });
        if (constraint->phase == PHASE_VALUE) {
            constraint->phase = PHASE_RESPELT;
            take_token(step, id, n_bytes);
        }
        return true;
    }
    return false;
}
