/* Getting in: passwords, TLS, client certificates and WebSockets, whatever the proxy variables say. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/http.h"
#include "tests/support/outage.h"
#include "tests/support/tiny.h"

#define WEBSOCKETS "protocol websockets\nsocket_domain ipv4\n"

static void assert_served_on_second_port(struct rig *rig, const char *url_start, const char *yaml)
{
    outage_spawn(rig, url_start, rig->broker.second_port, yaml, NULL);
    outage_assert_up(rig);
    daemon_stop(&rig->daemon);
}

/* The second signal ends the wait for a broker that is out of reach. */
static void assert_refused(struct rig *rig, const char *url, const char *yaml, const char *cause)
{
    rig->daemon = daemon_spawn(daemon_configure(support_tiny_model("qwen3", "f32"), url, yaml), NULL);
    daemon_await_log(&rig->daemon, cause);
    kill(rig->daemon.pid, SIGINT);
    daemon_stop(&rig->daemon);
    const char *log = support_read_file(rig->daemon.log_path, NULL);
    assert_null(strstr(log, "connected to"));
    assert_null(strstr(log, "sesame"));
}

static void assert_refused_on_second_port(struct rig *rig, const char *url_start, const char *yaml,
                                          const char *cause)
{
    assert_refused(rig, support_format("%s:%d", url_start, rig->broker.second_port), yaml, cause);
}

/* The C library refuses a name with an empty label without asking any server. */
static void test_nobody_is_there(void **state)
{
    assert_refused(*state, "tcp://no..host", "", "cannot find that host");
    for (int tls = 0; tls < 2; tls++)
        assert_refused(*state, support_format("%s://127.0.0.1:%d", tls ? "ssl" : "tcp", support_free_port()),
                       "", "Connection refused");
}

static void test_silence(void **state)
{
    int port, listener = support_listen(&port);
    assert_refused(*state, support_format("tcp://127.0.0.1:%d", port), "", "no answer within 10 s");
    close(listener);
}

static void test_plain_port(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "", "does not answer in TLS");
    assert_refused_on_second_port(rig, "ws://127.0.0.1", "", "hung up at the WebSocket upgrade");
}

static void test_refused_upgrade_hides_the_token(void **state)
{
    struct http_server *server = http_start();
    const char *url = support_format("ws%s/sesame?token=sesame", http_url(server) + strlen("http"));
    assert_refused(*state, url, "", "refused the WebSocket upgrade: HTTP/1.1 404");
    assert_true(http_count(server, "/sesame?token=sesame") > 0);
    static const char *const commands[] = { "top --once", "ask hi", "top --once --ca-file /dev/zero" };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        struct support_result result =
            support_run("%s %s --broker '%s'", support_program("slmctl"), commands[i], url);
        support_assert_contains(result.err, "ws://127.0.0.1:");
        assert_null(strstr(result.err, "sesame"));
    }
    http_stop(server);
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

static void test_refused_login_is_mended_without_a_restart(void **state)
{
    struct rig *rig =
        rig_start_broker(state, support_format("password_file %s", broker_make_passwords("gw", "second")));
    support_write_file(support_scratch("password"), "first", 5);
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port,
                 QUICK_RECONNECT "mqtt.username: gw\nmqtt.password_file: password", NULL);
    daemon_await_log(&rig->daemon, "refused the connection: Not authorized");
    support_write_file(support_scratch("password"), "second", 6);
    outage_assert_up(rig);

    struct footprint before = outage_footprint(rig);
    broker_configure(&rig->broker, support_format("password_file %s", broker_make_passwords("gw", "third")));
    support_write_file(rig->daemon.log_path, "", 0);
    outage_restart_broker(rig);
    daemon_await_log(&rig->daemon, "refused the connection: Not authorized");
    support_write_file(support_scratch("password"), "third", 5);
    outage_assert_up(rig);
    outage_assert_flat(rig, before);
}

static struct rig *start_tls_broker(void **state, const char *name, const char *settings)
{
    return rig_start_broker(state, support_format("%s%s", broker_tls_settings(name), settings));
}

static void test_tls(void **state)
{
    struct rig *rig = start_tls_broker(state, "server", "");
    assert_served_on_second_port(rig, "mqtts://127.0.0.1", "mqtt.tls.ca_file: ca.pem");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "mqtt.tls.ca_file: other_ca.pem",
                                  "certificate verify failed: self-signed certificate in certificate chain");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "", "certificate verify failed");
    assert_refused_on_second_port(rig, "tcp://127.0.0.1", "", "does it want TLS?");
}

static void test_tls_refuses_another_name(void **state)
{
    struct rig *rig = start_tls_broker(state, "stranger", "");
    assert_refused_on_second_port(rig, "ssl://127.0.0.1", "mqtt.tls.ca_file: ca.pem", "another host name");
}

static void test_tls_refuses_an_expired_certificate(void **state)
{
    broker_make_certificates();
    struct support_result made = support_run(
        "(cd %s && cp server.key expired.key && openssl req -new -key expired.key -subj /CN=localhost | "
        "openssl x509 -req -CA ca.pem -CAkey ca.key -days -1 -out expired.pem)",
        support_scratch("."));
    assert_int_equal(made.status, 0);
    struct rig *rig = start_tls_broker(state, "expired", "");
    assert_refused_on_second_port(rig, "ssl://localhost", "mqtt.tls.ca_file: ca.pem",
                                  "certificate has expired");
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
    struct rig *rig = rig_start_broker(state, WEBSOCKETS "allow_anonymous true");
    assert_served_on_second_port(rig, "ws://127.0.0.1", "");
    const char *url = support_format("ws://127.0.0.1:%d/mqtt?token=sesame", rig->broker.second_port);
    rig->daemon = daemon_spawn(daemon_configure(support_tiny_model("qwen3", "f32"), url, ""), NULL);
    daemon_await_log(&rig->daemon, "connected to ws://127.0.0.1:");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "sesame"));
}

static void test_websocket_over_tls(void **state)
{
    struct rig *rig = start_tls_broker(state, "server", WEBSOCKETS);
    assert_served_on_second_port(rig, "wss://127.0.0.1", "mqtt.tls.ca_file: ca.pem");
    assert_refused_on_second_port(rig, "wss://127.0.0.1", "mqtt.tls.ca_file: other_ca.pem",
                                  "certificate verify failed");
}

static void test_websocket_refuses_another_name(void **state)
{
    struct rig *rig = start_tls_broker(state, "stranger", WEBSOCKETS);
    assert_refused_on_second_port(rig, "wss://127.0.0.1", "mqtt.tls.ca_file: ca.pem", "another host name");
}

static void test_proxy_variables_change_nothing(void **state)
{
    struct rig *rig = start_tls_broker(state, "server", "");
    int port, proxy = support_listen(&port);
    const char *environment = "no_proxy= NO_PROXY= PAHO_C_CLIENT_USE_HTTP_PROXY=TRUE";
    static const char *const names[] = { "http_proxy", "https_proxy", "all_proxy",
                                         "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        environment = support_format("%s %s=http://127.0.0.1:%d", environment, names[i], port);
    outage_spawn(rig, "127.0.0.1", rig->broker.port, "", environment);
    outage_assert_up(rig);
    daemon_stop(&rig->daemon);
    outage_spawn(rig, "ssl://127.0.0.1", rig->broker.second_port, "mqtt.tls.ca_file: ca.pem", environment);
    outage_assert_up(rig);
    assert_int_equal(poll(&(struct pollfd){ proxy, POLLIN, 0 }, 1, 0), 0);
    close(proxy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_nobody_is_there),
        RIG_TEST(test_silence),
        RIG_TEST(test_plain_port),
        RIG_TEST(test_refused_upgrade_hides_the_token),
        RIG_TEST(test_login),
        RIG_TEST(test_refused_login_is_mended_without_a_restart),
        RIG_TEST(test_tls),
        RIG_TEST(test_tls_refuses_another_name),
        RIG_TEST(test_tls_refuses_an_expired_certificate),
        RIG_TEST(test_client_certificate),
        RIG_TEST(test_websocket),
        RIG_TEST(test_websocket_over_tls),
        RIG_TEST(test_websocket_refuses_another_name),
        RIG_TEST(test_proxy_variables_change_nothing),
    };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
