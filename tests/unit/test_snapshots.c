/* Snapshots of recurrent states save as much of a prompt as pages alone do. The fixtures of Qwen3.5 and Qwen3
 * have the same tokenizer, so the second shows what there is to save. */
#include <string.h>

#include "base/util.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

struct site {
    struct engine *engine;
    struct engine_prepared *configured;
};

static struct engine_options options_for(const char *name, uint64_t limit_bytes)
{
    return (struct engine_options){ .model_path = support_tiny_model(name, "q8_0"),
                                    .context = 1024,
                                    .n_threads = 1,
                                    .n_parallel = 4,
                                    .limit_bytes = limit_bytes };
}

/* The messages last until the next call. */
static struct engine_request chat(const char *const *texts, size_t n_texts)
{
    static struct message messages[8];
    for (size_t i = 0; i < n_texts; i++)
        messages[i] = message_of(i == 0  ? ROLE_SYSTEM
                                 : i % 2 ? ROLE_USER
                                         : ROLE_ASSISTANT,
                                 texts[i], strlen(texts[i]));
    struct engine_request request = generate_request("", 2, 1);
    request.messages = messages;
    request.n_messages = n_texts;
    return request;
}

/* A task whose prompt has a head, the payload and a tail. */
static struct engine_request task(const char *payload, const char *tail)
{
    return chat((const char *[]){ generate_text(200, 1),
                                  support_format("%s: %s%s", generate_text(40, 2), payload, tail) },
                2);
}

static struct site site_open(const char *name, uint64_t limit_bytes, const char *tail)
{
    struct site site = { generate_open(options_for(name, limit_bytes)), NULL };
    struct engine_request request = task("", tail);
    struct error err;
    assert_int_equal(engine_prepare(site.engine, &request, &site.configured, &err), 0);
    assert_int_equal(engine_start_warm(site.engine, site.configured, &err), 0);
    while (engine_step(site.engine) > 0)
        continue;
    return site;
}

static void site_close(struct site site)
{
    engine_prepared_free(site.configured);
    engine_close(site.engine);
}

static uint32_t count_cached(struct site site, struct engine_request request, uint64_t owner)
{
    static struct outcome outcome;
    request.owner = owner;
    request.shared = site.configured;
    generate(site.engine, request, &outcome);
    return outcome.usage.n_cached_tokens;
}

static void a_configured_prompt_is_reused_wherever_its_payload_stands(void **state)
{
    (void)state;
    const char *const tails[] = { "", generate_text(60, 3) };
    for (size_t t = 0; t < COUNT_OF(tails); t++) {
        struct site paged = site_open("qwen3", 0, tails[t]), recurrent = site_open("qwen35", 0, tails[t]);
        for (uint64_t i = 1; i < 5; i++) {
            struct engine_request request = task(support_format("%d bar", (int)i), tails[t]);
            uint32_t n_possible = count_cached(paged, request, i);
            /* Until a request has shown where a payload in the middle begins, only the system message is. */
            uint32_t max_lost = *tails[t] && i == 1 ? 50 : 1;
            assert_true(n_possible > 200);
            assert_in_range(count_cached(recurrent, request, i), n_possible - max_lost, n_possible);
        }
        site_close(paged);
        site_close(recurrent);
    }
}

static void the_smallest_pool_keeps_the_configured_prompt_among_long_private_ones(void **state)
{
    (void)state;
    struct site site = site_open("qwen35", 0, "");
    uint64_t limit_bytes = engine_info(site.engine)->min_limit_bytes;
    uint32_t n_possible = count_cached(site, task("1", ""), 1);
    site_close(site);
    site = site_open("qwen35", limit_bytes, "");
    for (uint64_t i = 1; i < 20; i++)
        assert_int_equal(count_cached(site, task(support_format("1%s", generate_text(100, 9 + i)), ""), i),
                         n_possible);
    site_close(site);
}

static void a_conversation_goes_on_from_its_last_question(void **state)
{
    (void)state;
    struct site paged = site_open("qwen3", 0, ""), recurrent = site_open("qwen35", 0, "");
    const char *texts[8];
    struct error err;
    for (uint64_t i = 0; i < 20; i++) { /* more configured prompts than there are snapshots */
        struct engine_request request = chat((const char *[]){ generate_text(20, 20 + i), "?" }, 2);
        assert_int_equal(engine_warm(recurrent.engine, &request, &err), 0);
        while (engine_step(recurrent.engine) > 0)
            continue;
    }
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        texts[i] = generate_text(80, 5 + i);
    for (size_t n = 2; n <= COUNT_OF(texts); n += 2) {
        uint32_t n_possible = count_cached(paged, chat(texts, n), 1);
        assert_true(n_possible >= 80 * (n - 2));
        assert_in_range(n_possible - count_cached(recurrent, chat(texts, n), 1), 0, 16);
    }
    assert_in_range(count_cached(recurrent, chat(texts, COUNT_OF(texts)), 2), 0, 16);
    site_close(paged);
    site_close(recurrent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_configured_prompt_is_reused_wherever_its_payload_stands),
        cmocka_unit_test(the_smallest_pool_keeps_the_configured_prompt_among_long_private_ones),
        cmocka_unit_test(a_conversation_goes_on_from_its_last_question),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
