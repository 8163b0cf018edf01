/* A model that leaves a string's pattern or format. It is led on while it makes the string up. An argument of
 * a call and what it takes from the input may only be spelt anew: P-12345 is not P-123. */
#include "schema/value.h"

#include <ctype.h>

#include "base/utf8.h"
#include "base/util.h"
#include "schema/input.h"

#define MIN_COPIED_BYTES 3 /* fewer stand in any input by chance */

static struct input input_of(const struct constraint_step *step)
{
    return (struct input){ &step->work->tokens, step->ids->ids, step->constraint->first_value_id };
}

struct slice value_meant_string(const struct constraint_step *step, struct slice start, struct slice rest,
                                char *out)
{
    size_t n_rest_bytes = min_size(slice_find(rest, "\""), INPUT_MAX_SOUGHT_BYTES / 2);
    char *end = out + INPUT_MAX_SOUGHT_BYTES, *first = memcpy(end - n_rest_bytes, rest.text, n_rest_bytes);
    for (size_t i = min_size(step->ids->n_ids, step->ids->capacity);;
         start = token_table_piece(&step->work->tokens, step->ids->ids[--i])) {
        while (start.n_bytes > 0 && first > out && start.text[start.n_bytes - 1] != '"')
            *--first = start.text[--start.n_bytes];
        if (start.n_bytes > 0 || i <= step->constraint->first_value_id)
            return (struct slice){ first, end - first };
    }
}

void value_refuse_string(struct constraint_step *step, const char *before, struct slice text,
                         const char *after)
{
    text.n_bytes = utf8_valid_bytes(text.text, text.n_bytes);
    value_fail_at_field(step, PHASE_OUT_OF_RANGE, before, text, after);
}

void value_refuse_meant(struct constraint_step *step, struct slice meant)
{
    value_refuse_string(step, "the model began to write \"", meant,
                        "\", which does not fit the field's pattern or format");
}

/* Whether one of the bytes can come next. The matcher may be one of the mask's. */
static bool takes_any(struct constraint_step *step, const struct matcher *matcher, const char *bytes)
{
    struct matcher *spare = &step->work->mask->matchers[matcher == step->work->mask->matchers];
    while (*bytes && !matcher_step(matcher, *bytes, spare))
        bytes++;
    return *bytes != '\0';
}

bool value_takes_text(struct constraint_step *step, struct slice text)
{
    struct mask_rule rule = { slice_of(""), &step->constraint->matcher }, left;
    return mask_follow(step->work->mask, &rule, text, &left) == text.n_bytes;
}

/* --- Other spellings --- */

/* The model wants a separator where just one other character can come, as the T of a date and time. */
static bool is_other_separator(struct constraint_step *step, const struct matcher *matcher, struct slice rest)
{
    size_t n_choices = 0;
    for (char byte[] = " "; rest.n_bytes == 1 && byte[0] <= '~'; byte[0]++)
        n_choices +=
            byte[0] != '\\' && takes_any(step, matcher, byte) &&
            !(islower(byte[0]) && takes_any(step, matcher, (char[]){ (char)toupper(byte[0]), '\0' }));
    return n_choices == 1 && !isalnum((uint8_t)rest.text[0]) && rest.text[0] != '"' &&
           !takes_any(step, matcher, "0123456789\"");
}

/* Hours and minutes, perhaps with a date before and seconds after; and not the groups of an address. */
static bool ends_in_time(struct slice text)
{
    size_t n_fields = 0;
    for (bool has_colon = true; has_colon; n_fields++) {
        const char *end = text.text + text.n_bytes;
        if (text.n_bytes < 2 || !isdigit((uint8_t)end[-1]) || !isdigit((uint8_t)end[-2]))
            return false;
        has_colon = text.n_bytes > 2 && end[-3] == ':';
        text.n_bytes -= 2 + has_colon;
    }
    return (n_fields == 2 || n_fields == 3) &&
           (text.n_bytes == 0 || strchr("T ", text.text[text.n_bytes - 1]));
}

/* Under a pattern, a time that the model ends gets the seconds that it must have, but never a zone. */
static bool end_time(struct constraint_step *step, struct slice meant, struct slice rest)
{
    static const char *const ends[] = { ":00\"", ":00Z\"", "Z\"" };
    bool is_utc = slice_is(rest, " UTC"), is_ended = is_utc || slice_starts_with(rest, slice_of("\""));
    if (!is_ended || !ends_in_time((struct slice){ meant.text, meant.n_bytes - (is_utc ? rest.n_bytes : 0) }))
        return false;
    for (size_t i = is_utc; i < COUNT_OF(ends); i++) {
        if (!value_takes_text(step, slice_of(ends[i])))
            continue;
        if (i == 0 || is_utc)
            value_accept(step, slice_of(ends[i]));
        else
            value_refuse_string(step, "the model wrote \"", meant, "\", which has no zone");
        return true;
    }
    return false;
}

/* --- Leading --- */

/* A first token that goes wrong at once, as Pump for P-101, has not yet begun a value. */
static bool has_begun(struct constraint_step *step, const struct matcher *matcher)
{
    return matcher_string_length(&step->constraint->matcher) > 0 ||
           (matcher_string_length(matcher) > 0 && takes_any(step, matcher, "\""));
}

/* In Pump P-101, the P of the word is not that of the tag. */
static bool is_false_start(struct constraint_step *step, const struct matcher *matcher, struct slice meant,
                           struct slice rest)
{
    struct input input = input_of(step);
    if (matcher_string_length(matcher) != 1 || rest.n_bytes < 2 || !islower((unsigned char)rest.text[0]) ||
        !islower((unsigned char)rest.text[1]))
        return false;
    for (char start[] = { meant.text[0], '#', '\0' }; start[1] <= '~'; start[1]++)
        if (takes_any(step, matcher, start + 1) && input_contains(&input, slice_of(start)))
            return true;
    return false;
}

static void note_lead(struct constraint_step *step, struct slice meant, struct slice rest)
{
    struct input input = input_of(step);
    struct string_lead *lead = &step->constraint->lead;
    size_t n_written = meant.n_bytes - min_size(slice_find(rest, "\""), INPUT_MAX_SOUGHT_BYTES / 2);
    lead->is_led = true;
    lead->has_begun_code |= input_is_begun(&input, meant);
    lead->has_cut_word |= lead->has_copied_word && n_written > 0 && n_written < meant.n_bytes &&
                          isalpha((uint8_t)meant.text[n_written - 1]) &&
                          isalpha((uint8_t)meant.text[n_written]);
    lead->has_copied_word |= meant.n_bytes >= MIN_COPIED_BYTES && input_contains(&input, meant);
}

bool value_leave_string(struct constraint_step *step, struct slice piece, const struct matcher *matcher,
                        size_t n_allowed)
{
    struct constraint *constraint = step->constraint;
    struct input input = input_of(step);
    struct slice start = { piece.text, n_allowed }, rest = slice_from(piece, n_allowed);
    char bytes[INPUT_MAX_SOUGHT_BYTES];
    struct slice meant = value_meant_string(step, start, rest, bytes);
    bool wants_end = rest.n_bytes > 0 && rest.text[0] == '"';
    if (!matcher_is_in_pattern(matcher)) {
        if (wants_end && meant.n_bytes > 0 && isdigit((uint8_t)meant.text[meant.n_bytes - 1]))
            note_lead(step, meant, rest); /* to its minLength */
        return false;
    }
    if (is_other_separator(step, matcher, rest)) {
        if (rest.text[0] != ' ') /* 12.5 is not 12V */
            note_lead(step, meant, rest);
        return false;
    }
    unsigned formats = matcher_respelt_formats(matcher);
    bool is_empty = matcher_string_length(matcher) == 0;
    bool is_copied = has_begun(step, matcher) && meant.n_bytes >= MIN_COPIED_BYTES &&
                     input_contains(&input, meant) && !is_false_start(step, matcher, meant, rest);
    if (n_allowed == 0 && end_time(step, meant, rest))
        return true;
    if (!constraint->rules.is_call && formats != FORMAT_DURATION && !is_copied) {
        note_lead(step, meant, rest);
        if (wants_end && !is_empty && n_allowed == 0 &&
            formats == 0) { /* or it might loop in search of an end */
            matcher_shorten_pattern(&constraint->matcher);
            constraint->lead.is_shortened = true;
        }
        return false;
    }
    value_accept(step, slice_from(start, constraint->n_pending_bytes));
    value_refuse_meant(step, meant);
    return true;
}

bool value_end_lead(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    struct input input = input_of(step);
    char bytes[INPUT_MAX_SOUGHT_BYTES];
    struct slice pending = { constraint->pending, constraint->n_pending_bytes };
    struct slice text = value_meant_string(step, pending, slice_of(""), bytes);
    bool has_digit = false;
    for (size_t i = 0; i < text.n_bytes; i++)
        has_digit |= isdigit((uint8_t)text.text[i]) != 0;
    const struct string_lead *lead = &constraint->lead;
    bool is_altered =
        matcher_modes(&constraint->matcher) & 1 << MODE_STRING &&
        (has_digit ? input_is_altered(&input, text, lead->has_begun_code || lead->has_copied_word)
                   : lead->has_cut_word);
    if (is_altered)
        value_refuse_string(step, "the model's text does not fit the field, and would have become \"", text,
                            "\"");
    constraint->lead = (struct string_lead){ 0 };
    return !is_altered;
}
