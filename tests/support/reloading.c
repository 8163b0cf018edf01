/* SIGHUP, and the waits for what comes of it. */
#include "tests/support/reloading.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/process.h"

void reloading_send(struct rig *rig, const char *model, const char *yaml)
{
    assert_int_equal(rename(daemon_configure(model, rig->broker.url, yaml), rig->daemon.config_path), 0);
    assert_int_equal(kill(rig->daemon.pid, SIGHUP), 0);
}

static int count_lines(const struct rig *rig, const char *text)
{
    int count = 0;
    for (const char *at = support_read_file(rig->daemon.log_path, NULL); (at = strstr(at, text)); at++)
        count++;
    return count;
}

void reloading_await_lines(const struct rig *rig, const char *text, int count)
{
    for (double start_ms = monotonic_ms(); count_lines(rig, text) < count;) {
        if (!process_keep_waiting(start_ms))
            fail_msg("slmd did not log '%s' %d times:\n%s", text, count,
                     support_read_file(rig->daemon.log_path, NULL));
    }
}

void reloading_apply(struct rig *rig, const char *model, const char *yaml)
{
    int n_before = count_lines(rig, "reloaded, with");
    reloading_send(rig, model, yaml);
    reloading_await_lines(rig, "reloaded, with", n_before + 1);
}

struct test_message reloading_await_info(const struct rig *rig, const char *path, const char *text)
{
    struct test_client monitor = client_open(&rig->broker, true, TEST_BASE "/info");
    for (;;) {
        struct test_message info = client_receive(&monitor);
        const json_t *found = message_find(&info, path);
        const char *value = json_is_integer(found) ? support_format("%lld", json_integer_value(found))
                                                   : json_string_value(found);
        if (value && strstr(value, text)) {
            client_close(&monitor);
            return info;
        }
    }
}
