/* From a request's tools, calls and results to the prompt: against Jinja's, and with text that spells
 * markers. */
#include <stdlib.h>

#include "base/util.h"
#include "daemon/request/parse.h"
#include "tests/support/chats.h"
#include "text/toolset.h"

#define MAX_MESSAGES 16
#define MAX_IDS 8192

/* JSON is written here with apostrophes. */
#define STOP "{'name': 'stop', 'description': 'Stop'}"
#define ASK "{'role': 'user', 'content': 'Go'}"
#define CALLS                                                                                                \
    "{'role': 'assistant', 'content': 'Ok', 'tool_calls': [{'id': 'a', 'name': 'stop', 'arguments': {'n': "  \
    "'x'}}, {'id': 'b', 'name': 'wait'}]}"
#define RESULT(id) "{'role': 'tool', 'tool_call_id': '" id "', 'content': 'r" id "'}"
#define LOOP "{'tools': [" STOP "], 'messages': [" ASK ", " CALLS ", " RESULT("b") ", " RESULT("a") "]}"

struct model {
    struct tokenizer *tokenizer;
    struct chat *chat;
};

static struct model open_model(const char *format, const char *jinja)
{
    struct tokenizer *tokenizer = chats_open_tokenizer(format);
    return (struct model){ tokenizer, chats_open(tokenizer, jinja, format) };
}

static void close_model(struct model model)
{
    chat_close(model.chat);
    tokenizer_close(model.tokenizer);
}

/* The prompt for a request, as the daemon reads it; or NULL, with the reason in *err. */
static json_t *render(struct model model, const char *request, struct error *err)
{
    static char data[1 << 20];
    struct json_pool pool = { .data = data, .n_bytes = sizeof data };
    const json_t *root = json_pool_parse(&pool, request, strlen(request), 0, NULL);
    const json_t *list = json_object_get(root, "messages"), *object;
    struct message messages[MAX_MESSAGES];
    size_t n_messages;
    assert_in_range(json_array_size(list), 1, MAX_MESSAGES);
    json_array_foreach (list, n_messages, object) {
        const char *roles = "suat", *role = json_string_value(json_object_get(object, "role"));
        struct slice text = recording_text(json_object_get(object, "content"));
        messages[n_messages] = message_of(strchr(roles, *role) - roles, text.text, text.n_bytes);
    }
    int32_t ids[MAX_IDS];
    struct token_list prompt = { .ids = ids, .capacity = MAX_IDS };
    struct toolset tools;
    if (parse_tools(json_object_get(root, "tools"), json_object_get(root, "tool_choice"), &pool,
                    &(struct warnings){ 0 }, &tools, err) ||
        parse_past_calls(list, 0, n_messages, messages, &pool, err) ||
        toolset_check(&tools, messages, n_messages, err) ||
        chat_render(model.chat, messages, n_messages, &tools, false, &prompt, err))
        return NULL;
    assert_true(prompt.n_ids <= MAX_IDS);
    json_t *array = json_array();
    for (size_t i = 0; i < prompt.n_ids; i++)
        json_array_append_new(array, json_integer(ids[i]));
    return array;
}

static json_t *must_render(struct model model, const char *request)
{
    struct error err;
    json_t *ids = render(model, request, &err);
    if (!ids)
        fail_msg("%s: %s", chat_name(model.chat), err.text);
    return ids;
}

static void assert_prompt(struct model model, const char *request, const char *expected)
{
    json_t *ids = must_render(model, request);
    recording_assert_ids(ids, vocabulary_encode(model.tokenizer, slice_of(expected), ENCODE_MARKERS),
                         expected);
    json_decref(ids);
}

static void assert_recorded_prompts(struct model model, const json_t *recording, const json_t *entry)
{
    const char *name;
    json_t *prompt, *prompts = json_object_get(entry, "prompts");
    assert_true(json_object_size(prompts) > 0);
    json_object_foreach (prompts, name, prompt)
        assert_prompt(model, json_string_value(json_object_get(json_object_get(recording, "requests"), name)),
                      json_string_value(prompt));
    close_model(model);
}

static void prompts_equal_jinjas(void **state)
{
    (void)state;
    json_t *recording = recording_load("tools.json"), *entry;
    size_t index;
    json_array_foreach (json_object_get(recording, "recordings"), index, entry)
        assert_recorded_prompts(open_model(json_string_value(json_object_get(entry, "format")),
                                           json_string_value(json_object_get(entry, "clues"))),
                                recording, entry);
    assert_int_equal(index, 14);
    json_decref(recording);
}

static void so_do_those_of_real_vocabularies(void **state)
{
    (void)state;
    json_t *recording = recording_load("tools.json"), *entry;
    size_t index, n_checked = 0;
    json_array_foreach (json_object_get(recording, "recordings"), index, entry) {
        const char *format = json_string_value(json_object_get(entry, "format"));
        const char *source = json_string_value(json_array_get(json_object_get(entry, "templates"), 0));
        if (strcmp(source, "trl/gemma4_v5") != 0 && strcmp(format, "llama3") != 0)
            continue;
        struct tokenizer *tokenizer = chats_open_real_tokenizer(format);
        assert_recorded_prompts((struct model){ tokenizer, chats_open(tokenizer, NULL, format) }, recording,
                                entry);
        n_checked++;
    }
    assert_int_equal(n_checked, 2);
    json_decref(recording);
}

/* Prompts that no real template vouches for. The results of LOOP come in the wrong order. */
static void other_prompts_are_as_documented(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "functiongemma", LOOP,
          "<bos><start_of_turn>developer\nYou are a model that can do function calling with the following "
          "functions"
          "<start_function_declaration>declaration:stop{description:<escape>Stop<escape>}<end_function_"
          "declaration>"
          "<end_of_turn>\n<start_of_turn>user\nGo<end_of_turn>\n<start_of_turn>model\nOk"
          "<start_function_call>call:stop{n:<escape>x<escape>}<end_function_call>"
          "<start_function_call>call:wait{}<end_function_call>"
          "<start_function_response>response:stop{value:<escape>ra<escape>}<end_function_response>"
          "<start_function_response>response:wait{value:<escape>rb<escape>}<end_function_response>" },
        { "phi4", LOOP,
          "<|system|><|tool|>[" STOP "]<|/tool|><|end|><|user|>Go<|end|><|assistant|>Ok<|tool_call|>"
          "[{'name': 'stop', 'arguments': {'n': 'x'}}, {'name': 'wait', 'arguments': "
          "{}}]<|/tool_call|><|end|>"
          "<|tool|>ra<|end|><|tool|>rb<|end|><|assistant|>" },
        { "gemma4",
          "{'messages': [" ASK "], 'tools': [{'name': 'f', 'parameters': {'properties': {'b': {'enum': "
          "['x']}, 'A': {'type': ['null', 'integer']}}}}]}",
          "<bos><|turn>system\n<|tool>declaration:f{description:<|'|><|'|>,parameters:{properties:{"
          "A:{nullable:true,type:<|'|>INTEGER<|'|>},b:{enum:[<|'|>x<|'|>],type:<|'|>STRING<|'|>}},"
          "type:<|'|>OBJECT<|'|>}}<tool|><turn|>\n<|turn>user\nGo<turn|>\n<|turn>model\n" },
        { "gemma3", LOOP,
          "<bos><start_of_turn>user\nYou can call these functions:\nstop(): Stop\nIf none fits, answer in "
          "words.\n\n"
          "Hello<end_of_turn>\n<start_of_turn>model\nHello! How can I help?<end_of_turn>\n"
          "<start_of_turn>user\nStop<end_of_turn>\n<start_of_turn>model\n{'name': 'stop', 'arguments': "
          "{}}<end_of_turn>\n"
          "<start_of_turn>user\nGo<end_of_turn>\n<start_of_turn>model\nOk\n{'name': 'stop', 'arguments': "
          "{'n': 'x'}}\n"
          "{'name': 'wait', 'arguments': {}}<end_of_turn>\n<start_of_turn>user\nResult of stop: ra\n\n"
          "Result of wait: rb\nTell me this in words.<end_of_turn>\n<start_of_turn>model\n" },
        { "smollm2",
          "{'messages': [{'role': 'system', 'content': 'S'}, " ASK
          "], 'tools': [{'name': 'f', 'description': 'Do it. Now', "
          "'parameters': {'properties': {'a': {'$ref': '#/$defs/e'}, 'b': {'type': 'array'}, 'c': {'type': "
          "'string', "
          "'description': 'why'}}, 'required': ['c', 'a'], '$defs': {'e': {'enum': ['x', 2]}}}}]}",
          "<|im_start|>system\nS\n\nYou can call these functions:\n"
          "f(a: 'x'|2, b?: {'type': 'array'}, c: string (why)): Do it. Now\nIf none fits, answer in "
          "words.<|im_end|>\n"
          "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nHello! How can I help?<|im_end|>\n"
          "<|im_start|>user\nDo it, a x, c ...<|im_end|>\n"
          "<|im_start|>assistant\n{'name': 'f', 'arguments': {'a': 'x', 'c': '...'}}<|im_end|>\n"
          "<|im_start|>user\nGo<|im_end|>\n<|im_start|>assistant\n" },
        { "qwen3-instruct", "{'messages': [" ASK "], 'tools': [" STOP "], 'tool_choice': 'none'}",
          "<|im_start|>user\nGo<|im_end|>\n<|im_start|>assistant\n" },

    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model model = open_model(cases[i][0], NULL);
        assert_prompt(model, chats_quoted(cases[i][1]), chats_quoted(cases[i][2]));
        close_model(model);
    }
}

/* The markers of a prompt that has `text` in every place that a user or a tool can fill. */
static json_t *markers_around(struct model model, const char *text)
{
    json_t *schema = json_pack("{s{s{ss s[s]} s{ss s{ss}}} s[s]}", "properties", text, "description", text,
                               "enum", text, "list", "type", "array", "items", text, text, "required", text);
    json_t *request = json_pack(
        "{s[{ss ss so}] s[{ss ss} {ss ss} {ss ss s[{ss s{ss s[{ss}]}}]} {ss ss}]}", "tools", "name", "f",
        "description", text, "parameters", schema, "messages", "role", "system", "content", text, "role",
        "user", "content", text, "role", "assistant", "content", support_format("a%s", text), "tool_calls",
        "name", "f", "arguments", text, text, "list", text, text, "role", "tool", "content", text);
    char dumped[4096] = "";
    assert_in_range(json_dumpb(request, dumped, sizeof dumped, 0), 1, sizeof dumped - 1);
    json_decref(request);
    json_t *ids = must_render(model, dumped);
    chats_keep_markers(ids, model.chat, model.tokenizer);
    return ids;
}

static void no_tool_call_or_result_becomes_a_marker(void **state)
{
    (void)state;
    for (const struct chat_model *row = chat_models; row < chat_models + CHATS_N_MODELS; row++) {
        struct model model = open_model(row->format, NULL);
        json_t *plain = markers_around(model, "x");
        assert_true(json_array_size(plain) >= 7);
        for (size_t i = 0; i < COUNT_OF(row->markers) && row->markers[i]; i++) {
            json_t *hostile = markers_around(model, support_format("b%sc", row->markers[i]));
            if (!json_equal(plain, hostile))
                fail_msg("%s, text %s", row->format, row->markers[i]);
            json_decref(hostile);
        }
        json_decref(plain);
        close_model(model);
    }
}

static void assert_refused(struct model model, const char *members, const char *messages, const char *cause)
{
    struct error err;
    assert_null(
        render(model, chats_quoted(support_format("{%s, 'messages': [%s]}", members, messages)), &err));
    support_assert_contains(err.text, cause);
}

static void faults_are_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "'tools': {}", ASK, "tools must be a list" },
        { "'tools': [5]", ASK, "tools[0]: must be an object that gives a function's name" },
        { "'tools': [{'type': 'web_search'}]", ASK, "tools[0]: type must be function" },
        { "'tools': [{'name': 'set speed'}]", ASK, "tools[0]: a tool's name must be 1 to 64" },
        { "'tools': [{'name': ''}]", ASK, "a tool's name must be" },
        { "'tools': [" STOP ", " STOP "]", ASK, "tools[1]: stop is declared twice" },
        { "'tools': [{'name': 'f', 'description': 1}]", ASK, "description must be a string" },
        { "'tools': [{'name': 'f', 'parameters': []}]", ASK, "parameters must be an object" },
        { "'tools': [{'name': 'f', 'parameters': {'type': 'string'}}]", ASK, "must have the type object" },
        { "'tool_choice': 'some'", ASK, "tool_choice must be auto, none, required or" },
        { "'tool_choice': 'required'", ASK, "there are no tools" },
        { "'tools': [" STOP "], 'tool_choice': {'function': {'name': 'go'}}", ASK,
          "names go, which is not among" },
        { "'tools': []", ASK ", " CALLS ", " RESULT("a"),
          "messages[1]: no tool message follows with the result of tool_calls[1]" },
        { "'tools': []", ASK ", " CALLS ", " RESULT("a") ", " RESULT("a"),
          "messages[3]: tool_call_id names no call" },
        { "'tools': []", ASK ", " RESULT("a"), "messages[1]: tool_call_id belongs" },
        { "'tools': []",
          "{'role': 'assistant', 'content': '', 'tool_calls': [{'name': 'f', 'arguments': '{'}]}",
          "messages[0]: tool_calls[0]: arguments must be a JSON object" },
        { "'tools': []",
          "{'role': 'user', 'content': '', 'tool_calls': [{'name': 'f'}]}, {'role': 'tool', 'content': ''}",
          "only the assistant calls tools" },
        { "'tools': [" STOP "]", "{'role': 'system', 'content': 'x'}", "declares tools in a user message" },
    };
    struct model model = open_model("llama3", NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(model, cases[i][0], cases[i][1], cases[i][2]);

    const char *many = STOP, *wide = "'k': 0", *deep = "{}";
    for (int i = 0; i < TOOL_MAX_MEMBERS; i++) {
        many = i < TOOLS_MAX ? support_format("%s, {'name': 'f%d'}", many, i) : many;
        deep = i < TOOL_MAX_DEPTH ? support_format("{'a': %s}", deep) : deep;
        wide = support_format("%s, 'k%d': 0", wide, i);
    }
    assert_refused(model, support_format("'tools': [%s]", many), ASK, "33 tools; the limit is 32");
    assert_refused(model, support_format("'tools': [{'name': 'f', 'parameters': %s}]", deep), ASK,
                   "more than 32 deep");
    assert_refused(model, support_format("'tools': [{'name': 'f', 'parameters': {%s}}]", wide), ASK,
                   "257 members");
    char *values = vocabulary_repeat("0", ",0", 2 * TOOLS_MAX_VALUES);
    assert_refused(model, support_format("'tools': [{'name': 'f', 'parameters': {'enum': [%s]}}]", values),
                   ASK, "JSON values; the limit is 3072");
    free(values);
    close_model(model);

    struct tokenizer *tokenizer = chats_open_tokenizer("gemma3");
    model = (struct model){ tokenizer, chats_open(tokenizer, NULL, "functiongemma") };
    assert_refused(model, "'tools': [" STOP "]", ASK, "need the token <start_function_call>");
    close_model(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_equal_jinjas),
        cmocka_unit_test(so_do_those_of_real_vocabularies),
        cmocka_unit_test(other_prompts_are_as_documented),
        cmocka_unit_test(no_tool_call_or_result_becomes_a_marker),
        cmocka_unit_test(faults_are_named),
    };
    json_pool_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
