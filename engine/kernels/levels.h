/* The tables of the CPU levels, each defined in the one file that is compiled with its instructions. */
#ifndef SLM_KERNELS_LEVELS_H
#define SLM_KERNELS_LEVELS_H

#include "kernels/kernels.h"

extern const struct kernels kernels_scalar;
extern const struct kernels kernels_sse, kernels_avx2, kernels_avx_vnni, kernels_avx512, kernels_avx512_vnni;
extern const struct kernels kernels_neon, kernels_dotprod, kernels_i8mm;

/* gelu(x) = x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)): the tanh form, rearranged. */
#define GELU_LINEAR 1.5957691216057308f /* 2 * sqrt(2 / pi) */
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)

/* A group of activations whose largest is below this counts as zero, which keeps 127 / largest finite. */
#define QUANTIZE_FLOOR 1e-30f

#endif
