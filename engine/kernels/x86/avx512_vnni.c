/* The kernels for AVX-512 with VNNI. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_avx512_vnni
#define DOT_WORDS 1
#include "kernels/x86/vector512.h"

#include "kernels/loops/table.h"
#endif
