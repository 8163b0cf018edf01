/* Requests through engine.h, on the tiny models. */
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "format/gguf.h"
#include "generate/batch.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/convert/convert.h"

#define N_PARALLEL 4

static struct engine_options tiny_options(const char *name, uint32_t context, uint32_t n_parallel)
{
    return (struct engine_options){
        .model_path = support_tiny_model(name, "q8_0"),
        .chat_format = strcmp(name, "lfm2") == 0 ? "lfm2.5" : NULL, /* needs no markers for tools */
        .context = context,
        .n_parallel = n_parallel,
    };
}

static struct engine *open_tiny(const char *name, uint32_t context, uint32_t n_parallel)
{
    return generate_open(tiny_options(name, context, n_parallel));
}

/* A random model ends its answer at any time. This finds a seed with which it does not, and that answer. */
static struct engine_request long_request(struct engine *engine, const char *text, uint32_t max_tokens,
                                          struct outcome *outcome)
{
    struct engine_request request = generate_request(text, max_tokens, 0);
    request.raw = true;
    do {
        assert_true(++request.sampling.seed < 100);
        generate(engine, request, outcome);
    } while (outcome->finish != FINISH_LENGTH);
    return request;
}

static void assert_refused(struct engine *engine, struct engine_request request, enum error_code code,
                           const char *cause)
{
    struct outcome outcome;
    struct error err;
    assert_int_equal(engine_validate(engine, &request, &err), code == ERR_BUSY ? 0 : -1);
    assert_int_equal(generate_submit(engine, request, &outcome, &err), -1);
    assert_int_equal(err.code, code);
    support_assert_contains(err.text, cause);
}

/* Twelve requests pass through four places, so they join and leave at many different steps. */
static void check_alone_and_together(const char *name)
{
    enum { N_REQUESTS = 12 };
    static struct outcome alone[N_REQUESTS], together[N_REQUESTS];
    struct engine_request requests[N_REQUESTS];
    struct engine *engine = open_tiny(name, 512, 1);
    for (size_t i = 0; i < N_REQUESTS; i++) {
        requests[i] = generate_request(generate_text(1 + i * 97 % 300, i), 5 + i * 13 % 50, i);
        requests[i].sampling.repeat_penalty = i % 2 ? 1.2f : 1;
        generate(engine, requests[i], &alone[i]);
        assert_int_equal(alone[i].n_events, alone[i].usage.n_completion_tokens);
    }
    engine_close(engine);

    struct engine_options options = tiny_options(name, 512, N_PARALLEL);
    options.n_threads = 2;
    engine = generate_open(options);
    size_t n_submitted = 0, n_running, most_running = 0;
    do {
        struct error err;
        if (n_submitted < N_REQUESTS)
            n_submitted += generate_submit(engine, requests[n_submitted], &together[n_submitted], &err) == 0;
        n_running = engine_step(engine);
        most_running = max_size(most_running, n_running);
    } while (n_running > 0 || n_submitted < N_REQUESTS);
    for (size_t i = 0; i < N_REQUESTS; i++)
        generate_assert_same(&together[i], &alone[i]);
    assert_int_equal(most_running, N_PARALLEL);
    assert_string_not_equal(alone[1].text, alone[2].text);
    assert_int_equal(engine_kv_used_bytes(engine), 0);
    engine_close(engine);
}

static void the_text_is_the_same_alone_and_in_a_full_batch(void **state)
{
    (void)state;
    for (const char *const *name = support_tiny_names; *name; name++)
        check_alone_and_together(*name);
}

static void the_largest_batch_runs(void **state)
{
    (void)state;
    static struct outcome expected, outcomes[ENGINE_MAX_PARALLEL];
    struct engine *engine = open_tiny("gemma4", 64, ENGINE_MAX_PARALLEL);
    struct engine_request request = long_request(engine, "12345", 10, &expected);
    struct error err;
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        assert_int_equal(generate_submit(engine, request, &outcomes[i], &err), 0);
    while (engine_step(engine) > 0)
        continue;
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        generate_assert_same(&outcomes[i], &expected);
    engine_close(engine);
}

static void a_stream_flows_while_a_long_prompt_is_read(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("llama", 1024, 2);
    struct outcome flowing, waiting;
    struct error err;
    struct engine_request request = long_request(engine, "1", 20, &flowing);
    assert_int_equal(generate_submit(engine, request, &flowing, &err), 0);
    assert_int_equal(generate_submit(engine, generate_request(generate_text(700, 1), 1, 1), &waiting, &err),
                     0);
    size_t n_steps = 0;
    while (waiting.n_events == 0) {
        engine_step(engine);
        assert_int_equal(flowing.n_events, ++n_steps);
    }
    /* The first pass has no stream in it yet. */
    assert_int_equal(
        n_steps, 1 + div_up(waiting.usage.n_prompt_tokens - (FORWARD_MAX_TOKENS - 1), BATCH_CHUNK_TOKENS));
    assert_true(waiting.usage.prefill_ms > 0 && flowing.usage.decode_ms > 0);
    engine_close(engine); /* with a job still running */
}

/* In this model every layer slides, over 23 positions. */
static void a_sliding_model_needs_few_pages_far_past_its_window(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("phi3", 4096, 1);
    struct outcome outcome;
    struct error err;
    struct engine_request request = long_request(engine, "1", 2, &outcome);
    assert_int_equal(generate_submit(engine, request, &outcome, &err), 0);
    engine_step(engine);
    uint64_t page_bytes = engine_kv_used_bytes(engine);
    engine_step(engine);

    request = long_request(engine, generate_text(3900, 1), 70, &outcome);
    assert_int_equal(generate_submit(engine, request, &outcome, &err), 0);
    while (engine_step(engine) > 0)
        assert_in_range(engine_kv_used_bytes(engine), page_bytes,
                        (outcome.n_events > 1 ? 2 : 5) * page_bytes);
    assert_true(outcome.usage.n_prompt_tokens > 3000);
    engine_close(engine);
}

static void a_full_pool_says_busy_and_is_reused(void **state)
{
    (void)state;
    struct engine_options options = {
        .model_path = support_tiny_model("qwen3", "q8_0"), .context = 8192, .n_parallel = 3, .n_threads = 1
    };
    struct engine *engine = generate_open(options);
    options.limit_bytes = engine_info(engine)->min_limit_bytes;
    engine_close(engine);
    engine = generate_open(options);
    uint32_t pool_tokens = engine_info(engine)->kv_pool_tokens;
    assert_in_range(pool_tokens, 8192, 2 * 8192 - 1);

    /* Two of these are a page more than the pool holds. */
    struct engine_request large = generate_request("1", pool_tokens / 2, 1),
                          small = generate_request("2", 8, 2);
    struct outcome outcomes[3];
    struct error err;
    large.raw = true;
    for (int round = 0; round < 3; round++) {
        assert_int_equal(generate_submit(engine, large, &outcomes[0], &err), 0);
        assert_refused(engine, large, ERR_BUSY, "KV pool");
        assert_int_equal(generate_submit(engine, small, &outcomes[1], &err), 0);
        assert_int_equal(generate_submit(engine, small, &outcomes[2], &err), 0);
        assert_refused(engine, small, ERR_BUSY, "running");
        engine_step(engine);
        engine_cancel(engine, outcomes[0].job);
        while (engine_step(engine) > 0)
            continue;
        generate_assert_same(&outcomes[1], &outcomes[2]);
    }
    engine_close(engine);
}

static void a_cancel_acts_at_once_and_disturbs_nobody(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("lfm2", 1024, 2);
    struct outcome expected, bystander, cancelled;
    struct error err;
    struct engine_request request = long_request(engine, generate_text(300, 1), 12, &expected);
    /* Before its first step, in prefill, and in decoding. A snapshot costs the prompt one more pass. */
    const uint32_t steps_and_tokens[][2] = { { 0, 0 }, { 1, 0 }, { 4 + div_up(300, FORWARD_MAX_TOKENS), 4 } };
    for (size_t i = 0; i < COUNT_OF(steps_and_tokens); i++) {
        /* With an empty cache, the bystander waits for the other to compute their prompt. */
        engine_close(engine);
        engine = open_tiny("lfm2", 1024, 2);
        assert_int_equal(generate_submit(engine, request, &cancelled, &err), 0);
        assert_int_equal(generate_submit(engine, request, &bystander, &err), 0);
        for (uint32_t step = 0; step < steps_and_tokens[i][0]; step++)
            assert_int_equal(engine_step(engine), 2);
        engine_cancel(engine, cancelled.job);
        assert_int_equal(cancelled.finish, FINISH_CANCELLED);
        assert_int_equal(cancelled.usage.n_completion_tokens, steps_and_tokens[i][1]);
        while (engine_step(engine) > 0)
            continue;
        generate_assert_same(&bystander, &expected);
        assert_int_equal(engine_kv_used_bytes(engine), 0);
    }
    engine_close(engine);
}

static void held_text_comes_out_unless_its_stop_matches(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("qwen3", 512, 1);
    struct outcome whole, start, outcome;
    struct error err;
    struct engine_request request = long_request(engine, "12", 20, &whole);
    const char *stop = support_format("%s, and what never comes", whole.text);
    request.max_tokens = 10;
    generate(engine, request, &start);
    request.stops = &stop;
    request.n_stops = 1;
    generate(engine, request, &outcome);
    generate_assert_same(&outcome, &start);

    request.max_tokens = 20;
    assert_int_equal(generate_submit(engine, request, &outcome, &err), 0);
    for (int step = 0; step < 10; step++)
        engine_step(engine);
    assert_string_equal(outcome.text, "");
    engine_cancel(engine, outcome.job);
    assert_string_equal(outcome.text, start.text);

    stop = whole.text + strlen(start.text);
    generate(engine, request, &outcome);
    assert_string_equal(outcome.text, start.text);
    engine_close(engine);
}

/* At this temperature every token is about as likely as any other, so sooner or later the markers come. */
static void thoughts_and_end_tokens_stay_out_of_the_text(void **state)
{
    (void)state;
    static const char *const names[] = { "qwen3", "gemma4" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct engine *engine = open_tiny(names[i], 512, 1);
        assert_true(engine_info(engine)->can_think);
        size_t n_with_thoughts = 0, n_ended = 0;
        for (uint64_t seed = 0; seed < 30; seed++) {
            struct outcome outcome;
            struct engine_request request = generate_request("Why?", 200, seed);
            request.think = true;
            request.sampling.temperature = 100;
            generate(engine, request, &outcome);
            const char *both = support_format("%s%s", outcome.text, outcome.thinking);
            assert_false(strstr(both, "think>") || strstr(both, "channel>") || strstr(both, "<channel") ||
                         strstr(both, "im_end"));
            n_with_thoughts += outcome.thinking[0] != '\0';
            n_ended += outcome.finish == FINISH_STOP;
        }
        assert_true(n_with_thoughts > 0 && n_ended > 0);
        engine_close(engine);
    }
}

static void the_context_is_used_to_its_last_position(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("llama", 100, 1);
    struct outcome outcome;
    struct engine_request request = long_request(engine, generate_text(90, 1), UINT32_MAX, &outcome);
    assert_int_equal(outcome.usage.n_prompt_tokens, 90);
    assert_int_equal(outcome.usage.n_completion_tokens, 10);
    long_request(engine, generate_text(99, 1), 5, &outcome);
    assert_int_equal(outcome.usage.n_completion_tokens, 1);
    request.messages = generate_request(generate_text(100, 1), 1, 1).messages;
    assert_refused(engine, request, ERR_CONTEXT,
                   "the prompt has 100 tokens; the context holds 100, the answer");
    request.messages = generate_request(generate_text(5120, 1), 1, 1).messages;
    assert_refused(engine, request, ERR_CONTEXT, "the prompt has 5120 tokens; the context holds 100");
    engine_close(engine);
}

static void a_raw_prompt_has_one_bos_and_live_markers(void **state)
{
    (void)state;
    struct engine *engine = open_tiny("gemma3", 100, 1);
    struct outcome plain, with_bos;
    struct engine_request request = long_request(engine, "1<start_of_turn>", 5, &plain);
    assert_int_equal(plain.usage.n_prompt_tokens, 3);
    request.messages = generate_request("<bos>1<start_of_turn>", 1, 1).messages;
    generate(engine, request, &with_bos);
    generate_assert_same(&with_bos, &plain);
    engine_close(engine);
}

static void bad_requests_are_refused_by_cause(void **state)
{
    (void)state;
    struct engine_options options = { .model_path = support_tiny_model("qwen3", "q8_0"),
                                      .max_text_bytes = 500 };
    struct engine *engine = generate_open(options);
    const struct engine_request good = generate_request("Hello", 1, 1);
    assert_refused(engine, generate_request("", 1, 1), ERR_INVALID, "the prompt is empty");
    assert_refused(engine, generate_request("caf\xe9", 1, 1), ERR_INVALID, "UTF-8 at byte 3");
    assert_refused(engine, generate_request("Hello", 0, 1), ERR_INVALID, "max_tokens");
    assert_refused(engine, generate_request(generate_text(501, 1), 1, 1), ERR_INVALID,
                   "501 bytes; the limit is 500");

    struct engine_request request = good;
    request.n_messages = 0;
    assert_refused(engine, request, ERR_INVALID, "the prompt is empty");
    request.messages =
        (struct message[]){ message_of(ROLE_SYSTEM, "\xff", 1), message_of(ROLE_USER, "Hello", 5) };
    request.n_messages = 2;
    assert_refused(engine, request, ERR_INVALID, "message 1 is not valid UTF-8");
    request.raw = true;
    assert_refused(engine, request, ERR_INVALID, "one prompt");

    request = good;
    request.sampling.top_p = NAN;
    assert_refused(engine, request, ERR_INVALID, "top_p");

    const char *stops[ENGINE_MAX_STOPS + 1] = { generate_text(ENGINE_MAX_STOP_BYTES, 1), "" };
    request = good;
    request.stops = stops;
    request.n_stops = COUNT_OF(stops);
    assert_refused(engine, request, ERR_INVALID, "17 stop strings");
    request.n_stops = 2;
    assert_refused(engine, request, ERR_INVALID, "stop string 2 is empty");
    stops[1] = generate_text(ENGINE_MAX_STOP_BYTES + 1, 1);
    assert_refused(engine, request, ERR_INVALID, "stop string 2 has 257 bytes");
    stops[1] = "\xc3";
    assert_refused(engine, request, ERR_INVALID, "stop string 2 is not valid UTF-8");

    struct outcome outcome;
    generate(engine, good, &outcome);
    engine_close(engine);
    options.raw_only = true;
    engine = generate_open(options);
    assert_refused(engine, good, ERR_INVALID, "raw requests only");
    engine_close(engine);
}

static void damaged_weights_fail_the_job(void **state)
{
    (void)state;
    const char *path = support_tiny_model("llama", "f32"), *damaged_path = support_scratch("damaged.gguf");
    struct gguf *file;
    struct error err;
    size_t n_bytes;
    char *bytes = support_read_file(path, &n_bytes);
    assert_int_equal(gguf_open(&file, path, &err), 0);
    const struct gguf_tensor *tensor = gguf_find_tensor(file, "blk.0.ffn_down.weight");
    memset(bytes + tensor->offset, 0xff, tensor->n_bytes);
    gguf_close(file);
    support_write_file(damaged_path, bytes, n_bytes);

    struct engine *engine = generate_open((struct engine_options){ .model_path = damaged_path });
    struct outcome outcome;
    generate(engine, generate_request("Hello", 5, 1), &outcome);
    assert_int_equal(outcome.finish, FINISH_FAILED);
    support_assert_contains(outcome.failure, "damaged");
    engine_close(engine);
}

static float default_temperature(const char *fixture, const char *generation_config, bool thinks)
{
    struct convert_options options = { .directory = checkpoint_copy_new(fixture),
                                       .type = "f32",
                                       .quiet = true };
    options.output = support_format("%s.gguf", options.directory);
    checkpoint_copy_patch(options.directory, "generation_config.json", generation_config);
    struct error err;
    assert_int_equal(convert_checkpoint(&options, &err), 0);
    struct engine *engine = generate_open((struct engine_options){ .model_path = options.output });
    const struct engine_info *info = engine_info(engine);
    float temperature = (thinks ? info->thinking_sampling : info->sampling).temperature;
    engine_close(engine);
    return temperature;
}

static void a_recommended_temperature_is_the_default_even_if_zero(void **state)
{
    (void)state;
    assert_true(default_temperature("llama", "{'do_sample': true, 'temperature': 0.25}", false) == 0.25f);
    assert_true(default_temperature("llama", "{'do_sample': true, 'temperature': 0}", false) == 0);
}

static void qwen3_follows_its_makers_advice_for_each_mode(void **state)
{
    (void)state;
    static const char released[] = "{'do_sample': true, 'temperature': 0.6, 'top_p': 0.95}";
    assert_true(default_temperature("qwen3", released, false) == 0.7f);
    assert_true(default_temperature("qwen3", released, true) == 0.6f);
    assert_true(default_temperature("qwen3", "{'do_sample': true, 'temperature': 0.25}", false) == 0.25f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recommended_temperature_is_the_default_even_if_zero),
        cmocka_unit_test(qwen3_follows_its_makers_advice_for_each_mode),
        cmocka_unit_test(the_text_is_the_same_alone_and_in_a_full_batch),
        cmocka_unit_test(the_largest_batch_runs),
        cmocka_unit_test(a_stream_flows_while_a_long_prompt_is_read),
        cmocka_unit_test(a_sliding_model_needs_few_pages_far_past_its_window),
        cmocka_unit_test(a_full_pool_says_busy_and_is_reused),
        cmocka_unit_test(a_cancel_acts_at_once_and_disturbs_nobody),
        cmocka_unit_test(held_text_comes_out_unless_its_stop_matches),
        cmocka_unit_test(thoughts_and_end_tokens_stay_out_of_the_text),
        cmocka_unit_test(the_context_is_used_to_its_last_position),
        cmocka_unit_test(a_raw_prompt_has_one_bos_and_live_markers),
        cmocka_unit_test(bad_requests_are_refused_by_cause),
        cmocka_unit_test(damaged_weights_fail_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
