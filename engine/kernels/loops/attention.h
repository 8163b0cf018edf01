/* Attention in tiles of positions with a running softmax. Several queries share each key and value that is
 * loaded. Tiles start at absolute positions, and a position that a query does not see adds exactly zero to
 * it, so a query's result does not depend on the others. */
#ifndef SLM_KERNELS_LOOPS_ATTENTION_H
#define SLM_KERNELS_LOOPS_ATTENTION_H

#include <float.h>

#include "kernels/loops/elementwise.h"

#define PAGE ((size_t)KV_HEAD_TOKENS)
#define TILE_POSITIONS (4 * PAGE)
#define MAX_VECTORS (PAGE / VEC_FLOATS < 4 ? PAGE / VEC_FLOATS : 4)

#define FOR_SUMS(q, v)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t q = 0; (q) < shape.n_queries; (q)++)                                                         \
        UNROLL                                                                                               \
    for (size_t v = 0; (v) < shape.n_vectors; (v)++)

struct running_softmax {
    float top, total;
};

/* Constants for the loops: the cache's type, and the sums that stay in registers. */
struct attention_shape {
    enum quant_type type;
    size_t n_queries, n_vectors;
};

/* Up to TILE_QUERIES queries, and the part of one tile that any of them sees. */
struct attention_tile {
    const struct attend_job *job;
    const struct attend_query *queries;
    size_t begin, end;
    const uint8_t *ahead; /* in the block that is read next, which is fetched as fast as this one is used */
    float fade[TILE_QUERIES];
    _Alignas(vfloat) float scores[TILE_QUERIES][TILE_POSITIONS]; /* by position % TILE_POSITIONS */
};

INLINE const uint8_t *block_at(const struct attend_job *job, enum kv_block block, size_t position)
{
    position = min_size(position, job->queries[job->n_queries - 1].end - 1);
    return job->pages[position / PAGE] + job->head_offset + block * kv_block_bytes(job->type, job->head_size);
}

INLINE size_t element_bytes(struct attention_shape shape)
{
    return shape.type == QUANT_F16 ? 2 : 1;
}

/* Adds n_rows rows of a block, `stride` elements apart, each times the next float of every query. */
INLINE void add_rows(vfloat sums[][MAX_VECTORS], struct attention_shape shape, struct attention_tile *tile,
                     const uint8_t *row, size_t stride, size_t n_rows, const float *const *factors)
{
    size_t vector_bytes = VEC_FLOATS * element_bytes(shape);
    const uint8_t *ahead = tile->ahead;
    for (size_t i = 0; i < n_rows; i++, row += stride * element_bytes(shape)) {
        prefetch_near(ahead, 0);
        ahead += shape.n_vectors * vector_bytes;
        vfloat elements[MAX_VECTORS];
        UNROLL
        for (size_t v = 0; v < shape.n_vectors; v++) {
            const uint8_t *at = row + v * vector_bytes;
            elements[v] = shape.type == QUANT_F16 ? vec_load_halves(at) : vec_to_float(vec_load_int8(at));
        }
        FOR_SUMS (q, v)
            sums[q][v] = vec_accumulate(sums[q][v], vec_splat(factors[q][i]), elements[v]);
    }
    tile->ahead = ahead;
}

INLINE vfloat load_scales(const uint8_t *block, size_t head_size, size_t element, size_t slot)
{
    return vec_load_halves(block + kv_scales_offset(head_size) +
                           2 * (element / QUANT_GROUP_VALUES * PAGE + slot));
}

/* Scores n_vectors of positions, starting at `position`. */
INLINE void score_positions(struct attention_tile *tile, struct attention_shape shape, size_t position)
{
    size_t size = tile->job->head_size, slot = position % PAGE;
    size_t step = shape.type == QUANT_F16 ? size : QUANT_GROUP_VALUES; /* the elements that share a scale */
    const uint8_t *keys = block_at(tile->job, KV_KEYS, position);
    for (size_t first = 0; first < size; first += step) {
        vfloat sums[TILE_QUERIES][MAX_VECTORS];
        const float *factors[TILE_QUERIES];
        FOR_SUMS (q, v) {
            sums[q][v] = (vfloat){ 0 };
            factors[q] = tile->queries[q].q + first;
        }
        add_rows(sums, shape, tile, keys + (first * PAGE + slot) * element_bytes(shape), PAGE,
                 min_size(size - first, step), factors);
        FOR_SUMS (q, v) {
            vfloat *score = (vfloat *)&tile->scores[q][position % TILE_POSITIONS] + v;
            if (shape.type != QUANT_F16)
                sums[q][v] *= load_scales(keys, size, first, slot + v * VEC_FLOATS);
            *score = first == 0 ? sums[q][v] : *score + sums[q][v];
        }
    }
}

/* Turns a query's scores into weights, and notes by how much its earlier sums fade. */
static void weigh_scores(struct attention_tile *tile, size_t q, struct running_softmax *softmax)
{
    const struct attend_query *query = &tile->queries[q];
    size_t begin = tile->begin / VEC_FLOATS * VEC_FLOATS;
    vfloat tops = vec_splat(softmax->top), totals = { 0 };
    for (size_t p = begin; p < tile->end; p += VEC_FLOATS) {
        vfloat *scores = (vfloat *)&tile->scores[q][p % TILE_POSITIONS];
        if (p < query->begin || p + VEC_FLOATS > query->end) {
            vint positions = vec_indexes() + (int)p;
            vint seen = (positions >= (int)query->begin) & (positions < (int)query->end);
            *scores = vec_select(seen, *scores, vec_splat(-INFINITY));
        }
        tops = vec_max(tops, *scores);
    }
    float top = vec_largest(tops);
    for (size_t p = begin; p < tile->end; p += VEC_FLOATS) {
        vfloat *scores = (vfloat *)&tile->scores[q][p % TILE_POSITIONS];
        *scores = vec_exp(*scores - top);
        totals += *scores;
    }
    tile->fade[q] = vec_exp(vec_splat(softmax->top - top))[0];
    *softmax = (struct running_softmax){ top, softmax->total * tile->fade[q] + vec_sum(totals) };
}

/* Adds the weighted values of one page, from `position` on, to n_vectors of each output from element `first`.
 */
INLINE void add_values(struct attention_tile *tile, struct attention_shape shape, size_t position,
                       size_t first)
{
    size_t size = tile->job->head_size, slot = position % PAGE, page = (position - slot) % TILE_POSITIONS;
    const uint8_t *values = block_at(tile->job, KV_VALUES, position);
    _Alignas(vfloat) float scaled[TILE_QUERIES][PAGE];
    const float *factors[TILE_QUERIES];
    UNROLL
    for (size_t q = 0; q < shape.n_queries; q++) {
        factors[q] = (shape.type == QUANT_F16 ? &tile->scores[q][page] : scaled[q]) + slot;
        if (shape.type != QUANT_F16)
            for (size_t i = 0; i < PAGE; i += VEC_FLOATS)
                vec_store(&scaled[q][i],
                          vec_load(&tile->scores[q][page + i]) * load_scales(values, size, first, i));
    }
    vfloat sums[TILE_QUERIES][MAX_VECTORS];
    FOR_SUMS (q, v)
        sums[q][v] = vec_load(tile->queries[q].out + first + v * VEC_FLOATS);
    if (position == tile->begin)
        FOR_SUMS (q, v)
            sums[q][v] *= tile->fade[q];
    add_rows(sums, shape, tile, values + (slot * size + first) * element_bytes(shape), size,
             min_size(tile->end - position, PAGE - slot), factors);
    FOR_SUMS (q, v)
        vec_store(tile->queries[q].out + first + v * VEC_FLOATS, sums[q][v]);
}

INLINE void run_tile(struct attention_tile *tile, struct attention_shape shape,
                     struct running_softmax *softmax)
{
    const struct attend_job *job = tile->job;
    size_t width = shape.n_vectors * VEC_FLOATS;
    for (size_t p = tile->begin / width * width; p < tile->end; p += width) {
        size_t next_page = (p / PAGE + 1) * PAGE;
        if (p % PAGE == 0 || p <= tile->begin)
            tile->ahead = next_page < tile->end ? block_at(job, KV_KEYS, next_page)
                                                : block_at(job, KV_VALUES, tile->begin);
        score_positions(tile, shape, p);
    }
    for (size_t q = 0; q < shape.n_queries; q++)
        weigh_scores(tile, q, &softmax[q]);
    for (size_t p = tile->begin; p < tile->end; p = (p / PAGE + 1) * PAGE) {
        size_t next_page = (p / PAGE + 1) * PAGE, i = 0;
        tile->ahead = block_at(job, next_page < tile->end ? KV_VALUES : KV_KEYS, next_page);
        for (; i + width <= job->head_size; i += width)
            add_values(tile, shape, p, i);
        for (; i < job->head_size; i += VEC_FLOATS)
            add_values(tile, (struct attention_shape){ shape.type, shape.n_queries, 1 }, p, i);
    }
}

/* Runs n_queries from `first` over the tile at `start`, and returns n_queries. */
INLINE size_t attend_tile(const struct attend_job *job, struct running_softmax *softmax, size_t start,
                          size_t first, size_t n_queries)
{
    struct attention_tile tile;
    tile.job = job;
    tile.queries = &job->queries[first];
    tile.begin = max_size(start, tile.queries[0].begin);
    tile.end = min_size(start + TILE_POSITIONS, tile.queries[n_queries - 1].end);
    size_t n_vectors = n_queries * (MAX_VECTORS + 1) < VEC_REGISTERS - 2 ? MAX_VECTORS : 2;
    if (tile.begin < tile.end && job->type == QUANT_F16)
        run_tile(&tile, (struct attention_shape){ QUANT_F16, n_queries, n_vectors }, softmax + first);
    else if (tile.begin < tile.end)
        run_tile(&tile, (struct attention_shape){ QUANT_Q8_0, n_queries, n_vectors }, softmax + first);
    return n_queries;
}

static void attend(const struct attend_job *job)
{
    if (job->head_size % VEC_FLOATS) {
        kernels_scalar.attend(job);
        return;
    }
    struct running_softmax softmax[ATTEND_MAX_QUERIES];
    for (size_t q = 0; q < job->n_queries; q++) {
        softmax[q] = (struct running_softmax){ -FLT_MAX, 0 };
        memset(job->queries[q].out, 0, job->head_size * sizeof(float));
    }
    size_t start = job->queries[0].begin / TILE_POSITIONS * TILE_POSITIONS;
    for (; start < job->queries[job->n_queries - 1].end; start += TILE_POSITIONS) {
        for (size_t q = 0; q < job->n_queries;) {
            size_t n_left = job->n_queries - q;
            if (n_left >= TILE_QUERIES)
                q += attend_tile(job, softmax, start, q, TILE_QUERIES);
#if TILE_QUERIES > 4
            else if (n_left >= 4)
                q += attend_tile(job, softmax, start, q, 4);
#endif
            else if (n_left == 3)
                q += attend_tile(job, softmax, start, q, 3);
            else if (n_left == 2)
                q += attend_tile(job, softmax, start, q, 2);
            else
                q += attend_tile(job, softmax, start, q, 1);
        }
    }
    for (size_t q = 0; q < job->n_queries; q++)
        for (float *out = job->queries[q].out; out < job->queries[q].out + job->head_size; out += VEC_FLOATS)
            vec_store(out, vec_load(out) * (1 / softmax[q].total));
}

#endif
