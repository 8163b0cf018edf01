/* Every family, from checkpoint to logits, against what transformers and tokenizers gave for the fixtures.
 * tools/verify/make_fixtures.py recorded those. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "base/util.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"

struct recording {
    const char *fixture;
    const char *suffix; /* of ids.json and logits.f32 */
};

static double mean_kl(const struct recording *recording, const char *type, const char *cpu, const char *mode)
{
    const char *directory = support_format("tests/fixtures/%s", recording->fixture);
    const char *output = support_scratch("logits.f32");
    struct support_result result = support_run(
        "SLMD_CPU=%s %s logits -m %s --ids %s/ids%s.json -o %s %s", cpu, support_program("slmctl"),
        support_tiny_model(recording->fixture, type), directory, recording->suffix, output, mode);
    if (result.status != 0)
        fail_msg("%s", result.err);

    size_t n_bytes, n_actual_bytes;
    const void *expected =
        support_read_file(support_format("%s/logits%s.f32", directory, recording->suffix), &n_bytes);
    const void *actual = support_read_file(output, &n_actual_bytes);
    assert_int_equal(n_actual_bytes, n_bytes);
    size_t n_rows = n_bytes / sizeof(float) / TINY_VOCAB;
    double sum = 0;
    for (size_t row = 0; row < n_rows; row++)
        sum += support_tiny_kl((const float *)expected + row * TINY_VOCAB,
                               (const float *)actual + row * TINY_VOCAB);
    return sum / (double)n_rows;
}

/* In prefill and token by token, at every level that this machine runs. */
static void assert_within(const struct recording *recording, const char *type, double max_kl)
{
    static const char *const modes[] = { "", "--step" };
    double worst = 0;
    for (enum cpu_level level = 0; level < CPU_LEVELS; level++) {
        for (size_t i = 0; i < COUNT_OF(modes) && cpu_supports(level); i++) {
            double kl = mean_kl(recording, type, cpu_level_name(level), modes[i]);
            if (!(kl <= max_kl))
                fail_msg("%s, %s %s: mean KL %.3g is above %.3g", type, cpu_level_name(level), modes[i], kl,
                         max_kl);
            worst = fmax(worst, kl);
        }
    }
    print_message("%s%s %s: mean KL at most %.2g\n", recording->fixture, recording->suffix, type, worst);
}

static void assert_same_tokens(const char *fixture)
{
    struct support_result result = support_run("%s tokenize -m %s < tests/fixtures/sample.txt",
                                               support_program("slmctl"), support_tiny_model(fixture, "f32"));
    json_t *expected = json_load_file(support_format("tests/fixtures/%s/sample-ids.json", fixture), 0, NULL);
    json_t *actual = json_loads(result.out, 0, NULL);
    bool same = json_equal(expected, actual);
    json_decref(expected);
    json_decref(actual);
    if (!same)
        fail_msg("the sample's ids are not the recorded ones: %s%s", result.out, result.err);
}

static void assert_chats(const char *fixture)
{
    struct support_result result =
        support_run("%s run -m %s -n 2 Hello", support_program("slmctl"), support_tiny_model(fixture, "f32"));
    if (result.status != 0)
        fail_msg("%s", result.err);
}

/* The bounds of the quantized types are about 1.5 times the worst fixture's distance. */
static void matches_transformers(void **state)
{
    const struct recording *recording = *state;
    assert_same_tokens(recording->fixture);
    assert_chats(recording->fixture);
    assert_within(recording, "f32", TINY_MAX_FLOAT_KL);
    assert_within(recording, "f16", TINY_MAX_FLOAT_KL);
    /* Random delta-rule layers magnify rounding, in llama.cpp as much as here. */
    double slack = strcmp(recording->fixture, "qwen35") == 0 ? 3 : 1;
    assert_within(recording, "q8_0", 0.01 * slack);
    assert_within(recording, "q4_k_m", 0.2 * slack);
    assert_within(recording, "q4_0", 0.6 * slack);
    double kl = mean_kl(recording, "f32", "", "--kv-type q8_0");
    print_message("with a Q8_0 cache: %.2g\n", kl);
    assert_true(kl > mean_kl(recording, "f32", "", "") && kl < 2e-3);
}

#define CASE(fixture, suffix)                                                                                \
    {                                                                                                        \
        fixture suffix, matches_transformers, NULL, NULL, &(struct recording)                                \
        {                                                                                                    \
            fixture, suffix                                                                                  \
        }                                                                                                    \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE("llama", ""),  CASE("llama3", ""),  CASE("qwen2", ""),     CASE("qwen3", ""),
        CASE("phi3", ""),   CASE("phi4", ""),    CASE("phi4", "-long"), CASE("gemma3", ""),
        CASE("gemma4", ""), CASE("lfm2", ""),    CASE("granite", ""),   CASE("qwen35", ""),
        CASE("lfm3", ""),   CASE("smollm3", ""), CASE("minicpm5", ""),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
