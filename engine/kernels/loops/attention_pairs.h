/* A prompt's attention in 16-bit integers, of which one instruction multiplies twice as many as of floats.
 * Each query, key and value has its own scale, as have a query's weights in a tile, so none depends on
 * another. They are about as exact as the cache's F16.
 *
 * Of every RUN rows or factors, word i holds the pair i and i + VEC_FLOATS. */
#ifndef SLM_KERNELS_LOOPS_ATTENTION_PAIRS_H
#define SLM_KERNELS_LOOPS_ATTENTION_PAIRS_H

#include "kernels/loops/attention_tile.h"

#ifdef ATTENDS_IN_PAIRS

#define RUN (2 * VEC_FLOATS)
#define PAIR_VECTORS STRIP_VECTORS(TILE_QUERIES)
#define PAIR_WIDTH (PAIR_VECTORS * VEC_FLOATS)
#define MAX_PAIRED_SIZE (2 * TILE_POSITIONS) /* so that queries lie as far apart as weights do */
/* No sum overflows, since it is at most the product of two lengths: of a query and a key, or of the weights
 * and a column of values. */
#define ROUNDED_LENGTH 32700.0f
#define LARGEST_VALUE 5700.0f
#define TINY 1e-30f /* in place of zero, as a divisor */
_Static_assert(TILE_POSITIONS <= 128, "ROUNDED_LENGTH * LARGEST_VALUE * sqrt(TILE_POSITIONS) is below 2^31");

struct pair_tile {
    struct attention_tile tile; /* its `converted` and `scores` are rounded in place */
    vfloat key_scales[PAIR_VECTORS];
    float value_scales[TILE_POSITIONS], value_factors[TILE_POSITIONS]; /* from and to the integers */
    float query_scales[ATTEND_MAX_QUERIES], weight_scales[ATTEND_MAX_QUERIES];
    uint32_t queries[ATTEND_MAX_QUERIES][MAX_PAIRED_SIZE / 2];
};
_Static_assert(sizeof(struct pair_tile) <= MATMUL_PANEL_BYTES, "callers provide no more");

INLINE vfloat round_pairs(vfloat first, vfloat first_factor, vfloat second, vfloat second_factor)
{
    vfloat base = vec_splat(FLOAT_BASE);
    return (vfloat)(((vbits)vec_fma(first, first_factor, base) & 0xffff) |
                    (vbits)vec_fma(second, second_factor, base) << 16);
}

/* Returns the scale. `pairs` may be x. */
INLINE float round_factors(uint32_t *pairs, const float *x, size_t n)
{
    vfloat squares[2] = { vec_splat(TINY) };
    for (size_t i = 0; i < n; i += RUN) {
        vfloat first = vec_load(x + i), second = vec_load(x + i + VEC_FLOATS);
        squares[0] = vec_fma(first, first, squares[0]);
        squares[1] = vec_fma(second, second, squares[1]);
    }
    float scale = vec_sqrt(vec_splat(vec_sum(squares[0] + squares[1])))[0] * (1 / ROUNDED_LENGTH);
    vfloat factor = vec_splat(1 / scale);
    for (size_t i = 0; i < n; i += RUN)
        vec_store(pairs + i / 2, round_pairs(vec_load(x + i), factor, vec_load(x + i + VEC_FLOATS), factor));
    return scale;
}

/* False if the job is left to the floats. */
static bool round_queries(struct attention_tile *tile)
{
    struct pair_tile *pairs = (struct pair_tile *)tile;
    const struct attend_job *job = tile->job;
    size_t size = job->head_size;
    if (!job->is_prompt || size % PAIR_WIDTH || size > MAX_PAIRED_SIZE)
        return false;
    for (size_t q = 0; q < job->n_queries; q++)
        pairs->query_scales[q] = round_factors(pairs->queries[q], job->queries[q].q, size);
    return true;
}

/* The pairs take the first half of the rows. */
INLINE void round_strip(struct pair_tile *pairs, enum kv_block block, struct cache_strip strip)
{
    vfloat(*rows)[PAIR_VECTORS] = pairs->tile.converted;
    size_t begin = strip.row_begin % TILE_POSITIONS, end = begin + strip.row_end - strip.row_begin;
    convert_to_floats(&pairs->tile, block, strip);
    for (size_t v = 0; v < PAIR_VECTORS; v++) {
        vfloat squares[4] = { vec_splat(TINY) }, factor = { 0 };
        if (block == KV_KEYS) {
            for (size_t i = begin; i < end; i += 4) {
                UNROLL
                for (size_t j = 0; j < 4; j++)
                    squares[j] = vec_fma(rows[i + j][v], rows[i + j][v], squares[j]);
            }
            pairs->key_scales[v] =
                vec_sqrt(squares[0] + squares[1] + (squares[2] + squares[3])) * (1 / ROUNDED_LENGTH);
            factor = 1 / pairs->key_scales[v];
        }
        for (size_t run = begin; run < end; run += RUN) {
            UNROLL
            for (size_t i = 0; i < VEC_FLOATS; i++) {
                const float *factors = &pairs->value_factors[run + i];
                rows[run / 2 + i][v] =
                    round_pairs(rows[run + i][v], block == KV_KEYS ? factor : vec_splat(factors[0]),
                                rows[run + i + VEC_FLOATS][v],
                                block == KV_KEYS ? factor : vec_splat(factors[VEC_FLOATS]));
            }
        }
    }
}

/* Whole runs, which lie in the tile's pages. What they hold beyond the tile may be anything. */
static struct cache_strip value_strip(const struct attention_tile *tile, size_t column)
{
    return (struct cache_strip){ column, tile->begin / RUN * RUN, round_up(tile->end, RUN) };
}

static void scale_values(struct pair_tile *pairs)
{
    struct attention_tile *tile = &pairs->tile;
    size_t begin = tile->begin % TILE_POSITIONS, end = begin + tile->end - tile->begin;
    vfloat largest[TILE_POSITIONS];
    for (size_t column = 0; column < tile->job->head_size; column += PAIR_WIDTH) {
        convert_to_floats(tile, KV_VALUES, value_strip(tile, column));
        for (size_t i = begin; i < end; i++) {
            vfloat so_far = column ? largest[i] : vec_splat(1e-10f);
            UNROLL
            for (size_t v = 0; v < PAIR_VECTORS; v++)
                so_far = vec_max(so_far, (vfloat)((vbits)tile->converted[i][v] & 0x7fffffff));
            largest[i] = so_far;
        }
    }
    for (size_t i = 0; i < TILE_POSITIONS; i++) {
        bool is_in_tile = i >= begin && i < end;
        pairs->value_scales[i] = is_in_tile ? vec_largest(largest[i]) : 0;
        pairs->value_factors[i] = is_in_tile ? LARGEST_VALUE / pairs->value_scales[i] : 0;
    }
}

/* The weights take over the values' scales. */
static void round_weights(struct pair_tile *pairs, size_t q)
{
    float *weights = pairs->tile.scores[q];
    size_t n = round_up((pairs->tile.end - 1) % TILE_POSITIONS + 1, RUN);
    for (size_t i = 0; i < n; i += VEC_FLOATS)
        vec_store(weights + i, vec_load(weights + i) * vec_load(pairs->value_scales + i));
    pairs->weight_scales[q] = round_factors((uint32_t *)weights, weights, n) * (1 / LARGEST_VALUE);
}

/* Adds a strip to the scores or the outputs of the queries from `first`. If the job has too few, the sums of
 * the others are of whatever the scratch holds. */
INLINE void add_pairs(struct pair_tile *pairs, enum kv_block block, struct cache_strip strip, size_t first)
{
    const struct strip_shape shape = { block, QUANT_F32, TILE_QUERIES, PAIR_VECTORS };
    struct attention_tile *tile = &pairs->tile;
    const struct attend_query *queries = tile->job->queries + first;
    size_t n_queries = min_size(TILE_QUERIES, tile->job->n_queries - first), end = queries[n_queries - 1].end;
    bool is_keys = block == KV_KEYS;
    if (!is_keys)
        strip.row_end = min_size(strip.row_end, round_up(end, RUN));
    if (strip.row_begin >= strip.row_end || (is_keys && strip.column >= end))
        return;
    size_t n_rows = strip.row_end - strip.row_begin, line = strip.row_begin % TILE_POSITIONS / 2;
    const uint32_t *factors =
        is_keys ? &pairs->queries[first][strip.row_begin / 2] : (const uint32_t *)tile->scores[first] + line;
    fetch_for_rows(tile, n_rows);
    vint sums[TILE_QUERIES][PAIR_VECTORS] = { 0 };
    size_t k = 0;
    do {
        vbits row[PAIR_VECTORS];
        FOR_VECTORS (v)
            row[v] = vec_pin((vbits)tile->converted[line + k][v]);
        FOR_QUERIES (q)
            add_pair_products(sums[q], row, PAIR_VECTORS, factors[q * TILE_POSITIONS + k]);
    } while (++k < n_rows / 2);
    FOR_QUERIES (q) {
        if (q == n_queries)
            break;
        float *results =
            is_keys ? &tile->scores[first + q][strip.column % TILE_POSITIONS] : queries[q].out + strip.column;
        FOR_VECTORS (v) {
            vfloat scale = is_keys ? pairs->key_scales[v] * pairs->query_scales[first + q]
                                   : vec_splat(pairs->weight_scales[first + q]);
            vfloat so_far =
                is_keys && strip.row_begin == 0 ? (vfloat){ 0 } : vec_load(results + v * VEC_FLOATS);
            vec_store(results + v * VEC_FLOATS, vec_fma(vec_to_float(sums[q][v]), scale, so_far));
        }
    }
}

/* Not inlined: in a larger function the compiler spills. */
#define DEFINE_PAIRS(name, block)                                                                            \
    static __attribute__((noinline)) void name(struct pair_tile *pairs, struct cache_strip strip)            \
    {                                                                                                        \
        round_strip(pairs, block, strip);                                                                    \
        for (size_t q = 0; q < pairs->tile.job->n_queries; q += TILE_QUERIES)                                \
            add_pairs(pairs, block, strip, q);                                                               \
    }
DEFINE_PAIRS(add_keys, KV_KEYS)
DEFINE_PAIRS(add_values, KV_VALUES)

static void run_tile_in_pairs(struct attention_tile *tile)
{
    struct pair_tile *pairs = (struct pair_tile *)tile;
    size_t size = tile->job->head_size;
    pace_ahead(tile, TILE_QUERIES, PAIR_WIDTH);
    aim_ahead(tile, KV_VALUES, tile->begin);
    for (size_t p = tile->begin / PAIR_WIDTH * PAIR_WIDTH; p < tile->end; p += PAIR_WIDTH)
        for (size_t i = 0; i < size; i += TILE_POSITIONS)
            add_keys(pairs, (struct cache_strip){ p, i, min_size(i + TILE_POSITIONS, size) });
    scale_values(pairs);
    for (size_t q = 0; q < tile->job->n_queries; q++)
        weigh_scores(tile, q);
    for (size_t q = 0; q < tile->job->n_queries; q++)
        round_weights(pairs, q);
    aim_ahead(tile, KV_KEYS, tile->end);
    for (size_t i = 0; i < size; i += PAIR_WIDTH)
        add_values(pairs, value_strip(tile, i));
}

#endif
#endif
