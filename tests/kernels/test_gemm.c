/* Every level's general product against its definition. */
#include <math.h>

#include "base/half.h"
#include "tests/kernels/levels.h"

enum { N_ROWS = 7, N_COLS = 61, DEPTH = 9, STRIDE = 64 }; /* ragged for every tile */

static float a[N_ROWS * DEPTH], b[DEPTH * STRIDE], start[N_ROWS * STRIDE];
static uint16_t halves[DEPTH * STRIDE];

static void check(enum cpu_level level, struct gemm_job job)
{
    float whole[N_ROWS * STRIDE], parts[N_ROWS * STRIDE];
    job.out = memcpy(whole, start, sizeof start);
    kernels_get(level)->gemm(&job);
    memcpy(parts, start, sizeof start);
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        size_t row = i / STRIDE, col = i % STRIDE;
        double expected = start[i];
        for (size_t k = 0; col < N_COLS && k < DEPTH; k++)
            expected += (double)a[row * job.a_row_stride + k * job.a_col_stride] * b[k * STRIDE + col];
        assert_true(fabs(whole[i] - expected) < 1e-5);

        struct gemm_job one = job;
        one.n_rows = 1;
        one.n_cols = col < N_COLS;
        one.out = parts + i;
        one.a += row * job.a_row_stride;
        one.b = job.b_type == QUANT_F32 ? (void *)(b + col) : halves + col;
        kernels_get(level)->gemm(&one);
    }
    assert_memory_equal(whole, parts, sizeof whole);
}

static void the_product_is_right_and_the_same_in_any_tile(void **state)
{
    (void)state;
    fill_random(a, COUNT_OF(a), 1);
    fill_random(b, COUNT_OF(b), 1);
    fill_random(start, COUNT_OF(start), 1);
    for (size_t i = 0; i < COUNT_OF(b); i++) {
        halves[i] = half_from_float(b[i]);
        b[i] = half_to_float(halves[i]);
    }
    FOR_EACH_LEVEL (level) {
        check(level,
              (struct gemm_job){ N_ROWS, N_COLS, DEPTH, NULL, STRIDE, a, DEPTH, 1, b, STRIDE, QUANT_F32 });
        check(level, (struct gemm_job){ N_ROWS, N_COLS, DEPTH, NULL, STRIDE, a, 1, N_ROWS, halves, STRIDE,
                                        QUANT_F16 });
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(the_product_is_right_and_the_same_in_any_tile) };
    return cmocka_run_group_tests(tests, announce_levels, NULL);
}
