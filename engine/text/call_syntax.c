/* The families' ways to write a call. Gemma's and Python's are rewritten word by word, with no tree, and a
 * JSON parser then judges the result. */
#include "text/call_syntax.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "base/util.h"
#include "text/toolset.h"

#define MAX_INTEGER_BYTES 19 /* with the terminator, so that none overflows */

#define JSON_CALLS .notation = NOTATION_JSON, .arguments_key = "arguments"
#define GEMMA_CALLS                                                                                          \
    .notation = NOTATION_GEMMA, .arguments_key = "arguments", .padding = "",                                 \
    .before_name = "call:", .after_name = "{", .after_key = ":", .end = "}"

const struct call_syntax call_syntax_plain = { JSON_CALLS, .padding = "", .may_be_unmarked = true };
const struct call_syntax call_syntax_qwen = { JSON_CALLS, .markers = { "<tool_call>", "</tool_call>" },
                                              .padding = "\n" };
/* <|python_tag|> may come first, and prints nothing. */
const struct call_syntax call_syntax_llama = {
    .notation = NOTATION_JSON, .arguments_key = "parameters", .padding = "", .may_be_unmarked = true
};
const struct call_syntax call_syntax_phi = { JSON_CALLS, .markers = { "<|tool_call|>", "<|/tool_call|>" },
                                             .padding = "", .is_list = true, .may_be_unmarked = true };
const struct call_syntax call_syntax_granite3 = { JSON_CALLS, .markers = { "<|tool_call|>" }, .padding = "",
                                                  .is_list = true, .may_be_unmarked = true };
const struct call_syntax call_syntax_functiongemma = {
    GEMMA_CALLS, .markers = { "<start_function_call>", "<end_function_call>", "<escape>" }
};
const struct call_syntax call_syntax_gemma4 = { GEMMA_CALLS,
                                                .markers = { "<|tool_call>", "<tool_call|>", "<|\"|>" } };
const struct call_syntax call_syntax_lfm = { .notation = NOTATION_PYTHON,
                                             .markers = { "<|tool_call_start|>", "<|tool_call_end|>" },
                                             .arguments_key = "arguments",
                                             .padding = "",
                                             .before_name = "[",
                                             .after_name = "(",
                                             .after_key = "=",
                                             .end = ")" };

const struct call_syntax call_syntax_tagged = { .notation = NOTATION_TAGGED,
                                                .markers = { "<tool_call>", "</tool_call>" },
                                                .arguments_key = "arguments",
                                                .padding = "",
                                                .before_name = "\n<function=",
                                                .after_name = ">",
                                                .before_key = "\n<parameter=",
                                                .after_key = ">\n",
                                                .after_value = "\n</parameter>",
                                                .end = "\n</function>\n" };
const struct call_syntax call_syntax_xml = { .notation = NOTATION_XML,
                                             .markers = { "<function", "</function>" },
                                             .arguments_key = "arguments",
                                             .padding = "",
                                             .before_name = " name=\"",
                                             .after_name = "\">",
                                             .before_key = "<param name=\"",
                                             .after_key = "\">",
                                             .after_value = "</param>",
                                             .end = "" };

struct rewriter {
    const struct call_syntax *syntax;
    struct slice rest;
    char *json;
    size_t capacity, n_bytes; /* counting goes on past the end */
};

static void put_byte(struct rewriter *r, char byte)
{
    if (r->n_bytes < r->capacity)
        r->json[r->n_bytes] = byte;
    r->n_bytes++;
}

static void put(struct rewriter *r, const char *text)
{
    while (*text)
        put_byte(r, *text++);
}

static void put_escaped(struct rewriter *r, char byte)
{
    char escape[8];
    if (byte == '"' || byte == '\\' || (unsigned char)byte < ' ') {
        snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)byte);
        put(r, escape);
    } else {
        put_byte(r, byte);
    }
}

static void put_string(struct rewriter *r, struct slice text)
{
    put(r, "\"");
    for (size_t i = 0; i < text.n_bytes; i++)
        put_escaped(r, text.text[i]);
    put(r, "\"");
}

static char next_byte(struct rewriter *r)
{
    r->rest = slice_from(r->rest, 1);
    return r->rest.text[-1];
}

/* The next byte that is not white space, which stays to be read; NUL at the end. */
static char peek(struct rewriter *r)
{
    while (r->rest.n_bytes > 0 && isspace((unsigned char)*r->rest.text))
        next_byte(r);
    return r->rest.n_bytes > 0 ? *r->rest.text : '\0';
}

/* White space does not count, before the tag or at its ends. */
static bool skip(struct rewriter *r, const char *tag)
{
    struct slice word = utf8_trim(slice_of(tag));
    peek(r);
    if (!slice_starts_with(r->rest, word))
        return false;
    r->rest = slice_from(r->rest, word.n_bytes);
    return true;
}

/* After a backslash. One that starts no escape stands for itself, as in Python. */
static void rewrite_escape(struct rewriter *r)
{
    char letter = next_byte(r);
    if (letter == '\'' || letter == 'x') {
        put(r, letter == 'x' ? "\\u00" : "'");
    } else if (letter && strchr("\"\\/bfnrtu", letter)) {
        put(r, (char[]){ '\\', letter, '\0' });
    } else {
        put_escaped(r, '\\');
        put_escaped(r, letter);
    }
}

/* False if the string does not end. */
static bool rewrite_string(struct rewriter *r, char quote)
{
    put(r, "\"");
    while (r->rest.n_bytes > 0) {
        char byte = next_byte(r);
        if (byte == quote) {
            put(r, "\"");
            return true;
        }
        if (byte == '\\' && quote != CALL_QUOTE && r->rest.n_bytes > 0)
            rewrite_escape(r);
        else
            put_escaped(r, byte);
    }
    return false;
}

static bool is_punctuation(char byte)
{
    return byte && strchr("{}[](),:=", byte);
}

/* 0042 is 42 and 900.0 is 900, as in a JSON call. False if the word is no such number. */
static bool rewrite_integer(struct rewriter *r, struct slice word)
{
    char text[MAX_INTEGER_BYTES], *end;
    if (word.n_bytes == 0 || word.n_bytes >= sizeof text)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)word.n_bytes, word.text);
    long long integer = strtoll(text, &end, 10);
    if (end == text || end + (*end == '.' ? 1 + strspn(end + 1, "0") : 0) != text + word.n_bytes)
        return false;
    snprintf(text, sizeof text, "%lld", integer);
    put(r, text);
    return true;
}

/* A bare key, a number or a constant. */
static void rewrite_word(struct rewriter *r)
{
    static const char *const constants[][2] = { { "True", "true" },
                                                { "False", "false" },
                                                { "None", "null" } };
    struct slice word = { r->rest.text, 0 };
    while (r->rest.n_bytes > 0 && !call_is_quote(*r->rest.text) && !is_punctuation(*r->rest.text))
        if (!isspace((unsigned char)next_byte(r)))
            word.n_bytes = (size_t)(r->rest.text - word.text);
    if (peek(r) == ':' || peek(r) == '=') {
        put_string(r, word);
        return;
    }
    if (rewrite_integer(r, word))
        return;
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (slice_is(word, constants[i][0]))
            word = slice_of(constants[i][1]);
    for (size_t i = 0; i < word.n_bytes; i++)
        put_byte(r, word.text[i]);
}

/* Returns the new depth. Parentheses within the arguments are a tuple, and a list may end in a comma. */
static size_t rewrite_punctuation(struct rewriter *r, size_t depth)
{
    char byte = next_byte(r);
    if (byte == '(' || byte == ')')
        put(r, byte == '(' ? "[" : depth == 1 ? "}" : "]");
    else if (byte != ',' || !strchr("}])", peek(r)))
        put_byte(r, byte == '=' ? ':' : byte);
    return strchr("{[(", byte) ? depth + 1 : strchr("}])", byte) ? depth - 1 : depth;
}

/* From the name to the bracket that opens the arguments. */
static bool rewrite_name(struct rewriter *r)
{
    peek(r);
    struct slice name = { r->rest.text, 0 };
    for (; r->rest.n_bytes > 0 && tool_is_name_byte(*r->rest.text); name.n_bytes++)
        next_byte(r);
    if (!skip(r, r->syntax->after_name))
        return false;
    put(r, "{\"name\":");
    put_string(r, name);
    put(r, ",\"arguments\":{");
    return true;
}

/* After a bracket that has led to this depth, up to the one that closes it. */
static bool rewrite_inside(struct rewriter *r, size_t first_depth)
{
    for (size_t depth = first_depth; depth >= first_depth;) {
        char byte = peek(r);
        if (!byte || (call_is_quote(byte) && !rewrite_string(r, next_byte(r))))
            return false;
        if (is_punctuation(byte))
            depth = rewrite_punctuation(r, depth);
        else if (!call_is_quote(byte))
            rewrite_word(r);
    }
    return true;
}

/* From the name to the bracket that closes the arguments. */
static bool rewrite_call(struct rewriter *r)
{
    if (!rewrite_name(r) || !rewrite_inside(r, 1))
        return false;
    put(r, "}");
    return true;
}

static bool rewrite_python(struct rewriter *r)
{
    bool is_list = skip(r, r->syntax->before_name);
    while (rewrite_call(r)) {
        if (!skip(r, ",") || peek(r) == ']')
            return !is_list || skip(r, "]");
        put(r, ",");
    }
    return false;
}

/* Takes all up to a tag, and that too; false if it never comes. A line break beside it may be left out. */
static bool take_until(struct rewriter *r, const char *tag, struct slice *text)
{
    struct slice word = utf8_trim(slice_of(tag));
    const char *found = memmem(r->rest.text, r->rest.n_bytes, word.text, word.n_bytes);
    if (!found)
        return false;
    *text = (struct slice){ r->rest.text, (size_t)(found - r->rest.text) };
    r->rest = slice_from(r->rest, text->n_bytes + word.n_bytes);
    text->n_bytes -= *tag == '\n' && text->n_bytes > 0 && found[-1] == '\n';
    if (word.text[word.n_bytes] == '\n' && r->rest.n_bytes > 0 && *r->rest.text == '\n')
        next_byte(r);
    return true;
}

static bool rewrite_tags(struct rewriter *r)
{
    const struct call_syntax *syntax = r->syntax;
    if (!skip(r, syntax->before_name) || !rewrite_name(r))
        return false;
    for (const char *comma = ""; skip(r, syntax->before_key); comma = ",") {
        struct slice key, value;
        if (!take_until(r, syntax->after_key, &key))
            return false;
        bool is_cdata = syntax->notation == NOTATION_XML &&
                        slice_starts_with(r->rest, slice_of(CALL_CDATA_START)) && skip(r, CALL_CDATA_START);
        if (!take_until(r, is_cdata ? CALL_CDATA_END : syntax->after_value, &value))
            return false;
        put(r, comma);
        put_string(r, key);
        put(r, ":");
        put_string(r, value);
    }
    put(r, "}}");
    return skip(r, syntax->end);
}

int call_to_json(const struct call_syntax *syntax, struct slice call, char *json, size_t *n_bytes,
                 struct error *err)
{
    struct rewriter r = { syntax, call, json, .capacity = *n_bytes };
    put(&r, "[");
    bool is_call = call_syntax_has_tags(syntax)          ? rewrite_tags(&r)
                   : syntax->notation == NOTATION_PYTHON ? rewrite_python(&r)
                                                         : skip(&r, syntax->before_name) && rewrite_call(&r);
    put(&r, "]");
    peek(&r);
    if (!is_call || r.rest.n_bytes > 0)
        return error_set(err, ERR_INVALID, "it is not well formed");
    if (r.n_bytes > r.capacity)
        return error_set(err, ERR_INVALID, "it takes more than %zu bytes as JSON", r.capacity);
    *n_bytes = r.n_bytes;
    return 0;
}

bool python_to_json(struct slice value, char *json, size_t *n_bytes)
{
    struct rewriter r = { .rest = value, .json = json, .capacity = *n_bytes };
    if ((peek(&r) != '[' && peek(&r) != '{') || !rewrite_inside(&r, rewrite_punctuation(&r, 1)) || peek(&r))
        return false;
    *n_bytes = r.n_bytes;
    return r.n_bytes <= r.capacity;
}
