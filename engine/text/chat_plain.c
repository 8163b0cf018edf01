/* Tools for a model that has no format for them: declarations in the system message, calls as JSON, and
 * results as the user's words. */
#include "text/chat_format.h"
#include "text/tool_json.h"

static void put_instructions(struct transcript *out, const struct chat_input *in)
{
    struct slice system = chat_system_text(in);
    transcript_enclose(out, "", system, system.n_bytes > 0 && in->tools.n_tools > 0 ? "\n\n" : "");
    if (in->tools.n_tools == 0)
        return;
    transcript_markup(out, "You can call these functions:\n");
    tool_json_declarations(out, &in->tools, TOOL_BARE, "\n");
    transcript_markup(out, "\nTo call one, reply with only {\"name\": ..., \"arguments\": {...}}");
}

static void put_body(struct transcript *out, const struct message *message)
{
    if (message->role == ROLE_TOOL)
        transcript_enclose(out, "Result of ", slice_of(message->tool_name ? message->tool_name : "the call"),
                           ": ");
    transcript_enclose(out, "", message_text(message),
                       message->n_bytes > 0 && message->n_calls > 0 ? "\n" : "");
    tool_json_calls(out, message, "arguments", "\n");
}

void chat_render_plain(struct transcript *out, const struct chat_input *in)
{
    const struct plain_turns *turns = in->format->plain;
    const char *open = NULL; /* the turn that is being written; messages of one speaker share it */
    if (chat_system_text(in).n_bytes > 0 || in->tools.n_tools > 0) {
        open = turns->system ? turns->system : turns->user;
        transcript_markup(out, open);
        put_instructions(out, in);
    }
    for (size_t i = chat_first_turn(in); i < in->n_messages; i++) {
        enum role role = in->messages[i].role;
        const char *turn = role == ROLE_ASSISTANT                 ? turns->assistant
                           : role == ROLE_SYSTEM && turns->system ? turns->system
                                                                  : turns->user;
        if (open && turn != open)
            transcript_markup(out, turns->end);
        transcript_markup(out, turn == open ? "\n\n" : turn);
        open = turn;
        put_body(out, &in->messages[i]);
    }
    transcript_markup(out, turns->end);
    transcript_markup(out, turns->assistant);
}
