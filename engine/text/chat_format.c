/* A renderer for each family of chat templates, and the table of formats. Which markers a prompt has depends
 * on the roles and calls of its messages, never on what they say; so the thoughts of a past reply are always
 * left out. Other departures from the templates: no message is dropped, though the first Phi-3 template drops
 * system messages, and Llama 3.0's results are written as for 3.2.
 */
#include "text/chat_format.h"

#include "base/util.h"
#include "text/tool_json.h"

/* Leaves what follows the last </think>, and says whether there was one. */
static bool drop_thought(struct slice *reply)
{
    static const char close[] = "</think>";
    bool found = false;
    for (size_t at; (at = slice_find(*reply, close)) < reply->n_bytes; found = true)
        *reply = slice_from(*reply, at + strlen(close));
    return found;
}

/* --- ChatML and its descendants --------------------------------------------------------------------------
 */

static void chatml_turn(struct transcript *out, enum role role, struct slice text)
{
    transcript_enclose(out, "<|im_start|>", slice_of(role_name(role)), "\n");
    transcript_enclose(out, "", text, "<|im_end|>\n");
}

static void chatml_default_system(struct transcript *out, const struct chat_input *in)
{
    if (!chat_has_role(in, 0, ROLE_SYSTEM) && *in->dialect->system)
        chatml_turn(out, ROLE_SYSTEM, slice_of(in->dialect->system));
}

static void render_chatml(struct transcript *out, const struct chat_input *in)
{
    chatml_default_system(out, in);
    for (size_t i = 0; i < in->n_messages; i++)
        chatml_turn(out, in->messages[i].role, message_text(&in->messages[i]));
    transcript_markup(out, "<|im_start|>assistant\n");
}

/* Consecutive results share one user turn. Qwen2.5 has no tokens for the tags, so there they are text. */
static void qwen_tool_result(struct transcript *out, const struct chat_input *in, size_t index)
{
    if (index == 0 || !chat_has_role(in, index - 1, ROLE_TOOL))
        transcript_markup(out, "<|im_start|>user");
    transcript_enclose(out, "\n<tool_response>\n", message_text(&in->messages[index]), "\n</tool_response>");
    if (!chat_has_role(in, index + 1, ROLE_TOOL))
        transcript_markup(out, "<|im_end|>\n");
}

static void qwen_declarations(struct transcript *out, const struct chat_input *in)
{
    bool has_system = chat_has_role(in, 0, ROLE_SYSTEM);
    transcript_enclose(out, "<|im_start|>system\n",
                       has_system ? chat_system_text(in) : slice_of(in->dialect->system),
                       has_system || *in->dialect->system ? "\n\n" : "");
    transcript_markup(
        out, "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
             "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n");
    tool_json_declarations(out, &in->tools, TOOL_WRAPPED, "\n");
    transcript_markup(
        out, "\n</tools>\n\nFor each function call, return a json object with function name and "
             "arguments within <tool_call></tool_call> XML tags:\n<tool_call>\n"
             "{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call><|im_end|>\n");
}

static bool has_question(const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++)
        if (chat_has_role(in, i, ROLE_USER))
            return true;
    return false;
}

static void tagged_calls(struct transcript *out, const struct message *message, bool follows_text)
{
    if (message->n_calls == 0)
        return;
    transcript_markup(out, follows_text ? "\n<tool_call>\n" : "<tool_call>\n");
    tool_json_calls(out, message, "arguments", "\n</tool_call>\n<tool_call>\n");
    transcript_markup(out, "\n</tool_call>");
}

static void qwen_reply(struct transcript *out, const struct chat_input *in, size_t index)
{
    const struct message *message = &in->messages[index];
    struct slice text = message_text(message);
    bool reasons = in->format->thought_open != NULL;
    bool ends_chat = reasons && index + 1 == in->n_messages && has_question(in);
    if ((reasons && drop_thought(&text)) || ends_chat)
        while (text.n_bytes > 0 && *text.text == '\n')
            text = slice_from(text, 1);
    transcript_markup(out, "<|im_start|>assistant\n");
    transcript_enclose(out, ends_chat ? "<think>\n\n</think>\n\n" : "", text, "");
    tagged_calls(out, message, text.n_bytes > 0);
    transcript_markup(out, "<|im_end|>\n");
}

static void render_qwen(struct transcript *out, const struct chat_input *in)
{
    if (in->tools.n_tools > 0)
        qwen_declarations(out, in);
    else
        chatml_default_system(out, in);
    for (size_t i = in->tools.n_tools > 0 ? chat_first_turn(in) : 0; i < in->n_messages; i++) {
        if (chat_has_role(in, i, ROLE_TOOL))
            qwen_tool_result(out, in, i);
        else if (chat_has_role(in, i, ROLE_ASSISTANT))
            qwen_reply(out, in, i);
        else
            chatml_turn(out, in->messages[i].role, message_text(&in->messages[i]));
    }
    transcript_markup(out, "<|im_start|>assistant\n");
    if (in->dialect->always_thinks)
        transcript_markup(out, "<think>\n");
    else if (in->format->thought_open && !in->think)
        transcript_markup(out, "<think>\n\n</think>\n\n");
}

/* The first generation has markers around the declarations and around each result. */
static void lfm_declarations(struct transcript *out, const struct chat_input *in, bool wraps)
{
    struct slice system = chat_system_text(in);
    transcript_enclose(out, "<|im_start|>system\n", system, system.n_bytes > 0 ? "\n" : "");
    transcript_markup(out, wraps ? "List of tools: <|tool_list_start|>[" : "List of tools: [");
    tool_json_declarations(out, &in->tools, TOOL_BARE, ", ");
    transcript_markup(out, wraps ? "]<|tool_list_end|><|im_end|>\n" : "]<|im_end|>\n");
}

static void lfm_calls(struct transcript *out, const struct message *message, struct slice text)
{
    transcript_enclose(out, "<|im_start|>assistant\n", text, "<|tool_call_start|>[");
    tool_python_calls(out, message);
    transcript_markup(out, "]<|tool_call_end|><|im_end|>\n");
}

static void lfm_turns(struct transcript *out, const struct chat_input *in, bool wraps)
{
    if (in->tools.n_tools > 0)
        lfm_declarations(out, in, wraps);
    else if (chat_system_text(in).n_bytes > 0)
        chatml_turn(out, ROLE_SYSTEM, chat_system_text(in));
    for (size_t i = chat_first_turn(in); i < in->n_messages; i++) {
        struct slice text = message_text(&in->messages[i]);
        if (chat_has_role(in, i, ROLE_ASSISTANT) && in->format->thought_open && drop_thought(&text))
            text = utf8_trim(text);
        if (in->messages[i].n_calls > 0)
            lfm_calls(out, &in->messages[i], text);
        else if (chat_has_role(in, i, ROLE_TOOL) && wraps)
            transcript_enclose(out, "<|im_start|>tool\n<|tool_response_start|>", text,
                               "<|tool_response_end|><|im_end|>\n");
        else
            chatml_turn(out, in->messages[i].role, text);
    }
    transcript_markup(out, "<|im_start|>assistant\n");
}

static void render_lfm2(struct transcript *out, const struct chat_input *in)
{
    lfm_turns(out, in, true);
}

static void render_lfm25(struct transcript *out, const struct chat_input *in)
{
    lfm_turns(out, in, false);
    if (in->dialect->always_thinks)
        transcript_markup(out, "<think>");
}

/* --- Granite 4.0 and 4.1 ---------------------------------------------------------------------------------
 */

static void granite_header(struct transcript *out, enum role role)
{
    transcript_enclose(out, "<|start_of_role|>", slice_of(role_name(role)), "<|end_of_role|>");
}

static void granite_system(struct transcript *out, const struct chat_input *in)
{
    struct slice system = chat_system_text(in);
    if (system.n_bytes == 0 && in->tools.n_tools == 0)
        system = slice_of(in->dialect->system);
    if (system.n_bytes == 0 && in->tools.n_tools == 0)
        return;
    granite_header(out, ROLE_SYSTEM);
    transcript_text(out, system);
    if (in->tools.n_tools > 0) {
        transcript_markup(out, chat_has_role(in, 0, ROLE_SYSTEM) ? "\n\n" : "");
        transcript_markup(out,
                          "You are a helpful assistant with access to the following tools. You may call one "
                          "or more tools to assist with the user query.\n\nYou are provided with function "
                          "signatures within <tools></tools> XML tags:\n<tools>\n");
        tool_json_declarations(out, &in->tools, TOOL_WRAPPED, "\n");
        transcript_markup(out,
                          "\n</tools>\n\nFor each tool call, return a json object with function name and "
                          "arguments within <tool_call></tool_call> XML tags:\n<tool_call>\n{\"name\": "
                          "<function-name>, \"arguments\": <args-json-object>}\n</tool_call>. If a tool does "
                          "not exist in the provided list of tools, notify the user that you do not have the "
                          "ability to fulfill the request.");
    }
    transcript_markup(out, "<|end_of_text|>\n");
}

/* Consecutive results share one user turn. */
static void render_granite(struct transcript *out, const struct chat_input *in)
{
    granite_system(out, in);
    for (size_t i = chat_first_turn(in); i < in->n_messages; i++) {
        const struct message *message = &in->messages[i];
        bool is_result = message->role == ROLE_TOOL;
        if (!is_result || i == 0 || !chat_has_role(in, i - 1, ROLE_TOOL))
            granite_header(out, is_result ? ROLE_USER : message->role);
        transcript_enclose(out, is_result ? "\n<tool_response>\n" : "", message_text(message),
                           is_result ? "\n</tool_response>" : "");
        tagged_calls(out, message, message->n_bytes > 0);
        if (!is_result || !chat_has_role(in, i + 1, ROLE_TOOL))
            transcript_markup(out, "<|end_of_text|>\n");
    }
    granite_header(out, ROLE_ASSISTANT);
}

/* --- Llama 3 ---------------------------------------------------------------------------------------------
 */

static void llama_header(struct transcript *out, const char *role)
{
    transcript_enclose(out, "<|start_header_id|>", slice_of(role), "<|end_header_id|>\n\n");
}

static void llama_declarations(struct transcript *out, const struct chat_input *in)
{
    transcript_markup(
        out, "Given the following functions, please respond with a JSON for a function call with its "
             "proper arguments that best answers the given prompt.\n\nRespond in the format "
             "{\"name\": function name, \"parameters\": dictionary of argument name and its value}."
             "Do not use variables.\n\n");
    tool_json_declarations(out, &in->tools, TOOL_INDENTED, "\n\n");
    transcript_markup(out, "\n\n");
}

/* The template takes one call and no text with it; the models also write several, parted by semicolons. */
static void llama_body(struct transcript *out, const struct message *message)
{
    struct slice text = utf8_trim(message_text(message));
    if (message->role == ROLE_TOOL)
        transcript_json_string(out, message_text(message));
    else
        transcript_enclose(out, "", text, text.n_bytes > 0 && message->n_calls > 0 ? "\n\n" : "");
    tool_json_calls(out, message, "parameters", "; ");
}

static void render_llama3(struct transcript *out, const struct chat_input *in)
{
    bool must_declare = in->tools.n_tools > 0;
    if (in->dialect->dated) {
        /* The template's own fallback for today's date, so that a request gives the same answer every day. */
        llama_header(out, "system");
        transcript_markup(out, must_declare ? "Environment: ipython\n" : "");
        transcript_enclose(out, "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n",
                           utf8_trim(chat_system_text(in)), "<|eot_id|>");
    }
    for (size_t i = in->dialect->dated ? chat_first_turn(in) : 0; i < in->n_messages; i++) {
        const struct message *message = &in->messages[i];
        llama_header(out, message->role == ROLE_TOOL ? "ipython" : role_name(message->role));
        if (must_declare && message->role == ROLE_USER) {
            llama_declarations(out, in);
            must_declare = false;
        }
        llama_body(out, message);
        transcript_markup(out, "<|eot_id|>");
    }
    if (must_declare)
        transcript_refuse(out, "the llama3 chat format declares tools in a user message, and there is none");
    llama_header(out, "assistant");
}

/* --- Phi -------------------------------------------------------------------------------------------------
 */

/* Phi-3's template has a newline after each marker, which the marker swallows. */
static void phi_turn(struct transcript *out, const struct message *message)
{
    static const char *const markers[] = { [ROLE_SYSTEM] = "<|system|>",
                                           [ROLE_USER] = "<|user|>",
                                           [ROLE_ASSISTANT] = "<|assistant|>",
                                           [ROLE_TOOL] = "<|tool|>" };
    transcript_enclose(out, markers[message->role], message_text(message), "");
    if (message->n_calls > 0) {
        transcript_markup(out, "<|tool_call|>[");
        tool_json_calls(out, message, "arguments", ", ");
        transcript_markup(out, "]<|/tool_call|>");
    }
    transcript_markup(out, "<|end|>");
}

static void render_phi3(struct transcript *out, const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++) {
        if (chat_has_role(in, i, ROLE_TOOL))
            chat_refuse_result(out, in, i);
        else if (!chat_has_role(in, i, ROLE_SYSTEM) || in->messages[i].n_bytes > 0)
            phi_turn(out, &in->messages[i]);
    }
    transcript_markup(out, "<|assistant|>");
}

static void render_phi4(struct transcript *out, const struct chat_input *in)
{
    if (in->tools.n_tools > 0) {
        transcript_enclose(out, "<|system|>", chat_system_text(in), "<|tool|>[");
        tool_json_declarations(out, &in->tools, TOOL_BARE, ", ");
        transcript_markup(out, "]<|/tool|><|end|>");
    }
    for (size_t i = in->tools.n_tools > 0 ? chat_first_turn(in) : 0; i < in->n_messages; i++)
        phi_turn(out, &in->messages[i]);
    transcript_markup(out, "<|assistant|>");
}

/* --- The table -------------------------------------------------------------------------------------------
 */

#define CHATML_MARKERS "<|im_start|>", "<|im_end|>"
#define GEMMA3_MARKERS "<start_of_turn>", "<end_of_turn>"
#define PHI_MARKERS "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"
#define THINK_TAGS .thought_open = "<think>", .thought_close = "</think>"

static const struct plain_turns chatml_turns = { "<|im_start|>system\n", "<|im_start|>user\n",
                                                 "<|im_start|>assistant\n", "<|im_end|>\n" };
static const struct plain_turns phi3_turns = { "<|system|>", "<|user|>", "<|assistant|>", "<|end|>" };
static const struct plain_turns gemma3_turns = { NULL, "<start_of_turn>user\n", "<start_of_turn>model\n",
                                                 "<end_of_turn>\n" };

static const struct chat_format formats[] = {
    { .name = "chatml", .render = render_chatml, .plain = &chatml_turns, .markers = { CHATML_MARKERS } },
    { .name = "smollm2",
      .render = render_chatml,
      .plain = &chatml_turns,
      .markers = { CHATML_MARKERS },
      .default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face" },
    { .name = "qwen2",
      .render = render_qwen,
      .calls = &call_syntax_qwen,
      .markers = { CHATML_MARKERS },
      .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant." },
    { .name = "qwen3",
      .render = render_qwen,
      .calls = &call_syntax_qwen,
      .markers = { CHATML_MARKERS, "<think>", "</think>" },
      THINK_TAGS,
      .thought_label = "\n" },
    { .name = "qwen3-instruct",
      .render = render_qwen,
      .calls = &call_syntax_qwen,
      .markers = { CHATML_MARKERS } },
    { .name = "qwen3-thinking",
      .render = render_qwen,
      .calls = &call_syntax_qwen,
      .markers = { CHATML_MARKERS, "<think>", "</think>" },
      THINK_TAGS,
      .always_thinks = true },
    { .name = "llama3",
      .render = render_llama3,
      .calls = &call_syntax_llama,
      .markers = { "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>" },
      .bos = "<|begin_of_text|>" },
    { .name = "phi3", .render = render_phi3, .plain = &phi3_turns, .markers = { PHI_MARKERS } },
    { .name = "phi4",
      .render = render_phi4,
      .calls = &call_syntax_phi,
      .markers = { PHI_MARKERS, "<|tool|>" } },
    { .name = "gemma3",
      .render = chat_render_gemma3,
      .plain = &gemma3_turns,
      .markers = { GEMMA3_MARKERS },
      .bos = "<bos>" },
    { .name = "functiongemma",
      .render = chat_render_functiongemma,
      .calls = &call_syntax_functiongemma,
      .markers = { GEMMA3_MARKERS },
      .bos = "<bos>" },
    { .name = "gemma4",
      .render = chat_render_gemma4,
      .calls = &call_syntax_gemma4,
      .markers = { "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>" },
      .bos = "<bos>",
      .thought_open = "<|channel>",
      .thought_close = "<channel|>",
      .thought_label = "thought\n" },
    { .name = "granite",
      .render = render_granite,
      .calls = &call_syntax_qwen,
      .markers = { "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>" },
      .default_system =
          "You are a helpful assistant. Please ensure responses are professional, accurate, and safe." },
    { .name = "lfm2",
      .render = render_lfm2,
      .calls = &call_syntax_lfm,
      .markers = { CHATML_MARKERS, "<|tool_response_start|>", "<|tool_response_end|>" },
      .bos = "<|startoftext|>" },
    { .name = "lfm2.5",
      .render = render_lfm25,
      .calls = &call_syntax_lfm,
      .markers = { CHATML_MARKERS },
      .bos = "<|startoftext|>",
      THINK_TAGS },
};

const struct chat_format *chat_format_at(size_t index)
{
    return index < COUNT_OF(formats) ? &formats[index] : NULL;
}

void chat_render_builtin(struct transcript *out, const struct chat_input *in)
{
    if (in->dialect->bos_id >= 0)
        transcript_marker(out, in->dialect->bos_id);
    if (chat_uses_tools(in) && in->format->plain)
        chat_render_plain(out, in, in->format->plain);
    else
        in->format->render(out, in);
}
