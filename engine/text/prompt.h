/* Writing a prompt. A format's own words may hold markers and a message's never do; all the text between two
 * markers is encoded as one, as if the rendered string had been tokenized. The first failure is remembered,
 * later calls do nothing, and prompt_finish reports it. */
#ifndef SLM_TEXT_PROMPT_H
#define SLM_TEXT_PROMPT_H

#include "text/tokenizer.h"
#include "text/utf8.h"

struct prompt {
    struct tokenizer *tokenizer;
    struct token_list *list;
    struct error *err;
    char *text; /* since the last marker; has room for tokenizer_capacity_bytes */
    size_t n_bytes;
    bool strips; /* the last marker swallows leading white space */
    bool failed;
};

void prompt_marker(struct prompt *prompt, int32_t id);
/* The format's own words, in which the vocabulary's markers count. */
void prompt_markup(struct prompt *prompt, const char *markup);
/* Valid UTF-8 from outside, which stays text. */
void prompt_text(struct prompt *prompt, struct span text);
/* The same, as a JSON string with its quotes. */
void prompt_json_string(struct prompt *prompt, struct span text);
/* Trims the text added since prompt->n_bytes was `start`. No marker may have come between. */
void prompt_trim_since(struct prompt *prompt, size_t start);
int prompt_finish(struct prompt *prompt);

/* Fails the prompt: the format cannot express this chat. */
#define prompt_refuse(prompt, ...)                                                                           \
    ((prompt)->failed                                                                                        \
         ? (void)0                                                                                           \
         : (error_format((prompt)->err, ERR_INVALID, __VA_ARGS__), (void)((prompt)->failed = true)))

#endif
