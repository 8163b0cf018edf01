/* Steps that the daemon's end-to-end tests share. */
#include "tests/support/rig.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"

int rig_setup(void **state)
{
    static struct rig rig;
    rig = (struct rig){ .client.fd = -1 };
    *state = &rig;
    return 0;
}

int rig_teardown(void **state)
{
    struct rig *rig = *state;
    client_close(&rig->client);
    daemon_stop(&rig->daemon);
    broker_stop(&rig->broker);
    return 0;
}

struct rig *rig_start_broker(void **state, const char *settings)
{
    struct rig *rig = *state;
    rig->broker = broker_new(settings);
    broker_start(&rig->broker);
    rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
    return rig;
}

struct rig *rig_start(void **state, const char *model, const char *yaml)
{
    struct rig *rig = rig_start_broker(state, NULL);
    rig->daemon = daemon_start(&rig->broker, model, yaml);
    return rig;
}

uint64_t rig_start_at_smallest_limit(struct rig *rig, const char *model, const char *url, const char *yaml)
{
    static const char label[] = "with these settings is ";
    const char *plan =
        support_run("%s -c %s --check", support_program("slmd"), daemon_configure(model, url, yaml)).out;
    support_assert_contains(plan, label);
    long limit_mib = strtol(strstr(plan, label) + strlen(label), NULL, 10);
    rig->daemon = daemon_spawn(
        daemon_configure(model, url, support_format("%s\nmemory.limit: %ldMiB", yaml, limit_mib)), NULL);
    daemon_await_log(&rig->daemon, "ready");
    daemon_await_status(&rig->broker, "up");
    return (uint64_t)limit_mib * MIB;
}

void rig_send_as(struct rig *rig, const char *client, const char *id, const char *members)
{
    client_publish(&rig->client, support_format(TEST_BASE "/request/%s", client),
                   support_format("{\"id\": \"%s\", %s}", id, members));
}

void rig_send(struct rig *rig, const char *id, const char *members)
{
    rig_send_as(rig, "me", id, members);
}

struct test_message rig_next_final(struct rig *rig)
{
    struct test_message message;
    double start_ms = monotonic_ms();
    do {
        assert_true(monotonic_ms() - start_ms < PATIENCE_MS);
        message = client_receive(&rig->client);
    } while (strcmp(message_string(&message, "type"), "token") == 0);
    assert_int_equal(message.qos, 1);
    return message;
}

struct test_message rig_expect(struct rig *rig, const char *id, const char *code)
{
    struct test_message final = rig_next_final(rig);
    const char *found = json_string_value(message_find(&final, code ? "error.code" : "type"));
    if (!found || strcmp(found, code ? code : "done") != 0 ||
        (id && strcmp(message_string(&final, "id"), id) != 0))
        fail_msg("expected %s for %s, but got %.600s", code ? code : "done", id ? id : "any id",
                 final.payload);
    return final;
}

struct test_message rig_ask(struct rig *rig, const char *members, const char *code)
{
    static int n_asked;
    const char *id = support_format("%d", ++n_asked);
    rig_send(rig, id, double_quotes(members));
    return rig_expect(rig, id, code);
}

void rig_assert_serving(struct rig *rig)
{
    static int n_probes; /* a repeated id would be answered from the store */
    const char *id = support_format("probe%d", n_probes++);
    rig_send(rig, id, SHORT);
    rig_expect(rig, id, NULL);
}

void rig_occupy(struct rig *rig, const char *id)
{
    rig_send(rig, id, ENDLESS_REQUEST);
    client_await(&rig->client, support_format(MY_REPLIES "%s/stream", id));
}

struct rig *rig_start_occupied(void **state, const char *yaml)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false),
                  support_format(ENDLESS_CONFIG "queue.parallel: 1\ntelemetry.interval: 50ms\n%s", yaml));
    rig_occupy(rig, "long");
    return rig;
}

void rig_await_broker(struct rig *rig)
{
    client_publish(&rig->client, MY_REPLIES "mark", "{}");
    client_await(&rig->client, MY_REPLIES "mark");
}

/* Requests are read in order, so those before a bad one have been read once it has its error. */
void rig_await_reading(struct rig *rig)
{
    rig_send(rig, "bad", "\"prompt\": 1");
    rig_expect(rig, "bad", "bad_request");
}

void rig_cancel(struct rig *rig, const char *id)
{
    client_publish(&rig->client, MY_CANCELS, id);
    rig_expect(rig, id, "cancelled");
}

struct test_message rig_await_telemetry(struct rig *rig, const char *key, double value)
{
    struct test_client monitor = client_open(&rig->broker, true, TEST_BASE "/telemetry");
    struct test_message message = client_receive(&monitor);
    for (double start_ms = monotonic_ms(); message_number(&message, key) != value;) {
        if (!process_keep_waiting(start_ms))
            fail_msg("%s never became %g: %s", key, value, message.payload);
        message = client_receive(&monitor);
    }
    client_close(&monitor);
    return message;
}

void rig_await_trouble(struct rig *rig, const char *text)
{
    struct test_client client = client_open(&rig->broker, true, TEST_BASE "/status");
    struct test_message status;
    do
        status = client_receive(&client);
    while (strcmp(message_string(&status, "trouble"), text) != 0);
    assert_int_equal(message_number(&status, "in_trouble"), *text != '\0');
    client_close(&client);
}

uint64_t rig_memory(const struct rig *rig, const char *name)
{
    const char *line = support_run("grep ^%s: /proc/%d/status", name, (int)rig->daemon.pid).out;
    support_assert_contains(line, " kB");
    return strtoull(line + strlen(name) + 1, NULL, 10) * KIB;
}

bool rig_has_sanitizer(void)
{
    return support_run("grep -q -e __asan_init -e __tsan_init %s", support_program("slmd")).status == 0;
}

char *rig_repeat(const char *text, size_t count)
{
    size_t n_bytes = strlen(text);
    char *result = support_format("%*s", (int)(n_bytes * count), "");
    for (size_t i = 0; i < n_bytes * count; i++)
        result[i] = text[i % n_bytes];
    return result;
}
