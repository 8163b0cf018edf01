/* The kernels for AVX2 with AVX-VNNI. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_avx_vnni
#define DOT_WORDS 1
#include "kernels/x86/vector256.h"

#include "kernels/loops/table.h"
#endif
