/* Dates, times and durations. As with a number, the model writes the whole of one freely. The matcher and the
 * printer then get it in the format's spelling, while the tokens keep the model's own. A date to which
 * the model must be led, and one in a call that is not JSON, can only be completed. */
#include "schema/value.h"

#include <ctype.h>
#include <stdio.h>

#include "base/util.h"
#include "schema/date_check.h"
#include "schema/duration.h"

static const char *check(const struct constraint_step *step, struct date *date, unsigned formats)
{
    struct input input = { &step->work->tokens, step->ids->ids, step->constraint->n_prompt_ids };
    return date_check(date, formats, &input, step->constraint->rules.now);
}

/* The tokens of a call that is not JSON have no pointer. */
static void refuse_date(struct constraint_step *step, const char *text, const char *fault)
{
    char failure[sizeof step->constraint->failure];
    snprintf(failure, sizeof failure, "the model wrote \"%s\", %s", text, fault);
    if (step->constraint->phase == PHASE_NOTATION)
        step_fail(step, PHASE_OUT_OF_RANGE, failure);
    else
        value_fail_at_field(step, PHASE_OUT_OF_RANGE, failure, slice_of(""), "");
}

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

/* --- Completing --- */

/* Of the string that is open, which is ASCII, in out[DATE_MAX_BYTES]. */
static const char *written_date(const struct constraint_step *step, char *out)
{
    size_t n_bytes = min_size(matcher_string_length(&step->constraint->matcher), DATE_MAX_BYTES - 1);
    out[n_bytes] = '\0';
    for (size_t i = min_size(step->ids->n_ids, step->ids->capacity); n_bytes > 0 && i > 0; i--)
        for (struct slice piece = token_table_piece(&step->work->tokens, step->ids->ids[i - 1]);
             n_bytes > 0 && piece.n_bytes > 0;)
            out[--n_bytes] = piece.text[--piece.n_bytes];
    return out + n_bytes;
}

bool value_end_date(struct constraint_step *step, struct slice next,
                    bool (*add)(struct constraint_step *step, struct slice text))
{
    unsigned formats = matcher_respelt_formats(&step->constraint->matcher) & ~FORMAT_DURATION;
    if (formats == 0 || (next.n_bytes > 0 && strchr("0123456789:.+-Tt", next.text[0])))
        return false;
    char bytes[DATE_MAX_BYTES], spelt[DATE_MAX_BYTES];
    const char *text = written_date(step, bytes), *rest = text;
    struct date written;
    if (!date_read(&rest, &written) || *rest || (!written.has_time && strlen(text) < strlen("YYYY-MM-DD")))
        return false;
    struct date date = written;
    const char *fault = check(step, &date, formats);
    if (!fault && (!date.has_time || (written.zone.kind && date_has_kept_zone(&written, &date))))
        return false;
    for (size_t i = 0; !fault && date_spell(&date, i, spelt); i++)
        if (slice_starts_with(slice_of(spelt), slice_of(text)) && add(step, slice_of(spelt + strlen(text))))
            return true;
    refuse_date(step, text, fault ? fault : "whose zone does not fit the input or the field");
    return true;
}

/* The lead is judged first, since the input need not have the numbers of the zone. */
static bool add_to_led(struct constraint_step *step, struct slice text)
{
    return (step->constraint->lead.is_led && !value_end_lead(step)) || write_string(step, text);
}

/* --- Spelling anew --- */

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
    char text[INPUT_MAX_SOUGHT_BYTES + 1], spelt[DATE_MAX_BYTES];
    snprintf(text, sizeof text, "%.*s", (int)meant.n_bytes, meant.text);
    const char *rest = text;
    struct date written;
    if (!date_read(&rest, &written) || rest + (*rest == '.') != text + meant.n_bytes)
        return write_string(step, meant);
    struct date date = written;
    const char *fault = check(step, &date, formats);
    if (fault) {
        refuse_date(step, text, fault);
        return false;
    }
    bool is_written = date_has_kept_zone(&written, &date) && write_string(step, meant);
    for (size_t i = 0; !is_written && date_spell(&date, i, spelt); i++)
        is_written = write_string(step, slice_of(spelt));
    return is_written;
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
    unsigned formats = matcher_respelt_formats(&constraint->matcher), dates = formats & ~FORMAT_DURATION;
    if ((formats & FORMAT_DURATION && write_duration(step, meant)) ||
        (dates && write_date(step, meant, dates))) {
        constraint->n_pending_bytes = n_taken + n_inside + 1;
        memcpy(constraint->pending, piece.text, constraint->n_pending_bytes);
    } else {
        value_refuse_meant(step, meant);
    }
}

/* Whether the token, from n_bytes on, starts such a string. A model that starts a date with any other word is
 * led. */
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

bool value_take_respelt(struct constraint_step *step, int32_t id, bool is_led)
{
    struct constraint *constraint = step->constraint;
    if (constraint->phase == PHASE_RESPELT) {
        take_token(step, id, 0);
        return true;
    }
    const struct token_table *tokens = &step->work->tokens;
    struct slice piece = tokens->heads[id] != 0 ? token_table_piece(tokens, id) : slice_of("");
    size_t n_pending = constraint->n_pending_bytes;
    if (n_pending == 0 && value_end_date(step, piece, add_to_led))
        return true;
    for (size_t n_bytes = n_pending; !is_led && n_bytes < piece.n_bytes; n_bytes++) {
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
