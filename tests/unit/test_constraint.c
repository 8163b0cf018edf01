/* Generation under a schema: valid answers, confidences, thoughts, and the same answer in any company. */
#include <math.h>
#include <stdlib.h>

#include "base/util.h"
#include "tests/support/generate.h"
#include "tests/support/schemas.h"
#include "tests/support/tiny.h"
#include "tests/support/validator.h"
#include "tests/support/vocabulary.h"
#include "tools/slmctl/runner.h"

#define CONTEXT 512
#define N_SCHEMAS 1000
#define MAX_VALUES 8

static const char *const triage =
    "{'properties': {'level': {'enum': ['high', 'highest', 'high pressure in the tank', 'low.']}, 'note': "
    "{'type': 'string', 'maxLength': 40}, 'tags': {'items': {'enum': [1, 12, 'ab', 'ac']}, 'minItems': 2, "
    "'maxItems': 3}, 'a/b': {'type': 'boolean'}, 'kind': {'const': 1}}, 'required': ['level', 'note', "
    "'tags', "
    "'a/b', 'kind']}";

static struct engine *open_engine(const char *path, uint32_t n_parallel)
{
    return generate_open(
        (struct engine_options){ .model_path = path, .context = CONTEXT, .n_parallel = n_parallel });
}

static struct engine_request request_for(const char *schema, uint32_t max_tokens, uint64_t seed)
{
    struct engine_request request = generate_request("Why?", max_tokens, seed);
    request.schema = schema;
    request.sampling.temperature = 1.5f;
    return request;
}

/* The least that the engine accepts, as its refusal says. */
static uint32_t least_max_tokens(struct engine *engine, struct engine_request request)
{
    struct error err;
    request.max_tokens = 1;
    if (engine_validate(engine, &request, &err) == 0)
        return 1;
    support_assert_contains(err.text, "max_tokens is 1, but the shortest valid answer has ");
    return strtoul(strstr(err.text, "has ") + 4, NULL, 10);
}

static const json_t *look_up(const json_t *value, const char *pointer)
{
    if (*pointer == '\0')
        return value;
    char *name = support_format("%s", pointer), *out = name;
    for (pointer++; *pointer != '\0' && *pointer != '/'; pointer++)
        *out++ = (char)(*pointer != '~' ? *pointer : *++pointer == '0' ? '~' : '/');
    *out = '\0';
    return look_up(json_is_array(value) ? json_array_get(value, strtoul(name, NULL, 10))
                                        : json_object_get(value, name),
                   pointer);
}

/* Returns the parsed answer. */
static json_t *assert_valid(const struct engine_request *request, const struct outcome *outcome)
{
    json_t *schema = json_loads(request->schema, 0, NULL);
    json_t *value = json_loads(outcome->text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (!value || !validator_accepts(schema, value))
        fail_msg("%s with %u tokens, for %s", outcome->text, request->max_tokens, request->schema);
    assert_true(outcome->finish == FINISH_STOP || outcome->finish == FINISH_LENGTH);
    assert_true(outcome->usage.n_completion_tokens <= request->max_tokens);
    assert_true(outcome->certainty >= 0 && outcome->certainty <= 1);
    for (size_t i = 0; i < outcome->n_confidences; i++) {
        assert_non_null(look_up(value, outcome->confidences[i].pointer));
        assert_true(outcome->confidences[i].probability >= 0 && outcome->confidences[i].probability <= 1);
    }
    json_decref(schema);
    return value;
}

/* For tools/verify/check_answers.py. */
static void log_verdict(const json_t *schema, const json_t *value)
{
    const char *path = getenv("SLMD_VERDICTS");
    FILE *log = path && value ? fopen(path, "a") : NULL;
    if (!log)
        return;
    json_t *line = json_pack("[OOb]", schema, value, validator_accepts(schema, value));
    json_dumpf(line, log, 0);
    fputc('\n', log);
    fclose(log);
    json_decref(line);
}

static void random_schemas_get_valid_answers(void **state)
{
    (void)state;
    static const char *const families[] = { "llama", "qwen3", "phi3", "gemma4", "lfm2" };
    static struct outcome outcome;
    uint64_t seed = 7;
    size_t n_valid = 0, n_closed = 0, n_confidences = 0;
    json_t *previous = NULL;
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        struct engine *engine = open_engine(support_tiny_model(families[family], "q8_0"), 1);
        for (size_t i = 0; i < N_SCHEMAS / COUNT_OF(families); i++) {
            json_t *schema = schemas_random(&seed);
            char *text = json_dumps(schema, 0);
            struct engine_request request = request_for(text, 1, seed);
            request.think = i % 8 == 0;
            uint32_t least = least_max_tokens(engine, request),
                     spare[] = { 0, 1 + support_random(&seed) % 8, 60 };
            for (size_t j = 0; j < COUNT_OF(spare); j++) {
                request.max_tokens = least + spare[j];
                generate(engine, request, &outcome);
                if (outcome.finish == FINISH_INCOMPLETE || outcome.finish == FINISH_OUT_OF_RANGE)
                    continue;
                json_t *value = assert_valid(&request, &outcome);
                n_valid++;
                log_verdict(schema, value);
                log_verdict(schema, previous);
                json_decref(previous);
                previous = value;
                n_closed += outcome.finish == FINISH_LENGTH;
                n_confidences += outcome.n_confidences;
            }
            free(text);
            json_decref(schema);
        }
        engine_close(engine);
    }
    json_decref(previous);
    print_message("%zu valid answers of %d, %zu with a string closed early, with %zu confidences\n", n_valid,
                  3 * N_SCHEMAS, n_closed, n_confidences);
    assert_true(n_valid > N_SCHEMAS && n_closed > N_SCHEMAS / 10);
}

static void assert_refused(struct engine *engine, struct engine_request request, enum error_code code,
                           const char *part)
{
    struct error err;
    assert_int_equal(engine_validate(engine, &request, &err), -1);
    assert_int_equal(err.code, code);
    support_assert_contains(err.text, part);
}

static void impossible_requests_are_refused(void **state)
{
    (void)state;
    static struct outcome outcome;
    struct engine *engine = open_engine(support_tiny_model("llama", "f32"), 1);
    struct engine_request request = request_for(schemas_quote(triage), 1, 1);
    request.max_tokens = least_max_tokens(engine, request) - 1;
    assert_refused(engine, request, ERR_INVALID, "max_tokens");
    request.messages = generate_request(generate_text(CONTEXT - 3 - request.max_tokens, 1), 1, 1).messages;
    request.raw = true;
    request.max_tokens = UINT32_MAX;
    generate(engine, request, &outcome);
    assert_int_equal(outcome.finish, FINISH_INCOMPLETE);
    request.messages = generate_request(generate_text(CONTEXT - 10, 1), 1, 1).messages;
    assert_refused(engine, request, ERR_CONTEXT, "shortest valid answer");
    request.stops = (const char *const[]){ "}" };
    request.n_stops = 1;
    assert_refused(engine, request, ERR_INVALID, "stop cannot be used with a schema");
    assert_refused(engine, request_for("{\"not\": {}}", 9, 1), ERR_INVALID, "no value can satisfy it");
    engine_close(engine);
}

static void a_thought_leaves_room_for_the_answer(void **state)
{
    (void)state;
    static struct outcome outcome;
    struct engine *engine = open_engine(support_tiny_model("qwen3", "f32"), 1);
    struct engine_request request = request_for(schemas_quote(triage), 440, 3);
    request.think = true;
    generate(engine, request, &outcome);
    json_decref(assert_valid(&request, &outcome));
    assert_true(strlen(outcome.thinking) > 0);
    assert_int_equal(outcome.text[0], '{');
    const char *const pointers[] = { "/level", "/tags/0", "/tags/1" };
    for (size_t i = 0; i < COUNT_OF(pointers); i++)
        assert_string_equal(outcome.confidences[i].pointer, pointers[i]);
    assert_string_equal(outcome.confidences[outcome.n_confidences - 1].pointer, "/a~1b");
    engine_close(engine);
}

static void confidences_end_at_their_limits(void **state)
{
    (void)state;
    static struct outcome outcome;
    struct engine *engine = generate_open(
        (struct engine_options){ .model_path = support_tiny_model("llama", "f32"), .context = 1024 });
    const char *list = "{'items': {'enum': [1, 2]}, 'minItems': 260, 'maxItems': 260}";
    struct engine_request request = request_for(schemas_quote(list), 1024, 1);
    generate(engine, request, &outcome);
    json_decref(assert_valid(&request, &outcome));
    assert_int_equal(outcome.n_confidences, ENGINE_MAX_CONFIDENCES);

    request.schema =
        schemas_quote(support_format("{'required': ['%060d'], 'properties': {'%060d': %s}}", 0, 0, list));
    generate(engine, request, &outcome);
    json_decref(assert_valid(&request, &outcome));
    assert_in_range(outcome.n_confidences, ENGINE_MAX_POINTER_BYTES / 66, ENGINE_MAX_POINTER_BYTES / 64);
    engine_close(engine);
}

static void forced_tokens_share_a_pass(void **state)
{
    (void)state;
    static struct outcome outcome;
    struct engine *engine = open_engine(support_tiny_model("llama", "f32"), 1);
    struct error err;
    const char *schema =
        "{'properties': {'a long and certain key': {'enum': [1, 2]}}, 'required': ['a long and "
        "certain key']}";
    struct engine_request request = request_for(schemas_quote(schema), 99, 1);
    assert_int_equal(generate_submit(engine, request, &outcome, &err), 0);
    assert_int_equal(engine_step(engine), 1);
    assert_int_equal(engine_step(engine), 0);
    assert_int_equal(outcome.finish, FINISH_STOP);
    assert_true(outcome.usage.n_completion_tokens > 10);
    engine_close(engine);
}

static size_t count_passes(struct engine *engine, int n_names)
{
    static struct outcome outcome;
    struct error err;
    const char *names = "";
    for (int i = 0; i < n_names; i++)
        names = support_format("%s%s'%c%c-%d'", names, i ? ", " : "", 'a' + i % 26, 'a' + i % 7, i);
    struct engine_request request =
        request_for(schemas_quote(support_format("{'enum': [%s]}", names)), 99, 1);
    request.sampling.temperature = 0;
    assert_int_equal(generate_submit(engine, request, &outcome, &err), 0);
    size_t n_passes = 1;
    while (engine_step(engine) > 0)
        n_passes++;
    json_decref(assert_valid(&request, &outcome));
    return n_passes;
}

/* Random weights favour no name, which is the worst case. */
static void a_long_list_takes_few_more_passes(void **state)
{
    (void)state;
    struct engine *engine = open_engine(support_tiny_model("llama", "f32"), 1);
    assert_in_range(count_passes(engine, 500), 3, 2 * count_passes(engine, 5));
    engine_close(engine);
}

/* The prompts end at various places in a page, and beyond the windows of the families that have one. */
static void labels_are_probed_in_one_pass_with_the_same_result(void **state)
{
    (void)state;
    static struct outcome outcomes[2];
    const char *schema =
        schemas_quote("{'items': {'enum': ['leak', 'fire', 'firm', 'jam', 'ok']}, 'minItems': 2, "
                      "'maxItems': 2, 'type': 'array'}");
    struct error err;
    for (const char *const *name = support_tiny_names; *name; name++) {
        size_t n_passes[2] = { 0, 0 };
        const char *path = support_tiny_model(*name, "q8_0");
        struct engine *engines[2] = { open_engine(path, 1), open_engine(path, 4) };
        for (uint64_t seed = 0; seed < 8; seed++) {
            struct engine_request request = generate_request(generate_text(26 + 5 * seed, seed), 40, seed);
            request.schema = schema;
            request.raw = true;
            request.sampling.temperature = (float)(seed % 2);
            for (size_t i = 0; i < 2; i++) {
                assert_int_equal(generate_submit(engines[i], request, &outcomes[i], &err), 0);
                while (engine_step(engines[i]) > 0)
                    n_passes[i]++;
            }
            assert_int_equal(outcomes[0].n_confidences, 2);
            generate_assert_same(&outcomes[0], &outcomes[1]);
        }
        assert_true(support_tiny_is_recurrent(*name) || 4 * n_passes[1] < 3 * n_passes[0]);
        engine_close(engines[0]);
        engine_close(engines[1]);
    }
}

/* The example shows one key to a line, and the keys in another order than the schemas have. */
static void a_real_model_writes_the_value_that_it_would_freely(void **state)
{
    (void)state;
    static const char *const texts[] = { "fan F7 is at 4500", "gauge G2 shows 2.5e-6", "tank T9 has -0.75" };
    static const char *const schemas[] = {
        "{'type': 'object'}",
        "{'properties': {'value': {'type': 'number'}, 'tag': {'enum': ['G2', 'G20', 'F7', 'T9']}}}",
    };
    static struct outcome outcome;
    struct engine *engine = open_engine(support_download("smollm2-135m-q4_k_m.gguf"), 1);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const char *prompt =
            support_format("pump P1 runs at 900\n{\n  'tag': 'P1',\n  'value': 900\n}\n%s\n", texts[i]);
        struct engine_request request = generate_request(schemas_quote(prompt), 28, 1);
        request.raw = true;
        request.sampling.temperature = 0;
        generate(engine, request, &outcome);
        json_t *unconstrained = json_loads(outcome.text, JSON_DISABLE_EOF_CHECK, NULL);
        assert_int_equal(json_object_size(unconstrained), 2);
        for (size_t j = 0; j < COUNT_OF(schemas); j++) {
            request.schema = schemas_quote(schemas[j]);
            generate(engine, request, &outcome);
            json_t *value = assert_valid(&request, &outcome);
            if (!json_equal(value, unconstrained))
                fail_msg("%s gave %s", texts[i], outcome.text);
            json_decref(value);
        }
        json_decref(unconstrained);
    }
    engine_close(engine);
}

static void company_and_drafts_change_nothing(void **state)
{
    (void)state;
    static struct outcome alone[12], together[COUNT_OF(alone)];
    for (const char *const *name = support_tiny_names; *name; name++) {
        struct engine *engine = open_engine(support_tiny_model(*name, "q8_0"), COUNT_OF(alone));
        struct engine_request requests[COUNT_OF(alone)];
        for (size_t i = 0; i < COUNT_OF(alone); i++) {
            requests[i] = request_for(i % 4 == 3 ? NULL : schemas_quote(triage), 130, i);
            requests[i].sampling.temperature = i % 2 ? 4 : 0;
            generate(engine, requests[i], &alone[i]);
            requests[i].speculate = true;
            generate(engine, requests[i], &together[i]);
            generate_assert_same(&alone[i], &together[i]);
        }
        for (size_t i = 0; i < COUNT_OF(alone); i++) {
            struct error err;
            assert_int_equal(generate_submit(engine, requests[i], &together[i], &err), 0);
            if (i % 3 == 0)
                engine_step(engine);
        }
        while (engine_step(engine) > 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(alone); i++)
            generate_assert_same(&alone[i], &together[i]);
        engine_close(engine);
    }
}

struct scorer {
    struct runner runner;
    struct tokenizer *tokenizer;
    const char *prompt;
};

/* Of the next token's being `id`, or with -1 of its starting with a quote. */
static double probability(const struct scorer *scorer, const float *logits, int32_t id)
{
    double total = 0, share = 0;
    for (int32_t other = 0; other < (int32_t)tokenizer_used_size(scorer->tokenizer); other++) {
        size_t n_bytes;
        const char *piece = tokenizer_piece(scorer->tokenizer, other, &n_bytes);
        total += exp((double)logits[other]);
        share += other == id || (id < 0 && n_bytes > 0 && piece[0] == '"') ? exp((double)logits[other]) : 0;
    }
    return share / total;
}

/* From a fresh sequence, token by token. */
static double score_alone(struct scorer *scorer, const char *text, bool needs_quote)
{
    struct error err;
    int32_t bos = tokenizer_bos(scorer->tokenizer);
    runner_restart(&scorer->runner);
    if (bos >= 0)
        runner_feed(&scorer->runner, &bos, 1, 0, true, &err);
    struct token_list list = vocabulary_encode(scorer->tokenizer, slice_of(scorer->prompt), ENCODE_MARKERS);
    const float *logits = runner_feed(&scorer->runner, list.ids, list.n_ids, 1, true, &err);
    list = vocabulary_encode(scorer->tokenizer, slice_of(text), ENCODE_CONTINUATION);
    double product = 1;
    for (size_t i = 0; i < list.n_ids; i++) {
        product *= probability(scorer, logits, list.ids[i]);
        logits = runner_feed(&scorer->runner, list.ids + i, 1, 1, false, &err);
    }
    return needs_quote ? product * probability(scorer, logits, -1) : product;
}

/* The values end with NULL. One that is the start of another ends in a quote. */
static void compare_with_brute_force(const char *path, const char *prompt, const char *const *values,
                                     int n_seeds)
{
    static struct outcome outcome;
    struct scorer scorer = { .tokenizer = vocabulary_open(path), .prompt = prompt };
    struct error err;
    assert_int_equal(runner_open(&scorer.runner, path, &err), 0);
    assert_int_equal(runner_load(&scorer.runner, CONTEXT, 1, 1, &err), 0);
    double scores[MAX_VALUES], total = 0;
    const char *list = "", *answers[MAX_VALUES];
    size_t n_values = 0, best = 0;
    for (; values[n_values]; n_values++) {
        const char *name = support_format("%.*s", (int)strcspn(values[n_values], "'"), values[n_values]);
        answers[n_values] = support_format("{\"fault\": \"%s\"}", name);
        list = support_format("%s%s\"%s\"", list, n_values ? ", " : "", name);
        scores[n_values] =
            score_alone(&scorer, support_format("{\"fault\": \"%s", name), strchr(values[n_values], '\''));
        total += scores[n_values];
        best = scores[n_values] > scores[best] ? n_values : best;
    }
    struct engine *engine = open_engine(path, 1);
    for (int seed = 0; seed < n_seeds; seed++) {
        struct engine_request request = generate_request(prompt, 99, seed);
        request.schema = support_format(
            "{\"properties\": {\"fault\": {\"enum\": [%s]}}, \"required\": [\"fault\"]}", list);
        request.raw = true;
        request.sampling.temperature = seed == 0 ? 0 : 10;
        generate(engine, request, &outcome);
        size_t chosen = 0;
        while (chosen < n_values && strcmp(outcome.text, answers[chosen]) != 0)
            chosen++;
        assert_true(chosen < n_values && (seed > 0 || chosen == best));
        assert_int_equal(
            outcome.usage.n_completion_tokens,
            vocabulary_encode(scorer.tokenizer, slice_of(outcome.text), ENCODE_CONTINUATION).n_ids);
        assert_int_equal(outcome.n_confidences, 1);
        assert_string_equal(outcome.confidences[0].pointer, "/fault");
        if (!(fabs(outcome.confidences[0].probability - scores[chosen] / total) < 1.2e-4))
            fail_msg("%s, %s: %.6f, not %.6f", path, outcome.text, outcome.confidences[0].probability,
                     scores[chosen] / total);
    }
    engine_close(engine);
    runner_close(&scorer.runner);
    tokenizer_close(scorer.tokenizer);
}

/* Under random weights only values of one length have a chance against each other. The long ones reach past
 * what a convolution or a window remembers. */
static void confidence_equals_brute_force(void **state)
{
    (void)state;
    static const char *const alike[] = { "qz'", "qzj", "qzx", "qjx", "jqz", "xzq", NULL };
    static const char *const lengthy[] = { "qzjxqzjxqzjxqzjxqzjxq", "zqjxqzjxqzjxqzjxqzjxq",
                                           "zqjxqzjxqzjxqzjxqzjxz", NULL };
    for (const char *const *name = support_tiny_names; *name; name++) {
        compare_with_brute_force(support_tiny_model(*name, "f32"), generate_text(60, 1), alike, 8);
        compare_with_brute_force(support_tiny_model(*name, "f32"), generate_text(60, 2), lengthy, 4);
    }
}

static void confidence_equals_brute_force_on_real_weights(void **state)
{
    (void)state;
    static const char *const values[] = { "pump'",    "pump seal", "pump failure", "overheating", "overload",
                                          "oil leak", NULL };
    compare_with_brute_force(support_download("smollm2-135m-q4_k_m.gguf"),
                             "The pump leaks hot oil. As JSON:\n", values, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_schemas_get_valid_answers),
        cmocka_unit_test(impossible_requests_are_refused),
        cmocka_unit_test(a_thought_leaves_room_for_the_answer),
        cmocka_unit_test(confidences_end_at_their_limits),
        cmocka_unit_test(forced_tokens_share_a_pass),
        cmocka_unit_test(labels_are_probed_in_one_pass_with_the_same_result),
        cmocka_unit_test(a_long_list_takes_few_more_passes),
        cmocka_unit_test(a_real_model_writes_the_value_that_it_would_freely),
        cmocka_unit_test(company_and_drafts_change_nothing),
        cmocka_unit_test(confidence_equals_brute_force),
        cmocka_unit_test(confidence_equals_brute_force_on_real_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
