/* A row of A gives the same bits in any call, so it does not matter which thread computes it. */
#include "model/lora_pass.h"

#define SHARE_UNIT 4 /* rows that the kernel reads at once */
#define LINE_BYTES 64
#define MAX_PREFETCHED_RANK 16 /* a larger pair would push itself out of the cache */

static const struct lora_pair *find_pair(const struct lora_input *in, size_t token, const struct matrix *w)
{
    if (!in->is_shared)
        return lora_find(in->batch->tokens[token].lora, w);
    for (size_t i = 0; i < LORA_MAX_SHARING; i++)
        if (in->pairs[i] && in->pairs[i]->base == w)
            return in->pairs[i];
    return NULL;
}

static const struct matrix *matrix_of(const struct linear *linears, size_t index)
{
    return index % 2 ? linears[index / 2].up : linears[index / 2].w;
}

/* The rows of A that a thread multiplies a token by. They may be none. */
static struct team_range share_of(const struct lora_input *in, const struct pass_thread *thread,
                                  const struct lora_pair *pair)
{
    size_t rank = pair->a.n_rows;
    if (!in->is_shared)
        return (struct team_range){ 0, rank };
    size_t n_rows = round_up(div_up(rank, in->thread->member->n_threads), SHARE_UNIT);
    size_t begin = (size_t)(thread - in->thread->forward->threads) * n_rows;
    return (struct team_range){ min_size(begin, rank), min_size(begin + n_rows, rank) };
}

struct lora_input lora_begin(struct pass_thread *thread, const struct token_batch *batch, const float *x,
                             bool is_unprepared, const struct linear *linears, size_t n_linears)
{
    struct lora_input in = { thread, batch, x, .is_shared = is_unprepared && batch->tokens[0].lora };
    for (size_t i = 0; in.is_shared && i < 2 * n_linears; i++) {
        const struct matrix *w = matrix_of(linears, i);
        const struct lora_pair *pair = w ? lora_find(batch->tokens[0].lora, w) : NULL;
        if (!pair)
            continue;
        in.pairs[pair->place] = pair;
        if (pair->a.n_rows > MAX_PREFETCHED_RANK)
            continue;
        struct team_range rows = share_of(&in, thread, pair);
        for (size_t at = rows.begin * pair->a.row_bytes; at < rows.end * pair->a.row_bytes; at += LINE_BYTES)
            __builtin_prefetch(pair->a.data + at, 0, 2);
    }
    return in;
}

static float *batch_products(const struct lora_input *in, size_t token, const struct lora_pair *pair)
{
    return in->batch->tokens[token].lora->products[pair->place] + token * pair->a.n_rows;
}

static void multiply_down(const struct lora_input *in, size_t token, const struct lora_pair *pair,
                          struct team_range rows, float *products)
{
    if (rows.begin == rows.end)
        return;
    in->thread->forward->kernels->matmul(
        &(struct matmul_job){ .w = &pair->a,
                              .row_begin = rows.begin,
                              .row_end = rows.end,
                              .input = (const uint8_t *)(in->x + token * pair->a.n_cols),
                              .n_tokens = 1,
                              .out = products + rows.begin });
    for (size_t i = rows.begin; i < rows.end; i++)
        products[i] *= pair->scale;
}

void lora_project_down(const struct lora_input *in, size_t token, const struct linear *linears,
                       size_t n_linears)
{
    if (!in->batch->tokens[token].lora)
        return;
    struct lora_share *share = in->thread->lora_share;
    for (size_t i = 0; i < 2 * n_linears; i++) {
        const struct lora_pair *pair = find_pair(in, token, matrix_of(linears, i));
        if (!pair)
            continue;
        struct team_range rows = share_of(in, in->thread, pair);
        float own[LORA_MAX_RANK];
        multiply_down(in, token, pair, rows, in->is_shared ? own : batch_products(in, token, pair));
        for (size_t row = rows.begin; in->is_shared && row < rows.end; row++)
            share->products[row - rows.begin][pair->place] = own[row];
    }
    if (in->is_shared)
        atomic_store_explicit(&share->phase, in->thread->member->phase_start + 1, memory_order_release);
}

/* Waits for nobody: a share that is not there is computed again. One that is there stays until the phase
 * ends, which takes the caller's range too. */
static const float *gather_shares(const struct lora_input *in, const struct lora_pair *pair, float *products)
{
    struct team_range rows = { 0 };
    for (const struct pass_thread *other = in->thread->forward->threads; rows.end < pair->a.n_rows; other++) {
        const struct lora_share *share = other->lora_share;
        rows = share_of(in, other, pair);
        if (atomic_load_explicit(&share->phase, memory_order_acquire) !=
            in->thread->member->phase_start + 1) {
            multiply_down(in, 0, pair, rows, products);
            continue;
        }
        for (size_t row = rows.begin; row < rows.end; row++)
            products[row] = share->products[row - rows.begin][pair->place];
    }
    return products;
}

/* For each run of tokens that have the same adapter. */
void lora_project_up(const struct lora_input *in, const struct matmul_job *job)
{
    const struct token_batch *batch = in->batch;
    float gathered[LORA_MAX_RANK];
    for (size_t begin = 0, end = 0; begin < batch->n_tokens; begin = end) {
        while (end < batch->n_tokens && batch->tokens[end].lora == batch->tokens[begin].lora)
            end++;
        const struct lora_pair *pair = find_pair(in, begin, job->w);
        if (pair)
            in->thread->forward->kernels->gemm(&(struct gemm_job){
                .n_rows = end - begin,
                .n_cols = job->row_end - job->row_begin,
                .depth = pair->a.n_rows,
                .out = job->out + begin * job->out_stride,
                .out_stride = job->out_stride,
                .a = in->is_shared ? gather_shares(in, pair, gathered) : batch_products(in, begin, pair),
                .a_row_stride = pair->a.n_rows,
                .a_col_stride = 1,
                .b = pair->b + job->row_begin,
                .b_stride = pair->b_stride,
                .b_type = QUANT_F16 });
    }
}

void lora_prefetch_up(const struct lora_input *in, const struct matmul_job *job)
{
    const struct lora_pair *pair = in->is_shared ? find_pair(in, 0, job->w) : NULL;
    if (!pair || pair->a.n_rows > MAX_PREFETCHED_RANK)
        return;
    size_t step = LINE_BYTES / sizeof *pair->b;
    for (size_t row = job->row_begin / step * step; row < job->row_end; row += step)
        for (size_t k = 0; k < pair->a.n_rows; k++)
            __builtin_prefetch(pair->b + k * pair->b_stride + row, 0, 2);
}
