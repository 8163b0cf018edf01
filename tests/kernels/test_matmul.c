/* Every level's matrix products, for every tensor type, against sums in double over the decoded weights. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "tests/kernels/levels.h"

#define N_ROWS 61 /* ragged for every panel and stream count */
#define MAX_TOKENS 17
#define MAX_COLS 1280

struct problem {
    struct matrix w;
    float *decoded; /* [N_ROWS][n_cols] */
    float *x;       /* [MAX_TOKENS][n_cols] */
};

static bool is_moderate(const float *values, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (!(fabsf(values[i]) < 1e4f) || (values[i] != 0 && fabsf(values[i]) < 1e-20f))
            return false;
    return true;
}

/* Random bytes are valid codes of every type; only blocks with wild scales are drawn again. With `fill` from
 * 0 to 255 most bytes have that value, which drives the codes to their extremes. */
static void draw_block(enum quant_type type, uint8_t *block, int fill)
{
    const struct quant_info *info = quant_info(type);
    float decoded[MAX_COLS];
    do {
        for (size_t i = 0; i < info->block_bytes; i++) {
            bool random = fill < 0 || support_random(&random_state) % info->block_bytes < 2;
            block[i] = (uint8_t)(random ? support_random(&random_state) : (uint32_t)fill);
        }
        quant_decode(type, block, decoded, info->block_values);
    } while (!is_moderate(decoded, info->block_values));
}

/* Each group of activations is integers up to 127 times a scale, so rounding to 8 bits loses nothing. */
static void fill_activations(float *x, size_t n, bool extreme)
{
    for (size_t start = 0; start < n; start += QUANT_GROUP_VALUES) {
        float scale = support_random(&random_state) % 8 ? support_random_float(&random_state) : 0;
        size_t n_values = min_size(n - start, QUANT_GROUP_VALUES);
        for (size_t i = 0; i < n_values; i++)
            x[start + i] = scale * (extreme ? 127.0f : roundf(127 * support_random_float(&random_state)));
        x[start + support_random(&random_state) % n_values] = scale * 127;
    }
}

static struct problem problem_new(enum quant_type type, uint32_t n_cols, int fill)
{
    const struct quant_info *info = quant_info(type);
    size_t row_bytes = quant_row_bytes(type, n_cols);
    uint8_t *data = poisoned(N_ROWS * row_bytes);
    struct problem p = { .w = { data, type, n_cols, N_ROWS, row_bytes },
                         .decoded = poisoned(sizeof(float) * N_ROWS * n_cols),
                         .x = poisoned(sizeof(float) * MAX_TOKENS * n_cols) };
    /* An extreme block can take thousands of draws, so a few of them are repeated. */
    size_t n_blocks = N_ROWS * n_cols / info->block_values, n_drawn = fill < 0 ? n_blocks : 7;
    for (size_t b = 0; b < n_blocks; b++) {
        uint8_t *block = data + b * info->block_bytes;
        if (b < n_drawn)
            draw_block(type, block, fill);
        else
            memcpy(block, block - n_drawn * info->block_bytes, info->block_bytes);
        quant_decode(type, block, p.decoded + b * info->block_values, info->block_values);
    }
    for (size_t t = 0; t < MAX_TOKENS; t++)
        fill_activations(p.x + t * n_cols, n_cols, fill >= 0);
    return p;
}

static void problem_free(struct problem *p)
{
    free((void *)p->w.data);
    free(p->decoded);
    free(p->x);
}

/* Runs the rows and tokens that `job` names, into out[MAX_TOKENS][N_ROWS]. */
static void run(const struct problem *p, enum cpu_level level, size_t token, struct matmul_job job,
                float *out)
{
    const struct kernels *k = kernels_get(level);
    size_t n_cols = p->w.n_cols, stride = job.n_tokens * MATMUL_CHUNK_BYTES;
    uint8_t *quantized = poisoned(matmul_input_bytes(n_cols, job.n_tokens));
    bool floats = matmul_takes_floats(p->w.type);
    for (size_t t = 0; !floats && t < job.n_tokens; t++)
        k->quantize(quantized + t * MATMUL_CHUNK_BYTES, stride, p->x + (token + t) * n_cols, n_cols);
    job.w = &p->w;
    job.input = floats ? (const uint8_t *)(p->x + token * n_cols) : quantized;
    job.input_stride = floats ? n_cols * sizeof(float) : stride;
    job.out = out + token * N_ROWS + job.row_begin;
    job.out_stride = N_ROWS;
    job.scratch = poisoned(matmul_scratch_bytes(n_cols));
    k->matmul(&job);
    free(job.scratch);
    free(quantized);
}

static void run_whole(const struct problem *p, enum cpu_level level, bool is_prompt, float *out)
{
    run(p, level, 0, (struct matmul_job){ .row_end = N_ROWS, .n_tokens = MAX_TOKENS, .is_prompt = is_prompt },
        out);
}

/* Rounding errors grow with a row's scales, even where its codes are all zero. */
static double squared_scales(const struct matrix *w, size_t row)
{
    struct quant_group groups[MAX_COLS / QUANT_GROUP_VALUES];
    double total = 0;
    if (matmul_takes_floats(w->type))
        return 0;
    quant_unpack(w->type, w->data + row * w->row_bytes, groups, w->n_cols);
    for (size_t c = 0; c < w->n_cols; c++)
        total += pow(groups[c / 32].scale[c / 16 % 2], 2);
    return total;
}

static void check_values(const struct problem *p, enum cpu_level level, bool is_prompt)
{
    float out[MAX_TOKENS * N_ROWS];
    size_t n = p->w.n_cols;
    run_whole(p, level, is_prompt, out);
    for (size_t i = 0; i < MAX_TOKENS * N_ROWS; i++) {
        const float *w = p->decoded + i % N_ROWS * n, *x = p->x + i / N_ROWS * n;
        double expected = 0, w_squares = squared_scales(&p->w, i % N_ROWS), x_squares = 0;
        for (size_t c = 0; c < n; c++) {
            expected += (double)w[c] * x[c];
            w_squares += (double)w[c] * w[c];
            x_squares += (double)x[c] * x[c];
        }
        if (!(fabs(out[i] - expected) <= 1e-4 * sqrt(w_squares * x_squares)))
            fail_msg("%s, %s, %zu columns, output %zu: %g, not %g", cpu_level_name(level),
                     quant_name(p->w.type), n, i, out[i], expected);
    }
}

/* All at once, against pieces of rows and tokens that are added to what is there. */
static void check_grouping(const struct problem *p, enum cpu_level level, bool is_prompt)
{
    static const size_t row_cuts[] = { 0, 1, 8, N_ROWS };
    static const size_t token_cuts[] = { 0, 1, 3, 6, 10, MAX_TOKENS };
    float whole[MAX_TOKENS * N_ROWS] = { 0 }, pieces[MAX_TOKENS * N_ROWS];
    run_whole(p, level, is_prompt, whole);
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        pieces[i] = 0.5f;
        whole[i] += 0.5f;
    }
    for (size_t r = 0; r < 3; r++) {
        for (size_t t = 0; t + 1 < COUNT_OF(token_cuts); t++) {
            struct matmul_job job = { .row_begin = row_cuts[r],
                                      .row_end = row_cuts[r + 1],
                                      .n_tokens = token_cuts[t + 1] - token_cuts[t],
                                      .is_prompt = is_prompt,
                                      .accumulate = true };
            run(p, level, token_cuts[t], job, pieces);
        }
    }
    assert_memory_equal(whole, pieces, sizeof whole);
}

static void check_all(void (*check)(const struct problem *, enum cpu_level, bool), int fill)
{
    static const uint32_t widths[] = { 5, 32, 96, 172, 256, 576, MAX_COLS };
    for (uint32_t type = 0; type < QUANT_COUNT; type++) {
        for (size_t i = 0; quant_info(type) && i < COUNT_OF(widths); i++) {
            if (widths[i] % quant_info(type)->block_values ||
                (fill >= 0 && (widths[i] != 256 || matmul_takes_floats(type))))
                continue;
            struct problem p = problem_new(type, widths[i], fill);
            FOR_EACH_LEVEL (level) {
                check(&p, level, false);
                if (matmul_takes_floats(type))
                    check(&p, level, true);
            }
            problem_free(&p);
        }
    }
}

static void random_weights_give_the_right_sums(void **state)
{
    (void)state;
    check_all(check_values, -1);
}

static void extreme_codes_do_not_saturate(void **state)
{
    (void)state;
    static const int fills[] = { 0x00, 0xff, 0x80, 0x7f };
    for (size_t i = 0; i < COUNT_OF(fills); i++) {
        check_all(check_values, fills[i]);
        check_all(check_grouping, fills[i]);
    }
}

static void grouping_changes_no_bit(void **state)
{
    (void)state;
    check_all(check_grouping, -1);
}

/* Through an identity matrix, each activation comes back within half a step of its group's scale. */
static void activations_round_to_nearest(void **state)
{
    (void)state;
    enum { WIDTH = 64 };
    struct problem p = problem_new(QUANT_Q8_0, WIDTH, -1);
    uint8_t *blocks = memset((void *)p.w.data, 0, N_ROWS * p.w.row_bytes);
    for (size_t r = 0; r < N_ROWS; r++) {
        uint8_t *block = blocks + r * p.w.row_bytes + r / 32 * 34;
        block[1] = half_from_float(1) >> 8;
        block[2 + r % 32] = 1;
    }
    fill_random(p.x, WIDTH, 1);
    FOR_EACH_LEVEL (level) {
        float out[N_ROWS];
        run(&p, level, 0, (struct matmul_job){ .row_end = N_ROWS, .n_tokens = 1 }, out);
        for (size_t r = 0; r < N_ROWS; r++)
            assert_true(fabsf(out[r] - p.x[r]) <= 0.505f / 127);
    }
    problem_free(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_weights_give_the_right_sums),
        cmocka_unit_test(extreme_codes_do_not_saturate),
        cmocka_unit_test(grouping_changes_no_bit),
        cmocka_unit_test(activations_round_to_nearest),
    };
    return cmocka_run_group_tests(tests, announce_levels, NULL);
}
