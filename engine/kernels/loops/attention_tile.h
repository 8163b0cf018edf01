/* A tile of attention: its strips of the cache, their prefetching, and the running softmax. */
#ifndef SLM_KERNELS_LOOPS_ATTENTION_TILE_H
#define SLM_KERNELS_LOOPS_ATTENTION_TILE_H

#include "kernels/loops/elementwise.h"

#define PAGE ((size_t)KV_HEAD_TOKENS)
#define TILE_PAGES 4
#define TILE_POSITIONS (TILE_PAGES * PAGE) /* and the most rows of a strip */
#define MAX_VECTORS (PAGE / VEC_FLOATS < 4 ? PAGE / VEC_FLOATS : 4)
/* As wide as the registers allow. */
#define STRIP_VECTORS(n_queries) ((n_queries) * (MAX_VECTORS + 1) < VEC_REGISTERS - 2 ? MAX_VECTORS : 2)
_Static_assert(PAGE == QUANT_GROUP_VALUES, "rows come in runs of this many, of keys as of values");

#define FOR_VECTORS(v)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t v = 0; (v) < shape.n_vectors; (v)++)
#define FOR_QUERIES(q)                                                                                       \
    UNROLL                                                                                                   \
    for (size_t q = 0; (q) < shape.n_queries; (q)++)

/* Constants for the loops. */
struct strip_shape {
    enum kv_block block;
    enum quant_type type;        /* F32 for a converted strip */
    size_t n_queries, n_vectors; /* of the sums that stay in registers */
};

/* Of keys, the rows are elements and the columns positions. Of values, it is the other way round. */
struct cache_strip {
    size_t column, row_begin, row_end;
};

/* Up to PAGE rows of a strip, which lie evenly apart. */
struct row_run {
    const uint8_t *at;
    size_t stride;
    const float *scales; /* of Q8_0, by position */
};

struct attention_tile {
    float scores[ATTEND_MAX_QUERIES][TILE_POSITIONS]; /* by position % TILE_POSITIONS; later the weights */
    vfloat converted[TILE_POSITIONS][STRIP_VECTORS(TILE_QUERIES)];
    vfloat totals[ATTEND_MAX_QUERIES]; /* of the weights so far */
    float tops[ATTEND_MAX_QUERIES];    /* the highest score so far */
    float scales[PAGE];
    const struct attend_job *job;
    size_t begin, end; /* the positions of the tile that any query sees */
    size_t block_bytes;
    const uint8_t *ahead[TILE_PAGES]; /* in the blocks that are read next */
    size_t n_fetched, fetch_step;     /* bytes of those: so far, and for each row of a product */
};
_Static_assert(sizeof(struct attention_tile) <= MATMUL_PANEL_BYTES, "callers provide no more");

INLINE const uint8_t *block_at(const struct attention_tile *tile, enum kv_block block, size_t position)
{
    return tile->job->pages[position / PAGE] + tile->job->head_offset + block * tile->block_bytes;
}

/* Spreads the fetching of a tile's blocks over its products, which take n_queries by width at a time. */
static void pace_ahead(struct attention_tile *tile, size_t n_queries, size_t width)
{
    size_t n_rows = tile->job->head_size * TILE_POSITIONS / width * div_up(tile->job->n_queries, n_queries);
    tile->fetch_step = div_up(TILE_PAGES * tile->block_bytes, n_rows);
}

static void aim_ahead(struct attention_tile *tile, enum kv_block block, size_t position)
{
    size_t last = tile->job->queries[tile->job->n_queries - 1].end - 1;
    for (size_t i = 0; i < TILE_PAGES; i++)
        tile->ahead[i] = block_at(tile, block, min_size(position + i * PAGE, last));
    tile->n_fetched = 0;
}

/* The blocks take turns line by line, since memory is read fastest as several streams. */
INLINE void fetch_ahead(const struct attention_tile *tile, size_t n_fetched)
{
    prefetch_near(tile->ahead[n_fetched / 64 % TILE_PAGES], n_fetched / TILE_PAGES);
}

INLINE void fetch_for_rows(struct attention_tile *tile, size_t n_rows)
{
    size_t n_fetched = tile->n_fetched;
    for (tile->n_fetched += n_rows * tile->fetch_step; n_fetched < tile->n_fetched; n_fetched += 64)
        fetch_ahead(tile, n_fetched);
}

INLINE struct row_run run_at(struct attention_tile *tile, struct strip_shape shape, size_t row, size_t column)
{
    if (shape.type == QUANT_F32)
        return (struct row_run){ (const uint8_t *)tile->converted[row % TILE_POSITIONS],
                                 sizeof tile->converted[0], NULL };
    size_t position = shape.block == KV_KEYS ? column : row, i = shape.block == KV_KEYS ? row : column;
    size_t size = tile->job->head_size, slot = position % PAGE, bytes = shape.type == QUANT_F16 ? 2 : 1;
    const uint8_t *block = block_at(tile, shape.block, position);
    for (size_t j = 0; shape.type == QUANT_Q8_0 && j < PAGE; j += VEC_FLOATS)
        vec_store(&tile->scales[j], vec_load_halves(block + kv_scale_offset(size, j, i)));
    return (struct row_run){ block + kv_element_index(size, shape.block, slot, i) * bytes,
                             (shape.block == KV_KEYS ? PAGE : size) * bytes, tile->scales + slot };
}

/* Of the first row. Every conversion is exact. */
INLINE vfloat run_vector(struct row_run run, struct strip_shape shape, size_t v)
{
    if (shape.type == QUANT_F32)
        return vec_load(run.at + v * VEC_BYTES);
    if (shape.type == QUANT_F16)
        return vec_load_halves(run.at + v * VEC_FLOATS * 2);
    vfloat scale = shape.block == KV_KEYS ? vec_load(run.scales + v * VEC_FLOATS) : vec_splat(*run.scales);
    return vec_to_float(vec_load_int8(run.at + v * VEC_FLOATS)) * scale;
}

INLINE void next_row(struct row_run *run, struct strip_shape shape)
{
    run->at += run->stride;
    if (shape.type == QUANT_Q8_0 && shape.block == KV_VALUES)
        run->scales++;
}

INLINE size_t run_rows(struct cache_strip strip, size_t row)
{
    return min_size(strip.row_end - row, PAGE - row % PAGE);
}

INLINE void convert_strip(struct attention_tile *tile, struct strip_shape shape, struct cache_strip strip)
{
    for (size_t row = strip.row_begin; row < strip.row_end; row += run_rows(strip, row)) {
        struct row_run run = run_at(tile, shape, row, strip.column);
        for (size_t i = 0; i < run_rows(strip, row); i++, next_row(&run, shape))
            FOR_VECTORS (v)
                tile->converted[row % TILE_POSITIONS + i][v] = run_vector(run, shape, v);
    }
}

INLINE void convert_to_floats(struct attention_tile *tile, enum kv_block block, struct cache_strip strip)
{
    size_t n_vectors = STRIP_VECTORS(TILE_QUERIES);
    if (tile->job->type == QUANT_F16)
        convert_strip(tile, (struct strip_shape){ block, QUANT_F16, 0, n_vectors }, strip);
    else
        convert_strip(tile, (struct strip_shape){ block, QUANT_Q8_0, 0, n_vectors }, strip);
}

/* Turns a query's scores into weights, and fades its earlier sums if the highest score has risen. */
static void weigh_scores(struct attention_tile *tile, size_t q)
{
    const struct attend_query *query = &tile->job->queries[q];
    vfloat *scores = (vfloat *)tile->scores[q], tops = vec_splat(tile->tops[q]), totals = tile->totals[q];
    size_t start = tile->begin / TILE_POSITIONS * TILE_POSITIONS;
    size_t n_vectors = round_up(div_up(tile->end - start, VEC_FLOATS), 4); /* for four chains side by side */
    bool sees_all = query->begin <= start && query->end >= start + TILE_POSITIONS;
    for (size_t i = 0; i < n_vectors && !sees_all; i++) {
        vint positions = vec_indexes() + (int)(start + i * VEC_FLOATS);
        vint seen = (positions >= (int)query->begin) & (positions < (int)query->end);
        scores[i] = vec_select(seen, scores[i], vec_splat(-INFINITY));
    }
    for (size_t i = 0; i < n_vectors; i += 4)
        tops =
            vec_max(tops, vec_max(vec_max(scores[i], scores[i + 1]), vec_max(scores[i + 2], scores[i + 3])));
    float top = vec_largest(tops);
    if (top != tile->tops[q]) {
        vfloat fade = vec_exp(vec_splat(tile->tops[q] - top));
        for (size_t i = 0; i < tile->job->head_size; i += VEC_FLOATS)
            vec_store(query->out + i, vec_load(query->out + i) * fade);
        totals *= fade;
        tile->tops[q] = top;
    }
    for (size_t i = 0; i < n_vectors; i += 4) {
        vfloat weights[4];
        UNROLL
        for (size_t j = 0; j < 4; j++)
            weights[j] = vec_exp_below_limit(scores[i + j] - top);
        UNROLL
        for (size_t j = 0; j < 4; j++) {
            scores[i + j] = weights[j];
            totals += weights[j];
        }
    }
    tile->totals[q] = totals;
}

#endif
