# Rewrites the x86 kernels and base/cpu.c for simde.h.
/#include <immintrin.h>/d
s/__asm__ volatile\("" : "\+v"\((\w+)\)\)/(void)\1/
s/_mm256_(dp\w+)_avx_epi32/simde_mm256_\1_epi32/
# SIMDe's own aliases are macros, and some are wrong.
s/\b_mm512_/simde_mm512_/g
# Gives way to the one in simde_levels.c.
s/^bool cpu_supports/__attribute__((weak)) &/
