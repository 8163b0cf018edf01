/* The renderers of the Gemma families. In the two that know tools, calls, their results and the reply to
 * those are all one turn of the model.
 *
 * Unlike Gemma 4's template, we put a message's text before its calls, where the model wrote it, close a turn
 * whose calls have no results, and open no thought after a result. Two assistant messages in a row are two
 * turns; the template's releases disagree on that. */
#include "base/util.h"
#include "text/chat_format.h"
#include "text/tool_gemma.h"

struct gemma_turns {
    const char *open, *close, *system_role;
    struct gemma_markers tools;
};

static struct slice gemma_role(enum role role)
{
    return slice_of(role == ROLE_ASSISTANT ? "model" : role_name(role));
}

void chat_render_gemma3(struct transcript *out, const struct chat_input *in)
{
    size_t first = chat_first_turn(in);
    if (first == in->n_messages)
        transcript_refuse(out, "the gemma3 chat format needs a user message after the system message");
    for (size_t i = first; i < in->n_messages; i++) {
        enum role role = in->messages[i].role, due = (i - first) % 2 == 0 ? ROLE_USER : ROLE_ASSISTANT;
        if (role == ROLE_TOOL)
            chat_refuse_result(out, in, i);
        else if (role != due)
            transcript_refuse(
                out,
                "message %zu has the role %s, but in the gemma3 chat format user and assistant take turns, "
                "starting with the user",
                i + 1, role_name(role));
        transcript_enclose(out, "<start_of_turn>", gemma_role(role), "\n");
        if (i == first && first > 0)
            transcript_enclose(out, "", chat_system_text(in), "\n\n");
        transcript_enclose(out, "", utf8_trim(message_text(&in->messages[i])), "<end_of_turn>\n");
    }
    transcript_markup(out, "<start_of_turn>model\n");
}

/* Keeps what stands outside the thought channels. */
static void gemma4_reply(struct transcript *out, const struct chat_format *format, struct slice text)
{
    while (text.n_bytes > 0) {
        struct slice part = { text.text, slice_find(text, format->thought_close) };
        transcript_text(out, (struct slice){ part.text, slice_find(part, format->thought_open) });
        text = slice_from(text, min_size(part.n_bytes + strlen(format->thought_close), text.n_bytes));
    }
}

static void gemma_text(struct transcript *out, const struct chat_input *in, const struct message *message)
{
    size_t start = out->n_bytes;
    if (message->role == ROLE_ASSISTANT && in->format->thought_open)
        gemma4_reply(out, in->format, message_text(message));
    else
        transcript_text(out, message_text(message));
    transcript_trim_since(out, start);
}

/* A result is written with the name of the call that it answers. */
static void gemma_result(struct transcript *out, const struct chat_input *in, size_t index,
                         const struct gemma_turns *turns)
{
    const struct message *message = &in->messages[index];
    if (chat_answers_call(in, index))
        tool_gemma_result(out, &turns->tools, message->tool_name, message_text(message));
    else
        chat_refuse_result(out, in, index);
}

/* Returns whether the chat ends inside the model's turn. */
static bool gemma_messages(struct transcript *out, const struct chat_input *in,
                           const struct gemma_turns *turns)
{
    bool in_turn = false;
    for (size_t i = chat_first_turn(in); i < in->n_messages; i++) {
        const struct message *message = &in->messages[i];
        if (message->role == ROLE_TOOL) {
            gemma_result(out, in, i, turns);
            continue;
        }
        if (in_turn && message->role != ROLE_ASSISTANT)
            transcript_markup(out, turns->close);
        if (!in_turn || message->role != ROLE_ASSISTANT)
            transcript_enclose(out, turns->open,
                               message->role == ROLE_SYSTEM ? slice_of(turns->system_role)
                                                            : gemma_role(message->role),
                               "\n");
        gemma_text(out, in, message);
        tool_gemma_calls(out, &turns->tools, message);
        in_turn = message->n_calls > 0;
        if (!in_turn)
            transcript_markup(out, turns->close);
    }
    return in_turn;
}

void chat_render_functiongemma(struct transcript *out, const struct chat_input *in)
{
    static const char invitation[] = CHAT_FUNCTIONGEMMA_INVITATION;
    static const struct gemma_turns turns = {
        .open = "<start_of_turn>",
        .close = "<end_of_turn>\n",
        .system_role = "developer",
        .tools = { &call_syntax_functiongemma, "<start_function_declaration>", "<end_function_declaration>",
                   "<start_function_response>", "<end_function_response>" },
    };
    if (chat_has_role(in, 0, ROLE_SYSTEM) || in->tools.n_tools > 0) {
        struct slice system = utf8_trim(chat_system_text(in));
        transcript_enclose(out, "<start_of_turn>developer\n", system, "");
        if (in->tools.n_tools > 0 && !slice_contains(system, invitation))
            transcript_enclose(out, system.n_bytes > 0 ? "\n" : "", slice_of(invitation), "");
        tool_gemma_declarations(out, &turns.tools, &in->tools);
        transcript_markup(out, turns.close);
    }
    if (!gemma_messages(out, in, &turns))
        transcript_markup(out, "<start_of_turn>model\n");
}

void chat_render_gemma4(struct transcript *out, const struct chat_input *in)
{
    static const struct gemma_turns turns = {
        .open = "<|turn>",
        .close = "<turn|>\n",
        .system_role = "system",
        .tools = { &call_syntax_gemma4, "<|tool>", "<tool|>", "<|tool_response>", "<tool_response|>" },
    };
    if (in->think || chat_has_role(in, 0, ROLE_SYSTEM) || in->tools.n_tools > 0) {
        transcript_markup(out, "<|turn>system\n");
        if (in->think)
            transcript_markup(out, in->dialect->newline_on_think ? "<|think|>\n" : "<|think|>");
        transcript_text(out, utf8_trim(chat_system_text(in)));
        tool_gemma_declarations(out, &turns.tools, &in->tools);
        transcript_markup(out, turns.close);
    }
    if (gemma_messages(out, in, &turns))
        return;
    transcript_markup(out, "<|turn>model\n");
    if (!in->think && in->dialect->empty_thought)
        transcript_markup(out, "<|channel>thought\n<channel|>");
}
