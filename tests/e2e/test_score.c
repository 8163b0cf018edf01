/* slmctl score. Schemas that allow one answer make a random model's score known in advance. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/daemon.h"
#include "tests/support/endless.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/score/cases.h"

#define TASKS                                                                                                \
    "tasks:\n"                                                                                               \
    "  json: {schema: {type: object, properties: {a: {const: x}, n: {const: 9}}, required: [a, n]}}\n"       \
    "  call: {tool_choice: required, tools: [{type: function, function: {name: go, parameters:\n"            \
    "    {type: object, properties: {n: {const: 9}}, required: [n]}}}]}\n"                                   \
    "  pick: {schema: {properties: {a: {enum: [1, x]}, b: {$ref: '#/$defs/B'}}, $defs: {B: {enum: [y]}}}}\n" \
    "  text: {subscribe: in/+, publish: out, prompt: '{1}: {payload.v}', max_tokens: 6}\n"

static struct support_result score(const char *config, const char *arguments, const char *cases)
{
    const char *path = support_scratch("cases");
    support_write_file(path, double_quotes(cases), strlen(cases));
    return support_run("%s score -c %s %s %s", support_program("slmctl"), config, arguments, path);
}

static const char *tiny_config(void)
{
    return daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1", TASKS);
}

static void test_prompt_shows_what_the_model_is_given(void **state)
{
    (void)state;
    const char *command =
        support_format("%s prompt -c %s --task text --topic in/p1", support_program("slmctl"), tiny_config());
    assert_string_equal(
        support_run("%s '{\"v\": \"hot\"}'", command).out,
        "<|im_start|>user\np1: hot<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n");
    assert_string_equal(support_run("%s --ids '{\"v\": \"hot\"}' | tr ' ' '\n' | grep -cx 347", command).out,
                        "2\n");
    struct support_result result = support_run("%s '{}'", command);
    assert_int_equal(result.status, 1);
    support_assert_contains(result.err, "the payload has no field v");
}

static void test_fields_are_counted_beside_the_commonest_answer(void **state)
{
    (void)state;
    static const char cases[] = "\xef\xbb\xbf{'input': '1', 'expected': {'n': 9.0, 'a': 'x'}}\r\n\r\n"
                                "{'input': '2', 'expected': {'n': 9, 'a': 'y'}}\r\n"
                                "{'input': {'v': 3}, 'expected': {'a': 'y'}}\r\n"
                                "{'input': '4', 'expected': {'n': 1, 'a': 'y'}}";
    struct support_result result = score(tiny_config(), "--task json --min-accuracy 0.25", cases);
    assert_int_equal(result.status, 0);
    support_assert_contains(result.out,
                            "Whole answer            1 of 4     25%      2  50%            5-70%\n"
                            "  n                     2 of 3     67%      2  67%           21-94%\n"
                            "  a                     1 of 4     25%      3  75%            5-70%\n");
    support_assert_contains(result.out, double_quotes("Miss on line 3\n  input      '2'\n"
                                                      "  expected   {'n': 9, 'a': 'y'}\n"
                                                      "  got        {'a': 'x', 'n': 9}\n"));
    assert_null(strstr(result.out, "line 1"));
    result = score(tiny_config(), "--task json --min-accuracy 0.3 --json", cases);
    assert_int_equal(result.status, 1);
    support_assert_contains(result.out,
                            double_quotes("'cases': 4, 'right': 1, 'accuracy': 0.25, 'baseline': 0.5"));
}

static void test_the_commonest_answer_is_found_among_many(void **state)
{
    (void)state;
    const char *cases = "";
    for (int i = 0; i < 50; i++)
        cases = support_format("%s{'input': '\\u009b2J', 'expected': {'n': %d}}\n", cases,
                               10 + (i < 45 ? i : 45));
    const char *out = score(tiny_config(), "--task json", cases).out;
    support_assert_contains(out, "0 of 50     0%      5  10%");
    support_assert_contains(out, "\\u009B2J");
    support_assert_contains(score(tiny_config(), "--task json --json", cases).out, "\\u009B2J");
}

static void test_calls_must_be_equal(void **state)
{
    (void)state;
    struct support_result result =
        score(tiny_config(), "--task call",
              "{'input': '1', 'expected': {'name': 'go', 'arguments': {'n': 9}}}\n"
              "{'input': '2', 'expected': [{'name': 'go', 'arguments': {'n': 9}}]}\n"
              "{'input': '3', 'expected': {'name': 'go'}}\n"
              "{'input': '4', 'expected': []}\n");
    support_assert_contains(result.out,
                            "Whole answer            2 of 4     50%      2  50%           15-85%\n"
                            "  name                  3 of 4     75%      3  75%           30-95%\n");
}

static void test_text_is_what_the_daemon_says(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), ENDLESS_CONFIG TASKS);
    struct test_client plant = client_open(&rig->broker, true, "out");
    client_publish(&plant, "in/l1", "{\"v\": 1}");
    struct test_message done = client_receive(&plant);
    const char *text = message_string(&done, "text");
    struct support_result result =
        score(rig->daemon.config_path, "--task text",
              support_format("{'input': {'v': 1}, 'topic': 'in/l1', 'expected': ['%s', '%c*']}\n"
                             "{'input': {'v': 1}, 'topic': 'in/l1', 'expected': ['%s', '7']}\n"
                             "{'input': {'w': 1}, 'topic': 'in/l1', 'expected': 'x'}\n",
                             text, text[0] - 'a' + 'A', text));
    support_assert_contains(result.out, "1 of 3");
    support_assert_contains(result.out, support_format("got        \"%s\"", text));
    support_assert_contains(result.out, "the payload has no field v");
}

static long prompt_tokens(const char *task, const char *input)
{
    const char *config =
        daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
                         "tasks:\n"
                         "  called: {prompt: Report., max_tokens: 1}\n"
                         "  subscribed: {prompt: Report., max_tokens: 1, subscribe: in, publish: out}\n");
    const char *out = score(config, support_format("--json --task %s", task),
                            support_format("{'input': '%s', 'expected': 'x'}", input))
                          .out;
    support_assert_contains(out, "\"prompt_tokens\":");
    return strtol(strchr(strstr(out, "\"prompt_tokens\":"), ':') + 1, NULL, 10);
}

/* In the daemon, a caller's text replaces a prompt without a placeholder, and a subscribed message does not.
 */
static void test_a_fixed_prompt_is_used_as_the_daemon_uses_it(void **state)
{
    (void)state;
    const char *longer = "Pump 3 tripped, and the seal of pump 4 leaks";
    assert_true(prompt_tokens("called", longer) > prompt_tokens("called", "a"));
    assert_int_equal(prompt_tokens("subscribed", longer), prompt_tokens("subscribed", "a"));
}

static void test_a_text_must_be_there_as_whole_words(void **state)
{
    (void)state;
    static const char *const held[][2] = {
        { "upsd", "Run upsdrvctl, then UPSD." },
        { "überhitzt", "Überhitzt!" },
        { "18", "18Nm" },
        { "3.15", "It takes 3.15." },
        { "overheat*", "It overheated" },
        { "-D", "upsd -D" },
        { "過熱", "モーターが過熱した" },
        { "E-042", "故障E-042表示过热" },
        { "모터", "모터가" },
        { "ปั๊ม", "หยุดปั๊มน้ำ" },
        { "*", "Press * twice" },
    };
    static const char *const lacking[][2] = {
        { "upsd", "upsdrvctl" }, { "upsd", "upsd_user" }, { "safe", "unsafe" },    { "heat*", "overheated" },
        { "6 Nm", "16 Nm" },     { "6 Nm", "0.6 Nm" },    { "19", "19,200" },      { "M8", "M80" },
        { "8", "M8" },           { "ber", "über" },       { "насос", "насосная" }, { "pumps", "pump" },
        { "*", "none" },
    };
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        if (!phrase_is_in(held[i][0], held[i][1]))
            fail_msg("%s is not found in %s", held[i][0], held[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        if (phrase_is_in(lacking[i][0], lacking[i][1]))
            fail_msg("%s is found in %s", lacking[i][0], lacking[i][1]);
    }
}

static void test_bad_cases_are_named_before_anything_runs(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "json", "\n", "holds no cases" },
        { "json", "{'input': 'a', 'expected': {'a': 1}}\ninput,expected", "cases:2: column" },
        { "json", "{'prompt': 'a', 'expected': {'a': 1}}",
          ":1: a case is an object with input and expected" },
        { "json", "{'input': 'a', 'expected': {'b': 1}}", ":1: expected has b, which is not among" },
        { "json", "{'input': 'a', 'expected': {}}", "at least one field" },
        { "call", "{'input': 'a', 'expected': {'name': 'Go'}}", ":1: expected calls Go, which is not among" },
        { "call", "{'input': 'a', 'expected': 'go'}", "the task has tools" },
        { "text", "{'input': 'a', 'expected': ''}", "the task answers in text" },
        { "json", "text;label;note\n1;2;3", "the header needs a column input" },
        { "json", "input,a\nPump 3, north,x", ":2: the row has more cells than the header" },
        { "json",
          "input,a\nL\xfc"
          "fter,x",
          "save it as \"CSV UTF-8\"" },
        { "txt", "", "there are: json, call, pick, text" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result =
            score(tiny_config(), support_format("-m none.gguf --task %s", cases[i][0]), cases[i][1]);
        assert_int_equal(result.status, 1);
        support_assert_contains(result.err, cases[i][2]);
    }
}

static void test_a_label_that_no_answer_can_meet_gets_a_warning(void **state)
{
    (void)state;
    static const struct {
        const char *task, *expected;
        bool warns;
    } cases[] = {
        { "pick", "{'a': 1.0, 'b': 'y'}", false },
        { "pick", "{'a': '1'}", true },
        { "pick", "{'b': 'Y'}", true },
        { "json", "{'n': 9}", false },
        { "json", "{'n': null}", true },
        { "call", "{'name': 'go', 'arguments': {'n': 9}}", false },
        { "call", "{'name': 'go', 'arguments': {'n': '9'}}", true },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result =
            score(tiny_config(), support_format("-m none.gguf --task %s", cases[i].task),
                  support_format("{'input': 'a', 'expected': %s}", cases[i].expected));
        support_assert_contains(result.err, "none.gguf");
        assert_int_equal(strstr(result.err, ":1: the task's schema does not allow") != NULL, cases[i].warns);
    }
}

static void test_the_examples_cases_suit_their_tasks(void **state)
{
    (void)state;
    static const char *const examples[][2] = {
        { "triage", "triage" }, { "command", "command" }, { "manual", "manual" }, { "plc", "downtime" }
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct support_result result =
            support_run("%s score -m none.gguf -c conf/examples/%s.yaml --task %s conf/examples/%s.jsonl",
                        support_program("slmctl"), examples[i][0], examples[i][1], examples[i][0]);
        support_assert_contains(result.err, "none.gguf"); /* the model is opened after the cases are read */
        assert_null(strstr(result.err, "warning"));
    }
}

static void test_an_item_from_the_history_is_asked_as_its_message_is(void **state)
{
    (void)state;
    const char *config = daemon_configure(
        support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
        "tasks: {t: {subscribe: in, each: payload.M, prompt: '{payload.site} {item.t}', max_tokens: 4}}");
    const char *cases[] = { "{'input': {'site': 'north', 'M': [{'t': 'hot'}]}, 'expected': 'x'}",
                            "{'input': {'payload.site': 'north'}, 'item': {'t': 'hot'}, 'expected': 'x'}" };
    json_t *lines[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        lines[i] = json_loads(score(config, "--task t --json", cases[i]).out, JSON_DISABLE_EOF_CHECK, NULL);
    assert_true(
        json_equal(json_object_get(lines[0], "prompt_tokens"), json_object_get(lines[1], "prompt_tokens")));
    assert_true(json_equal(json_object_get(lines[0], "text"), json_object_get(lines[1], "text")));
    json_decref(lines[0]);
    json_decref(lines[1]);
}

static json_t *json_line(const char *out, size_t index)
{
    for (; index > 0; index--)
        out += strcspn(out, "\n") + (strchr(out, '\n') != NULL);
    json_t *line = json_loads(out, JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(line);
    return line;
}

static void assert_holds(const char *out, const char *part)
{
    support_assert_contains(out, double_quotes(part));
}

static void test_a_spreadsheet_is_read_by_the_schemas_types(void **state)
{
    (void)state;
    const char *config =
        daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
                         TASKS "  typed: {max_tokens: 8, schema: {properties: {code: {type: string}, bar: "
                               "{type: [number, 'null']}, on: {type: boolean}, is: {enum: [low, high]}}}}\n"
                               "  whole: {schema: {properties: {n: {enum: [1, 2, 3]}, on: {type: boolean}}, "
                               "required: [on]}}\n");
    const char *out = score(config, "--task typed --json",
                            "\xef\xbb\xbf"
                            "Line 4;;;\r\n;;;\r\nInput;Code;bar;on\r\n"
                            "'a;\r\nb';404;2,5;TRUE\r\n;;;\r\nc;E1;;\r\nd;1.100;0,500;false\r\n")
                          .out;
    assert_holds(out, "'input': 'a;\\nb', 'expected': {'code': '404', 'bar': 2.5, 'on': true}");
    assert_holds(out, "'input': 'c', 'expected': {'code': 'E1', 'bar': null}");
    assert_holds(out, "'expected': {'code': '1.100', 'bar': 0.5, 'on': false}");
    assert_holds(score(config, "--task typed", "input;bar\na;1,500\n").err,
                 ":2: 1,500 can be read in two ways");
    assert_holds(score(config, "--task typed", "input;bar\na;1.500\n").err,
                 ":2: 1.500 can be read in two ways");
    assert_holds(score(config, "--task typed --json", "input,bar\na,1.500\n").out,
                 "'expected': {'bar': 1.5}");
    assert_holds(score(config, "--task typed --json", "input,is\n1,Low\n").out, "'expected': {'is': 'low'}");
    const char *warnings = score(config, "--task whole", "input,n,on\na,,true\nTotal,3,\n").err;
    assert_holds(warnings, "line 3 has no on");
    assert_null(strstr(warnings, "line 2"));
    assert_holds(score(config, "--task call --json", "text,tool,n\nGo,Go,9\nStay,,\n").out,
                 "'cases': 2, 'right': 1");
    assert_holds(score(config, "--task call", "text,tool,n\nGo,go,9\nTotal,,9\n").err,
                 ":3: the row has arguments, but names no tool");
}

static void test_labels_thresholds_and_an_earlier_run(void **state)
{
    (void)state;
    static const char
        cases[] = "input,a\n1,x\n2,x\n3,x\n4,y\n",
        earlier[] = "{'type': 'case', 'input': '4', 'answer': {'a': 'y'}}\n{'type': 'case', 'input': '1'}\n"
                    "{'type': 'case', 'input': '2', 'answer': {'a': 'y'}, 'right': true}\n";
    const char *path = support_scratch("earlier"), *config = tiny_config();
    support_write_file(path, double_quotes(earlier), strlen(earlier));
    const char *out = score(config, support_format("--task json --compare %s", path), cases).out;
    assert_holds(out, "x                           3 of 3    100% (44-100%)     3 of 4     75% (30-95%)\n");
    assert_holds(out, "1  y taken for x\n");
    assert_holds(out, "0                           4 of 4    100% (51-100%)     3 of 4     75% (30-95%)\n");
    assert_holds(out, "+33 points (-56 to +96) may be chance. Now right: 2. Now wrong: 1, on lines 5.");
    out = score(config, "--task json --json", cases).out;
    assert_holds(out, "'certainty': ");
    support_write_file(path, out, strlen(out));
    assert_holds(score(config, support_format("--task json --json --compare %s", path), cases).out,
                 "'change': 0.0, ");
    assert_holds(score(config, support_format("--task json --compare %s", path), "input,a\n5,x").err,
                 "has none of these cases");
}

static void test_a_conversation_may_end_with_what_is_expected(void **state)
{
    (void)state;
    assert_holds(score(tiny_config(), "--task call --json",
                       "{'messages': [{'role': 'user', 'content': 'Go'}, {'role': 'assistant', 'tool_calls': "
                       "[{'type': 'function', "
                       "'function': {'name': 'go', 'arguments': '{\\'n\\': 9}'}}]}]}")
                     .out,
                 "'cases': 1, 'right': 1");
    assert_holds(score(tiny_config(), "--task call --json",
                       "{'input': [{'role': 'boss', 'content': 'Go'}], 'expected': []}")
                     .out,
                 "'cases': 1, 'right': 0");
}

static void test_the_history_is_scored_as_the_jobs_that_it_was(void **state)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false),
                  support_format(
                      ENDLESS_CONFIG
                      "state.directory: %s\n"
                      "tasks: {t: {subscribe: in, publish: " MY_REPLIES
                      "t, each: payload, prompt: 'Say {item.v}', history: 1d, clients: [me], max_tokens: 4}}",
                      support_scratch("kept")));
    client_publish(&rig->client, "in", "[{\"v\": 1.50000}]");
    struct test_message finals[] = {
        rig_expect(rig, NULL, NULL),
        rig_ask(rig, "'task': 't', 'system': 'Be very brief.', 'prompt': '[{\\'v\\': 1}]'", NULL),
        rig_ask(
            rig,
            "'task': 't', 'messages': [{'role': 'user', 'content': '[{\\'v\\': 1}]'}, {'role': 'assistant', "
            "'content': 'One.'}, {'role': 'user', 'content': '[{\\'v\\': 2}]'}]",
            NULL),
    };
    daemon_stop(&rig->daemon);
    const char *slmctl = support_program("slmctl"), *config = rig->daemon.config_path;
    const char *out = support_run("(%s history -c %s --cases | %s score -c %s --task t --json -)", slmctl,
                                  config, slmctl, config)
                          .out;
    for (size_t i = 0; i < COUNT_OF(finals); i++) {
        json_t *line = json_line(out, i);
        assert_true(json_equal(json_object_get(line, "prompt_tokens"),
                               message_find(&finals[i], "usage.prompt_tokens")));
        assert_true(json_is_true(json_object_get(line, "right")));
        json_decref(line);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_spreadsheet_is_read_by_the_schemas_types),
        cmocka_unit_test(test_labels_thresholds_and_an_earlier_run),
        cmocka_unit_test(test_a_conversation_may_end_with_what_is_expected),
        RIG_TEST(test_the_history_is_scored_as_the_jobs_that_it_was),
        cmocka_unit_test(test_prompt_shows_what_the_model_is_given),
        cmocka_unit_test(test_fields_are_counted_beside_the_commonest_answer),
        cmocka_unit_test(test_the_commonest_answer_is_found_among_many),
        cmocka_unit_test(test_calls_must_be_equal),
        RIG_TEST(test_text_is_what_the_daemon_says),
        cmocka_unit_test(test_a_fixed_prompt_is_used_as_the_daemon_uses_it),
        cmocka_unit_test(test_an_item_from_the_history_is_asked_as_its_message_is),
        cmocka_unit_test(test_a_text_must_be_there_as_whole_words),
        cmocka_unit_test(test_bad_cases_are_named_before_anything_runs),
        cmocka_unit_test(test_a_label_that_no_answer_can_meet_gets_a_warning),
        cmocka_unit_test(test_the_examples_cases_suit_their_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
