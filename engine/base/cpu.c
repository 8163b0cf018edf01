/* Choosing the kernel level at run time. */
#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/error.h"

static const char *const level_names[CPU_LEVELS] = {
    [CPU_SCALAR] = "scalar",     [CPU_SSE] = "sse",         [CPU_AVX2] = "avx2",
    [CPU_AVX_VNNI] = "avx_vnni", [CPU_AVX512] = "avx512",   [CPU_AVX512_VNNI] = "avx512_vnni",
    [CPU_NEON] = "neon",         [CPU_DOTPROD] = "dotprod", [CPU_I8MM] = "i8mm",
};

const char *cpu_level_name(enum cpu_level level)
{
    return level_names[level];
}

bool cpu_supports(enum cpu_level level)
{
#if defined(__x86_64__)
    /* The builtin also checks that the operating system saves the wide registers. Every processor with AVX2
     * and FMA has F16C. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    unsigned features, unused;
    if (level == CPU_SSE)
        return __builtin_cpu_supports("ssse3");
    if (level == CPU_AVX2)
        return avx2;
    if (level == CPU_AVX_VNNI) /* which older compilers' builtin does not know */
        return avx2 && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & 1 << 4;
    if (level == CPU_AVX512)
        return avx512;
    if (level == CPU_AVX512_VNNI)
        return avx512 && __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__)
    if (level == CPU_NEON)
        return true;
    if (level == CPU_DOTPROD)
        return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    if (level == CPU_I8MM)
        return getauxval(AT_HWCAP) & HWCAP_ASIMDDP && getauxval(AT_HWCAP2) & HWCAP2_I8MM;
#endif
    return level == CPU_SCALAR;
}

int cpu_choose_level(enum cpu_level *level, struct error *err)
{
    const char *name = getenv("SLMD_CPU");
    int best = CPU_LEVELS - 1;
    while (name && *name && strcmp(name, level_names[best]) != 0) {
        if (--best < 0)
            return error_set(err, ERR_SETTING,
                             "SLMD_CPU is \"%.40s\"; the levels are scalar, sse, avx2, avx_vnni, avx512, "
                             "avx512_vnni, neon, dotprod and i8mm",
                             name);
    }
    while (!cpu_supports((enum cpu_level)best))
        best--;
    *level = (enum cpu_level)best;
    return 0;
}
