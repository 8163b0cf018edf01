/* What a token is to us. A file's token types do not settle it: they call `<think>` and `<table>` alike
 * user-defined, and some call chat markers normal. */
#ifndef SLM_TEXT_TOKEN_KIND_H
#define SLM_TEXT_TOKEN_KIND_H

#include "base/utf8.h"

/* The values of tokenizer.ggml.token_type. */
enum token_type {
    TOKEN_TYPE_NORMAL = 1,
    TOKEN_TYPE_UNKNOWN,
    TOKEN_TYPE_CONTROL,
    TOKEN_TYPE_USER_DEFINED,
    TOKEN_TYPE_UNUSED,
    TOKEN_TYPE_BYTE,
};

enum token_kind {
    KIND_NORMAL,  /* made by merging */
    KIND_BYTE,    /* spells what has no token of its own */
    KIND_UNUSED,  /* never encoded, and prints nothing */
    KIND_WORD,    /* added, and plain text: cut out of any text before merging */
    KIND_MARKER,  /* added, and part of a chat's structure: cut out only where markers are allowed */
    KIND_CONTROL, /* a marker that prints nothing */
};

static inline bool token_kind_is_marker(enum token_kind kind)
{
    return kind == KIND_MARKER || kind == KIND_CONTROL;
}

/* `text` is as the file stores it. */
enum token_kind token_kind_of(struct slice text, enum token_type type);
/* Whether the text has the shape of a marker: something in angle or square brackets. */
bool token_is_bracketed(struct slice text);

#endif
