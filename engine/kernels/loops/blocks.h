/* From the file's quantized blocks to vectors of small integers and scales. Each 32-bit word of a vector
 * belongs to another row, so a token's values are broadcast against it and no sum ever crosses a vector.
 * The raw bytes are transposed first; after that, a format is decoded as scalar code would decode it. */
#ifndef SLM_KERNELS_LOOPS_BLOCKS_H
#define SLM_KERNELS_LOOPS_BLOCKS_H

#include "kernels/loops/input.h"

#define LOW_NIBBLES 0x0f0f0f0fu

/* Stands for every type without an unpacker here: quant_unpack first turns its rows into quant_groups. */
#define QUANT_GROUPS QUANT_COUNT

/* A weight is scale * (code - zero) + offset. */
struct block_format {
    enum quant_type type;
    size_t block_bytes, block_groups;
    int zero;
    bool is_wide; /* codes take all 8 bits, and are signed if zero is 0 */
    bool has_offset;
    bool has_halves; /* each half of a group has its own scale and offset */
};

#define BLOCK_FORMAT(...) ((struct block_format){ __VA_ARGS__ })

/* Calls function(format, ...) with a constant that describes `type`. */
#define SWITCH_BLOCK_FORMAT(type, function, ...)                                                             \
    switch (type) {                                                                                          \
    case QUANT_Q4_0:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q4_0, 18, 1, .zero = 8), __VA_ARGS__);                                   \
        break;                                                                                               \
    case QUANT_Q5_0:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q5_0, 22, 1, .zero = 16), __VA_ARGS__);                                  \
        break;                                                                                               \
    case QUANT_Q8_0:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q8_0, 34, 1, .zero = WIDE_ZERO, .is_wide = true), __VA_ARGS__);          \
        break;                                                                                               \
    case QUANT_Q4_K:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q4_K, 144, 8, .has_offset = true), __VA_ARGS__);                         \
        break;                                                                                               \
    case QUANT_Q5_K:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q5_K, 176, 8, .zero = 16, .has_offset = true), __VA_ARGS__);             \
        break;                                                                                               \
    case QUANT_Q6_K:                                                                                         \
        function(BLOCK_FORMAT(QUANT_Q6_K, 210, 8, .zero = 32, .has_halves = true), __VA_ARGS__);             \
        break;                                                                                               \
    default:                                                                                                 \
        function(BLOCK_FORMAT(QUANT_GROUPS, sizeof(struct quant_group), 1, WIDE_ZERO, true, true, true),     \
                 __VA_ARGS__);                                                                               \
    }

/* A place in VEC_FLOATS rows. */
struct band {
    const uint8_t *rows[4]; /* the first lane's */
    size_t lane_stride;
};

/* A block is read in steps of 16 bytes of codes. This is what a step needs from memory. */
struct step {
    vbits words[4], high_bits[8], scale_bytes[4];
    vfloat d, dmin;
};

/* Half a group. A step gives two, or one if the codes are wide. */
struct piece {
    size_t group, half; /* within the block */
    vbits codes[4];
    vfloat scale, offset; /* with has_factor, scale's bits are the multipliers */
};

/* Whether a block's integer scales go into the integer sums, and its one float factor is applied at its end.
 */
INLINE bool has_factor(struct block_format format)
{
    return DOT_MULTIPLIES && format.block_groups == CHUNK_GROUPS;
}

INLINE size_t step_pieces(struct block_format format)
{
    return format.is_wide ? 1 : 2;
}

INLINE size_t block_steps(struct block_format format)
{
    return 2 * format.block_groups / step_pieces(format);
}

INLINE struct band band_of(const void *first_row, size_t stride)
{
    struct band band = { .lane_stride = 4 * stride };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        band.rows[i] = (const uint8_t *)first_row + i * stride;
    return band;
}

INLINE void band_advance(struct band *band, size_t n_bytes)
{
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        band->rows[i] += n_bytes;
        /* Hidden from the compiler, which would keep every multiple of the stride plus every offset. */
        __asm__("" : "+r"(band->rows[i]), "+r"(band->lane_stride));
    }
}

/* The four words at `offset` of every row. */
INLINE void load_words(vbits words[4], const struct band *band, size_t offset)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        words[i] = vec_pin(lanes_gather(band->rows[i] + offset, band->lane_stride));
    lanes_transpose(words);
}

/* Byte i of each word, as the four bytes that `pattern` gives: 0 for that byte, 0x80 for zero. */
INLINE vbits pick_byte(vbits v, size_t i, uint32_t pattern)
{
    return lanes_shuffle(v, (((vbits)vec_indexes() % 4 * 4 + (uint32_t)i) * 0x01010101) | pattern);
}

/* The signed byte i of 16 scale bytes, times 2^24. */
INLINE vfloat scale_byte(const struct step *step, size_t i)
{
    return vec_to_float((vint)pick_byte(step->scale_bytes[i / 4], i % 4, 0x00808080));
}

/* The scale of a large block's piece: as a float, or the byte times 2^8 in both halves of each word. */
INLINE vfloat piece_scale(const struct step *step, size_t i)
{
    if (DOT_MULTIPLIES)
        return (vfloat)pick_byte(step->scale_bytes[i / 4], i % 4, 0x00800080);
    return scale_byte(step, i) * step->d;
}

INLINE vfloat block_factor(const struct step *step)
{
    return step->d * 0x1p16f;
}

INLINE vbits move_bit(vbits v, size_t from, size_t to)
{
    return from > to ? v >> (uint32_t)(from - to) : v << (uint32_t)(to - from);
}

/* An F16 scale, for Q5_0 a word of fifth bits, and then 16 bytes of low and high nibbles, or Q8_0's 32 signed
 * bytes. */
INLINE void read_small_block(struct step *step, struct block_format format, const struct band *band, size_t i)
{
    load_words(step->words, band, format.block_bytes - 16 * (block_steps(format) - i));
    if (i == block_steps(format) - 1) {
        load_words(step->high_bits, band, 0);
        step->d = vec_from_halves(step->high_bits[0]);
    }
}

INLINE struct piece small_block_piece(const struct step *step, struct block_format format, size_t half)
{
    struct piece piece = { .half = half, .scale = step->d, .offset = step->dmin };
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        size_t byte = 2 + 2 * half + i / 2;
        piece.codes[i] = format.is_wide ? step->words[i] ^ WIDE_ZERO * 0x01010101u
                                        : move_bit(step->words[i], 4 * half, 0) & LOW_NIBBLES;
        if (format.type == QUANT_Q5_0)
            piece.codes[i] =
                vec_flag_bytes(piece.codes[i], pick_byte(step->high_bits[byte / 4], byte % 4, 0), i % 2);
    }
    return piece;
}

INLINE void read_quant_group(struct step *step, const struct band *band, size_t half)
{
    load_words(step->words, band, 16 * half);
    if (half == 0)
        load_words(step->scale_bytes, band, GROUP);
    step->d = (vfloat)step->scale_bytes[half];
    step->dmin = (vfloat)step->scale_bytes[2 + half];
}

/* Q4_K and Q5_K. Word 0 has two F16 factors. Words 1 and 2 have the first four 6-bit scales and minimums, and
 * in their top bits the top two bits of the last four, whose low nibbles are in word 3. In Q5_K, bit g of the
 * next 32 bytes is the fifth bit of group g. Groups 2i and 2i + 1 are the nibbles of the same 32 bytes. */
INLINE void read_q4_k(struct step *step, struct block_format format, const struct band *band, size_t i)
{
    load_words(step->words, band, format.block_bytes - 128 + 16 * i);
    if (i < 2 && format.type == QUANT_Q5_K)
        load_words(step->high_bits + 4 * i, band, 16 + 16 * i);
    if (i != 0)
        return;
    vbits head[4];
    load_words(head, band, 0);
    step->d = vec_from_halves(head[0]) * 0x1p-24f;
    step->dmin = vec_from_halves(head[0] >> 16) * -0x1p-24f;
    UNROLL
    for (size_t j = 0; j < 2; j++) {
        step->scale_bytes[2 * j] = head[1 + j] & 0x3f3f3f3f;
        step->scale_bytes[2 * j + 1] =
            (move_bit(head[3], 4 * j, 0) & LOW_NIBBLES) | (head[1 + j] >> 2 & 0x30303030);
    }
}

INLINE struct piece q4_k_piece(const struct step *step, struct block_format format, size_t group, size_t half)
{
    struct piece piece = { group, half, .scale = piece_scale(step, group),
                           .offset = scale_byte(step, 8 + group) * step->dmin };
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        piece.codes[i] = move_bit(step->words[i], group % 2 * 4, 0) & LOW_NIBBLES;
        if (format.type == QUANT_Q5_K)
            piece.codes[i] |= move_bit(step->high_bits[4 * half + i], group, 4) & 0x10101010;
    }
    if (format.zero) /* centred, which 16-bit sums have room for */
        piece.offset = vec_fma(scale_byte(step, group), step->d * (float)format.zero, piece.offset);
    return piece;
}

/* Q6_K: four groups share 64 bytes, as low nibbles and then high nibbles, and 32 bytes of two-bit fields.
 * Then come 16 signed scales and an F16 factor. Pieces are taken in the order that shares their bytes. */
INLINE size_t q6_k_half_group(size_t piece)
{
    static const uint8_t order[16] = { 0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15 };
    return order[piece];
}

INLINE void read_q6_k(struct step *step, const struct band *band, size_t i)
{
    size_t first = q6_k_half_group(2 * i);
    if (i == 0) {
        load_words(step->words, band, 194);
        step->d = vec_from_halves(step->words[3] >> 16) * 0x1p-24f;
        load_words(step->scale_bytes, band, 192);
    }
    load_words(step->words, band, 64 * (first / 8) + 16 * (first % 4));
    if (i % 2 == 0)
        load_words(step->high_bits, band, 128 + 8 * i);
}

INLINE struct piece q6_k_piece(const struct step *step, size_t half_group)
{
    size_t quarter = half_group / 2 % 4;
    struct piece piece = { half_group / 2, half_group % 2, .scale = piece_scale(step, half_group) };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] = (move_bit(step->words[i], quarter / 2 * 4, 0) & LOW_NIBBLES) |
                         (move_bit(step->high_bits[i], 2 * quarter, 4) & 0x30303030);
    return piece;
}

/* Takes *step from step i - 1 of a block to step i, which is a constant. */
INLINE void read_step(struct step *step, struct block_format format, const struct band *band, size_t i)
{
    if (format.type == QUANT_Q6_K)
        read_q6_k(step, band, i);
    else if (format.block_groups > 1)
        read_q4_k(step, format, band, i);
    else if (format.type == QUANT_GROUPS)
        read_quant_group(step, band, i);
    else
        read_small_block(step, format, band, i);
}

/* Piece i of a block, out of its step. Without has_halves, only second halves have a scale and an offset. */
INLINE struct piece step_piece(const struct step *step, struct block_format format, size_t i)
{
    if (format.type == QUANT_Q6_K)
        return q6_k_piece(step, q6_k_half_group(i));
    if (format.block_groups > 1)
        return q4_k_piece(step, format, i / 4 * 2 + i % 2, i / 2 % 2);
    return small_block_piece(step, format, i);
}

/* A segment is the weights that share a scale: a group, or half of one. Segments are numbered within a
 * chunk, in the order of their columns. */
INLINE size_t group_segments(struct block_format format)
{
    return format.has_halves ? 2 : 1;
}

INLINE size_t segment_of(struct block_format format, size_t group, size_t half)
{
    return format.has_halves ? 2 * group + half : group;
}

/* Rows past the end of the job repeat its last one. */
INLINE const uint8_t *job_row(const struct matmul_job *job, size_t row)
{
    return job->w->data + min_size(row, job->row_end - 1) * job->w->row_bytes;
}

/* Copies some columns of rows that cannot be read in place, and returns the distance between the copies. */
static __attribute__((noinline)) size_t stage_rows(uint8_t *stage, const struct matmul_job *job, size_t row,
                                                   size_t row_step, size_t col, size_t n_cols, bool as_groups)
{
    enum quant_type type = job->w->type;
    size_t stride = n_cols / GROUP * sizeof(struct quant_group), offset = quant_row_bytes(type, col);
    for (size_t r = 0; r < VEC_FLOATS; r++, stage += stride) {
        const uint8_t *blocks = job_row(job, row + r * row_step) + offset;
        if (as_groups)
            quant_unpack(type, blocks, (void *)stage, n_cols);
        else
            memcpy(stage, blocks, quant_row_bytes(type, n_cols));
    }
    return stride;
}

/* Some columns of the rows row, row + row_step, and so on. `stage` has room for them as quant_groups. */
INLINE struct band band_at(struct block_format format, void *stage, const struct matmul_job *job, size_t row,
                           size_t row_step, size_t col, size_t n_cols)
{
    if (format.type == QUANT_GROUPS || row + (VEC_FLOATS - 1) * row_step >= job->row_end)
        return band_of(stage,
                       stage_rows(stage, job, row, row_step, col, n_cols, format.type == QUANT_GROUPS));
    size_t offset = col / GROUP / format.block_groups * format.block_bytes;
    return band_of(job->w->data + row * job->w->row_bytes + offset, row_step * job->w->row_bytes);
}

/* The next three give a token's side of the product with segment `index`. */
INLINE dot_sums segment_start(struct block_format format, const struct input_chunk *x, size_t index)
{
    if (format.zero == 0)
        return dot_start(float_to_bits(DOT_BASE), format.is_wide);
    const uint32_t *starts = format.zero == 8    ? x->starts_8
                             : format.zero == 16 ? x->starts_16
                             : format.zero == 32 ? x->half_starts_32
                             : format.has_halves ? x->half_starts_128
                                                 : x->starts_128;
    return dot_start(starts[index], format.is_wide);
}

/* Adds the finished sums, times both scales, to `total`. */
INLINE vfloat segment_add(vfloat total, struct block_format format, const struct input_chunk *x, size_t index,
                          dot_sums sums, vfloat scale)
{
    size_t group = index / group_segments(format);
    vfloat x_scale = vec_splat(x->scales[group]);
#if DOT_MULTIPLIES
    if (has_factor(format))
        return vec_fma(vec_to_float(dot_finish_times(sums, (vbits)scale)), x_scale, total);
#endif
    vint whole = dot_finish(sums, format.is_wide);
    if (DOT_BASE != 0)
        return vec_fma(vec_fma((vfloat)whole, x_scale, vec_splat(x->minus_bases[group])), scale, total);
    return vec_fma(vec_to_float(whole) * x_scale, scale, total);
}

/* What the offset is multiplied by. */
INLINE const float *segment_sum(struct block_format format, const struct input_chunk *x, size_t index)
{
    return format.has_halves ? &x->half_sums[index] : &x->sums[index];
}

#endif
