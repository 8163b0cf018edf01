/* Products of a matrix that has a pair. The way back is the way there with everything transposed, so both run
 * on the engine's kernels. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "network.h"

#define BAND_ROWS (2 * MATMUL_ROW_UNIT)
#define GROUP ((size_t)QUANT_GROUP_VALUES)

/* out = w x + scale * up' (down x) */
struct product {
    const struct matrix *w;
    const float *down, *up; /* [rank][w->n_cols] and [rank][w->n_rows]; or NULL */
    const float *x;
    float *low, *out; /* the first gets scale * down x */
    size_t n_tokens;
    bool accumulates;
};

size_t adapted_scratch_bytes(size_t width)
{
    return max_size(matmul_scratch_bytes(width), GROUP * width * sizeof(float));
}

void adapted_lay_out(struct adapted *matrix, struct arena *arena)
{
    const struct matrix *base = matrix->base;
    enum quant_type type = base->type == QUANT_F32 || base->n_rows % GROUP ? QUANT_F32 : QUANT_Q5_0;
    size_t row_bytes = quant_row_bytes(type, base->n_rows);
    matrix->transposed = (struct matrix){ arena_take(arena, base->n_cols * row_bytes), type, base->n_rows,
                                          base->n_cols, row_bytes };
}

/* To a block of Q5_0, by plain rounding, which is many times as fast as the converter's search. */
static void round_column(uint8_t *block, const float *column, size_t stride)
{
    float extreme = 0;
    for (size_t i = 0; i < GROUP; i++)
        extreme = fabsf(column[i * stride]) > fabsf(extreme) ? column[i * stride] : extreme;
    uint16_t scale = half_from_float(extreme / -16);
    float inverse = fabsf(extreme) > 1e-12f ? -16 / extreme : 0;
    uint32_t fifth_bits = 0;
    uint8_t nibbles[GROUP / 2] = { 0 };
    for (size_t i = 0; i < GROUP; i++) {
        uint32_t code = (uint32_t)min_size((size_t)(int)(column[i * stride] * inverse + 16.5f), 31);
        fifth_bits |= code >> 4 << i;
        nibbles[i % sizeof nibbles] |= (uint8_t)((code & 15) << i / sizeof nibbles * 4);
    }
    memcpy(block, &scale, sizeof scale);
    memcpy(block + sizeof scale, &fifth_bits, sizeof fifth_bits);
    memcpy(block + sizeof scale + sizeof fifth_bits, nibbles, sizeof nibbles);
}

void adapted_transpose(const struct network *net, const struct adapted *matrix)
{
    const struct matrix *base = matrix->base, *copy = &matrix->transposed;
    IN_PARALLEL
    for (size_t first = 0; first < base->n_rows; first += GROUP) {
        size_t n_rows = min_size(base->n_rows - first, GROUP), n_cols = base->n_cols;
        float *rows = network_scratch(net);
        for (size_t i = 0; i < n_rows; i++)
            quant_decode(base->type, base->data + (first + i) * base->row_bytes, rows + i * n_cols, n_cols);
        uint8_t *at = (uint8_t *)copy->data + quant_row_bytes(copy->type, first);
        for (size_t col = 0; col < n_cols; col++, at += copy->row_bytes) {
            if (copy->type == QUANT_Q5_0)
                round_column(at, rows + col, n_cols);
            for (size_t i = 0; copy->type == QUANT_F32 && i < n_rows; i++)
                memcpy(at + i * sizeof(float), &rows[i * n_cols + col], sizeof(float));
        }
    }
}

static void prepare_inputs(const struct network *net, const struct product *p)
{
    uint32_t n = p->w->n_cols, rank = net->options.rank;
    const struct matrix down = { (const uint8_t *)p->down, QUANT_F32, n, rank, n * sizeof(float) };
    IN_PARALLEL
    for (size_t t = 0; t < p->n_tokens; t++) {
        if (!matmul_takes_floats(p->w->type))
            net->kernels->quantize(net->quantized + t * MATMUL_CHUNK_BYTES, p->n_tokens * MATMUL_CHUNK_BYTES,
                                   p->x + t * n, n);
        if (!p->down)
            continue;
        float *low = p->low + t * rank;
        net->kernels->matmul(&(struct matmul_job){ .w = &down,
                                                   .row_end = rank,
                                                   .input = (const uint8_t *)(p->x + t * n),
                                                   .n_tokens = 1,
                                                   .out = low });
        for (size_t i = 0; i < rank; i++)
            low[i] *= net->options.scale;
    }
}

static void multiply_band(const struct network *net, const struct product *p, size_t row, size_t first_token,
                          size_t n_tokens)
{
    size_t n_rows = p->w->n_rows, end = min_size(row + BAND_ROWS, n_rows), rank = net->options.rank;
    bool floats = matmul_takes_floats(p->w->type);
    float *out = p->out + first_token * n_rows + row;
    net->kernels->matmul(&(struct matmul_job){
        .w = p->w,
        .row_begin = row,
        .row_end = end,
        .input = floats ? (const uint8_t *)(p->x + first_token * p->w->n_cols)
                        : net->quantized + first_token * MATMUL_CHUNK_BYTES,
        .input_stride = floats ? p->w->n_cols * sizeof(float) : p->n_tokens * MATMUL_CHUNK_BYTES,
        .n_tokens = n_tokens,
        .is_prompt = true,
        .out = out,
        .out_stride = n_rows,
        .accumulate = p->accumulates,
        .scratch = network_scratch(net) });
    if (p->up)
        net->kernels->gemm(&(struct gemm_job){ n_tokens, end - row, rank, out, n_rows,
                                               p->low + first_token * rank, rank, 1, p->up + row, n_rows,
                                               QUANT_F32 });
}

static void multiply(const struct network *net, const struct product *p)
{
    size_t step = div_up(p->n_tokens, div_up(p->n_tokens, MATMUL_MAX_TOKENS));
    size_t n_bands = div_up(p->w->n_rows, BAND_ROWS);
    prepare_inputs(net, p);
    IN_PARALLEL
    for (size_t i = 0; i < n_bands * div_up(p->n_tokens, step); i++)
        multiply_band(net, p, i % n_bands * BAND_ROWS, i / n_bands * step,
                      min_size(step, p->n_tokens - i / n_bands * step));
}

void plain_forward(const struct network *net, const struct matrix *w, const float *x, size_t n_tokens,
                   float *out)
{
    multiply(net, &(struct product){ .w = w, .x = x, .out = out, .n_tokens = n_tokens });
}

void adapted_forward(const struct network *net, const struct adapted *matrix, const float *x, float *out,
                     bool accumulates)
{
    multiply(net, &(struct product){ matrix->base, matrix->a, matrix->b, x, matrix->products, out,
                                     net->n_tokens, accumulates });
}

/* gradient[rank][width] += low' * rows */
static void add_gradient(const struct network *net, float *gradient, const float *low, const float *rows,
                         size_t width)
{
    enum { STRIP = 32 }; /* so that it is read from the first-level cache for all ranks */
    size_t rank = net->options.rank;
    IN_PARALLEL
    for (size_t col = 0; col < width; col += STRIP)
        net->kernels->gemm(&(struct gemm_job){ rank, min_size(width - col, STRIP), net->n_tokens,
                                               gradient + col, width, low, 1, rank, rows + col, width,
                                               QUANT_F32 });
}

void adapted_backward(const struct network *net, const struct adapted *matrix, const float *x,
                      const float *d_out, float *d_x, bool accumulates)
{
    add_gradient(net, matrix->b_gradient, matrix->products, d_out, matrix->base->n_rows);
    multiply(net, &(struct product){ &matrix->transposed, matrix->b, matrix->a, d_out, net->d_products, d_x,
                                     net->n_tokens, accumulates });
    add_gradient(net, matrix->a_gradient, net->d_products, x, matrix->base->n_cols);
}
