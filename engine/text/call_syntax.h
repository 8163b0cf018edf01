/* How each family writes a tool call, and rewriting the notations that are not JSON. */
#ifndef SLM_TEXT_CALL_SYNTAX_H
#define SLM_TEXT_CALL_SYNTAX_H

#include "base/error.h"
#include "base/slice.h"

/* In the text of a call the quote marker is this byte, which UTF-8 never uses: spelling it out is no quote.
 */
#define CALL_QUOTE '\xf8'
#define CALL_CDATA_START "<![CDATA["
#define CALL_CDATA_END "]]></param>"

enum call_marker { MARKER_OPEN, MARKER_CLOSE, MARKER_QUOTE, CALL_N_MARKERS };

enum call_notation {
    NOTATION_JSON,   /* {"name": "set_speed", "arguments": {"rpm": 900}} */
    NOTATION_GEMMA,  /* call:set_speed{rpm:900} */
    NOTATION_PYTHON, /* [set_speed(rpm=900), stop()] */
    /* In these two a value is bare, so only the tool's schema can tell a string from a number. */
    NOTATION_TAGGED, /* <function=set_speed><parameter=rpm>900</parameter></function>, on five lines */
    NOTATION_XML,    /* <function name="set_speed"><param name="rpm">900</param></function> */
};

struct call_syntax {
    enum call_notation notation;
    const char *markers[CALL_N_MARKERS]; /* NULL for one that the family does without */
    const char *arguments_key;           /* of a call as JSON */
    const char *padding;                 /* between each marker and a call */
    /* JSON only. */
    bool is_list;         /* the calls stand in an array */
    bool may_be_unmarked; /* JSON at the start of an answer is a call */
    /* The others only. */
    const char *before_name, *after_name, *after_key, *end; /* the last follows the arguments */
    /* Tags only. */
    const char *before_key, *after_value;
};

static inline bool call_syntax_has_tags(const struct call_syntax *syntax)
{
    return syntax->notation == NOTATION_TAGGED || syntax->notation == NOTATION_XML;
}

static inline bool call_is_quote(char byte)
{
    return byte == CALL_QUOTE || byte == '"' || byte == '\'';
}

extern const struct call_syntax call_syntax_plain, call_syntax_qwen, call_syntax_llama, call_syntax_phi,
    call_syntax_granite3, call_syntax_functiongemma, call_syntax_gemma4, call_syntax_lfm, call_syntax_tagged,
    call_syntax_xml;

/* Rewrites what stood between the markers as a JSON array of calls. Only names and brackets are checked: a
 * fault in the arguments makes the result invalid JSON. Bare values come out as strings. Fails if that takes
 * more than *n_bytes. */
int call_to_json(const struct call_syntax *syntax, struct slice call, char *json, size_t *n_bytes,
                 struct error *err);
/* The same for a list or a dictionary as Python prints it; false if it is none, or too long. */
bool python_to_json(struct slice value, char *json, size_t *n_bytes);

#endif
