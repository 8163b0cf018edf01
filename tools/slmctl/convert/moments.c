/* Second moments, kept in square tiles that fit the first-level cache. */
#include "tools/slmctl/convert/moments.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Of a typical token's. A text's first token can have a million times as much, and would be served at the
 * cost of all others. */
#define MAX_TOKEN_ENERGY 32
#define TILE_VALUES ((size_t)MOMENTS_TILE * MOMENTS_TILE)

static size_t choose_part_cols(size_t n_cols)
{
    size_t unit = n_cols % QUANT_MAX_BLOCK_VALUES ? MOMENTS_TILE : QUANT_MAX_BLOCK_VALUES;
    size_t n_parts = max_size(div_up(n_cols, MOMENTS_MAX_PART_COLS), 1);
    return round_up(div_up(n_cols, n_parts), unit);
}

static size_t triangle(size_t n)
{
    return n * (n + 1) / 2;
}

/* Where the strip's first tile lies among the sums. */
static size_t strip_offset(size_t part_cols, size_t strip)
{
    size_t part_strips = part_cols / MOMENTS_TILE;
    return (strip / part_strips * triangle(part_strips) + triangle(strip % part_strips)) * TILE_VALUES;
}

size_t moments_bytes(size_t n_cols)
{
    size_t n_sums = n_cols ? strip_offset(choose_part_cols(n_cols), n_cols / MOMENTS_TILE) : 0;
    return sizeof(struct moments) + n_sums * sizeof(float);
}

struct moments *moments_new(size_t n_cols)
{
    struct moments *moments = calloc(1, moments_bytes(n_cols));
    if (moments)
        *moments = (struct moments){ n_cols, choose_part_cols(n_cols) };
    return moments;
}

static float energy_of(const float *input, size_t n_cols)
{
    float energy = FLT_MIN;
#pragma omp simd reduction(+ : energy)
    for (size_t col = 0; col < n_cols; col++)
        energy += input[col] * input[col];
    return energy;
}

void moments_gather_panels(float *restrict panels, const float *restrict inputs, size_t n_tokens,
                           size_t n_cols)
{
    float log_typical = 0;
    for (size_t t = 0; t < n_tokens; t++)
        log_typical += logf(energy_of(inputs + t * n_cols, n_cols)) / (float)n_tokens;
    float most = MAX_TOKEN_ENERGY * expf(log_typical);
    for (size_t t = 0; t < n_tokens; t++, inputs += n_cols) {
        float scale = sqrtf(fminf(most / energy_of(inputs, n_cols), 1));
        for (size_t col = 0; col < n_cols; col += MOMENTS_TILE)
            for (size_t i = 0; i < MOMENTS_TILE; i++)
                panels[col * n_tokens + t * MOMENTS_TILE + i] = scale * inputs[col + i];
    }
}

void moments_add(struct moments *moments, size_t strip, const float *panels, size_t n_tokens,
                 const struct kernels *kernels)
{
    float *tile = moments->sums + strip_offset(moments->part_cols, strip);
    size_t panel_values = n_tokens * MOMENTS_TILE;
    for (size_t other = strip - strip % (moments->part_cols / MOMENTS_TILE); other <= strip; other++) {
        kernels->gemm(&(struct gemm_job){ .n_rows = MOMENTS_TILE,
                                          .n_cols = MOMENTS_TILE,
                                          .depth = n_tokens,
                                          .out = tile,
                                          .out_stride = MOMENTS_TILE,
                                          .a = panels + strip * panel_values,
                                          .a_row_stride = 1,
                                          .a_col_stride = MOMENTS_TILE,
                                          .b = panels + other * panel_values,
                                          .b_stride = MOMENTS_TILE,
                                          .b_type = QUANT_F32 });
        tile += TILE_VALUES;
    }
}

float moments_at(const struct moments *moments, size_t i, size_t j)
{
    size_t row = max_size(i, j), col = min_size(i, j) % moments->part_cols;
    const float *strip = moments->sums + strip_offset(moments->part_cols, row / MOMENTS_TILE);
    return strip[col / MOMENTS_TILE * TILE_VALUES + row % MOMENTS_TILE * MOMENTS_TILE + col % MOMENTS_TILE];
}
