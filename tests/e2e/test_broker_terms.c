/* Brokers with limits of their own: an old version, small packets, no retained messages, no QoS 1. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"

enum front { REFUSES_5, HANGS_UP_ON_5, HANGS_UP_ONCE };

/* Like a hosted broker at a topic beyond its limits, it hangs up at one that it does not like. */
static void relay(int a, int b)
{
    struct pollfd fds[] = { { a, POLLIN, 0 }, { b, POLLIN, 0 } };
    char data[4096];
    while (poll(fds, 2, -1) > 0) {
        int from = fds[0].revents ? a : b;
        ssize_t n_bytes = read(from, data, sizeof data);
        if (n_bytes > 0 && from == a && memmem(data, (size_t)n_bytes, "/me/disliked", 12))
            return;
        if (n_bytes <= 0 || send(from == a ? b : a, data, (size_t)n_bytes, MSG_NOSIGNAL) != n_bytes)
            return;
    }
}

/* Stands before the real broker, as one from before version 5 or as a proxy whose broker is late. */
static _Noreturn void serve_front(int listener, int broker_port, enum front front)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct sockaddr_in broker = { AF_INET, htons((uint16_t)broker_port), { htonl(INADDR_LOOPBACK) }, { 0 } };
    for (bool is_first = true;; is_first = false) {
        int client = accept(listener, NULL, NULL), upstream = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        char start[512] = "";
        recv(client, start, 12, MSG_PEEK | MSG_WAITALL);
        if (memmem(start, 12, "MQTT\5", 5) && (front != HANGS_UP_ONCE || is_first)) {
            recv(client, start, sizeof start, 0);
            send(client, "\x20\2\0\1", front == REFUSES_5 ? 4 : 0, MSG_NOSIGNAL);
        } else if (connect(upstream, (struct sockaddr *)&broker, sizeof broker) == 0) {
            relay(client, upstream);
        }
        close(upstream);
        close(client);
    }
}

/* And a daemon behind it, which is up when this returns. */
static pid_t start_front(struct rig *rig, enum front front)
{
    int port, listener = support_listen(&port);
    pid_t pid = fork();
    if (pid == 0)
        serve_front(listener, rig->broker.port, front);
    close(listener);
    outage_spawn(rig, "127.0.0.1", port, QUICK_RECONNECT "generation.stream: false", NULL);
    outage_assert_up(rig);
    return pid;
}

static void test_falls_back_to_3_1_1_only_if_it_must(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (enum front front = REFUSES_5; front <= HANGS_UP_ONCE; front++) {
        pid_t pid = start_front(rig, front);
        daemon_await_log(&rig->daemon, front == HANGS_UP_ONCE ? "with MQTT 5" : "with MQTT 3.1.1");
        daemon_stop(&rig->daemon);
        process_end(pid, SIGKILL);
    }
}

static void test_reply_that_the_broker_hangs_up_over_is_given_up(void **state)
{
    /* Nagle's algorithm would hold the second request back until the connection has ended. */
    struct rig *rig = rig_start_broker(state, "set_tcp_nodelay true");
    for (int v5 = 0; v5 < 2; v5++) {
        pid_t pid = start_front(rig, v5 ? HANGS_UP_ONCE : REFUSES_5);
        kill(rig->daemon.pid, SIGSTOP); /* so that it reads both */
        rig_send(rig, "disliked", SHORT);
        rig_send(rig, "next", "\"prompt\": \"hi\", \"max_tokens\": 200, \"top_k\": 8");
        kill(rig->daemon.pid, SIGCONT);
        rig_expect(rig, "next", NULL);
        daemon_await_log(&rig->daemon,
                         v5 ? "hangs up at every reply to " MY_REPLIES "disliked" : "it hangs up whenever");
        rig_assert_serving(rig);
        daemon_stop(&rig->daemon);
        process_end(pid, SIGKILL);
    }
}

/* This limit is not announced, and costs no connection. */
static void test_answer_that_the_broker_refuses_for_its_size(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmessage_size_limit 1500");
    rig->daemon = daemon_start(&rig->broker, support_endless_model(false), "");
    rig_send(rig, "big", "\"prompt\": \"hi\", \"top_k\": 8, \"max_tokens\": 1500, \"stream\": false");
    support_assert_contains(rig_expect(rig, "big", "too_large").payload, "too large for the broker");
    rig_assert_serving(rig);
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

static void test_reports_too_large_for_the_broker(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmax_packet_size 600");
    for (int v5 = 0; v5 < 2; v5++) {
        outage_spawn(
            rig, "127.0.0.1", rig->broker.port,
            support_format(QUICK_RECONNECT "telemetry.interval: 50ms\nmqtt.version: %s", v5 ? "5" : "3.1.1"),
            NULL);
        daemon_await_log(&rig->daemon, "the info is too large");
        if (!v5)
            daemon_await_log(&rig->daemon, "the telemetry is too large");
        outage_assert_up(rig);
        support_write_file(rig->daemon.log_path, "", 0);
        usleep(300000); /* several rounds of telemetry */
        rig_assert_serving(rig);
        assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "lost"));
        daemon_stop(&rig->daemon);
    }
}

static void test_broker_with_narrow_terms(void **state)
{
    struct rig *rig =
        rig_start_broker(state, "allow_anonymous true\nretain_available false\nmax_qos 0\nmax_keepalive 10");
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port, "", NULL);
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
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port, "", NULL);
    outage_assert_up(rig);
    client_publish(&rig->client, TEST_BASE "/request/you", "{");
    daemon_await_log(&rig->daemon, "the broker refused a reply: Not authorized");
    rig_assert_serving(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_falls_back_to_3_1_1_only_if_it_must),
        RIG_TEST(test_reply_that_the_broker_hangs_up_over_is_given_up),
        RIG_TEST(test_answer_that_the_broker_refuses_for_its_size),
        RIG_TEST(test_answer_too_large_for_the_broker),
        RIG_TEST(test_reports_too_large_for_the_broker),
        RIG_TEST(test_broker_with_narrow_terms),
        RIG_TEST(test_refused_reply_is_logged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
