/* slmctl top, in a pipe and in tmux, on real daemons and 200 nodes that the test plays. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define N_PLAYED 200
#define OLD_HASH "0a1b2c3d00000000000000000000000000000000000000000000000000000000"
#define NEW_HASH "ffeeddcc00000000000000000000000000000000000000000000000000000000"
#define UP "{'status': 'up', 'boot_id': '1'}"

static pid_t tmux_pid;
static const char *tmux_socket;

/* All is retained, the telemetry too, so that it does not matter when top starts. */
static void report(struct rig *rig, const char *node, const char *leaf, const char *json)
{
    client_send(&rig->client, &(struct test_message){ .topic = support_format("slm/%s/%s", node, leaf),
                                                      .payload = double_quotes(json),
                                                      .retained = true });
}

static void report_load(struct rig *rig, int number, int rss_mib, int n_waiting, int n_errors)
{
    report(
        rig, support_format("n%d", number), "telemetry",
        support_format("{'rss_bytes': %d, 'limit_bytes': 805306368, 'queue_depth': %d, 'errors_total': %d, "
                       "'active_requests': 2, 'requests_total': 1500000, 'decode_tok_s': %d.5, "
                       "'ttft_p50_ms': 180.4, 'ttft_p95_ms': 1250}",
                       rss_mib << 20, n_waiting, n_errors, number));
}

/* n1 to n200, of which every tenth has a new model, and four are in trouble. */
static void play_fleet(struct rig *rig)
{
    for (int i = 1; i <= N_PLAYED; i++) {
        const char *node = support_format("n%d", i);
        report(rig, node, "info",
               support_format("{'model': {'name': 'Pump Expert', 'sha256': '%s'}, 'pool': 'line%d', "
                              "'limits': {'max_waiting': 64}, 'telemetry_interval_ms': 3600000%s}",
                              i % 10 ? OLD_HASH : NEW_HASH, i % 3,
                              i == 55 ? ", 'reload_error': 'no such file'" : ""));
        report(rig, node, "status", UP);
        report_load(rig, i, i == 120 ? 800 : 300 + i, i == 33 ? 64 : 1, 0);
    }
    report(rig, "n177", "status", "{'status': 'down', 'boot_id': '1', 'reason': 'connection lost'}");
    rig_await_broker(rig);
}

/* Bytes that would retitle, clear or recolour a terminal, or turn the text around. */
static void play_odd_node(struct rig *rig)
{
    report(rig, "odd", "info",
           "{'model': {'name': '\\u001b]0;x\\u0007\\u009b2J\\u202e\\n', 'sha256': '\\u001b[31m'}, "
           "'pool': 'S\\u00fcd\\u6cf5'}");
    report(rig, "odd", "status", "{'status': 'down', 'reason': '\\r\\u001b[2Jgone\\u007f'}");
    rig_await_broker(rig);
}

static const char *command(const struct rig *rig, const char *arguments)
{
    return support_format("LC_ALL=C.UTF-8 %s top --broker %s %s", support_program("slmctl"), rig->broker.url,
                          arguments);
}

static char *squeeze(char *text)
{
    char *end = text;
    for (const char *c = text; *c; c++) {
        if (*c != ' ' || c[1] != ' ')
            *end++ = *c;
    }
    *end = '\0';
    return text;
}

/* With one space between cells. */
static const char *print(const struct rig *rig, const char *arguments, int status)
{
    struct support_result result = support_run("%s", command(rig, arguments));
    assert_string_equal(result.err, "");
    assert_int_equal(result.status, status);
    return squeeze(result.out);
}

/* The first cells of the first lines. */
static void assert_order(const char *table, const char *names)
{
    const char *found = "";
    for (const char *line = table; *line && strlen(found) < strlen(names); line = strchr(line, '\n') + 1)
        found = support_format("%s%.*s ", found, (int)strcspn(line, " "), line);
    assert_string_equal(found, support_format("%s ", names));
}

static size_t count_lines(const char *text)
{
    size_t n_lines = 0;
    for (; *text; text++)
        n_lines += *text == '\n';
    return n_lines;
}

static void prints_the_fleet_with_trouble_first(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    play_fleet(rig);
    report(rig, "mute", "info", "{'telemetry_interval_ms': 50}");
    report(rig, "mute", "status", UP);
    rig_await_broker(rig);
    const char *table = print(rig, "", 1);
    assert_int_equal(count_lines(table), 1 + N_PLAYED + 1);
    assert_order(table, "NODE n177 mute n120 n55 n33 n1 n2 n3");
    static const char *const parts[] = {
        "NODE STATUS MODEL HASH RAM QUEUE TOK/S P50 P95 ERR AGE RUN REQUESTS POOL TROUBLE\n",
        "\nn10 up Pump_Expert ffeeddcc 310M/768M 1 10.5 180ms 1.2s 0 ",
        "s 2 1.5M line1 -\n",
        "\nn177 down Pump_Expert 0a1b2c3d ",
        " connection lost\nmute stale - - - - - - - - - - - - no telemetry\n",
        " over its limit\n",
        " reload failed: no such file\n",
        " queue full\n",
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        support_assert_contains(table, parts[i]);
    struct support_result head = support_run("(%s | head -3)", command(rig, "--wait 0 --sort tok/s"));
    assert_order(head.out, "NODE n200 n199");
    assert_string_equal(support_run("(%s | true)", command(rig, "--wait 0")).err, "");
    assert_order(print(rig, "--wait 0 --sort RAM --mqtt-version 3.1.1", 1), "NODE n120 n200");
    table = print(rig, "--wait 0 --sort node --filter 'LINE2 !0a1b2c3d'", 0);
    assert_order(table, "NODE n20 n50 n80 n110 n140 n170 n200");
    assert_int_equal(count_lines(table), 8);

    report(rig, "n200", "status", "{'status': 'up', 'boot_id': '1', 'trouble': 'the disk is full'}");
    rig_await_broker(rig);
    table = print(rig, "--wait 0 --json --filter n200", 1);
    assert_int_equal(count_lines(table), 1);
    support_assert_contains(
        table, double_quotes("{'node': 'n200', 'status': 'up', 'trouble': 'the disk is full', "));
    support_assert_contains(table,
                            double_quotes("'backlog': null, 'queue_depth': 1, 'decode_tok_s': 200.5, "));
}

static void waits_for_the_telemetry_of_real_daemons(void **state)
{
    const char *model = support_tiny_model("qwen3", "f32");
    struct rig *rig = rig_start(state, model, "telemetry.interval: 4s\nmqtt.pool: line\n");
    struct test_daemon other = daemon_spawn(daemon_configure(model, rig->broker.url, "node: other\n"), NULL);
    daemon_await_node(&rig->broker, "other", "up");
    daemon_stop(&other);
    rig_assert_serving(rig);
    rig_await_reading(rig);
    const char *table = print(rig, support_format("-c %s", rig->daemon.config_path), 1);
    assert_order(table, "NODE other gw");
    support_assert_contains(table, " stopped\ngw up ");
    support_assert_contains(table, "s 0 2 line -\n");
    assert_null(strstr(strstr(table, "M/"), " - ")); /* every figure is there */
}

static void prints_no_control_codes(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    report(rig, "junk", "status", "up");
    report(rig, "wrong", "status", "{'status': 7, 'reason': []}");
    report(rig, "wrong", "info", "{'model': 'x', 'limits': 1, 'telemetry_interval_ms': -1}");
    report(rig, "wrong", "telemetry", "{'rss_bytes': 1e300, 'queue_depth': '3', 'errors_total': -1}");
    report(rig, "large", "status", support_format("{'status': 'up', 'x': '%s'}", rig_repeat("x", 70000)));
    play_odd_node(rig);
    const char *table = print(rig, "", 1);
    assert_int_equal(count_lines(table), 3);
    support_assert_contains(table, "\nodd down ?]0;x??2J?? ?[31m - - - - - - - - - Süd泵 ??[2Jgone?\n");
    support_assert_contains(table, "\nwrong ? - - ?/- - - - - - ");
    support_assert_contains(support_run("LC_ALL=C %s", strchr(command(rig, ""), ' ')).out, " S??d???  ");
}

static void explains_what_is_wrong(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    const struct {
        const char *arguments, *message;
        int status;
    } cases[] = {
        { "--sort size", "--sort takes one of NODE STATUS", 2 },
        { support_format("--filter %s", rig_repeat("x", 128)), "--filter is longer", 2 },
        { "--prefix '#'", "--prefix", 2 },
        { "--once --wait 0", "is slmd running?", 1 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result = support_run("%s", command(rig, cases[i].arguments));
        support_assert_contains(result.err, cases[i].message);
        assert_string_equal(result.out, "");
        assert_int_equal(result.status, cases[i].status);
    }
    broker_stop(&rig->broker);
    support_assert_contains(support_run("%s", command(rig, "")).err, "cannot connect to the broker");
}

/* -N: never start a server, since ours is a child that ends with the test. */
static struct support_result tmux(const char *arguments)
{
    return support_run("tmux -u -N -S %s %s", tmux_socket, arguments);
}

static void open_terminal(const char *line)
{
    tmux_socket = process_new_file("tmux");
    tmux_pid = process_spawn(support_format("env SHELL=/bin/sh tmux -D -f /dev/null -S %s", tmux_socket),
                             process_new_file("tmux.log"));
    const char *session = support_format(
        "new-session -d -x 80 -y 24 'trap : INT; %s; echo status $?; stty -a | grep -o \".icanon\"; cat'",
        line);
    for (double start_ms = monotonic_ms(); tmux(session).status != 0;)
        assert_true(process_keep_waiting(start_ms));
}

static int close_terminal(void **state)
{
    if (tmux_pid)
        process_end(tmux_pid, SIGTERM);
    tmux_pid = 0;
    return rig_teardown(state);
}

/* Returns the screen, with no two spaces in a row. */
static const char *await_screen(const char *text)
{
    for (double start_ms = monotonic_ms();;) {
        const char *screen = squeeze(tmux("capture-pane -p").out);
        if (strstr(screen, text))
            return screen;
        if (!process_keep_waiting(start_ms))
            fail_msg("'%s' does not appear on:\n%s", text, screen);
    }
}

static const char *press(const char *keys, const char *text)
{
    assert_int_equal(tmux(support_format("send-keys %s", keys)).status, 0);
    return await_screen(text);
}

static void scrolls_sorts_filters_and_resizes(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    play_fleet(rig);
    open_terminal(command(rig, ""));
    await_screen("200 nodes, 4 in trouble: 199 up, 0 loading, 0 stale, 1 down\n");
    await_screen(" NODE STATUS MODEL HASH RAM QUEUE TOK/S P50 P95 ERR AGE RUN >\n!n177 down ");
    await_screen("1-21 of 200 by TROUBLE");
    press("NPage Down", "23-43 of 200");
    press("End Down", "180-200 of 200");
    await_screen("\n n200 up Pump Expert ffeeddcc 500M/768M 1 200.5 180ms 1.2s 0 ");
    press("Home Up Right Right Right Right", "connection lost");
    press("Left Left Left Left '>' r", "1-21 of 200 by NODE reversed");
    await_screen(">\n n200 up ");
    press("/ ffeeq BSpace Enter", "1-20 of 20 by NODE reversed /ffee");
    press("/ Space nothing Enter", "0-0 of 0");
    press("Escape", "1-21 of 200");

    tmux("resize-window -x 170 -y 50");
    await_screen("1-47 of 200");
    await_screen(" POOL TROUBLE\n");
    tmux("resize-window -x 2 -y 2");
    await_screen("20\n");
    tmux("resize-window -x 30 -y 8");
    await_screen(" NODE STATUS MODEL >\n n200 up Pump ~pert\n");
    press("q", "status 0\n icanon");
}

static void follows_changes_and_a_restart_of_the_broker(void **state)
{
    const char *model = support_tiny_model("qwen3", "f32");
    struct rig *rig = rig_start(state, model, "telemetry.interval: 200ms\n");
    report(rig, "n1", "status", UP);
    report(rig, "n1", "info", "{'telemetry_interval_ms': 3600000}");
    report_load(rig, 1, 300, 0, 5);
    play_odd_node(rig);
    open_terminal(command(rig, ""));
    tmux("resize-window -x 170 -y 24");
    await_screen("!odd down ?]0;x??2J?? ?[31m - - - - - - - - - Süd泵 ??[2Jgone?\n");
    await_screen(" 1.5M - -\n");
    report_load(rig, 1, 300, 0, 6);
    await_screen(" 1.5M - new errors\n");
    report(rig, "odd", "status", "");
    await_screen("2 nodes, ");

    const char *path = rig->daemon.config_path;
    await_screen(support_format(" %.8s ", support_run("sha256sum %s", model).out));
    const char *config = support_read_file(path, NULL);
    support_write_file(path, "colour: red\n", 12);
    kill(rig->daemon.pid, SIGHUP);
    await_screen(" reload failed: ");
    support_write_file(path, config, strlen(config));
    kill(rig->daemon.pid, SIGHUP);
    await_screen("\n gw up ");

    kill(rig->daemon.pid, SIGSTOP);
    await_screen("!gw stale ");
    kill(rig->daemon.pid, SIGCONT);
    await_screen(" gw up ");

    client_close(&rig->client);
    broker_stop(&rig->broker);
    await_screen("Reconnecting; lost the broker");
    await_screen("!gw stale ");
    broker_start(&rig->broker);
    await_screen(" gw up ");
    daemon_end(&rig->daemon, SIGKILL);
    await_screen(" connection lost\n");
    rig->daemon = daemon_spawn(rig->daemon.config_path, NULL);
    await_screen(" restarted\n");
    press("C-c", "status 0\n icanon");
}

static void prints_plainly_on_a_dumb_terminal(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    play_odd_node(rig);
    open_terminal(support_format("TERM=dumb %s", command(rig, "")));
    support_assert_contains(await_screen("status 1\n"), "\nodd down ");
}

#define TERMINAL_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, close_terminal)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(prints_the_fleet_with_trouble_first),
        RIG_TEST(waits_for_the_telemetry_of_real_daemons),
        RIG_TEST(prints_no_control_codes),
        RIG_TEST(explains_what_is_wrong),
        TERMINAL_TEST(scrolls_sorts_filters_and_resizes),
        TERMINAL_TEST(follows_changes_and_a_restart_of_the_broker),
        TERMINAL_TEST(prints_plainly_on_a_dumb_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
