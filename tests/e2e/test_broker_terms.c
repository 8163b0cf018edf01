/* Brokers with limits of their own: an old version, small packets, no retained messages, no QoS 1. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/outage.h"
#include "tests/support/process.h"

enum front { REFUSES_5, HANGS_UP_ON_5, HANGS_UP_ONCE, REFUSES_WILL, REFUSES_RETAIN, HAS_QUOTA };

/* Gives its size, or 0. It must be shorter than 16 KiB. */
static size_t read_packet(int fd, uint8_t packet[3 + 16384], const uint8_t **body)
{
    if (recv(fd, packet, 2, MSG_WAITALL) != 2 || (packet[1] >= 128 && recv(fd, packet + 2, 1, 0) != 1))
        return 0;
    size_t n_head_bytes = packet[1] < 128 ? 2 : 3,
           n_bytes = (packet[1] & 127) + (packet[1] < 128 ? 0 : packet[2] % 128 * 128);
    *body = packet + n_head_bytes;
    return n_bytes == 0 || recv(fd, packet + n_head_bytes, n_bytes, MSG_WAITALL) > 0 ? n_head_bytes + n_bytes
                                                                                     : 0;
}

/* As hosted brokers do, it hangs up at a topic that it does not like, and may refuse more. The quota refuses
 * the first and the third result on "out". */
static bool pass_packet(int client, int broker, enum front front)
{
    static int n_results;
    uint8_t packet[3 + 16384];
    const uint8_t *body = packet;
    size_t n_bytes = read_packet(client, packet, &body);
    if (n_bytes == 0 || memmem(packet, n_bytes, "/me/disliked", 12) ||
        (front == REFUSES_RETAIN && (packet[0] & 0xf1) == 0x31))
        return false;
    if (front == REFUSES_WILL && packet[0] == 0x10 && (body[7] & 4))
        return send(client, "\x20\3\0\x87\0", 5, MSG_NOSIGNAL) < 0;
    if (front == HAS_QUOTA && packet[0] == 0x32 && memcmp(body, "\0\3out", 5) == 0 && n_results++ % 2 == 0 &&
        n_results < 4)
        return send(client, (uint8_t[]){ 0x40, 3, body[5], body[6], 0x97 }, 5, MSG_NOSIGNAL) > 0;
    return send(broker, packet, n_bytes, MSG_NOSIGNAL) > 0;
}

static void relay(int client, int broker, enum front front)
{
    struct pollfd fds[] = { { client, POLLIN, 0 }, { broker, POLLIN, 0 } };
    uint8_t packet[3 + 16384];
    const uint8_t *body;
    for (bool is_open = true; is_open && poll(fds, 2, -1) > 0;)
        is_open = fds[0].revents ? pass_packet(client, broker, front)
                                 : send(client, packet, read_packet(broker, packet, &body), MSG_NOSIGNAL) > 0;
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
        if (memmem(start, 12, "MQTT\5", 5) &&
            (front < HANGS_UP_ONCE || (front == HANGS_UP_ONCE && is_first))) {
            recv(client, start, sizeof start, 0);
            send(client, "\x20\2\0\1", front == REFUSES_5 ? 4 : 0, MSG_NOSIGNAL);
        } else if (connect(upstream, (struct sockaddr *)&broker, sizeof broker) == 0) {
            relay(client, upstream, front);
        }
        close(upstream);
        close(client);
    }
}

/* And a daemon behind it. */
static pid_t spawn_front(struct rig *rig, enum front front, const char *yaml)
{
    int port, listener = support_listen(&port);
    pid_t pid = fork();
    if (pid == 0)
        serve_front(listener, rig->broker.port, front);
    close(listener);
    outage_spawn(rig, "127.0.0.1", port, support_format(QUICK_RECONNECT "generation.stream: false\n%s", yaml),
                 NULL);
    return pid;
}

/* A kept session would repeat the requests whose acknowledgements the front has cut off. */
static pid_t start_front(struct rig *rig, enum front front)
{
    pid_t pid = spawn_front(rig, front, "mqtt.session_expiry: 0s");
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
    struct rig *rig = rig_start_broker(state, NULL);
    for (int v5 = 0; v5 < 2; v5++) {
        pid_t pid = start_front(rig, v5 ? HANGS_UP_ONCE : REFUSES_5);
        rig_send(rig, "next", "\"prompt\": \"hi\", \"max_tokens\": 1000, \"top_k\": 8");
        rig_send(rig, "disliked", SHORT); /* last, or the hang-up could cut the other off */
        rig_expect(rig, "next", NULL);
        daemon_await_log(&rig->daemon,
                         v5 ? "hangs up at every reply to " MY_REPLIES "disliked" : "it hangs up whenever");
        /* The broker may still hang up over the error, and a request in between is lost. */
        double start_ms = monotonic_ms();
        struct test_client asker = client_open(&rig->broker, true, MY_REPLIES "last");
        do
            rig_send(rig, "last", SHORT);
        while (poll(&(struct pollfd){ asker.fd, POLLIN, 0 }, 1, 200) == 0 && process_keep_waiting(start_ms));
        struct test_message last = client_receive(&asker);
        assert_string_equal(message_string(&last, "type"), "done");
        daemon_stop(&rig->daemon);
        client_close(&asker);
        client_close(&rig->client);
        rig->client = client_open(&rig->broker, true, TEST_BASE "/response/#");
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
    support_assert_contains(support_read_file(rig->broker.log_path, NULL), "slmd-gw (p5, c0, k10)");
}

static void test_refused_reply_is_trouble_until_one_passes(void **state)
{
    static const char acl[] =
        "topic read slm/gw/#\ntopic write slm/gw/status\ntopic write "
        "slm/gw/info\ntopic write slm/gw/response/me/#\ntopic write slm/gw/response/you/good\n";
    support_write_file(support_scratch("acl"), acl, strlen(acl));
    struct rig *rig =
        rig_start_broker(state, support_format("allow_anonymous true\nacl_file %s", support_scratch("acl")));
    outage_spawn(rig, "127.0.0.1", rig->broker.second_port, "", NULL);
    outage_assert_up(rig);
    client_publish(&rig->client, TEST_BASE "/request/you", "{");
    daemon_await_log(&rig->daemon, "the broker refused a reply: Not authorized");
    rig_assert_serving(rig);
    rig_await_trouble(rig, "the broker refuses results for slm/gw/response/you/: Not authorized");
    rig_send_as(rig, "you", "good", SHORT);
    rig_await_trouble(rig, "");
}

/* Had the second passed while the first was refused, it would have to come again. */
static void test_results_over_a_quota_come_later_and_in_order(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    struct test_client reader = client_open(&rig->broker, true, "out");
    pid_t pid = spawn_front(
        rig, HAS_QUOTA,
        "queue.parallel: 1\ntasks: {t: {subscribe: in, publish: out, prompt: '{payload}', max_tokens: 2}}");
    outage_assert_up(rig);
    for (int i = 0; i < 3; i++)
        client_publish(&rig->client, "in", support_format("%d", i));
    rig_await_trouble(rig, "the broker's quota is exceeded, so results wait");
    rig_assert_serving(rig);
    rig_await_trouble(rig, "");
    client_publish(&rig->client, "out", "{\"id\": \"end\"}");
    const char *ids[4] = { "", "", "", "" };
    while (strcmp(ids[3], "end") != 0) {
        struct test_message result = client_receive(&reader);
        memmove(ids, ids + 1, 3 * sizeof *ids);
        ids[3] = message_string(&result, "id");
    }
    assert_true(*ids[0] && strverscmp(ids[0], ids[1]) < 0 && strverscmp(ids[1], ids[2]) < 0);
    client_close(&reader);
    daemon_stop(&rig->daemon);
    process_end(pid, SIGKILL);
}

static void test_broker_that_takes_no_will_and_retains_nothing(void **state)
{
    struct rig *rig = rig_start_broker(state, NULL);
    for (enum front front = REFUSES_WILL; front <= REFUSES_RETAIN; front++) {
        pid_t pid = spawn_front(rig, front, "");
        daemon_await_log(&rig->daemon, "set mqtt.retain: false");
        daemon_end(&rig->daemon, SIGKILL);
        process_end(pid, SIGKILL);
        client_send(&rig->client, &(struct test_message){ TEST_BASE "/status", "", .retained = true });

        pid = spawn_front(rig, front, "mqtt.retain: false");
        daemon_await_log(&rig->daemon, "connected to");
        struct support_result result = support_run("%s ask hi --max-tokens 2 --node gw --broker %s",
                                                   support_program("slmctl"), rig->broker.url);
        assert_int_equal(result.status, 0);
        assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "trying again"));
        daemon_stop(&rig->daemon);
        process_end(pid, SIGKILL);
    }
    support_assert_contains(support_run("%s ask hi --silence 0.1 --node gw --broker %s",
                                        support_program("slmctl"), rig->broker.url)
                                .err,
                            "is slmd running?");
}

static void test_packet_size_that_is_configured_costs_no_connection(void **state)
{
    struct rig *rig = rig_start_broker(state, "allow_anonymous true\nmax_packet_size 1500");
    rig->daemon = daemon_start(&rig->broker, support_endless_model(false),
                               "mqtt.version: 3.1.1\nmqtt.max_packet_size: 1500B");
    rig_send(rig, "big", "\"prompt\": \"hi\", \"top_k\": 8, \"max_tokens\": 1500, \"stream\": false");
    rig_expect(rig, "big", "too_large");
    assert_null(strstr(support_read_file(rig->daemon.log_path, NULL), "trying again"));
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
        RIG_TEST(test_refused_reply_is_trouble_until_one_passes),
        RIG_TEST(test_results_over_a_quota_come_later_and_in_order),
        RIG_TEST(test_broker_that_takes_no_will_and_retains_nothing),
        RIG_TEST(test_packet_size_that_is_configured_costs_no_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
