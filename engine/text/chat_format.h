/* The table of chat formats: what chat.c needs to choose one and to run it. */
#ifndef SLM_TEXT_CHAT_FORMAT_H
#define SLM_TEXT_CHAT_FORMAT_H

#include "base/message.h"
#include "text/transcript.h"

#define CHAT_MAX_MARKERS 6
#define CHAT_MAX_SYSTEM_BYTES 768

/* Where templates of one format differ, between releases or between sizes of a model. */
struct chat_dialect {
    bool bos;              /* for the formats that have no BOS of their own */
    bool dated;            /* Llama 3.1 on: there is always a system turn, and it starts with two dates */
    bool newline_on_think; /* Gemma 4, but for its first release */
    bool empty_thought;    /* the larger Gemma 4 models: with thinking off, the reply starts with one */
    bool always_thinks;    /* the prompt ends inside a thought */
    char system[CHAT_MAX_SYSTEM_BYTES]; /* ChatML: stands in for a missing system message; may be "" */
};

struct chat_input {
    const struct chat_format *format;
    const struct chat_dialect *dialect;
    const struct message *messages; /* at least one; valid UTF-8 */
    size_t n_messages;
    bool think;
};

struct chat_format {
    const char *name;
    void (*render)(struct transcript *out, const struct chat_input *input);
    const char *markers[CHAT_MAX_MARKERS]; /* that the vocabulary must have */
    const char *bos;                       /* NULL: as the dialect says */
    const char *default_system;            /* or NULL */
    /* Around a thought; NULL if the format has none. Unless among `markers`, a vocabulary may lack them. */
    const char *thought_open, *thought_close;
    const char *thought_label; /* or NULL */
    bool always_thinks;        /* in every dialect */
};

/* NULL past the last. */
const struct chat_format *chat_format_at(size_t index);

#endif
