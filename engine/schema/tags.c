/* The tags are translated into JSON a byte at a time, and the matcher judges that. The model is led through
 * the tags, the names and the keys. Where it wants a value that is not allowed it is let go instead, and the
 * finished call fails its validation with what the model really wrote. */
#include "schema/tags.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "schema/value.h"

#define ARGUMENTS_DEPTH 2

/* A copy of the constraint's state, on which to try text. It uses the mask's matchers. */
struct trial {
    struct tag_position at;
    const struct call_syntax *syntax;
    struct matcher *matcher, *spare;
};

static struct trial start_trial(const struct constraint_step *step)
{
    struct matcher *matchers = step->work->mask->matchers;
    matcher_copy(matchers, &step->constraint->matcher);
    return (struct trial){ step->constraint->tags, step->constraint->rules.frame.tags, matchers,
                           matchers + 1 };
}

static void keep_trial(struct constraint_step *step, const struct trial *t)
{
    step->constraint->tags = t->at;
    matcher_copy(&step->constraint->matcher, t->matcher);
}

/* --- JSON for the matcher --- */

static bool takes(struct trial *t, char byte)
{
    return matcher_step(t->matcher, byte, t->spare);
}

static bool feed(struct trial *t, char byte)
{
    struct matcher *next = t->spare;
    if (!takes(t, byte))
        return false;
    t->spare = t->matcher;
    t->matcher = next;
    return true;
}

static bool feed_text(struct trial *t, const char *text)
{
    while (*text && feed(t, *text))
        text++;
    return *text == '\0';
}

/* With the escapes that the schema's own texts have. */
static bool feed_character(struct trial *t, char byte)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = byte ? strchr(special, byte) : NULL;
    if (found)
        return feed(t, '\\') && feed(t, letters[found - special]);
    if ((unsigned char)byte >= ' ')
        return feed(t, byte);
    char escape[8];
    snprintf(escape, sizeof escape, "\\u%04X", byte);
    return feed_text(t, escape);
}

static void skip_value(struct trial *t)
{
    for (size_t i = 0; i < t->matcher->n_states; i++)
        t->matcher->states[i].mode = MODE_AFTER;
    t->at.part = PART_UNGUIDED;
}

/* --- Reading. After a byte that is refused, the trial is spoilt. --- */

static void expect(struct trial *t, const char *text, enum tag_part next)
{
    t->at.part = *text ? PART_FIXED : next;
    t->at.next = next;
    t->at.tag = text;
    t->at.n_matched = 0;
}

static bool read_fixed(struct trial *t, char byte)
{
    if (byte != *t->at.tag)
        return false;
    expect(t, t->at.tag + 1, t->at.next);
    return true;
}

static bool read_name(struct trial *t, char byte)
{
    bool is_key = t->at.part == PART_KEY;
    const char *after = is_key ? t->syntax->after_key : t->syntax->after_name;
    if (byte != *after)
        return feed_character(t, byte);
    expect(t, after + 1, is_key ? PART_VALUE : PART_MEMBER);
    return feed_text(t, is_key ? "\":" : "\",\"arguments\":{");
}

static bool read_member(struct trial *t, char byte)
{
    const char *key = t->syntax->before_key + t->at.n_matched, *end = t->syntax->end + t->at.n_matched;
    const char *json = t->at.has_member ? ",\"" : "\"";
    bool adds = byte == *key && takes(t, *json), ends = *end && byte == *end && takes(t, '}');
    if (adds && ends) {
        t->at.n_matched++;
        return true;
    }
    expect(t, (ends ? end : key) + 1, ends ? PART_END : PART_KEY);
    t->at.has_member = true;
    return ends || (adds && feed_text(t, json));
}

/* The value's closing tag, if it starts with this byte, or NULL. Its line break may be left out. */
static const char *find_closing_tag(const struct trial *t, char byte)
{
    const char *tag = t->at.closing_tag;
    tag += *tag == '\n' && byte != '\n';
    return *tag == byte ? tag : NULL;
}

static bool read_content(struct trial *t, char byte)
{
    if (t->at.part == PART_UNGUIDED)
        return true;
    if (t->syntax->notation != NOTATION_XML || t->matcher->last_byte != '<' || byte != '!')
        return feed_character(t, byte);
    skip_value(t);
    t->at.closing_tag = CALL_CDATA_END;
    return true;
}

static bool end_text(struct trial *t, const char *rest_of_tag)
{
    bool is_string = t->at.part == PART_STRING;
    expect(t, rest_of_tag, PART_MEMBER);
    return !is_string || feed(t, '"');
}

static bool read_text(struct trial *t, char byte);

/* What looked like the start of the closing tag is text after all. */
static bool release_tag(struct trial *t)
{
    struct slice held = { t->at.tag, t->at.n_matched };
    t->at.n_matched = 0;
    bool is_allowed = read_content(t, held.text[0]);
    for (size_t i = 1; is_allowed && i < held.n_bytes; i++)
        is_allowed = read_text(t, held.text[i]);
    return is_allowed;
}

static bool read_text(struct trial *t, char byte)
{
    if (t->at.part < PART_VALUE)
        return false;
    if (t->at.n_matched > 0 && t->at.tag[t->at.n_matched] != byte)
        return release_tag(t) && read_text(t, byte);
    if (t->at.n_matched > 0)
        return t->at.tag[++t->at.n_matched] != '\0' || end_text(t, "");
    bool is_string = t->at.part == PART_STRING;
    const char *tag = find_closing_tag(t, byte);
    if (!tag || (is_string && !takes(t, '"')))
        return read_content(t, byte);
    if (is_string && !takes(t, (char)(byte == '\n' ? '\\' : byte)))
        return end_text(t, tag + 1);
    t->at.tag = tag;
    t->at.n_matched = 1;
    return true;
}

static bool read_json(struct trial *t, char byte)
{
    if (!(matcher_modes(t->matcher) & 1 << MODE_AFTER) || t->matcher->states[0].depth > ARGUMENTS_DEPTH)
        return feed(t, byte);
    const char *tag = find_closing_tag(t, byte);
    if (!tag)
        return byte != ',' && byte != '}' && feed(t, byte);
    expect(t, tag + 1, PART_MEMBER);
    return matcher_end_scalar(t->matcher);
}

/* Python's spellings count too: True, False and None, and in XML its lists and dictionaries. */
static bool read_value(struct trial *t, char byte)
{
    char first = (char)(byte == 'T' || byte == 'F' || byte == 'N' ? tolower(byte) : byte);
    t->at.closing_tag = t->syntax->after_value;
    if (byte == '"' || json_is_space(byte) || !takes(t, first)) {
        t->at.part = PART_STRING;
        return feed(t, '"') && read_text(t, byte);
    }
    bool is_python = byte == 'N' || (t->syntax->notation == NOTATION_XML && (byte == '[' || byte == '{'));
    if (is_python || takes(t, '"')) {
        skip_value(t);
        return true;
    }
    t->at.part = PART_JSON;
    return feed(t, first);
}

/* How many bytes of the text are allowed. */
static size_t read_bytes(struct trial *t, struct slice text)
{
    static bool (*const read[])(struct trial *, char) = {
        [PART_FIXED] = read_fixed, [PART_NAME] = read_name,     [PART_MEMBER] = read_member,
        [PART_KEY] = read_name,    [PART_VALUE] = read_value,   [PART_STRING] = read_text,
        [PART_JSON] = read_json,   [PART_UNGUIDED] = read_text,
    };
    size_t n_bytes = 0;
    while (n_bytes < text.n_bytes && t->at.part != PART_END && read[t->at.part](t, text.text[n_bytes]))
        n_bytes++;
    return n_bytes;
}

/* Empty for an end token or a marker, unless that is one of XML's inner tags. */
static struct slice text_of(const struct constraint_step *step, int32_t id)
{
    const struct call_syntax *syntax = step->constraint->rules.frame.tags;
    struct slice text = tokenizer_text(step->work->tokens.tokenizer, id);
    bool is_tag =
        syntax->notation == NOTATION_XML &&
        (slice_is(text, syntax->after_value) || (text.n_bytes <= strlen(syntax->before_key) &&
                                                 memcmp(text.text, syntax->before_key, text.n_bytes) == 0));
    return step->work->tokens.heads[id] != 0 || is_tag ? text : slice_of("");
}

static bool read_token(const struct constraint_step *step, struct trial *t, int32_t id)
{
    if (id == step->constraint->rules.frame.close_id)
        return t->at.part == PART_END || (t->at.part == PART_MEMBER && !*t->syntax->end && takes(t, '}'));
    struct slice text = text_of(step, id);
    return text.n_bytes > 0 && read_bytes(t, text) == text.n_bytes;
}

/* --- Writing --- */

/* Writes text that is allowed, but for its last n_kept tokens. False if that was none. */
static bool write_text(struct constraint_step *step, struct slice text, size_t n_kept)
{
    const struct token_list *encoded = &step->work->tokens.encoded;
    if (!token_table_encode(&step->work->tokens, text, slice_of("")))
        return false;
    struct trial t = start_trial(step);
    for (size_t i = 0; i + n_kept < encoded->n_ids; i++) {
        read_bytes(&t, token_table_piece(&step->work->tokens, encoded->ids[i]));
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
static void finish_tag(struct constraint_step *step)
{
    const struct tag_position *at = &step->constraint->tags;
    if (at->part == PART_FIXED)
        write_text(step, slice_of(at->tag), at->next != PART_END);
    if (at->part == PART_END)
        close_call(step);
}

/* False, with nothing done, if it is not allowed. */
static bool write_token(struct constraint_step *step, int32_t id)
{
    struct trial t = start_trial(step);
    if (!read_token(step, &t, id))
        return false;
    keep_trial(step, &t);
    step->constraint->certainty *= row_probability(step->work->row, id);
    if (id == step->constraint->rules.frame.close_id) {
        close_call(step);
    } else {
        token_list_add(step->ids, id);
        finish_tag(step);
    }
    return true;
}

void tags_begin(struct constraint_step *step)
{
    struct constraint *constraint = step->constraint;
    matcher_start(&constraint->matcher, constraint->rules.schema);
    constraint->tags = (struct tag_position){ 0 };
    constraint->phase = PHASE_TAGS;
    struct trial t = start_trial(step);
    feed_text(&t, "{\"name\":\"");
    expect(&t, t.syntax->before_name, PART_NAME);
    keep_trial(step, &t);
    finish_tag(step);
}

/* --- A token that is refused --- */

/* Masks the tokens that are not allowed, and returns the chance of the others. */
static double mask_tokens(struct constraint_step *step, float *logits)
{
    const struct token_table *tokens = &step->work->tokens;
    bool may_start[256] = { true }; /* which is the head of markers too */
    double chance = 0;
    step->constraint->matcher.is_guiding = true;
    for (int byte = 1; byte < 256; byte++) {
        struct trial t = start_trial(step);
        may_start[byte] = read_bytes(&t, (struct slice){ &(char){ (char)byte }, 1 }) == 1;
    }
    for (int32_t id = 0; id < (int32_t)tokens->n_vocab; id++) {
        struct trial t;
        if (may_start[tokens->heads[id] >> 8] && (t = start_trial(step), read_token(step, &t, id)))
            chance += row_probability(step->work->row, id);
        else
            logits[id] = -INFINITY;
    }
    step->constraint->matcher.is_guiding = false;
    return chance;
}

static bool is_at_literal(const struct matcher *matcher)
{
    for (const struct matcher_state *state = matcher->states; state < matcher->states + matcher->n_states;
         state++)
        if (state->mode != MODE_LITERAL &&
            (state->mode != MODE_VALUE || !schema_literals(matcher->schema, state->node)))
            return false;
    return true;
}

/* Whether the byte that is refused is no part of a value. The 500 of {"a": 1,500} is. */
static bool is_between_values(const struct trial *t, char byte)
{
    unsigned modes = matcher_modes(t->matcher);
    if (t->at.part != PART_JSON)
        return t->at.part < PART_VALUE;
    if (modes & 1 << MODE_AFTER)
        return byte == '}' || byte == ']';
    return modes & (1 << MODE_MEMBER | 1 << MODE_KEY | 1 << MODE_KEY_ENDED) && !isdigit((unsigned char)byte);
}

/* False if the model is to be let go. The second draw is independent of the first. */
static bool guide(struct constraint_step *step, int32_t id, float *logits, struct engine_sampling sampling)
{
    struct constraint *constraint = step->constraint;
    struct slice text = text_of(step, id);
    struct trial t = start_trial(step);
    struct slice start = { text.text, read_bytes(&t, text) };
    t = start_trial(step);
    read_bytes(&t, start);
    bool is_between =
        is_between_values(&t, (char)(start.n_bytes < text.n_bytes ? text.text[start.n_bytes] : 0));
    if (!is_between && !is_at_literal(t.matcher))
        return false;
    if (is_between && constraint->tags.part >= PART_VALUE && start.n_bytes > 0) {
        constraint->certainty *= row_probability(step->work->row, id);
        return write_text(step, start, 0); /* the value ends as the model wants */
    }
    if (is_between && t.at.part == PART_JSON && matcher_modes(t.matcher) & 1 << MODE_AFTER)
        matcher_end_scalar(&constraint->matcher);
    if (mask_tokens(step, logits) < MIN_ENUM_CHANCE && !is_between)
        return false;
    sampling.seed = ~sampling.seed;
    id = sampler_pick(step->work->sampler, logits, &sampling, NULL, step->ids->n_ids);
    return id >= 0 && write_token(step, id);
}

void tags_take(struct constraint_step *step, float *logits)
{
    struct engine_sampling sampling = value_sampling(step->sampling);
    int32_t id = sampler_pick(step->work->sampler, logits, &sampling, NULL, step->ids->n_ids);
    double chance = row_probability(step->work->row, id);
    if (write_token(step, id) || guide(step, id, logits, sampling))
        return;
    step->constraint->certainty *= chance;
    token_list_add(step->ids, id);
    step->constraint->phase = PHASE_FREE;
}
