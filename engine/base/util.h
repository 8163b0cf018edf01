/* Small arithmetic and the clock. */
#ifndef SLM_BASE_UTIL_H
#define SLM_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t div_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit;
}

static inline size_t round_up(size_t n, size_t unit)
{
    return div_up(n, unit) * unit;
}

static inline double monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#endif
