/* The kernels for AVX2. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_avx2
#define DOT_WORDS 0
#include "kernels/x86/vector256.h"

#include "kernels/loops/table.h"
#endif
