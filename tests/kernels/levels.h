/* What the kernel tests share: the walk over the CPU levels, and random input. */
#ifndef TESTS_KERNELS_LEVELS_H
#define TESTS_KERNELS_LEVELS_H

#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"
#include "tests/support/support.h"

#define FOR_EACH_LEVEL(level)                                                                                \
    for (enum cpu_level level = CPU_SCALAR; (level) < CPU_LEVELS; (level)++)                                 \
        if (cpu_supports(level))

static uint64_t random_state;

/* A group set-up: takes the seed from SLMD_TEST_SEED and says what this machine cannot run. */
static inline int announce_levels(void **state)
{
    (void)state;
    const char *seed = getenv("SLMD_TEST_SEED");
    random_state = seed ? strtoull(seed, NULL, 10) : 1;
    print_message("seed %llu; levels not run:", (unsigned long long)random_state);
    for (enum cpu_level level = CPU_SCALAR; level < CPU_LEVELS; level++)
        if (!cpu_supports(level))
            print_message(" %s", cpu_level_name(level));
    print_message("\n");
    return 0;
}

static inline void fill_random(float *x, size_t n, float magnitude)
{
    for (size_t i = 0; i < n; i++)
        x[i] = magnitude * support_random_float(&random_state);
}

/* Exactly n_bytes, so that a sanitizer sees any overrun, and full of NaNs. */
static inline void *poisoned(size_t n_bytes)
{
    void *memory = NULL;
    if (posix_memalign(&memory, 64, n_bytes) != 0)
        abort();
    memset(memory, 0xff, n_bytes);
    return memory;
}

#endif
