/* The steps of the check that every broker goes through. */
#include "tests/support/any_broker.h"

#include <string.h>

#include "base/util.h"
#include "tests/support/process.h"
#include "tests/support/tiny.h"

#define NODE "gw.plant.example"
#define TASK                                                                                                 \
    "tasks: {triage: {subscribe: spBv1.0/+/alarm, publish: 'Line 1/{1}/triage', prompt: '{payload}'}}\n"
#define N_ALARMS 40
#define QUICK "generation.max_tokens: 2\ntelemetry.interval: 200ms\n"

void any_broker_start(struct rig *rig, const char *command, const char *ready_text)
{
    support_write_file(rig->broker.log_path, "", 0);
    rig->broker.pid = process_spawn(command, rig->broker.log_path);
    for (double start_ms = monotonic_ms();
         !strstr(support_read_file(rig->broker.log_path, NULL), ready_text);) {
        if (!process_keep_waiting(start_ms))
            fail_msg("%s:\n%s", command, support_read_file(rig->broker.log_path, NULL));
    }
}

static const char *spell(struct broker_traits traits, const char *topic)
{
    char *copy = support_format("%s", topic);
    for (char *c = copy; *c; c++)
        *c = (char)(*c == '.' ? traits.dot : *c == ' ' ? traits.space : *c);
    return copy;
}

/* Telemetry keeps coming, so the client's own patience would never end. A NULL topic is any. */
static struct test_message await_text(struct rig *rig, const char *topic, const char *text)
{
    for (double start_ms = monotonic_ms(); monotonic_ms() < start_ms + PATIENCE_MS;) {
        struct test_message message = client_receive(&rig->client);
        if ((!topic || strcmp(message.topic, topic) == 0) && strstr(message.payload, text))
            return message;
    }
    fail_msg("%s did not come:\n%s", text, support_read_file(rig->daemon.log_path, NULL));
    return (struct test_message){ 0 };
}

static void spawn_daemon(struct rig *rig, const char *node, const char *yaml)
{
    yaml = support_format("node: %s\nstate.directory: state-%d-%s\n" QUICK "%s", node, rig->broker.port, node,
                          yaml);
    rig->daemon =
        daemon_spawn(daemon_configure(support_tiny_model("qwen3", "f32"), rig->broker.url, yaml), NULL);
}

static void start_daemon(struct rig *rig, struct broker_traits traits, const char *node, const char *yaml)
{
    spawn_daemon(rig, node, yaml);
    await_text(rig, spell(traits, support_format("slm/%s/status", node)), "\"status\": \"up\"");
}

static void check_requests(struct rig *rig, struct broker_traits traits)
{
    const char *const ids[] = { "1766685600.123", "a b", ">", "50%", rig_repeat("x", 128), "last" };
    const char *client = rig_repeat("c", 128);
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        client_publish(&rig->client, spell(traits, support_format("slm/" NODE "/request/%s", client)),
                       support_format("{\"id\": \"%s\", \"prompt\": \"hi\"}", ids[i]));
        struct test_message final = await_text(
            rig, spell(traits, support_format("slm/" NODE "/response/%s/%s", client, ids[i])), "\"done\"");
        assert_string_equal(message_string(&final, "id"), ids[i]);
    }
}

static struct support_result run_slmctl(const struct rig *rig, const char *arguments, int status)
{
    struct support_result result =
        support_run("%s %s --broker %s", support_program("slmctl"), arguments, rig->broker.url);
    if (result.status != status)
        fail_msg("slmctl %s: %d\n%s%s", arguments, result.status, result.out, result.err);
    return result;
}

/* They wait in the session that the broker keeps. */
static void check_alarms_while_away(struct rig *rig, struct broker_traits traits)
{
    for (int i = 0; i < N_ALARMS; i++)
        client_publish(&rig->client, spell(traits, support_format("spBv1.0/%d/alarm", i)), "hot");
    client_publish(&rig->client, "slm/mark", "{}");
    client_await(&rig->client, "slm/mark");
    spawn_daemon(rig, NODE, TASK);
    json_t *topics = json_pack("{sb}", spell(traits, "Line 1/pump/triage"), true);
    while (json_object_size(topics) <= N_ALARMS) {
        struct test_message result = await_text(rig, NULL, "\"task\": \"triage\"");
        assert_string_equal(message_string(&result, "type"), "done");
        json_object_set_new(topics, result.topic, json_true());
    }
    json_decref(topics);
    daemon_stop(&rig->daemon);
}

static void check_pool(struct rig *rig, struct broker_traits traits)
{
    const char *version = traits.is_slow_to_connect || traits.has_sharing ? "3.1.1" : "auto";
    start_daemon(rig, traits, "gw", support_format("mqtt.pool: hall\nmqtt.version: %s\n", version));
    if (!traits.has_sharing)
        daemon_await_log(&rig->daemon, "the broker has no shared subscriptions");
    const char *top = support_format("top --wait 1 --filter '!plant' --mqtt-version %s", version);
    const char *table = run_slmctl(rig, top, !traits.has_sharing).out;
    support_assert_contains(table, traits.has_sharing ? " hall " : "the broker has no shared subscriptions");
    run_slmctl(
        rig,
        support_format("ask hi --node %s --mqtt-version %s", traits.has_sharing ? "hall" : "gw", version), 0);
}

void any_broker_check(struct rig *rig, struct broker_traits traits)
{
    rig->client = client_open(&rig->broker, false, "slm/#");
    client_subscribe(&rig->client, "+/+/triage");
    start_daemon(rig, traits, NODE, TASK);
    daemon_await_log(&rig->daemon, traits.has_version_5 ? "with MQTT 5" : "with MQTT 3.1.1");
    check_requests(rig, traits);
    client_publish(&rig->client, spell(traits, "spBv1.0/pump/alarm"), "hot");
    await_text(rig, spell(traits, "Line 1/pump/triage"), "\"done\"");
    const char *ask = traits.dot == '/' ? "ask hi --json --node " NODE : "ask hi --json";
    support_assert_contains(run_slmctl(rig, ask, 0).out, "\"done\"");
    const char *log = support_read_file(rig->daemon.log_path, NULL);
    if (strstr(log, "trying again"))
        fail_msg("%s", log);
    daemon_stop(&rig->daemon);
    if (!traits.forgets_sessions)
        check_alarms_while_away(rig, traits);
    check_pool(rig, traits);
}
