/* The connection to the broker: logins, TLS, versions, outages, and brokers with limits. */
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static void spawn(struct rig *rig, const char *url_start, int port, const char *yaml, const char *environment)
{
    const char *url = support_format("%s:%d", url_start, port);
    rig->daemon = daemon_spawn(daemon_configure(support_endless_model(false), url, yaml), environment);
}

static void assert_up(struct rig *rig)
{
    daemon_await_log(&rig->daemon, "connected to");
    daemon_await_status(&rig->broker, "up");
    rig_assert_serving(rig);
}

static void assert_served_on_second_port(struct rig *rig, const char *url_start, const char *yaml)
{
    spawn(rig, url_start, rig->broker.second_port, yaml, NULL);
    assert_up(rig);
    daemon_stop(&rig->daemon);
}

/* The second signal ends the wait for a broker that is out of reach. */
static void assert_refused_on_second_port(struct rig *rig, const char *url_start, const char *yaml,
                                          const char *cause)
{
    spawn(rig, url_start, rig->broker.second_port, yaml, NULL);
    daemon_await_log(&rig->daemon, cause);
    kill(rig->daemon.pid, SIGINT);
    daemon_stop(&rig->daemon);
    const char *log = support_read_file(rig->daemon.log_path, NULL);
    assert_null(strstr(log, "connected to"));
    assert_null(strstr(log, "sesame"));
}

static void test_login(void **state)
{
    struct rig *rig = rig_start_broker(
        state, support_format("password_file %s", broker_make_passwords("gw", "open sesame")));
    support_write_file(support_scratch("right"), "open sesame\r\n", 13);
    support_write_file(support_scratch("wrong"), "shut sesame\n", 12);
    for (int v5 = 0; v5 < 2; v5++) {
        const char *login =
            support_format("mqtt.version: %s\nmqtt.username: gw\nmqtt.password_file: ", v5 ? "5" : "3.1.1");
        assert_served_on_second_port(rig, "mqtt://127.0.0.1", support_format("%sright", login));
        assert_refused_on_second_port(rig, "mqtt://127.0.0.1", support_format("%swrong", login),
                                      "refused the connection: Not authorized");
    }
}

static struct rig *start_tls_broker(void **state, const char *name, const char *settings)
{
    broker_make_certificates();
    const char *stem = support_scratch(name);
    return rig_start_broker(
        state, support_format("allow_anonymous true\ncafile %s\ncertfile %s.pem\nkeyfile %s.key\n%s",
                              support_scratch("ca.pem"), stem, stem, settings));
}

static void test_tls(void **state)
{
    struct rig *rig = start_tls_broker(state, "server", "");
    assert_served_on_second_port(rig, "mqtts://127.0.0.1", "mqtt.tls.ca_file: ca.pem");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "mqtt.tls.ca_file: other_ca.pem",
                                  "certificate verify failed");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "", "certificate verify failed");
    assert_refused_on_second_port(rig, "tcp://127.0.0.1", "", "does it want TLS?");
}

static void test_tls_refuses_another_name(void **state)
{
    struct rig *rig = start_tls_broker(state, "stranger", "");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "mqtt.tls.ca_file: ca.pem", "another host name");
}

static void test_client_certificate(void **state)
{
    struct rig *rig = start_tls_broker(state, "server", "require_certificate true");
    assert_served_on_second_port(rig, "ssl://localhost",
                                 "mqtt.tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}");
    assert_refused_on_second_port(rig, "ssl://localhost", "mqtt.tls.ca_file: ca.pem", "certificate");
}

static void test_websocket(void **state)
{
    struct rig *rig =
        rig_start_broker(state, "protocol websockets\nsocket_domain ipv4\nallow_anonymous true");
    assert_served_on_second_port(rig, "ws://127.0.0.1", "");
}

static void test_proxy_variables_change_nothing(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    spawn(rig, "127.0.0.1", rig->broker.port, "",
          support_format("http_proxy=http://127.0.0.1:%d", rig->broker.second_port));
    assert_up(rig);
}

static void relay(int a, int b)
{
    struct pollfd fds[] = { { a, POLLIN, 0 }, { b, POLLIN, 0 } };
    char data[4096];
    while (poll(fds, 2, -1) > 0) {
        int from = fds[0].revents ? a : b;
        ssize_t n_bytes = read(from, data, sizeof data);
        if (n_bytes <= 0 || send(from == a ? b : a, data, (size_t)n_bytes, MSG_NOSIGNAL) != n_bytes)
            return;
    }
}

/* A broker from before version 5, in front of the real one: it refuses that version, or just hangs up. */
static _Noreturn void serve_3_1_1_only(int listener, int broker_port, bool answers)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct sockaddr_in broker = { AF_INET, htons((uint16_t)broker_port), { htonl(INADDR_LOOPBACK) }, { 0 } };
    for (;;) {
        int client = accept(listener, NULL, NULL), upstream = socket(AF_INET, SOCK_STREAM, 0);
        char start[512] = "";
        recv(client, start, 12, MSG_PEEK | MSG_WAITALL);
        if (memmem(start, 12, "MQTT\5", 5)) {
            recv(client, start, sizeof start, 0);
            send(client, "\x20\2\0\1", answers ? 4 : 0, MSG_NOSIGNAL);
        } else if (connect(upstream, (struct sockaddr *)&broker, sizeof broker) == 0) {
            relay(client, upstream);
        }
        close(upstream);
        close(client);
    }
}

static void test_falls_back_to_3_1_1(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (int answers = 0; answers < 2; answers++) {
        int port = support_free_port(), listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        struct sockaddr_in address = { AF_INET, htons((uint16_t)port), { htonl(INADDR_LOOPBACK) }, { 0 } };
        assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
        assert_int_equal(listen(listener, 4), 0);
        pid_t old_broker = fork();
        if (old_broker == 0)
            serve_3_1_1_only(listener, rig->broker.port, answers);
        close(listener);
        spawn(rig, "127.0.0.1", port, "", NULL);
        assert_up(rig);
        daemon_await_log(&rig->daemon, "with MQTT 3.1.1");
        daemon_stop(&rig->daemon);
        process_end(old_broker, SIGKILL);
    }
}

static void restart_broker(struct rig *rig)
{
    client_close(&rig->client);
    broker_start(&rig->broker);
    rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
}

static void test_broker_absent_at_boot(void **state)
{
    struct rig *rig = *state;
    rig->broker = broker_new(NULL);
    spawn(rig, "127.0.0.1", rig->broker.port, "", NULL);
    daemon_await_log(&rig->daemon, "ready");
    daemon_await_log(&rig->daemon, "nothing answers there");
    restart_broker(rig);
    assert_up(rig);
}

/* The daemon is held while the broker returns, so that the requester has subscribed before it publishes. */
static void test_finals_outlast_a_broker_restart(void **state)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false), ENDLESS_CONFIG "telemetry.interval: 50ms");
    rig_occupy(rig, "long");
    rig_send(rig, "short", ENDLESS_REQUEST ", \"timeout_ms\": 1000");
    client_await(&rig->client, MY_REPLIES "short/stream");
    kill(rig->broker.pid, SIGSTOP);
    usleep(1200000); /* no event can pass a frozen broker; meanwhile a final is sent, and not acknowledged */
    broker_stop(&rig->broker);
    daemon_await_log(&rig->daemon, "lost");
    kill(rig->daemon.pid, SIGSTOP);
    restart_broker(rig);
    kill(rig->daemon.pid, SIGCONT);

    rig_expect(rig, "short", "expired");
    client_await(&rig->client, MY_REPLIES "long/stream");
    daemon_await_status(&rig->broker, "up");
    rig_await_telemetry(rig, "reconnects_total", 1);
    client_publish(&rig->client, MY_CANCELS, "long");
    rig_expect(rig, "long", "cancelled");
}

static void test_will_reports_a_crash(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "");
    struct test_message up = daemon_await_status(&rig->broker, "up");
    assert_true(up.retained);
    daemon_end(&rig->daemon, SIGKILL);
    struct test_message down = daemon_await_status(&rig->broker, "down");
    assert_string_equal(message_string(&down, "reason"), "connection lost");
    assert_string_equal(message_string(&down, "boot_id"), message_string(&up, "boot_id"));
    assert_true(daemon_await_status(&rig->broker, "down").retained);
}

static void test_twin_is_suspected(void **state)
{
    struct rig *rig = rig_start(state, support_tiny_model("qwen3", "f32"), "");
    struct test_daemon twin = daemon_spawn(rig->daemon.config_path, NULL);
    daemon_await_log(&rig->daemon, "has another daemon this node name");
    daemon_end(&twin, SIGKILL);
}

static void test_answer_too_large_for_the_broker(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmax_packet_size 1500");
    for (int v5 = 0; v5 < 2; v5++) {
        rig->daemon =
            daemon_start(&rig->broker, support_endless_model(false), v5 ? "" : "mqtt.version: 3.1.1");
        rig_send(rig, "big", "\"prompt\": \"hi\", \"top_k\": 8, \"max_tokens\": 1500, \"stream\": false");
        support_assert_contains(rig_expect(rig, "big", "too_large").payload, "too large for the broker");
        rig_assert_serving(rig);
        daemon_stop(&rig->daemon);
    }
}

static void test_broker_with_narrow_terms(void **state)
{
    struct rig *rig =
        rig_start_broker(state, "allow_anonymous true\nretain_available false\nmax_qos 0\nmax_keepalive 10");
    spawn(rig, "127.0.0.1", rig->broker.second_port, "", NULL);
    daemon_await_log(&rig->daemon, "connected to");
    rig_send(rig, "1", "\"prompt\": \"hi\", \"max_tokens\": 2");
    support_assert_contains(client_await(&rig->client, MY_REPLIES "1").payload, "\"done\"");
    support_assert_contains(support_read_file(rig->broker.log_path, NULL), "slmd-gw (p5, c1, k10)");
}

static void test_refused_reply_is_logged(void **state)
{
    static const char acl[] = "topic read slm/gw/#\ntopic write slm/gw/status\ntopic write "
                              "slm/gw/info\ntopic write slm/gw/response/me/#\n";
    support_write_file(support_scratch("acl"), acl, strlen(acl));
    struct rig *rig =
        rig_start_broker(state, support_format("allow_anonymous true\nacl_file %s", support_scratch("acl")));
    spawn(rig, "127.0.0.1", rig->broker.second_port, "", NULL);
    assert_up(rig);
    client_publish(&rig->client, TEST_BASE "/request/you", "{");
    daemon_await_log(&rig->daemon, "the broker refused a reply: Not authorized");
    rig_assert_serving(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_login),
        RIG_TEST(test_tls),
        RIG_TEST(test_tls_refuses_another_name),
        RIG_TEST(test_client_certificate),
        RIG_TEST(test_websocket),
        RIG_TEST(test_proxy_variables_change_nothing),
        RIG_TEST(test_falls_back_to_3_1_1),
        RIG_TEST(test_broker_absent_at_boot),
        RIG_TEST(test_finals_outlast_a_broker_restart),
        RIG_TEST(test_will_reports_a_crash),
        RIG_TEST(test_twin_is_suspected),
        RIG_TEST(test_answer_too_large_for_the_broker),
        RIG_TEST(test_broker_with_narrow_terms),
        RIG_TEST(test_refused_reply_is_logged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
