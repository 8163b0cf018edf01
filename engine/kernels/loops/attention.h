/* Attention in tiles of positions with a running softmax. Tiles start at absolute positions, each sum is
 * taken in the order of its terms, and a position that a query does not see adds exactly zero to it. So a
 * query's result does not depend on the others.
 *
 * Both halves are the same product: each query has a factor for each row of a strip of the cache, and adds
 * the rows up. A strip is a few vectors wide. Few queries read it in place, and for more it is first
 * converted to floats. */
#ifndef SLM_KERNELS_LOOPS_ATTENTION_H
#define SLM_KERNELS_LOOPS_ATTENTION_H

#include <float.h>

#include "kernels/loops/attention_pairs.h"

/* With 16-byte vectors, converting halves takes as long as multiplying them by several queries. */
#define MAX_QUERIES_IN_PLACE (VEC_BYTES == 16 ? 4 : 24)

#ifdef OWN_STRIP
#include OWN_STRIP
#endif

/* Adds n_rows rows, each times the next factor of every query. */
INLINE void add_rows(struct attention_tile *tile, vfloat sums[][MAX_VECTORS], struct strip_shape shape,
                     struct row_run run, size_t n_rows, const float *const *factors, size_t first_factor)
{
    bool in_place = shape.type != QUANT_F32;
    size_t i = 0, n_fetched = tile->n_fetched, step = tile->fetch_step;
    if (in_place)
        tile->n_fetched += n_rows * step;
    else
        fetch_for_rows(tile, n_rows);
#ifdef OWN_STRIP
    for (; !in_place && i + 4 <= n_rows; i += 4)
        add_four_rows(sums, shape, &run, factors, first_factor + i);
    if (i == n_rows)
        return;
#endif
    do {
        if (in_place)
            fetch_ahead(tile, n_fetched + i * step);
        vfloat row[MAX_VECTORS];
        FOR_VECTORS (v)
            row[v] = run_vector(run, shape, v);
        next_row(&run, shape);
        FOR_QUERIES (q)
            FOR_VECTORS (v)
                sums[q][v] = vec_accumulate(sums[q][v], vec_splat(factors[q][first_factor + i]), row[v]);
    } while (++i < n_rows);
}

/* Adds a strip to the scores or the outputs of the queries from `first`. If the job has too few, its last one
 * is computed again. */
INLINE void add_strip(struct attention_tile *tile, struct strip_shape shape, struct cache_strip strip,
                      size_t first)
{
    const struct attend_query *queries = tile->job->queries;
    size_t last = min_size(first + shape.n_queries, tile->job->n_queries) - 1;
    bool is_keys = shape.block == KV_KEYS;
    if (!is_keys) {
        strip.row_begin = max_size(strip.row_begin, queries[first].begin);
        strip.row_end = min_size(strip.row_end, queries[last].end);
    }
    if (strip.row_begin >= strip.row_end || (is_keys && strip.column >= queries[last].end))
        return;
    vfloat sums[TILE_QUERIES][MAX_VECTORS];
    const float *factors[TILE_QUERIES];
    float *results[TILE_QUERIES];
    FOR_QUERIES (q) {
        size_t i = min_size(first + q, last);
        factors[q] = is_keys ? queries[i].q : tile->scores[i];
        results[q] =
            is_keys ? &tile->scores[i][strip.column % TILE_POSITIONS] : queries[i].out + strip.column;
        FOR_VECTORS (v)
            sums[q][v] =
                is_keys && strip.row_begin == 0 ? (vfloat){ 0 } : vec_load(results[q] + v * VEC_FLOATS);
    }
    size_t row = strip.row_begin;
    do {
        size_t n = shape.type == QUANT_F32 ? strip.row_end - row : run_rows(strip, row);
        add_rows(tile, sums, shape, run_at(tile, shape, row, strip.column), n, factors,
                 is_keys ? row : row % TILE_POSITIONS);
        row += n;
    } while (shape.type != QUANT_F32 && row < strip.row_end);
    FOR_QUERIES (q)
        FOR_VECTORS (v)
            vec_store(results[q] + v * VEC_FLOATS, sums[q][v]);
}

/* Not inlined: in a larger function the compiler spills. */
static __attribute__((noinline)) void add_converted(struct attention_tile *tile, enum kv_block block,
                                                    struct cache_strip strip, size_t first)
{
    struct strip_shape shape = { block, QUANT_F32, TILE_QUERIES, STRIP_VECTORS(TILE_QUERIES) };
    add_strip(tile, shape, strip, first);
}

/* For all of the job's queries. */
INLINE void multiply_strip(struct attention_tile *tile, struct strip_shape shape, struct cache_strip strip)
{
    if (shape.type == QUANT_F32)
        convert_to_floats(tile, shape.block, strip);
    for (size_t q = 0; q < tile->job->n_queries; q += shape.n_queries) {
        if (shape.type == QUANT_F32)
            add_converted(tile, shape.block, strip, q);
        else
            add_strip(tile, shape, strip, q);
    }
}

/* For what is left of a head that is no multiple of a strip's width. */
static void add_narrow_values(struct attention_tile *tile, struct cache_strip strip)
{
    for (size_t q = 0; q < tile->job->n_queries; q += TILE_QUERIES)
        add_strip(tile, (struct strip_shape){ KV_VALUES, tile->job->type, TILE_QUERIES, 1 }, strip, q);
}

INLINE void attend_tile(struct attention_tile *tile, enum quant_type type, size_t n_queries)
{
    struct strip_shape keys = { KV_KEYS, type, n_queries, STRIP_VECTORS(n_queries) };
    struct strip_shape values = { KV_VALUES, type, n_queries, keys.n_vectors };
    size_t size = tile->job->head_size, width = keys.n_vectors * VEC_FLOATS;
    pace_ahead(tile, n_queries, width);
    aim_ahead(tile, KV_VALUES, tile->begin);
    for (size_t p = tile->begin / width * width; p < tile->end; p += width)
        for (size_t i = 0; i < size; i += TILE_POSITIONS)
            multiply_strip(tile, keys, (struct cache_strip){ p, i, min_size(i + TILE_POSITIONS, size) });
    for (size_t q = 0; q < tile->job->n_queries; q++)
        weigh_scores(tile, q);
    aim_ahead(tile, KV_KEYS, tile->end);
    for (size_t i = 0; i + width <= size; i += width)
        multiply_strip(tile, values, (struct cache_strip){ i, tile->begin, tile->end });
    for (size_t i = size / width * width; i < size; i += VEC_FLOATS)
        add_narrow_values(tile, (struct cache_strip){ i, tile->begin, tile->end });
}

/* A function for each shape: in a larger one the compiler spills the sums. */
#define DEFINE_TILE(name, type, n_queries)                                                                   \
    static void name(struct attention_tile *tile)                                                            \
    {                                                                                                        \
        attend_tile(tile, type, n_queries);                                                                  \
    }
DEFINE_TILE(halves_for_1, QUANT_F16, 1)
DEFINE_TILE(halves_for_2, QUANT_F16, 2)
DEFINE_TILE(halves_for_3, QUANT_F16, 3)
DEFINE_TILE(halves_for_4, QUANT_F16, 4)
DEFINE_TILE(bytes_for_1, QUANT_Q8_0, 1)
DEFINE_TILE(bytes_for_2, QUANT_Q8_0, 2)
DEFINE_TILE(bytes_for_3, QUANT_Q8_0, 3)
DEFINE_TILE(bytes_for_4, QUANT_Q8_0, 4)
DEFINE_TILE(floats_for_many, QUANT_F32, TILE_QUERIES)

static void run_tile(struct attention_tile *tile)
{
    static void (*const in_place[][2])(struct attention_tile *) = { { halves_for_1, bytes_for_1 },
                                                                    { halves_for_2, bytes_for_2 },
                                                                    { halves_for_3, bytes_for_3 },
                                                                    { halves_for_4, bytes_for_4 } };
    size_t n = tile->job->n_queries, n_sets = div_up(n, COUNT_OF(in_place));
    if (n > MAX_QUERIES_IN_PLACE)
        floats_for_many(tile);
    else
        in_place[div_up(n, n_sets) - 1][tile->job->type == QUANT_Q8_0](tile);
}

static void attend(const struct attend_job *job)
{
    if (job->head_size % VEC_FLOATS) {
        kernels_scalar.attend(job);
        return;
    }
    struct attention_tile *tile = job->scratch;
    tile->job = job;
    tile->block_bytes = kv_block_bytes(job->type, job->head_size);
    for (size_t q = 0; q < job->n_queries; q++) {
        tile->tops[q] = -FLT_MAX;
        tile->totals[q] = (vfloat){ 0 };
        memset(job->queries[q].out, 0, job->head_size * sizeof(float));
    }
    void (*run)(struct attention_tile *) = run_tile;
#ifdef ATTENDS_IN_PAIRS
    if (round_queries(tile))
        run = run_tile_in_pairs;
#endif
    size_t end = job->queries[job->n_queries - 1].end;
    for (tile->begin = job->queries[0].begin; tile->begin < end; tile->begin = tile->end) {
        tile->end = min_size((tile->begin / TILE_POSITIONS + 1) * TILE_POSITIONS, end);
        run(tile);
    }
    for (size_t q = 0; q < job->n_queries; q++) {
        float *out = job->queries[q].out, inverse = 1 / vec_sum(tile->totals[q]);
        for (size_t i = 0; i < job->head_size; i += VEC_FLOATS)
            vec_store(out + i, vec_load(out + i) * inverse);
    }
}

#endif
