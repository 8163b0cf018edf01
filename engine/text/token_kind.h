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

/* What tokenizer.json says of its added tokens, and GGUF's own keys cannot: two arrays that slmctl writes. */
#define TOKEN_KEY_ADDED_IDS "tokenizer.slmd.added_token_ids"
#define TOKEN_KEY_ADDED_FLAGS "tokenizer.slmd.added_token_flags"
/* "first" or "always": as the Metaspace pre-tokenizer, no space is put before a space. */
#define TOKEN_KEY_METASPACE "tokenizer.slmd.prepend_scheme"
/* tokenizer.json's own ignore_merges. Without it the pre-tokenizer's name has to tell. */
#define TOKEN_KEY_IGNORE_MERGES "tokenizer.slmd.ignore_merges"

enum token_flag {
    TOKEN_IS_TEXT = 1,       /* a word, whatever its type and its spelling */
    TOKEN_IS_SHOWN = 2,      /* a marker that an answer shows, such as a fine-tune's label */
    TOKEN_STRIPS_BEFORE = 4, /* it swallows the white space there */
    TOKEN_STRIPS_AFTER = 8,
    TOKEN_IS_NORMALIZED = 16, /* a word that is looked for after normalizing */
    TOKEN_FILE_FLAGS = 31,
    TOKEN_ENDS = 128, /* it ends generation */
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
/* <|name|>, <|name> or <name|>, or one of the tags of the known chat formats. */
bool token_is_markup(struct slice text);
/* Whether the text has the shape of a marker: something in angle or square brackets. */
bool token_is_bracketed(struct slice text);

#endif
