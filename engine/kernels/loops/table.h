/* All the shared loops, compiled with the including level's primitives into its table KERNELS_NAME. */
#ifndef SLM_KERNELS_LOOPS_TABLE_H
#define SLM_KERNELS_LOOPS_TABLE_H

#include "kernels/loops/attention.h"
#include "kernels/loops/delta.h"
#include "kernels/loops/elementwise.h"
#include "kernels/loops/float_rows.h"
#include "kernels/loops/gemm.h"
#include "kernels/loops/panels.h"
#include "kernels/loops/rows.h"

static void matmul(const struct matmul_job *job)
{
    if (matmul_takes_floats(job->w->type) && !job->is_prompt)
        matmul_float_rows(job);
    else if (!matmul_rows(job))
        matmul_panels(job);
}

const struct kernels KERNELS_NAME = {
    .quantize = quantize,
    .matmul = matmul,
    .gemm = gemm,
    .attend = attend,
    .delta_step = delta_step,
    .rms_norm = rms_norm,
    .silu_gate = silu_gate,
    .gelu_gate = gelu_gate,
    .soft_cap = soft_cap,
    .to_half = to_half,
};

#endif
