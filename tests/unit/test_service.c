/* Admission, the outbox and streaming, with no broker to drain them and events made by hand. */
#include <string.h>

#include "base/util.h"
#include "daemon/core/stream.h"
#include "daemon/front/intake.h"
#include "tests/support/rig.h"

static struct config config;
static struct bounds bounds;
static struct service service;
static struct response response;
static const struct engine_info info = { .model_name = "m", .quantization = "F32" };

static void arrive(const char *id, size_t n_correlation_bytes)
{
    const char *payload = support_format("{\"id\": \"%s\", \"prompt\": \"a\"}", id);
    intake_message(&service, &(struct mqtt_message){ .topic = MY_REQUESTS,
                                                     .payload = payload,
                                                     .n_bytes = strlen(payload),
                                                     .correlation = rig_repeat("c", n_correlation_bytes),
                                                     .n_correlation_bytes = n_correlation_bytes });
}

/* As the worker starts the oldest request. */
static void start_oldest(void)
{
    struct request *request = service.queue.first;
    size_t n_bytes = outbox_answer_bytes(request->correlation_room, bounds.final_bytes);
    assert_true(outbox_promise(&service.outbox, n_bytes, 0));
    request->promised_bytes += n_bytes;
    queue_set_running(request, true);
    response_begin(&response, request, &(struct question){ .settings = config.generation });
}

static void emit(const char *text, enum engine_finish finish)
{
    response.next_stream_ms = 0;
    response_on_event(&(struct engine_event){
        .user = &response, .text = text, .n_text_bytes = strlen(text), .finish = finish });
}

/* As the link delivers the oldest letter; NULL if there is none. */
static const char *deliver(void)
{
    struct letter *letter = outbox_first(&service.outbox, LETTER_WAITING);
    if (!letter)
        return NULL;
    const char *payload = support_format("%.*s", (int)letter->n_payload_bytes, letter_payload(letter));
    letter->state = LETTER_DONE;
    outbox_sweep(&service.outbox);
    return payload;
}

static void test_slow_link_gets_tokens_coalesced(void **state)
{
    (void)state;
    arrive("1", 0);
    start_oldest();
    for (const char *c = "abcde"; *c; c++)
        emit(support_format("%c", *c), FINISH_NONE);
    support_assert_contains(deliver(), "\"seq\": 0, \"text\": \"a\"");
    support_assert_contains(deliver(), "\"seq\": 1, \"text\": \"b\"");
    assert_null(deliver());
    emit("f", FINISH_STOP);
    support_assert_contains(deliver(), "\"seq\": 2, \"text\": \"cdef\"");
    support_assert_contains(deliver(), "\"text\": \"abcdef\", \"finish_reason\": \"stop\"");
    assert_int_equal(service.outbox.used_bytes + service.outbox.promised_bytes, 0);
}

static void test_streams_keep_to_their_rate(void **state)
{
    (void)state;
    arrive("1", 0);
    start_oldest();
    size_t n_messages = 0;
    double start_ms = monotonic_ms();
    for (int i = 0; i < 1000; i++) {
        response_on_event(&(struct engine_event){ .user = &response, .text = "a", .n_text_bytes = 1 });
        n_messages += deliver() != NULL;
    }
    assert_in_range(n_messages, 1, 1 + (monotonic_ms() - start_ms) * 80 / 1000);
}

static void test_full_outbox_stops_admission(void **state)
{
    (void)state;
    for (int i = 0; service.stats.n_errors[CODE_BUSY] == 0; i++) {
        arrive(support_format("%d", i), 0);
        if (service.queue.first) {
            start_oldest();
            emit(rig_repeat("x", 10000), FINISH_STOP);
        }
    }
    assert_int_equal(service.stats.n_dropped, 0);
    assert_int_equal(outbox_count_finals(&service.outbox), service.stats.n_requests);
    while (deliver())
        ;
    arrive("new", 0);
    assert_non_null(service.queue.first);
}

/* The longest id and Correlation Data, and text that JSON makes six times as long. */
static void test_accepted_request_keeps_its_room_in_a_flood(void **state)
{
    (void)state;
    arrive(rig_repeat("i", TOPIC_MAX_LEVEL_BYTES), UINT16_MAX);
    start_oldest();
    for (int i = 0; service.stats.n_dropped == 0; i++)
        arrive(support_format("%d", i), 1000);
    while (service.stats.n_dropped == 1)
        arrive("last", 0);
    for (int i = 0; i < MAX_WARNINGS; i++)
        warnings_add(&response.warnings, "%d%s", i, rig_repeat("\"", 200));
    while (!response.is_full)
        emit("\x01\x02\x03\x04", FINISH_NONE);
    emit("", FINISH_CANCELLED);
    assert_int_equal(service.stats.n_dropped, 2);
    assert_int_equal(response.text.n_streamed_bytes, bounds.answer_bytes / 24 * 4);

    struct letter *final = outbox_find(&service.outbox, service.outbox.last_ticket);
    support_assert_contains(support_format("%.*s", (int) final->n_payload_bytes, letter_payload(final)),
                            "\"length\"");
}

static void test_lost_connection_repeats_finals_only(void **state)
{
    (void)state;
    arrive("1", 0);
    start_oldest();
    emit("a", FINISH_STOP);
    for (struct letter *letter; (letter = outbox_first(&service.outbox, LETTER_WAITING));)
        letter->state = LETTER_SENT;
    outbox_rewind(&service.outbox);
    support_assert_contains(deliver(), "\"done\"");
    assert_null(deliver());
}

static bool is_stored(const char *client, int id, double now_ms)
{
    struct route route = { .digest = 7 };
    snprintf(route.client, sizeof route.client, "%s", client);
    snprintf(route.id, sizeof route.id, "%d", id);
    return store_find(&service.store, &route, now_ms).text != NULL;
}

static void test_store_forgets_the_oldest_and_the_outdated(void **state)
{
    (void)state;
    struct slice done = { rig_repeat("x", 10 * KIB), 10 * KIB };
    struct route route = { .client = "me", .digest = 7 };
    for (int id = 0; id < 300; id++) {
        snprintf(route.id, sizeof route.id, "%d", id);
        store_add(&service.store, &route, done, id);
        assert_true(service.store.used_bytes <= bounds.store_bytes);
    }
    assert_false(is_stored("me", 190, 300));
    assert_true(is_stored("me", 200, 300));
    assert_false(is_stored("you", 200, 300));
    assert_false(is_stored("me", 298, 60298));
    assert_true(is_stored("me", 299, 60298));
}

static void test_speeds_cover_the_last_hundred_answers(void **state)
{
    (void)state;
    const struct engine_usage usage = { .n_prompt_tokens = 30,
                                        .n_cached_tokens = 10,
                                        .n_completion_tokens = 11,
                                        .prefill_ms = 100,
                                        .decode_ms = 500 };
    for (int i = -49; i <= 100; i++)
        stats_add_answer(&service.stats, &(struct sample){ i > 0 ? i : 1e6, usage });
    struct speeds speeds = stats_speeds(service.stats.recent, STATS_WINDOW);
    assert_true(speeds.ttft_p50_ms == 50 && speeds.ttft_p95_ms == 95);
    assert_true(speeds.prefill_tok_s == 200 && speeds.decode_tok_s == 20);
}

static int set_up(void **state)
{
    (void)state;
    struct error err;
    if (config_load(&config, NULL, &err) || config_set(&config, "node", TEST_NODE, &err))
        return -1;
    bounds_init(&bounds, &config);
    int result = service_open(&service, &config, &bounds, &info, &err);
    response_init(&response, &service, rig_repeat(" ", response_buffer_bytes(&bounds)));
    return result;
}

static int tear_down(void **state)
{
    (void)state;
    service_close(&service);
    config_free(&config);
    return 0;
}

int main(void)
{
    json_pool_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_slow_link_gets_tokens_coalesced, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_streams_keep_to_their_rate, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_full_outbox_stops_admission, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_accepted_request_keeps_its_room_in_a_flood, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_lost_connection_repeats_finals_only, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_store_forgets_the_oldest_and_the_outdated, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_speeds_cover_the_last_hundred_answers, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
