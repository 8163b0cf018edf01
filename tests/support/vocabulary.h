/* Vocabulary-only GGUF files for the tests of engine/text. A vocabulary is a JSON object whose members are
 * the keys under "tokenizer.ggml.", and perhaps "chat_template"; a name with a dot is a whole key. Functions
 * that are given one release it. */
#ifndef TESTS_SUPPORT_VOCABULARY_H
#define TESTS_SUPPORT_VOCABULARY_H

#include <jansson.h>

#include "tests/support/support.h"
#include "text/chat.h"
#include "text/token_kind.h"

#define VOCABULARY_MAX_TEXT_BYTES ((size_t)256 << 10)

/* A file of tests/recorded/, which the caller releases. */
json_t *recording_load(const char *name);
struct slice recording_text(const json_t *string);
void recording_assert_ids(const json_t *expected, struct token_list ids, const char *what);
/* Compares the "ids" and "marker_ids" of an entry of tokens.json with what the tokenizer makes of `texts`. */
void recording_assert_encodes(const json_t *entry, const json_t *texts, struct tokenizer *tokenizer,
                              const char *what);

/* A tokenizer of tokens.json, by its name. */
json_t *vocabulary_recorded(const char *name);
/* One of llama.cpp's, such as "qwen2": its path, and its keys. */
const char *vocabulary_real_path(const char *name);
json_t *vocabulary_read(const char *path);
/* Appends a token to a vocabulary that stays the caller's, and returns the id. */
int32_t vocabulary_add(json_t *vocabulary, const char *text, enum token_type type);
/* Returns the path, which the next call overwrites. */
const char *vocabulary_write(json_t *vocabulary);
struct tokenizer *vocabulary_open(const char *path);
/* As chat_open, for a file that holds only this template, or none if it is NULL. */
int vocabulary_open_chat(struct chat **out, struct tokenizer *tokenizer, const char *jinja, const char *name,
                         struct error *err);

/* The ids last until the next call. */
struct token_list vocabulary_encode(struct tokenizer *tokenizer, struct slice text, enum encode_mode mode);
/* The pieces, joined. */
const char *vocabulary_decode(const struct tokenizer *tokenizer, struct token_list ids);
/* `head`, then `unit` as often as fits into n_bytes. The caller frees the text. */
char *vocabulary_repeat(const char *head, const char *unit, size_t n_bytes);

#endif
