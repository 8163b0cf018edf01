/* Tiles of wide codes for a processor with a single integer multiplier. Winograd's inner product,
 *
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1,
 *
 * halves the multiplications, since its last two terms are worked out once for a row and once for a token.
 * The integers are exactly those of the usual tiles. */
#ifndef SLM_KERNELS_LOOPS_WINOGRAD_H
#define SLM_KERNELS_LOOPS_WINOGRAD_H

#include "kernels/loops/slab.h"

#ifdef PREFERS_WINOGRAD

#define WINOGRAD_MIN_TOKENS 12 /* fewer do not repay the splitting */
#define GROUP_WORDS (GROUP / 4)
#define WIDE_FORMAT BLOCK_FORMAT(.block_groups = 1, .is_wide = true)

/* Codes and activations are split into their even and odd bytes, as 16-bit integers. */
struct split_strip {
    struct split_line {
        struct line even, odd;
    } words[STRIP_WORDS];
    struct line starts[CHUNK_GROUPS];
};

struct split_chunk {
    uint32_t even[STRIP_WORDS], odd[STRIP_WORDS], starts[CHUNK_GROUPS];
};

struct split_panel {
    struct panel panel;
    struct split_strip slab[PANEL_STRIPS];
    struct split_chunk tokens[TILE_TOKENS];
};
_Static_assert(sizeof(struct split_panel) <= MATMUL_PANEL_BYTES, "callers provide no more");

INLINE vint multiply_halves(vbits a, vbits b)
{
    return dot_finish_times((dot_sums)a, b);
}

/* Returns the products of each word's neighbouring bytes. */
INLINE vint split_bytes(void *even, void *odd, vbits bytes)
{
    typedef int16_t vsigned __attribute__((vector_size(VEC_BYTES)));
    vbits low = (vbits)((vsigned)(bytes << 8) >> 8), high = (vbits)((vsigned)bytes >> 8);
    vec_store(even, (vfloat)low);
    vec_store(odd, (vfloat)high);
    return multiply_halves(low, high);
}

static void split_weights(struct split_strip *split, const struct strip *strip, size_t n_groups)
{
    for (size_t g = 0; g < n_groups; g++) {
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            vint start = { 0 };
            UNROLL
            for (size_t i = g * GROUP_WORDS; i < (g + 1) * GROUP_WORDS; i++)
                start -=
                    split_bytes(&split->words[i].even.v[v], &split->words[i].odd.v[v], strip->words[i].v[v]);
            split->starts[g].v[v] = (vbits)start;
        }
    }
}

static void split_token(struct split_chunk *split, const struct input_chunk *x, size_t n_groups)
{
    _Static_assert(VEC_BYTES == GROUP, "a vector holds a group");
    for (size_t g = 0, i = 0; g < n_groups; g++, i += GROUP_WORDS) {
        lane_ints sums =
            lanes_sum(split_bytes(&split->even[i], &split->odd[i], (vbits)vec_load(&x->words[i])));
        split->starts[g] = (uint32_t) - (sums[0] + sums[2] + (sums[1] + sums[3]));
    }
}

INLINE void add_split_word(vbits sums[TILE_VECTORS], const struct split_line *w, uint32_t x_even,
                           uint32_t x_odd)
{
    /* Hidden from the compiler, which has no registers to keep the weights in for the next token. */
    __asm__ volatile("" : "+r"(w));
    vbits even = (vbits){ 0 } + x_even, odd = (vbits){ 0 } + x_odd;
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++)
        sums[v] = vec_pin(sums[v] + (vbits)multiply_halves(add_words(w->even.v[v], odd, true),
                                                           add_words(w->odd.v[v], even, true)));
}

static void add_split_group(struct split_panel *split, size_t strip, size_t token,
                            const struct input_chunk *x, size_t g)
{
    const size_t n_tokens = TILE_TOKENS;
    const struct split_strip *weights = &split->slab[strip];
    vbits sums[TILE_TOKENS][TILE_VECTORS];
    FOR_TILE (t, v)
        sums[t][v] = weights->starts[g].v[v] + split->tokens[t].starts[g];
    UNROLL
    for (size_t i = 0; i < GROUP_WORDS; i++) {
        size_t word = g * GROUP_WORDS + i;
        UNROLL
        for (size_t t = 0; t < n_tokens; t++)
            add_split_word(sums[t], &weights->words[word], split->tokens[t].even[word],
                           split->tokens[t].odd[word]);
    }
    FOR_TILE (t, v) {
        vfloat *total = &split->panel.totals[token + t][strip][v];
        *total = segment_add(*total, WIDE_FORMAT, &x[t], g, (dot_sums)sums[t][v],
                             (vfloat)split->panel.slab[strip].scales[g].v[v]);
    }
}

/* Runs the whole tiles over the slab in the job's scratch, and returns how many tokens they cover. */
static size_t add_winograd_tiles(const struct matmul_job *job, size_t n_strips, size_t col, size_t n_groups,
                                 struct lookahead *next)
{
    struct split_panel *split = job->scratch;
    for (size_t strip = 0; strip < n_strips; strip++)
        split_weights(&split->slab[strip], &split->panel.slab[strip], n_groups);
    size_t token = 0;
    for (; token + TILE_TOKENS <= job->n_tokens; token += TILE_TOKENS) {
        const struct input_chunk *x = job_chunks(job, col) + token;
        for (size_t t = 0; t < TILE_TOKENS; t++)
            split_token(&split->tokens[t], &x[t], n_groups);
        for (size_t strip = 0; strip < n_strips; strip++) {
            look_ahead(next);
            for (size_t g = 0; g < n_groups; g++) {
                prefetch_tokens(WIDE_FORMAT, x, strip * n_groups + g);
                add_split_group(split, strip, token, x, g);
            }
        }
    }
    return token;
}

#endif
#endif
