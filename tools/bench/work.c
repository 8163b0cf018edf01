/* bench-work: the bytes that decoding must read, and the multiply-adds that prefill really does, per token.
 * It follows engine/model/forward.c: work that the pass skips is not counted. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/kernels.h"
#include "model/model.h"
#include "tools/slmctl/cli.h"

struct work {
    double n_bytes, n_int8_macs, n_float_macs;
};

static void add_matrix(struct work *work, const struct matrix *w)
{
    work->n_bytes += (double)w->row_bytes * w->n_rows;
    *(matmul_takes_floats(w->type) ? &work->n_float_macs : &work->n_int8_macs) +=
        (double)w->n_cols * w->n_rows;
}

static double position_bytes(const struct attention *attn)
{
    return 2.0 * attn->n_kv_heads * attn->head_size * sizeof(uint16_t);
}

/* What leaves state behind for later tokens. */
static void add_writing(struct work *work, const struct layer *layer)
{
    if (layer->mixer == MIXER_CONV) {
        add_matrix(work, &layer->conv.in);
        add_matrix(work, &layer->conv.out);
    } else if (layer->attn.writes_kv) {
        add_matrix(work, &layer->attn.k);
        add_matrix(work, &layer->attn.v);
    }
}

static void add_rest(struct work *work, const struct layer *layer, size_t position)
{
    const struct attention *attn = &layer->attn;
    if (layer->mixer == MIXER_ATTENTION) {
        double n_seen = (double)min_size(position + 1, attn->window ? attn->window : SIZE_MAX);
        add_matrix(work, &attn->q);
        add_matrix(work, &attn->output);
        work->n_bytes += n_seen * position_bytes(attn);
        work->n_float_macs += n_seen * 2 * attn->n_heads * attn->head_size;
    }
    const struct matrix *matrices[] = { &layer->ffn_gate, &layer->ffn_up, &layer->ffn_down,
                                        &layer->input_gate, &layer->input_proj };
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        add_matrix(work, matrices[i]);
}

static bool writes(const struct layer *layer)
{
    return layer->mixer == MIXER_CONV || layer->attn.writes_kv;
}

/* Sums over the tokens from `depth` on, of which the last n_logits get logits. */
static struct work count(const struct model *model, size_t depth, size_t n_tokens, size_t n_logits)
{
    size_t last_writing = model->n_layers - 1;
    while (last_writing > 0 && !writes(&model->layers[last_writing]))
        last_writing--;
    struct work work = { 0 };
    for (size_t t = 0; t < n_tokens; t++) {
        bool has_logits = t + n_logits >= n_tokens;
        add_matrix(&work, &model->layer_projection);
        for (size_t i = 0; i < model->n_layers; i++) {
            add_writing(&work, &model->layers[i]);
            if (has_logits || i < last_writing)
                add_rest(&work, &model->layers[i], depth + t);
        }
        if (has_logits)
            add_matrix(&work, &model->output);
    }
    return work;
}

static void print_work(const struct model *model, size_t n_prefill, size_t n_decode, size_t depth)
{
    struct work prefill = count(model, depth, n_prefill, 1), decode = count(model, depth, n_decode, n_decode);
    printf("{\"int8_macs\": %.0f, \"float_macs\": %.0f, \"bytes\": %.0f, \"kv_bytes\": %zu, "
           "\"vocabulary\": %u}\n",
           prefill.n_int8_macs / n_prefill, prefill.n_float_macs / n_prefill, decode.n_bytes / n_decode,
           (model->page_bytes[KV_FULL] + model->page_bytes[KV_SLIDING]) / KV_PAGE_TOKENS, model->n_vocab);
}

int main(int argc, char **argv)
{
    size_t n_prefill = argc == 5 ? strtoul(argv[2], NULL, 10) : 0;
    size_t n_decode = argc == 5 ? strtoul(argv[3], NULL, 10) : 0;
    if (n_prefill == 0 || n_decode == 0) {
        fputs("Usage: bench-work MODEL PREFILL DECODE DEPTH    In tokens, as for slmctl bench.\n", stderr);
        return EXIT_USAGE;
    }
    struct gguf *file = NULL;
    struct model *model = NULL;
    struct error err;
    bool failed = gguf_open(&file, argv[1], &err) < 0 || model_open(&model, file, QUANT_F16, &err) < 0;
    if (failed)
        fprintf(stderr, "bench-work: %s\n", err.text);
    else
        print_work(model, n_prefill, n_decode, strtoul(argv[4], NULL, 10));
    model_close(model);
    gguf_close(file);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
