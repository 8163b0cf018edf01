/* Telling markers from text, by a token's type and its spelling. */
#include "text/token_kind.h"

#include <string.h>

#include "base/util.h"

/* Gemma's added tokens for HTML, each with and without the slash. */
static const char *const html_tags[] = {
    "a",      "b",   "bbox",  "blockquote", "body",  "caption", "code", "div",  "em",
    "footer", "h1",  "h2",    "h3",         "h4",    "h5",      "h6",   "html", "i",
    "iframe", "img", "li",    "s",          "span",  "strong",  "sub",  "sup",  "table",
    "tbody",  "td",  "tfoot", "th",         "thead", "tr",      "u",    "ul",
};

/* The chat formats' markers that have no bar to give them away. */
static const char *const marker_tags[] = {
    "think",
    "tool_call",
    "tool_response",
    "bos",
    "eos",
    "start_of_turn",
    "end_of_turn",
    "escape",
    "start_function_declaration",
    "end_function_declaration",
    "start_function_call",
    "end_function_call",
    "start_function_response",
    "end_function_response",
};

static bool is_enclosed(struct slice text, char open, char close)
{
    return text.n_bytes > 2 && text.text[0] == open && text.text[text.n_bytes - 1] == close;
}

bool token_is_bracketed(struct slice text)
{
    return is_enclosed(text, '<', '>') || is_enclosed(text, '[', ']');
}

/* Whether the text is <name> or </name> for one of the names. */
static bool is_tag(struct slice text, const char *const *names, size_t n_names)
{
    if (!is_enclosed(text, '<', '>'))
        return false;
    struct slice name = slice_from(text, text.text[1] == '/' ? 2 : 1);
    name.n_bytes--;
    for (size_t i = 0; i < n_names; i++)
        if (slice_is(name, names[i]))
            return true;
    return false;
}

/* <|name|>, <|name> or <name|>; not an operator such as <|>. */
static bool is_barred(struct slice text)
{
    return text.n_bytes >= 5 && is_enclosed(text, '<', '>') &&
           (text.text[1] == '|' || text.text[text.n_bytes - 2] == '|');
}

bool token_is_markup(struct slice text)
{
    return is_barred(text) || is_tag(text, marker_tags, COUNT_OF(marker_tags));
}

static enum token_kind kind_by_type(struct slice text, enum token_type type)
{
    switch (type) {
    case TOKEN_TYPE_NORMAL:
        return token_is_markup(text) ? KIND_MARKER : KIND_NORMAL;
    case TOKEN_TYPE_USER_DEFINED:
        if (slice_is(text, "<function") || slice_is(text, "<param")) /* MiniCPM5's */
            return KIND_MARKER;
        return token_is_bracketed(text) && !is_tag(text, html_tags, COUNT_OF(html_tags)) ? KIND_MARKER
                                                                                         : KIND_WORD;
    case TOKEN_TYPE_UNKNOWN:
    case TOKEN_TYPE_CONTROL:
        return KIND_CONTROL;
    case TOKEN_TYPE_BYTE:
        return KIND_BYTE;
    default:
        return KIND_UNUSED;
    }
}

enum token_kind token_kind_of(struct slice text, enum token_type type)
{
    if (text.n_bytes == 0)
        return KIND_UNUSED;
    enum token_kind kind = kind_by_type(text, type);
    /* An added token that is not whole characters would cut valid text into invalid fragments. */
    bool is_added = kind == KIND_WORD || token_kind_is_marker(kind);
    return is_added && utf8_valid_bytes(text.text, text.n_bytes) < text.n_bytes ? KIND_UNUSED : kind;
}
