/* Reading requests, and deciding where their replies may go. JSON here is written with ' for ". */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/request/parse.h"
#include "daemon/request/sizing.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/rig.h"

static struct config config;
static struct sizing sizing;
static struct json_pool pool;
static struct request request;
static struct conversation conversation;
static struct error err;

static struct slice payload_of(const char *text)
{
    return payload_unwrap(double_quotes(text), strlen(text));
}

static int parse_into(struct json_pool *room, struct slice payload)
{
    request = (struct request){ .payload = payload };
    return parse_request(&request, &conversation, &config, room, &err);
}

static int parse(const char *text)
{
    return parse_into(&pool, payload_of(text));
}

static void assert_message(size_t index, enum role role, const char *text)
{
    assert_true(index < conversation.n_messages);
    assert_int_equal(conversation.messages[index].role, role);
    assert_int_equal(conversation.messages[index].n_bytes, strlen(text));
    assert_memory_equal(conversation.messages[index].text, text, strlen(text));
}

static void test_plain_text_is_the_prompt(void **state)
{
    (void)state;
    static const char padded[] = "\0\0\xef\xbb\xbf[1] Why {not}?\0\0";
    struct slice payload = payload_unwrap(padded, sizeof padded);
    assert_int_equal(parse_into(&pool, payload), 0);
    assert_message(0, ROLE_SYSTEM, "Be brief.");
    assert_message(1, ROLE_USER, "[1] Why {not}?");
    assert_int_equal(request.generation.max_tokens, 256);
    assert_int_equal(parse_into(&pool, payload_unwrap("Pump 3\0\0is on fire", 18)), -1);
    support_assert_contains(err.text, "both sides of a NUL at offset 6");
}

static void test_fields_replace_defaults(void **state)
{
    (void)state;
    assert_int_equal(
        parse(" \n{'prompt': 'Hi', 'system': 'S', 'max_tokens': 5.0, 'stop': ['a', 'b'], 'seed': null,"
              " 'temperature': 0, 'stream': true, 'priority': 9, 'tools': null, 'temprature': 1}"),
        0);
    assert_message(0, ROLE_SYSTEM, "S");
    assert_int_equal(request.generation.max_tokens, 5);
    assert_string_equal(request.generation.stop.items[1], "b");
    assert_int_equal(request.generation.seed, 42);
    assert_int_equal(request.generation.priority, 9);
    assert_true(request.generation.temperature == 0 && request.generation.stream_asked);
    assert_int_equal(request.warnings.n_texts, 1);
    assert_string_equal(request.warnings.texts[0], "unknown field: temprature");
}

static void test_openais_fields_are_read(void **state)
{
    (void)state;
    assert_int_equal(parse("{'model': 'm', 'n': 1, 'max_completion_tokens': 5, 'max_tokens': 9, 'messages': "
                           "[{'role': 'developer', 'content': 'Own'}, {'role': 'user', 'content': 'Hi'}]}"),
                     0);
    assert_message(0, ROLE_SYSTEM, "Own");
    assert_int_equal(request.generation.max_tokens, 5);
    assert_int_equal(request.warnings.n_texts, 0);
    static const char *const seeds[] = { "9007199254740993", "-9223372036854775808", "18446744073709551613" };
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        assert_int_equal(parse(support_format("{'prompt': 'a', 'seed': %s}", seeds[i])), 0);
        assert_true((uint64_t)request.generation.seed == strtoull(seeds[i], NULL, 10));
    }
    assert_int_equal(parse("{'prompt': 'a', 'seed': 18446744073709551615}"), 0);
    assert_true(request.generation.seed != -1);
}

static void test_system_prompt_applies_where_it_should(void **state)
{
    (void)state;
    assert_int_equal(parse("{'prompt': 'Hi', 'raw': true}"), 0);
    assert_message(0, ROLE_USER, "Hi");
    assert_int_equal(parse("{'prompt': 'Hi', 'system': ''}"), 0);
    assert_message(0, ROLE_USER, "Hi");
    assert_int_equal(parse("{'messages': [{'role': 'user', 'content': 'Hi'}]}"), 0);
    assert_message(0, ROLE_SYSTEM, "Be brief.");
    assert_int_equal(parse("{'messages': [{'role': 'system', 'content': 'Own'}, {'role': 'user', 'content':"
                           " [{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]}]}"),
                     0);
    assert_message(0, ROLE_SYSTEM, "Own");
    assert_message(1, ROLE_USER, "a\nb");
}

static void test_faults_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { " \r\n", "the request is empty" },
        { "caf\xe9", "not valid UTF-8: byte 0xe9 at offset 3" },
        { "{'prompt': 'a',}", "invalid JSON at line 1, column 16" },
        { "{'prompt': 'a'} b", "end of file expected" },
        { "{'prompt': 'a', 'prompt': 'b'}", "duplicate object key" },
        { "{'prompt': 'a\\u0000'}", "must not hold \\u0000" },
        { "{'prompt': '\\ud800'}", "invalid Unicode" },
        { "{'prompt': 'a', 'seed': 18446744073709551616}", "seed must be an integer of at most 64 bits" },
        { "{'prompt': 'a', 'seed': 1.5}", "seed must be an integer" },
        { "{}", "neither prompt nor messages" },
        { "{'prompt': ' '}", "prompt is empty" },
        { "{'prompt': 1}", "prompt must be a string" },
        { "{'prompt': 'a', 'messages': []}", "not both" },
        { "{'messages': {}}", "messages must be a list" },
        { "{'messages': ['a']}", "messages[0]: must be an object" },
        { "{'messages': [{'role': 'robot', 'content': 'a'}]}", "messages[0]: role must be" },
        { "{'messages': [{'role': 'user'}]}", "messages[0]: content must be a string" },
        { "{'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]}", "only text" },
        { "{'messages': [{'role': 'assistant', 'tool_calls': [{}]}]}", "tool_calls[0]: must be an object" },
        { "{'messages': [{'role': 'user', 'content': 'a'}], 'raw': true}", "raw completes a prompt" },
        { "{'prompt': 'a', 'raw': true, 'system': 's'}", "system has no place" },
        { "{'id': 1.5}", "id must be a string or an integer" },
        { "{'id': 'a/b'}", "id must be usable as one topic level, but holds a slash" },
        { "{'max_tokens': '5'}", "max_tokens must be an integer" },
        { "{'max_tokens': 0}", "max_tokens must be from 1 to" },
        { "{'temperature': -1}", "temperature must be from 0 to 10" },
        { "{'top_p': true}", "top_p must be a number" },
        { "{'priority': 10}", "priority must be from 0 to 9" },
        { "{'stream': 'no'}", "stream must be true or false" },
        { "{'stop': [1]}", "stop must be a string or a list of strings" },
        { "{'stop': ''}", "stop must not be empty" },
        { "{'task': 't'}", "there is no task 't'" },
        { "{'task': 1}", "task must be a string" },
        { "{'schema': 'x'}", "schema must be an object" },
        { "{'response_format': {}}", "response_format.type must be text, json_object or json_schema" },
        { "{'response_format': {'type': 'json_schema'}}", "response_format.json_schema.schema is missing" },
        { "{'schema': {}, 'response_format': {'type': 'text'}}", "either schema or response_format" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(parse(cases[i][0]), -1);
        support_assert_contains(err.text, cases[i][1]);
    }
    assert_int_equal(parse(support_format("{'a': %s", rig_repeat("[", 100000))), -1);
    support_assert_contains(err.text, "maximum parsing depth");
}

static void test_densest_chat_fits_and_worst_shape_does_not(void **state)
{
    (void)state;
    static const char turn[] = "{'role':'user','content':''},";
    size_t n_turns = (sizing.request_bytes - 64) / strlen(turn);
    assert_int_equal(
        parse(support_format("{'messages':[%s{'role':'user','content':'a'}]}", rig_repeat(turn, n_turns))),
        0);
    assert_int_equal(conversation.n_messages, n_turns + 2);
    assert_true(pool.used_bytes > pool.n_bytes / 4 * 3);

    assert_int_equal(parse(support_format("{'a':[%s{}]}", rig_repeat("{},", sizing.request_bytes / 3 - 4))),
                     -1);
    assert_int_equal(err.code, ERR_LIMIT);
}

static void test_pool_may_run_out_anywhere(void **state)
{
    (void)state;
    struct slice payload = payload_of(
        support_format("{'stop': ['x'], 'messages': [{'role': 'user', 'content': [{'text': '%s'}]}]}",
                       rig_repeat("\\n", 200)));
    struct json_pool small = { .data = pool.data };
    for (; parse_into(&small, payload); small.n_bytes++)
        assert_int_equal(err.code, ERR_LIMIT);
    assert_message(1, ROLE_USER, rig_repeat("\n", 200));
}

static void test_id_is_found_without_a_tree(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "{'id': 42}", "42" },
        { "{ 'id' : -7, broken", "-7" },
        { "{'a': {'id': 1}, 'b': ['id', {'id': 2}], 'c': 'id', 'd': '\\'id\\': 3', 'id': 'caf\\u00e9'}",
          "café" },
        { "{'\\u0069d': 'x'}", "x" },
        { "{'id': 'a+b'}", "" },
        { "{'id': 'a\\u0085'}", "" },
        { "{'id': 'a\\uffff'}", "" },
        { "{'id': ''}", "" },
        { "{'id': [[[[", "" },
        { "{'id': 'open", "" },
        { "{'id':", "" },
        { "say {'id': 1}", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char id[NAME_SIZE] = "";
        assert_int_equal(payload_find_id(payload_of(cases[i][0]), id), cases[i][1][0] != '\0');
        assert_string_equal(id, cases[i][1]);
    }
}

static bool may_reply_to(const char *topic)
{
    struct route route = { .client = "me" };
    int result = route_set_response_topic(&route, &config, slice_of(topic), &err);
    assert_string_equal(route.response_topic, result ? "" : topic);
    return result == 0;
}

static void test_response_topics_are_confined(void **state)
{
    (void)state;
    static const char *const allowed[] = { "slm/gw/response/me/x", "scada/me", "scada/me/a/b",
                                           "slm/replies/a" };
    static const char *const forbidden[] = {
        "",
        "plant/valve",
        "scada/meow",
        "scada/you/a",
        "scada/me/#",
        "scada/me/\x01",
        "scada/me/\xff",
        "slm/gw/response/me",
        "slm/gw/response/you/x",
        "slm/gw/request/me",
        "slm/gw/status",
        "slm/other/request",
    };
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        assert_true(may_reply_to(allowed[i]));
    for (size_t i = 0; i < COUNT_OF(forbidden); i++) {
        if (may_reply_to(forbidden[i]))
            fail_msg("%s is allowed", forbidden[i]);
    }
    assert_false(may_reply_to(support_format("scada/me/%s", rig_repeat("/", 300))));
    assert_false(may_reply_to(support_format("scada/me/%s", rig_repeat("x", 2000))));
}

static int set_up(void **state)
{
    (void)state;
    json_pool_install();
    if (config_load(&config, NULL, &err) || config_set(&config, "generation.system", "Be brief.", &err) ||
        config_set(&config, "node", "gw", &err) ||
        config_set(&config, "mqtt.response_prefixes", "scada/{client}", &err) ||
        config_set(&config, "mqtt.response_prefixes", "slm/", &err))
        return -1;
    sizing_init(&sizing, &config);
    pool = (struct json_pool){ .data = malloc(sizing.json_bytes), .n_bytes = sizing.json_bytes };
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    free(pool.data);
    config_free(&config);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plain_text_is_the_prompt),
        cmocka_unit_test(test_fields_replace_defaults),
        cmocka_unit_test(test_openais_fields_are_read),
        cmocka_unit_test(test_system_prompt_applies_where_it_should),
        cmocka_unit_test(test_faults_are_named),
        cmocka_unit_test(test_densest_chat_fits_and_worst_shape_does_not),
        cmocka_unit_test(test_pool_may_run_out_anywhere),
        cmocka_unit_test(test_id_is_found_without_a_tree),
        cmocka_unit_test(test_response_topics_are_confined),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
