/* Model files from a few words, for testing the loader without the converter. A stub is a list of
 *
 *     key=7 key=0.5 key=text key=[1,0]   metadata; the architecture goes before a leading dot
 *     name:8x4 name:32x4:Q8_0            a tensor, F32 by default; ".weight" is implied
 *     0.name:8 *.name:8                  the same in one layer, or in layers 0 and 1
 *     key name                           removes one
 *
 * and a later word replaces an earlier one. Value i of a tensor is 1 + i % 251, plus 2 if it is name:8+2. */
#ifndef TESTS_SUPPORT_GGUF_STUB_H
#define TESTS_SUPPORT_GGUF_STUB_H

#include "model/model.h"

/* Two layers of width 8, with two heads of 4 and one key/value head. */
#define STUB_LLAMA                                                                                           \
    "general.architecture=llama .block_count=2 .context_length=64 .embedding_length=8 "                      \
    ".feed_forward_length=6 .attention.head_count=2 .attention.head_count_kv=1 "                             \
    ".attention.layer_norm_rms_epsilon=0.5 token_embd:8x5 output_norm:8 *.attn_norm:8 *.attn_q:8x8 "         \
    "*.attn_k:8x4 *.attn_v:8x4 *.attn_output:8x8 *.ffn_norm:8 *.ffn_gate:8x6 *.ffn_up:8x6 *.ffn_down:6x8 "
#define STUB_QWEN3 STUB_LLAMA "general.architecture=qwen3 *.attn_q_norm:4 *.attn_k_norm:4 "
#define STUB_PHI3                                                                                            \
    STUB_LLAMA                                                                                               \
    "general.architecture=phi3 *.attn_q *.attn_k *.attn_v *.ffn_gate *.attn_qkv:8x16 *.ffn_up:8x12 "
#define STUB_GEMMA3                                                                                          \
    STUB_QWEN3 "general.architecture=gemma3 .attention.sliding_window=16 *.post_attention_norm:8 "           \
               "*.post_ffw_norm:8 "
#define STUB_GEMMA4                                                                                          \
    STUB_GEMMA3 "general.architecture=gemma4 .attention.sliding_window_pattern=[1,0] rope_freqs:2 "          \
                ".embedding_length_per_layer_input=3 per_layer_token_embd:6x5 per_layer_model_proj:8x6 "     \
                "per_layer_proj_norm:3 *.inp_gate:8x3 *.proj:3x8 *.post_norm:8 *.layer_output_scale:1 "
#define STUB_LFM2                                                                                            \
    STUB_QWEN3 "general.architecture=lfm2 .attention.head_count_kv=[0,1] .shortconv.l_cache=3 0.attn_q "     \
               "0.attn_k 0.attn_v 0.attn_output 0.attn_q_norm 0.attn_k_norm 0.shortconv.in_proj:8x24 "       \
               "0.shortconv.conv:3x8 0.shortconv.out_proj:8x8 "
/* Without the matrices that come in two layouts. */
#define STUB_QWEN35                                                                                          \
    STUB_QWEN3                                                                                               \
    "general.architecture=qwen35 .ssm.conv_kernel=4 .ssm.state_size=32 .ssm.group_count=1 "                  \
    ".ssm.time_step_rank=1 *.ffn_norm *.post_attention_norm:8 1.attn_q:8x16 0.attn_q 0.attn_k 0.attn_v "     \
    "0.attn_output 0.attn_q_norm 0.attn_k_norm 0.ssm_conv1d:4x96 0.ssm_a:1 0.ssm_dt.bias:1 "                 \
    "0.ssm_norm:32 0.ssm_out:32x8 "

/* Writes the file into the scratch directory and returns its path, which is the same each time. */
const char *gguf_stub_write(const char *stub);
/* gguf_open, model_open, gguf_close and model_load; NULL if one of them fails. */
struct model *gguf_stub_load(const char *path, uint32_t context, struct error *err);

#endif
