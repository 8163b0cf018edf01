/* Tokenizers and chats of every format, for the tests of prompts and of tool calls. */
#ifndef TESTS_SUPPORT_CHATS_H
#define TESTS_SUPPORT_CHATS_H

#include "tests/support/vocabulary.h"

#define CHATS_N_MODELS 15

/* For each format, a recorded vocabulary of the right kind and the markers to add to it. */
extern const struct chat_model {
    const char *format, *base;
    const char *markers[16];
    const char *by_vocabulary; /* the format that the markers alone suggest, if another */
} chat_models[CHATS_N_MODELS];

const struct chat_model *chats_model(const char *format);
struct tokenizer *chats_open_tokenizer(const char *format);
/* With the real vocabulary where llama.cpp has it. */
struct tokenizer *chats_open_real_tokenizer(const char *format);
/* Either of `jinja` and `name` may be NULL. */
struct chat *chats_open(struct tokenizer *tokenizer, const char *jinja, const char *name);
/* One of llama.cpp's, by its name. */
const char *chats_real_template(const char *name);
/* Removes all from an array of ids but the markers of the format's row. */
void chats_keep_markers(json_t *ids, const struct chat *chat, const struct tokenizer *tokenizer);
/* For JSON that is readable in C: each ' becomes a quotation mark, and each ` an apostrophe. */
char *chats_quoted(const char *text);

#endif
