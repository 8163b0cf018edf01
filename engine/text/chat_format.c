/* A renderer for each family of chat templates, and the table of formats. Which markers a prompt has depends
 * on the roles of its messages, never on what they say; so the thoughts of a past reply are always left out.
 */
#include "text/chat_format.h"

#include "base/util.h"

static const char *const role_names[] = {
    [ROLE_SYSTEM] = "system", [ROLE_USER] = "user", [ROLE_ASSISTANT] = "assistant", [ROLE_TOOL] = "tool"
};

static struct slice text_of(const struct message *message)
{
    return message->n_bytes > 0 ? (struct slice){ message->text, message->n_bytes } : slice_of("");
}

static bool has_role(const struct chat_input *in, size_t index, enum role role)
{
    return index < in->n_messages && in->messages[index].role == role;
}

/* The text of a leading system message, or none. */
static struct slice system_text(const struct chat_input *in)
{
    return has_role(in, 0, ROLE_SYSTEM) ? text_of(&in->messages[0]) : slice_of("");
}

/* The index of the first message after a leading system message. */
static size_t first_turn(const struct chat_input *in)
{
    return has_role(in, 0, ROLE_SYSTEM) ? 1 : 0;
}

static void enclose(struct transcript *out, const char *before, struct slice text, const char *after)
{
    transcript_markup(out, before);
    transcript_text(out, text);
    transcript_markup(out, after);
}

static void refuse_tool(struct transcript *out, const struct chat_input *in, size_t index)
{
    transcript_refuse(out, "message %zu has the role tool, which the %s chat format cannot express",
                      index + 1, in->format->name);
}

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
    enclose(out, "<|im_start|>", slice_of(role_names[role]), "\n");
    enclose(out, "", text, "<|im_end|>\n");
}

static void chatml_default_system(struct transcript *out, const struct chat_input *in)
{
    if (!has_role(in, 0, ROLE_SYSTEM) && *in->dialect->system)
        chatml_turn(out, ROLE_SYSTEM, slice_of(in->dialect->system));
}

static void render_chatml(struct transcript *out, const struct chat_input *in)
{
    chatml_default_system(out, in);
    for (size_t i = 0; i < in->n_messages; i++)
        chatml_turn(out, in->messages[i].role, text_of(&in->messages[i]));
    transcript_markup(out, "<|im_start|>assistant\n");
}

/* Consecutive results share one user turn. Qwen2.5 has no tokens for the tags, so there they are text. */
static void qwen_tool_result(struct transcript *out, const struct chat_input *in, size_t index)
{
    if (index == 0 || !has_role(in, index - 1, ROLE_TOOL))
        transcript_markup(out, "<|im_start|>user");
    enclose(out, "\n<tool_response>\n", text_of(&in->messages[index]), "\n</tool_response>");
    if (!has_role(in, index + 1, ROLE_TOOL))
        transcript_markup(out, "<|im_end|>\n");
}

static bool has_question(const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++)
        if (has_role(in, i, ROLE_USER))
            return true;
    return false;
}

static void qwen3_reply(struct transcript *out, const struct chat_input *in, size_t index)
{
    struct slice text = text_of(&in->messages[index]);
    bool ends_chat = index + 1 == in->n_messages && has_question(in);
    if (drop_thought(&text) || ends_chat)
        while (text.n_bytes > 0 && *text.text == '\n')
            text = slice_from(text, 1);
    transcript_markup(out, "<|im_start|>assistant\n");
    enclose(out, ends_chat ? "<think>\n\n</think>\n\n" : "", text, "<|im_end|>\n");
}

static void render_qwen(struct transcript *out, const struct chat_input *in)
{
    bool reasons = in->format->thought_open != NULL;
    chatml_default_system(out, in);
    for (size_t i = 0; i < in->n_messages; i++) {
        if (has_role(in, i, ROLE_TOOL))
            qwen_tool_result(out, in, i);
        else if (has_role(in, i, ROLE_ASSISTANT) && reasons)
            qwen3_reply(out, in, i);
        else
            chatml_turn(out, in->messages[i].role, text_of(&in->messages[i]));
    }
    transcript_markup(out, "<|im_start|>assistant\n");
    if (in->dialect->always_thinks)
        transcript_markup(out, "<think>\n");
    else if (reasons && !in->think)
        transcript_markup(out, "<think>\n\n</think>\n\n");
}

static void lfm_turns(struct transcript *out, const struct chat_input *in, bool wraps_results)
{
    if (system_text(in).n_bytes > 0)
        chatml_turn(out, ROLE_SYSTEM, system_text(in));
    for (size_t i = first_turn(in); i < in->n_messages; i++) {
        struct slice text = text_of(&in->messages[i]);
        if (has_role(in, i, ROLE_ASSISTANT) && in->format->thought_open && drop_thought(&text))
            text = utf8_trim(text);
        if (has_role(in, i, ROLE_TOOL) && wraps_results)
            enclose(out, "<|im_start|>tool\n<|tool_response_start|>", text,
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

/* --- Llama 3 ---------------------------------------------------------------------------------------------
 */

static void llama_header(struct transcript *out, const char *role)
{
    enclose(out, "<|start_header_id|>", slice_of(role), "<|end_header_id|>\n\n");
}

static void render_llama3(struct transcript *out, const struct chat_input *in)
{
    if (in->dialect->dated) {
        /* The template's own fallback for today's date, so that a request gives the same answer every day. */
        llama_header(out, "system");
        enclose(out, "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n",
                utf8_trim(system_text(in)), "<|eot_id|>");
    }
    for (size_t i = in->dialect->dated ? first_turn(in) : 0; i < in->n_messages; i++) {
        const struct message *message = &in->messages[i];
        llama_header(out, message->role == ROLE_TOOL ? "ipython" : role_names[message->role]);
        if (message->role == ROLE_TOOL)
            transcript_json_string(out, text_of(message));
        else
            transcript_text(out, utf8_trim(text_of(message)));
        transcript_markup(out, "<|eot_id|>");
    }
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
    enclose(out, markers[message->role], text_of(message), "<|end|>");
}

static void render_phi3(struct transcript *out, const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++) {
        if (has_role(in, i, ROLE_TOOL))
            refuse_tool(out, in, i);
        else if (!has_role(in, i, ROLE_SYSTEM) || in->messages[i].n_bytes > 0)
            phi_turn(out, &in->messages[i]);
    }
    transcript_markup(out, "<|assistant|>");
}

static void render_phi4(struct transcript *out, const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++)
        phi_turn(out, &in->messages[i]);
    transcript_markup(out, "<|assistant|>");
}

/* --- Gemma -----------------------------------------------------------------------------------------------
 */

static struct slice gemma_role(enum role role)
{
    return slice_of(role == ROLE_ASSISTANT ? "model" : role_names[role]);
}

static void render_gemma3(struct transcript *out, const struct chat_input *in)
{
    size_t first = first_turn(in);
    if (first == in->n_messages)
        transcript_refuse(out, "the gemma3 chat format needs a user message after the system message");
    for (size_t i = first; i < in->n_messages; i++) {
        enum role role = in->messages[i].role, due = (i - first) % 2 == 0 ? ROLE_USER : ROLE_ASSISTANT;
        if (role == ROLE_TOOL)
            refuse_tool(out, in, i);
        else if (role != due)
            transcript_refuse(
                out,
                "message %zu has the role %s, but in the gemma3 chat format user and assistant take turns, "
                "starting with the user",
                i + 1, role_names[role]);
        enclose(out, "<start_of_turn>", gemma_role(role), "\n");
        if (i == first && first > 0)
            enclose(out, "", system_text(in), "\n\n");
        enclose(out, "", utf8_trim(text_of(&in->messages[i])), "<end_of_turn>\n");
    }
    transcript_markup(out, "<start_of_turn>model\n");
}

/* Here and in Gemma 4 a result is written with the name of the call that it answers, which a message lacks.
 */
static void render_functiongemma(struct transcript *out, const struct chat_input *in)
{
    for (size_t i = 0; i < in->n_messages; i++) {
        enum role role = in->messages[i].role;
        if (role == ROLE_TOOL)
            refuse_tool(out, in, i);
        enclose(out, "<start_of_turn>", role == ROLE_SYSTEM ? slice_of("developer") : gemma_role(role), "\n");
        enclose(out, "", utf8_trim(text_of(&in->messages[i])), "<end_of_turn>\n");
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

static void render_gemma4(struct transcript *out, const struct chat_input *in)
{
    if (in->think || has_role(in, 0, ROLE_SYSTEM)) {
        transcript_markup(out, "<|turn>system\n");
        if (in->think)
            transcript_markup(out, in->dialect->newline_on_think ? "<|think|>\n" : "<|think|>");
        enclose(out, "", utf8_trim(system_text(in)), "<turn|>\n");
    }
    for (size_t i = first_turn(in); i < in->n_messages; i++) {
        const struct message *message = &in->messages[i];
        if (message->role == ROLE_TOOL)
            refuse_tool(out, in, i);
        enclose(out, "<|turn>", gemma_role(message->role), "\n");
        size_t start = out->n_bytes;
        if (message->role == ROLE_ASSISTANT)
            gemma4_reply(out, in->format, text_of(message));
        else
            transcript_text(out, text_of(message));
        transcript_trim_since(out, start);
        transcript_markup(out, "<turn|>\n");
    }
    transcript_markup(out, "<|turn>model\n");
    if (!in->think && in->dialect->empty_thought)
        transcript_markup(out, "<|channel>thought\n<channel|>");
}

/* --- The table -------------------------------------------------------------------------------------------
 */

#define CHATML_MARKERS "<|im_start|>", "<|im_end|>"
#define GEMMA3_MARKERS "<start_of_turn>", "<end_of_turn>"
#define PHI_MARKERS "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"
#define THINK_TAGS .thought_open = "<think>", .thought_close = "</think>"

static const struct chat_format formats[] = {
    { .name = "chatml", .render = render_chatml, .markers = { CHATML_MARKERS } },
    { .name = "smollm2",
      .render = render_chatml,
      .markers = { CHATML_MARKERS },
      .default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face" },
    { .name = "qwen2",
      .render = render_qwen,
      .markers = { CHATML_MARKERS },
      .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant." },
    { .name = "qwen3",
      .render = render_qwen,
      .markers = { CHATML_MARKERS, "<think>", "</think>" },
      THINK_TAGS,
      .thought_label = "\n" },
    { .name = "qwen3-instruct", .render = render_qwen, .markers = { CHATML_MARKERS } },
    { .name = "qwen3-thinking",
      .render = render_qwen,
      .markers = { CHATML_MARKERS, "<think>", "</think>" },
      THINK_TAGS,
      .always_thinks = true },
    { .name = "llama3",
      .render = render_llama3,
      .markers = { "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>" },
      .bos = "<|begin_of_text|>" },
    { .name = "phi3", .render = render_phi3, .markers = { PHI_MARKERS } },
    { .name = "phi4", .render = render_phi4, .markers = { PHI_MARKERS, "<|tool|>" } },
    { .name = "gemma3", .render = render_gemma3, .markers = { GEMMA3_MARKERS }, .bos = "<bos>" },
    { .name = "functiongemma",
      .render = render_functiongemma,
      .markers = { GEMMA3_MARKERS },
      .bos = "<bos>" },
    { .name = "gemma4",
      .render = render_gemma4,
      .markers = { "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>" },
      .bos = "<bos>",
      .thought_open = "<|channel>",
      .thought_close = "<channel|>",
      .thought_label = "thought\n" },
    { .name = "lfm2",
      .render = render_lfm2,
      .markers = { CHATML_MARKERS, "<|tool_response_start|>", "<|tool_response_end|>" },
      .bos = "<|startoftext|>" },
    { .name = "lfm2.5",
      .render = render_lfm25,
      .markers = { CHATML_MARKERS },
      .bos = "<|startoftext|>",
      THINK_TAGS },
};

const struct chat_format *chat_format_at(size_t index)
{
    return index < COUNT_OF(formats) ? &formats[index] : NULL;
}
