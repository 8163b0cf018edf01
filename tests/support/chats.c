/* A vocabulary for each chat format. */
#include "tests/support/chats.h"

#include "base/util.h"

#define CHATML "<|im_start|>", "<|im_end|>"
#define QWEN3                                                                                                \
    CHATML, "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"
#define LFM                                                                                                  \
    "<|startoftext|>", CHATML, "<|tool_list_start|>", "<|tool_list_end|>", "<|tool_call_start|>",            \
        "<|tool_call_end|>", "<|tool_response_start|>", "<|tool_response_end|>"
#define PHI "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"
#define GEMMA3 "<bos>", "<start_of_turn>", "<end_of_turn>"

const struct chat_model chat_models[CHATS_N_MODELS] = {
    { "chatml", "smollm", { CHATML }, NULL },
    { "smollm2", "smollm", { CHATML }, "chatml" },
    { "qwen2", "qwen2", { CHATML, "<tool_call>", "</tool_call>" }, NULL },
    { "qwen3", "qwen2", { QWEN3 }, NULL },
    { "qwen3-instruct", "qwen2", { QWEN3 }, "qwen3" },
    { "qwen3-thinking", "qwen2", { QWEN3 }, "qwen3" },
    { "llama3",
      "llama-bpe",
      { "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>" },
      NULL },
    { "phi3", "phi3", { PHI }, NULL },
    { "phi4", "gpt-4o", { PHI, "<|tool|>", "<|/tool|>", "<|tool_call|>", "<|/tool_call|>" }, NULL },
    { "gemma3", "gemma3", { GEMMA3 }, NULL },
    { "functiongemma",
      "gemma3",
      { GEMMA3, "<start_function_declaration>", "<end_function_declaration>", "<start_function_call>",
        "<end_function_call>", "<start_function_response>", "<end_function_response>", "<escape>" },
      NULL },
    { "gemma4",
      "gemma4",
      { "<bos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|\"|>", "<|tool>",
        "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>" },
      NULL },
    { "granite",
      "llama-bpe",
      { "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>", "<tool_call>", "</tool_call>",
        "<tool_response>", "</tool_response>", "<tools>", "</tools>" },
      NULL },
    { "lfm2", "lfm2", { LFM }, NULL },
    { "lfm2.5", "lfm2", { LFM, "<think>", "</think>" }, "lfm2" },
};

const struct chat_model *chats_model(const char *format)
{
    const struct chat_model *model = chat_models;
    while (strcmp(model->format, format) != 0)
        assert_true(++model < chat_models + CHATS_N_MODELS);
    return model;
}

/* The markers are user-defined, the type that a careless tokenizer would match in any text. */
struct tokenizer *chats_open_tokenizer(const char *format)
{
    const struct chat_model *model = chats_model(format);
    json_t *vocabulary = vocabulary_recorded(model->base), *token;
    size_t id;
    json_array_foreach (json_object_get(vocabulary, "tokens"), id, token)
        if (slice_find(recording_text(token), "<|im_") == 0)
            json_string_set(token, support_format("<|reserved_%zu|>", id));
    for (size_t i = 0; i < COUNT_OF(model->markers) && model->markers[i]; i++)
        vocabulary_add(vocabulary, model->markers[i], TOKEN_TYPE_USER_DEFINED);
    if (strcmp(format, "phi3") == 0)
        json_object_set_new(vocabulary, "add_bos_token", json_false());
    return vocabulary_open(vocabulary_write(vocabulary));
}

struct chat *chats_open(struct tokenizer *tokenizer, const char *jinja, const char *name)
{
    struct chat *chat = NULL;
    struct error err;
    if (vocabulary_open_chat(&chat, tokenizer, jinja, name, &err) < 0)
        fail_msg("%s", err.text);
    return chat;
}

/* llama.cpp has Qwen2's vocabulary, and Qwen3's differs in the markers that took the place of some padding.
 */
static struct tokenizer *open_real_qwen3(void)
{
    static const char *const markers[] = { "<tool_response>", "</tool_response>", "<think>", "</think>" };
    json_t *vocabulary = vocabulary_read(vocabulary_real_path("qwen2"));
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        json_array_set_new(json_object_get(vocabulary, "tokens"), 151665 + i, json_string(markers[i]));
    return vocabulary_open(vocabulary_write(vocabulary));
}

struct tokenizer *chats_open_real_tokenizer(const char *format)
{
    static const char *const files[][2] = {
        { "qwen2", "qwen2" }, { "llama3", "llama-bpe" }, { "phi3", "phi-3" }, { "gemma4", "gemma-4" }
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (strcmp(format, files[i][0]) == 0)
            return vocabulary_open(vocabulary_real_path(files[i][1]));
    return strcmp(format, "qwen3") == 0 ? open_real_qwen3() : chats_open_tokenizer(format);
}

const char *chats_real_template(const char *name)
{
    return support_read_file(
        support_format("%s/models/templates/%s.jinja", support_download("llama.cpp"), name), NULL);
}

void chats_keep_markers(json_t *ids, const struct chat *chat, const struct tokenizer *tokenizer)
{
    const struct chat_model *model = chats_model(chat_name(chat));
    for (size_t i = json_array_size(ids); i-- > 0;) {
        bool is_marker = false;
        for (size_t k = 0; k < COUNT_OF(model->markers) && model->markers[k]; k++)
            is_marker |= json_integer_value(json_array_get(ids, i)) ==
                         tokenizer_find_marker(tokenizer, model->markers[k]);
        if (!is_marker)
            json_array_remove(ids, i);
    }
}

char *chats_quoted(const char *text)
{
    char *quoted = support_format("%s", text);
    for (char *at = quoted; *at; at++)
        *at = *at == '\'' ? '"' : *at == '`' ? '\'' : *at;
    return quoted;
}
