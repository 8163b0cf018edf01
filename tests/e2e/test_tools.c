/* Tool calls through a real broker. */
#include <string.h>

#include "base/util.h"
#include "tests/support/chats.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

/* See chats_quoted for the apostrophes. */
#define SET_SPEED                                                                                            \
    "{'type': 'function', 'function': {'name': 'set_speed', 'description': 'Set the speed of the pump', "    \
    "'parameters': {'type': 'object', 'properties': {'rpm': {'type': 'integer', 'minimum': 0, 'maximum': "   \
    "3000}}, 'required': ['rpm']}}}"
#define STOP "{'name': 'stop', 'description': 'Stop the pump'}"
#define TOOLS "'tools': [" SET_SPEED ", " STOP "], "
#define ASK "'Set the speed of the pump to 900 rpm'"

/* The final, after checking that the stream holds its text and nothing else. */
static struct test_message ask(struct rig *rig, const char *members)
{
    rig_send(rig, "q", chats_quoted(members));
    const char *streamed = "";
    struct test_message message = client_receive(&rig->client);
    for (; strcmp(message_string(&message, "type"), "token") == 0; message = client_receive(&rig->client))
        streamed = support_format("%s%s", streamed,
                                  message_find(&message, "text") ? message_string(&message, "text") : "");
    assert_string_equal(message_find(&message, "text") ? message_string(&message, "text") : "", streamed);
    return message;
}

static void assert_error(const struct test_message *final, const char *code, const char *part)
{
    support_assert_contains(final->payload, code);
    assert_string_equal(message_string(final, "error.code"), code);
    support_assert_contains(message_string(final, "error.message"), part);
    assert_null(message_find(final, "tool_calls"));
}

static void assert_calls(const struct test_message *final, const char *expected)
{
    json_t *calls = json_loads(chats_quoted(expected), 0, NULL);
    if (!json_equal(message_find(final, "tool_calls"), calls))
        fail_msg("%s", final->payload);
    json_decref(calls);
    assert_string_equal(message_string(final, "finish_reason"), "tool_calls");
    assert_string_equal(message_string(final, "text"), "");
}

static void a_real_model_calls_and_reads_the_result(void **state)
{
    struct rig *rig = rig_start(state, support_download("smollm2-135m-q4_k_m.gguf"), "model.context: 512\n");
    struct test_message final = ask(rig, TOOLS "'prompt': " ASK);
    assert_calls(&final, "[{'id': 'call_0', 'name': 'set_speed', 'arguments': {'rpm': 900}}]");
    assert_true(message_number(&final, "certainty") > 0.1 && message_number(&final, "certainty") < 1);

    final = ask(rig,
                TOOLS "'prompt': " ASK ", 'tool_choice': {'type': 'function', 'function': {'name': 'stop'}}");
    assert_calls(&final, "[{'id': 'call_0', 'name': 'stop', 'arguments': {}}]");

    final = ask(rig, TOOLS "'prompt': " ASK ", 'max_tokens': 14");
    assert_error(&final, "incomplete", "max_tokens");
    support_assert_contains(message_string(&final, "text"), "{\"name\": \"set_speed\"");

    final = ask(rig, TOOLS "'prompt': 'Set the speed of the pump to 4500 rpm'");
    assert_error(&final, "out_of_range", "/arguments/rpm: the model wrote 4500");

    final = ask(rig,
                TOOLS "'tool_choice': 'none', 'max_tokens': 40, 'messages': [{'role': 'user', 'content': "
                      "'How fast is the pump?'}, "
                      "{'role': 'assistant', 'content': null, 'tool_calls': [{'id': 'c', 'type': 'function', "
                      "'function': {'name': 'read_speed', 'arguments': '{}'}}]}, "
                      "{'role': 'tool', 'tool_call_id': 'c', 'content': '1450 rpm'}]");
    assert_null(message_find(&final, "tool_calls"));
    assert_null(message_find(&final, "warnings"));
    support_assert_contains(message_string(&final, "text"), "1450");
}

static void assert_declared(const json_t *call)
{
    const json_t *arguments = json_object_get(call, "arguments"), *rpm = json_object_get(arguments, "rpm");
    assert_true(json_is_object(arguments));
    assert_int_equal(json_object_size(arguments), rpm != NULL);
    assert_string_equal(json_string_value(json_object_get(call, "name")), rpm ? "set_speed" : "stop");
    if (rpm)
        assert_true(json_is_integer(rpm) && json_integer_value(rpm) >= 0 && json_integer_value(rpm) <= 3000);
}

/* Random weights would never write a call of themselves. */
static void json_formats_are_constrained(void **state)
{
    static const char *const names[] = { "qwen2", "qwen3", "llama3", "phi3", "gemma3" };
    struct rig *rig = rig_start_broker(state, NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        rig->daemon = daemon_start(&rig->broker, support_tiny_model(names[i], "f32"), "");
        for (int seed = 0; seed < 6; seed++) {
            struct test_message final = ask(
                rig, support_format(TOOLS "'prompt': 'Go', 'tool_choice': 'required', "
                                          "'temperature': 1.5, 'max_tokens': 200, 'seed': %d, 'think': %s",
                                    seed, seed % 2 ? "true" : "false"));
            const json_t *calls = message_find(&final, "tool_calls");
            if (json_array_size(calls) == 0)
                assert_error(&final, "out_of_range", "/rpm: the model wrote");
            for (size_t k = 0; k < json_array_size(calls); k++)
                assert_declared(json_array_get(calls, k));
        }
        daemon_stop(&rig->daemon);
    }
}

static void a_call_in_another_notation_is_constrained_too(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("lfm2", "f32"), "");
    struct test_message final =
        ask(rig, TOOLS "'prompt': 'Go', 'tool_choice': {'name': 'stop'}, 'max_tokens': 16");
    assert_calls(&final, "[{'id': 'call_0', 'name': 'stop', 'arguments': {}}]");
}

#define FORMAT                                                                                               \
    "'response_format': {'type': 'json_schema', 'json_schema': {'schema': {'enum': [{'ok': true}]}}}, "
#define CALL_900 "[{'id': 'call_0', 'name': 'set_speed', 'arguments': {'rpm': 900}}]"

static void assert_json(struct test_message final)
{
    assert_true(json_is_true(message_find(&final, "json.ok")));
    assert_null(message_find(&final, "tool_calls"));
}

static void the_fields_of_other_clients_hold_on_a_real_model(void **state)
{
    struct rig *rig = rig_start(state, support_download("smollm2-135m-q4_k_m.gguf"), "model.context: 512\n");
    struct test_message final = ask(rig, TOOLS FORMAT "'prompt': " ASK);
    assert_calls(&final, CALL_900);
    assert_null(message_find(&final, "json"));
    assert_json(ask(rig, TOOLS FORMAT "'prompt': " ASK ", 'tool_choice': 'none'"));
    final = ask(rig, TOOLS "'prompt': " ASK
                           ", 'parallel_tool_calls': false, 'tool_choice': {'type': 'allowed_tools', "
                           "'allowed_tools': {'mode': 'required', 'tools': [{'type': 'function', 'function': "
                           "{'name': 'stop'}}]}}");
    assert_calls(&final, "[{'id': 'call_0', 'name': 'stop', 'arguments': {}}]");
    final = ask(rig, "'prompt': " ASK
                     ", 'tool_choice': {'type': 'any'}, 'tools': [{'name': 'set_speed', 'inputSchema': "
                     "{'properties': {'rpm': {'type': 'integer'}}, 'required': ['rpm']}}]");
    assert_calls(&final, CALL_900);
    final = ask(rig, "'temperature': 0, 'max_completion_tokens': 1, 'messages': [{'role': 'user', 'content': "
                     "'Count to five.'}, {'role': 'assistant', 'content': 'One, two, three,'}]");
    assert_string_equal(message_string(&final, "text"), " four");
}

/* A random model all but never begins a call, and never ends an answer. */
static void without_a_call_the_schema_holds_and_one_call_is_all(void **state)
{
    static const char *const families[] = { "qwen3", "llama3", "lfm2" };
    struct rig *rig = rig_start_broker(state, NULL);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        rig->daemon = daemon_start(&rig->broker, support_tiny_model(families[i], "f32"), "");
        assert_json(ask(rig, TOOLS FORMAT "'prompt': 'Go', 'temperature': 1"));
        struct test_message final =
            ask(rig, "'tools': [" STOP "], " FORMAT
                     "'prompt': 'Go', 'tool_choice': 'required', 'parallel_tool_calls': false");
        assert_calls(&final, "[{'id': 'call_0', 'name': 'stop', 'arguments': {}}]");
        daemon_stop(&rig->daemon);
    }
}

static void faulty_tools_are_refused(void **state)
{
    static const char *const cases[][2] = {
        { "'tools': [{'name': 'f', 'parameters': {'properties': {'a': {'type': 'string', 'pattern': '('}}}}]",
          "pattern" },
        { "'tools': [" STOP ", {'name': 'f', 'parameters': {'properties': {'a': false}, 'required': ['a']}}]",
          "the parameters of f" },
        { TOOLS "'tool_choice': {'name': 'go'}", "tool_choice names go" },
        { TOOLS "'raw': true", "tools have no place in a raw prompt" },
        { "'tools': [{'name': 'f', 'paramters': {}}]", "paramters is not read here" },
        { "'tools': [{'function': {'name': 'f'}, 'parameters': {}}]", "parameters is not read here" },
        { TOOLS "'tool_choice': {'type': 'allowed_tools', 'mode': 'auto', 'tools': [{'name': 'go'}]}",
          "go is not among the tools" },
    };
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig_send(rig, "q", chats_quoted(support_format("%s, 'prompt': 'Go'", cases[i][0])));
        struct test_message final = rig_expect(rig, "q", "bad_request");
        support_assert_contains(message_string(&final, "error.message"), cases[i][1]);
    }
    rig_assert_serving(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_real_model_calls_and_reads_the_result),
        RIG_TEST(json_formats_are_constrained),
        RIG_TEST(a_call_in_another_notation_is_constrained_too),
        RIG_TEST(the_fields_of_other_clients_hold_on_a_real_model),
        RIG_TEST(without_a_call_the_schema_holds_and_one_call_is_all),
        RIG_TEST(faulty_tools_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
