/* The integer sums of one token's product with four rows. Codes are not transposed: a vector has 16 of one
 * row, each step is taken for the four rows in turn, and bytes are loaded a piece ahead. */
#ifndef SLM_KERNELS_ARM_ROW_SUMS_H
#define SLM_KERNELS_ARM_ROW_SUMS_H

#include "kernels/arm/ordered.h"

#define FOR_ROWS(r)                                                                                          \
    UNROLL                                                                                                   \
    for (size_t r = 0; (r) < 4; (r)++)

/* For in_register. Four sums take turns with four others, which without sdot hold wide products. */
enum { SUM_REGISTERS = 0, OTHER_SUM_REGISTERS = 4, CODE_REGISTERS = 8, TOTAL_REGISTER = 12 };

/* Where the codes of a piece are, in a run of blocks. loops/blocks.h describes the layouts. */
struct code_place {
    size_t group, half;
    size_t low, shift, n_bits; /* the 16 bytes with their low bits, and those bits of each */
    size_t high;               /* the bytes with the other bits */
};

/* Pieces are taken in the order that shares their bytes. */
INLINE struct code_place place_of(struct block_format format, size_t piece)
{
    size_t index = format.type == QUANT_Q6_K ? q6_k_half_group(piece)
                   : format.has_halves       ? piece % 8 * 2 + piece / 8
                                             : piece;
    size_t g = index / 2, half = index % 2, at = 16 * half, end = (g + 1) * format.block_bytes;
    size_t of_four = g / 4 * 32 + at, of_two = g / 2 * 32 + at; /* groups that share 32 bytes */
    switch (format.type) {
    case QUANT_Q8_0:
        return (struct code_place){ g, half, end - 32 + at, 0, 8, 0 };
    case QUANT_Q2_K:
        return (struct code_place){ g, half, 16 + of_four, g % 4 * 2, 2, 0 };
    case QUANT_Q3_K:
        return (struct code_place){ g, half, 32 + of_four, g % 4 * 2, 2, at };
    case QUANT_Q4_K:
    case QUANT_Q5_K:
        return (struct code_place){ g, half, format.block_bytes - 128 + of_two, g % 2 * 4, 4, 16 + at };
    case QUANT_Q6_K:
        return (struct code_place){ g, half, g / 4 * 64 + g % 2 * 32 + at, g / 2 % 2 * 4, 4, 128 + of_four };
    case QUANT_IQ4_XS:
        return (struct code_place){ g, half, 8 + 16 * g, 4 * half, 4, 0 };
    default:
        return (struct code_place){ g, half, end - 16, 4 * half, 4, end - 20 };
    }
}

/* Such codes are centred as they are read: their top bit is flipped, and becomes the sign. */
INLINE bool has_high_bits(struct block_format format)
{
    return format.zero >= 16;
}

/* Q4_K and Q5_K go back and forth between two sets of bytes. */
INLINE size_t byte_sets(struct block_format format)
{
    return format.type == QUANT_Q4_K || format.type == QUANT_Q5_K ? 2 : 1;
}

INLINE bool has_new_bytes(struct block_format format, size_t piece, bool high)
{
    if (piece < byte_sets(format))
        return true;
    struct code_place now = place_of(format, piece), before = place_of(format, piece - byte_sets(format));
    return high ? now.high != before.high : now.low != before.low;
}

struct code_bytes {
    vbits low[4], high[4]; /* by row */
};

INLINE void load_bytes(struct code_bytes *bytes, struct block_format format, const struct band *band,
                       size_t piece, size_t r)
{
    struct code_place place = place_of(format, piece);
    const uint8_t *row = band->rows[r];
    if (has_high_bits(format) && has_new_bytes(format, piece, true))
        bytes->high[r] = has_flags(format) ? load_word_here(row + place.high) : load_here(row + place.high);
    if (has_new_bytes(format, piece, false))
        bytes->low[r] = load_here(row + place.low);
}

/* The signed codes, with anything in place of their low bits. */
INLINE void read_tops(vbits tops[4], vbits high[4], struct block_format format, size_t piece)
{
    struct code_place place = place_of(format, piece);
    if (has_new_bytes(format, piece, true))
        FOR_ROWS (r)
            high[r] = format.type == QUANT_Q6_K ? BINARY("eor", "16b", high[r], vdupq_n_u8(0xaa))
                                                : UNARY("mvn %0.16b, %1.16b", high[r]);
    if (format.type == QUANT_Q6_K) {
        FOR_ROWS (r)
            tops[r] = place.group % 4 == 3 ? high[r] : SHIFTED("shl", high[r], 6 - place.group % 4 * 2);
        FOR_ROWS (r)
            tops[r] = SHIFTED("sshr", tops[r], 2);
    } else if (has_flags(format)) {
        FOR_ROWS (r)
            tops[r] = look_up(high[r], ((vbits){ 0, 0, 1, 1 } + 2 * (uint32_t)place.half) * 0x01010101);
        FOR_ROWS (r)
            tops[r] = BINARY("cmtst", "16b", tops[r], vdupq_n_u64(0x8040201008040201));
    } else {
        uint8x16_t bit = vdupq_n_u8((uint8_t)(1 << place.group));
        FOR_ROWS (r)
            tops[r] = in_register(BINARY("cmtst", "16b", high[r], bit), CODE_REGISTERS + r);
    }
}

/* Some of Q2_K's codes are left this many bits up, where the sums have room for that. */
INLINE size_t kept_shift(struct block_format format, size_t group)
{
    size_t shift = group % 4 * 2;
    return format.type == QUANT_Q2_K && shift <= (DOT_WORDS ? 4 : 2) ? shift : 0;
}

/* `low` has been shifted already, unless its bits are the highest. */
INLINE vbits join_bits(struct block_format format, vbits tops, vbits low, struct code_place place)
{
    uint8x16_t mask = vdupq_n_u8((uint8_t)field_mask(place.n_bits, kept_shift(format, place.group)));
    bool is_highest = place.shift + place.n_bits == 8;
    if (place.n_bits == 8)
        return low;
    if (!has_high_bits(format))
        return is_highest ? SHIFTED("ushr", low, place.shift) : BINARY("and", "16b", low, mask);
    if (!is_highest)
        return UPDATED(tops, "bit %0.16b, %1.16b, %2.16b", low, mask);
    return place.shift == 4 ? UPDATED(tops, "sri %0.16b, %1.16b, 4", low, low)
                            : UPDATED(tops, "sri %0.16b, %1.16b, 6", low, low);
}

/* Also loads the bytes that take the place of this piece's. */
INLINE void read_codes(vbits codes[4], struct code_bytes *bytes, struct block_format format,
                       const struct band *band, size_t piece, size_t n_pieces)
{
    struct code_place place = place_of(format, piece);
    bool is_inside = place.shift > kept_shift(format, place.group) && place.shift + place.n_bits < 8;
    vbits tops[4] = { 0 };
    if (has_high_bits(format))
        read_tops(tops, bytes->high, format, piece);
    FOR_ROWS (r)
        codes[r] = is_inside ? SHIFTED("ushr", bytes->low[r], place.shift) : bytes->low[r];
    FOR_ROWS (r) {
        codes[r] = join_bits(format, tops[r], codes[r], place);
        if (has_high_bits(format))
            codes[r] = in_register(codes[r], CODE_REGISTERS + r);
        if (piece + byte_sets(format) < n_pieces)
            load_bytes(bytes, format, band, piece + byte_sets(format), r);
    }
}

/* Otherwise a row's sum is in two parts of 16 bits, each of them at most 16 * 16 * 127. */
INLINE bool has_word_sums(struct block_format format)
{
    return DOT_WORDS || format.is_wide;
}

/* Q4_0's codes alone are not centred. */
INLINE const uint32_t *start_of(struct block_format format, const struct input_chunk *x, size_t group)
{
    return format.type == QUANT_Q4_0 ? &x->starts_8[group] : zero_word();
}

/* With sdot, the sums have been given their start. Without it, two products of any codes fit in 16 bits,
 * since values are from -127. */
INLINE void add_products(vbits sums[4], struct block_format format, const vbits codes[4], vbits values,
                         size_t piece)
{
    if (DOT_WORDS) {
        size_t first = piece * group_segments(format) / 2 % 2 ? OTHER_SUM_REGISTERS : SUM_REGISTERS;
        FOR_ROWS (r)
            sums[r] =
                in_register(UPDATED(sums[r], "sdot %0.4s, %1.16b, %2.16b", codes[r], values), first + r);
        return;
    }
    bool begins = format.has_halves || piece % 2 == 0;
    size_t first = format.is_wide ? OTHER_SUM_REGISTERS : SUM_REGISTERS;
    vbits products[4];
    FOR_ROWS (r)
        products[r] = begins || format.is_wide
                          ? RESULT_OF("smull %0.8h, %1.8b, %2.8b", codes[r], values)
                          : UPDATED(sums[r], "smlal %0.8h, %1.8b, %2.8b", codes[r], values);
    FOR_ROWS (r)
        products[r] =
            in_register(UPDATED(products[r], "smlal2 %0.8h, %1.16b, %2.16b", codes[r], values), first + r);
    FOR_ROWS (r) {
        if (!format.is_wide)
            sums[r] = products[r];
        else if (begins)
            sums[r] = UNARY("saddlp %0.4s, %1.8h", products[r]);
        else
            sums[r] = in_register(add_short_pairs(sums[r], products[r]), SUM_REGISTERS + r);
    }
}

INLINE vbits add_pairs(struct block_format format, const vbits v[2])
{
    return has_word_sums(format) ? BINARY("addp", "4s", v[0], v[1]) : BINARY("addp", "8h", v[0], v[1]);
}

/* Adds the previous segment's sums in pairs, and starts the next one's. */
INLINE void begin_segment(vbits sums[4], vbits pairs[2], struct block_format format, const uint32_t *start,
                          bool is_first)
{
    vbits fresh[4] = { 0 };
    FOR_ROWS (r) {
        if (!is_first && (r == 1 || r == 2))
            pairs[r - 1] = add_pairs(format, &sums[2 * (r - 1)]);
        if (DOT_WORDS)
            fresh[r] = load_word_here(start);
    }
    FOR_ROWS (r)
        sums[r] = fresh[r];
}

INLINE size_t piece_segment(struct block_format format, size_t piece)
{
    struct code_place place = place_of(format, piece);
    return segment_of(format, place.group, place.half);
}

INLINE vbits load_values(struct block_format format, const uint32_t *words, size_t piece)
{
    struct code_place place = place_of(format, piece);
    return load_here(&words[8 * place.group + 4 * place.half]);
}

/* Of the lines ahead of each row, the second pass fetches the last. */
INLINE size_t last_line(struct block_format format, size_t n_groups)
{
    return (n_groups / format.block_groups * format.block_bytes - 1) / 64;
}

/* Piece i's share of the others. */
INLINE void prefetch_rows(struct block_format format, const struct band *band, size_t i, size_t n_pieces)
{
    size_t n_lines = 4 * last_line(format, n_pieces / 2);
    UNROLL
    for (size_t j = i * n_lines / n_pieces; j < (i + 1) * n_lines / n_pieces; j++)
        prefetch_near(band->rows[j % 4], AHEAD_BYTES + j / 4 * 64);
}

/* Word r of a segment's total is row r's. A segment is added up while the next ones are multiplied. Of
 * small blocks, `heads` gets the first one's first words, which are loaded while the last sums arrive. */
INLINE void sum_segments(vbits *totals, vbits heads[4], struct block_format format, const struct band *band,
                         const struct input_chunk *x, size_t first_group, size_t n_groups)
{
    static const int8_t levels[16] = QUANT_IQ4_LEVELS;
    size_t n_pieces = 2 * n_groups;
    const uint32_t *words = &x->words[8 * first_group];
    struct code_bytes sets[2];
    UNROLL
    for (size_t i = 0; i < 4 * byte_sets(format); i++)
        load_bytes(&sets[i / 4], format, band, i / 4, i % 4);
    vbits values = load_values(format, words, 0), sums[4] = { 0 }, pairs[2] = { 0 }, total = { 0 };
    UNROLL
    for (size_t i = 0; i < n_pieces; i++) {
        bool begins = format.has_halves || i % 2 == 0, ends = format.has_halves || i % 2 == 1;
        vbits codes[4];
        if (i == 0) /* while the first bytes arrive */
            begin_segment(sums, pairs, format, start_of(format, x, first_group), true);
        read_codes(codes, &sets[i % byte_sets(format)], format, band, i, n_pieces);
        prefetch_rows(format, band, i, n_pieces);
        if (ends && i >= 2)
            totals[piece_segment(format, i - 2)] = total;
        if (begins && i > 0)
            begin_segment(sums, pairs, format, start_of(format, x, first_group + i / 2), false);
        if (format.type == QUANT_IQ4_NL || format.type == QUANT_IQ4_XS)
            FOR_ROWS (r)
                codes[r] = look_up(lanes_repeat(levels), codes[r]);
        add_products(sums, format, codes, values, i);
        if (begins && i > 0)
            total = add_pairs(format, pairs);
        if (i + 1 < n_pieces)
            values = load_values(format, words, i + 1);
    }
    FOR_ROWS (r) {
        if (format.block_groups == 1)
            heads[r] = load_word_here(band->rows[r]);
        if (r % 2 == 0)
            pairs[r / 2] = add_pairs(format, &sums[r]);
    }
    if (format.has_halves)
        totals[piece_segment(format, n_pieces - 2)] = total;
    totals[piece_segment(format, n_pieces - 1)] = add_pairs(format, pairs);
}

#endif
