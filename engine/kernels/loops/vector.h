/* The vector types of the shared loops, and the primitives that a CPU level supplies to them.
 *
 * A level defines the constants below, includes this file, defines the primitives, and includes
 * loops/table.h. Everything else is written with the compiler's vector operators. A vector is thought of as
 * lanes of 16 bytes.
 *
 *   VEC_BYTES, VEC_REGISTERS     the size of a vector, and how many the processor holds
 *   TILE_VECTORS, TILE_TOKENS    the tile of a matrix product that stays in registers
 *   TILE_QUERIES                 the queries that share each key and value in registers
 *   DOT_WORDS                    1 if an instruction adds products of bytes to 32-bit sums, else 0
 *   DOT_MULTIPLIES               1 if finishing a sum can multiply it by an integer at no cost, else 0
 *   WIDE_ZERO                    128 if DOT_WORDS's instruction takes only unsigned weights, else 0
 *   DOT_BASE                     0, or FLOAT_BASE where that saves an instruction
 *   PREFERS_WINOGRAD             optional: whether this processor gains by loops/winograd.h
 *   ATTENDS_IN_PAIRS             optional: add_pair_products beats the same work in floats
 *   OWN_TILE, OWN_ROW, OWN_STRIP optional: headers with the level's own inner loops, for panels.h, rows.h
 *                                and attention.h
 *   BYTE_FIELDS                  optional: single instructions shift bytes, and do this name's primitives
 *   dot_sums                     the type of unfinished sums */
#ifndef SLM_KERNELS_LOOPS_VECTOR_H
#define SLM_KERNELS_LOOPS_VECTOR_H

#include <string.h>

#include "base/half.h"
#include "kernels/levels.h"

#define VEC_FLOATS ((size_t)VEC_BYTES / 4)

/* A 32-bit sum that starts from the bits of this float is itself a float, FLOAT_BASE plus the sum. One
 * multiply-add then converts and scales it. */
#define FLOAT_BASE 0x1.8p23f

/* The loops take types and tile sizes as arguments, and rely on inlining to make them constants. */
#if defined(SLM_PLAIN_LOOPS) /* the same results, compiled in a moment and run slowly */
#define INLINE static inline __attribute__((unused))
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef float vfloat __attribute__((vector_size(VEC_BYTES)));
typedef int32_t vint __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t vbits __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t vbytes __attribute__((vector_size(VEC_BYTES)));
typedef int32_t lane_ints __attribute__((vector_size(16)));

INLINE vfloat vec_splat(float value);
INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c); /* a * b + c */
/* The same result as vec_fma(a, b, sum), in the register that `sum` is in. */
INLINE vfloat vec_accumulate(vfloat sum, vfloat a, vfloat b);
INLINE vfloat vec_max(vfloat a, vfloat b);
INLINE vfloat vec_min(vfloat a, vfloat b);
INLINE float vec_sum(vfloat v);
INLINE float vec_largest(vfloat v);
INLINE vint vec_round(vfloat v);

/* VEC_FLOATS narrow values at any address. */
INLINE vfloat vec_load_halves(const void *at);
INLINE vfloat vec_load_bfloats(const void *at);
INLINE vint vec_load_int8(const void *at);
INLINE void vec_store_halves(void *at, vfloat v);
INLINE void vec_store_int8(void *at, vint v);
/* The F16 value in the low half of each word. */
INLINE vfloat vec_from_halves(vbits v);

/* Returns v, but makes the compiler keep it in a register and not load it again for each use. */
INLINE vbits vec_pin(vbits v);
/* Adds 16 to byte i of each word of v, which is below 16, if byte i of `bits` has bit i of that nibble. */
INLINE vbits vec_flag_bytes(vbits v, vbits bits, size_t nibble);
#ifdef BYTE_FIELDS
INLINE vbits vec_insert_bits(vbits v, vbits bits, uint32_t mask);
INLINE vfloat vec_from_top_bytes(vint v); /* v / 2^24 */
#endif
#ifdef ATTENDS_IN_PAIRS
/* Each word of n rows holds two 16-bit integers. Adds their products with those of `pair` to that word of
 * sums. */
INLINE void add_pair_products(vint *sums, const vbits *rows, size_t n, uint32_t pair);
INLINE vfloat vec_sqrt(vfloat v);
#endif

/* Sums of the products of each word's four weights with the four signed bytes of x[i], where x has whole
 * lanes and i is a constant. Weights are from 0 to 63, or if `wide`, any byte. Without DOT_WORDS, narrow
 * products are summed modulo 2^16, those of a word's first two bytes apart from those of the last two;
 * `start` then holds both starting values. Centred, a segment's sum is at most 16 * 16 * 127 = 32512. */
INLINE dot_sums dot_start(uint32_t start, bool wide);
INLINE void dot_add(dot_sums *sums, const vbits *weights, size_t n, const uint32_t *x, size_t i, bool wide);
#ifndef OWN_ROW
/* The same for four vectors, where each lane has 16 weights of one row, and x has their 16 values. */
INLINE void dot_add_lanes(dot_sums sums[4], const vbits weights[4], const uint32_t *x, bool wide);
/* Adds all of a lane of sums[i], which started from 0, to word i of that lane of `start`. */
INLINE dot_sums dot_merge(dot_sums start, const dot_sums sums[4], bool wide);
#endif
INLINE vint dot_finish(dot_sums sums, bool wide);
#if DOT_MULTIPLIES
/* Narrow sums, times the integer that is in both halves of each word. 2 * 32512 * 32768 fits. */
INLINE vint dot_finish_times(dot_sums sums, vbits multipliers);
#endif

/* Lane i comes from at + i * stride. */
INLINE vbits lanes_gather(const uint8_t *at, size_t stride);
/* Every lane comes from `at`. */
INLINE vbits lanes_repeat(const void *at);
/* Byte i of a lane becomes that lane's byte indexes[i], or zero for an index from 0x80. */
INLINE vbits lanes_shuffle(vbits v, vbits indexes);

INLINE vfloat vec_load(const void *at)
{
    vfloat v;
    memcpy(&v, at, sizeof v);
    return v;
}

INLINE void vec_store(void *at, vfloat v)
{
    memcpy(at, &v, sizeof v);
}

INLINE vfloat vec_to_float(vint v)
{
    return __builtin_convertvector(v, vfloat);
}

INLINE vfloat vec_select(vint mask, vfloat if_set, vfloat if_clear)
{
    return (vfloat)(((vint)if_set & mask) | ((vint)if_clear & ~mask));
}

/* 0, 1, 2, ... */
INLINE vint vec_indexes(void)
{
    static const int32_t indexes[16] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };
    return (vint)vec_load(indexes);
}

/* Each lane becomes those four of its own words in a (0 to 3) and in b (4 to 7). */
#define LANE_WORD(i, lane) ((i) / 4 * VEC_BYTES / 4 + (i) % 4 + 4 * (lane))
#define LANE_WORDS(lane, i, j, k, l)                                                                         \
    LANE_WORD(i, lane), LANE_WORD(j, lane), LANE_WORD(k, lane), LANE_WORD(l, lane)
#if defined(__clang__)
#define MIX(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define MIX(a, b, ...) __builtin_shuffle(a, b, (vbits){ __VA_ARGS__ })
#endif
#if VEC_BYTES == 16
#define LANES_MIX(a, b, ...) MIX(a, b, __VA_ARGS__)
#elif VEC_BYTES == 32
#define LANES_MIX(a, b, ...) MIX(a, b, LANE_WORDS(0, __VA_ARGS__), LANE_WORDS(1, __VA_ARGS__))
#else
#define LANES_MIX(a, b, ...)                                                                                 \
    MIX(a, b, LANE_WORDS(0, __VA_ARGS__), LANE_WORDS(1, __VA_ARGS__), LANE_WORDS(2, __VA_ARGS__),            \
        LANE_WORDS(3, __VA_ARGS__))
#endif

/* Transposes each lane's square of four words. */
INLINE void lanes_transpose(vbits v[4])
{
    vbits a = LANES_MIX(v[0], v[1], 0, 4, 1, 5), b = LANES_MIX(v[0], v[1], 2, 6, 3, 7);
    vbits c = LANES_MIX(v[2], v[3], 0, 4, 1, 5), d = LANES_MIX(v[2], v[3], 2, 6, 3, 7);
    v[0] = LANES_MIX(a, c, 0, 1, 4, 5);
    v[1] = LANES_MIX(a, c, 2, 3, 6, 7);
    v[2] = LANES_MIX(b, d, 0, 1, 4, 5);
    v[3] = LANES_MIX(b, d, 2, 3, 6, 7);
}

INLINE vbits add_words(vbits a, vbits b, bool by_halves)
{
    typedef uint16_t vshorts __attribute__((vector_size(VEC_BYTES)));
    return by_halves ? (vbits)((vshorts)a + (vshorts)b) : a + b;
}

/* Adds the words of a lane of v[i] to word i of that lane of `start`. */
INLINE vbits lanes_merge(vbits start, const vbits v[4], bool by_halves)
{
    vbits a = add_words(LANES_MIX(v[0], v[1], 0, 4, 1, 5), LANES_MIX(v[0], v[1], 2, 6, 3, 7), by_halves);
    vbits b = add_words(LANES_MIX(v[2], v[3], 0, 4, 1, 5), LANES_MIX(v[2], v[3], 2, 6, 3, 7), by_halves);
    return add_words(add_words(start, LANES_MIX(a, b, 0, 1, 4, 5), by_halves), LANES_MIX(a, b, 2, 3, 6, 7),
                     by_halves);
}

INLINE lane_ints lanes_sum(vint v)
{
    union {
        vint whole;
        lane_ints lanes[VEC_BYTES / 16];
    } parts = { v };
    UNROLL
    for (size_t i = 1; i < COUNT_OF(parts.lanes); i++)
        parts.lanes[0] += parts.lanes[i];
    return parts.lanes[0];
}

/* Up to a vector of values of a float type; the rest are zero. */
INLINE vfloat vec_load_some(enum quant_type type, const void *at, size_t n)
{
    vbytes padded = { 0 };
    if (n < VEC_FLOATS)
        at = memcpy(&padded, at, n * (type == QUANT_F32 ? 4 : 2));
    if (type == QUANT_F32)
        return vec_load(at);
    return type == QUANT_F16 ? vec_load_halves(at) : vec_load_bfloats(at);
}

INLINE void vec_store_some(float *at, vfloat v, size_t n)
{
    if (n >= VEC_FLOATS) {
        vec_store(at, v);
    } else {
        vfloat copy = v;
        memcpy(at, &copy, n * sizeof *at);
    }
}

/* Prefetching never faults, so the address may lie past the end of the data. The empty assembly is a side
 * effect: gcc deletes the calls to a function that only prefetches. */
#define PREFETCH(...)                                                                                        \
    __builtin_prefetch(__VA_ARGS__);                                                                         \
    __asm__ volatile("")

INLINE void prefetch_near(const void *at, size_t ahead_bytes)
{
    PREFETCH((const char *)at + ahead_bytes, 0, 3);
}

INLINE void prefetch_to_write(const void *at)
{
    PREFETCH(at, 1, 3);
}

INLINE void prefetch_far(const void *at, size_t ahead_bytes)
{
    PREFETCH((const char *)at + ahead_bytes, 0, 2);
}

#endif
