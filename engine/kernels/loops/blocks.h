/* From the file's quantized blocks to vectors of small integers and scales, and from floats to the 8-bit
 * groups that they are multiplied with. Rows and panels both build on this. */
#ifndef SLM_KERNELS_LOOPS_BLOCKS_H
#define SLM_KERNELS_LOOPS_BLOCKS_H

#include "kernels/loops/vector.h"

#define GROUP ((size_t)QUANT_GROUP_VALUES)
#define LOW_NIBBLES 0x0f0f0f0fu
#define SIGN_BITS 0x80808080u

/* Stands for every type without an unpacker here: quant_unpack first turns its rows into quant_groups. */
#define QUANT_GROUPS QUANT_COUNT

/* A weight is scale * (code - zero) + offset, with a code of n_bits unsigned bits. */
struct block_format {
    enum quant_type type;
    size_t block_bytes, block_groups;
    int n_bits, zero;
    bool has_offset;
    bool has_halves; /* each half of a group has its own scale and offset */
};

/* Calls CASE(format) with a constant that describes `type`. */
#define SWITCH_BLOCK_FORMAT(type, CASE)                                                                      \
    switch (type) {                                                                                          \
    case QUANT_Q4_0:                                                                                         \
        CASE(((struct block_format){ QUANT_Q4_0, 18, 1, 4, 8, false, false }));                              \
        break;                                                                                               \
    case QUANT_Q5_0:                                                                                         \
        CASE(((struct block_format){ QUANT_Q5_0, 22, 1, 5, 16, false, false }));                             \
        break;                                                                                               \
    case QUANT_Q8_0:                                                                                         \
        CASE(((struct block_format){ QUANT_Q8_0, 34, 1, 8, 128, false, false }));                            \
        break;                                                                                               \
    case QUANT_Q4_K:                                                                                         \
        CASE(((struct block_format){ QUANT_Q4_K, 144, 8, 4, 0, true, false }));                              \
        break;                                                                                               \
    case QUANT_Q5_K:                                                                                         \
        CASE(((struct block_format){ QUANT_Q5_K, 176, 8, 5, 0, true, false }));                              \
        break;                                                                                               \
    case QUANT_Q6_K:                                                                                         \
        CASE(((struct block_format){ QUANT_Q6_K, 210, 8, 6, 32, false, true }));                             \
        break;                                                                                               \
    default:                                                                                                 \
        CASE(((struct block_format){ QUANT_GROUPS, sizeof(struct quant_group), 1, 8, 128, true, true }));    \
    }

/* A row is read in chunks, each one large block or a small block per lane. A chunk is unpacked in steps of
 * one group per lane. */
INLINE size_t chunk_groups(struct block_format format)
{
    return format.block_groups > 1 ? format.block_groups : VEC_LANES;
}

INLINE size_t chunk_bytes(struct block_format format)
{
    return chunk_groups(format) / format.block_groups * format.block_bytes;
}

/* One step. Index 0 is the first 16 weights of each lane's group and index 1 the rest; without has_halves,
 * only scale[0] and offset[0] are set. */
struct step {
    vbits codes[2];
    vfloat scale[2], offset[2];
};

/* What a large block's steps share: Q6_K's 16 scales, or the 8 scales and 8 offsets of Q4_K and Q5_K. */
struct chunk_scales {
    vfloat values[16 / VEC_FLOATS];
};

INLINE struct chunk_scales scales_with_minimums(const uint8_t *block)
{
    /* Words 1 and 2 hold the first four scales and minimums, and in their top bits the top two bits of the
     * last four, whose low nibbles are in word 3. */
    lane_bits header;
    memcpy(&header, block, sizeof header);
    lane_bits low = __builtin_shufflevector(header, header, 1, 3, 2, 3) >> (lane_bits){ 0, 0, 0, 4 };
    lane_bits high = __builtin_shufflevector(header, header, 1, 1, 2, 2) >> 2;
    lane_bits fields = (low & (lane_bits){ 0x3f3f3f3f, LOW_NIBBLES, 0x3f3f3f3f, LOW_NIBBLES }) |
                       (high & (lane_bits){ 0, 0x30303030, 0, 0x30303030 });
    vfloat d = vec_splat_half(block), minus_dmin = -vec_splat_half(block + 2);
    struct chunk_scales scales;
    UNROLL
    for (size_t i = 0; i < 16; i += VEC_FLOATS) {
        vfloat factor = vec_select(vec_indexes() + (int)i < 8, d, minus_dmin);
        scales.values[i / VEC_FLOATS] = vec_to_float(vec_load_int8((const char *)&fields + i)) * factor;
    }
    return scales;
}

INLINE struct chunk_scales chunk_scales(struct block_format format, const uint8_t *chunk)
{
    struct chunk_scales scales = { 0 };
    if (format.type == QUANT_Q4_K || format.type == QUANT_Q5_K)
        return scales_with_minimums(chunk);
    if (format.type == QUANT_Q6_K) {
        UNROLL
        for (size_t i = 0; i < 16; i += VEC_FLOATS)
            scales.values[i / VEC_FLOATS] =
                vec_to_float(vec_load_int8(chunk + 192 + i)) * vec_splat_half(chunk + 208);
    }
    return scales;
}

/* Each word of a lane holds the number of that lane's group, the first being `group`. */
INLINE vbits lane_groups(size_t group)
{
    return ((vbits)vec_indexes() >> 2) + (uint32_t)group;
}

/* Q4_0 and Q5_0: F16 scale, for Q5_0 a word of fifth bits, then 16 bytes of low and high nibbles. */
INLINE struct step unpack_nibble_blocks(struct block_format format, const uint8_t *chunk, size_t n_groups)
{
    static const uint8_t bit_of_byte[16] = { 1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128 };
    static const uint8_t byte_of_bit[2][16] = { { 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3 },
                                                { 4, 4, 4, 4, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 5, 5 } };
    vbits heads = lanes_gather(chunk, format.block_bytes, n_groups);
    vbits nibbles = lanes_gather(chunk + format.block_bytes - 16, format.block_bytes, n_groups);
    struct step step = { .scale = { lanes_first_half(heads) } };
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        step.codes[half] = nibbles >> (4 * (uint32_t)half) & LOW_NIBBLES;
        if (format.type == QUANT_Q5_0) {
            vbits fifth_bits = lanes_shuffle(heads, lanes_repeat(byte_of_bit[half]));
            step.codes[half] = vec_flag_bytes(step.codes[half], fifth_bits, lanes_repeat(bit_of_byte), 16);
        }
    }
    return step;
}

/* Q8_0: F16 scale, then 32 signed bytes. A quant_group: 32 signed bytes, then four floats. */
INLINE struct step unpack_byte_blocks(struct block_format format, const uint8_t *chunk, size_t n_groups)
{
    const uint8_t *codes = format.type == QUANT_Q8_0 ? chunk + 2 : chunk;
    struct step step = { .codes = { lanes_gather(codes, format.block_bytes, n_groups) ^ SIGN_BITS,
                                    lanes_gather(codes + 16, format.block_bytes, n_groups) ^ SIGN_BITS } };
    if (format.type == QUANT_Q8_0) {
        step.scale[0] = lanes_first_half(lanes_gather(chunk, format.block_bytes, n_groups));
        return step;
    }
    vbits floats = lanes_gather(chunk + GROUP, format.block_bytes, n_groups);
    UNROLL
    for (uint32_t half = 0; half < 2; half++) {
        vbits word = (vbits){ 0 } + 0x03020100 + half * 0x04040404;
        step.scale[half] = (vfloat)lanes_shuffle(floats, word);
        step.offset[half] = (vfloat)lanes_shuffle(floats, word + 0x08080808);
    }
    return step;
}

/* Q4_K and Q5_K: groups 2i and 2i + 1 are the low and high nibbles of the same 32 bytes. Bit i of the 32
 * bytes before the nibbles is the fifth bit of Q5_K's group i. */
INLINE struct step unpack_q4_k(struct block_format format, const uint8_t *block,
                               const struct chunk_scales *scales, size_t group)
{
    static const int pieces[2][4] = { { 0, 0, 2, 2 }, { 1, 1, 3, 3 } };
    const uint8_t *nibbles = block + format.block_bytes - 128 + group / 4 * 64;
    struct step step = { .scale = { lanes_spread(scales->values, group, 1) },
                         .offset = { lanes_spread(scales->values, 8 + group, 1) } };
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vbits bytes = lanes_pick(nibbles, pieces[half], group % 4);
        step.codes[half] = bytes >> (lane_groups(group) % 2 * 4) & LOW_NIBBLES;
        if (format.type == QUANT_Q5_K)
            step.codes[half] = vec_flag_bytes(step.codes[half], lanes_repeat(block + 16 + 16 * half),
                                              0x01010101u << lane_groups(group), 16);
    }
    return step;
}

/* Q6_K: four groups share 64 bytes, as low nibbles and then high nibbles, and 32 bytes of two-bit fields. */
INLINE struct step unpack_q6_k(const uint8_t *block, const struct chunk_scales *scales, size_t group)
{
    static const int pieces[2][4] = { { 0, 2, 0, 2 }, { 1, 3, 1, 3 } };
    vbits quarter = lane_groups(group % 4);
    struct step step = { 0 };
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vbits low = lanes_pick(block + group / 4 * 64, pieces[half], group % 4) >> (quarter / 2 * 4);
        vbits high = lanes_repeat(block + 128 + group / 4 * 32 + 16 * half) >> (quarter * 2) << 4;
        step.codes[half] = (low & LOW_NIBBLES) | (high & 0x30303030);
        step.scale[half] = lanes_spread(scales->values, 2 * group + half, 2);
    }
    return step;
}

/* The step that starts at `group` of a chunk. Only a row's last chunk has fewer than chunk_groups. */
INLINE struct step unpack_step(struct block_format format, const uint8_t *chunk,
                               const struct chunk_scales *scales, size_t group, size_t n_groups)
{
    switch (format.type) {
    case QUANT_Q4_0:
    case QUANT_Q5_0:
        return unpack_nibble_blocks(format, chunk, n_groups);
    case QUANT_Q4_K:
    case QUANT_Q5_K:
        return unpack_q4_k(format, chunk, scales, group);
    case QUANT_Q6_K:
        return unpack_q6_k(chunk, scales, group);
    default:
        return unpack_byte_blocks(format, chunk, n_groups);
    }
}

/* Rounds one group of activations to integers from -127 to 127, and returns their scale. */
INLINE float round_group(vint rounded[GROUP / VEC_FLOATS], const float *x)
{
    vfloat magnitudes = { 0 };
    UNROLL
    for (size_t i = 0; i < GROUP; i += VEC_FLOATS)
        magnitudes = vec_max(magnitudes, (vfloat)((vbits)vec_load(x + i) & 0x7fffffff));
    float largest = vec_largest(magnitudes), inverse = largest > QUANTIZE_FLOOR ? 127 / largest : 0;
    UNROLL
    for (size_t i = 0; i < GROUP; i += VEC_FLOATS)
        rounded[i / VEC_FLOATS] = vec_round(vec_load(x + i) * inverse);
    return largest * (1.0f / 127);
}

#endif
