/* Every level's norms, activations and conversions against their definitions, and the choice of level. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/half.h"
#include "tests/kernels/levels.h"

#define N 77 /* ragged for every vector width */

static const float magnitudes[] = { 1e-3f, 4, 200, 1e6f };

static void assert_near(float value, double expected, double absolute)
{
    if (!(fabs(value - expected) <= 1e-5 * fabs(expected) + absolute))
        fail_msg("%.9g, not %.9g", value, expected);
}

static void rms_norm_follows_its_definition(void **state)
{
    (void)state;
    for (size_t m = 0; m < COUNT_OF(magnitudes); m++) {
        float x[N], weight[N], weighted[N], plain[N];
        fill_random(x, N, magnitudes[m]);
        fill_random(weight, N, 2);
        double mean = 0;
        for (size_t i = 0; i < N; i++)
            mean += (double)x[i] * x[i] / N;
        FOR_EACH_LEVEL (level) {
            kernels_get(level)->rms_norm(weighted, x, weight, N, 1e-5f);
            kernels_get(level)->rms_norm(memcpy(plain, x, sizeof x), plain, NULL, N, 1e-5f);
            for (size_t i = 0; i < N; i++) {
                assert_near(plain[i], x[i] / sqrt(mean + 1e-5), 0);
                assert_near(weighted[i], (double)plain[i] * weight[i], 0);
            }
        }
    }
}

static void activations_follow_their_definitions(void **state)
{
    (void)state;
    for (size_t m = 0; m < COUNT_OF(magnitudes); m++) {
        float gate[N], up[N], silu[N], gelu[N], capped[N];
        fill_random(gate, N, magnitudes[m]);
        fill_random(up, N, 2);
        FOR_EACH_LEVEL (level) {
            kernels_get(level)->silu_gate(memcpy(silu, gate, sizeof gate), up, N);
            kernels_get(level)->gelu_gate(memcpy(gelu, gate, sizeof gate), up, N);
            kernels_get(level)->soft_cap(memcpy(capped, gate, sizeof gate), N, 30);
            for (size_t i = 0; i < N; i++) {
                double x = gate[i];
                assert_near(silu[i], x / (1 + exp(-x)) * up[i], 1e-12);
                assert_near(gelu[i], x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * up[i],
                            1e-12);
                assert_near(capped[i], 30 * tanh(x / 30), 1e-5);
            }
        }
    }
}

static void the_delta_rule_follows_its_definition(void **state)
{
    (void)state;
    float old[N][DELTA_TILE], q[N], k[N], v[DELTA_TILE], updated[N][DELTA_TILE], out[DELTA_TILE];
    fill_random(old[0], sizeof old / sizeof(float), 1);
    fill_random(q, N, 0.2f);
    fill_random(k, N, 0.2f);
    fill_random(v, DELTA_TILE, 4);
    struct delta_token token = { q, k, .decay = 0.9f, .beta = 0.7f };
    for (size_t i = 0; i < N; i++)
        token.overlap += q[i] * k[i];
    FOR_EACH_LEVEL (level) {
        kernels_get(level)->delta_step(memcpy(updated, old, sizeof old), N, &token, memcpy(out, v, sizeof v));
        for (size_t j = 0; j < DELTA_TILE; j++) {
            double recalled = 0, answer = 0;
            for (size_t i = 0; i < N; i++)
                recalled += 0.9 * old[i][j] * k[i];
            for (size_t i = 0; i < N; i++) {
                assert_near(updated[i][j], 0.9 * old[i][j] + k[i] * 0.7 * (v[j] - recalled), 1e-6);
                answer += (double)updated[i][j] * q[i];
            }
            assert_near(out[j], answer, 1e-5);
        }
    }
}

static void halves_round_to_nearest_and_saturate(void **state)
{
    (void)state;
    for (size_t m = 0; m < COUNT_OF(magnitudes); m++) {
        float x[N];
        uint16_t halves[N];
        fill_random(x, N, magnitudes[m]);
        FOR_EACH_LEVEL (level) {
            kernels_get(level)->to_half(halves, x, N);
            for (size_t i = 0; i < N; i++)
                assert_int_equal(halves[i],
                                 half_from_float(fabsf(x[i]) > HALF_MAX ? copysignf(HALF_MAX, x[i]) : x[i]));
        }
    }
}

static void the_environment_caps_the_level(void **state)
{
    (void)state;
    struct error err;
    enum cpu_level chosen;
    for (enum cpu_level cap = CPU_SCALAR; cap < CPU_LEVELS; cap++) {
        setenv("SLMD_CPU", cpu_level_name(cap), 1);
        assert_int_equal(cpu_choose_level(&chosen, &err), 0);
        assert_true(cpu_supports(chosen));
        assert_true(cpu_supports(cap) ? chosen == cap : chosen < cap);
    }
    setenv("SLMD_CPU", "avx3", 1);
    assert_int_equal(cpu_choose_level(&chosen, &err), -1);
    support_assert_contains(err.text, "avx3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rms_norm_follows_its_definition),
        cmocka_unit_test(activations_follow_their_definitions),
        cmocka_unit_test(the_delta_rule_follows_its_definition),
        cmocka_unit_test(halves_round_to_nearest_and_saturate),
        cmocka_unit_test(the_environment_caps_the_level),
    };
    return cmocka_run_group_tests(tests, announce_levels, NULL);
}
