/* The table of chat formats: what chat.c needs to choose one and to run it. */
#ifndef SLM_TEXT_CHAT_FORMAT_H
#define SLM_TEXT_CHAT_FORMAT_H

#include "base/message.h"
#include "text/call_syntax.h"
#include "text/transcript.h"

#define CHAT_MAX_MARKERS 6
#define CHAT_MAX_SYSTEM_BYTES 768
/* By Google's guide, this sentence is what switches FunctionGemma's calling on. */
#define CHAT_FUNCTIONGEMMA_INVITATION                                                                        \
    "You are a model that can do function calling with the following functions"

/* Where templates of one format differ, between releases or between sizes of a model. */
struct chat_dialect {
    int32_t bos_id;        /* or -1 */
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
    struct toolset tools; /* to be declared */
    bool think;
};

/* The markup of a format that knows no tools, from which chat_render_plain makes a prompt that has some. */
struct plain_turns {
    const char *system; /* NULL: the system message leads the first user turn */
    const char *user, *assistant, *end;
};

struct chat_format {
    const char *name;
    void (*render)(struct transcript *out, const struct chat_input *input);
    const struct call_syntax *calls;       /* if the family has a format for tools; */
    const struct plain_turns *plain;       /* and if not */
    const char *markers[CHAT_MAX_MARKERS]; /* that the vocabulary must have */
    const char *bos;                       /* NULL: the vocabulary's, if the template has one */
    const char *default_system;            /* or NULL */
    /* Around a thought; NULL if the format has none. Unless among `markers`, a vocabulary may lack them. */
    const char *thought_open, *thought_close;
    const char *thought_label; /* or NULL */
    bool always_thinks;        /* in every dialect */
};

/* NULL past the last. */
const struct chat_format *chat_format_at(size_t index);

/* The whole prompt, in in->format. */
void chat_render_builtin(struct transcript *out, const struct chat_input *in);
void chat_render_gemma3(struct transcript *out, const struct chat_input *in);
void chat_render_functiongemma(struct transcript *out, const struct chat_input *in);
void chat_render_gemma4(struct transcript *out, const struct chat_input *in);
void chat_render_plain(struct transcript *out, const struct chat_input *in, const struct plain_turns *turns);

/* For the renderers. */

static inline const char *role_name(enum role role)
{
    static const char *const names[] = {
        [ROLE_SYSTEM] = "system", [ROLE_USER] = "user", [ROLE_ASSISTANT] = "assistant", [ROLE_TOOL] = "tool"
    };
    return names[role];
}

static inline struct slice message_text(const struct message *message)
{
    return message->n_bytes > 0 ? (struct slice){ message->text, message->n_bytes } : slice_of("");
}

static inline bool chat_has_role(const struct chat_input *in, size_t index, enum role role)
{
    return index < in->n_messages && in->messages[index].role == role;
}

static inline bool chat_uses_tools(const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++)
        if (in->messages[i].n_calls > 0)
            return true;
    return in->tools.n_tools > 0;
}

/* The text of a leading system message, or none. */
static inline struct slice chat_system_text(const struct chat_input *in)
{
    return chat_has_role(in, 0, ROLE_SYSTEM) ? message_text(&in->messages[0]) : slice_of("");
}

/* The index of the first message after a leading system message. */
static inline size_t chat_first_turn(const struct chat_input *in)
{
    return chat_has_role(in, 0, ROLE_SYSTEM) ? 1 : 0;
}

/* Whether a result names its tool, and comes after a call or another result. */
static inline bool chat_answers_call(const struct chat_input *in, size_t index)
{
    const struct message *message = &in->messages[index];
    return message->tool_name && index > 0 && (message[-1].n_calls > 0 || message[-1].role == ROLE_TOOL);
}

static inline void chat_refuse_result(struct transcript *out, const struct chat_input *in, size_t index)
{
    transcript_refuse(out,
                      "message %zu has the role tool, which the %s chat format cannot express without the "
                      "call that it answers",
                      index + 1, in->format->name);
}

#endif
