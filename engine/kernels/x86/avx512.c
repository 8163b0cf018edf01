/* The kernels for AVX-512 without VNNI. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_avx512
#define DOT_WORDS 0
#include "kernels/x86/vector512.h"

#include "kernels/loops/table.h"
#endif
