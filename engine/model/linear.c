/* Matrix products over a batch: one phase prepares the inputs, and the next shares out the rows. */
#include "model/lora_pass.h"

_Static_assert(FORWARD_MAX_TOKENS <= MATMUL_MAX_TOKENS, "a batch goes through a product at once");

/* The input of a product, in the two forms that matrices take. */
struct inputs {
    const struct token_batch *batch;
    size_t n_cols;
    const float *x, *norm;
    float *normed;
    uint8_t *quantized;
    struct lora_input lora;
};

static size_t chunk_stride(const struct inputs *in)
{
    return in->batch->n_tokens * MATMUL_CHUNK_BYTES;
}

static const float *input_floats(const struct inputs *in)
{
    return in->norm ? in->normed : in->x;
}

static bool any_quantized(const struct linear *linears, size_t n_linears)
{
    for (const struct linear *linear = linears; linear < linears + n_linears; linear++)
        if (!matmul_takes_floats(linear->w->type) || (linear->up && !matmul_takes_floats(linear->up->type)))
            return true;
    return false;
}

static void prepare_token(const struct forward *f, const struct inputs *in, size_t t,
                          const struct linear *linears, size_t n_linears)
{
    size_t n = in->n_cols;
    if (in->norm)
        f->kernels->rms_norm(in->normed + t * n, in->x + t * n, in->norm, n, f->model->norm_epsilon);
    if (any_quantized(linears, n_linears))
        f->kernels->quantize(in->quantized + t * MATMUL_CHUNK_BYTES, chunk_stride(in),
                             input_floats(in) + t * n, n);
    lora_project_down(&in->lora, t, linears, n_linears);
}

static void prepare_batch(struct pass_thread *thread, const struct inputs *in, const struct linear *linears,
                          size_t n_linears)
{
    const struct forward *f = thread->forward;
    size_t n_tokens = in->batch->n_tokens;
    for (struct team_range range = { 0 }; team_claim(thread->member, n_tokens, &range);)
        for (size_t t = range.begin; t < range.end; t++)
            prepare_token(f, in, t, linears, n_linears);
    if (f->options.observer)
        f->options.observer->observe(f->options.observer, thread, linears, n_linears, input_floats(in),
                                     n_tokens);
}

/* Completes a job with the inputs that its matrix takes, and runs it. */
static void multiply(const struct forward *f, const struct inputs *in, struct matmul_job job)
{
    if (!matmul_takes_floats(job.w->type)) {
        job.input = in->quantized;
        job.input_stride = chunk_stride(in);
        job.n_tokens = in->batch->n_tokens;
        f->kernels->matmul(&job);
        return;
    }
    job.input = (const uint8_t *)input_floats(in);
    job.input_stride = in->n_cols * sizeof(float);
    size_t n_prompt = in->batch->n_prompt_tokens, counts[] = { n_prompt, in->batch->n_tokens - n_prompt };
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        job.is_prompt = i == 0;
        job.n_tokens = counts[i];
        if (job.n_tokens)
            f->kernels->matmul(&job);
        job.input += job.n_tokens * job.input_stride;
        job.out += job.n_tokens * job.out_stride;
    }
}

static void multiply_adapted(const struct forward *f, const struct inputs *in, const struct matmul_job *job)
{
    lora_prefetch_up(&in->lora, job);
    multiply(f, in, *job);
    lora_project_up(&in->lora, job);
}

void linear_gate(const struct forward *forward, float *gate, const float *up, size_t n)
{
    if (forward->model->activation == ACT_GELU)
        forward->kernels->gelu_gate(gate, up, n);
    else
        forward->kernels->silu_gate(gate, up, n);
}

static void apply_band(struct pass_thread *thread, const struct inputs *in, const struct linear *linear,
                       struct team_range rows)
{
    const struct forward *f = thread->forward;
    size_t stride = linear->w->n_rows, n_rows = rows.end - rows.begin;
    float *out = linear->out + rows.begin;
    struct matmul_job job = { .w = linear->w,
                              .row_begin = rows.begin,
                              .row_end = rows.end,
                              .out = out,
                              .out_stride = stride,
                              .accumulate = linear->accumulate,
                              .scratch = thread->scratch };
    multiply_adapted(f, in, &job);
    if (!linear->up)
        return;
    job.w = linear->up;
    job.out = thread->up_tile;
    job.out_stride = n_rows;
    multiply_adapted(f, in, &job);
    for (size_t t = 0; t < in->batch->n_tokens; t++)
        linear_gate(f, out + t * stride, thread->up_tile + t * n_rows, n_rows);
}

/* In bands of rows that fit the tile of `up`. */
static void apply_rows(struct pass_thread *thread, const struct inputs *in, const struct linear *linear,
                       struct team_range rows)
{
    size_t band = UP_TILE_FLOATS / in->batch->n_tokens / MATMUL_ROW_UNIT * MATMUL_ROW_UNIT;
    for (size_t row = rows.begin; row < rows.end; row += band)
        apply_band(thread, in, linear, (struct team_range){ row, min_size(row + band, rows.end) });
}

void linear_apply(struct pass_thread *thread, const struct token_batch *batch, const float *x,
                  const float *norm, const struct linear *linears, size_t n_linears)
{
    const struct forward *f = thread->forward;
    struct inputs in = { batch, linears[0].w->n_cols, x, norm, f->normed, f->quantized, { 0 } };
    /* A thread prepares its own copy of a single token sooner than it could get another's. */
    bool is_prepared = batch->n_tokens > 1 || f->options.observer;
    if (!is_prepared) {
        in.normed = thread->normed;
        in.quantized = thread->quantized;
    }
    in.lora = lora_begin(thread, batch, input_floats(&in), !is_prepared, linears, n_linears);
    if (is_prepared)
        prepare_batch(thread, &in, linears, n_linears);

    /* The matrices are laid end to end, each rounded up to whole units of rows. */
    size_t n_units = 0;
    for (size_t i = 0; i < n_linears; i++)
        n_units += div_up(linears[i].w->n_rows, MATMUL_ROW_UNIT);
    for (struct team_range range = { 0 }; team_claim(thread->member, n_units, &range);) {
        if (!is_prepared)
            prepare_token(f, &in, 0, linears, n_linears);
        is_prepared = true;
        size_t begin = range.begin * MATMUL_ROW_UNIT, end = range.end * MATMUL_ROW_UNIT, start = 0;
        for (const struct linear *linear = linears; start < end; linear++) {
            struct team_range rows = { max_size(begin, start) - start,
                                       min_size(end - start, linear->w->n_rows) };
            apply_rows(thread, &in, linear, rows);
            start += round_up(linear->w->n_rows, MATMUL_ROW_UNIT);
        }
    }
}
