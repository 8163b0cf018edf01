/* The queue: order, bounds, retries, cancels, deadlines and shutdown. An endless answer holds the engine. */
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/endless.h"
#include "tests/support/process.h"
#include "tests/support/rig.h"

static void expect_done_in_order(struct rig *rig, const char *ids)
{
    for (char *rest = support_format("%s", ids); rest;)
        rig_expect(rig, strsep(&rest, " "), NULL);
}

static void test_priority_then_arrival(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    rig_send(rig, "c", SHORT);
    rig_send(rig, "a", SHORT ", \"priority\": 9");
    rig_send(rig, "d", SHORT);
    rig_send(rig, "b", SHORT ", \"priority\": 9");
    rig_await_reading(rig);
    rig_cancel(rig, "long");
    expect_done_in_order(rig, "a b c d");
}

static void test_clients_take_turns_within_a_priority(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    for (int i = 1; i <= 4; i++)
        rig_send(rig, support_format("m%d", i), SHORT);
    rig_send_as(rig, "a", "a1", SHORT);
    rig_send_as(rig, "a", "a2", SHORT);
    rig_send_as(rig, "b", "b1", SHORT);
    rig_send(rig, "urgent", SHORT ", \"priority\": 1");
    rig_await_reading(rig);
    rig_cancel(rig, "long");
    expect_done_in_order(rig, "urgent a1 b1 m1 a2 m2 m3 m4");
}

static void test_client_with_fewest_running_starts_first(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false),
                                ENDLESS_CONFIG "queue.parallel: 2\nmemory.limit: 2GiB");
    rig_occupy(rig, "long");
    rig_send_as(rig, "a", "hold", ENDLESS_REQUEST);
    client_await(&rig->client, TEST_BASE "/response/a/hold/stream");
    rig_send(rig, "m1", SHORT);
    rig_send_as(rig, "a", "a1", SHORT);
    rig_send_as(rig, "a", "a2", SHORT);
    rig_await_reading(rig);
    client_publish(&rig->client, TEST_BASE "/cancel/a", "hold");
    rig_expect(rig, "hold", "cancelled");
    expect_done_in_order(rig, "a1 a2 m1");
}

static void test_chatty_client_cannot_take_the_whole_queue(void **state)
{
    struct rig *rig = rig_start_occupied(state, "queue.max_waiting: 4");
    for (int i = 1; i <= 5; i++)
        rig_send(rig, support_format("m%d", i), SHORT ", \"priority\": 5");
    rig_expect(rig, "m5", "busy");
    rig_cancel(rig, "m4");
    rig_await_reading(rig); /* since a request is not displaced while it is being read */
    for (int i = 1; i <= 3; i++)
        rig_send_as(rig, "a", support_format("a%d", i), SHORT);
    support_assert_contains(rig_expect(rig, "m3", "busy").payload, "a client with fewer");
    rig_expect(rig, "a3", "busy");
    rig_send(rig, "m6", SHORT ", \"priority\": 5");
    rig_expect(rig, "m6", "busy");
    rig_send(rig, "urgent", SHORT ", \"pr\\u0069ority\": 9");
    rig_expect(rig, "m2", "busy");
    client_publish(&rig->client, TEST_BASE "/cancel/a", "a2");
    rig_expect(rig, "a2", "cancelled");
    rig_await_reading(rig);
    rig_cancel(rig, "long");
    expect_done_in_order(rig, "urgent m1 a1");
}

static void test_full_queue_says_busy(void **state)
{
    struct rig *rig = rig_start_occupied(state, "queue.max_waiting: 2");
    rig_send(rig, "1", SHORT);
    rig_send(rig, "2", SHORT);
    rig_send(rig, "3", SHORT);
    struct test_message busy = rig_expect(rig, "3", "busy");
    assert_true(json_is_true(message_find(&busy, "error.retryable")));
    struct test_message telemetry = rig_await_telemetry(rig, "queue_depth", 2);
    assert_int_equal(message_number(&telemetry, "active_requests"), 1);
    assert_true(message_number(&telemetry, "kv_used_bytes") > 0);
    rig_cancel(rig, "long");
    rig_expect(rig, "1", NULL);
    rig_expect(rig, "2", NULL);
}

/* One context takes 512 MiB, so the pool has no room for three halves of one. */
static void test_full_kv_pool_does_not_lengthen_the_queue(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false),
                                ENDLESS_CONFIG "queue.max_waiting: 1\nmemory.limit: 1200MiB");
    static const char whole_context[] = "\"prompt\": \"go\", \"max_tokens\": 2000000";
    rig_send(rig, "1", whole_context);
    rig_send(rig, "2", whole_context);
    rig_send(rig, "3", whole_context);
    rig_expect(rig, "3", "busy");
    rig_cancel(rig, "1");
    client_await(&rig->client, MY_REPLIES "2/stream");
}

static void test_requests_run_together(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false),
                                ENDLESS_CONFIG "queue.parallel: 3\nmemory.limit: 2GiB");
    rig_occupy(rig, "1");
    rig_occupy(rig, "2");
    rig_assert_serving(rig);
}

static void test_burst_gets_one_final_each(void **state)
{
    enum { N_REQUESTS = 1000 };
    struct rig *rig = rig_start(state, support_endless_model(false), "");
    for (int i = 0; i < N_REQUESTS; i++)
        rig_send(rig, support_format("%d", i), SHORT);
    json_t *seen = json_object();
    for (int i = 0; i < N_REQUESTS; i++) {
        struct test_message final = rig_next_final(rig);
        json_object_set_new(seen, message_string(&final, "id"), json_true());
    }
    assert_int_equal(json_object_size(seen), N_REQUESTS);
    json_decref(seen);
    rig_assert_serving(rig);
}

static void test_cancel(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    rig_send(rig, "7", SHORT);
    client_publish(&rig->client, TEST_BASE "/cancel/another", "long");
    client_publish(&rig->client, MY_CANCELS, "unknown");
    client_publish(&rig->client, MY_CANCELS, "{\"id\": 7}");
    struct test_message final = rig_expect(rig, "7", "cancelled");
    assert_null(message_find(&final, "text"));
    rig_await_reading(rig);
    client_publish(&rig->client, MY_CANCELS, "long\r\n");
    final = rig_expect(rig, "long", "cancelled");
    assert_true(strlen(message_string(&final, "text")) > 0);
    rig_assert_serving(rig);
}

static void test_deadlines(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    rig_send(rig, "1", SHORT ", \"timeout_ms\": 50");
    support_assert_contains(rig_expect(rig, "1", "expired").payload,
                            "50 ms passed while the request was waiting");
    client_send(&rig->client,
                &(struct test_message){ MY_REQUESTS, "{\"id\": 2, " SHORT "}", .expiry_s = 4000000000 });
    client_send(&rig->client, &(struct test_message){ MY_REQUESTS, "{\"id\": 3, " SHORT "}", .expiry_s = 2 });
    rig_expect(rig, "3", "expired");
    rig_cancel(rig, "long");
    rig_expect(rig, "2", NULL);
    daemon_stop(&rig->daemon);

    rig->daemon =
        daemon_start(&rig->broker, support_endless_model(false), ENDLESS_CONFIG "queue.timeout: 1s");
    rig_send(rig, "4", ENDLESS_REQUEST ", \"timeout_ms\": 900000");
    struct test_message final = rig_expect(rig, "4", "expired");
    support_assert_contains(final.payload, "1000 ms passed while the request was running");
    assert_true(strlen(message_string(&final, "text")) > 0);
}

static void test_expired_request_is_never_computed(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    rig_send(rig, "late", SHORT ", \"timeout_ms\": 20");
    rig_expect(rig, "late", "expired");
    struct test_message telemetry = rig_await_telemetry(rig, "errors_expired_total", 1);
    assert_int_equal(message_number(&telemetry, "prompt_tokens_total"), 0);
}

/* The whole prompt would take minutes. Had the prefill ended, there would be text. */
static void test_cancel_and_deadline_act_in_prefill(void **state)
{
    struct rig *rig =
        rig_start(state, support_endless_model(false), ENDLESS_CONFIG "telemetry.interval: 50ms");
    const char *members = support_format("\"prompt\": \"%s\"", rig_repeat("~", 250000));
    rig_send(rig, "1", members);
    rig_await_telemetry(rig, "active_requests", 1);
    client_publish(&rig->client, MY_CANCELS, "1");
    struct test_message final = rig_expect(rig, "1", "cancelled");
    assert_null(message_find(&final, "text"));
    /* A slow machine may still be tokenizing at the first deadline. */
    for (int timeout_ms = 1500; timeout_ms < 15000 && !strstr(final.payload, "was running");
         timeout_ms *= 3) {
        rig_send(rig, "2", support_format("%s, \"timeout_ms\": %d", members, timeout_ms));
        final = rig_expect(rig, "2", "expired");
    }
    support_assert_contains(final.payload, "while the request was running");
    assert_null(message_find(&final, "text"));
}

static bool is_replayed(struct rig *rig, const char *client, const char *members)
{
    rig_send_as(rig, client, "r", members);
    struct test_message final = rig_expect(rig, "r", NULL);
    return json_is_true(message_find(&final, "replayed"));
}

static void test_retry_gets_the_stored_answer(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), "telemetry.interval: 50ms");
    struct test_message request = { MY_REQUESTS, .payload = "{\"id\": 1, \"seed\": -1, " SHORT "}" };
    client_send(&rig->client, &request);
    struct test_message first = rig_expect(rig, "1", NULL);
    request.correlation = "retry";
    request.n_correlation_bytes = 5;
    client_send(&rig->client, &request);
    struct test_message again = client_receive(&rig->client);
    assert_string_equal(again.correlation, "retry");
    assert_true(json_is_true(message_find(&again, "replayed")));
    json_object_del(again.json, "replayed");
    assert_true(json_equal(first.json, again.json));
    struct test_message telemetry = rig_await_telemetry(rig, "replayed_total", 1);
    assert_int_equal(message_number(&telemetry, "completion_tokens_total"), 2);

    assert_false(is_replayed(rig, "me", SHORT));
    assert_false(is_replayed(rig, "you", SHORT));
    assert_false(is_replayed(rig, "me", SHORT ", \"seed\": 1"));
    assert_true(is_replayed(rig, "me", SHORT));
}

static void test_errors_are_not_stored_and_the_window_ends(void **state)
{
    struct rig *rig = rig_start_occupied(state, "queue.retry_window: 50ms");
    rig_send(rig, "r", SHORT);
    rig_cancel(rig, "r");
    rig_cancel(rig, "long");
    assert_false(is_replayed(rig, "me", SHORT));
    for (double start_ms = monotonic_ms(); is_replayed(rig, "me", SHORT);)
        assert_true(process_keep_waiting(start_ms));
}

static void test_same_payload_joins(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    rig_send(rig, "long", ENDLESS_REQUEST);
    struct test_message request = { MY_REQUESTS, "{\"id\": 1, " SHORT "}", .correlation = "first",
                                    .n_correlation_bytes = 5 };
    client_send(&rig->client, &request);
    request.correlation = "retry";
    client_send(&rig->client, &request);
    rig_await_reading(rig);
    rig_cancel(rig, "long");
    assert_string_equal(rig_expect(rig, "1", NULL).correlation, "retry");
    rig_assert_serving(rig);
}

static void test_other_payload_waits_for_the_earlier_request(void **state)
{
    struct rig *rig = rig_start(state, support_endless_model(false), ENDLESS_CONFIG);
    rig_send(rig, "x", ENDLESS_REQUEST ", \"timeout_ms\": 500");
    rig_send(rig, "x", "\"prompt\": 1");
    rig_send(rig, "x", SHORT ", \"priority\": 9");
    rig_expect(rig, "x", "expired");
    rig_expect(rig, "x", "bad_request");
    rig_expect(rig, "x", NULL);
}

static void test_sigterm_gives_every_request_a_final(void **state)
{
    struct rig *rig = rig_start_occupied(state, "");
    for (int i = 0; i < 40; i++)
        rig_send(rig, support_format("%d", i), SHORT);
    rig_await_reading(rig);
    assert_int_equal(daemon_end(&rig->daemon, SIGTERM), 0);
    struct test_message final = rig_expect(rig, "long", "shutting_down");
    assert_true(strlen(message_string(&final, "text")) > 0);
    for (int i = 0; i < 40; i++)
        rig_expect(rig, support_format("%d", i), "shutting_down");
    struct test_message status = daemon_await_status(&rig->broker, "down");
    assert_string_equal(message_string(&status, "reason"), "stopped");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_priority_then_arrival),
        RIG_TEST(test_clients_take_turns_within_a_priority),
        RIG_TEST(test_client_with_fewest_running_starts_first),
        RIG_TEST(test_chatty_client_cannot_take_the_whole_queue),
        RIG_TEST(test_full_queue_says_busy),
        RIG_TEST(test_full_kv_pool_does_not_lengthen_the_queue),
        RIG_TEST(test_requests_run_together),
        RIG_TEST(test_burst_gets_one_final_each),
        RIG_TEST(test_cancel),
        RIG_TEST(test_deadlines),
        RIG_TEST(test_expired_request_is_never_computed),
        RIG_TEST(test_cancel_and_deadline_act_in_prefill),
        RIG_TEST(test_retry_gets_the_stored_answer),
        RIG_TEST(test_errors_are_not_stored_and_the_window_ends),
        RIG_TEST(test_same_payload_joins),
        RIG_TEST(test_other_payload_waits_for_the_earlier_request),
        RIG_TEST(test_sigterm_gives_every_request_a_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
