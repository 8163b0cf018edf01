/* Runs one of slmd's kernels on zeros, between two calls of trace_mark, for simulate.py.
 * Usage: ours TYPE ROWS COLUMNS TOKENS, or ours attention POSITIONS HEAD_SIZE QUERIES. SLMD_CPU is the level.
 */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "kernels/kernels.h"

#define BUFFER_BYTES MIB

static _Alignas(64) uint8_t weights[BUFFER_BYTES], input[BUFFER_BYTES], scratch[BUFFER_BYTES];
static _Alignas(64) float floats[BUFFER_BYTES], out[BUFFER_BYTES];

static __attribute__((noinline)) void trace_mark(void)
{
    __asm__ volatile("" ::: "memory");
}

static void multiply(const struct kernels *kernels, enum quant_type type, uint32_t n_rows, uint32_t n_cols,
                     size_t n_tokens)
{
    struct matrix w = { weights, type, n_cols, n_rows, quant_row_bytes(type, n_cols) };
    struct matmul_job job = { .w = &w,
                              .row_end = n_rows,
                              .input = input,
                              .input_stride = n_tokens * MATMUL_CHUNK_BYTES,
                              .n_tokens = n_tokens,
                              .out = out,
                              .out_stride = n_rows,
                              .scratch = scratch };
    trace_mark();
    kernels->matmul(&job);
    trace_mark();
}

static void attend(const struct kernels *kernels, size_t n_positions, size_t head_size, size_t n_queries)
{
    uint8_t *pages[64];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = weights;
    struct attend_job job = { pages, 0, QUANT_F16, head_size, scratch, .n_queries = n_queries };
    for (size_t q = 0; q < n_queries; q++)
        job.queries[q] = (struct attend_query){ floats, out + q * head_size, 0, n_positions };
    trace_mark();
    kernels->attend(&job);
    trace_mark();
}

int main(int argc, char **argv)
{
    enum cpu_level level;
    struct error err;
    uint32_t sizes[3];
    if (argc != 5 || cpu_choose_level(&level, &err) < 0)
        return EXIT_FAILURE;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        sizes[i] = (uint32_t)strtoul(argv[2 + i], NULL, 10);
    if (strcmp(argv[1], "attention") == 0)
        attend(kernels_get(level), sizes[0], sizes[1], sizes[2]);
    for (enum quant_type type = 0; type < QUANT_COUNT; type++)
        if (strcmp(argv[1], quant_name(type)) == 0)
            multiply(kernels_get(level), type, sizes[0], sizes[1], sizes[2]);
    return EXIT_SUCCESS;
}
