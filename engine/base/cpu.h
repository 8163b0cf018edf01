/* What the processor can do. */
#ifndef SLM_BASE_CPU_H
#define SLM_BASE_CPU_H

#include <stdbool.h>

struct error;

/* Within one architecture, a later level is preferred to an earlier one. */
enum cpu_level {
    CPU_SCALAR,
    CPU_SSE,
    CPU_AVX2,
    CPU_AVX_VNNI,
    CPU_AVX512,
    CPU_AVX512_VNNI,
    CPU_NEON,
    CPU_DOTPROD,
    CPU_I8MM,
    CPU_LEVELS
};

const char *cpu_level_name(enum cpu_level level);
/* Whether this build has kernels of that level and this machine runs them. */
bool cpu_supports(enum cpu_level level);
/* The best supported level, capped by SLMD_CPU. Fails, with ERR_SETTING, on a name that is no level. */
int cpu_choose_level(enum cpu_level *level, struct error *err);

#endif
