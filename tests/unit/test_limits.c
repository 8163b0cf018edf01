/* The limits that no module's own test reaches, and the inputs that cost most within them. */
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/mqtt/url.h"
#include "daemon/request/parse.h"
#include "daemon/util/log.h"
#include "schema/matcher.h"
#include "tests/support/gguf_stub.h"
#include "tests/support/rig.h"
#include "tests/support/schemas.h"
#include "tests/support/tiny.h"
#include "tests/support/vocabulary.h"
#include "text/vocab.h"
#include "tools/slmctl/score/cases.h"

/* Processor time, which other programs do not add to. Far more than is needed, under sanitizers too. */
#define MAX_SECONDS 5

static struct config config;
static struct error err;

static void assert_quick(clock_t start)
{
    assert_in_range((clock() - start) / CLOCKS_PER_SEC, 0, MAX_SECONDS - 1);
}

/* `format` takes the index. */
static const char *numbered(const char *format, int n_times)
{
    char *text = support_format("%*s", n_times * ((int)strlen(format) + 8), "");
    for (int i = 0, n_bytes = 0; i < n_times; i++)
        n_bytes += sprintf(text + n_bytes, format, i);
    return text;
}

static const char *write_text(const char *name, const char *text)
{
    support_write_file(support_scratch(name), text, strlen(text));
    return support_scratch(name);
}

/* With a cause of NULL, that it is accepted. */
static void assert_outcome(int result, const char *cause)
{
    if (!cause && result != 0)
        fail_msg("%s", err.text);
    if (cause && result == 0)
        fail_msg("accepted, in spite of: %s", cause);
    if (cause)
        support_assert_contains(err.text, cause);
}

static void assert_config(const char *text, const char *cause)
{
    clock_t start = clock();
    config_free(&config);
    assert_outcome(config_load(&config, write_text("slmd.yaml", text), &err), cause);
    assert_quick(start);
}

static void a_configuration_is_bounded_in_size_and_depth(void **state)
{
    (void)state;
    assert_config(rig_repeat("#", 128 * KIB), NULL);
    assert_config(rig_repeat("#", 128 * KIB + 1), "larger than 128 KiB");
    assert_config(support_format("a: %s", rig_repeat("[", 127 * KIB)), ":1: nested more than 64 deep");
    assert_config(support_format("\n%s", rig_repeat("- ", 63 * KIB)), ":2: nested more than 64 deep");
    const char *schema = "generation: {schema: {title: %s%s}}";
    assert_config(support_format(schema, rig_repeat("[", 61), rig_repeat("]", 61)), NULL);
    assert_config(support_format(schema, rig_repeat("[", 62), rig_repeat("]", 62)), "more than 64 deep");
    assert_config(support_format(schema, "[", support_format("%s]", numbered("&a%d x,", 1024))), NULL);
    assert_config(support_format(schema, "[", support_format("%s]", numbered("&a%d x,", 1025))),
                  "more than 1024 anchors");
    assert_config("%TAG ! tag:a\n---\nnode: ! a\n", ":1: the directive %TAG is not supported");
}

static void names_and_lists_are_bounded(void **state)
{
    (void)state;
    assert_config(support_format("node: %s", rig_repeat("a", 128)), NULL);
    assert_config(support_format("node: %s", rig_repeat("a", 129)), "longer than 128 bytes");
    assert_config(support_format("mqtt.prefix: %s", rig_repeat("a", 257)), "longer than 256 bytes");
    assert_config(support_format("mqtt.prefix: %sa", rig_repeat("a/", 16)), "more than 16 levels");
    assert_config(support_format("mqtt.broker: %s", rig_repeat("a", 512)), "too long");
    assert_config(support_format("mqtt.client_id: %s", rig_repeat("a", 257)), "longer than 256 bytes");
    assert_config(support_format("mqtt.username: %s", rig_repeat("a", 4097)), "longer than 4096 bytes");
    assert_config("queue.max_waiting: 4097", "from 0 to 4096");
    assert_config("queue.max_request_size: 17MiB", "from 256B to 16MiB");
    assert_config("telemetry.interval: 49ms", "from 50ms to 1d");
    assert_config(support_format("tasks: {%s}", numbered("t%d: {},", 64)), NULL);
    assert_config(support_format("tasks: {%s}", numbered("t%d: {},", 65)), "more than 64 tasks");
    assert_config(support_format("tasks: {t: {subscribe: [%s]}}", numbered("a%d,", 17)), "more than 16");
    assert_config(support_format("tasks: {t: {subscribe: %s}}", rig_repeat("a", 257)), "longer than 256");
    assert_config(support_format("tasks: {t: {subscribe: a%s}}", rig_repeat("/+", 10)), "than 9 wildcards");
    assert_config(support_format("tasks: {t: {subscribe: a%s}}", rig_repeat("/b", 32)), "than 32 levels");

    char password[BROKER_MAX_PASSWORD];
    assert_config("mqtt: {username: me, password_file: password}", NULL);
    write_text("password", rig_repeat("p", 8190));
    assert_outcome(broker_check_login(&config.mqtt, password, &err), NULL);
    write_text("password", rig_repeat("p", 8191));
    assert_outcome(broker_check_login(&config.mqtt, password, &err), "too long");
}

/* Each feeds the next, so the search for loops goes from each through all before it. */
static void the_most_tasks_are_wired_quickly(void **state)
{
    (void)state;
    const char *text = "tasks:\n";
    for (int i = 0; i < TASKS_MAX; i++)
        text = support_format("%s  t%d: {publish: 'plant/hall/stage%d/15/{1}', subscribe: [%s]}\n", text, i,
                              i + 1, numbered(support_format("plant/hall/stage%d/%%d/+,", i), 16));
    assert_config(text, NULL);
}

static void assert_schema(const char *text, const char *cause)
{
    static struct schema schema;
    clock_t start = clock();
    assert_outcome(schema_compile(&schema, schemas_quote(text), &err), cause);
    assert_quick(start);
}

static const char *chain_of_refs(int length)
{
    const char *text = "{'$ref': '#/0'";
    for (int i = 1; i < length; i++)
        text = support_format("%s, '%d': {'$ref': '#/%d'}", text, i - 1, i);
    return support_format("%s, '%d': {}}", text, length - 1);
}

static void a_compiled_schema_is_bounded(void **state)
{
    (void)state;
    assert_schema(chain_of_refs(32), NULL);
    assert_schema(chain_of_refs(33), "more than 32 deep");
    assert_schema(
        support_format("{'enum': [%s0]}", numbered(support_format("'%%d%s',", rig_repeat("x", 1000)), 64)),
        "63488 bytes");
    assert_schema(support_format("{'pattern': '%4097s'}", ""), "a pattern may have 4096 bytes");
    assert_schema("{'pattern': '(((a{99}){99}){99}){99}'}", "too large");
    assert_schema(support_format("{'properties': {%s'z': {}}}",
                                 numbered("'%1$d': {'type': 'string', 'pattern': '%1$d.{30}$'},", 300)),
                  NULL);
    assert_schema(support_format("{'properties': {%s'z': {}}}", numbered("'%d': {'type': 'string'},", 1020)),
                  NULL);
    assert_schema(support_format("{'required': ['%2048s']}", ""), "a key may have 2048 bytes");
    const char *part = "'p%1$d': {'maximum': 999%1$d, '$ref': '#/a'},";
    const char *values = support_format("'a': {'enum': [%s-1]}", numbered("%d,", 999));
    assert_schema(support_format("{'properties': {%s'z': false}, %s}", numbered(part, 4), values), NULL);
    assert_schema(support_format("{'properties': {%s'z': false}, %s}", numbered(part, 5), values),
                  "4096 properties");
}

/* One costly part, which anyOf beside anyOf makes the compiler visit 64,000 times. */
static void a_step_of_compiling_is_short_whatever_the_part(void **state)
{
    (void)state;
    const char *const parts[] = {
        support_format("{'const': [%s0]}", rig_repeat("0.5,", 400)),
        support_format("{'enum': ['%2000s'], 'maxLength': 1, 'pattern': '( *)*x'}", ""),
        support_format("{'required': [%s'a']}", rig_repeat("'a',", 3500)),
    };
    const char *many = support_format("'anyOf': [%strue]", rig_repeat("true,", 39));
    const char *refs = support_format("'anyOf': [%sfalse]", rig_repeat("{'$ref': '#/part'},", 40));
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_schema(support_format("{'$ref': '#/a', %s, 'a': {'$ref': '#/b', %s}, 'b': {%s%s}, 'part': %s}",
                                     many, many, i > 1 ? "'type': 'null', " : "", refs, parts[i]),
                      "500000 steps");
    assert_schema(support_format("{'properties': {%s'z': {}}, 'a': %s}",
                                 numbered("'%1$d': {'maxProperties': 9%1$d, '$ref': '#/a'},", 100), parts[2]),
                  "500000 steps");
    assert_schema(support_format("{'type': [%s'null']}", rig_repeat("'object',", 7)), "\"type\" must be");
}

static void undeclared_keys_are_bounded(void **state)
{
    (void)state;
    const struct schema *schema = schemas_compile("{'type': 'object'}");
    const char *members = numbered("'%d': 0, ", MATCHER_MAX_KEY_WORDS - 1);
    assert_true(schemas_match(schema, schemas_quote(support_format("{%s'y': 0}", members))));
    assert_false(schemas_match(schema, schemas_quote(support_format("{%s'y': 0, 'z': 0}", members))));
}

static struct request request;

static void assert_request(const char *text, const char *cause)
{
    static _Alignas(void *) char room[MIB];
    struct json_pool pool = { .data = room, .n_bytes = sizeof room };
    request = (struct request){ .payload = { schemas_quote(text), strlen(text) } };
    assert_outcome(parse_request(&request, &(struct conversation){ 0 }, &config, &pool, &err), cause);
}

static void a_request_is_bounded(void **state)
{
    (void)state;
    assert_config("", NULL);
    const char *nested = "{'prompt': 'a', 'b': %s%s}";
    assert_request(support_format(nested, rig_repeat("[", 2047), rig_repeat("]", 2047)), NULL);
    assert_request(support_format(nested, rig_repeat("[", 2048), rig_repeat("]", 2048)), "parsing depth");
    assert_request(support_format("{'prompt': 'a', 'id': '%128s'}", ""), NULL);
    assert_request(support_format("{'id': '%129s'}", ""), "longer than 128 bytes");
    assert_request(support_format("{%s'prompt': 'a'}", numbered("'k%d': 0, ", 9)), NULL);
    assert_int_equal(request.warnings.n_texts, 8);
    assert_string_equal(request.warnings.texts[7], "and more warnings");
    assert_request(support_format("{'stop': [%s'a']}", rig_repeat("'a',", 16)), "more than 16 entries");
    assert_request(support_format("{'stop': '%257s'}", ""), "longer than 256 bytes");
    assert_request(
        support_format("{'messages': [{'role': 'assistant', 'tool_calls': [%s{}]}]}", rig_repeat("{},", 16)),
        "at most 16 calls");
}

static void a_model_is_bounded(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { STUB_LLAMA ".block_count=257", "to 256" },
        { STUB_LLAMA ".embedding_length=32769", "to 32768" },
        { STUB_LLAMA ".feed_forward_length=131073", "to 131072" },
        { STUB_LLAMA ".attention.head_count=257", "to 256" },
        { STUB_LLAMA ".attention.key_length=514", "to 512" },
        { STUB_LLAMA ".context_length=16777217", "to 16777216" },
        { STUB_LLAMA "token_embd:1x1048577", "the limit is 1048576" },
        { STUB_GEMMA4 ".embedding_length_per_layer_input=2049", "to 2048" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_outcome(gguf_stub_load(gguf_stub_write(cases[i][0]), 32, &err) ? 0 : -1, cases[i][1]);
}

/* The zeros of a sparse file are a long key, or many empty strings. */
static void a_header_is_bounded(void **state)
{
    (void)state;
    const char *path = support_scratch("long.gguf");
    const uint32_t start[] = { 0x46554747, 3, 0, 0, 1, 0, 128 * MIB, 0 };
    support_write_file(path, start, sizeof start);
    assert_int_equal(truncate(path, 129 * MIB), 0);
    struct gguf *file;
    assert_outcome(gguf_open(&file, path, &err), "the header is larger than 128 MiB");

    json_t *vocabulary = vocabulary_recorded("gemma3"), *empty = json_string("");
    json_t *tokens = json_object_get(vocabulary, "tokens");
    while (json_array_size(tokens) <= VOCAB_MAX_TOKENS)
        json_array_append(tokens, empty);
    json_decref(empty);
    struct tokenizer *tokenizer;
    assert_outcome(gguf_open(&file, vocabulary_write(vocabulary), &err), NULL);
    assert_outcome(tokenizer_open(&tokenizer, file, KIB, &err), "1048577 entries; the limit is 1048576");
    gguf_close(file);
}

static void cases_are_bounded(void **state)
{
    (void)state;
    for (size_t n_extra = 0; n_extra < 2; n_extra++) {
        const char *text = rig_repeat("{\"input\": \"a\", \"expected\": \"b\"}\n", 10000 + n_extra);
        struct cases cases;
        assert_outcome(cases_read(&cases, write_text("cases.jsonl", text), &(struct task){ 0 }, &err),
                       n_extra ? "more than 10000 cases" : NULL);
        cases_free(&cases);
    }
}

/* The lines are written within one window, unless this is held up; then they may span two. */
static void the_log_is_bounded(void **state)
{
    (void)state;
    int kept = dup(STDERR_FILENO), file = open(write_text("log", ""), O_WRONLY | O_CLOEXEC);
    assert_int_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
    for (int i = 0; i < 1000; i++)
        log_line(LEVEL_INFO, "a");
    log_line(LEVEL_ERROR, "last");
    dup2(kept, STDERR_FILENO);
    close(kept);
    close(file);
    const char *log = support_read_file(support_scratch("log"), NULL);
    assert_in_range(strlen(log) / strlen("slmd: a\n"), 100, 210);
    support_assert_contains(log, "last");
}

static void slmctl_stops_reading_at_its_limits(void **state)
{
    (void)state;
    const char *model = support_tiny_model("qwen3", "f32");
    const char *huge = write_text("config.json", "{");
    assert_int_equal(truncate(huge, 128 * MIB + 1), 0);
    const char *tasks = write_text("slmd.yaml", "tasks: {t: {}}");
    int port, listener = support_listen(&port);
    const char *const cases[][2] = {
        { support_format("ask --broker 127.0.0.1:%d - </dev/zero", port), "larger than 16777216 bytes" },
        { support_format("load --broker 127.0.0.1:%d --prompts /dev/zero", port),
          "larger than 268435456 bytes" },
        { support_format("score -c %s -m %s --task t /dev/zero", tasks, model),
          "larger than 67108864 bytes" },
        { support_format("index -o %s %s", support_scratch("index.db"), huge),
          "larger than 134217728 bytes" },
        { support_format("convert %s -o %s", support_scratch(""), support_scratch("out.gguf")),
          "larger than 134217728 bytes" },
        { support_format("run -m %s --schema /dev/zero Hi", model), "larger than 262144 bytes" },
        { support_format("run -m %s --raw </dev/zero", model), "larger than 262144 bytes" },
        { support_format("tokenize -m %s </dev/zero", model), "larger than 67108864 bytes" },
        { support_format("eval -m %s --reference %s --text /dev/zero", model, model),
          "larger than 16777216 bytes" },
        { support_format("logits -m %s --ids /dev/zero -o -", model), "larger than 16777216 bytes" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = support_run("%s %s", support_program("slmctl"), cases[i][0]);
        assert_int_equal(result.status, 1);
        support_assert_contains(result.err, cases[i][1]);
    }
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_configuration_is_bounded_in_size_and_depth),
        cmocka_unit_test(names_and_lists_are_bounded),
        cmocka_unit_test(the_most_tasks_are_wired_quickly),
        cmocka_unit_test(a_compiled_schema_is_bounded),
        cmocka_unit_test(a_step_of_compiling_is_short_whatever_the_part),
        cmocka_unit_test(undeclared_keys_are_bounded),
        cmocka_unit_test(a_request_is_bounded),
        cmocka_unit_test(a_model_is_bounded),
        cmocka_unit_test(a_header_is_bounded),
        cmocka_unit_test(cases_are_bounded),
        cmocka_unit_test(the_log_is_bounded),
        cmocka_unit_test(slmctl_stops_reading_at_its_limits),
    };
    json_pool_install();
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    config_free(&config);
    return n_failed;
}
