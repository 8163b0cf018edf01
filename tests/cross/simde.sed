# Rewrites the x86 kernels and base/cpu.c for simde.h. Assembly that is not known here stays, and fails to compile.
/#include <immintrin.h>/d
s/__asm__ volatile\("" : "\+[vx]"\((\w+)\)\)/(void)\1/
s/__asm__ volatile\("(%\{vex%\} )?(\w+) %2, %1, %0" : "\+[vx]"\((\w+)\) : "[vx]m?"\((\w+)\), "[vx]m?"\((\w+)\)\)/emulate_\2(\&\3, \&\4, \&\5, sizeof \3)/
s/__asm__ volatile\("(\w+) %1, %0, %0" : "\+[vx]"\((\w+)\) : "[vx]m?"\((\w+)\)\)/emulate_\1(\&\2, \&\3, sizeof \2)/
# SIMDe's own aliases are macros, and some are wrong.
s/\b_mm512_/simde_mm512_/g
# Gives way to the one in simde_levels.c.
s/^bool cpu_supports/__attribute__((weak)) &/
