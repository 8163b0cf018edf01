/* Encoders and cross-encoders against what tools/verify/record_encoders.py recorded from transformers. */
#include <math.h>
#include <unistd.h>

#include "base/util.h"
#include "encoder.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

static struct encoder *load(const char *path, uint32_t n_threads)
{
    struct encoder *encoder;
    struct error err;
    if (encoder_open(&encoder, path, n_threads, &err) < 0 || encoder_load(encoder, false, &err) < 0)
        fail_msg("%s", err.text);
    return encoder;
}

static struct slice text_at(const json_t *texts, size_t i)
{
    return slice_of(i < json_array_size(texts) ? json_string_value(json_array_get(texts, i)) : "");
}

/* The distance is one minus the cosine of two vectors, or the difference of two scores. */
static void assert_case(struct encoder *encoder, const json_t *recorded, double max_distance)
{
    const json_t *texts = json_object_get(recorded, "texts"), *expected = json_object_get(recorded, "ids");
    struct encoder_input input = { text_at(texts, 0), text_at(texts, 1) };
    int32_t ids[ENCODER_MAX_TOKENS];
    assert_int_equal(encoder_tokenize(encoder, input, ids), json_array_size(expected));
    for (size_t i = 0; i < json_array_size(expected); i++)
        assert_int_equal(ids[i], json_integer_value(json_array_get(expected, i)));

    float values[ENCODER_MAX_VALUES];
    struct error err;
    expected = json_object_get(recorded, "values");
    assert_int_equal(encoder_info(encoder)->n_values, json_array_size(expected));
    assert_int_equal(encoder_run(encoder, &input, 1, values, &err), 0);
    double cosine = 0, difference = values[0] - json_number_value(json_array_get(expected, 0));
    for (size_t i = 0; i < json_array_size(expected); i++)
        cosine += values[i] * json_number_value(json_array_get(expected, i));
    double distance = fabs(encoder_info(encoder)->is_cross ? difference : 1 - cosine);
    if (!(distance <= max_distance))
        fail_msg("%s is off by %g for \"%.40s\"", encoder_info(encoder)->name, distance, input.first.text);
}

static void assert_as_recorded(const char *name, const char *path, double max_distance)
{
    json_t *recording = json_load_file("tests/recorded/encoders.json", 0, NULL);
    const json_t *cases = json_object_get(recording, name);
    struct encoder *encoder = load(path, 1);
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++)
        assert_case(encoder, json_array_get(cases, i), max_distance);
    encoder_close(encoder);
    json_decref(recording);
}

static void tiny_models_agree_with_transformers(void **state)
{
    (void)state;
    assert_as_recorded("bert", support_tiny_model("bert", "f32"), 2e-5);
    assert_as_recorded("bert", support_tiny_model("bert", "f16"), 2e-5);
    assert_as_recorded("bert", support_tiny_model("bert", "q8_0"), 1e-3);
    assert_as_recorded("bert-cross", support_tiny_model("bert-cross", "f32"), 0.002);
    assert_as_recorded("bert-cross", support_tiny_model("bert-cross", "q8_0"), 0.05);
}

static void minilm_agrees_with_transformers(void **state)
{
    (void)state;
    assert_as_recorded("minilm", support_download("minilm-f16.gguf"), 1e-4);
    assert_as_recorded("minilm-reranker", support_download("minilm-reranker-f16.gguf"), 0.02);
}

static void results_do_not_depend_on_threads_or_company(void **state)
{
    (void)state;
    enum { N_INPUTS = 12, N_VALUES = 64 };
    struct encoder *one = load(support_tiny_model("bert", "q8_0"), 1);
    struct encoder *three = load(support_tiny_model("bert", "q8_0"), 3);
    struct encoder_input inputs[N_INPUTS] = { 0 };
    float together[N_INPUTS][N_VALUES], alone[N_VALUES];
    struct error err;
    for (size_t i = 0; i < N_INPUTS; i++)
        inputs[i].first = slice_of(support_format("%0*zu pump %0*d", (int)(i * 37 % 90), i, (int)i * 8, 7));
    assert_int_equal(encoder_run(three, inputs, N_INPUTS, together[0], &err), 0);
    for (size_t i = N_INPUTS; i-- > 0;) {
        assert_int_equal(encoder_run(one, &inputs[i], 1, alone, &err), 0);
        assert_memory_equal(alone, together[i], sizeof alone);
    }
    encoder_close(one);
    encoder_close(three);
}

static void no_text_becomes_a_marker_or_crowds_out_the_passage(void **state)
{
    (void)state;
    struct encoder *encoder = load(support_tiny_model("bert-cross", "f32"), 1);
    const char *question = "\xFF\xC3";
    for (int i = 0; i < 100; i++)
        question = support_format("%s [SEP]", question);
    int32_t ids[ENCODER_MAX_TOKENS];
    size_t n_ids =
        encoder_tokenize(encoder, (struct encoder_input){ slice_of(question), slice_of("pump") }, ids);
    assert_int_equal(n_ids, encoder_info(encoder)->max_tokens / 4 + 4);
    for (size_t i = 0; i < n_ids; i++)
        assert_int_equal(ids[i] == ids[n_ids - 1], i == n_ids - 1 || i == n_ids - 3);
    encoder_close(encoder);
}

static const char *convert(const char *copy, struct support_result *result)
{
    *result = support_run("%s convert --quiet %s -o %s.gguf", support_program("slmctl"), copy, copy);
    return support_format("%s.gguf", copy);
}

static const char *copy_with(const char *file, const char *json)
{
    const char *copy = checkpoint_copy_new("bert"), *path = support_format("%s/%s", copy, file);
    support_run("mkdir %s/1_Pooling", copy);
    if (access(path, F_OK) == 0)
        checkpoint_copy_patch(copy, file, json);
    else
        support_write_file(path, double_quotes(json), strlen(json));
    return copy;
}

static void what_would_give_other_results_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        { "config.json", "{'hidden_act': 'relu'}", "hidden_act is \"relu\"" },
        { "config.json", "{'position_embedding_type': 'relative_key'}", "relative_key" },
        { "config.json", "{'architectures': ['BertForMaskedLM']}", "neither an encoder" },
        { "config.json", "{'num_hidden_layers': 1}", "encoder.layer.1." },
        { "config.json", "{'intermediate_size': 64}", "must be 64 by 64" },
        { "tokenizer.json", "{'model': {'type': 'Unigram'}}", "Unigram" },
        { "tokenizer.json", "{'added_tokens': [{'content': 'vfd'}]}", "added word \"vfd\"" },
        { "tokenizer.json", "{'model': {'vocab': {'vfd': 9999}}}", "not below vocab_size" },
        { "modules.json", "[{'type': 'sentence_transformers.models.Dense'}]", "Dense" },
        { "1_Pooling/config.json", "{'pooling_mode_max_tokens': true}", "max_tokens" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result;
        convert(copy_with(cases[i][0], cases[i][1]), &result);
        support_assert_contains(result.err, cases[i][2]);
    }
    struct encoder *encoder;
    struct error err;
    assert_int_equal(encoder_open(&encoder, support_tiny_model("llama", "f32"), 1, &err), -1);
    support_assert_contains(err.text, "architecture is \"llama\"");
}

static void the_settings_of_sentence_transformers_apply(void **state)
{
    (void)state;
    struct support_result result;
    struct encoder *cut =
        load(convert(copy_with("sentence_bert_config.json", "{'max_seq_length': 32}"), &result), 1);
    struct encoder *first =
        load(convert(copy_with("1_Pooling/config.json", "{'pooling_mode': 'cls'}"), &result), 1);
    assert_int_equal(encoder_info(cut)->max_tokens, 32);
    struct encoder_input input = { .first = slice_of("the pump leaks") };
    float by_mean[ENCODER_MAX_VALUES], by_first[ENCODER_MAX_VALUES];
    struct error err;
    assert_int_equal(encoder_run(cut, &input, 1, by_mean, &err), 0);
    assert_int_equal(encoder_run(first, &input, 1, by_first, &err), 0);
    assert_true(fabsf(by_mean[0] - by_first[0]) + fabsf(by_mean[1] - by_first[1]) > 0.01f);
    encoder_close(cut);
    encoder_close(first);
}

static void a_file_that_is_written_over_gives_an_error(void **state)
{
    (void)state;
    struct support_result result;
    const char *path = convert(checkpoint_copy_new("bert"), &result);
    struct encoder *encoder = load(path, 1);
    float values[ENCODER_MAX_VALUES];
    struct error err;
    assert_true(encoder_is_at(encoder, path));
    assert_int_equal(truncate(path, 100), 0);
    assert_false(encoder_is_at(encoder, path));
    assert_int_equal(encoder_run(encoder, &(struct encoder_input){ 0 }, 1, values, &err), -1);
    assert_int_equal(err.code, ERR_IO);
    encoder_close(encoder);
}

/* Each of these files is refused, or runs. The metadata and the tensors' shapes lie in the first 4 KiB. */
static void a_damaged_file_does_no_harm(void **state)
{
    (void)state;
    uint64_t seed = 1;
    size_t n_bytes, n_refused = 0;
    char *bytes = support_read_file(support_tiny_model("bert-cross", "q8_0"), &n_bytes);
    const struct encoder_input input = { slice_of("why?"), slice_of("the pump leaks") };
    for (int round = 0; round < 500; round++) {
        char *byte = &bytes[support_random(&seed) % 4096], original = *byte;
        *byte = (char)(original ^ 1 << support_random(&seed) % 8);
        support_write_file(support_scratch("damaged.gguf"), bytes, n_bytes);
        *byte = original;
        struct encoder *encoder;
        struct error err;
        float values[ENCODER_MAX_VALUES];
        if (encoder_open(&encoder, support_scratch("damaged.gguf"), 1, &err) < 0)
            n_refused++;
        else
            assert_int_equal(
                encoder_load(encoder, false, &err) || encoder_run(encoder, &input, 1, values, &err), 0);
        encoder_close(encoder);
    }
    assert_in_range(n_refused, 100, 499);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiny_models_agree_with_transformers),
        cmocka_unit_test(minilm_agrees_with_transformers),
        cmocka_unit_test(results_do_not_depend_on_threads_or_company),
        cmocka_unit_test(no_text_becomes_a_marker_or_crowds_out_the_passage),
        cmocka_unit_test(what_would_give_other_results_is_refused_by_name),
        cmocka_unit_test(the_settings_of_sentence_transformers_apply),
        cmocka_unit_test(a_file_that_is_written_over_gives_an_error),
        cmocka_unit_test(a_damaged_file_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
