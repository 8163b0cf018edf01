/* From the file's quantized blocks to vectors of small integers and scales. Each 32-bit word of a vector of
 * scales belongs to another row. So does each word of the codes, once their raw bytes are transposed; a
 * token's values are then broadcast against them, and no sum ever crosses a vector. A format is decoded as
 * scalar code would decode it, and quant/unpack.c gives the layouts. */
#ifndef SLM_KERNELS_LOOPS_BLOCKS_H
#define SLM_KERNELS_LOOPS_BLOCKS_H

#include "kernels/loops/input.h"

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

/* X(type, bytes, groups, other members). Nearly all files are made of the common formats alone. */
#define COMMON_FORMATS(X)                                                                                    \
    X(QUANT_Q4_0, 18, 1, .zero = 8)                                                                          \
    X(QUANT_Q5_0, 22, 1, .zero = 16)                                                                         \
    X(QUANT_Q8_0, 34, 1, .zero = WIDE_ZERO, .is_wide = true)                                                 \
    X(QUANT_Q4_K, 144, 8, .has_offset = true)                                                                \
    X(QUANT_Q5_K, 176, 8, .zero = 16, .has_offset = true)                                                    \
    X(QUANT_Q6_K, 210, 8, .zero = 32, .has_halves = true)
#define ALL_FORMATS(X)                                                                                       \
    COMMON_FORMATS(X)                                                                                        \
    X(QUANT_Q4_1, 20, 1, .has_offset = true)                                                                 \
    X(QUANT_Q5_1, 24, 1, .zero = 16, .has_offset = true)                                                     \
    X(QUANT_Q2_K, 84, 8, .has_offset = true, .has_halves = true)                                             \
    X(QUANT_Q3_K, 110, 8, .zero = 32, .has_halves = true)                                                    \
    X(QUANT_IQ4_NL, 18, 1, .zero = WIDE_ZERO, .is_wide = true)                                               \
    X(QUANT_IQ4_XS, 136, 8, .zero = WIDE_ZERO, .is_wide = true)

/* A place in VEC_FLOATS rows. */
struct band {
    const uint8_t *rows[4]; /* the first lane's */
    size_t lane_stride;
    bool is_straight; /* the codes are not transposed: vector i has 16 of them from row i of each lane */
};

/* What the pieces of a block have read so far. */
struct block {
    vbits words[2][4], high_bits[2][4], scale_bytes[4], minimum_bytes[4];
    vfloat d, dmin;
};

/* Half a group. Without has_halves, only second halves need have a scale and an offset. */
struct piece {
    size_t group, half; /* within the block */
    vbits codes[4];
    vfloat scale, offset; /* with has_factor, scale's bits are the multipliers */
};

/* Whether a block's integer scales go into the integer sums, and its one float factor is applied at its end.
 */
INLINE bool has_factor(struct block_format format)
{
    return DOT_MULTIPLIES && format.block_groups == CHUNK_GROUPS && !format.is_wide;
}

/* Every format but these decodes each byte of its codes alike, transposed or not. */
INLINE bool has_flags(struct block_format format)
{
    return format.type == QUANT_Q5_0 || format.type == QUANT_Q5_1;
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
    size_t lane_stride = band->lane_stride;
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        /* Hidden from the compiler, which would keep every multiple of the stride plus every offset. As
         * operands, the members themselves would keep the whole band in memory. */
        const uint8_t *row = band->rows[i] + n_bytes;
        __asm__("" : "+r"(row), "+r"(lane_stride));
        band->rows[i] = row;
    }
    band->lane_stride = lane_stride;
}

INLINE void load_lanes(vbits lanes[4], const struct band *band, size_t offset)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        lanes[i] = vec_pin(lanes_gather(band->rows[i] + offset, band->lane_stride));
}

/* The four words at `offset` of every row. */
INLINE void load_words(vbits words[4], const struct band *band, size_t offset)
{
    load_lanes(words, band, offset);
    lanes_transpose(words);
}

INLINE void load_codes(vbits codes[4], const struct band *band, size_t offset)
{
    load_lanes(codes, band, offset);
    if (!band->is_straight)
        lanes_transpose(codes);
}

/* The F16 value at `offset` of every row. */
INLINE vfloat load_half(const struct band *band, size_t offset)
{
    uint16_t __attribute__((vector_size(VEC_BYTES / 2))) halves = { 0 };
    UNROLL
    for (size_t r = 0; r < VEC_FLOATS; r++)
        halves[r] = load_u16(band->rows[r % 4] + r / 4 * band->lane_stride + offset);
    return vec_load_halves(&halves);
}

/* Byte i of each word, as the four bytes that `pattern` gives: 0 for that byte, 0x80 for zero. */
INLINE vbits pick_byte(vbits v, size_t i, uint32_t pattern)
{
    return lanes_shuffle(v, (((vbits)vec_indexes() % 4 * 4 + (uint32_t)i) * 0x01010101) | pattern);
}

#ifdef BYTE_FIELDS
#define BYTE_UNIT 1.0f
#else
#define BYTE_UNIT 0x1p-24f
#endif

/* The signed byte i of 16, over BYTE_UNIT. */
INLINE vfloat scale_byte(const vbits bytes[4], size_t i)
{
    vint top = (vint)pick_byte(bytes[i / 4], i % 4, 0x00808080);
#ifdef BYTE_FIELDS
    return vec_from_top_bytes(top);
#else
    return vec_to_float(top);
#endif
}

/* The scale of a large block's piece: as a float, or the byte times 2^8 in both halves of each word. */
INLINE vfloat piece_scale(const struct block *block, struct block_format format, size_t i)
{
    if (has_factor(format))
        return (vfloat)pick_byte(block->scale_bytes[i / 4], i % 4, 0x00800080);
    return scale_byte(block->scale_bytes, i) * block->d;
}

INLINE vfloat block_factor(const struct block *block)
{
    return block->d * 0x1p16f;
}

INLINE vbits move_bits(vbits v, size_t from, size_t to)
{
    return from > to ? v >> (uint32_t)(from - to) : v << (uint32_t)(to - from);
}

INLINE uint32_t field_mask(size_t n, size_t to)
{
    return (((1u << n) - 1) << to) * 0x01010101u;
}

/* The n bits from bit `from` of each byte, moved to bit `to`. */
INLINE vbits byte_field(vbits v, size_t from, size_t n, size_t to)
{
#ifdef BYTE_FIELDS
    if (from + n == 8 && to == 0)
        return (vbits)((vbytes)v >> (uint8_t)from);
#endif
    return move_bits(v, from, to) & field_mask(n, to);
}

/* The same, put into `codes`, which are zero there. */
INLINE vbits with_field(vbits codes, vbits v, size_t from, size_t n, size_t to)
{
#ifdef BYTE_FIELDS
    return vec_insert_bits(codes, move_bits(v, from, to), field_mask(n, to));
#else
    return codes | byte_field(v, from, n, to);
#endif
}

/* The IQ4 types' nibbles index unevenly spaced levels. */
INLINE vbits iq4_levels(vbits nibbles)
{
    static const int8_t levels[16] = QUANT_IQ4_LEVELS;
    return lanes_shuffle(lanes_repeat(levels) ^ WIDE_ZERO * 0x01010101u, nibbles);
}

INLINE struct piece q8_0_piece(const struct band *band, size_t half)
{
    struct piece piece = { .half = half };
    load_codes(piece.codes, band, 2 + 16 * half);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] ^= WIDE_ZERO * 0x01010101u;
    if (half == 1)
        piece.scale = load_half(band, 0);
    return piece;
}

/* An F16 scale, perhaps an F16 offset, perhaps a word of fifth bits, and 16 bytes of low and high nibbles. */
INLINE struct piece small_block_piece(struct block *block, struct block_format format,
                                      const struct band *band, size_t half)
{
    vbits *head = block->high_bits[0];
    if (half == 0) {
        load_codes(block->words[0], band, format.block_bytes - 16);
        if (format.block_bytes > 18)
            load_words(head, band, 0);
    }
    struct piece piece = { .half = half };
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        size_t byte = format.block_bytes - 20 + 2 * half + i / 2;
        piece.codes[i] = byte_field(block->words[0][i], 4 * half, 4, 0);
        if (has_flags(format))
            piece.codes[i] = vec_flag_bytes(piece.codes[i], pick_byte(head[byte / 4], byte % 4, 0), i % 2);
        if (format.is_wide)
            piece.codes[i] = iq4_levels(piece.codes[i]);
    }
    if (half == 0)
        return piece;
    piece.scale = format.block_bytes > 18 ? vec_from_halves(head[0]) : load_half(band, 0);
    if (format.has_offset)
        piece.offset = vec_from_halves(head[0] >> 16);
    if (format.has_offset && format.zero) /* centred, which 16-bit sums have room for */
        piece.offset = vec_fma(piece.scale, vec_splat((float)format.zero), piece.offset);
    return piece;
}

/* Q4_K and Q5_K. Word 0 has two F16 factors. Words 1 and 2 have the first four 6-bit scales and minimums, and
 * in their top bits the top two bits of the last four, whose low nibbles are in word 3. */
INLINE void read_q4_k_scales(struct block *block, const struct band *band)
{
    vbits head[4];
    load_words(head, band, 0);
    block->d = vec_from_halves(head[0]) * BYTE_UNIT;
    block->dmin = vec_from_halves(head[0] >> 16) * -BYTE_UNIT;
    UNROLL
    for (size_t j = 0; j < 2; j++) {
        vbits *bytes = j == 0 ? block->scale_bytes : block->minimum_bytes;
        bytes[0] = byte_field(head[1 + j], 0, 6, 0);
        bytes[1] = byte_field(head[3], 4 * j, 4, 0) | byte_field(head[1 + j], 6, 2, 4);
    }
}

/* Groups 2i and 2i + 1 are the nibbles of the same 32 bytes. In Q5_K, bit g of the 32 bytes after the scales
 * is the fifth bit of group g. */
INLINE struct piece q4_k_piece(struct block *block, struct block_format format, const struct band *band,
                               size_t group, size_t half)
{
    if (group % 2 == 0)
        load_codes(block->words[half], band, format.block_bytes - 128 + 16 * (group + half));
    if (group == 0 && format.type == QUANT_Q5_K)
        load_codes(block->high_bits[half], band, 16 + 16 * half);
    struct piece piece = { .group = group, .half = half };
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        piece.codes[i] = byte_field(block->words[half][i], group % 2 * 4, 4, 0);
        if (format.type == QUANT_Q5_K)
            piece.codes[i] = with_field(piece.codes[i], block->high_bits[half][i], group, 1, 4);
    }
    if (half == 0)
        return piece;
    piece.scale = piece_scale(block, format, group);
    piece.offset = scale_byte(block->minimum_bytes, group) * block->dmin;
    if (format.zero) /* centred, as above */
        piece.offset =
            vec_fma(scale_byte(block->scale_bytes, group), block->d * (float)format.zero, piece.offset);
    return piece;
}

/* Q6_K: four groups share 64 bytes, as low nibbles and then high nibbles, and 32 bytes of two-bit fields.
 * Then come 16 signed scales and an F16 factor. Pieces are taken in the order that shares their bytes. */
INLINE size_t q6_k_half_group(size_t piece)
{
    static const uint8_t order[16] = { 0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15 };
    return order[piece];
}

INLINE void read_q6_k_scales(struct block *block, const struct band *band)
{
    block->d = load_half(band, 208) * BYTE_UNIT;
    load_words(block->scale_bytes, band, 192);
}

INLINE struct piece q6_k_piece(struct block *block, struct block_format format, const struct band *band,
                               size_t index)
{
    size_t half_group = q6_k_half_group(index), quarter = half_group / 2 % 4;
    if (index % 2 == 0)
        load_codes(block->words[0], band, 64 * (half_group / 8) + 16 * (half_group % 4));
    if (index % 4 == 0)
        load_codes(block->high_bits[0], band, 128 + 4 * index);
    struct piece piece = { half_group / 2, half_group % 2, .scale = piece_scale(block, format, half_group) };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] = with_field(byte_field(block->words[0][i], quarter / 2 * 4, 4, 0),
                                    block->high_bits[0][i], 2 * quarter, 2, 4);
    return piece;
}

/* Q2_K: 16 bytes of scales and minimums as nibbles, 32 bytes of two-bit fields for each four groups, and two
 * F16 factors. */
INLINE void read_q2_k_scales(struct block *block, const struct band *band)
{
    vbits bytes[4];
    load_words(bytes, band, 68);
    block->d = vec_from_halves(bytes[3]) * BYTE_UNIT;
    block->dmin = vec_from_halves(bytes[3] >> 16) * -BYTE_UNIT;
    load_words(bytes, band, 0);
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        block->scale_bytes[i] = byte_field(bytes[i], 0, 4, 0);
        block->minimum_bytes[i] = byte_field(bytes[i], 4, 4, 0);
    }
}

INLINE struct piece q2_k_piece(struct block *block, struct block_format format, const struct band *band,
                               size_t group, size_t half)
{
    size_t index = 2 * group + half;
    if (group % 4 == 0)
        load_codes(block->words[half], band, 16 + 8 * group + 16 * half);
    struct piece piece = { group, half, .scale = piece_scale(block, format, index),
                           .offset = scale_byte(block->minimum_bytes, index) * block->dmin };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] = byte_field(block->words[half][i], group % 4 * 2, 2, 0);
    return piece;
}

/* Q3_K: 32 bytes of third bits as in Q5_K, two-bit fields as in Q2_K, 16 scales of 6 bits, and an F16 factor.
 * Here the codes are times 8, for Q6_K's zero, and the scales times 4, to be signed bytes. */
INLINE void read_q3_k_scales(struct block *block, const struct band *band)
{
    vbits bytes[4];
    load_words(bytes, band, 92);
    block->d = load_half(band, 108) * (BYTE_UNIT / 32);
    UNROLL
    for (size_t i = 0; i < 4; i++)
        block->scale_bytes[i] =
            (byte_field(bytes[1 + i % 2], i / 2 * 4, 4, 2) | byte_field(bytes[3], 2 * i, 2, 6)) ^ 0x80808080;
}

INLINE struct piece q3_k_piece(struct block *block, struct block_format format, const struct band *band,
                               size_t group, size_t half)
{
    if (group == 0)
        load_codes(block->high_bits[half], band, 16 * half);
    if (group % 4 == 0)
        load_codes(block->words[half], band, 32 + 8 * group + 16 * half);
    struct piece piece = { group, half, .scale = piece_scale(block, format, 2 * group + half) };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] = with_field(byte_field(block->words[half][i], group % 4 * 2, 2, 3),
                                    block->high_bits[half][i], group, 1, 5);
    return piece;
}

/* IQ4_XS: an F16 factor, the top two bits of 8 scales, their nibbles, and each group's nibbles as in IQ4_NL.
 * The scales, times 4, go to one word for the even groups and one for the odd. */
INLINE void read_iq4_xs_scales(struct block *block, const struct band *band)
{
    vbits head[4];
    load_words(head, band, 0);
    block->d = vec_from_halves(head[0]) * (BYTE_UNIT / 4);
    vbits spread = pick_byte(head[0], 2, 0x80808000) | pick_byte(head[0], 3, 0x80008080);
    vbits top_bits = byte_field(spread, 0, 4, 0) | byte_field(spread, 4, 4, 0) << 8;
    UNROLL
    for (size_t i = 0; i < 2; i++)
        block->scale_bytes[i] =
            (byte_field(head[1], 4 * i, 4, 2) | byte_field(top_bits, 2 * i, 2, 6)) ^ 0x80808080;
}

INLINE struct piece iq4_xs_piece(struct block *block, struct block_format format, const struct band *band,
                                 size_t group, size_t half)
{
    if (half == 0)
        load_codes(block->words[0], band, 8 + 16 * group);
    struct piece piece = { group, half, .scale = piece_scale(block, format, group % 2 * 4 + group / 2) };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        piece.codes[i] = iq4_levels(byte_field(block->words[0][i], 4 * half, 4, 0));
    return piece;
}

/* What the pieces of a large block share. */
INLINE void read_scales(struct block *block, struct block_format format, const struct band *band)
{
    if (format.type == QUANT_Q2_K)
        read_q2_k_scales(block, band);
    else if (format.type == QUANT_Q3_K)
        read_q3_k_scales(block, band);
    else if (format.type == QUANT_Q4_K || format.type == QUANT_Q5_K)
        read_q4_k_scales(block, band);
    else if (format.type == QUANT_Q6_K)
        read_q6_k_scales(block, band);
    else if (format.type == QUANT_IQ4_XS)
        read_iq4_xs_scales(block, band);
}

/* Piece i of the block at `band`, after the pieces before it. i is a constant. */
INLINE struct piece read_piece(struct block *block, struct block_format format, const struct band *band,
                               size_t i)
{
    if (i == 0)
        read_scales(block, format, band);
    switch (format.type) {
    case QUANT_Q8_0:
        return q8_0_piece(band, i);
    case QUANT_Q2_K:
        return q2_k_piece(block, format, band, i / 2, i % 2);
    case QUANT_Q3_K:
        return q3_k_piece(block, format, band, i / 2, i % 2);
    case QUANT_Q4_K:
    case QUANT_Q5_K:
        return q4_k_piece(block, format, band, i / 2, i % 2);
    case QUANT_Q6_K:
        return q6_k_piece(block, format, band, i);
    case QUANT_IQ4_XS:
        return iq4_xs_piece(block, format, band, i / 2, i % 2);
    default:
        return small_block_piece(block, format, band, i);
    }
}

#endif
