/* All the shared loops, compiled with the including level's primitives into its table KERNELS_NAME. */
#ifndef SLM_KERNELS_LOOPS_TABLE_H
#define SLM_KERNELS_LOOPS_TABLE_H

#include "kernels/loops/attention.h"
#include "kernels/loops/elementwise.h"
#include "kernels/loops/panels.h"
#include "kernels/loops/rows.h"

const struct kernels KERNELS_NAME = {
    .quantize = { [MATMUL_ROWS] = quantize_for_rows, [MATMUL_PANELS] = quantize_for_panels },
    .matmul = { [MATMUL_ROWS] = matmul_rows, [MATMUL_PANELS] = matmul_panels },
    .attend = attend,
    .rms_norm = rms_norm,
    .silu_gate = silu_gate,
    .gelu_gate = gelu_gate,
    .soft_cap = soft_cap,
    .to_half = to_half,
};

#endif
