/* The order of rounding, the factors by least squares, and the rounding itself. */
#include "tools/slmctl/convert/feedback.h"

#include <math.h>
#include <stdlib.h>

#include "quant/encode.h"

/* A few thousand tokens show correlations that other text lacks. So each input is taken to have this share of
 * its energy as noise of its own, and a little of a typical input's, in case the text left it silent. */
#define OWN_DAMPING 0.2f
#define COMMON_DAMPING 0.01f
#define STRIDE (MOMENTS_MAX_PART_COLS + 16) /* no multiple of a large power of two, for the cache's sake */

void feedback_take_buffers(struct feedback *feedback, struct arena *arena, size_t max_cols)
{
    feedback->order = arena_take(arena, max_cols * sizeof *feedback->order);
    feedback->factors = arena_take(arena, max_cols * STRIDE * sizeof *feedback->factors);
    feedback->importance = arena_take(arena, max_cols * sizeof *feedback->importance);
}

struct ranked {
    float block_energy, energy; /* the first is the largest in its block */
    uint32_t block, col;
};

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->block != b->block)
        return a->block_energy != b->block_energy ? (a->block_energy < b->block_energy ? 1 : -1)
                                                  : (a->block > b->block ? 1 : -1);
    return a->energy != b->energy ? (a->energy < b->energy ? 1 : -1) : (a->col > b->col ? 1 : -1);
}

/* The strongest inputs come first, where most columns are left to make up for them. Returns the geometric
 * mean of the energies. */
static float choose_order(struct feedback *feedback, size_t first, size_t n_cols)
{
    struct ranked ranked[MOMENTS_MAX_PART_COLS];
    double log_energy = 0;
    for (size_t block = 0; block < n_cols; block += feedback->block_values) {
        size_t end = block + feedback->block_values;
        float largest = 0;
        for (size_t col = first + block; col < first + end; col++)
            largest = fmaxf(largest, moments_at(feedback->moments, col, col));
        for (size_t i = block; i < end; i++) {
            float energy = moments_at(feedback->moments, first + i, first + i);
            ranked[i] = (struct ranked){ largest, energy, (uint32_t)block, (uint32_t)(first + i) };
            log_energy += log(energy + 1e-12) / (double)n_cols;
        }
    }
    qsort(ranked, n_cols, sizeof *ranked, compare_ranked);
    for (size_t i = 0; i < n_cols; i++)
        feedback->order[first + i] = ranked[i].col;
    return (float)exp(log_energy);
}

/* Fits each input by the later ones, from the last to the first. What is left of those after their own fits
 * is uncorrelated, so each of them contributes on its own. */
static bool fit_part(struct feedback *feedback, size_t first, size_t n_cols)
{
    float floor = COMMON_DAMPING * choose_order(feedback, first, n_cols);
    const uint32_t *order = feedback->order + first;
    float products[MOMENTS_MAX_PART_COLS];
    for (size_t k = n_cols; k-- > 0;) {
        float *fit = feedback->factors + (first + k) * STRIDE;
        float energy = (1 + OWN_DAMPING) * moments_at(feedback->moments, order[k], order[k]) + floor;
        for (size_t j = n_cols - 1; j > k; j--) {
            const float *later = feedback->factors + (first + j) * STRIDE;
            float foretold = 0;
#pragma omp simd reduction(+ : foretold) simdlen(16)
            for (size_t i = j + 1; i < n_cols; i++)
                foretold += later[i] * products[i];
            products[j] = moments_at(feedback->moments, order[k], order[j]);
            float overlap = products[j] - foretold;
            float share = fit[j] = overlap / feedback->importance[order[j]];
#pragma omp simd
            for (size_t i = j + 1; i < n_cols; i++)
                fit[i] -= share * later[i];
            energy -= share * overlap;
        }
        if (!(energy > 0 && isfinite(energy)))
            return false;
        feedback->importance[order[k]] = energy;
    }
    return true;
}

bool feedback_begin(struct feedback *feedback, const struct moments *moments, enum quant_type type)
{
    if (feedback->moments == moments && feedback->block_values == quant_info(type)->block_values)
        return true;
    for (size_t col = 0; col < moments->n_cols; col++)
        if (!isfinite(moments_at(moments, col, col)))
            return false;
    feedback->moments = moments;
    feedback->block_values = quant_info(type)->block_values;
    bool is_sound = true;
#pragma omp parallel for reduction(&& : is_sound) if (moments->n_cols > moments->part_cols)
    for (size_t first = 0; first < moments->n_cols; first += moments->part_cols)
        is_sound =
            fit_part(feedback, first, min_size(moments->part_cols, moments->n_cols - first)) && is_sound;
    feedback->moments = is_sound ? moments : NULL;
    return is_sound;
}

/* The block from `rank` on, in each of the rows, whose values lie by rank. */
static void encode_block(const struct feedback *feedback, enum quant_type type, size_t rank, float *rows,
                         size_t n_rows, uint8_t *dst)
{
    size_t n_cols = feedback->moments->n_cols, part_cols = feedback->moments->part_cols;
    size_t n_values = feedback->block_values, first_col = feedback->order[rank] / n_values * n_values;
    const float *factors = feedback->factors + rank * STRIDE + rank % part_cols;
    uint8_t order[QUANT_MAX_BLOCK_VALUES];
    for (size_t i = 0; i < n_values; i++)
        order[i] = (uint8_t)(feedback->order[rank + i] - first_col);
    for (size_t row = 0; row < n_rows; row++)
        quant_encode_block(type, rows + row * n_cols + rank, feedback->importance + first_col,
                           &(struct quant_feedback){ order, factors, STRIDE },
                           dst + quant_row_bytes(type, row * n_cols + first_col));
    size_t part_end = min_size(round_up(rank + 1, part_cols), n_cols);
    feedback->kernels->gemm(&(struct gemm_job){ .n_rows = n_rows,
                                                .n_cols = part_end - rank - n_values,
                                                .depth = n_values,
                                                .out = rows + rank + n_values,
                                                .out_stride = n_cols,
                                                .a = rows + rank,
                                                .a_row_stride = n_cols,
                                                .a_col_stride = 1,
                                                .b = factors + n_values,
                                                .b_stride = STRIDE,
                                                .b_type = QUANT_F32 });
}

void feedback_encode(const struct feedback *feedback, enum quant_type type, const float *rows, size_t n_rows,
                     float *scratch, uint8_t *dst)
{
    size_t n_cols = feedback->moments->n_cols;
    for (size_t row = 0; row < n_rows; row++)
        for (size_t rank = 0; rank < n_cols; rank++)
            scratch[row * n_cols + rank] = rows[row * n_cols + feedback->order[rank]];
    for (size_t rank = 0; rank < n_cols; rank += feedback->block_values)
        encode_block(feedback, type, rank, scratch, n_rows, dst);
}
