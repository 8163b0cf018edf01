/* Writing a prompt. A format's own words may hold markers and a message's never do; all the text between two
 * markers is encoded as one, as if the rendered string had been tokenized. The first failure is remembered,
 * later calls do nothing, and transcript_finish reports it. */
#ifndef SLM_TEXT_TRANSCRIPT_H
#define SLM_TEXT_TRANSCRIPT_H

#include "base/utf8.h"
#include "text/tokenizer.h"

struct transcript {
    struct tokenizer *tokenizer;
    struct token_list *list;
    struct error *err;
    char *text; /* since the last marker; has room for tokenizer_capacity_bytes */
    size_t n_bytes;
    bool strips; /* the last marker swallows leading white space */
    bool failed;
};

void transcript_marker(struct transcript *out, int32_t id);
/* The format's own words, in which the vocabulary's markers count. */
void transcript_markup(struct transcript *out, const char *markup);
/* Valid UTF-8 from outside, which stays text. */
void transcript_text(struct transcript *out, struct slice text);
/* The same, between two pieces of markup. */
void transcript_enclose(struct transcript *out, const char *before, struct slice text, const char *after);
/* The same, as a JSON string with its quotes. */
void transcript_json_string(struct transcript *out, struct slice text);
/* Trims the text added since out->n_bytes was `start`. No marker may have come between. */
void transcript_trim_since(struct transcript *out, size_t start);
int transcript_finish(struct transcript *out);

/* Fails the prompt: the format cannot express this chat. */
#define transcript_refuse(out, ...)                                                                          \
    ((out)->failed ? (void)0                                                                                 \
                   : (error_format((out)->err, ERR_INVALID, __VA_ARGS__), (void)((out)->failed = true)))

#endif
