/* Writing a prompt. A format's own words may hold markers and a message's never do; all the text between two
 * markers is encoded as one, as if the rendered string had been tokenized. The first failure is remembered,
 * later calls do nothing, and transcript_finish reports it. */
#ifndef SLM_TEXT_TRANSCRIPT_H
#define SLM_TEXT_TRANSCRIPT_H

#include "base/utf8.h"
#include "text/tokenizer.h"

/* Around the text of a marker, in a transcript without a list. UTF-8 never uses this byte. */
#define TRANSCRIPT_MARKER '\xfe'

struct transcript {
    struct tokenizer *tokenizer;
    struct token_list *list; /* NULL: nothing is encoded, and the whole prompt stays in `text` */
    struct error *err;
    char *text;
    size_t capacity;       /* with a list, at most tokenizer_capacity_bytes */
    size_t start, n_bytes; /* what has come since the last marker lies between these */
    bool strips;           /* the last marker swallows leading white space */
    bool failed;
};

void transcript_marker(struct transcript *out, int32_t id);
/* The format's own words, in which the vocabulary's markers count. */
void transcript_markup(struct transcript *out, const char *markup);
void transcript_markup_slice(struct transcript *out, struct slice markup);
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
