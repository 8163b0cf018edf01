/* Admission, the outbox and streaming, with no broker to drain them and events made by hand. */
#include <string.h>

#include "base/util.h"
#include "daemon/core/outbox.h"
#include "daemon/core/replay_cache.h"
#include "daemon/core/runtime.h"
#include "daemon/core/stats.h"
#include "daemon/core/stream.h"
#include "daemon/front/intake.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static struct runtime runtime;
static struct core core;
static struct stream stream;
static struct error err;

static void arrive_on(const char *topic, const char *id, size_t n_correlation_bytes)
{
    const char *payload = support_format("{\"id\": \"%s\", \"prompt\": \"a\", \"max_tokens\": 1}", id);
    intake_message(&(struct intake){ 0 }, &core,
                   &(struct mqtt_message){ .topic = topic,
                                           .payload = payload,
                                           .n_bytes = strlen(payload),
                                           .correlation = rig_repeat("c", n_correlation_bytes),
                                           .n_correlation_bytes = n_correlation_bytes });
}

static void arrive(const char *id, size_t n_correlation_bytes)
{
    arrive_on(MY_REQUESTS, id, n_correlation_bytes);
}

/* As the two threads prepare and start the oldest request. */
static void start_oldest(void)
{
    struct settings *settings;
    struct request *request = queue_next_to_prepare(core.queue, &settings);
    assert_int_equal(request_prepare(request, &settings->preparer, &err), 0);
    queue_end_preparing(core.queue, request, NULL);
    stream = (struct stream){ .core = &core };
    assert_ptr_equal(queue_next_to_start(core.queue, false, &stream.sends_tokens), request);
    assert_int_equal(
        result_open(&stream.result, request, engine_info(runtime.engine), runtime.sizing.answer_bytes, &err),
        0);
}

static void emit(const char *text, enum engine_finish finish)
{
    stream.next_message_ms = 0;
    stream_add_event(&stream,
                     &(struct engine_event){ .text = text, .n_text_bytes = strlen(text), .finish = finish });
}

/* As the session delivers the oldest entry; NULL if there is none. */
static const char *deliver(void)
{
    struct outbox_entry *entry = outbox_first(core.outbox, ENTRY_WAITING);
    if (!entry)
        return NULL;
    outbox_set_state(core.outbox, entry->id, ENTRY_DONE);
    return support_format("%s %s", entry->topic, entry->payload);
}

static double figure(const char *key)
{
    json_t *telemetry = json_object();
    stats_write(core.stats, telemetry);
    assert_non_null(json_object_get(telemetry, key));
    double value = json_number_value(json_object_get(telemetry, key));
    json_decref(telemetry);
    return value;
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
    assert_null(deliver());
    struct outbox_load load = outbox_load(core.outbox);
    assert_int_equal(load.n_bytes + load.n_reserved_bytes + queue_load(core.queue).n_bytes, 0);
}

static void test_streams_keep_to_their_rate(void **state)
{
    (void)state;
    arrive("1", 0);
    start_oldest();
    size_t n_messages = 0;
    double start_ms = monotonic_ms();
    for (int i = 0; i < 1000; i++) {
        stream_add_event(&stream, &(struct engine_event){ .text = "a", .n_text_bytes = 1 });
        n_messages += deliver() != NULL;
    }
    assert_in_range(n_messages, 1, 1 + (monotonic_ms() - start_ms) * 80 / 1000);
}

static void test_full_outbox_stops_admission(void **state)
{
    (void)state;
    for (int i = 0; figure("errors_busy_total") == 0; i++) {
        arrive(support_format("%d", i), 0);
        if (queue_load(core.queue).n_waiting > 0) {
            start_oldest();
            stream.sends_tokens = false;
            emit(rig_repeat("x", 10000), FINISH_STOP);
        }
    }
    assert_int_equal(figure("dropped_total"), 0);
    assert_int_equal(outbox_load(core.outbox).n_finals, figure("requests_total"));
    while (deliver())
        ;
    arrive("new", 0);
    assert_int_equal(queue_load(core.queue).n_waiting, 1);
}

/* The longest id and Correlation Data, and text that JSON makes six times as long. */
static void test_accepted_request_keeps_its_room_in_a_flood(void **state)
{
    (void)state;
    arrive(rig_repeat("i", TOPIC_MAX_LEVEL_BYTES), UINT16_MAX);
    start_oldest();
    for (int i = 0; figure("dropped_total") == 0; i++)
        arrive(support_format("%d", i), 1000);
    while (figure("dropped_total") == 1)
        arrive("last", 0);
    for (int i = 0; i < MAX_WARNINGS; i++)
        warnings_add(&stream.result.request->warnings, "%d%s", i, rig_repeat("\"", 200));
    while (!stream.result.is_full)
        emit("\x01\x02\x03\x04", FINISH_NONE);
    assert_int_equal(stream.result.text.n_bytes, runtime.sizing.answer_bytes / 24 * 4);
    emit("", FINISH_CANCELLED);
    assert_int_equal(figure("dropped_total"), 2);
    struct outbox_load load = outbox_load(core.outbox);
    assert_true(load.n_bytes + load.n_reserved_bytes <= runtime.sizing.outbox_bytes);

    const char *last = NULL;
    for (const char *message; (message = deliver());)
        last = message;
    support_assert_contains(last, "\"length\"");
}

static void test_lost_connection_repeats_finals_only(void **state)
{
    (void)state;
    arrive("1", 0);
    start_oldest();
    emit("a", FINISH_STOP);
    for (struct outbox_entry *entry; (entry = outbox_first(core.outbox, ENTRY_WAITING));)
        outbox_set_state(core.outbox, entry->id, ENTRY_SENT);
    outbox_rewind(core.outbox);
    support_assert_contains(deliver(), "\"done\"");
    assert_null(deliver());
}

static void test_a_topic_that_only_begins_like_the_request_topic_is_no_request(void **state)
{
    (void)state;
    arrive_on(TEST_BASE "/requested", "1", 0);
    assert_int_equal(figure("requests_total"), 1);
    assert_int_equal(queue_load(core.queue).n_waiting, 0); /* the task's job is in the backlog */
    assert_int_equal(outbox_load(core.outbox).n_finals, 0);
}

static void test_no_client_has_the_name_of_a_task_that_subscribes(void **state)
{
    (void)state;
    arrive_on(TEST_BASE "/request/watch", "1", 0);
    const char *refusal = deliver();
    support_assert_contains(refusal, TEST_BASE "/response/default/1 ");
    support_assert_contains(refusal, "is that of a task");
}

/* Large schemas leave room for only a few prepared requests, so this order may decide who runs at all. */
static void test_a_flood_of_jobs_keeps_no_caller_from_being_prepared(void **state)
{
    (void)state;
    arrive("1", 0);
    struct request job = { .payload = slice_of("hot"),
                           .subscriber = runtime.settings->config.tasks->tasks,
                           .topic = "in",
                           .deadline_ms = monotonic_ms() + 1e6 };
    route_set_task(&job.route, job.subscriber);
    for (int n_jobs = 0;; n_jobs++) {
        assert_in_range(n_jobs, 0, 8);
        assert_true(queue_add_job(core.queue, &job, runtime.settings));
        struct settings *settings;
        struct request *request = queue_next_to_prepare(core.queue, &settings);
        if (!request->subscriber)
            break;
        queue_end_preparing(core.queue, request, &(struct error){ .text = "done" });
    }
}

static bool is_stored(const struct replay_cache *cache, const char *client, int id, double now_ms)
{
    struct route route;
    snprintf(route.client, sizeof route.client, "%s", client);
    snprintf(route.id, sizeof route.id, "%d", id);
    return replay_cache_find(cache, &route, 7, now_ms) != NULL;
}

static void test_replay_cache_forgets_the_oldest_and_the_outdated(void **state)
{
    (void)state;
    struct replay_cache cache = { .max_bytes = MIB, .window_ms = 60000 };
    const char *done = rig_repeat("x", 10 * KIB);
    struct route route = { .client = "me" };
    for (int id = 0; id < 300; id++) {
        snprintf(route.id, sizeof route.id, "%d", id);
        replay_cache_add(&cache, &route, 7, done, id);
        assert_true(cache.n_bytes <= MIB);
    }
    assert_false(is_stored(&cache, "me", 190, 300));
    assert_true(is_stored(&cache, "me", 200, 300));
    assert_false(is_stored(&cache, "you", 200, 300));
    assert_false(is_stored(&cache, "me", 298, 60298));
    assert_true(is_stored(&cache, "me", 299, 60298));
    replay_cache_close(&cache);
}

static void test_speeds_cover_the_last_hundred_answers(void **state)
{
    (void)state;
    struct result result = { .request = &(struct request){ .arrival_ms = 0 },
                             .usage = { .n_prompt_tokens = 30,
                                        .n_cached_tokens = 10,
                                        .n_completion_tokens = 11,
                                        .prefill_ms = 100,
                                        .decode_ms = 500 } };
    for (int i = -49; i <= 100; i++) {
        result.first_token_ms = i > 0 ? i : 1e6;
        stats_add_result(core.stats, &result);
    }
    assert_true(figure("ttft_p50_ms") == 50 && figure("ttft_p95_ms") == 95);
    assert_true(figure("prefill_tok_s") == 200 && figure("decode_tok_s") == 20);
}

static int set_up(void **state)
{
    (void)state;
    const char *path =
        daemon_configure(support_tiny_model("qwen3", "f32"), "tcp://127.0.0.1:1",
                         "state.directory: none\ntasks: {watch: {subscribe: " TEST_BASE "/requested}}");
    runtime = (struct runtime){ 0 };
    if (settings_load(&runtime.settings, path, NULL, &err) || runtime_open(&runtime, &err) ||
        core_open(&core, runtime.settings, &runtime.sizing, 0, &err))
        fail_msg("%s", err.text);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    result_close(&stream.result);
    core_close(&core);
    runtime_close(&runtime);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    json_pool_install();
    const struct CMUnitTest tests[] = {
        TEST(test_slow_link_gets_tokens_coalesced),
        TEST(test_streams_keep_to_their_rate),
        TEST(test_full_outbox_stops_admission),
        TEST(test_accepted_request_keeps_its_room_in_a_flood),
        TEST(test_lost_connection_repeats_finals_only),
        TEST(test_a_topic_that_only_begins_like_the_request_topic_is_no_request),
        TEST(test_no_client_has_the_name_of_a_task_that_subscribes),
        TEST(test_a_flood_of_jobs_keeps_no_caller_from_being_prepared),
        cmocka_unit_test(test_replay_cache_forgets_the_oldest_and_the_outdated),
        TEST(test_speeds_cover_the_last_hundred_answers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
