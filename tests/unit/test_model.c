/* How the loader describes each family, in spellings that our converter never writes, and what it refuses. */
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "tests/support/gguf_stub.h"
#include "tests/support/support.h"

#define LAYER_PAGE_BYTES (2 * 4 * KV_PAGE_TOKENS * 2) /* one key/value head of 4 */
#define assert_near(value, expected)                                                                         \
    assert_true(fabs((value) - (expected)) <= 1e-6 * fabs((double)(expected)))

/* Replaces the model in *state, which the teardown closes. */
static const struct model *load_for(void **state, const char *stub, uint32_t context)
{
    struct error err;
    model_close(*state);
    *state = gguf_stub_load(gguf_stub_write(stub), context, &err);
    if (!*state)
        fail_msg("%s", err.text);
    return *state;
}

static const struct model *load(void **state, const char *stub)
{
    return load_for(state, stub, 32);
}

static int close_model(void **state)
{
    model_close(*state);
    return 0;
}

static float first_value(const struct matrix *matrix)
{
    float value;
    quant_decode(matrix->type, matrix->data, &value, 1);
    return value;
}

static void llama_takes_the_defaults(void **state)
{
    const struct model *model = load(state, STUB_LLAMA ".attention.head_count_kv *.attn_k:8x8 *.attn_v:8x8");
    const struct attention *attn = &model->layers[1].attn;
    assert_true(attn->n_kv_heads == 2 && attn->head_size == 4 && attn->scale == 0.5f && attn->window == 0);
    assert_int_equal(attn->kv_offset, 2 * LAYER_PAGE_BYTES);
    assert_true(model->n_ropes == 1 && model->ropes[0].adjacent && model->ropes[0].magnitude == 1);
    assert_near(model->ropes[0].frequency[1], 0.01);
    assert_true(model->n_vocab == 5 && model->layers[0].out_scale == 1 && model->sampling.temperature < 0);
    assert_ptr_equal(model->output.data, model->embedding.rows.data);
    assert_string_equal(model->name, "llama");
    assert_string_equal(model->quantization, "F32");
}

static void rope_is_scaled_in_every_spelling(void **state)
{
    static const char *const halved[] = {
        STUB_LLAMA "rope_freqs:2",
        STUB_LLAMA ".rope.scaling.type=linear .rope.scaling.factor=2.0",
        STUB_LLAMA ".rope.scaling.factor=2.0",
        STUB_LLAMA ".rope.scale_linear=2.0",
        STUB_LLAMA ".rope.scaling.type=none .rope.scaling.factor=8.0 .rope.freq_base=40000",
    };
    for (size_t i = 0; i < COUNT_OF(halved); i++)
        assert_near(load(state, halved[i])->ropes[0].frequency[1], 0.005);
}

static void labels_are_clean_and_bad_ones_ignored(void **state)
{
    const struct model *model =
        load(state, STUB_LLAMA "general.name=K\xc3\xbchler\xff\n general.file_type=15 "
                               "general.sampling.top_k=20 general.sampling.temp=0.5 "
                               "general.sampling.top_p=7.0 general.sampling.min_p=x");
    assert_string_equal(model->name, "K\xc3\xbchler?\?");
    assert_string_equal(model->quantization, "Q4_K_M");
    assert_true(model->sampling.top_k == 20 && model->sampling.temperature == 0.5f);
    assert_true(model->sampling.top_p < 0 && model->sampling.min_p < 0);
    model = load(state, support_format(STUB_LLAMA "general.name=x%0125d\xc3\xbc", 0));
    assert_string_equal(model->name, support_format("x%0125d", 0));
}

static void vectors_of_any_type_become_aligned_floats(void **state)
{
    const struct model *model = load(state, STUB_LLAMA "general.architecture=qwen2 output_norm:8:BF16 "
                                                       "*.attn_q.bias:8:F16 *.attn_k.bias:4 *.attn_v.bias:4");
    const struct attention *attn = &model->layers[1].attn;
    assert_true(model->output_norm[7] == 8 && attn->q_bias[6] == 7 && attn->v_bias[3] == 4);
    assert_int_equal((uintptr_t)attn->q_bias % 64, 0);
    assert_false(model->ropes[0].adjacent);
}

static void phi3_splits_its_fused_matrices_and_slides_everywhere(void **state)
{
    const struct model *model = load(state, STUB_PHI3 ".attention.sliding_window=63");
    const struct layer *layer = &model->layers[1];
    assert_true(first_value(&layer->attn.k) == 1 + 8 * 8 && first_value(&layer->attn.v) == 1 + 8 * 12);
    assert_true(first_value(&layer->ffn_gate) == 1 && first_value(&layer->ffn_up) == 1 + 8 * 6);
    assert_true(layer->attn.window == 63 && layer->attn.kv_kind == KV_SLIDING && model->n_ropes == 1);
    assert_true(model->page_bytes[KV_FULL] == 0 && model->page_bytes[KV_SLIDING] == 2 * LAYER_PAGE_BYTES);
    model = load(state, STUB_PHI3 ".attention.sliding_window=262144 .rope.dimension_count=2");
    assert_true(model->window == 0 && model->page_bytes[KV_SLIDING] == 0 && model->ropes[0].n_pairs == 1);
}

static void long_rope_follows_the_context(void **state)
{
    const char *stub = STUB_PHI3 ".rope.scaling.original_context_length=16 rope_factors_short:2 "
                                 "rope_factors_long:2+2";
    const struct model *model = load_for(state, stub, 16);
    assert_near(model->ropes[0].magnitude, sqrt(1.5));
    assert_near(model->ropes[0].frequency[1], 0.01 / 2);
    model = load_for(state, support_format("%s .rope.scaling.attn_factor=1.25", stub), 17);
    assert_true(model->ropes[0].magnitude == 1.25f);
    assert_near(model->ropes[0].frequency[1], 0.01 / 4);
}

static void gemma3_reads_ollamas_spellings(void **state)
{
    const struct model *model =
        load(state,
             STUB_GEMMA3 ".attention.sliding_window_pattern=2 .attention.layer_norm_rms_epsilon "
                         ".rope.global.freq_base=1000000 .rope.local.freq_base=100 "
                         ".rope.scaling.factor=8.0 v.blk.0.attn_q:4 mm.projection:4 model.vision_tower.w:4");
    const struct attention *local = &model->layers[0].attn, *global = &model->layers[1].attn;
    assert_true(local->window == 16 && global->window == 0 && global->kv_offset == 0);
    assert_near(model->ropes[local->rope].frequency[1], 0.1);
    assert_near(model->ropes[global->rope].frequency[1], 0.001 / 8);
    assert_near(model->norm_epsilon, 1e-6);
    assert_near(model->embedding.scale, sqrt(8));
    assert_int_equal(load(state, STUB_GEMMA3)->layers[1].attn.window, 16);
    const char *silent = STUB_GEMMA3 ".attention.sliding_window_pattern=2 .context_length=";
    model = load(state, support_format("%s131072", silent));
    assert_near(model->ropes[0].frequency[1], 0.001 / 8);
    assert_near(model->ropes[1].frequency[1], 0.01);
    assert_near(load(state, support_format("%s32768", silent))->ropes[0].frequency[1], 0.001);
    assert_near(load(state, support_format("%s131072 .rope.freq_base=100", silent))->ropes[0].frequency[1],
                0.1);
    assert_int_equal(load(state, STUB_GEMMA3 ".attention.sliding_window")->layers[0].attn.window, 0);
}

static void gemma4_layers_differ_in_head_size_and_width(void **state)
{
    const struct model *model =
        load(state, STUB_GEMMA4 ".attention.key_length=8 .attention.key_length_swa=4 rope_freqs:4 "
                                "1.attn_q:8x16 1.attn_k:8x8 1.attn_v:8x8 1.attn_output:16x8 1.attn_q_norm:8 "
                                "1.attn_k_norm:8 .feed_forward_length=[6,2] 1.ffn_gate:8x2 1.ffn_up:8x2 "
                                "1.ffn_down:2x8 .final_logit_softcapping=30.0 1.layer_output_scale:1+2");
    const struct attention *local = &model->layers[0].attn, *global = &model->layers[1].attn;
    assert_true(local->head_size == 4 && global->head_size == 8 && global->scale == 1 && global->v_norm);
    assert_near(model->ropes[local->rope].frequency[1], 0.01);
    assert_near(model->ropes[global->rope].frequency[1], 0.1 / 2);
    assert_true(model->logit_cap == 30 && model->layers[1].ffn_up.n_rows == 2 &&
                model->layers[1].out_scale == 3);

    float row[6], buffer[6];
    assert_null(model->layer_embedding.rows.data);
    assert_true(model_lookup(model, &model->layer_embedding, 4, buffer, row));
    assert_near(row[5], 30 * sqrt(3));
    assert_false(model_lookup(model, &model->layer_embedding, 5, buffer, row));
}

static void gemma4_shares_by_position_not_by_presence(void **state)
{
    static const char *const leftovers[] = { "", "1.attn_k 1.attn_v 1.attn_k_norm" };
    for (size_t i = 0; i < COUNT_OF(leftovers); i++) {
        const struct model *model =
            load(state, support_format(STUB_GEMMA4 ".attention.shared_kv_layers=1 "
                                                   ".attention.sliding_window_pattern=[1,1] %s",
                                       leftovers[i]));
        const struct attention *reader = &model->layers[1].attn;
        assert_true(model->layers[0].attn.writes_kv && !reader->writes_kv && reader->k.n_rows == 0);
        assert_true(reader->kv_offset == 0 && model->page_bytes[KV_SLIDING] == LAYER_PAGE_BYTES);
    }
}

static void lfm2_mixes_convolution_and_attention(void **state)
{
    static const char *const spellings[] = { "output_norm token_embd_norm:8", ".feed_forward_length=9" };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        const struct model *model = load(state, support_format(STUB_LFM2 "%s", spellings[i]));
        const struct layer *layers = model->layers;
        assert_true(layers[0].mixer == MIXER_CONV && layers[1].mixer == MIXER_ATTENTION);
        assert_true(model->n_state_inputs == 8 && layers[0].conv.taps[1] == 4 &&
                    layers[0].conv.taps[23] == 24);
        assert_true(layers[1].attn.kv_offset == 0 && model->page_bytes[KV_FULL] == LAYER_PAGE_BYTES);
    }
}

/* llama.cpp's newer files join two pairs of matrices, and may end with a drafter's layer. */
static void qwen35_loads_in_both_layouts_and_leaves_out_its_drafter(void **state)
{
    const struct model *model =
        load(state, STUB_QWEN35
             "0.attn_qkv:8x96 0.attn_gate:8x32 0.ssm_beta:8x1 0.ssm_alpha:8x1+2 .full_attention_interval=2");
    assert_true(model->layers[0].mixer == MIXER_DELTA && first_value(&model->layers[0].delta.alpha) == 3);
    model = load(state, STUB_QWEN35
                 "0.attn_qkv_gate:8x128 0.ssm_beta_alpha:8x2 .block_count=3 .nextn_predict_layers=1 "
                 ".attention.recurrent_layers=[1,0,0] 2.nextn.eh_proj:16x8");
    const struct delta_rule *delta = &model->layers[0].delta;
    assert_true(first_value(&delta->gate) == 1 + 8 * 96 % 251 && first_value(&delta->alpha) == 1 + 8);
    assert_true(model->n_layers == 2 && model->layers[1].attn.gating == GATE_PER_VALUE);
    assert_true(model->n_state_values == 32 * 32 && model->n_state_inputs == 96 + 2);
}

static void smollm3_takes_its_unrotated_layers_from_the_file(void **state)
{
    const struct model *model =
        load(state, STUB_LLAMA "general.architecture=smollm3 .attention.rope_pattern=[0,1]");
    assert_int_equal(model->ropes[model->layers[0].attn.rope].n_pairs, 0);
    assert_int_equal(model->ropes[model->layers[1].attn.rope].n_pairs, 2);
}

static void what_would_run_wrongly_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *stub, *cause;
    } files[] = {
        { STUB_LLAMA "general.architecture=mamba", "\"mamba\" is not supported; these are: llama" },
        { STUB_LLAMA "general.architecture", "general.architecture is missing" },
        { STUB_LLAMA "general.architecture=clip", "projector" },
        { STUB_LLAMA "general.type=adapter", "LoRA adapter" },
        { STUB_LLAMA "general.type=imatrix", "\"imatrix\"" },
        { "general.architecture=llama", "no weights" },
        { STUB_LLAMA ".expert_count=8", "mixture of experts" },
        { STUB_LLAMA ".attention.causal=0", "non-causal" },
        { STUB_QWEN3 ".pooling_type=3", "embedding or reranking" },
        { STUB_QWEN3 ".rope.scaling.type=dynamic", "\"dynamic\" is not supported" },
        { STUB_LLAMA "general.architecture=granitehybrid .ssm.state_size=128", "which has Mamba-2" },
        { STUB_LLAMA "general.architecture=granitemoe .expert_count=64", "which is a mixture of experts" },
        { STUB_LLAMA "general.architecture=granite .rope.scaling.finetuned=0", "without rope" },
        { STUB_LLAMA ".attention.scale=0.5", "custom attention scale" },
        { STUB_QWEN3 ".attention.sliding_window=8", "sliding window is not supported" },
        { STUB_LLAMA "1.attn_output.bias:8", "blk.1.attn_output.bias is not supported" },
        { STUB_LLAMA "*.attn_q_norm:4", "blk.0.attn_q_norm.weight is not supported" },
        { STUB_LLAMA ".block_count=1", "blk.1.attn_norm.weight is not supported" },
        { STUB_LLAMA ".block_count=3", "blk.2.attn_q.weight is missing" },
        { STUB_LLAMA "general.architecture=qwen2", "bias is missing" },
        { STUB_LLAMA "1.ffn_down:8x6",
          "blk.1.ffn_down.weight has the shape [8, 6]; the metadata implies [6, 8]" },
        { STUB_LLAMA "output:8x4", "output.weight has the shape" },
        { STUB_LLAMA ".context_length", "llama.context_length is missing" },
        { STUB_LLAMA ".attention.layer_norm_rms_epsilon", "epsilon is missing" },
        { STUB_LLAMA ".block_count=0", "block_count is 0" },
        { STUB_LLAMA ".block_count=[2]", "block_count must be an integer" },
        { STUB_LLAMA ".embedding_length=2000000000", "must be from 1 to" },
        { STUB_LLAMA ".attention.head_count=-1", "head_count is -1" },
        { STUB_LLAMA ".attention.head_count_kv=3", "cannot share" },
        { STUB_LLAMA ".attention.head_count_kv=[1]", "one for each layer" },
        { STUB_LLAMA ".attention.key_length=3", "odd head size" },
        { STUB_LLAMA ".attention.key_length=1024", "key_length is 1024" },
        { STUB_LLAMA ".attention.value_length=2", "different sizes" },
        { STUB_LLAMA ".rope.dimension_count=6", "dimension_count is 6" },
        { STUB_LLAMA ".rope.dimension_count=3", "must be even" },
        { STUB_LLAMA ".rope.freq_base=0.0", "rope base" },
        { STUB_LLAMA ".rope.freq_base=high", "freq_base must be a finite number" },
        { STUB_PHI3 ".rope.scaling.original_context_length=16 rope_factors_long:2",
          "short.weight is missing" },
        { STUB_GEMMA4 "rope_freqs", "rope_freqs.weight is missing" },
        { STUB_GEMMA4 ".attention.sliding_window", "sliding_window is missing" },
        { STUB_GEMMA4 ".attention.sliding_window_pattern", "pattern is missing" },
        { STUB_GEMMA4 ".attention.shared_kv_layers=1", "no earlier layer" },
        { STUB_LFM2 ".shortconv.l_cache=9", "l_cache is 9" },
        { STUB_QWEN35 ".ssm.state_size=48", "a multiple of 32" },
        { STUB_QWEN35 ".ssm.group_count=2", "cannot share 2 key heads" },
        { STUB_QWEN35 ".nextn_predict_layers=2", "nextn_predict_layers is 2" },
        { STUB_LLAMA ".nextn_predict_layers=1", "draft layers" },
        { STUB_LLAMA "general.architecture=lfm3 .decision.type=d1", "a decision model" },
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct error err;
        if (gguf_stub_load(gguf_stub_write(files[i].stub), 32, &err))
            fail_msg("loaded, in spite of: %s", files[i].cause);
        support_assert_contains(err.text, files[i].cause);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(llama_takes_the_defaults, close_model),
        cmocka_unit_test_teardown(rope_is_scaled_in_every_spelling, close_model),
        cmocka_unit_test_teardown(labels_are_clean_and_bad_ones_ignored, close_model),
        cmocka_unit_test_teardown(vectors_of_any_type_become_aligned_floats, close_model),
        cmocka_unit_test_teardown(phi3_splits_its_fused_matrices_and_slides_everywhere, close_model),
        cmocka_unit_test_teardown(long_rope_follows_the_context, close_model),
        cmocka_unit_test_teardown(gemma3_reads_ollamas_spellings, close_model),
        cmocka_unit_test_teardown(gemma4_layers_differ_in_head_size_and_width, close_model),
        cmocka_unit_test_teardown(gemma4_shares_by_position_not_by_presence, close_model),
        cmocka_unit_test_teardown(qwen35_loads_in_both_layouts_and_leaves_out_its_drafter, close_model),
        cmocka_unit_test_teardown(smollm3_takes_its_unrotated_layers_from_the_file, close_model),
        cmocka_unit_test_teardown(lfm2_mixes_convolution_and_attention, close_model),
        cmocka_unit_test(what_would_run_wrongly_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
