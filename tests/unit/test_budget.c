/* The memory plan: its edge, how it spends a limit, and that the process really stays inside it. */
#include <string.h>

#include "base/util.h"
#include "generate/budget.h"
#include "tests/support/generate.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

static struct engine_info plan_for(struct engine_options options, uint64_t limit_bytes, bool fits)
{
    struct engine *engine;
    struct error err;
    options.limit_bytes = limit_bytes;
    if (engine_open(&engine, &options, &err) < 0)
        fail_msg("%s", err.text);
    struct engine_info info = *engine_info(engine);
    assert_int_equal(engine_check_limit(engine, &err), fits ? 0 : -1);
    assert_int_equal(plan_total(&info.plan) <= limit_bytes, fits);
    if (!fits) {
        assert_int_equal(engine_load(engine, &err), -1);
        assert_int_equal(err.code, ERR_LIMIT);
        support_assert_contains(err.text,
                                support_format("works is %d MiB", (int)(info.min_limit_bytes / MIB)));
    }
    engine_close(engine);
    return info;
}

/* Runs first, while the process's peak is still that of its start. */
static void the_plan_is_true_and_tight(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer's own memory is in no plan\n");
    skip();
#endif
    uint64_t rss_bytes, peak_bytes;
    engine_read_rss(&rss_bytes, &peak_bytes);
    struct plan host = { 0 };
    plan_add(&host, "program", rss_bytes + 3 * MIB); /* code that has yet to run, and the test's texts */
    struct engine_options options = {
        .model_path = support_download("smollm2-135m-q4_k_m.gguf"),
        .context = 1024,
        .n_threads = 2,
        .n_parallel = 4,
        .host = &host,
    };
    options.limit_bytes = plan_for(options, 1, false).min_limit_bytes;
    struct engine *engine = generate_open(options);

    static struct outcome outcomes[4];
    struct error err;
    assert_int_equal(
        generate_submit(engine, generate_request(generate_text(256 * KIB, 1), 1, 1), outcomes, &err), -1);
    assert_int_equal(err.code, ERR_CONTEXT);
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        assert_int_equal(generate_submit(engine, generate_request("Count.", 4, i), &outcomes[i], &err), 0);
    while (engine_step(engine) > 0)
        continue;
    generate(engine, generate_request(generate_text(990, 1), 100, 1), outcomes);
    engine_read_rss(&rss_bytes, &peak_bytes);
    engine_close(engine);
    print_message("peak %.1f MiB of %.0f MiB\n", (double)peak_bytes / MIB, (double)options.limit_bytes / MIB);
    assert_in_range(peak_bytes, options.limit_bytes - 16 * MIB, options.limit_bytes);
}

static void the_smallest_limit_is_exact(void **state)
{
    (void)state;
    for (const char *const *name = support_tiny_names; *name; name++) {
        for (uint32_t context = 0; context <= 8000; context += 4000) {
            struct engine_options options = { .model_path = support_tiny_model(*name, "f32"),
                                              .raw_only = true,
                                              .context = context,
                                              .n_parallel = 4 };
            uint64_t smallest = plan_for(options, 1024 * MIB, true).min_limit_bytes;
            assert_int_equal(smallest % MIB, 0);
            assert_int_equal(plan_for(options, smallest, true).min_limit_bytes, smallest);
            assert_int_equal(plan_for(options, smallest - MIB, false).context, context ? context : 512);
        }
    }
}

static void the_context_grows_first_and_then_the_pool(void **state)
{
    (void)state;
    struct engine_options options = { .model_path = support_tiny_model("qwen3", "f32"), .n_parallel = 3 };
    struct engine_info last = plan_for(options, 1, false), most = plan_for(options, 1024 * MIB, true);
    assert_int_equal(most.context, 4096);
    assert_int_equal(most.kv_pool_tokens, 3 * 4096);
    uint64_t smallest = plan_total(&last.plan), largest = plan_total(&most.plan);
    assert_int_equal(plan_for(options, smallest, true).context, 512);
    plan_for(options, smallest - 1, false);
    for (uint64_t limit = smallest; limit < largest; limit += (largest - smallest) / 23) {
        struct engine_info info = plan_for(options, limit, true);
        assert_in_range(info.context, last.context, 4096);
        assert_in_range(info.kv_pool_tokens, last.kv_pool_tokens,
                        info.context < 4096 ? info.context + KV_PAGE_TOKENS : 3 * 4096 - 1);
        /* What is left over would not hold two more pages. */
        assert_true(limit - plan_total(&info.plan) < 2 * (largest - smallest) / (3 * 128 - 16));
        last = info;
    }
}

static void assert_bad_setting(struct engine_options options, const char *cause)
{
    struct engine *engine;
    struct error err;
    assert_int_equal(engine_open(&engine, &options, &err), -1);
    assert_int_equal(err.code, ERR_SETTING);
    support_assert_contains(err.text, cause);
}

static void settings_that_cannot_work_are_named(void **state)
{
    (void)state;
    const char *path = support_tiny_model("llama", "f32");
    assert_bad_setting((struct engine_options){ path, .context = 8193 },
                       "context: 8193 tokens are more than the 8192");
    assert_bad_setting((struct engine_options){ path, .context = 1 }, "context: must be from 2");
    assert_bad_setting((struct engine_options){ path, .n_threads = 257 }, "threads: 257");
    assert_bad_setting((struct engine_options){ path, .n_parallel = 33 }, "parallel: 33");
    assert_bad_setting((struct engine_options){ path, .chat_format = "gemma3" }, "chat_format: ");
}

static void a_model_trained_short_gets_its_own_context(void **state)
{
    (void)state;
    static const char key[] = "llama.context_length";
    const char *path = support_scratch("short.gguf");
    size_t n_bytes;
    char *bytes = support_read_file(support_tiny_model("llama", "f32"), &n_bytes);
    char *value = (char *)memmem(bytes, n_bytes, key, strlen(key)) + strlen(key) + sizeof(uint32_t);
    for (uint32_t trained = 100; trained <= 1000; trained += 900) {
        memcpy(value, &trained, sizeof trained);
        support_write_file(path, bytes, n_bytes);
        struct engine_options options = { .model_path = path };
        assert_int_equal(plan_for(options, 1024 * MIB, true).context, trained);
        assert_int_equal(plan_for(options, 1, false).context, min_size(trained, 512));
    }
}

static void metadata_counts_only_where_it_makes_the_peak(void **state)
{
    (void)state;
    struct gguf *file;
    struct model *model;
    struct error err;
    struct scheduler_setup setup = { .forward = { .n_threads = 1, .max_logits = 1 } };
    assert_int_equal(gguf_open(&file, support_tiny_model("llama", "f32"), &err), 0);
    assert_int_equal(model_open(&model, file, QUANT_F16, &err), 0);
    assert_int_equal(tokenizer_open(&setup.encoder.tokenizer, file, 100, &err), 0);
    setup.model = model;

    static const struct plan nothing;
    static const uint64_t metadata_bytes[] = { 0, 64 * KIB, 100 * MIB };
    struct engine_options options = { .context = 512, .n_parallel = 1, .limit_bytes = MIB, .host = &nothing };
    struct engine_info infos[COUNT_OF(metadata_bytes)];
    for (size_t i = 0; i < COUNT_OF(infos); i++)
        assert_int_equal(budget_settle(&options, metadata_bytes[i], &setup, &infos[i], &err), 0);
    assert_int_equal(plan_total(&infos[1].plan), plan_total(&infos[0].plan));
    assert_in_range(plan_total(&infos[2].plan), 100 * MIB + tokenizer_bytes(setup.encoder.tokenizer),
                    100 * MIB + plan_total(&infos[0].plan));
    tokenizer_close(setup.encoder.tokenizer);
    model_close(model);
    gguf_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plan_is_true_and_tight),
        cmocka_unit_test(the_smallest_limit_is_exact),
        cmocka_unit_test(the_context_grows_first_and_then_the_pool),
        cmocka_unit_test(settings_that_cannot_work_are_named),
        cmocka_unit_test(a_model_trained_short_gets_its_own_context),
        cmocka_unit_test(metadata_counts_only_where_it_makes_the_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
