/* From a CPU level to its table. */
#include "kernels/levels.h"

const struct kernels *kernels_get(enum cpu_level level)
{
    switch (level) {
#if defined(__x86_64__)
    case CPU_SSE:
        return &kernels_sse;
    case CPU_AVX2:
        return &kernels_avx2;
    case CPU_AVX_VNNI:
        return &kernels_avx_vnni;
    case CPU_AVX512:
        return &kernels_avx512;
    case CPU_AVX512_VNNI:
        return &kernels_avx512_vnni;
#elif defined(__aarch64__)
    case CPU_NEON:
        return &kernels_neon;
    case CPU_DOTPROD:
        return &kernels_dotprod;
    case CPU_I8MM:
        return &kernels_i8mm;
#endif
    default:
        return &kernels_scalar;
    }
}
