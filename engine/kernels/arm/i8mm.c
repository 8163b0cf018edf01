/* The kernels for AArch64 with the instruction that multiplies small matrices of bytes. */
#include "kernels/levels.h"

#if defined(__aarch64__)
#define KERNELS_NAME kernels_i8mm
#define DOT_WORDS 1
#define DOT_MATRICES 1
#include "kernels/arm/vector128.h"

#include "kernels/loops/table.h"
#endif
