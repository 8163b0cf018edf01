/* The kernels for AVX2. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_avx2
#define DOT_WORDS 0
/* Zen 1 and 2. On a Zen 3, which has two multipliers, the usual tiles measured no slower. */
#define PREFERS_WINOGRAD __builtin_cpu_is("amdfam17h")
#include "kernels/x86/vector256.h"

#include "kernels/loops/table.h"
#endif
