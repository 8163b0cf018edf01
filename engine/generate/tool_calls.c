/* A JSON call ends with its last brace, and the others with their closing marker. Every call is then parsed
 * as JSON and validated, even where the constraint has let the model go. */
#include "generate/tool_calls.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "schema/keywords.h"

#define TEXTS_BYTES (TOOLS_MAX_ARGUMENT_BYTES + TOOLS_MAX_CALLS * (TOOL_MAX_NAME_BYTES + 2))
#define NEVER_UTF8 '\xff'
/* In `held`, like CALL_QUOTE. */
#define CALL_OPEN '\xf9'
#define CALL_CLOSE '\xfa'

static const char too_long[] = "it is too long", cut_off[] = "the answer ended before it did";
static const char symbols[CALL_N_MARKERS] = { CALL_OPEN, CALL_CLOSE, CALL_QUOTE };

/* -1 for a marker that the family does without. */
static int32_t marker_id(const struct call_syntax *syntax, const struct tokenizer *tokenizer,
                         enum call_marker marker)
{
    return syntax->markers[marker] ? tokenizer_find_marker(tokenizer, syntax->markers[marker]) : -1;
}

/* --- The schema: {"anyOf": [{"name": {"const": ...}, "arguments": ...}, ...]} --- */

/* NULL without memory. */
static json_t *arguments_schema(const struct tool *tool)
{
    const json_t *parameters = keywords_unwrap(tool->parameters);
    json_t *schema =
        json_object_size(parameters) > 0 ? json_copy((json_t *)parameters) : json_pack("{s{}}", "properties");
    if (json_object_set_new(schema, "type", json_string("object")) == 0)
        return schema;
    json_decref(schema);
    return NULL;
}

static int compile_calls(const struct call_syntax *syntax, const struct tool *tools, size_t n_tools,
                         struct schema *out, struct error *err)
{
    const json_t *documents[TOOLS_MAX];
    const char *key = syntax->arguments_key;
    json_t *calls = json_array();
    int result = 0;
    for (size_t i = 0; i < n_tools; i++) {
        json_t *arguments = arguments_schema(&tools[i]);
        documents[i] = arguments;
        result |= json_array_append_new(calls,
                                        json_pack("{ss s{s{ss} so} s[ss] sb}", "type", "object", "properties",
                                                  "name", "const", tools[i].name, key, arguments, "required",
                                                  "name", key, "additionalProperties", false));
    }
    json_t *root = json_pack("{so}", "anyOf", calls);
    if (syntax->is_list)
        root = json_pack("{ss so si si}", "type", "array", "items", root, "minItems", 1, "maxItems",
                         TOOLS_MAX_CALLS);
    if (!root || result != 0)
        result = error_set(err, ERR_MEMORY, "out of memory for the tools' schemas");
    else
        result = schema_compile_tree(out, root, documents, n_tools, err);
    json_decref(root);
    return result;
}

/* Each alone first: an error then speaks of the user's own schema, and a tool that no arguments could satisfy
 * is not silently left out. */
static int check_parameters(const struct toolset *tools, struct schema *scratch, struct error *err)
{
    for (size_t i = 0; i < tools->n_tools; i++) {
        json_t *schema = arguments_schema(&tools->tools[i]);
        int result = schema ? schema_compile_tree(scratch, schema, (const json_t *[]){ schema }, 1, err)
                            : error_set(err, ERR_MEMORY, "out of memory");
        json_decref(schema);
        if (result < 0)
            return error_prefix(err, "the parameters of %s", tools->tools[i].name);
    }
    return 0;
}

int tool_calls_compile(const struct prompt_encoder *encoder, const struct toolset *tools, struct schema *out,
                       struct schema_frame *frame, struct error *err)
{
    const struct call_syntax *syntax = chat_call_syntax(encoder->chat);
    const struct tool *first = tools->tools;
    bool is_named = tools->choice == TOOL_CHOICE_NAMED;
    while (is_named && strcmp(first->name, tools->chosen) != 0)
        first++;
    if (check_parameters(tools, out, err) < 0)
        return -1;
    if (compile_calls(syntax, first, is_named ? 1 : tools->n_tools, out, err) < 0)
        return error_blame(err, "tools");
    if (tools->choice == TOOL_CHOICE_NONE)
        return 0;
    *frame = (struct schema_frame){
        .open_id = marker_id(syntax, encoder->tokenizer, MARKER_OPEN),
        .close_id = marker_id(syntax, encoder->tokenizer, MARKER_CLOSE),
        .before = syntax->padding,
        .after = syntax->padding,
        .is_required = tools->choice != TOOL_CHOICE_AUTO,
        .repeats = !is_named,
        .syntax = syntax->notation == NOTATION_JSON ? NULL : syntax,
    };
    return 1;
}

/* --- Starting an answer --- */

void tool_calls_lay_out(struct tool_calls *calls, const struct tokenizer *tokenizer, struct arena *arena)
{
    calls->tokenizer = tokenizer;
    calls->held = arena_take(arena, TOOL_MAX_CALL_BYTES);
    calls->texts = arena_take(arena, TEXTS_BYTES);
}

void tool_calls_start(struct tool_calls *calls, const struct chat *chat, const struct toolset *tools,
                      const struct schema *schema)
{
    *calls = (struct tool_calls){ .tokenizer = calls->tokenizer,
                                  .held = calls->held,
                                  .texts = calls->texts,
                                  .schema = schema,
                                  .banned_id = -1 };
    if (tools->n_tools == 0)
        return;
    const struct call_syntax *syntax = calls->syntax = chat_call_syntax(chat);
    for (size_t i = 0; i < CALL_N_MARKERS; i++)
        calls->marker_ids[i] = marker_id(syntax, calls->tokenizer, i);
    if (tools->choice == TOOL_CHOICE_NONE) {
        calls->banned_id = calls->marker_ids[MARKER_OPEN];
        return;
    }
    calls->phase = TOOL_CALLS_BETWEEN;
    calls->is_single = tools->is_single || tools->choice == TOOL_CHOICE_NAMED;
}

void tool_calls_mask(const struct tool_calls *calls, float *logits, uint32_t n_logits)
{
    if ((uint32_t)calls->banned_id < n_logits)
        logits[calls->banned_id] = -INFINITY;
}

/* --- Judging a call --- */

/* Seventeen digits always give a number back, but make 0.1 into 0.10000000000000001. */
static size_t exact_flags(const json_t *arguments)
{
    char text[TOOLS_MAX_ARGUMENT_BYTES];
    size_t n_bytes = json_dumpb(arguments, text, sizeof text, JSON_REAL_PRECISION(DBL_DIG));
    json_t *parsed = json_loadb(text, min_size(n_bytes, sizeof text), 0, NULL);
    bool is_exact = json_equal(parsed, arguments);
    json_decref(parsed);
    return JSON_REAL_PRECISION(is_exact ? DBL_DIG : DBL_DECIMAL_DIG);
}

static int keep(struct tool_calls *calls, const json_t *call, struct error *err)
{
    const char *name = json_string_value(json_object_get(call, "name"));
    const json_t *arguments = json_object_get(call, calls->syntax->arguments_key);
    if (!json_is_object(arguments))
        return error_set(err, ERR_INVALID, "its arguments are not an object");
    if (calls->n_found == TOOLS_MAX_CALLS)
        return error_set(err, ERR_INVALID, "an answer has at most %d calls", TOOLS_MAX_CALLS);
    size_t flags = exact_flags(arguments), n_bytes = json_dumpb(arguments, NULL, 0, flags);
    if (n_bytes == 0 || calls->n_argument_bytes + n_bytes > TOOLS_MAX_ARGUMENT_BYTES)
        return error_set(err, ERR_INVALID, "an answer has at most %d bytes of arguments",
                         TOOLS_MAX_ARGUMENT_BYTES);
    char *text = calls->texts + calls->n_argument_bytes + calls->n_found * (TOOL_MAX_NAME_BYTES + 2);
    json_dumpb(arguments, text, n_bytes, flags);
    text[n_bytes] = '\0';
    snprintf(text + n_bytes + 1, TOOL_MAX_NAME_BYTES + 1, "%s", name);
    calls->found[calls->n_found++] = (struct engine_call){ .name = text + n_bytes + 1, .arguments = text };
    calls->n_argument_bytes += n_bytes;
    return 0;
}

/* A name that no tool has would be blamed on the first tool alone. */
static int validate(const struct tool_calls *calls, json_t *call, struct error *err)
{
    json_t *value = calls->syntax->is_list ? json_pack("[O]", call) : json_incref(call);
    int result =
        value ? schema_validate_tree(calls->schema, value, err) : error_set(err, ERR_MEMORY, "out of memory");
    json_decref(value);
    const char *pointer = err->text + (calls->syntax->is_list ? strlen("/0") : 0);
    if (result == 0 || err->code != ERR_INVALID)
        return result;
    return strncmp(pointer, "/name", strlen("/name")) == 0
               ? error_set(err, ERR_INVALID, "it fits no tool that may be called")
               : error_prefix(err, "it fits no tool");
}

/* A number as people write it, such as 0042 or .5, or NULL. 900.0 is an integer, and one that would have to
 * be rounded is none. */
static json_t *read_number(struct slice word)
{
    struct number_lexer number = { 0 };
    char text[NUMBER_MAX_BYTES + 1] = "";
    int64_t integer;
    for (size_t i = 0; i < word.n_bytes; i++)
        if (i == NUMBER_MAX_BYTES || !number_lexer_add(&number, text[i] = word.text[i]))
            return NULL;
    if (number_lexer_to_integer(&number, &integer))
        return json_integer(integer);
    return number.is_whole && strpbrk(text, ".eE") ? json_real(strtod(text, NULL)) : NULL;
}

/* What the text of a bare value spells in JSON or Python, if that is more than a string. */
static json_t *read_bare_value(struct slice word)
{
    if (slice_is(word, "True") || slice_is(word, "False") || slice_is(word, "None"))
        return *word.text == 'N' ? json_null() : json_boolean(*word.text == 'T');
    char json[2 * TOOL_MAX_CALL_BYTES];
    size_t n_bytes = sizeof json;
    json_t *value = json_loadb(word.text, word.n_bytes, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (!value && python_to_json(word, json, &n_bytes))
        return json_loadb(json, n_bytes, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_string(value) && !json_is_real(value))
        return value;
    json_decref(value);
    return read_number(word);
}

static bool blames_argument(const struct error *err, const char *key)
{
    const char *pointer = strstr(err->text, "/arguments/");
    if (!pointer)
        return false;
    pointer += strlen("/arguments/");
    return strncmp(pointer, key, strlen(key)) == 0 && strchr(" :/", pointer[strlen(key)]);
}

/* A bare value is what it spells, unless the schema objects to that and takes it as a string. One such as
 * 0042 is a string, unless the schema wants a number. */
static int validate_bare(const struct tool_calls *calls, json_t *call, struct error *err)
{
    json_t *arguments = json_object_get(call, "arguments"), *others = json_copy(arguments), *other;
    const char *key;
    if (!others)
        return error_set(err, ERR_MEMORY, "out of memory");
    json_object_foreach (others, key, other) {
        struct slice word = utf8_trim((struct slice){ json_string_value(other), json_string_length(other) });
        json_t *value = read_bare_value(word), *number = value ? NULL : read_number(word);
        if (value || number)
            json_object_set_new(value ? arguments : others, key, value ? value : number);
    }
    int result = validate(calls, call, err);
    for (bool has_changed = true; result < 0 && has_changed;) {
        has_changed = false;
        json_object_foreach (others, key, other) {
            if (result == 0 || json_object_get(arguments, key) == other || !blames_argument(err, key))
                continue;
            struct error as_other;
            has_changed = json_object_set(arguments, key, other) == 0;
            result = validate(calls, call, &as_other);
            if (result < 0 && !blames_argument(&as_other, key))
                *err = as_other;
        }
    }
    json_decref(others);
    return result;
}

/* One call, or a list of them, which is kept whole or not at all. */
static int keep_json(struct tool_calls *calls, struct slice text, struct error *err)
{
    json_t *root = json_loadb(text.text, text.n_bytes, JSON_REJECT_DUPLICATES, NULL);
    size_t n_found = calls->n_found, n_argument_bytes = calls->n_argument_bytes;
    size_t n_calls = json_is_array(root) ? json_array_size(root) : 1;
    bool is_bare = call_syntax_has_tags(calls->syntax);
    int result = root ? 0 : error_set(err, ERR_INVALID, "it is not well formed");
    for (size_t i = 0; i < n_calls && result == 0 && !(calls->is_single && calls->n_found); i++) {
        json_t *call = json_is_array(root) ? json_array_get(root, i) : root;
        result = (is_bare ? validate_bare : validate)(calls, call, err) < 0 ? -1 : keep(calls, call, err);
    }
    json_decref(root);
    if (result < 0) {
        calls->n_found = n_found;
        calls->n_argument_bytes = n_argument_bytes;
    }
    return result;
}

static int keep_held(struct tool_calls *calls, struct error *err)
{
    struct slice text = { calls->held + calls->start, calls->n_held_bytes - calls->start };
    if (calls->syntax->notation == NOTATION_JSON)
        return keep_json(calls, text, err);
    if (text.n_bytes > 0 && text.text[text.n_bytes - 1] == CALL_CLOSE)
        text.n_bytes--;
    char json[2 * TOOL_MAX_CALL_BYTES];
    size_t n_bytes = sizeof json;
    if (call_to_json(calls->syntax, text, json, &n_bytes, err) < 0)
        return -1;
    return keep_json(calls, (struct slice){ json, n_bytes }, err);
}

/* --- Holding back and letting go --- */

static struct slice spell(const struct tool_calls *calls, const char *symbol)
{
    const char *found = memchr(symbols, *symbol, sizeof symbols);
    return found ? slice_of(calls->syntax->markers[found - symbols]) : (struct slice){ symbol, 1 };
}

static void drop_held(struct tool_calls *calls)
{
    calls->n_held_bytes = calls->n_spelt_bytes = calls->start = 0;
}

static void add_text(struct detokenizer *detokenizer, struct slice text)
{
    if (!detokenizer->stopped)
        detokenizer_add(detokenizer, text.text, text.n_bytes);
}

/* What was held back is text after all. `fault` is NULL if it had not begun as a call. */
static void release(struct tool_calls *calls, const char *fault, struct detokenizer *detokenizer)
{
    if (fault && !calls->fault[0]) {
        snprintf(calls->fault, sizeof calls->fault, "not a valid tool call: %.120s", fault);
        calls->is_cut = fault == too_long || fault == cut_off;
    }
    for (size_t i = 0; i < calls->n_held_bytes; i++)
        add_text(detokenizer, spell(calls, &calls->held[i]));
    drop_held(calls);
    calls->phase = TOOL_CALLS_TEXT;
    calls->is_marked = false;
}

static void end_call(struct tool_calls *calls, struct detokenizer *detokenizer)
{
    struct error err;
    if (keep_held(calls, &err) < 0) {
        release(calls, err.text, detokenizer);
        return;
    }
    drop_held(calls);
    calls->phase = TOOL_CALLS_BETWEEN;
    calls->is_marked &= calls->syntax->notation == NOTATION_JSON;
    calls->follows_call = true;
    detokenizer_skip_markup(detokenizer);
}

/* False if there is no room, in which case all has become text. */
static bool hold(struct tool_calls *calls, char symbol, struct detokenizer *detokenizer)
{
    struct slice spelt = spell(calls, &symbol);
    if (calls->n_spelt_bytes + spelt.n_bytes > TOOL_MAX_CALL_BYTES) {
        release(calls, calls->phase == TOOL_CALLS_INSIDE ? too_long : NULL, detokenizer);
        add_text(detokenizer, spelt);
        return false;
    }
    calls->held[calls->n_held_bytes++] = symbol;
    calls->n_spelt_bytes += spelt.n_bytes;
    return true;
}

/* Whether this byte closes the outermost brace. */
static bool ends_object(struct json_scan *scan, char byte)
{
    if (scan->in_string) {
        scan->in_string = scan->is_escaped || byte != '"';
        scan->is_escaped = !scan->is_escaped && byte == '\\';
        return false;
    }
    scan->in_string = byte == '"';
    scan->depth += byte == '{';
    return byte == '}' && --scan->depth == 0;
}

static void put_inside(struct tool_calls *calls, char symbol, struct detokenizer *detokenizer)
{
    bool is_json = calls->syntax->notation == NOTATION_JSON;
    if (hold(calls, symbol, detokenizer) &&
        (symbol == CALL_CLOSE || (is_json && ends_object(&calls->scan, symbol))))
        end_call(calls, detokenizer);
}

static void begin_call(struct tool_calls *calls)
{
    calls->phase = TOOL_CALLS_INSIDE;
    calls->start = calls->n_held_bytes;
    calls->scan = (struct json_scan){ 0 };
}

static void put_opening(struct tool_calls *calls, struct detokenizer *detokenizer)
{
    if (calls->phase == TOOL_CALLS_INSIDE)
        end_call(calls, detokenizer);
    if (!hold(calls, CALL_OPEN, detokenizer))
        return;
    calls->is_marked = true;
    calls->follows_call = false;
    calls->phase = TOOL_CALLS_BETWEEN;
    if (calls->syntax->notation != NOTATION_JSON)
        begin_call(calls);
}

/* Before a call a bracket may open a list. After one come the list's commas and its end, or semicolons. */
static void put_between(struct tool_calls *calls, char symbol, struct detokenizer *detokenizer)
{
    bool takes_json = calls->is_marked || calls->syntax->may_be_unmarked;
    if (takes_json && symbol == '{') {
        begin_call(calls);
        put_inside(calls, symbol, detokenizer);
    } else if (takes_json && calls->follows_call &&
               (symbol == CALL_CLOSE || (symbol && strchr(",;]", symbol)))) {
        drop_held(calls);
        calls->is_marked &= symbol != CALL_CLOSE;
    } else if (isspace((unsigned char)symbol) || (takes_json && symbol == '[')) {
        hold(calls, symbol, detokenizer);
    } else {
        release(calls, calls->is_marked && !calls->follows_call ? "it is not well formed" : NULL,
                detokenizer);
        add_text(detokenizer, spell(calls, &symbol));
    }
}

static void put_symbol(struct tool_calls *calls, char symbol, struct detokenizer *detokenizer)
{
    if (symbol == CALL_OPEN)
        put_opening(calls, detokenizer);
    else if (calls->phase == TOOL_CALLS_INSIDE)
        put_inside(calls, symbol, detokenizer);
    else if (calls->phase == TOOL_CALLS_BETWEEN)
        put_between(calls, symbol, detokenizer);
    else
        add_text(detokenizer, spell(calls, &symbol));
}

void tool_calls_add_text(struct tool_calls *calls, struct slice text, struct detokenizer *detokenizer)
{
    if (calls->phase == TOOL_CALLS_OFF || detokenizer->in_thought) {
        detokenizer_add(detokenizer, text.text, text.n_bytes);
        return;
    }
    for (const char *byte = text.text; byte < text.text + text.n_bytes && !detokenizer->stopped; byte++)
        put_symbol(calls, memchr(symbols, *byte, sizeof symbols) ? NEVER_UTF8 : *byte, detokenizer);
}

void tool_calls_add_token(struct tool_calls *calls, int32_t id, struct detokenizer *detokenizer)
{
    for (size_t i = 0; i < CALL_N_MARKERS && calls->phase != TOOL_CALLS_OFF && !detokenizer->in_thought;
         i++) {
        if (id == calls->marker_ids[i]) {
            put_symbol(calls, symbols[i], detokenizer);
            return;
        }
    }
    struct slice piece;
    piece.text = tokenizer_piece(calls->tokenizer, id, &piece.n_bytes);
    if (calls->phase == TOOL_CALLS_INSIDE && calls->syntax->notation == NOTATION_XML)
        piece = tokenizer_text(calls->tokenizer, id); /* the inner tags may be control tokens */
    tool_calls_add_text(calls, piece, detokenizer);
}

bool tool_calls_are_full(const struct tool_calls *calls)
{
    return calls->n_found >= (calls->is_single ? 1 : TOOLS_MAX_CALLS);
}

static bool holds_only_space(const struct tool_calls *calls)
{
    for (size_t i = 0; i < calls->n_held_bytes; i++)
        if (!isspace((unsigned char)calls->held[i]))
            return false;
    return true;
}

/* A call that lacks only its closing marker is whole, unless that is all that ends its arguments. */
void tool_calls_finish(struct tool_calls *calls, struct detokenizer *detokenizer)
{
    struct error ignored;
    bool may_be_whole = calls->phase == TOOL_CALLS_INSIDE && calls->syntax->notation != NOTATION_XML;
    if (calls->phase == TOOL_CALLS_INSIDE ? may_be_whole && keep_held(calls, &ignored) == 0
                                          : calls->follows_call && holds_only_space(calls))
        drop_held(calls);
    else if (calls->phase == TOOL_CALLS_INSIDE || (calls->is_marked && !calls->follows_call))
        release(calls, cut_off, detokenizer);
    else
        release(calls, NULL, detokenizer);
}
