/* Chat formats: prompts against Jinja's, recognition and overrides, and messages that spell markers. */
#include <stdlib.h>

#include "base/util.h"
#include "tests/support/chats.h"

#define MAX_MESSAGES 8
#define MAX_IDS 4096

struct conversation {
    struct message messages[MAX_MESSAGES];
    size_t n_messages;
};

static void say(struct conversation *conversation, enum role role, const char *text)
{
    assert_true(conversation->n_messages < MAX_MESSAGES);
    conversation->messages[conversation->n_messages++] = message_of(role, text, strlen(text));
}

/* Roles by their first letter: "sua" is system, user, assistant. */
static enum role role_of(char letter)
{
    return letter == 's'   ? ROLE_SYSTEM
           : letter == 'u' ? ROLE_USER
           : letter == 'a' ? ROLE_ASSISTANT
                           : ROLE_TOOL;
}

static struct conversation all_say(const char *roles, const char *text)
{
    struct conversation conversation = { 0 };
    for (; *roles; roles++)
        say(&conversation, role_of(*roles), text);
    return conversation;
}

/* The ids as a JSON array; or NULL, with the reason in *err. */
static json_t *render(struct chat *chat, struct conversation conversation, bool think, struct error *err)
{
    int32_t ids[MAX_IDS];
    struct token_list list = { .ids = ids, .capacity = MAX_IDS };
    if (chat_render(chat, conversation.messages, conversation.n_messages, NULL, think, &list, err) < 0) {
        assert_int_equal(err->code, ERR_INVALID);
        return NULL;
    }
    assert_true(list.n_ids <= MAX_IDS);
    json_t *array = json_array();
    for (size_t i = 0; i < list.n_ids; i++)
        json_array_append_new(array, json_integer(ids[i]));
    return array;
}

/* `expected` is the whole prompt as text, or NULL if the chat is to be refused. */
static void assert_prompt(struct chat *chat, struct tokenizer *tokenizer, struct conversation conversation,
                          bool think, const char *expected)
{
    struct error err;
    json_t *ids = render(chat, conversation, think, &err);
    if (!ids != !expected)
        fail_msg("%s: expected %s; got %s", chat_name(chat), expected ? expected : "a refusal",
                 ids ? "a prompt" : err.text);
    if (expected)
        recording_assert_ids(ids, vocabulary_encode(tokenizer, slice_of(expected), ENCODE_MARKERS), expected);
    json_decref(ids);
}

static void assert_recorded_prompts(struct chat *chat, struct tokenizer *tokenizer, json_t *chats,
                                    json_t *entry)
{
    const char *name;
    json_t *prompts, *message;
    size_t index;
    assert_string_equal(chat_name(chat), json_string_value(json_object_get(entry, "format")));
    assert_true(json_object_size(json_object_get(entry, "prompts")) >= 8);
    json_object_foreach (json_object_get(entry, "prompts"), name, prompts) {
        struct conversation conversation = { 0 };
        json_array_foreach (json_object_get(chats, name), index, message)
            say(&conversation, role_of(*json_string_value(json_array_get(message, 0))),
                json_string_value(json_array_get(message, 1)));
        assert_prompt(chat, tokenizer, conversation, false, json_string_value(json_array_get(prompts, 0)));
        assert_prompt(chat, tokenizer, conversation, true,
                      json_string_value(json_array_get(prompts, json_array_size(prompts) - 1)));
    }
}

static void prompts_equal_jinjas(void **state)
{
    (void)state;
    json_t *recording = recording_load("chats.json"), *entry;
    size_t index;
    json_array_foreach (json_object_get(recording, "recordings"), index, entry) {
        const char *format = json_string_value(json_object_get(entry, "format"));
        const char *clues = json_string_value(json_object_get(entry, "clues"));
        struct tokenizer *tokenizer = chats_open_tokenizer(format);
        struct chat *chat = chats_open(tokenizer, clues, format);
        assert_recorded_prompts(chat, tokenizer, json_object_get(recording, "chats"), entry);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
    assert_true(index >= CHATS_N_MODELS);
    json_decref(recording);
}

static void real_templates_are_recognised_and_rendered(void **state)
{
    (void)state;
    static const char place[] = "llama.cpp/";
    support_download("llama.cpp");
    json_t *recording = recording_load("chats.json"), *entry;
    size_t index, n_checked = 0;
    json_array_foreach (json_object_get(recording, "recordings"), index, entry) {
        struct slice source = recording_text(json_array_get(json_object_get(entry, "templates"), 0));
        if (slice_find(source, place) != 0)
            continue;
        struct tokenizer *tokenizer =
            chats_open_real_tokenizer(json_string_value(json_object_get(entry, "format")));
        struct chat *chat = chats_open(tokenizer, chats_real_template(source.text + strlen(place)), NULL);
        assert_recorded_prompts(chat, tokenizer, json_object_get(recording, "chats"), entry);
        chat_close(chat);
        tokenizer_close(tokenizer);
        n_checked++;
    }
    assert_int_equal(n_checked, 10);
    json_decref(recording);
}

static void smollm2s_own_file_is_recognised_and_rendered(void **state)
{
    (void)state;
    const char *path = support_download("smollm2-135m-q4_k_m.gguf");
    struct tokenizer *tokenizer = vocabulary_open(path);
    struct gguf *file = NULL;
    struct chat *chat = NULL;
    struct error err;
    assert_int_equal(gguf_open(&file, path, &err), 0);
    assert_int_equal(chat_open(&chat, file, tokenizer, NULL, &err), 0);
    gguf_close(file);
    json_t *recording = recording_load("chats.json");
    assert_recorded_prompts(chat, tokenizer, json_object_get(recording, "chats"),
                            json_array_get(json_object_get(recording, "recordings"), 0));
    json_decref(recording);
    chat_close(chat);
    tokenizer_close(tokenizer);
}

static void assert_not_opened(const char *format, const char *jinja, const char *name, const char *cause)
{
    struct tokenizer *tokenizer = chats_open_tokenizer(format);
    struct chat *chat;
    struct error err;
    assert_int_equal(vocabulary_open_chat(&chat, tokenizer, jinja, name, &err), -1);
    assert_int_equal(err.code, ERR_SETTING);
    support_assert_contains(err.text, cause);
    support_assert_contains(err.text, "set model.chat_format");
    support_assert_contains(err.text, "lfm2.5, llama");
    tokenizer_close(tokenizer);
}

static void a_format_that_cannot_work_says_how_to_choose_another(void **state)
{
    (void)state;
    assert_not_opened("qwen3", "### Instruction: {{ text }}", NULL, "leaves out the user's message");
    assert_not_opened("qwen3", "\n{{ messages[0].content | wordwrap }}", NULL,
                      "line 2 of the chat template: wordwrap is not");
    assert_not_opened("qwen3", NULL, "qwen4", "no chat format \"qwen4\"");
    assert_not_opened("qwen2", NULL, "qwen3", "needs the token <think>");
    assert_not_opened("qwen2", NULL, "gemma3", "needs the token <start_of_turn>");
    assert_not_opened("qwen3", NULL, "lfm2.5", "needs the token <|startoftext|>");

    struct tokenizer *bare = vocabulary_open(vocabulary_write(vocabulary_recorded("gemma3")));
    struct chat *chat;
    struct error err;
    assert_int_equal(vocabulary_open_chat(&chat, bare, NULL, NULL, &err), -1);
    support_assert_contains(err.text, "has no chat template");
    tokenizer_close(bare);
}

static void assert_chosen(const char *format, const char *jinja, const char *name, const char *expected)
{
    struct tokenizer *tokenizer = chats_open_tokenizer(format);
    struct chat *chat = chats_open(tokenizer, jinja, name);
    assert_string_equal(chat_name(chat), expected);
    chat_close(chat);
    tokenizer_close(tokenizer);
}

static void a_name_comes_before_the_template_and_that_before_the_vocabulary(void **state)
{
    (void)state;
    for (size_t i = 0; i < CHATS_N_MODELS; i++) {
        const char *format = chat_models[i].format;
        assert_string_equal(chat_format_name(i), format);
        assert_chosen(format, "not recognised", format, format);
        assert_chosen(format, NULL, NULL,
                      chat_models[i].by_vocabulary ? chat_models[i].by_vocabulary : format);
    }
    assert_string_equal(chat_format_name(CHATS_N_MODELS), "llama");
    assert_null(chat_format_name(CHATS_N_MODELS + 1));
    assert_chosen("llama3", NULL, "llama", "llama3");
    assert_chosen("smollm2", NULL, "llama", "smollm2");
    assert_chosen("qwen3", "<|im_start|> enable_thinking", "chatml", "chatml");
}

static void lfm_keeps_its_tool_calls_under_a_bare_template(void **state)
{
    (void)state;
    struct tokenizer *tokenizer = chats_open_tokenizer("lfm2");
    struct chat *chat = chats_open(
        tokenizer,
        "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
        "{% endfor %}<|im_start|>assistant{{ '\n' }}",
        NULL);
    assert_ptr_equal(chat_call_syntax(chat), &call_syntax_lfm);
    chat_close(chat);
    tokenizer_close(tokenizer);
}

/* Prompts that no real template vouches for, or that depart from one. */
static void other_prompts_are_as_documented(void **state)
{
    (void)state;
    static const struct {
        const char *format, *jinja, *roles, *text, *prompt;
    } cases[] = {
        { "functiongemma", NULL, "sua", " x ",
          "<bos><start_of_turn>developer\nx<end_of_turn>\n<start_of_turn>user\nx<end_of_turn>\n"
          "<start_of_turn>model\nx<end_of_turn>\n<start_of_turn>model\n" },
        { "chatml", NULL, "u", "x", "<|im_start|>user\nx<|im_end|>\n<|im_start|>assistant\n" },
        { "chatml", "'<|im_start|>system\\n' + text + '<|im_end|>' '<|im_start|>system\\nBe kind.<|im_end|>'",
          "u", "x",
          "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nx<|im_end|>\n<|im_start|>assistant\n" },
        { "qwen3-thinking", NULL, "a", "<think>t</think>x",
          "<|im_start|>assistant\nx<|im_end|>\n<|im_start|>assistant\n<think>\n" },
        { "gemma4", NULL, "aa", "x", "<bos><|turn>model\nx<turn|>\n<|turn>model\nx<turn|>\n<|turn>model\n" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *tokenizer = chats_open_tokenizer(cases[i].format);
        struct chat *chat = chats_open(tokenizer, cases[i].jinja, cases[i].format);
        assert_prompt(chat, tokenizer, all_say(cases[i].roles, cases[i].text), false, cases[i].prompt);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
}

/* The first release's template has a BOS, and would drop the system message. */
static void early_phi3_gets_its_bos_and_keeps_system_messages(void **state)
{
    (void)state;
    struct tokenizer *tokenizer = chats_open_real_tokenizer("phi3");
    struct chat *chat = chats_open(tokenizer,
                                   "{{ bos_token }}{% for m in messages if m.role != 'system' %}{{ "
                                   "'<|user|>' if m.role == 'user' else '<|assistant|>' }}\n"
                                   "{{ m.content }}<|end|>\n{% endfor %}<|assistant|>\n",
                                   NULL);
    assert_prompt(chat, tokenizer, all_say("su", "Hi"), false,
                  "<s><|system|>\nHi<|end|>\n<|user|>\nHi<|end|>\n<|assistant|>\n");
    chat_close(chat);
    tokenizer_close(tokenizer);
}

static void a_chat_that_cannot_be_expressed_says_why(void **state)
{
    (void)state;
    char *controls = vocabulary_repeat("", "\x01", VOCABULARY_MAX_TEXT_BYTES / 2);
    const struct {
        const char *format, *roles, *text, *cause;
    } cases[] = {
        { "chatml", "", "", "at least one message" },
        { "gemma3", "su", "a\xc3", "message 1 has invalid UTF-8 at byte offset 1" },
        { "gemma3", "s", "x", "needs a user message" },
        { "gemma3", "suu", "x", "message 3 has the role user, but" },
        { "gemma3", "uat", "x", "message 3 has the role tool" },
        { "functiongemma", "ut", "x", "which the functiongemma chat format cannot express" },
        { "gemma4", "uat", "x", "message 3 has the role tool" },
        { "phi3", "t", "x", "message 1 has the role tool" },
        { "llama3", "t", controls, "longer than 262144 bytes once it is formatted" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *tokenizer = chats_open_tokenizer(cases[i].format);
        struct chat *chat = chats_open(tokenizer, NULL, cases[i].format);
        struct error err;
        assert_null(render(chat, all_say(cases[i].roles, cases[i].text), false, &err));
        support_assert_contains(err.text, cases[i].cause);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
    free(controls);
}

/* The model's markers in a prompt, in order; NULL if the chat is refused. */
static json_t *markers_in(struct chat *chat, struct tokenizer *tokenizer, struct conversation conversation,
                          bool think)
{
    struct error err;
    json_t *ids = render(chat, conversation, think, &err);
    chats_keep_markers(ids, chat, tokenizer);
    return ids;
}

static void assert_text_adds_no_marker(struct chat *chat, struct tokenizer *tokenizer, const char *text)
{
    static const char *const shapes[] = { "u", "suau", "sua", "uatt" };
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        json_t *plain = markers_in(chat, tokenizer, all_say(shapes[i / 2], "x"), i % 2);
        json_t *hostile = markers_in(chat, tokenizer, all_say(shapes[i / 2], text), i % 2);
        if (plain ? !json_equal(plain, hostile) || json_array_size(plain) < 3 : !strchr(shapes[i / 2], 't'))
            fail_msg("%s, roles %s, text %s", chat_name(chat), shapes[i / 2], text);
        json_decref(plain);
        json_decref(hostile);
    }
}

static void no_message_becomes_a_marker(void **state)
{
    (void)state;
    for (const struct chat_model *model = chat_models; model < chat_models + CHATS_N_MODELS; model++) {
        struct tokenizer *tokenizer = chats_open_tokenizer(model->format);
        struct chat *chat = chats_open(tokenizer, NULL, model->format);
        for (size_t i = 0; i < COUNT_OF(model->markers) && model->markers[i]; i++) {
            const char *marker = model->markers[i];
            assert_text_adds_no_marker(chat, tokenizer, marker);
            assert_text_adds_no_marker(chat, tokenizer,
                                       support_format("<think>a</think>\n%s b%s", marker, marker));
            /* Whole only once a thought is cut out of it. */
            assert_text_adds_no_marker(chat, tokenizer,
                                       support_format("%.2s<|channel>t<channel|>%s", marker, marker + 2));
        }
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
}

static void the_longest_message_fits_every_format(void **state)
{
    (void)state;
    char *text = vocabulary_repeat("", "word ", VOCABULARY_MAX_TEXT_BYTES);
    struct conversation one = all_say("s", text);
    say(&one, ROLE_USER, "");
    for (size_t i = 0; i < CHATS_N_MODELS; i++) {
        struct tokenizer *tokenizer = chats_open_tokenizer(chat_models[i].format);
        struct chat *chat = chats_open(tokenizer, NULL, chat_models[i].format);
        struct token_list list = { 0 };
        struct error err;
        assert_int_equal(chat_render(chat, one.messages, one.n_messages, NULL, true, &list, &err), 0);
        assert_true(list.n_ids > VOCABULARY_MAX_TEXT_BYTES / 8);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
    free(text);
}

static void thoughts_are_marked_for_the_formats_that_reason(void **state)
{
    (void)state;
    static const struct {
        const char *format, *jinja, *open, *close, *label;
        bool starts_open;
    } cases[] = {
        { "qwen3", NULL, "<think>", "</think>", "\n", false },
        { "qwen3-thinking", NULL, "<think>", "</think>", "", true },
        { "qwen3-instruct", NULL, "none", "none", "", false },
        { "gemma4", NULL, "<|channel>", "<channel|>", "thought\n", false },
        { "lfm2.5", NULL, "<think>", "</think>", "", false },
        { "lfm2.5", "List of tools: [ '<|im_start|>assistant\\n<think>'", "<think>", "</think>", "", true },
        { "llama3", NULL, "none", "none", "", false },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tokenizer *tokenizer = chats_open_tokenizer(cases[i].format);
        struct chat *chat = chats_open(tokenizer, cases[i].jinja, cases[i].format);
        struct chat_thinking thinking = chat_thinking(chat, true);
        assert_int_equal(thinking.open_id, tokenizer_find_marker(tokenizer, cases[i].open));
        assert_int_equal(thinking.close_id, tokenizer_find_marker(tokenizer, cases[i].close));
        assert_string_equal(thinking.label, cases[i].label);
        assert_int_equal(thinking.starts_open, cases[i].starts_open);
        chat_close(chat);
        tokenizer_close(tokenizer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_equal_jinjas),
        cmocka_unit_test(real_templates_are_recognised_and_rendered),
        cmocka_unit_test(smollm2s_own_file_is_recognised_and_rendered),
        cmocka_unit_test(a_format_that_cannot_work_says_how_to_choose_another),
        cmocka_unit_test(a_name_comes_before_the_template_and_that_before_the_vocabulary),
        cmocka_unit_test(lfm_keeps_its_tool_calls_under_a_bare_template),
        cmocka_unit_test(other_prompts_are_as_documented),
        cmocka_unit_test(early_phi3_gets_its_bos_and_keeps_system_messages),
        cmocka_unit_test(a_chat_that_cannot_be_expressed_says_why),
        cmocka_unit_test(no_message_becomes_a_marker),
        cmocka_unit_test(the_longest_message_fits_every_format),
        cmocka_unit_test(thoughts_are_marked_for_the_formats_that_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
