/* Attention in tiles of positions with a running softmax. Several queries share each key and value that is
 * loaded. Tiles start at absolute positions, and a position that a query does not see adds exactly zero to
 * it, so a query's result does not depend on the others. */
#ifndef SLM_KERNELS_LOOPS_ATTENTION_H
#define SLM_KERNELS_LOOPS_ATTENTION_H

#include <float.h>

#include "kernels/loops/elementwise.h"

#define PAGE ((size_t)ATTEND_PAGE_TOKENS)
#define TILE_POSITIONS (4 * PAGE)

struct running_softmax {
    float top, total;
};

/* Up to TILE_QUERIES queries, and the part of one tile that any of them sees. */
struct attention_tile {
    const struct attend_job *job;
    const struct attend_query *queries;
    size_t begin, end;
    float fade[TILE_QUERIES];
    _Alignas(vfloat) float scores[TILE_QUERIES][TILE_POSITIONS]; /* by position % TILE_POSITIONS */
};

INLINE const uint16_t *page_keys(const struct attend_job *job, size_t position)
{
    return (const void *)(job->pages[position / PAGE] + job->head_offset);
}

/* Scores two vectors of positions, starting at `position`. */
INLINE void score_positions(struct attention_tile *tile, size_t position, size_t n_queries, bool first_use)
{
    const struct attend_job *job = tile->job;
    const uint16_t *keys = page_keys(job, position);
    const uint16_t *next_keys =
        page_keys(job, min_size(position + PAGE, job->queries[job->n_queries - 1].end - 1));
    vfloat sums[TILE_QUERIES][2] = { 0 };
    for (size_t i = 0; i < job->head_size; i++) {
        const uint16_t *row = keys + i * PAGE + position % PAGE;
        if (first_use) { /* one line each of this page's values and of the next page's keys */
            prefetch_far(keys + (job->head_size + i) * PAGE, 0);
            prefetch_far(next_keys + i * PAGE, 0);
        }
        vfloat k[2] = { vec_load_halves(row), vec_load_halves(row + VEC_FLOATS) };
        UNROLL
        for (size_t q = 0; q < n_queries; q++) {
            vfloat x = vec_splat(tile->queries[q].q[i]);
            sums[q][0] = vec_fma(x, k[0], sums[q][0]);
            sums[q][1] = vec_fma(x, k[1], sums[q][1]);
        }
    }
    UNROLL
    for (size_t q = 0; q < n_queries; q++) {
        vec_store(&tile->scores[q][position % TILE_POSITIONS], sums[q][0]);
        vec_store(&tile->scores[q][position % TILE_POSITIONS + VEC_FLOATS], sums[q][1]);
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

/* Adds the weighted values to n_vectors of each output, starting at element `first`. */
INLINE void add_values(const struct attention_tile *tile, size_t first, size_t n_vectors, size_t n_queries)
{
    size_t size = tile->job->head_size;
    vfloat sums[TILE_QUERIES][2];
    UNROLL
    for (size_t i = 0; i < n_queries * n_vectors; i++)
        sums[i / n_vectors][i % n_vectors] =
            vec_load(tile->queries[i / n_vectors].out + first + i % n_vectors * VEC_FLOATS) *
            tile->fade[i / n_vectors];
    for (size_t p = tile->begin; p < tile->end;) {
        const uint16_t *row = page_keys(tile->job, p) + (PAGE + p % PAGE) * size + first;
        const float *weights = &tile->scores[0][p % TILE_POSITIONS];
        for (size_t page_end = min_size(tile->end, (p / PAGE + 1) * PAGE); p < page_end;
             p++, row += size, weights++) {
            UNROLL
            for (size_t v = 0; v < n_vectors; v++) {
                vfloat values = vec_load_halves(row + v * VEC_FLOATS);
                UNROLL
                for (size_t q = 0; q < n_queries; q++)
                    sums[q][v] = vec_fma(vec_splat(weights[q * TILE_POSITIONS]), values, sums[q][v]);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < n_queries * n_vectors; i++)
        vec_store(tile->queries[i / n_vectors].out + first + i % n_vectors * VEC_FLOATS,
                  sums[i / n_vectors][i % n_vectors]);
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
    if (tile.begin >= tile.end)
        return n_queries;
    for (size_t p = tile.begin / (2 * VEC_FLOATS) * (2 * VEC_FLOATS); p < tile.end; p += 2 * VEC_FLOATS)
        score_positions(&tile, p, n_queries, first == 0);
    for (size_t q = 0; q < n_queries; q++)
        weigh_scores(&tile, q, &softmax[first + q]);
    size_t i = 0;
    for (; i + 2 * VEC_FLOATS <= job->head_size; i += 2 * VEC_FLOATS)
        add_values(&tile, i, 2, n_queries);
    if (i < job->head_size)
        add_values(&tile, i, 1, n_queries);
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
            if (TILE_QUERIES > 4 && n_left >= TILE_QUERIES)
                q += attend_tile(job, softmax, start, q, TILE_QUERIES);
            else if (n_left >= 4)
                q += attend_tile(job, softmax, start, q, 4);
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
