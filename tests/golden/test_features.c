/* The recordings must notice each special feature: a model that has lost one is too far from transformers.
 * Otherwise test_families.c could pass with that feature wrong. */
#include <jansson.h>
#include <math.h>

#include "base/util.h"
#include "tests/support/support.h"
#include "tests/support/tiny.h"
#include "tools/slmctl/runner.h"

struct feature {
    const char *fixture, *suffix; /* of ids.json and logits.f32 */
    /* One of the two switches it off in the loaded model. */
    void (*in_model)(struct model *model);
    void (*in_layer)(struct layer *layer);
};

static void make_plain(struct rope *rope, double base)
{
    for (uint32_t i = 0; i < rope->n_pairs; i++)
        rope->frequency[i] = (float)pow(base, -(double)i / rope->n_pairs);
}

/* The bases are those of tools/verify/tiny_models.py. */
static void llama3_scaling(struct model *model)
{
    make_plain(&model->ropes[0], 5e5);
}

static void longrope_table(struct model *model)
{
    make_plain(&model->ropes[0], 1e4);
}

static void linear_or_proportional_rope(struct model *model)
{
    make_plain(&model->ropes[0], 1e6);
}

static void sliding_rope_base(struct model *model)
{
    make_plain(&model->ropes[1], 1e6);
}

static void rope_magnitude(struct model *model)
{
    model->ropes[0].magnitude = 1;
}

static void partial_rotary(struct model *model)
{
    model->ropes[0].n_pairs = model->layers[0].attn.head_size / 2;
}

static void adjacent_pairs(struct model *model)
{
    model->ropes[0].adjacent = false;
}

static void embedding_scale(struct model *model)
{
    model->embedding.scale = 1;
}

static void gelu(struct model *model)
{
    model->activation = ACT_SILU;
}

static void soft_cap(struct model *model)
{
    model->logit_cap = 0;
}

static void per_layer_inputs(struct model *model)
{
    model->n_layer_input = 0;
}

static void per_layer_table(struct model *model)
{
    model->layer_embedding.scale = 0;
}

/* Shared layers have no matrices to do without a donor; they take the first layer of their kind instead. */
static void shared_kv(struct layer *layer)
{
    if (!layer->attn.writes_kv)
        layer->attn.kv_offset = 0;
}

static void oldest_key_of_window(struct layer *layer)
{
    if (layer->attn.window)
        layer->attn.window--;
}

static void biases(struct layer *layer)
{
    layer->attn.q_bias = layer->attn.k_bias = layer->attn.v_bias = NULL;
}

static void query_norm(struct layer *layer)
{
    layer->attn.q_norm = NULL;
}

static void key_norm(struct layer *layer)
{
    layer->attn.k_norm = NULL;
}

static void value_norm(struct layer *layer)
{
    layer->attn.v_norm = false;
}

static void post_norms(struct layer *layer)
{
    layer->attn_post_norm = layer->ffn_post_norm = NULL;
}

static void layer_scale(struct layer *layer)
{
    layer->out_scale = 1;
}

static void fill(const float *values, size_t n, float value)
{
    for (size_t i = 0; values && i < n; i++)
        ((float *)values)[i] = value;
}

static void oldest_tap(struct model *model)
{
    for (struct layer *layer = model->layers; layer < model->layers + model->n_layers; layer++) {
        const float *taps = layer->mixer == MIXER_CONV ? layer->conv.taps : layer->delta.taps;
        fill(taps, max_size(layer->conv.out.n_cols, layer->delta.qkv.n_rows), 0);
    }
}

static void attention_gate(struct layer *layer)
{
    layer->attn.gating = GATE_NONE;
}

static void decay(struct layer *layer)
{
    fill(layer->delta.decay_rates, layer->delta.n_value_heads, 0);
}

static void delta_state(struct layer *layer)
{
    fill(layer->delta.decay_rates, layer->delta.n_value_heads, -1e9f);
}

static void decay_bias(struct layer *layer)
{
    fill(layer->delta.alpha_bias, layer->delta.n_value_heads, 0);
}

static void beta(struct layer *layer)
{
    layer->delta.beta = layer->delta.alpha;
}

static void delta_norm(struct layer *layer)
{
    layer->delta.norm = NULL;
}

static void half_still_rope(struct model *model)
{
    make_plain(&model->ropes[0], 1e2);
}

static void unrotated_layers(struct layer *layer)
{
    layer->attn.rope = 0;
}

static void yarn_frequencies(struct model *model)
{
    make_plain(&model->ropes[0], 1e3);
}

/* Granite's multipliers, as tools/verify/tiny_models.py has them. */
static void branch_scale(struct model *model)
{
    model->embedding.scale = 0.5f;
}

static void epsilon_under_branch_scale(struct model *model)
{
    model->norm_epsilon = 0.02f;
}

static void logit_scale(struct model *model)
{
    for (uint32_t i = 0; i < model->n_embd; i++)
        ((float *)model->output_norm)[i] /= model->logit_scale;
}

static void attention_scale(struct layer *layer)
{
    layer->attn.scale = 1 / sqrtf((float)layer->attn.head_size);
}

static double mean_kl(struct runner *runner, const json_t *ids, const float *expected)
{
    double sum = 0;
    runner_restart(runner);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        struct error err;
        int32_t id = (int32_t)json_integer_value(json_array_get(ids, i));
        const float *logits = runner_feed(runner, &id, 1, 1, false, &err);
        assert_non_null(logits);
        sum += support_tiny_kl(expected + i * TINY_VOCAB, logits);
    }
    return sum / (double)json_array_size(ids);
}

static void is_missed(void **state)
{
    const struct feature *feature = *state;
    const char *directory = support_format("tests/fixtures/%s", feature->fixture);
    json_t *ids = json_load_file(support_format("%s/ids%s.json", directory, feature->suffix), 0, NULL);
    const void *expected =
        support_read_file(support_format("%s/logits%s.f32", directory, feature->suffix), NULL);
    struct runner runner = { 0 };
    struct error err;
    if (runner_open(&runner, support_tiny_model(feature->fixture, "f32"), &err) < 0 ||
        runner_load(&runner, json_array_size(ids), 1, 1, &err) < 0)
        fail_msg("%s", err.text);
    double with = mean_kl(&runner, ids, expected);

    if (feature->in_model)
        feature->in_model(runner.model);
    for (uint32_t i = 0; feature->in_layer && i < runner.model->n_layers; i++)
        feature->in_layer(&runner.model->layers[i]);
    double without = mean_kl(&runner, ids, expected);
    runner_close(&runner);
    json_decref(ids);
    print_message("mean KL %.2g with it, %.2g without\n", with, without);
    assert_true(with <= TINY_MAX_FLOAT_KL);
    assert_true(without > 10 * TINY_MAX_FLOAT_KL);
}

#define FEATURE(fixture, suffix, where, off)                                                                 \
    {                                                                                                        \
        fixture suffix " " #off, is_missed, NULL, NULL, &(struct feature)                                    \
        {                                                                                                    \
            fixture, suffix, .where = (off)                                                                  \
        }                                                                                                    \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        FEATURE("llama", "", in_model, adjacent_pairs),
        FEATURE("llama3", "", in_model, llama3_scaling),
        FEATURE("qwen2", "", in_layer, biases),
        FEATURE("qwen3", "", in_layer, query_norm),
        FEATURE("qwen3", "", in_layer, key_norm),
        FEATURE("phi3", "", in_layer, oldest_key_of_window),
        FEATURE("phi4", "", in_model, longrope_table),
        FEATURE("phi4", "-long", in_model, longrope_table),
        FEATURE("phi4", "", in_model, rope_magnitude),
        FEATURE("phi4", "", in_model, partial_rotary),
        FEATURE("gemma3", "", in_layer, oldest_key_of_window),
        FEATURE("gemma3", "", in_model, linear_or_proportional_rope),
        FEATURE("gemma3", "", in_model, sliding_rope_base),
        FEATURE("gemma3", "", in_model, embedding_scale),
        FEATURE("gemma3", "", in_model, gelu),
        FEATURE("gemma3", "", in_layer, post_norms),
        FEATURE("gemma4", "", in_layer, oldest_key_of_window),
        FEATURE("gemma4", "", in_layer, shared_kv),
        FEATURE("gemma4", "", in_model, per_layer_inputs),
        FEATURE("gemma4", "", in_model, per_layer_table),
        FEATURE("gemma4", "", in_model, linear_or_proportional_rope),
        FEATURE("gemma4", "", in_layer, value_norm),
        FEATURE("gemma4", "", in_layer, layer_scale),
        FEATURE("gemma4", "", in_model, soft_cap),
        FEATURE("lfm2", "", in_model, oldest_tap),
        FEATURE("lfm2", "", in_layer, query_norm),
        FEATURE("granite", "", in_model, embedding_scale),
        FEATURE("granite", "", in_model, branch_scale),
        FEATURE("granite", "", in_model, epsilon_under_branch_scale),
        FEATURE("granite", "", in_model, logit_scale),
        FEATURE("granite", "", in_layer, attention_scale),
        FEATURE("qwen35", "", in_model, oldest_tap),
        FEATURE("qwen35", "", in_model, partial_rotary),
        FEATURE("qwen35", "", in_layer, attention_gate),
        FEATURE("qwen35", "", in_layer, query_norm),
        FEATURE("qwen35", "", in_layer, decay),
        FEATURE("qwen35", "", in_layer, delta_state),
        FEATURE("qwen35", "", in_layer, decay_bias),
        FEATURE("qwen35", "", in_layer, beta),
        FEATURE("qwen35", "", in_layer, delta_norm),
        FEATURE("lfm3", "", in_model, oldest_tap),
        FEATURE("lfm3", "", in_model, half_still_rope),
        FEATURE("lfm3", "", in_model, sliding_rope_base),
        FEATURE("lfm3", "", in_layer, attention_gate),
        FEATURE("lfm3", "", in_layer, post_norms),
        FEATURE("lfm3", "", in_layer, oldest_key_of_window),
        FEATURE("smollm3", "", in_layer, unrotated_layers),
        FEATURE("smollm3", "", in_model, yarn_frequencies),
        FEATURE("smollm3", "", in_model, rope_magnitude),
        FEATURE("minicpm5", "", in_model, adjacent_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
