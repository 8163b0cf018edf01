/* The tile of loops/panels.h with sdot, or with smmla if DOT_MATRICES. The results are those of segment_add,
 * bit for bit.
 *
 * Arm's cores have only one or two vector units, which also copy registers and broadcast words, and they
 * convert integers slowly. So the codes are centred in the slab, every sum starts from FLOAT_BASE, and the
 * first value of each register is loaded whole. Little cores run in order, so weights are loaded ahead. */
#ifndef SLM_KERNELS_ARM_TILE_H
#define SLM_KERNELS_ARM_TILE_H

#include "kernels/arm/ordered.h"

/* smmla takes eight columns of two rows, so a pair of words becomes rows 0 and 1, and then rows 2 and 3. No
 * scale has so many bits that its product with FLOAT_BASE is rounded. */
INLINE void arrange_piece(struct piece *piece, struct block_format format, vbits *minus_base)
{
    UNROLL
    for (size_t i = 0; i < 4; i += 2) {
        vbits first = (vbits)((vbytes)piece->codes[i] - (uint8_t)format.zero);
        vbits second = (vbits)((vbytes)piece->codes[i + 1] - (uint8_t)format.zero);
        piece->codes[i] = DOT_MATRICES ? LANES_MIX(first, second, 0, 4, 1, 5) : first;
        piece->codes[i + 1] = DOT_MATRICES ? LANES_MIX(first, second, 2, 6, 3, 7) : second;
    }
    if (format.has_halves || piece->half == 1)
        *minus_base = (vbits)(piece->scale * -FLOAT_BASE);
}

/* smmla takes tokens in pairs. This turns their values into the first eight columns of both and the last
 * eight, and their sums, for two rows of both each, back into one for each token. */
INLINE void swap_halves(vbits by_token[TILE_TOKENS], size_t n_tokens)
{
    UNROLL
    for (size_t t = 0; DOT_MATRICES && t < n_tokens; t += 2) {
        vbits first = by_token[t], second = by_token[t + 1];
        by_token[t] = LANES_MIX(first, second, 0, 1, 4, 5);
        by_token[t + 1] = LANES_MIX(first, second, 2, 3, 6, 7);
    }
}

/* `values` has four words of each token, and `weights` is of line i among those four. */
INLINE void add_weights(vbits sums[TILE_TOKENS], vbits weights, const vbits values[TILE_TOKENS], size_t i,
                        size_t n_tokens)
{
    UNROLL
    for (size_t t = 0; t < n_tokens; t++) {
#if DOT_MATRICES
        if (t % 2 == i % 2)
            sums[t] = UPDATED(sums[t], "smmla %0.4s, %1.16b, %2.16b", values[t / 2 * 2 + i / 2], weights);
#else
        /* gcc copies no register with this mixture of the two forms, and several with either alone. */
        sums[t] = i == 3 ? vec_pin((vbits)dot_word((dot_sums)sums[t], weights, values[t], i))
                         : UPDATED_BY_WORD(sums[t], "sdot %0.4s, %1.16b, %2.4b", weights, values[t], i);
#endif
    }
}

INLINE void sum_segment(vbits sums[TILE_VECTORS][TILE_TOKENS], const struct line *lines, size_t n_lines,
                        const struct input_chunk *x, size_t first_word, size_t n_tokens)
{
    static const vfloat base = { FLOAT_BASE, FLOAT_BASE, FLOAT_BASE, FLOAT_BASE };
    size_t n_sums = DOT_MATRICES ? round_up(n_tokens, 2) : n_tokens;
    const vbits *next = lines->v;
    vbits values[TILE_TOKENS], weights = load_here(next++), ahead = load_here(next++);
    UNROLL
    for (size_t i = 0; i < TILE_VECTORS * n_sums; i++)
        sums[i / n_sums][i % n_sums] = load_here(hide_address(&base));
    UNROLL
    for (size_t i = 0; i < n_lines; i++) {
        if (i % 4 == 0) {
            UNROLL
            for (size_t t = 0; t < n_sums; t++)
                values[t] = load_here(&x[min_size(t, n_tokens - 1)].words[first_word + i]);
            swap_halves(values, n_sums);
        }
        UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            add_weights(sums[v], weights, values, i % 4, n_sums);
            weights = ahead;
            if (i * TILE_VECTORS + v + 2 < n_lines * TILE_VECTORS)
                ahead = load_here(next++);
        }
    }
}

/* The sums of n_lines of floats, each times the next float of each token. */
INLINE void sum_lines(vfloat sums[TILE_TOKENS][TILE_VECTORS], const struct line *lines, size_t n_lines,
                      const float *x, size_t stride, size_t n_tokens)
{
    FOR_TILE (t, v)
        sums[t][v] = (vfloat)load_word_here(zero_word());
    UNROLL
    for (size_t i = 0; i < n_lines; i++) {
        vbits weights[TILE_VECTORS], factors[TILE_TOKENS];
        UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++)
            weights[v] = load_here(&lines[i].v[v]);
        UNROLL
        for (size_t t = 0; t < n_tokens; t++)
            factors[t] = load_word_here(&x[t * stride / sizeof *x + i]);
        FOR_TILE (t, v)
            sums[t][v] = add_times_word(sums[t][v], weights[v], factors[t], 0);
    }
}

/* totals[v] += (minus_bases[v] + sums[v] * scales[v]) * x_scale. As assembly, since the compiler would copy
 * most of what it has just loaded. */
INLINE void add_scaled(vfloat totals[3], const vbits sums[3], const vbits scales[3],
                       const struct line *minus_bases, const float *x_scale)
{
    _Static_assert(TILE_VECTORS == 3, "as many as are written out");
    vfloat total0 = totals[0], total1 = totals[1], total2 = totals[2], a, b, c, x;
    __asm__ volatile("ldr %q[a], [%[bases]]\n"
                     "ldr %q[b], [%[bases], 16]\n"
                     "ldr %q[c], [%[bases], 32]\n"
                     "fmla %[a].4s, %[sum0].4s, %[scale0].4s\n"
                     "fmla %[b].4s, %[sum1].4s, %[scale1].4s\n"
                     "ldr %s[x], %[x_scale]\n"
                     "fmla %[c].4s, %[sum2].4s, %[scale2].4s\n"
                     "fmla %0.4s, %[a].4s, %[x].s[0]\n"
                     "fmla %1.4s, %[b].4s, %[x].s[0]\n"
                     "fmla %2.4s, %[c].4s, %[x].s[0]"
                     : "+w"(total0), "+w"(total1),
                       "+w"(total2), [a] "=&w"(a), [b] "=&w"(b), [c] "=&w"(c), [x] "=&w"(x)
                     : [sum0] "w"(sums[0]), [sum1] "w"(sums[1]), [sum2] "w"(sums[2]), [scale0] "w"(scales[0]),
                       [scale1] "w"(scales[1]), [scale2] "w"(scales[2]), [bases] "r"(minus_bases),
                       "m"(*minus_bases), [x_scale] "m"(*x_scale));
    totals[0] = total0;
    totals[1] = total1;
    totals[2] = total2;
}

INLINE void add_segment(vfloat *totals, struct block_format format, const struct strip *strip, size_t index,
                        const struct input_chunk *x, size_t n_tokens)
{
    size_t n_words = GROUP / 4 / group_segments(format);
    vbits sums[TILE_VECTORS][TILE_TOKENS], scales[TILE_VECTORS];
    sum_segment(sums, &strip->words[index * n_words], n_words, x, index * n_words, n_tokens);
    UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        scales[v] = load_here(&strip->scales[index].v[v]);
        swap_halves(sums[v], n_tokens);
    }
    UNROLL
    for (size_t t = 0; t < n_tokens; t++)
        add_scaled(&totals[t * TILE_VECTORS], (vbits[]){ sums[0][t], sums[1][t], sums[2][t] }, scales,
                   &strip->minus_bases[index], &x[t].scales[index / group_segments(format)]);
}

#endif
