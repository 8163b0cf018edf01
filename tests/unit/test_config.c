/* The configuration reader: values, the forms in which people save a file, and complaints. */
#include <malloc.h>
#include <string.h>

#include "base/util.h"
#include "daemon/config/config.h"
#include "daemon/mqtt/url.h"
#include "tests/support/support.h"

static struct config config;
static struct error err;

static int load_bytes(const char *text, size_t n_bytes)
{
    const char *path = support_scratch("slmd.yaml");
    support_write_file(path, text, n_bytes);
    config_free(&config);
    return config_load(&config, path, &err);
}

static void load(const char *text)
{
    if (load_bytes(text, strlen(text)))
        fail_msg("%s", err.text);
}

static void test_defaults_are_those_of_the_manual(void **state)
{
    (void)state;
    load("");
    assert_null(config.model.path);
    assert_true(strlen(config.node) > 0);
    assert_string_equal(config.mqtt.broker, "tcp://127.0.0.1:1883");
    assert_string_equal(config.prefix, "slm");
    assert_int_equal(config.mqtt.keepalive_ms, 30000);
    assert_int_equal(config.generation.max_tokens, 256);
    assert_true(config.generation.temperature < 0 && config.generation.stream && !config.generation.think);
    assert_int_equal(config.generation.seed, 42);
    assert_int_equal(config.queue.n_parallel, 4);
    assert_int_equal(config.queue.max_waiting, 64);
    assert_int_equal(config.queue.max_request_bytes, 256 * KIB);
    assert_int_equal(config.queue.timeout_ms, 600000);
    assert_int_equal(config.telemetry_interval_ms, 10000);
}

static void test_values_are_read(void **state)
{
    (void)state;
    load("node: gw1\n"
         "model: {path: models/m.gguf, context: 2048, threads: auto, kv_type: f16, chat_format: chatml}\n"
         "memory: {limit: 1.5 GB, lock: yes}\n"
         "mqtt:\n"
         "  version: 3.1.1\n"
         "  keepalive: 2min\n"
         "  tls: {ca_file: /etc/ca.pem}\n"
         "  response_prefixes: ['scada/{client}/', hmi]\n"
         "generation:\n"
         "  system: |\n    Two\n    lines\n"
         "  stop: END\n"
         "  stream: Off\n"
         "  speculate: false\n"
         "  seed: -1\n"
         "queue.timeout: 500ms\n");
    assert_string_equal(config.node, "gw1");
    assert_string_equal(config.model.path, support_scratch("models/m.gguf"));
    assert_int_equal(config.model.context, 2048);
    assert_int_equal(config.model.n_threads, 0);
    assert_string_equal(config.model.chat_format, "chatml");
    assert_int_equal(config.memory.limit_bytes, 1500000000);
    assert_true(config.memory.lock);
    assert_int_equal(config.mqtt.version, MQTT_3_1_1);
    assert_int_equal(config.mqtt.keepalive_ms, 120000);
    assert_string_equal(config.mqtt.ca_file, "/etc/ca.pem");
    assert_int_equal(config.response_prefixes.n_items, 2);
    assert_string_equal(config.response_prefixes.items[1], "hmi");
    assert_string_equal(config.generation.system, "Two\nlines\n");
    assert_string_equal(config.generation.stop.items[0], "END");
    assert_false(config.generation.stream);
    assert_int_equal(config.generation.seed, -1);
    assert_int_equal(config.queue.timeout_ms, 500);
}

static void test_sizes_are_binary_unless_written_with_b(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t n_bytes;
    } cases[] = { { "768MiB", 768 << 20 },    { "768M", 768 << 20 }, { "768 mib", 768 << 20 },
                  { "768MB", 768000000 },     { "0.5G", 512 << 20 }, { "1Gi", 1 << 30 },
                  { "805306368", 768 << 20 }, { "AUTO", 0 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        load(support_format("memory:\n  limit: %s\n", cases[i].text));
        assert_int_equal(config.memory.limit_bytes, cases[i].n_bytes);
    }
}

static void test_durations_and_counts_are_read_as_meant(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = { { "30 seconds", 30000 },
                  { "1 Second", 1000 },
                  { "5 mins", 300000 },
                  { "1h30m", 5400000 },
                  { "1 hour 30 minutes", 5400000 },
                  { "1m30s", 90000 },
                  { "1.5 hrs", 5400000 },
                  { "2 days", 172800000 },
                  { "5ms", 5 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        load(support_format("queue.timeout: %s\n", cases[i].text));
        assert_int_equal(config.queue.timeout_ms, cases[i].ms);
    }
    load("mqtt.keepalive: 60\nmodel.context: 4k\ngeneration: {max_tokens: 0.5K, timeout_ms: 30s}");
    assert_int_equal(config.mqtt.keepalive_ms, 60000);
    assert_int_equal(config.model.context, 4096);
    assert_int_equal(config.generation.max_tokens, 512);
    assert_int_equal(config.generation.timeout_ms, 30000);
}

static void test_comments_and_quoted_text_are_left_alone(void **state)
{
    (void)state;
    load("node: gw1 #2nd gateway\nqueue: {timeout: , parallel: 2} #3\ngeneration:\n  max_tokens: 9 #2 "
         "sentences\n"
         "  stop: [\u201d, '\u201cEND\u201d']\n  system: \u201cA\u201d is pump#3, not \u201cB\u201d # 4 is "
         "away\n");
    assert_string_equal(config.generation.system, "\u201cA\u201d is pump#3, not \u201cB\u201d");
    assert_int_equal(config.generation.stop.n_items, 2);
    load("generation.system: 'Pump #3, stop' #1");
    assert_string_equal(config.generation.system, "Pump #3, stop");
    load("node: gw1\u00a0\n");
    assert_string_equal(config.node, "gw1");
    load("generation.system: !!str null");
    assert_string_equal(config.generation.system, "null");
}

static void test_cut_text_is_found_in_any_encoding(void **state)
{
    (void)state;
    static const char text[] =
        "# \U0001f6a8 \u20ac\r\ngeneration:\r\n  system: K\u00fchler #3 must never stop\r\n";
    static const char *const encodings[] = { "UTF-8", "UTF-16LE", "UTF-16BE" };
    support_write_file(support_scratch("utf8"), support_format("\ufeff%s", text), strlen(text) + 3);
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        const char *path = support_scratch(encodings[i]);
        support_run("iconv -f UTF-8 -t %s -o %s %s", encodings[i], path, support_scratch("utf8"));
        config_free(&config);
        assert_int_equal(config_load(&config, path, &err), -1);
        support_assert_contains(err.text, ":3: generation.system: the text ends at #");
    }
}

static size_t heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static void test_config_bytes_is_what_the_heap_holds(void **state)
{
    (void)state;
    static char text[128 * KIB] = "generation:\n  schema:\n    properties:\n";
    for (size_t i = 0, used = strlen(text); used + 100 < sizeof text; i++)
        used += (size_t)sprintf(text + used,
                                "      value%zu: {type: [integer, string], minimum: 0, title: A value}\n", i);
    load(text);
    size_t with_bytes = heap_bytes(), counted_bytes = config_bytes(&config);
    config_free(&config);
    if (with_bytes == heap_bytes())
        skip(); /* a sanitizer has taken malloc's place */
    assert_in_range(with_bytes - heap_bytes(), counted_bytes / 100 * 90, counted_bytes / 100 * 102);
}

static void test_files_from_windows_are_read(void **state)
{
    (void)state;
    static const char text[] =
        "---\r\nnode: gw1\r\nmemory:\r\nqueue:\r\n  parallel:\t2 \t# two\r\n  timeout:\r\n";
    load(support_format("\xef\xbb\xbf%s", text));
    assert_string_equal(config.node, "gw1");
    assert_int_equal(config.queue.n_parallel, 2);
    assert_int_equal(config.queue.timeout_ms, 600000);

    for (int big_endian = 0; big_endian < 2; big_endian++) {
        char wide[2 * sizeof text] = { 0 };
        wide[big_endian] = '\xff';
        wide[!big_endian] = '\xfe';
        for (size_t i = 0; text[i]; i++)
            wide[2 + 2 * i + big_endian] = text[i];
        assert_int_equal(load_bytes(wide, sizeof wide), 0);
        assert_string_equal(config.node, "gw1");
        assert_int_equal(config.queue.n_parallel, 2);
    }
}

static void test_complaints_name_file_line_and_key(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "model:\n  contxt: 1\n", ":2: model.contxt: unknown key; the nearest known key is model.context" },
        { "modle:\n  path: x\n", ":1: modle: unknown key; the nearest known key is model" },
        { "model:\npath: x\n", ":2: path: unknown key; the nearest known key is model.path" },
        { "model:\n  temperature: 1\n", "the nearest known key is generation.temperature" },
        { "Node: a\n", "the nearest known key is node" },
        { "mqtt:\n  password: secret\n", "the nearest known key is mqtt.password_file" },
        { "mqtt:\n  port: 1883\n",
          "mqtt.port: unknown key; the nearest known key is mqtt.broker, which takes" },
        { "host: a\n", "the nearest known key is mqtt.broker" },
        { "mqtt:\n  qos: 1\n", "mqtt.qos: unknown key; the keys here are broker, version, " },
        { "generation:\n  system: !include prompt.txt\n", ":2: the tag !include is not supported" },
        { "generation.system: ! Never stop\n", ":1: the tag ! is not supported" },
        { "mqtt: !vault {username: me}\n", "the tag !vault" },
        { "model.context: !!int many\n", "not of the type that its tag names" },
        { "generation.system: !!str [a]\n", "not of the type that its tag names" },
        { "generation.system: *Never* stop\n", "quote a text" },
        { "generation.system: Note: be brief\n", "quote a text that holds ': '" },
        { "generation.system: Pump #3 must never stop\n",
          "generation.system: the text ends at #, which starts a comment; quote the text" },
        { "generation.system: #3 must never stop\n", "quote the text" },
        { "generation: {system: Be brief, and polite}\n",
          ":1: 'and polite' is a key with no value; quote the text" },
        { "queue: {\n  parallel:2\n}\n", ":2: 'parallel:2' is a key with no value" },
        { "\nnode: \u2018gw\u2019\n", ":2: a text in curly quotes" },
        { "mqtt.response_prefixes: a/, b/\n", "write a list as [a/, b/]" },
        { "queue.timeout: 1m30\n", "must be a duration" },
        { "queue.timeout: 1h -5min\n", "must be a duration" },
        { "queue.timeout: 1 month\n", "must be a duration" },
        { "memory.limit: 1 500MB\n", "must be auto or a size" },
        { "generation.max_tokens: 1.000\n", "must be a whole number" },
        { "node: a\nqueue:\nnode: b\n", ":3: node: is given twice, first on line 1" },
        { "queue:\n  parallel: 1\nqueue:\n  timeout: 1s\n", ":3: queue: is given twice" },
        { "model:\n\tpath: x\n", ":2: a tab" },
        { "model:\n  path: x\n\tcontext: 64\n", ":3: a tab" },
        { "model:\n\u00a0\u00a0path: x\n", "(line 2 holds a no-break space" },
        { "node:\u00a0x\nmodel:\n", "(line 1 holds a no-break space" },
        { "\nmemory.limit: 1\u00a0GB\n", "(line 2 holds a no-break space" },
        { "model:\n  path:\u00a0x\n", "(line 2 holds a no-break space" },
        { "generation.stop: [a,\u00a0b]\n", "(line 1 holds a no-break space" },
        { "```yaml\nnode: a\n```\n", ":1: a backtick" },
        { "state.directory: ~/slmd\n", ":1: state.directory: starts with ~" },
        { "model: x.gguf\n", ":1: model: is a section" },
        { "model:\n  - path: x\n", ":1: model: is a section, not a list" },
        { "node: [a]\n", ":1: node: must be a single value" },
        { "node: a/b\n", ":1: node: must be usable as one topic level, but holds a slash" },
        { "node: ''\n", "must not be empty" },
        { "node: \"a\\0b\"\n", "NUL" },
        { "node: a\n---\nnode: b\n", ":3: a second YAML document" },
        { "node:a\n", ":1: expected `key: value` lines" },
        { "node: 'a\n", "not valid YAML" },
        { "\nnode: f\xfcr\n", ":2: invalid leading UTF-8 octet; save the file as UTF-8" },
        { "memory:\n  limit: 768\n", ":2: memory.limit: must be auto, or from 1MiB to" },
        { "memory:\n  limit: 1,5 GB\n", "must be auto or a size such as 768MiB" },
        { "memory:\n  lock: maybe\n", "must be true or false" },
        { "queue:\n  timeout: 30\n", "queue.timeout: must be a duration such as" },
        { "queue:\n  parallel: 2.5\n", "must be a whole number" },
        { "queue:\n  parallel: 33\n", "must be from 1 to 32" },
        { "generation:\n  temperature: nan\n", "must be a number" },
        { "generation:\n  temperature: 1e999\n", "must be from 0 to 10" },
        { "generation:\n  stop: [a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q]\n", "more than 16" },
        { "model:\n  chat_format: vicuna\n", "must be one of auto, " },
        { "mqtt:\n  version: 3\n", "must be auto, 5 or 3.1.1" },
        { "mqtt:\n  prefix: plant/#\n", "wildcard" },
        { "mqtt:\n  prefix: plant/\n", "must not end with a slash" },
        { "mqtt:\n  response_prefixes: ['{client}/']\n", "would allow every topic" },
        { "mqtt:\n  response_prefixes: ['a/{clinet}/']\n", "no other braces" },
        { "mqtt: &a\n  tls: *a\n", ":2: &a holds itself" },
        { "tasks: triage\n", ":1: tasks: is a section" },
        { "mqtt:\n  pool: line/3\n", ":2: mqtt.pool: must be usable as one topic level" },
        { "generation:\n  task: t\n", ":2: generation.task: there is no task 't'" },
        { "model:\n  kv_type: q4_0\n", ":2: model.kv_type: must be f16 or q8_0" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(load_bytes(cases[i][0], strlen(cases[i][0])), -1);
        support_assert_contains(err.text, cases[i][1]);
        support_assert_contains(err.text, support_format("%s:", support_scratch("slmd.yaml")));
        assert_null(strstr(err.text, "secret"));
        assert_int_equal(err.code, ERR_SETTING);
    }
}

static void test_broker_urls(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        { "host", "tcp://host:1883" },          { "host:1884", "tcp://host:1884" },
        { "MQTT://host/", "tcp://host:1883" },  { "mqtts://a.b", "ssl://a.b:8883" },
        { "[::1]:1884", "tcp://[::1]:1884" },   { "wss://host/mqtt", "wss://host:443/mqtt" },
        { "ws://host:8080", "ws://host:8080" },
    };
    static const char *const bad[] = {
        "", "http://host", "host:", "host:0", "host:65536", "::1", "host/a", "a b", "tcp://me:secret@host"
    };
    load("");
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_int_equal(config_set(&config, "mqtt.broker", good[i][0], &err), 0);
        assert_string_equal(config.mqtt.broker, good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_equal(config_set(&config, "mqtt.broker", bad[i], &err), -1);
        assert_null(strstr(err.text, "secret"));
    }
}

static void test_password_is_the_first_line(void **state)
{
    (void)state;
    static const char *const files[] = { "p w", "p w\n", "\xef\xbb\xbfp w\r\n\r\n" };
    char password[BROKER_MAX_PASSWORD];
    load("mqtt: {username: me, password_file: password}");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        support_write_file(support_scratch("password"), files[i], strlen(files[i]));
        assert_int_equal(broker_check_login(&config.mqtt, password, &err), 0);
        assert_string_equal(password, "p w");
    }
}

static void assert_password_refused(const char *bytes, size_t n_bytes, const char *cause)
{
    char password[BROKER_MAX_PASSWORD];
    support_write_file(support_scratch("password"), bytes, n_bytes);
    assert_int_equal(broker_check_login(&config.mqtt, password, &err), -1);
    support_assert_contains(err.text, cause);
}

static void test_doubtful_passwords_are_pointed_out(void **state)
{
    (void)state;
    load("mqtt: {username: me, password_file: password}");
    assert_password_refused("\xff\xfep\0w\0", 6, "UTF-16");
    assert_password_refused("p\0w\0", 4, "UTF-16");
    assert_password_refused("\r\npw", 4, "the first line");
    support_write_file(support_scratch("password"), "pw \r\n", 5); /* as echo writes it on Windows */
    support_assert_contains(support_run("%s --check -c %s", support_program("slmd"), config.file).err,
                            "ends with a space");
}

/* With every commented key switched on, too. */
static void test_shipped_file_is_valid(void **state)
{
    (void)state;
    load(support_read_file("conf/slmd.yaml", NULL));
    assert_string_equal(config.model.path, "/var/lib/slmd/model.gguf");
    load(support_run("sed -E 's/^( *)# ([a-z_]+: )/\\1\\2/' conf/slmd.yaml").out);
    assert_string_equal(config.mqtt.username, "gw1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults_are_those_of_the_manual),
        cmocka_unit_test(test_values_are_read),
        cmocka_unit_test(test_sizes_are_binary_unless_written_with_b),
        cmocka_unit_test(test_durations_and_counts_are_read_as_meant),
        cmocka_unit_test(test_comments_and_quoted_text_are_left_alone),
        cmocka_unit_test(test_cut_text_is_found_in_any_encoding),
        cmocka_unit_test(test_config_bytes_is_what_the_heap_holds),
        cmocka_unit_test(test_files_from_windows_are_read),
        cmocka_unit_test(test_complaints_name_file_line_and_key),
        cmocka_unit_test(test_broker_urls),
        cmocka_unit_test(test_password_is_the_first_line),
        cmocka_unit_test(test_doubtful_passwords_are_pointed_out),
        cmocka_unit_test(test_shipped_file_is_valid),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    config_free(&config);
    return n_failed;
}
