/* The same as ours.c, with the kernel that llama.cpp picks for the processor that this is compiled for. */
#include <cstdlib>
#include <cstring>

#include "attention.inc" /* cut from llama.cpp's source by simulate.mk */
#include "quants.h"
#include "repack.h"

using product = void(int, float *, size_t, const void *, const void *, int, int);
using dot_product = void(int, float *, size_t, const void *, size_t, const void *, size_t, int);

struct type_kernels {
    const char *name;
    dot_product *dot;
    product *gemv, *gemm; /* on repacked weights, if there are such */
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define REPACKED(for_dotprod, for_i8mm) ggml_gemv_##for_i8mm, ggml_gemm_##for_i8mm
#elif defined(__ARM_FEATURE_DOTPROD)
#define REPACKED(for_dotprod, for_i8mm) ggml_gemv_##for_dotprod, ggml_gemm_##for_dotprod
#else
#define REPACKED(for_dotprod, for_i8mm) nullptr, nullptr
#endif

static const type_kernels types[] = {
    { "Q4_0", ggml_vec_dot_q4_0_q8_0, REPACKED(q4_0_4x4_q8_0, q4_0_4x8_q8_0) },
    { "Q5_0", ggml_vec_dot_q5_0_q8_0 },
    { "Q5_1", ggml_vec_dot_q5_1_q8_1 },
    { "Q8_0", ggml_vec_dot_q8_0_q8_0, REPACKED(q8_0_4x4_q8_0, q8_0_4x8_q8_0) },
    { "Q2_K", ggml_vec_dot_q2_K_q8_K },
    { "Q3_K", ggml_vec_dot_q3_K_q8_K },
    { "Q4_K", ggml_vec_dot_q4_K_q8_K, REPACKED(q4_K_8x4_q8_K, q4_K_8x8_q8_K) },
    { "Q5_K", ggml_vec_dot_q5_K_q8_K, REPACKED(q5_K_8x4_q8_K, q5_K_8x8_q8_K) },
    { "Q6_K", ggml_vec_dot_q6_K_q8_K, REPACKED(q6_K_8x4_q8_K, q6_K_8x8_q8_K) },
    { "IQ4_NL", ggml_vec_dot_iq4_nl_q8_0, REPACKED(iq4_nl_4x4_q8_0, iq4_nl_4x4_q8_0) },
    { "IQ4_XS", ggml_vec_dot_iq4_xs_q8_K },
};

alignas(64) static float zeros[1 << 20], scratch[1 << 20], out[1 << 20];

size_t ggml_type_size(ggml_type type)
{
    return type == GGML_TYPE_F16 ? 2 : 4;
}

extern "C" __attribute__((noinline)) void trace_mark()
{
    __asm__ volatile("" ::: "memory");
}

static void multiply(const type_kernels &type, int n_rows, int n_cols, int n_tokens)
{
    trace_mark();
    if (type.gemv)
        (n_tokens == 1 ? type.gemv : type.gemm)(n_cols, out, n_rows, zeros, zeros, n_tokens, n_rows);
    else
        for (int i = 0; i < n_rows * n_tokens; i++)
            type.dot(n_cols, out, 0, zeros, 0, zeros, 0, 1);
    trace_mark();
}

static ggml_tensor tensor_of(ggml_type type, int n0, int n1, int n2, float *data)
{
    size_t bytes = ggml_type_size(type);
    return { .type = type,
             .ne = { n0, n1, n2, 1 },
             .nb = { bytes, bytes * n0, bytes * n0 * n1, bytes * n0 * n1 * n2 },
             .data = data };
}

static void attend(int n_positions, int head_size, int n_queries)
{
    ggml_tensor q = tensor_of(GGML_TYPE_F32, head_size, n_queries, 1, zeros);
    ggml_tensor cache = tensor_of(GGML_TYPE_F16, head_size, n_positions, 1, zeros);
    ggml_tensor mask = tensor_of(GGML_TYPE_F16, n_positions, n_queries, 1, zeros);
    ggml_tensor result = tensor_of(GGML_TYPE_F32, head_size, 1, n_queries, out);
    result.src[0] = &q;
    result.src[1] = result.src[2] = &cache;
    result.src[3] = &mask;
    ggml_compute_params params = { .nth = 1, .wdata = scratch };
    trace_mark();
    ggml_compute_forward_flash_attn_ext_tiled(&params, &result, 0, n_queries);
    trace_mark();
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return EXIT_FAILURE;
    if (strcmp(argv[1], "attention") == 0)
        attend(atoi(argv[2]), atoi(argv[3]), atoi(argv[4]));
    for (const type_kernels &type : types)
        if (strcmp(argv[1], type.name) == 0)
            multiply(type, atoi(argv[2]), atoi(argv[3]), atoi(argv[4]));
    return EXIT_SUCCESS;
}
