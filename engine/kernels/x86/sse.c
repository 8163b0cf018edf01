/* The kernels for SSSE3, which Atom and Celeron processors have in place of AVX. */
#include "kernels/levels.h"

#if defined(__x86_64__)
#define KERNELS_NAME kernels_sse
#define DOT_WORDS 0
#include "kernels/x86/vector128.h"

#include "kernels/loops/table.h"
#endif
