/* The vector types of the shared loops, and the primitives that a CPU level supplies to them.
 *
 * A level defines VEC_BYTES and the tile sizes, includes this file, defines the primitives, and includes
 * loops/table.h. Everything else is written with the compiler's vector operators. A vector is thought of as
 * VEC_LANES lanes of 16 bytes, and a lane works on one group of 32 weights. */
#ifndef SLM_KERNELS_LOOPS_VECTOR_H
#define SLM_KERNELS_LOOPS_VECTOR_H

#include <string.h>

#include "base/half.h"
#include "kernels/levels.h"

#define VEC_FLOATS ((size_t)VEC_BYTES / 4)
#define VEC_LANES ((size_t)VEC_BYTES / 16)

/* The loops take types and tile sizes as arguments, and rely on inlining to make them constants. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float vfloat __attribute__((vector_size(VEC_BYTES)));
typedef int32_t vint __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t vbits __attribute__((vector_size(VEC_BYTES)));
typedef int16_t vshort __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t vbytes __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t lane_bits __attribute__((vector_size(16)));

INLINE vfloat vec_splat(float value);
INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c); /* a * b + c */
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
INLINE vfloat vec_splat_half(const void *at);

/* Returns v, but makes the compiler keep it in a register and not load it again for each use. */
INLINE vbits vec_pin(vbits v);
/* Transposes a square of 32-bit words. */
INLINE void vec_transpose(vbits v[VEC_FLOATS]);
/* Sets the bits of `flag` in each byte of v where `bits` has the one bit of that byte of `mask`. */
INLINE vbits vec_flag_bytes(vbits v, vbits bits, vbits mask, uint8_t flag);

/* Products of unsigned and signed bytes, summed in fours. With DOT_WORDS, vec_dot adds them to 32-bit sums.
 * Without, it adds them in pairs to 16-bit sums, which wrap, and a pair itself must fit 16 bits.
 * vec_dot_widen gives the 32-bit sums in both cases. */
INLINE vint vec_dot(vint sums, vbits unsigned_bytes, vbits signed_bytes);
INLINE vint vec_dot_widen(vint sums);

/* The same 16 bytes in every lane. */
INLINE vbits lanes_repeat(const void *at);
/* Lane i comes from at + i * stride; lanes from n_lanes on repeat an earlier one. */
INLINE vbits lanes_gather(const uint8_t *at, size_t stride, size_t n_lanes);
/* Lane i is the 16-byte piece number pieces[first + i] of the 64 bytes at `at`. Indexes are constants. */
INLINE vbits lanes_pick(const uint8_t *at, const int pieces[4], size_t first);
/* Lane i is filled with values[first + i * stride], out of 16 values. Indexes are constants. */
INLINE vfloat lanes_spread(const vfloat *values, size_t first, size_t stride);
/* Each lane is filled with the F16 value in its first two bytes. */
INLINE vfloat lanes_first_half(vbits v);
/* Byte i of a lane becomes that lane's byte indexes[i]. */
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

/* Prefetching never faults, so the address may lie past the end of the data. */
INLINE void prefetch_near(const void *at, size_t ahead_bytes)
{
    __builtin_prefetch((const char *)at + ahead_bytes, 0, 3);
}

INLINE void prefetch_far(const void *at, size_t ahead_bytes)
{
    __builtin_prefetch((const char *)at + ahead_bytes, 0, 2);
}

#endif
