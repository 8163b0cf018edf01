/* The converter's guesses at which values of a matrix matter. */
#include <float.h>
#include <math.h>

#include "tests/support/support.h"
#include "tools/slmctl/convert/importance.h"

#define WIDTH 32 /* of the stream, and of the feed-forward block */
#define LOUD 5   /* the column or row that stands out */

static struct importance importance;
static struct arena arena;
static float weights[WIDTH];

static int set_up(void **state)
{
    (void)state;
    struct error err;
    arena = (struct arena){ 0 };
    importance_take_buffers(&importance, &arena, WIDTH);
    assert_int_equal(arena_open(&arena, arena.used_bytes, &err), 0);
    importance_take_buffers(&importance, &arena, WIDTH);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    arena_close(&arena);
    return 0;
}

/* A tensor of ones, but for column LOUD and row LOUD. Leaves the weights of its last row. */
static void show(enum tensor_role role, uint32_t n_rows, float loud_column, float loud_row)
{
    struct tensor tensor = { .role = role, .n_cols = WIDTH, .n_rows = n_rows };
    importance_begin(&importance, &tensor);
    for (size_t row = 0; row < n_rows; row++) {
        float values[WIDTH];
        for (size_t i = 0; i < WIDTH; i++)
            values[i] = (i == LOUD ? loud_column : 1) * (row == LOUD ? loud_row : 1);
        importance_note_row(&importance, row, values);
        if (n_rows > 1)
            importance_weigh_row(&importance, values, weights);
    }
}

static void assert_loud_by(float low, float high)
{
    for (size_t i = 0; i < WIDTH; i++)
        assert_true(isfinite(weights[i]) && weights[i] > 0);
    float ratio = weights[LOUD] / weights[0];
    if (ratio < low || ratio > high)
        fail_msg("the ratio is %g", ratio);
}

static void spares_large_values(void **state)
{
    (void)state;
    show(TENSOR_OTHER, 2, 4, 1);
    assert_loud_by(4, 16);
}

static void spares_the_columns_behind_a_large_norm_weight_only(void **state)
{
    (void)state;
    show(TENSOR_BRANCH_NORM, 1, 3, 1);
    show(TENSOR_NORMED, 2, 1, 1);
    assert_loud_by(9, 81);
    show(TENSOR_OTHER, 2, 1, 1);
    assert_loud_by(1, 1);
    show(TENSOR_BRANCH_NORM, 1, 0.01f, 1);
    show(TENSOR_NORMED, 2, 1, 1);
    assert_loud_by(0.9f, 1);
}

static void spares_loud_neurons(void **state)
{
    (void)state;
    show(TENSOR_BRANCH_NORM, 1, 1, 1);
    show(TENSOR_GATE_OR_UP, WIDTH, 1, 2);
    show(TENSOR_GATE_OR_UP, WIDTH, 1, 3);
    show(TENSOR_DOWN, 2, 1, 1);
    assert_loud_by(36, 36);

    show(TENSOR_BRANCH_NORM, 1, 1, 1);
    show(TENSOR_GATE_OR_UP, 2 * WIDTH, 1, 3); /* fused */
    show(TENSOR_DOWN, 2, 1, 1);
    assert_loud_by(9, 9);
}

static void ignores_tensors_that_do_not_fit_together(void **state)
{
    (void)state;
    show(TENSOR_NORMED, 2, 1, 1); /* before any norm */
    assert_loud_by(1, 1);
    show(TENSOR_BRANCH_NORM, 1, 1, 1);
    show(TENSOR_GATE_OR_UP, WIDTH, 1, 2);
    show(TENSOR_GATE_OR_UP, 100 * WIDTH, 1, 2);
    show(TENSOR_DOWN, 2, 1, 1);
    assert_loud_by(1, 1);
}

static void stays_finite_after_huge_values(void **state)
{
    (void)state;
    show(TENSOR_BRANCH_NORM, 1, FLT_MAX, 1);
    show(TENSOR_GATE_OR_UP, 2 * WIDTH, 250, 250);
    assert_loud_by(1, FLT_MAX);
    show(TENSOR_DOWN, 2, 65504, 1);
    assert_loud_by(1, FLT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(spares_large_values, set_up, tear_down),
        cmocka_unit_test_setup_teardown(spares_the_columns_behind_a_large_norm_weight_only, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(spares_loud_neurons, set_up, tear_down),
        cmocka_unit_test_setup_teardown(ignores_tensors_that_do_not_fit_together, set_up, tear_down),
        cmocka_unit_test_setup_teardown(stays_finite_after_huge_values, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
