/* Tensor types: decoders against values recorded from llama.cpp, encoders by their error, and F16. */
#include <float.h>
#include <math.h>

#include "base/half.h"
#include "base/util.h"
#include "quant/quant.h"
#include "tests/support/support.h"

#define N_VALUES 65536
#define NONE (-1)

static const struct recorded {
    enum quant_type type;
    int d_at, minimum_at;
    float first, last;
    double weighted_sum;
    double rms_error; /* of llama.cpp's encoder, on standard normal values */
} recorded[] = {
    { QUANT_Q4_0, 0, NONE, -7, 1, -350, 0.0857 },
    { QUANT_Q4_1, 0, 2, 6, 16, 5173, 0.0778 },
    { QUANT_Q5_0, 0, NONE, 10, -10, -531, 0.0425 },
    { QUANT_Q5_1, 0, 2, 4, 4, 10448, 0.0376 },
    { QUANT_Q8_0, 0, NONE, 113, 70, -3792, 0.0054 },
    { QUANT_IQ4_NL, 0, NONE, -104, 13, -5571, 0.0758 },
    { QUANT_Q2_K, 80, 82, 0, -6, -129434, 0.2959 },
    { QUANT_Q3_K, 108, NONE, 0, 62, 142862, 0.1499 },
    { QUANT_Q4_K, 0, 2, 156, 110, 5728321, 0.0710 },
    { QUANT_Q5_K, 0, 2, 276, 614, 13767401, 0.0359 },
    { QUANT_Q6_K, 208, NONE, 1177, -1062, -2976084, 0.0177 },
    { QUANT_IQ4_XS, 0, NONE, 996, -390, -6209282, 0.0764 },
};

static const enum quant_type encodable[] = { QUANT_Q4_0, QUANT_Q5_0, QUANT_Q8_0,
                                             QUANT_Q4_K, QUANT_Q5_K, QUANT_Q6_K };

static float input[N_VALUES], output[N_VALUES];

static void fill_normal(void)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < N_VALUES; i++) {
        double uniform = (support_random(&seed) + 0.5) * 0x1p-32;
        input[i] = (float)(sqrt(-2 * log(uniform)) * cos(M_PI * support_random_float(&seed)));
    }
}

/* Through an odd address, since no block is promised any alignment. */
static void round_trip(enum quant_type type, const float *importance, size_t n_values)
{
    static uint8_t stored[1 + sizeof input];
    quant_encode(type, input, importance, stored + 1, n_values);
    quant_decode(type, stored + 1, output, n_values);
}

static double rms_error(size_t n_values, size_t stride)
{
    double sum = 0;
    for (size_t i = 0; i < n_values; i += stride)
        sum += pow((double)output[i] - input[i], 2);
    return sqrt(sum * (double)stride / (double)n_values);
}

static void decoders_give_the_recorded_values(void **state)
{
    (void)state;
    for (const struct recorded *r = recorded; r < recorded + COUNT_OF(recorded); r++) {
        const struct quant_info *info = quant_info(r->type);
        uint8_t block[256];
        for (unsigned k = 0; k < sizeof block; k++)
            block[k] = (uint8_t)((7 * k * k + 37 * k + 11) % 251);
        memcpy(block + r->d_at, &(uint16_t){ half_from_float(1) }, 2);
        if (r->minimum_at != NONE)
            memcpy(block + r->minimum_at, &(uint16_t){ half_from_float(2) }, 2);
        quant_decode(r->type, block, output, info->block_values);
        double sum = 0;
        for (uint32_t i = 0; i < info->block_values; i++)
            sum += (i + 1.0) * output[i];
        if (output[0] != r->first || output[info->block_values - 1] != r->last || sum != r->weighted_sum)
            fail_msg("%s starts with %g and sums to %.0f", info->name, output[0], sum);
    }
}

static void encoders_leave_less_error_than_the_reference(void **state)
{
    (void)state;
    fill_normal();
    size_t n_tested = 0;
    for (const struct recorded *r = recorded; r < recorded + COUNT_OF(recorded); r++) {
        if (!quant_can_encode(r->type))
            continue;
        round_trip(r->type, NULL, N_VALUES);
        if (!(rms_error(N_VALUES, 1) < r->rms_error))
            fail_msg("%s: %g against %g", quant_name(r->type), rms_error(N_VALUES, 1), r->rms_error);
        n_tested++;
    }
    assert_int_equal(n_tested, COUNT_OF(encodable));
}

static void importance_moves_the_error_away(void **state)
{
    (void)state;
    static float importance[4096];
    fill_normal();
    for (size_t i = 0; i < COUNT_OF(importance); i++)
        importance[i] = i % 16 == 0 ? 100 : 1;
    for (size_t t = 0; t < COUNT_OF(encodable); t++) {
        round_trip(encodable[t], NULL, COUNT_OF(importance));
        double plain = rms_error(COUNT_OF(importance), 16);
        round_trip(encodable[t], importance, COUNT_OF(importance));
        assert_true(rms_error(COUNT_OF(importance), 16) < 0.7 * plain);
    }
}

static void importance_may_be_zero_or_huge(void **state)
{
    (void)state;
    static const float levels[] = { 0, FLT_MIN, FLT_MAX };
    float importance[256];
    fill_normal();
    for (size_t t = 0; t < COUNT_OF(encodable); t++) {
        for (size_t trial = 0; trial < COUNT_OF(levels) * COUNT_OF(levels); trial++) {
            for (size_t i = 0; i < COUNT_OF(importance); i++)
                importance[i] = levels[i % 40 ? trial % COUNT_OF(levels) : trial / COUNT_OF(levels)];
            round_trip(encodable[t], importance, COUNT_OF(importance));
            assert_true(rms_error(COUNT_OF(importance), 1) < 0.15);
        }
    }
}

static void degenerate_blocks_survive(void **state)
{
    (void)state;
    static const struct {
        float most, every_32nd, tolerance;
    } blocks[] = {
        { 0, 0, 0 },
        { 1, 1, 0.002f },
        { -1, -1, 0.002f },
        { 0, 5, 0.002f },
        { 1e-40f, -1e-30f, 1e-30f },
        { 1e-9f, 0, 2e-9f },
        { FLT_MAX, -FLT_MAX, FLT_MAX }, /* far beyond F16 scales: the result need only be finite */
        { 1, 1e20f, FLT_MAX },
    };
    for (size_t t = 0; t < COUNT_OF(encodable); t++) {
        for (size_t b = 0; b < COUNT_OF(blocks); b++) {
            for (size_t i = 0; i < 256; i++)
                input[i] = i % 32 ? blocks[b].most : blocks[b].every_32nd;
            round_trip(encodable[t], NULL, 256);
            if (!(rms_error(256, 1) <= blocks[b].tolerance * 1.001))
                fail_msg("%s, block %zu: error %g", quant_name(encodable[t]), b, rms_error(256, 1));
        }
    }
}

static void float_types_round_trip(void **state)
{
    (void)state;
    fill_normal();
    round_trip(QUANT_F32, NULL, 1001);
    assert_memory_equal(input, output, 1001 * sizeof *input);
    round_trip(QUANT_BF16, NULL, 1001);
    for (size_t i = 0; i < 1001; i++)
        assert_true(fabsf(output[i] - input[i]) <= fabsf(input[i]) * 0x1p-8f);
    input[0] = -1e6f;
    round_trip(QUANT_F16, NULL, 1001);
    assert_true(output[0] == -HALF_MAX);
    for (size_t i = 1; i < 1001; i++)
        assert_true(fabsf(output[i] - input[i]) <= fabsf(input[i]) * 0x1p-11f + 0x1p-25f);
}

static void every_half_converts_and_rounds_to_even(void **state)
{
    (void)state;
    for (uint16_t half = 0; half < 0x7c00; half++) {
        int exponent = half >> 10, fraction = half & 0x3ff;
        float step = ldexpf(1, (exponent ? exponent : 1) - 25);
        float value = step * (float)(exponent ? 1024 + fraction : fraction), tie = value + step / 2;
        assert_true(half_to_float(half) == value && half_to_float(half | 0x8000) == -value);
        assert_int_equal(half_from_float(value), half);
        assert_int_equal(half_from_float(-value), half | 0x8000);
        assert_int_equal(half_from_float(nextafterf(tie, 0)), half);
        assert_int_equal(half_from_float(tie), half + half % 2);
        assert_int_equal(half_from_float(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_true(half_to_float(0xfc00) == -INFINITY && half_from_float(1e9f) == 0x7c00);
    assert_true(isnan(half_to_float(0x7c01)) && isnan(half_to_float(half_from_float(NAN))));
}

static void unsupported_types_have_names_but_no_layout(void **state)
{
    (void)state;
    assert_string_equal(quant_name(16), "IQ2_XXS");
    assert_string_equal(quant_name(UINT32_MAX), "unknown");
    assert_null(quant_info(16));
    assert_null(quant_info(UINT32_MAX));
    assert_false(quant_can_encode(QUANT_Q2_K));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoders_give_the_recorded_values),
        cmocka_unit_test(encoders_leave_less_error_than_the_reference),
        cmocka_unit_test(importance_moves_the_error_away),
        cmocka_unit_test(importance_may_be_zero_or_huge),
        cmocka_unit_test(degenerate_blocks_survive),
        cmocka_unit_test(float_types_round_trip),
        cmocka_unit_test(every_half_converts_and_rounds_to_even),
        cmocka_unit_test(unsupported_types_have_names_but_no_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
