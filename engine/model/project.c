/* Matrix products over a batch: one phase prepares the inputs, and the next shares out the rows. */
#include "model/pass.h"

_Static_assert(FORWARD_MAX_TOKENS <= MATMUL_PANELS_MAX_TOKENS, "a batch goes through the panels at once");

/* The input of a product, in the two forms that matrices take. */
struct inputs {
    const struct batch *batch;
    size_t n_cols;
    const float *floats;
    uint8_t *quantized;
};

static enum matmul_kind token_kind(const struct batch *batch, size_t token)
{
    return token < batch->n_panel_tokens ? MATMUL_PANELS : MATMUL_ROWS;
}

static uint8_t *quantized_token(const struct inputs *in, size_t token)
{
    size_t n_panel_tokens = min_size(token, in->batch->n_panel_tokens);
    return in->quantized + n_panel_tokens * matmul_input_bytes(MATMUL_PANELS, in->n_cols) +
           (token - n_panel_tokens) * matmul_input_bytes(MATMUL_ROWS, in->n_cols);
}

static bool any_quantized(const struct projection *projections, size_t n_projections)
{
    for (const struct projection *p = projections; p < projections + n_projections; p++)
        if (!matmul_takes_floats(p->w->type) || (p->up && !matmul_takes_floats(p->up->type)))
            return true;
    return false;
}

static void prepare_inputs(struct worker *worker, const struct inputs *in, const float *x, const float *norm,
                           bool quantize)
{
    const struct forward *f = worker->forward;
    size_t n = in->n_cols;
    for (struct share share = { 0 }; team_claim(&worker->member, in->batch->n_tokens, &share);) {
        for (size_t t = share.begin; t < share.end; t++) {
            if (norm)
                f->kernels->rms_norm(f->normed + t * n, x + t * n, norm, n, f->model->norm_epsilon);
            if (quantize)
                f->kernels->quantize[token_kind(in->batch, t)](quantized_token(in, t), in->floats + t * n, n);
        }
    }
}

/* Completes a job with its matrix and inputs, and runs it for the tokens from `token` on. */
static void multiply(const struct forward *f, const struct inputs *in, size_t token, const struct matrix *w,
                     struct matmul_job *job)
{
    enum matmul_kind kind = token_kind(in->batch, token);
    bool floats = matmul_takes_floats(w->type);
    job->w = w;
    job->input = floats ? (const uint8_t *)(in->floats + token * in->n_cols) : quantized_token(in, token);
    job->input_stride = floats ? in->n_cols * sizeof(float) : matmul_input_bytes(kind, in->n_cols);
    f->kernels->matmul[kind](job);
}

void pass_gate(const struct forward *forward, float *gate, const float *up, size_t n)
{
    if (forward->model->activation == ACT_GELU)
        forward->kernels->gelu_gate(gate, up, n);
    else
        forward->kernels->silu_gate(gate, up, n);
}

static void project_tile(struct worker *worker, const struct inputs *in, const struct projection *p,
                         size_t token, size_t n_tokens, struct share rows)
{
    const struct forward *f = worker->forward;
    size_t stride = p->w->n_rows, n_rows = rows.end - rows.begin;
    float *out = p->out + token * stride + rows.begin;
    struct matmul_job job = { .row_begin = rows.begin,
                              .row_end = rows.end,
                              .n_tokens = n_tokens,
                              .out = out,
                              .out_stride = stride,
                              .accumulate = p->accumulate,
                              .scratch = worker->scratch };
    multiply(f, in, token, p->w, &job);
    if (!p->up)
        return;
    job.out = worker->up_tile;
    job.out_stride = n_rows;
    multiply(f, in, token, p->up, &job);
    for (size_t t = 0; t < n_tokens; t++)
        pass_gate(f, out + t * stride, worker->up_tile + t * n_rows, n_rows);
}

/* In bands of rows that fit the tile of `up`. With many tokens a band is also small enough to stay in the
 * cache from one kernel call to the next. */
static void project_rows(struct worker *worker, const struct inputs *in, const struct projection *p,
                         struct share rows)
{
    const struct batch *batch = in->batch;
    size_t band = UP_TILE_FLOATS / batch->n_tokens / MATMUL_ROW_UNIT * MATMUL_ROW_UNIT;
    for (size_t row = rows.begin; row < rows.end; row += band) {
        struct share part = { row, min_size(row + band, rows.end) };
        if (batch->n_panel_tokens)
            project_tile(worker, in, p, 0, batch->n_panel_tokens, part);
        for (size_t t = batch->n_panel_tokens; t < batch->n_tokens; t += MATMUL_ROWS_MAX_TOKENS)
            project_tile(worker, in, p, t, min_size(batch->n_tokens - t, MATMUL_ROWS_MAX_TOKENS), part);
    }
}

void pass_project(struct worker *worker, const struct batch *batch, const float *x, const float *norm,
                  const struct projection *projections, size_t n_projections)
{
    const struct forward *f = worker->forward;
    struct inputs in = { batch, projections[0].w->n_cols, norm ? f->normed : x, f->quantized };
    prepare_inputs(worker, &in, x, norm, any_quantized(projections, n_projections));

    /* The matrices are laid end to end, each rounded up to whole units of rows. */
    size_t n_units = 0;
    for (size_t i = 0; i < n_projections; i++)
        n_units += div_up(projections[i].w->n_rows, MATMUL_ROW_UNIT);
    for (struct share share = { 0 }; team_claim(&worker->member, n_units, &share);) {
        size_t begin = share.begin * MATMUL_ROW_UNIT, end = share.end * MATMUL_ROW_UNIT, start = 0;
        for (const struct projection *p = projections; start < end; p++) {
            struct share rows = { max_size(begin, start) - start, min_size(end - start, p->w->n_rows) };
            project_rows(worker, &in, p, rows);
            start += round_up(p->w->n_rows, MATMUL_ROW_UNIT);
        }
    }
}
