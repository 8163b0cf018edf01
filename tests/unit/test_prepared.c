/* Prepared requests through engine.h: their blocks, a second thread, and what owners learn of each other. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "model/model.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

#define N_PARALLEL 4
#define CONFIGURED_BYTES 150 /* so that the configuration's prompt ends inside a page */
#define SECRET_BYTES 140

static const char *const families[] = { "llama", "gemma3", "gemma4", "lfm3", "qwen35" };
static const char schema[] =
    "{\"properties\": {\"level\": {\"enum\": [\"low\", \"high\"]}, \"note\": {\"type\": \"string\", "
    "\"maxLength\": 9}}, \"required\": [\"level\", \"note\"]}";

static struct engine_options tiny_options(const char *name)
{
    return (struct engine_options){ .model_path = support_tiny_model(name, "q8_0"),
                                    .context = 512,
                                    .n_threads = 1,
                                    .n_parallel = N_PARALLEL };
}

static struct engine_prepared *prepare(struct engine *engine, struct engine_request request)
{
    struct engine_prepared *prepared = NULL;
    struct error err;
    if (engine_prepare(engine, &request, &prepared, &err) < 0)
        fail_msg("%s", err.text);
    return prepared;
}

static void drain(struct engine *engine)
{
    while (engine_step(engine) > 0)
        continue;
}

static void run(struct engine *engine, const struct engine_prepared *prepared, struct outcome *outcome)
{
    struct error err;
    assert_int_equal(generate_start(engine, prepared, outcome, &err), 0);
    drain(engine);
}

static void a_block_is_small_borrows_nothing_and_starts_often(void **state)
{
    (void)state;
    static struct outcome expected[2], outcome;
    struct engine_options options = tiny_options("llama");
    struct engine_request requests[] = { generate_request("Pump 3?", 80, 1),
                                         generate_request("Pump 3?", 80, 2) };
    char *texts[] = { support_format("%s", schema), support_format("e") };
    requests[0].schema = texts[0];
    requests[1].stops = (const char *[]){ "no such text", texts[1] };
    requests[1].n_stops = 2;
    struct engine *engine = generate_open(options);
    for (size_t i = 0; i < 2; i++)
        generate(engine, requests[i], &expected[i]);
    assert_true(expected[0].n_confidences == 1 && expected[1].finish == FINISH_STOP);
    engine_close(engine);

    struct error err;
    assert_int_equal(engine_open(&engine, &options, &err), 0);
    struct engine_prepared *prepared[] = { prepare(engine, requests[0]), prepare(engine, requests[1]) };
    assert_int_equal(engine_load(engine, &err), 0);
    for (size_t i = 0; i < 2; i++) {
        texts[i][0] = '\0';
        assert_in_range(engine_prepared_bytes(prepared[i]), 1, (size_t)getpagesize());
        for (int round = 0; round < 2; round++) {
            run(engine, prepared[i], &outcome);
            generate_assert_same(&outcome, &expected[i]);
        }
    }
    engine_close(engine);
    engine_prepared_free(prepared[0]);
    engine_prepared_free(prepared[1]);
}

struct preparer {
    struct engine *engine;
    struct engine_request request;
    atomic_size_t n_prepared, n_failed;
    atomic_bool should_stop;
};

static void *keep_preparing(void *argument)
{
    struct preparer *preparer = argument;
    while (!preparer->should_stop) {
        struct error err;
        preparer->n_failed += engine_validate(preparer->engine, &preparer->request, &err) < 0;
        preparer->n_prepared++;
        sched_yield();
    }
    return NULL;
}

/* Both threads tokenize, and both look for a schema's shortest answer. */
static void another_thread_prepares_without_changing_an_answer(void **state)
{
    (void)state;
    static struct outcome expected, outcome;
    struct engine *engine = generate_open(tiny_options("llama"));
    struct preparer preparer = { engine, generate_request(generate_text(300, 1), 100, 1), 0, 0, false };
    preparer.request.schema = "{\"const\": \"something else entirely\"}";
    struct engine_request request = generate_request("Pump 3?", 80, 1);
    request.schema = schema;
    struct engine_prepared *prepared = prepare(engine, request);
    run(engine, prepared, &expected);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_preparing, &preparer), 0);
    size_t n_different = 0;
    for (int round = 0; round < 100 || preparer.n_prepared < 100; round++) {
        run(engine, prepared, &outcome);
        n_different +=
            outcome.logits_hash != expected.logits_hash || strcmp(outcome.text, expected.text) != 0;
    }
    preparer.should_stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(n_different + preparer.n_failed, 0);
    engine_prepared_free(prepared);
    engine_close(engine);
}

/* The configuration's text, a line break, and a secret. */
static struct engine_request owned_request(uint64_t owner, const struct engine_prepared *shared,
                                           const char *secret)
{
    struct engine_request request =
        generate_request(support_format("%s\n%s", generate_text(CONFIGURED_BYTES, 1), secret), 4, 1);
    request.raw = true;
    request.owner = owner;
    request.shared = shared;
    return request;
}

/* An engine, the prompt of its configuration, and how much of that a request can reuse. */
struct site {
    struct engine *engine;
    struct engine_prepared *shared;
    uint32_t n_shared;
    struct outcome alone; /* of the secret's request */
};

static void site_open(struct site *site, const char *family)
{
    struct outcome configured;
    site->engine = generate_open(tiny_options(family));
    generate(site->engine, owned_request(0, NULL, generate_text(SECRET_BYTES, 2)), &site->alone);
    generate(site->engine, owned_request(0, NULL, ""), &configured);
    engine_close(site->engine);
    site->engine = generate_open(tiny_options(family));
    site->shared = prepare(site->engine, owned_request(0, NULL, ""));
    site->n_shared = configured.usage.n_prompt_tokens;
    assert_int_not_equal(configured.usage.n_prompt_tokens % KV_PAGE_TOKENS, 0);
}

static void site_close(struct site *site)
{
    engine_prepared_free(site->shared);
    engine_close(site->engine);
}

/* Returns the cached tokens. */
static uint32_t ask_secret(struct site *site, uint64_t owner, const struct engine_prepared *shared)
{
    struct outcome outcome;
    generate(site->engine, owned_request(owner, shared, generate_text(SECRET_BYTES, 2)), &outcome);
    generate_assert_same(&outcome, &site->alone);
    return outcome.usage.n_cached_tokens;
}

static void others_reuse_only_the_shared_prompt(void **state)
{
    (void)state;
    static struct site site;
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++) {
        site_open(&site, families[i / 2]);
        bool is_warm = i % 2;
        struct error err;
        assert_true(!is_warm || engine_start_warm(site.engine, site.shared, &err) == 0);
        drain(site.engine);
        uint32_t n_whole = site.alone.usage.n_prompt_tokens - 1;
        /* A warm prompt's snapshot lies before its last token, which could merge with what follows. */
        uint32_t n_shared = site.n_shared - (is_warm && support_tiny_is_recurrent(families[i / 2]));
        assert_int_equal(ask_secret(&site, 1, site.shared), is_warm ? n_shared : 0);
        assert_int_equal(ask_secret(&site, 2, site.shared), n_shared);
        assert_int_equal(ask_secret(&site, 3, NULL), 0);
        assert_int_equal(ask_secret(&site, 1, site.shared), n_whole);
        assert_int_equal(ask_secret(&site, 2, site.shared), n_whole);
        assert_int_equal(ask_secret(&site, 3, NULL), n_whole);
        assert_in_range(ask_secret(&site, 0, NULL), 0, is_warm ? site.n_shared : 0);
        site_close(&site);
    }
}

/* Owner 2 asks right after owner 1, whose secret starts with a 7, and has what follows right. Returns the
 * passes until its first token. */
static size_t count_passes_behind(const char *family, char guess)
{
    static struct site site;
    static struct outcome first, second;
    struct error err;
    site_open(&site, family);
    const char *rest = generate_text(300, 2);
    struct engine_request requests[] = { owned_request(1, site.shared, support_format("7\n%s", rest)),
                                         owned_request(2, site.shared,
                                                       support_format("%c\n%.80s", guess, rest)) };
    assert_int_equal(generate_submit(site.engine, requests[0], &first, &err), 0);
    assert_int_equal(generate_submit(site.engine, requests[1], &second, &err), 0);
    size_t n_passes = 0;
    for (; second.n_events == 0; n_passes++)
        engine_step(site.engine);
    assert_int_equal(second.usage.n_cached_tokens, site.n_shared);
    site_close(&site);
    return n_passes;
}

static void a_right_guess_waits_no_longer_than_a_wrong_one(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        assert_int_equal(count_passes_behind(families[i], '7'), count_passes_behind(families[i], '8'));
}

/* Of the pool, while N_PARALLEL different questions run behind the warm prompt. */
static uint64_t bytes_in_use(const char *family, uint64_t owner_step)
{
    static struct site site;
    static struct outcome outcomes[N_PARALLEL];
    struct error err;
    site_open(&site, family);
    assert_int_equal(engine_start_warm(site.engine, site.shared, &err), 0);
    drain(site.engine);
    for (size_t i = 0; i < N_PARALLEL; i++) {
        struct engine_request request = owned_request(i * owner_step, site.shared, support_format("%zu", i));
        assert_int_equal(generate_submit(site.engine, request, &outcomes[i], &err), 0);
    }
    engine_step(site.engine);
    uint64_t n_bytes = engine_kv_used_bytes(site.engine);
    site_close(&site);
    return n_bytes;
}

static void the_shared_prompt_is_stored_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        assert_int_equal(bytes_in_use(families[i], 1), bytes_in_use(families[i], 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_is_small_borrows_nothing_and_starts_often),
        cmocka_unit_test(another_thread_prepares_without_changing_an_answer),
        cmocka_unit_test(others_reuse_only_the_shared_prompt),
        cmocka_unit_test(a_right_guess_waits_no_longer_than_a_wrong_one),
        cmocka_unit_test(the_shared_prompt_is_stored_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
