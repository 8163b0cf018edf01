/* Only the usual spellings are known here. A value in another is refused like one that the schema does not
 * allow, and call_to_json has the last word on it. */
#include "schema/translation.h"

#include <ctype.h>
#include <stdio.h>

#define ARGUMENTS_DEPTH 2

/* --- JSON for the matcher --- */

static bool takes(struct translation *t, char byte)
{
    return matcher_step(t->matcher, byte, t->spare);
}

static bool feed(struct translation *t, char byte)
{
    struct matcher *next = t->spare;
    if (!takes(t, byte))
        return false;
    if (matcher_modes(next) & (1 << MODE_VALUE | 1 << MODE_MEMBER))
        t->at.odds = (struct enum_odds){ 0 };
    t->spare = t->matcher;
    t->matcher = next;
    return true;
}

static bool feed_text(struct translation *t, const char *text)
{
    while (*text && feed(t, *text))
        text++;
    return *text == '\0';
}

/* With the escapes that the schema's own texts have. */
static bool feed_character(struct translation *t, char byte)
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

static void skip_value(struct translation *t)
{
    for (size_t i = 0; i < t->matcher->n_states; i++)
        t->matcher->states[i].mode = MODE_AFTER;
    t->at.part = PART_UNGUIDED;
}

/* --- Names and keys --- */

static void expect(struct translation *t, const char *text, enum call_part next)
{
    t->at.part = *text ? PART_FIXED : next;
    t->at.next = next;
    t->at.tag = text;
    t->at.n_matched = 0;
}

static void begin_call(struct translation *t, const char *before_name)
{
    bool is_guiding = t->matcher->is_guiding;
    matcher_start(t->matcher, t->matcher->schema);
    t->matcher->is_guiding = is_guiding;
    t->at = (struct call_position){ 0 };
    feed_text(t, "{\"name\":\"");
    expect(t, before_name, PART_NAME);
}

static bool read_fixed(struct translation *t, char byte)
{
    if (byte != *t->at.tag)
        return false;
    expect(t, t->at.tag + 1, t->at.next);
    return true;
}

static bool read_name(struct translation *t, char byte)
{
    bool is_key = t->at.part == PART_KEY;
    const char *after = is_key ? t->syntax->after_key : t->syntax->after_name;
    if (byte != *after)
        return feed_character(t, byte);
    expect(t, after + 1, is_key ? PART_VALUE : PART_MEMBER);
    return feed_text(t, is_key ? "\":" : "\",\"arguments\":{");
}

/* --- Tags, whose values are bare --- */

static bool read_member(struct translation *t, char byte)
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
static const char *find_closing_tag(const struct translation *t, char byte)
{
    const char *tag = t->at.closing_tag;
    tag += *tag == '\n' && byte != '\n';
    return *tag == byte ? tag : NULL;
}

static bool read_content(struct translation *t, char byte)
{
    if (t->at.part == PART_UNGUIDED)
        return true;
    if (t->syntax->notation != NOTATION_XML || t->matcher->last_byte != '<' || byte != '!')
        return feed_character(t, byte);
    skip_value(t);
    t->at.closing_tag = CALL_CDATA_END;
    return true;
}

static bool end_text(struct translation *t, const char *rest_of_tag)
{
    bool is_string = t->at.part == PART_STRING;
    expect(t, rest_of_tag, PART_MEMBER);
    return !is_string || feed(t, '"');
}

static bool read_text(struct translation *t, char byte);

/* What looked like the start of the closing tag is text after all. */
static bool release_tag(struct translation *t)
{
    struct slice held = { t->at.tag, t->at.n_matched };
    t->at.n_matched = 0;
    bool is_allowed = read_content(t, held.text[0]);
    for (size_t i = 1; is_allowed && i < held.n_bytes; i++)
        is_allowed = read_text(t, held.text[i]);
    return is_allowed;
}

static bool read_text(struct translation *t, char byte)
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

static bool read_json(struct translation *t, char byte)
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
static bool read_value(struct translation *t, char byte)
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

/* --- Brackets: JSON with bare keys, and Gemma's or Python's quotes and constants --- */

static bool is_in_object(const struct translation *t)
{
    const struct matcher_state *state = t->matcher->states;
    return t->matcher->schema->nodes[state->levels[state->depth - 1].node].kind == NODE_OBJECT;
}

/* A list or an object of an enum is one text to the matcher, which cannot be followed here. */
static bool open_bracket(struct translation *t, char byte)
{
    return feed(t, byte) && !(matcher_modes(t->matcher) & 1 << MODE_LITERAL);
}

static bool open_string(struct translation *t, char quote)
{
    t->at.part = PART_STRING;
    t->at.quote = quote;
    return feed(t, '"');
}

static bool read_quoted(struct translation *t, char byte)
{
    if (t->at.is_escaped) {
        t->at.is_escaped = false;
        return byte == '\'' ? feed(t, byte) : feed(t, '\\') && feed(t, byte);
    }
    if (byte == t->at.quote) {
        t->at.part = PART_JSON;
        return feed(t, '"');
    }
    t->at.is_escaped = byte == '\\' && t->at.quote != CALL_QUOTE;
    return t->at.is_escaped ? takes(t, '\\') || takes(t, '\'') : feed_character(t, byte);
}

static bool close_bracket(struct translation *t, char byte)
{
    t->at.part = PART_JSON;
    if (t->matcher->states[0].depth > ARGUMENTS_DEPTH)
        return feed(t, (char)(byte == ')' ? ']' : byte));
    if (t->syntax->notation == NOTATION_PYTHON)
        expect(t, t->is_single ? "]" : "", t->is_single ? PART_END : PART_NEXT);
    else
        t->at.part = PART_END;
    return byte == *t->syntax->end && feed(t, '}');
}

/* A comma is held back until a key follows, since one may also come last. */
static bool read_key_start(struct translation *t, char byte)
{
    if (json_is_space(byte))
        return feed(t, byte) || (t->at.has_member && byte == ' ' && t->at.n_matched++ == 0);
    if (byte == '}' || byte == ')')
        return close_bracket(t, byte);
    if (t->at.has_member && !feed(t, ','))
        return false;
    if (call_is_quote(byte)) /* which no model puts around the name of an argument */
        return !(t->matcher->is_guiding && t->matcher->states[0].depth == ARGUMENTS_DEPTH) &&
               open_string(t, byte);
    t->at.part = PART_KEY;
    return !isdigit((unsigned char)byte) && feed(t, '"') && read_name(t, byte);
}

static bool read_unquoted(struct translation *t, char byte)
{
    bool is_first = !(matcher_modes(t->matcher) & ~MODES_BETWEEN);
    t->at.part = PART_JSON;
    if (call_is_quote(byte))
        return open_string(t, byte);
    if (byte == '}' || byte == ']' || byte == ')')
        return close_bracket(t, byte);
    if (byte == '{' || (byte == ',' && is_in_object(t))) {
        expect(t, "", PART_MEMBER);
        t->at.has_member = byte == ',';
        return byte == '{' ? open_bracket(t, byte)
                           : matcher_modes(t->matcher) & 1 << MODE_AFTER && matcher_end_scalar(t->matcher);
    }
    if (is_first && byte == 'N') {
        expect(t, "one", PART_JSON);
        return feed_text(t, "null");
    }
    if (is_first && (byte == 'T' || byte == 'F'))
        return feed(t, (char)tolower(byte));
    return byte == '[' || byte == '(' ? open_bracket(t, '[') : feed(t, (char)(byte == '=' ? ':' : byte));
}

/* The model is never led to one more call. */
static bool read_next(struct translation *t, char byte)
{
    if (byte == ']')
        t->at.part = PART_END;
    else if (byte == ',' && !t->matcher->is_guiding)
        begin_call(t, " ");
    return t->at.part != PART_NEXT;
}

void translation_begin(struct translation *t)
{
    begin_call(t, t->syntax->before_name);
}

size_t translation_read(struct translation *t, struct slice text)
{
    /* In brackets, and in tags. */
    static bool (*const readers[][2])(struct translation *, char) = {
        [PART_FIXED] = { read_fixed, read_fixed },
        [PART_NAME] = { read_name, read_name },
        [PART_MEMBER] = { read_key_start, read_member },
        [PART_KEY] = { read_name, read_name },
        [PART_NEXT] = { read_next, NULL },
        [PART_VALUE] = { read_unquoted, read_value },
        [PART_STRING] = { read_quoted, read_text },
        [PART_JSON] = { read_unquoted, read_json },
        [PART_UNGUIDED] = { NULL, read_text },
    };
    size_t n_bytes = 0;
    while (n_bytes < text.n_bytes && t->at.part != PART_END &&
           readers[t->at.part][call_syntax_has_tags(t->syntax)](t, text.text[n_bytes]))
        n_bytes++;
    return n_bytes;
}

bool translation_may_end(struct translation *t)
{
    return t->at.part == PART_END || (t->at.part == PART_MEMBER && !*t->syntax->end && takes(t, '}'));
}
