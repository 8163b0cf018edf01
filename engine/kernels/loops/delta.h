/* One token of the gated delta rule, on a tile of a head's state. */
#ifndef SLM_KERNELS_LOOPS_DELTA_H
#define SLM_KERNELS_LOOPS_DELTA_H

#include "kernels/loops/vector.h"

#define DELTA_VECTORS (DELTA_TILE / VEC_FLOATS)

/* Both products are taken from the old state, which gives the first loop enough independent sums. */
static void delta_step(float *state, size_t size, const struct delta_token *token, float *values)
{
    const float *q = token->q, *k = token->k;
    vfloat by_key[DELTA_VECTORS] = { 0 }, by_query[DELTA_VECTORS] = { 0 }, change[DELTA_VECTORS];
    for (size_t i = 0; i < size; i++) {
        UNROLL
        for (size_t j = 0; j < DELTA_VECTORS; j++) {
            vfloat old = (vfloat)vec_pin((vbits)vec_load(state + i * DELTA_TILE + j * VEC_FLOATS));
            by_key[j] = vec_fma(old, vec_splat(k[i]), by_key[j]);
            by_query[j] = vec_fma(old, vec_splat(q[i]), by_query[j]);
        }
    }
    vfloat decay = vec_splat(token->decay);
    UNROLL
    for (size_t j = 0; j < DELTA_VECTORS; j++) {
        float *at = values + j * VEC_FLOATS;
        change[j] = (vec_load(at) - decay * by_key[j]) * token->beta;
        vec_store(at, vec_fma(change[j], vec_splat(token->overlap), decay * by_query[j]));
    }
    for (size_t i = 0; i < size; i++) {
        vfloat key = vec_splat(k[i]);
        UNROLL
        for (size_t j = 0; j < DELTA_VECTORS; j++) {
            float *at = state + i * DELTA_TILE + j * VEC_FLOATS;
            vec_store(at, vec_fma(key, change[j], decay * vec_load(at)));
        }
    }
}

#endif
