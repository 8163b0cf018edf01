/* Getting in: passwords, TLS, client certificates and WebSockets, whatever the proxy variables say. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/outage.h"

#define WEBSOCKETS "protocol websockets\nsocket_domain ipv4\n"

static void assert_served_on_second_port(struct rig *rig, const char *url_start, const char *yaml)
{
    outage_spawn(rig, url_start, rig->broker.second_port, yaml, NULL);
    outage_assert_up(rig);
    daemon_stop(&rig->daemon);
}

/* The second signal ends the wait for a broker that is out of reach. */
static void assert_refused_on_second_port(struct rig *rig, const char *url_start, const char *yaml,
                                          const char *cause)
{
    outage_spawn(rig, url_start, rig->broker.second_port, yaml, NULL);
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
    struct rig *rig = rig_start_broker(state, WEBSOCKETS "allow_anonymous true");
    assert_served_on_second_port(rig, "ws://127.0.0.1", "");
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
        RIG_TEST(test_login),
        RIG_TEST(test_refused_login_is_mended_without_a_restart),
        RIG_TEST(test_tls),
        RIG_TEST(test_tls_refuses_another_name),
        RIG_TEST(test_client_certificate),
        RIG_TEST(test_websocket),
        RIG_TEST(test_websocket_over_tls),
        RIG_TEST(test_websocket_refuses_another_name),
        RIG_TEST(test_proxy_variables_change_nothing),
    };
    return cmocka_run_group_tests(tests, outage_avoid_huge_pages, NULL);
}
