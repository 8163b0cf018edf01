/* The kernels for any AArch64 processor. */
#include "kernels/levels.h"

#if defined(__aarch64__)
#define KERNELS_NAME kernels_neon
#define DOT_WORDS 0
#include "kernels/arm/vector128.h"

#include "kernels/loops/table.h"
#endif
