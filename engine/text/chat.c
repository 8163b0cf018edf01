/* Choosing how a model's prompts are written: in the format that is named, or else as its template says.
 * Words in the template only suggest a built-in format to compare it with. Without one, the vocabulary
 * decides. */
#include "text/chat.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "text/chat_template.h"
#include "text/token_kind.h"

#define MAX_CLUES 3
/* The one family whose name is not also that of a format. */
#define LLAMA_FAMILY "llama"

struct chat {
    struct tokenizer *tokenizer;
    const struct chat_format *format; /* NULL only if the template writes all prompts */
    struct chat_dialect dialect;
    struct chat_template template;
    char text[]; /* for struct transcript */
};

/* The first row whose clues are all present decides. A row without a format is one that we know we lack. */
struct signature {
    const char *format;
    const char *words[MAX_CLUES];   /* of the template */
    const char *markers[MAX_CLUES]; /* of the vocabulary */
};

/* "\\n" is the two characters, as Jinja source has them. */
static const struct signature template_signatures[] = {
    { "gemma4", .words = { "<|turn>" } },
    { "functiongemma", .words = { "<start_function_declaration>" } },
    { "gemma3", .words = { "<start_of_turn>" } },
    { "llama3", .words = { "<|start_header_id|>" } },
    { "granite", .words = { "<|start_of_role|>", "<tool_response>" } },
    { "lfm2", .words = { "<|im_start|>", "<|tool_list_start|>" } },
    { "lfm2.5", .words = { "<|im_start|>", "List of tools: [" } },
    { "qwen3", .words = { "<|im_start|>", "enable_thinking" } },
    { "qwen3-thinking", .words = { "<|im_start|>assistant\\n<think>\\n" } },
    { "qwen3-thinking", .words = { "<|im_start|>assistant\n<think>\n" } },
    { "qwen2", .words = { "<|im_start|>", "You are Qwen" } },
    { "qwen2", .words = { "<|im_start|>", "<tool_call>", "You are a helpful assistant" } },
    { "qwen3-instruct", .words = { "<|im_start|>", "<tool_call>" } },
    { "smollm2", .words = { "<|im_start|>", "named SmolLM" } },
    /* Unsloth's templates of LFM are bare ChatML, so only the vocabulary shows how it calls tools. */
    { "lfm2", .words = { "<|im_start|>", "<|im_end|>" }, .markers = { "<|tool_call_start|>" } },
    { "chatml", .words = { "<|im_start|>", "<|im_end|>" } },
    { "phi4", .words = { "<|end|>", "<|tool|>" } },
    { "phi3", .words = { "<|end|>", "<|user|>" } },
};

static const struct signature vocabulary_signatures[] = {
    { "gemma4", .markers = { "<|turn>" } },
    { "functiongemma", .markers = { "<start_function_declaration>" } },
    { "gemma3", .markers = { "<start_of_turn>" } },
    { NULL,
      .markers = { "<|start_header_id|>", "<|im_start|>" } }, /* a Llama that was taught ChatML, or was not */
    { "llama3", .markers = { "<|start_header_id|>" } },
    { "granite", .markers = { "<|start_of_role|>", "<tool_response>" } },
    { "lfm2", .markers = { "<|tool_call_start|>" } },
    { NULL, .markers = { "<|im_sep|>" } },
    { NULL, .markers = { "<|end|>", "<|im_start|>" } },
    { "qwen3", .markers = { "<|im_start|>", "<think>" } },
    { "qwen2", .markers = { "<|im_start|>", "<tool_call>" } },
    { "chatml", .markers = { "<|im_start|>" } },
    { "phi4", .markers = { "<|end|>", "<|tool|>" } },
    { "phi3", .markers = { "<|end|>", "<|user|>" } },
};

static const struct chat_format *format_by_name(const char *name)
{
    const struct chat_format *format;
    for (size_t i = 0; (format = chat_format_at(i)); i++)
        if (strcmp(format->name, name) == 0)
            break;
    return format;
}

const char *chat_format_name(size_t index)
{
    const struct chat_format *format = chat_format_at(index);
    if (format)
        return format->name;
    return chat_format_at(index - 1) ? LLAMA_FAMILY : NULL;
}

static bool is_listed(const char *text, const char *const *list, size_t n_items)
{
    for (size_t i = 0; i < n_items; i++)
        if (list[i] && strcmp(list[i], text) == 0)
            return true;
    return false;
}

bool chat_knows_marker(const char *text)
{
    const struct chat_format *format;
    for (size_t i = 0; (format = chat_format_at(i)); i++)
        if (is_listed(text, format->markers, CHAT_MAX_MARKERS) || is_listed(text, &format->bos, 1) ||
            (format->calls && is_listed(text, format->calls->markers, CALL_N_MARKERS)))
            return true;
    return false;
}

static bool has_marker(const struct tokenizer *tokenizer, const char *text)
{
    return tokenizer_find_marker(tokenizer, text) >= 0;
}

/* By the template, or by the vocabulary if the template is empty. NULL if not recognised. */
static const struct chat_format *recognise(struct slice jinja, const struct tokenizer *tokenizer)
{
    bool by_template = jinja.n_bytes > 0;
    const struct signature *rows = by_template ? template_signatures : vocabulary_signatures;
    size_t n_rows = by_template ? COUNT_OF(template_signatures) : COUNT_OF(vocabulary_signatures);
    for (const struct signature *row = rows; row < rows + n_rows; row++) {
        bool matches = true;
        for (size_t i = 0; matches && i < MAX_CLUES; i++)
            matches = (!row->words[i] || slice_contains(jinja, row->words[i])) &&
                      (!row->markers[i] || has_marker(tokenizer, row->markers[i]));
        if (matches)
            return row->format ? format_by_name(row->format) : NULL;
    }
    return NULL;
}

static int ask_for_format(const char *problem, struct error *err)
{
    char names[256];
    size_t n_bytes = 0;
    for (size_t i = 0; chat_format_name(i) && n_bytes < sizeof names; i++)
        n_bytes += (size_t)snprintf(names + n_bytes, sizeof names - n_bytes, "%s%s", i ? ", " : "",
                                    chat_format_name(i));
    return error_set_blame(err, ERR_SETTING, "chat_format",
                           "%.220s; set model.chat_format (for slmctl, --chat-format) to one of %s", problem,
                           names);
}

static int find_named(const struct chat_format **out, const char *name, const struct tokenizer *tokenizer,
                      struct error *err)
{
    if (strcmp(name, LLAMA_FAMILY) == 0)
        name = has_marker(tokenizer, "<|im_start|>") && !has_marker(tokenizer, "<|eot_id|>") ? "smollm2"
                                                                                             : "llama3";
    *out = format_by_name(name);
    if (*out)
        return 0;
    char problem[160];
    snprintf(problem, sizeof problem, "there is no chat format \"%s\"",
             gguf_label((struct gguf_string){ name, strlen(name) }).text);
    return ask_for_format(problem, err);
}

static int check_markers(const struct chat_format *format, const struct tokenizer *tokenizer,
                         struct error *err)
{
    for (size_t i = 0; i <= CHAT_MAX_MARKERS; i++) {
        const char *marker = i < CHAT_MAX_MARKERS ? format->markers[i] : format->bos;
        if (!marker || has_marker(tokenizer, marker))
            continue;
        char problem[160];
        snprintf(problem, sizeof problem, "the %s chat format needs the token %s, which this model lacks",
                 format->name, marker);
        return ask_for_format(problem, err);
    }
    return 0;
}

/* Fine-tunes put their own default into a ChatML template, as one plain literal: a whole system turn. */
static struct slice find_default_system(struct slice jinja)
{
    static const char header[] = "<|im_start|>system";
    for (size_t at; (at = slice_find(jinja, header)) < jinja.n_bytes;) {
        jinja = slice_from(jinja, at + strlen(header));
        struct slice text = { jinja.text, min_size(jinja.n_bytes, CHAT_MAX_SYSTEM_BYTES) };
        size_t end = slice_find(text, "<|im_end|>");
        size_t start = slice_starts_with(text, slice_of("\\n"))  ? 2
                       : slice_starts_with(text, slice_of("\n")) ? 1
                                                                 : end;
        if (end == text.n_bytes || start >= end)
            continue;
        text = (struct slice){ text.text + start, end - start };
        bool is_plain = utf8_valid_bytes(text.text, text.n_bytes) == text.n_bytes;
        for (size_t i = 0; i < text.n_bytes; i++)
            is_plain &= !strchr("'\"\\{}", text.text[i]);
        if (is_plain)
            return text;
    }
    return slice_of("");
}

/* With an empty template, the dialect of the current releases of the small models. */
static void read_dialect(struct chat *chat, struct slice jinja)
{
    struct chat_dialect *dialect = &chat->dialect;
    bool is_empty = jinja.n_bytes == 0;
    dialect->bos_id = is_empty || slice_contains(jinja, "bos_token") ? tokenizer_bos(chat->tokenizer) : -1;
    if (chat->format->bos)
        dialect->bos_id = tokenizer_find_marker(chat->tokenizer, chat->format->bos);
    dialect->dated = is_empty || slice_contains(jinja, "Cutting Knowledge Date");
    dialect->newline_on_think = !slice_contains(jinja, "'<|think|>'");
    dialect->empty_thought = slice_contains(jinja, "<|channel>thought\\n<channel|>");
    dialect->always_thinks =
        chat->format->always_thinks || (slice_contains(jinja, "<|im_start|>assistant\\n<think>") &&
                                        !slice_contains(jinja, "enable_thinking"));

    struct slice system = find_default_system(jinja);
    bool is_granite41 =
        slice_contains(jinja, "<|start_of_role|>") && !slice_contains(jinja, "default_system");
    if (system.n_bytes == 0 && chat->format->default_system && !is_granite41)
        system = slice_of(chat->format->default_system);
    memcpy(dialect->system, system.text, system.n_bytes);
}

static int use_format(struct chat *chat, struct slice jinja, const char *name, struct error *err)
{
    const struct chat_format *recognised = chat->format = recognise(jinja, chat->tokenizer);
    if (name && find_named(&chat->format, name, chat->tokenizer, err) < 0)
        return -1;
    if (!chat->format)
        return ask_for_format("the model has no chat template, and its tokens suggest no one format", err);
    read_dialect(chat, chat->format == recognised ? jinja : slice_of(""));
    return check_markers(chat->format, chat->tokenizer, err);
}

/* Publishers take the BOS out of a GGUF file's template, since llama.cpp adds it. Our converter does not. */
static int read_special_ids(struct chat *chat, const struct gguf *file, struct error *err)
{
    static const char *const keys[N_SPECIAL_TOKENS] = { "tokenizer.ggml.bos_token_id",
                                                        "tokenizer.ggml.eos_token_id",
                                                        "tokenizer.ggml.padding_token_id",
                                                        "tokenizer.ggml.unknown_token_id" };
    struct chat_template *template = &chat->template;
    for (size_t i = 0; i < N_SPECIAL_TOKENS; i++) {
        uint32_t id = UINT32_MAX;
        if (gguf_get_u32(file, keys[i], &id, err) < 0)
            return -1;
        template->special_ids[i] = id < tokenizer_vocab_size(chat->tokenizer) ? (int32_t)id : -1;
    }
    bool has_own_bos = chat->format && chat->format->bos;
    if (template->special_ids[SPECIAL_BOS] < 0)
        template->special_ids[SPECIAL_BOS] =
            has_own_bos ? chat->dialect.bos_id : tokenizer_bos(chat->tokenizer);
    template->needs_bos = has_own_bos && !gguf_find(file, TOKEN_KEY_ADDED_IDS);
    return 0;
}

/* Jinja drops the line end with which a source ends. */
static struct slice without_last_line_end(struct slice source)
{
    source.n_bytes -= source.n_bytes > 0 && source.text[source.n_bytes - 1] == '\n';
    source.n_bytes -= source.n_bytes > 0 && source.text[source.n_bytes - 1] == '\r';
    return source;
}

/* Some models, such as Hermes, have a second template for chats with tools. The two are run as one. */
static int open_template(struct chat *chat, const struct gguf *file, struct slice jinja, struct error *err)
{
    const struct chat_input guess = { .format = chat->format, .dialect = &chat->dialect };
    struct gguf_string stored = { "", 0 };
    if (gguf_get_string(file, CHAT_KEY_TOOL_TEMPLATE, &stored, err) < 0)
        return -1;
    if (stored.n_bytes == 0)
        return chat_template_open(&chat->template, jinja, chat->tokenizer, &guess, err);
    const struct slice parts[] = {
        slice_of("{% if not tools and not messages | selectattr('tool_calls') | list %}\n"),
        without_last_line_end(jinja),
        slice_of("{%+ else %}\n"),
        without_last_line_end((struct slice){ stored.text, stored.n_bytes }),
        slice_of("{%+ endif %}"),
    };
    size_t n_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        n_bytes += parts[i].n_bytes;
    char *both = malloc(n_bytes), *end = both;
    if (!both)
        return error_set(err, ERR_MEMORY, "no memory for the chat template");
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        end = mempcpy(end, parts[i].text, parts[i].n_bytes);
    int status =
        chat_template_open(&chat->template, (struct slice){ both, n_bytes }, chat->tokenizer, &guess, err);
    free(both);
    return status;
}

static int use_template(struct chat *chat, const struct gguf *file, struct slice jinja, struct error *err)
{
    struct error cause;
    if (use_format(chat, jinja, NULL, &cause) < 0)
        chat->format = NULL;
    if (read_special_ids(chat, file, err) < 0)
        return -1;
    if (open_template(chat, file, jinja, &cause) < 0)
        return cause.code == ERR_MEMORY ? error_set(err, ERR_MEMORY, "%s", cause.text)
                                        : ask_for_format(cause.text, err);
    if (chat->template.reply_end_id >= 0)
        tokenizer_add_end(chat->tokenizer, chat->template.reply_end_id);
    return 0;
}

int chat_open(struct chat **out, const struct gguf *file, struct tokenizer *tokenizer, const char *name,
              struct error *err)
{
    struct gguf_string stored = { "", 0 };
    if (gguf_get_string(file, CHAT_KEY_TEMPLATE, &stored, err) < 0)
        return -1;
    struct slice jinja = { stored.text, stored.n_bytes };
    struct chat *chat = calloc(1, sizeof *chat + tokenizer_capacity_bytes(tokenizer));
    if (!chat)
        return error_set(err, ERR_MEMORY, "no memory for the chat format");
    chat->tokenizer = tokenizer;
    if ((name || jinja.n_bytes == 0 ? use_format(chat, jinja, name, err)
                                    : use_template(chat, file, jinja, err)) < 0) {
        chat_close(chat);
        return -1;
    }
    *out = chat;
    return 0;
}

void chat_close(struct chat *chat)
{
    if (chat)
        chat_template_close(&chat->template);
    free(chat);
}

uint64_t chat_bytes(const struct chat *chat)
{
    return sizeof *chat + tokenizer_capacity_bytes(chat->tokenizer) +
           (chat->template.jinja ? jinja_bytes(chat->template.jinja) : 0);
}

const char *chat_name(const struct chat *chat)
{
    return chat->template.writes_chats ? "template" : chat->format->name;
}

const struct call_syntax *chat_call_syntax(const struct chat *chat)
{
    const struct call_syntax *syntax =
        chat->template.writes_tools ? chat->template.calls : chat->format->calls;
    return syntax ? syntax : &call_syntax_plain;
}

/* Only now, so that a vocabulary without these markers can still chat. */
static void check_call_markers(struct transcript *out, const struct chat *chat)
{
    for (size_t i = 0; i < CALL_N_MARKERS; i++) {
        const char *marker = chat_call_syntax(chat)->markers[i];
        if (marker && !has_marker(chat->tokenizer, marker))
            transcript_refuse(out, "tools in the %s chat format need the token %s, which this model lacks",
                              chat_name(chat), marker);
    }
}

int chat_render(struct chat *chat, const struct message *messages, size_t n_messages,
                const struct toolset *tools, bool think, struct token_list *list, struct error *err)
{
    if (n_messages == 0)
        return error_set(err, ERR_INVALID, "a chat needs at least one message");
    for (size_t i = 0; i < n_messages; i++) {
        size_t offset = utf8_valid_bytes(messages[i].text, messages[i].n_bytes);
        if (offset < messages[i].n_bytes)
            return error_set(err, ERR_INVALID, "message %zu has invalid UTF-8 at byte offset %zu", i + 1,
                             offset);
    }
    struct transcript transcript = { .tokenizer = chat->tokenizer,
                                     .list = list,
                                     .err = err,
                                     .text = chat->text,
                                     .capacity = tokenizer_capacity_bytes(chat->tokenizer) };
    struct chat_input in = { chat->format, &chat->dialect, messages, n_messages, .think = think };
    if (tools && tools->choice != TOOL_CHOICE_NONE)
        in.tools = *tools;
    if (chat_uses_tools(&in))
        check_call_markers(&transcript, chat);
    if (chat_uses_tools(&in) ? chat->template.writes_tools : chat->template.writes_chats)
        chat_template_render(&chat->template, &transcript, &in);
    else
        chat_render_builtin(&transcript, &in);
    if (transcript.failed && err->code == ERR_UNSUPPORTED)
        err->code = ERR_INVALID; /* also where the template lacks something for this one chat */
    return transcript_finish(&transcript);
}

/* Even with thinking off a model may open a thought, which is still no part of its answer. */
struct chat_thinking chat_thinking(const struct chat *chat, bool think)
{
    const struct chat_format *format = chat->format;
    bool by_template = chat->template.writes_chats;
    if (by_template && !(format && format->thought_open))
        format = format_by_name("qwen3");
    if (!format->thought_open || !has_marker(chat->tokenizer, format->thought_open) ||
        !has_marker(chat->tokenizer, format->thought_close))
        return (struct chat_thinking){ .open_id = -1, .close_id = -1, .label = "" };
    return (struct chat_thinking){
        .open_id = tokenizer_find_marker(chat->tokenizer, format->thought_open),
        .close_id = tokenizer_find_marker(chat->tokenizer, format->thought_close),
        .label = format->thought_label ? format->thought_label : "",
        .starts_open = by_template ? chat->template.opens_thought[think] : chat->dialect.always_thinks,
    };
}
