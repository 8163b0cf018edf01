/* The kernels for AArch64 with the dot product instructions. */
#include "kernels/levels.h"

#if defined(__aarch64__)
#define KERNELS_NAME kernels_dotprod
#define DOT_WORDS 1
#define DOT_MATRICES 0
#include "kernels/arm/vector128.h"

#include "kernels/loops/table.h"
#endif
