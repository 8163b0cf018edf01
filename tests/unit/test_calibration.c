/* Calibrated conversion: the rounding with feedback, and what `slmctl convert` makes of a text. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/convert/feedback.h"

#define DEFAULT_TEXT "tools/slmctl/convert/calibration.txt"

enum { N_COLS = 1792, N_TOKENS = 256, N_CAUSES = 16, N_ROWS = FEEDBACK_MAX_ROWS - 1 };

static float weights[N_ROWS][N_COLS], inputs[2][N_TOKENS][N_COLS]; /* to calibrate on, and to judge by */

/* The inputs have a few causes in common, and some noise of their own. One column is always silent, and
 * a few are huge at the first token, as in trained models. */
static void make_up_a_matrix_and_inputs(void)
{
    static float effects[N_CAUSES][N_COLS];
    uint64_t seed = 1;
    for (size_t col = 0; col < N_COLS; col++) {
        for (size_t row = 0; row < N_ROWS; row++)
            weights[row][col] = support_random_float(&seed);
        for (size_t cause = 0; cause < N_CAUSES; cause++)
            effects[cause][col] = support_random_float(&seed);
    }
    for (size_t t = 0; t < 2 * (size_t)N_TOKENS; t++) {
        float *x = inputs[t % 2][t / 2];
        for (size_t cause = 0; cause < N_CAUSES; cause++) {
            float strength = support_random_float(&seed);
            for (size_t col = 0; col < N_COLS; col++)
                x[col] += strength * effects[cause][col] + 0.1f * support_random_float(&seed);
        }
        x[7] = 0;
    }
    for (size_t col = 40; col < 44; col++)
        inputs[0][0][col] = 1e4f * (float)(col - 39);
}

static double output_error(enum quant_type type, const uint8_t *encoded)
{
    double total = 0;
    for (size_t row = 0; row < N_ROWS; row++) {
        float decoded[N_COLS];
        quant_decode(type, encoded + row * quant_row_bytes(type, N_COLS), decoded, N_COLS);
        for (size_t t = 0; t < N_TOKENS; t++) {
            double error = 0;
            for (size_t col = 0; col < N_COLS; col++)
                error += (decoded[col] - weights[row][col]) * inputs[1][t][col];
            total += error * error;
        }
    }
    return total;
}

static void feedback_cuts_the_error_on_other_inputs(void **state)
{
    (void)state;
    static const enum quant_type types[] = { QUANT_Q4_0, QUANT_Q5_0, QUANT_Q4_K, QUANT_Q6_K };
    static float scratch[N_TOKENS * N_COLS];
    static uint8_t encoded[sizeof weights];
    struct error err;
    enum cpu_level level;
    assert_int_equal(cpu_choose_level(&level, &err), 0);
    struct feedback feedback = { .kernels = kernels_get(level) };
    struct arena arena = { 0 };
    feedback_take_buffers(&feedback, &arena, N_COLS);
    assert_int_equal(arena_open(&arena, arena.used_bytes, &err), 0);
    feedback_take_buffers(&feedback, &arena, N_COLS);

    make_up_a_matrix_and_inputs();
    struct moments *moments = moments_new(N_COLS);
    assert_true(N_COLS % moments->part_cols != 0);
    moments_gather_panels(scratch, inputs[0][0], N_TOKENS, N_COLS);
    for (size_t strip = 0; strip < N_COLS / MOMENTS_TILE; strip++)
        moments_add(moments, strip, scratch, N_TOKENS, feedback.kernels);
    for (const enum quant_type *type = types; type < types + COUNT_OF(types); type++) {
        quant_encode(*type, weights[0], NULL, encoded, (size_t)N_ROWS * N_COLS);
        double plain = output_error(*type, encoded);
        assert_true(feedback_begin(&feedback, moments, *type));
        feedback_encode(&feedback, *type, weights[0], N_ROWS, scratch, encoded);
        assert_true(output_error(*type, encoded) < 0.3 * plain);
    }
    moments->sums[0] = INFINITY;
    assert_false(feedback_begin(&feedback, moments, QUANT_Q4_0));
    free(moments);
    arena_close(&arena);
}

static struct support_result convert(const char *checkpoint, const char *name, const char *options)
{
    return support_run("OMP_NUM_THREADS=1 %s convert %s -q q4_0 -o %s %s", support_program("slmctl"),
                       checkpoint, support_scratch(name), options);
}

/* The option for a text that a shell command prints. */
static const char *text_option(const char *command)
{
    const char *path = support_scratch("text");
    assert_int_equal(support_run("(%s) >%s", command, path).status, 0);
    return support_format("--calibration %s", path);
}

static bool are_same(const char *a, const char *b)
{
    return support_run("cmp %s %s", support_scratch(a), support_scratch(b)).status == 0;
}

static double divergence(const char *model, const char *reference)
{
    struct support_result result = support_run(
        "tail -c 1500 " DEFAULT_TEXT " | %s eval -m %s --reference %s --text - --window 128 -t 1 --json",
        support_program("slmctl"), model, reference);
    json_t *report = json_loads(result.out, 0, NULL);
    double kl = json_number_value(json_object_get(report, "mean_kl"));
    json_decref(report);
    assert_true(kl > 0);
    return kl;
}

static void every_family_gains_on_other_text(void **state)
{
    (void)state;
    const char *option = text_option("head -n 60 " DEFAULT_TEXT);
    for (const char *const *name = support_tiny_names; *name; name++) {
        assert_int_equal(convert(support_format("tests/fixtures/%s", *name), "a.gguf", option).status, 0);
        const char *reference = support_tiny_model(*name, "f32");
        double share = divergence(support_scratch("a.gguf"), reference) /
                       divergence(support_tiny_model(*name, "q4_0"), reference);
        print_message("%s: %.2f times the divergence\n", *name, share);
        assert_true(share < 0.95);
    }
}

static void the_file_depends_only_on_the_text(void **state)
{
    (void)state;
    const char *checkpoint = "tests/fixtures/llama";
    support_assert_contains(convert(checkpoint, "a.gguf", "").err, "MiB of RAM");
    const char *option = text_option("printf '\\357\\273\\277'; sed 's/$/\\r/' " DEFAULT_TEXT);
    struct support_result result =
        support_run("OMP_NUM_THREADS=2 %s convert %s -q q4_0 --quiet -o %s %s", support_program("slmctl"),
                    checkpoint, support_scratch("b.gguf"), option);
    assert_string_equal(result.err, "");
    assert_true(are_same("a.gguf", "b.gguf"));
    assert_int_equal(convert(checkpoint, "b.gguf", text_option("tr -d '\\n' <" DEFAULT_TEXT)).status, 0);
    assert_false(are_same("a.gguf", "b.gguf"));
}

static void a_template_that_refuses_the_text_is_left_out(void **state)
{
    (void)state;
    static const char template[] = "{% for m in messages %}{% if m.content | length > 300 %}"
                                   "{{ raise_exception('too long') }}{% endif %}{{ m.content }}{% endfor %}";
    const char *copy = checkpoint_copy_new("qwen3");
    support_write_file(support_format("%s/chat_template.jinja", copy), template, strlen(template));
    assert_int_equal(convert(copy, "a.gguf", text_option("head -n 60 " DEFAULT_TEXT)).status, 0);
}

static void a_model_that_cannot_run_here_stays_uncalibrated(void **state)
{
    (void)state;
    const char *command = support_format("SLMD_CPU=unknown %s convert tests/fixtures/llama -q q4_0 -o %s",
                                         support_program("slmctl"), support_scratch("a.gguf"));
    support_assert_contains(support_run("%s", command).err, "The file is not calibrated");
    assert_int_equal(convert("tests/fixtures/llama", "b.gguf", "--calibration none").status, 0);
    assert_true(are_same("a.gguf", "b.gguf"));
    const char *option = text_option("head -n 60 " DEFAULT_TEXT);
    support_assert_contains(support_run("%s %s", command, option).err, "cannot calibrate");
}

static void unfit_texts_and_models_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        { "llama", "echo Pump 3 tripped; yes '' | head -n 9000", "", "needs at least 4096" },
        { "llama", "printf 'K\\374hler'; cat " DEFAULT_TEXT, "", "not valid UTF-8 at byte 1" },
        { "llama", "iconv -f UTF-8 -t UTF-16 " DEFAULT_TEXT, "", "UTF-16" },
        { "llama", "cat " DEFAULT_TEXT, "-q q8_0", "not for q8_0" },
        { "bert", "head -n 60 " DEFAULT_TEXT, "", "this is an encoder" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct support_result result =
            convert(support_format("tests/fixtures/%s", cases[i][0]), "refused.gguf",
                    support_format("%s %s", text_option(cases[i][1]), cases[i][2]));
        assert_int_equal(result.status, 1);
        support_assert_contains(result.err, cases[i][3]);
        assert_null(strstr(support_run("ls -A %s", support_scratch("")).out, "refused"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(feedback_cuts_the_error_on_other_inputs),
        cmocka_unit_test(every_family_gains_on_other_text),
        cmocka_unit_test(the_file_depends_only_on_the_text),
        cmocka_unit_test(a_template_that_refuses_the_text_is_left_out),
        cmocka_unit_test(a_model_that_cannot_run_here_stays_uncalibrated),
        cmocka_unit_test(unfit_texts_and_models_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
