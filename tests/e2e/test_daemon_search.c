/* The daemon with an encoder and a reranker: its plan, its refusals, reloads, and the field `document`. */
#include "base/util.h"
#include "tests/support/manuals.h"
#include "tests/support/reloading.h"
#include "tests/support/tiny.h"

#define TASKS                                                                                                \
    "tasks:\n  all: {documents: m.db, max_tokens: 2}\n  fan: {documents: m.db, document: fan.txt, "          \
    "max_tokens: 2}\n"

static const char *model(void)
{
    return support_tiny_model("qwen3", "f32");
}

static const char *settings(const char *encoder, const char *reranker)
{
    return support_format("search: {encoder: %s, reranker: %s}\n" TASKS, encoder, reranker);
}

static const char *tiny_settings(void)
{
    return settings(support_tiny_model("bert", "q8_0"), support_tiny_model("bert-cross", "f32"));
}

static void make_index(const char *encoder)
{
    manuals_write("pump.txt", "E-042 means that the seal leaks.\fThe pump weighs 38 kg.");
    manuals_write("fan.txt", "E-042 means that the fan is blocked.");
    manuals_index(support_format("-o m.db -t 1 --encoder %s pump.txt fan.txt", encoder));
}

static struct support_result check(const char *yaml)
{
    return support_run("%s -c %s --check", support_program("slmd"),
                       daemon_configure(model(), "tcp://127.0.0.1:1", yaml));
}

static void a_mistake_is_refused_with_its_key(void **state)
{
    (void)state;
    const char *encoder = support_tiny_model("bert", "f32"), *cross = support_tiny_model("bert-cross", "f32");
    make_index(encoder);
    support_assert_contains(check(tiny_settings()).out, "  search ");
    assert_null(strstr(check(TASKS).out, "  search "));
    support_assert_contains(check(TASKS).err, "does not search by meaning, since search.encoder is not set");
    support_assert_contains(check(settings(cross, cross)).err, ": search.encoder: ");
    support_assert_contains(check(settings(encoder, model())).err, ": search.reranker: ");
    support_assert_contains(check("tasks: {m: {documents: m.db, document: fun.txt}}").err,
                            "tasks.m.document: the index has no document named fun.txt");
    support_assert_contains(check("tasks: {m: {document: m.db}}").err, "needs documents");
    manuals_sql("m.db", "UPDATE models SET probe = zeroblob(64)");
    support_assert_contains(check(tiny_settings()).err, "tasks.all.documents: ");
}

static void document_narrows_the_search_and_a_task_keeps_its_own(void **state)
{
    make_index(support_tiny_model("bert", "f32"));
    struct rig *rig = rig_start(state, model(), tiny_settings());
    struct test_message done = rig_ask(rig, "'task': 'all', 'prompt': 'E-042'", NULL);
    const json_t *sources = message_find(&done, "sources");
    assert_int_equal(json_array_size(sources), 2);
    assert_true(json_real_value(json_object_get(json_array_get(sources, 0), "score")) >
                json_real_value(json_object_get(json_array_get(sources, 1), "score")));
    assert_true(json_is_boolean(message_find(&done, "doubtful")));
    assert_null(strstr(rig_ask(rig, "'task': 'all', 'document': 'pump.txt', 'prompt': 'E-042'", NULL).payload,
                       "blocked"));
    assert_null(strstr(rig_ask(rig, "'task': 'fan', 'prompt': 'E-042'", NULL).payload, "leaks"));
    rig_ask(rig, "'task': 'fan', 'document': 'pump.txt', 'prompt': 'E-042'", "bad_request");
    rig_ask(rig, "'task': 'all', 'document': 'sump.txt', 'prompt': 'E-042'", "bad_request");
    rig_ask(rig, "'document': 'pump.txt', 'prompt': 'E-042'", "bad_request");
    support_assert_contains(rig_ask(rig, "'task': 'all', 'prompt': 'E-043'", "no_sources").payload, "e043");
}

static void an_output_that_cannot_show_doubt_gets_no_doubtful_answer(void **state)
{
    make_index("none");
    struct rig *rig = rig_start(
        state, model(),
        "tasks:\n"
        "  right: {subscribe: in/right, publish: out, documents: m.db, schema: {const: 38}, output: json}\n"
        "  wrong: {subscribe: in/wrong, publish: out, documents: m.db, schema: {const: 39}, output: json}\n"
        "  shown: {subscribe: in/shown, publish: out, documents: m.db, schema: {const: 39},"
        " output: {doubt: '{doubtful}'}}\n");
    struct test_client plant = client_open(&rig->broker, true, "out");
    struct test_client reviewer = client_open(&rig->broker, true, "slm/+/response/wrong/+");
    client_publish(&rig->client, "in/wrong", "What does the pump weigh?");
    struct test_message done = client_receive(&reviewer);
    assert_true(json_is_true(message_find(&done, "doubtful")));
    client_publish(&rig->client, "in/right", "What does the pump weigh?");
    assert_string_equal(client_receive(&plant).payload, "38");
    client_publish(&rig->client, "in/shown", "What does the pump weigh?");
    support_assert_contains(client_receive(&plant).payload, "true");
    client_close(&plant);
    client_close(&reviewer);
}

static void an_answer_from_weak_sources_is_doubtful(void **state)
{
    make_index("none");
    struct rig *rig = rig_start(state, model(), "tasks: {m: {documents: m.db, schema: {const: 38}}}");
    struct test_message done = rig_ask(rig, "'task': 'm', 'prompt': 'What does the pump weigh?'", NULL);
    assert_true(json_is_false(message_find(&done, "doubtful")));
    done = rig_ask(rig, "'task': 'm', 'prompt': 'What does the fan weigh?'", NULL);
    assert_true(json_is_true(message_find(&done, "doubtful")));
    support_assert_contains(done.payload, "may not answer");
}

static void a_reload_follows_the_models(void **state)
{
    const char *reranker = support_scratch("r.gguf"), *original = support_tiny_model("bert-cross", "f32");
    const char *yaml = settings(support_tiny_model("bert", "f32"), reranker);
    make_index(support_tiny_model("bert", "f32"));
    support_run("cp %s %s", original, reranker);
    struct rig *rig = rig_start(state, model(), TASKS);
    reloading_apply(rig, model(), yaml);
    reloading_apply(rig, model(), support_format("%sgeneration.seed: 1", yaml)); /* the models stay */
    rig_ask(rig, "'task': 'all', 'prompt': 'E-042'", NULL);
    support_run("cp %s %s", support_tiny_model("bert-cross", "f16"), reranker);
    rig_ask(rig, "'task': 'all', 'prompt': 'E-042'", "internal");
    reloading_apply(rig, model(), yaml);
    rig_ask(rig, "'task': 'all', 'prompt': 'E-042'", NULL);
    assert_string_equal(support_run("grep -c 'the reranker is another' %s", rig->daemon.log_path).out, "2\n");
}

/* Passages of punctuation fill all the positions that the models have. */
static void minilm_searches_inside_the_smallest_limit(void **state)
{
    const char *encoder = support_download("minilm-f16.gguf");
    manuals_write("long.txt",
                  support_format("E-777 %s\fE-777 %s", rig_repeat("+;", 300), rig_repeat("=;", 300)));
    make_index(encoder);
    manuals_index("-o m.db -t 1 long.txt");
    struct rig *rig = rig_start_broker(state, "");
    const char *yaml = settings(encoder, support_download("minilm-reranker-f16.gguf"));
    uint64_t limit_bytes = rig_start_at_smallest_limit(rig, model(), rig->broker.url,
                                                       support_format("%smodel.context: 256\n", yaml));
    support_assert_contains(
        rig_ask(rig, "'task': 'all', 'prompt': 'How many pounds is the pump?'", NULL).payload, "38 kg");
    rig_ask(rig, support_format("'task': 'all', 'prompt': 'E-777 %s'", rig_repeat("?", 300)),
            "context_overflow");
    if (!rig_has_sanitizer())
        assert_in_range(rig_memory(rig, "VmHWM"), 40 * MIB, limit_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mistake_is_refused_with_its_key),
        RIG_TEST(document_narrows_the_search_and_a_task_keeps_its_own),
        RIG_TEST(an_output_that_cannot_show_doubt_gets_no_doubtful_answer),
        RIG_TEST(an_answer_from_weak_sources_is_doubtful),
        RIG_TEST(a_reload_follows_the_models),
        RIG_TEST(minilm_searches_inside_the_smallest_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
