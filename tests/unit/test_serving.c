/* Batching, the prefix cache and speculation through engine.h: what they save, and that no answer changes. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "generate/batch.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

#define N_PARALLEL 4
#define N_CASES 12
#define CONTEXT 448

/* Requests to one model, and what each gave as the only one that an engine ever saw. */
struct cases {
    struct engine_options options;
    struct engine_request requests[N_CASES];
    struct outcome alone[N_CASES];
};

static struct engine_options tiny_options(const char *name, uint32_t context)
{
    return (struct engine_options){ .model_path = support_tiny_model(name, "q8_0"),
                                    .raw_only = true,
                                    .context = context,
                                    .n_threads = 1,
                                    .n_parallel = N_PARALLEL };
}

/* The limit at which the pool holds one context and no more. */
static uint64_t tightest_limit(struct engine_options options)
{
    struct engine *engine;
    struct error err;
    options.limit_bytes = 1;
    assert_int_equal(engine_open(&engine, &options, &err), 0);
    uint64_t n_bytes = plan_total(&engine_info(engine)->plan);
    engine_close(engine);
    return n_bytes;
}

static struct engine_request raw_request(const char *start, const char *rest, uint32_t max_tokens,
                                         uint64_t seed)
{
    struct engine_request request = generate_request(support_format("%s%s", start, rest), max_tokens, seed);
    request.raw = true;
    return request;
}

static void submit(struct engine *engine, struct engine_request request, struct outcome *outcome)
{
    struct error err;
    if (generate_submit(engine, request, outcome, &err) < 0)
        fail_msg("%s", err.text);
}

/* Returns the number of passes. */
static size_t drain(struct engine *engine)
{
    size_t n_passes = 1;
    while (engine_step(engine) > 0)
        n_passes++;
    return n_passes;
}

/* Three starts, with tails of many lengths. A penalty below 1 and a choice of two make a random model repeat
 * itself often, but not always, so that drafts are both accepted and rejected. */
static void make_cases(struct cases *cases, const char *name)
{
    cases->options = tiny_options(name, CONTEXT);
    for (size_t i = 0; i < N_CASES; i++) {
        struct engine_request *request = &cases->requests[i];
        *request =
            raw_request(generate_text(45 + i % 3 * 100, i % 3), generate_text(i * 37 % 90, 9 + i), 100, i);
        request->sampling.top_k = 2;
        request->sampling.temperature = (float)(i * i) * 0.005f;
        request->sampling.repeat_penalty = i % 4 ? 0.2f : 1;
        struct engine *engine = generate_open(cases->options);
        generate(engine, *request, &cases->alone[i]);
        assert_int_equal(cases->alone[i].usage.n_cached_tokens + cases->alone[i].usage.n_drafted_tokens, 0);
        engine_close(engine);
    }
    assert_int_not_equal(cases->alone[0].logits_hash, cases->alone[1].logits_hash);
}

static void check_full_batches(const struct cases *cases)
{
    static struct outcome outcomes[N_CASES];
    struct engine_options options = cases->options;
    options.n_parallel = N_CASES;
    options.n_threads = 2;
    struct engine *engine = generate_open(options);
    for (size_t i = 0; i < N_CASES; i++)
        submit(engine, cases->requests[i], &outcomes[i]);
    drain(engine);
    for (size_t i = 0; i < N_CASES; i++)
        generate_assert_same(&outcomes[i], &cases->alone[i]);
    engine_close(engine);
}

/* First after a prompt with the same start, and then after itself. */
static void check_cache_hits(const struct cases *cases, uint32_t max_lost)
{
    struct engine *engine = generate_open(cases->options);
    struct outcome outcome;
    for (size_t i = 0; i < N_CASES; i++) {
        generate(engine, cases->requests[i], &outcome);
        generate_assert_same(&outcome, &cases->alone[i]);
        generate(engine, cases->requests[i], &outcome);
        generate_assert_same(&outcome, &cases->alone[i]);
        assert_in_range(outcome.usage.n_prompt_tokens - 1 - outcome.usage.n_cached_tokens, 0, max_lost);
    }
    engine_close(engine);
}

static void check_speculation(const struct cases *cases)
{
    size_t n_drafted = 0, n_accepted = 0;
    for (size_t i = 0; i < N_CASES; i++) {
        struct engine *engine = generate_open(cases->options);
        struct engine_request request = cases->requests[i];
        struct outcome outcome;
        request.speculate = true;
        generate(engine, request, &outcome);
        generate_assert_same(&outcome, &cases->alone[i]);
        n_drafted += outcome.usage.n_drafted_tokens;
        n_accepted += outcome.usage.n_accepted_tokens;
        engine_close(engine);
    }
    print_message("%s: %zu of %zu drafts accepted\n", strrchr(cases->options.model_path, '/') + 1, n_accepted,
                  n_drafted);
    assert_true(n_accepted > 0 && n_accepted < n_drafted);
}

/* All at once, with cancels, in a pool so small that requests are turned away and prefixes evicted. */
static void check_under_stress(const struct cases *cases, uint64_t seed)
{
    static struct outcome outcomes[N_PARALLEL];
    const struct outcome *expected[N_PARALLEL] = { NULL };
    struct engine_options options = cases->options;
    options.limit_bytes = tightest_limit(options) + 64 * KIB;
    struct engine *engine = generate_open(options);
    size_t n_finished = 0, n_refused = 0, n_cached = 0;
    for (size_t step = 0; step < 1000; step++) {
        size_t place = support_random(&seed) % N_PARALLEL, i = support_random(&seed) % N_CASES;
        struct outcome *outcome = &outcomes[place];
        struct engine_request request = cases->requests[i];
        struct error err;
        request.speculate = step % 4;
        if (!expected[place]) {
            expected[place] = generate_submit(engine, request, outcome, &err) == 0 ? &cases->alone[i] : NULL;
            n_refused += !expected[place];
        } else if (outcome->finish != FINISH_NONE) {
            generate_assert_same(outcome, expected[place]);
            n_finished++;
            n_cached += outcome->usage.n_cached_tokens;
            expected[place] = NULL;
        } else if (support_random(&seed) % (outcome->n_events ? 60 : 3) == 0) {
            engine_cancel(engine, outcome->job);
            expected[place] = NULL;
        }
        engine_step(engine);
    }
    drain(engine);
    assert_true(n_finished > 0 && n_refused > 0 && n_cached > 0);
    assert_int_equal(engine_kv_used_bytes(engine), 0);
    submit(engine, raw_request("1", "", CONTEXT, 1), outcomes);
    engine_close(engine);
}

static void logits_and_text_are_the_same_however_a_request_is_served(void **state)
{
    (void)state;
    static struct cases cases;
    for (const char *const *name = support_tiny_names; *name; name++) {
        make_cases(&cases, *name);
        check_full_batches(&cases);
        check_cache_hits(&cases, support_tiny_is_recurrent(*name) ? 63 : 0);
        check_speculation(&cases);
        check_under_stress(&cases, (uint64_t)(name - support_tiny_names));
    }
}

static void a_cold_prefix_is_computed_once_for_a_burst(void **state)
{
    (void)state;
    static const char *const names[] = { "llama", "gemma3", "phi3", "lfm2", "lfm3", "qwen35" };
    static struct outcome outcomes[N_PARALLEL];
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        struct engine *engine = generate_open(tiny_options(names[n], 1024));
        for (size_t i = 0; i < N_PARALLEL; i++)
            submit(engine, raw_request(generate_text(600, 1), support_format(" %zu alarm", i), 1, i),
                   &outcomes[i]);
        size_t n_passes = drain(engine);
        assert_in_range(n_passes, 2, div_up(outcomes[0].usage.n_prompt_tokens, FORWARD_MAX_TOKENS) + 1);
        assert_int_equal(outcomes[0].usage.n_cached_tokens, 0);
        for (size_t i = 1; i < N_PARALLEL; i++)
            assert_in_range(outcomes[i].usage.n_prompt_tokens - outcomes[i].usage.n_cached_tokens, 1,
                            KV_PAGE_TOKENS + 8);
        engine_close(engine);
    }
}

static void alarms_behind_a_warm_system_prompt_share_a_small_pool_and_one_pass(void **state)
{
    (void)state;
    static struct outcome outcomes[N_PARALLEL];
    struct engine_options options = tiny_options("llama", 768);
    options.raw_only = false;
    options.limit_bytes = tightest_limit(options);
    struct engine *engine = generate_open(options);
    assert_int_equal(engine_info(engine)->kv_pool_tokens, 768);

    struct message messages[] = { message_of(ROLE_SYSTEM, generate_text(500, 1), 500),
                                  message_of(ROLE_USER, "?", 1) };
    struct engine_request request = generate_request("", 1, 1);
    struct error err;
    request.messages = messages;
    request.n_messages = COUNT_OF(messages);
    assert_int_equal(engine_warm(engine, &request, &err), 0);
    drain(engine);
    assert_int_equal(engine_kv_used_bytes(engine), 0);
    request.max_tokens = 8;
    for (size_t i = 0; i < N_PARALLEL; i++) {
        messages[1] = message_of(ROLE_USER, support_format("%zu%s", i, generate_text(9, i)), 10);
        submit(engine, request, &outcomes[i]);
    }
    engine_step(engine);
    for (size_t i = 0; i < N_PARALLEL; i++) {
        assert_int_equal(outcomes[i].n_events, 1);
        assert_true(outcomes[i].usage.n_cached_tokens > 500);
    }
    engine_close(engine);
}

static void short_prompts_overtake_a_long_one_but_cannot_starve_it(void **state)
{
    (void)state;
    static struct outcome long_one, short_ones[N_PARALLEL - 1];
    struct engine *engine = generate_open(tiny_options("llama", 1024));
    submit(engine, raw_request("x", generate_text(959, 1), 1, 1), &long_one);
    size_t n_passes = 0, n_answered = 0;
    for (; long_one.finish == FINISH_NONE; n_passes++) {
        for (size_t i = 0; i < COUNT_OF(short_ones); i++)
            if (n_passes == 0 || short_ones[i].finish != FINISH_NONE)
                submit(engine, raw_request("", generate_text(FORWARD_MAX_TOKENS / 2, n_answered++), 1, 1),
                       &short_ones[i]);
        engine_step(engine);
        assert_true(n_passes > 0 || short_ones[0].finish != FINISH_NONE);
    }
    assert_in_range(n_passes, 2, 960 / 32);
    assert_true(n_answered > n_passes);
    engine_close(engine);
}

static int find_descriptor(const char *path)
{
    struct stat wanted, status;
    assert_int_equal(stat(path, &wanted), 0);
    for (int fd = 3; fd < 256; fd++)
        if (fstat(fd, &status) == 0 && status.st_dev == wanted.st_dev && status.st_ino == wanted.st_ino)
            return fd;
    fail_msg("%s is not open", path);
    return -1;
}

/* This model reads its embeddings from the file at every pass. Here the reads come back empty for a while. */
static void an_unreadable_model_fails_its_jobs_and_spoils_nothing(void **state)
{
    (void)state;
    static struct outcome expected, decoding, prefilling;
    struct engine_options options = tiny_options("llama3", 2048);
    struct engine_request request = raw_request("x", generate_text(1500, 1), 5, 1);
    struct engine *engine = generate_open(options);
    generate(engine, request, &expected);
    engine_close(engine);

    engine = generate_open(options);
    submit(engine, raw_request("1", "", 50, 1), &decoding);
    submit(engine, request, &prefilling);
    assert_int_equal(engine_step(engine), 2);
    int fd = find_descriptor(options.model_path), saved = dup(fd), empty = open("/dev/null", O_RDONLY);
    assert_int_equal(dup2(empty, fd), fd);
    assert_int_equal(engine_step(engine), 0);
    assert_true(decoding.finish == FINISH_FAILED && prefilling.finish == FINISH_FAILED);
    support_assert_contains(prefilling.failure, "can no longer be read");
    assert_int_equal(engine_kv_used_bytes(engine), 0);

    assert_int_equal(dup2(saved, fd), fd);
    generate(engine, request, &prefilling);
    generate_assert_same(&prefilling, &expected);
    assert_int_equal(prefilling.usage.n_cached_tokens, FORWARD_MAX_TOKENS - decoding.usage.n_prompt_tokens);
    close(saved);
    close(empty);
    engine_close(engine);
}

static void real_weights_that_quote_need_fewer_passes(void **state)
{
    (void)state;
    static const char line[] =
        "Close the inlet valve, remove the four bolts and check the seal for cracks.\n";
    static struct outcome plain, drafted;
    struct engine *engine = generate_open((struct engine_options){
        .model_path = support_download("smollm2-135m-q4_k_m.gguf"), .context = 128 });
    struct engine_request request = raw_request(support_format("%s%s", line, line), line, 64, 1);
    request.sampling.temperature = 0.3f;
    submit(engine, request, &plain);
    size_t n_plain = drain(engine);
    request.speculate = true;
    submit(engine, request, &drafted);
    size_t n_passes = drain(engine);
    generate_assert_same(&drafted, &plain);
    assert_int_equal(n_passes, n_plain - drafted.usage.n_accepted_tokens);
    assert_true(2 * n_passes < n_plain);
    const struct engine_usage *usage = &drafted.usage;
    assert_true(usage->forward_ms > 0 && usage->sampling_ms > 0 && usage->missed_draft_ms > 0);
    assert_true(usage->forward_ms + usage->sampling_ms <= usage->decode_ms);
    engine_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logits_and_text_are_the_same_however_a_request_is_served),
        cmocka_unit_test(a_cold_prefix_is_computed_once_for_a_burst),
        cmocka_unit_test(alarms_behind_a_warm_system_prompt_share_a_small_pool_and_one_pass),
        cmocka_unit_test(short_prompts_overtake_a_long_one_but_cannot_starve_it),
        cmocka_unit_test(an_unreadable_model_fails_its_jobs_and_spoils_nothing),
        cmocka_unit_test(real_weights_that_quote_need_fewer_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
