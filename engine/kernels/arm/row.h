/* The product of loops/rows.h for one token. The results are those of segment_add, bit for bit.
 *
 * A first pass gives the integer sums of some groups, and a second one scales them. There, each segment is
 * one step behind the last, so that other work lies between an instruction and the use of its result. */
#ifndef SLM_KERNELS_ARM_ROW_H
#define SLM_KERNELS_ARM_ROW_H

#include "kernels/arm/row_sums.h"

enum scaling_step { STEP_PICK, STEP_WIDEN, STEP_CONVERT, STEP_SCALE, STEP_ADD, N_SCALING_STEPS };

/* A segment on its way through those steps. */
struct scaling {
    vbits heads[4]; /* the first word of a small block, by row */
    vbits scale, offset, sum, start;
};

/* The steps to scale_byte(bytes, i) * factor. */
INLINE vbits byte_step(vbits v, const vbits bytes[4], const vbits picks[4], size_t i, vfloat factor,
                       enum scaling_step step)
{
    return step == STEP_PICK      ? look_up(bytes[i / 4], picks[i % 4])
           : step == STEP_WIDEN   ? UNARY("scvtf %0.4s, %1.4s, 24", v)
           : step == STEP_CONVERT ? BINARY("fmul", "4s", v, factor)
                                  : v;
}

INLINE void scale_from_bytes(struct scaling *s, struct block_format format, const struct block *block,
                             const vbits picks[4], size_t segment, enum scaling_step step)
{
    size_t i = format.type == QUANT_IQ4_XS ? segment % 2 * 4 + segment / 2 : segment;
    s->scale = byte_step(s->scale, block->scale_bytes, picks, i, block->d, step);
    if (format.has_offset)
        s->offset = byte_step(s->offset, block->minimum_bytes, picks, i, block->dmin, step);
}

/* A small block begins with an F16 scale, and perhaps an F16 offset. */
INLINE void scale_from_halves(struct scaling *s, struct block_format format, enum scaling_step step)
{
    if (step == STEP_PICK) {
        s->heads[0] = BINARY("zip1", "4h", s->heads[0], s->heads[1]);
        s->heads[2] = BINARY("zip1", "4h", s->heads[2], s->heads[3]);
    } else if (step == STEP_WIDEN) {
        s->heads[0] = format.has_offset ? BINARY("zip1", "4s", s->heads[0], s->heads[2])
                                        : BINARY("zip1", "2s", s->heads[0], s->heads[2]);
    } else if (step == STEP_CONVERT) {
        s->scale = UNARY("fcvtl %0.4s, %1.4h", s->heads[0]);
        if (format.has_offset)
            s->offset = UNARY("fcvtl2 %0.4s, %1.8h", s->heads[0]);
    }
}

/* Undoes kept_shift. */
INLINE vbits convert_sum(vbits sum, size_t shift)
{
    return shift == 2   ? UNARY("scvtf %0.4s, %1.4s, 2", sum)
           : shift == 4 ? UNARY("scvtf %0.4s, %1.4s, 4", sum)
                        : UNARY("scvtf %0.4s, %1.4s", sum);
}

INLINE void scale_sum(struct scaling *s, struct block_format format, const vbits *sum, const uint32_t *start,
                      size_t group, enum scaling_step step)
{
    if (step == STEP_PICK) {
        /* With these formats, the first pass has no registers to spare. */
        s->sum = format.has_halves || has_high_bits(format) ? load_here(sum) : *sum;
        s->start = vld1q_dup_u32(start);
    } else if (step == STEP_WIDEN && !has_word_sums(format)) {
        s->sum = UNARY("saddlp %0.4s, %1.8h", s->sum);
        if (format.type == QUANT_Q4_0)
            s->sum = add_short_pairs(s->sum, s->start);
    } else if (step == STEP_CONVERT) {
        s->sum = convert_sum(s->sum, kept_shift(format, group));
    } else if (step == STEP_SCALE) {
        s->sum = BINARY("fmul", "4s", s->sum, s->scale);
        if (format.has_offset && format.zero) /* centred, as the codes are */
            s->offset =
                UPDATED(s->offset, "fmla %0.4s, %1.4s, %2.4s", s->scale, vec_splat((float)format.zero));
    }
}

/* The second pass. */
struct scaler {
    const struct input_chunk *x;
    size_t first_group;
    struct block block;
    vbits picks[4]; /* the indexes of scale_byte */
    struct scaling scalings[2 * CHUNK_GROUPS];
    vbits x_scales[2], x_sums[4];
    vfloat total, offsets;
};

INLINE void begin_block(struct scaler *scaler, struct block_format format, const struct band *band)
{
    static const vbits picks[4] = { { 0x00808080, 0x04808080, 0x08808080, 0x0c808080 },
                                    { 0x01808080, 0x05808080, 0x09808080, 0x0d808080 },
                                    { 0x02808080, 0x06808080, 0x0a808080, 0x0e808080 },
                                    { 0x03808080, 0x07808080, 0x0b808080, 0x0f808080 } };
    UNROLL
    for (size_t i = 0; i < 4; i++)
        scaler->picks[i] = load_here(&picks[i]);
    read_scales(&scaler->block, format, band);
    if (format.type == QUANT_Q3_K)
        scaler->block.d *= 8; /* as q3_k_piece's codes are */
}

INLINE void take_step(struct scaler *scaler, struct block_format format, const vbits *sums, size_t i,
                      enum scaling_step step)
{
    size_t segment = nth_segment(format, i);
    size_t group = segment / group_segments(format), first = scaler->first_group;
    struct scaling *s = &scaler->scalings[i];
    if (format.block_groups == 1)
        scale_from_halves(s, format, step);
    else
        scale_from_bytes(s, format, &scaler->block, scaler->picks, segment, step);
    scale_sum(s, format, &sums[segment], start_of(format, scaler->x, first + group), group, step);
    if (step == STEP_CONVERT) {
        if (segment % (4 * group_segments(format)) == 0)
            scaler->x_scales[group / 4] = load_here(&scaler->x->scales[first + group]);
        if (format.has_offset && segment % 4 == 0)
            scaler->x_sums[segment / 4] = load_here(segment_sum(format, scaler->x, first + segment));
    } else if (step == STEP_ADD) {
        vfloat total = add_times_word(scaler->total, s->sum, scaler->x_scales[group / 4], group % 4);
        scaler->total = (vfloat)in_register((vbits)total, TOTAL_REGISTER);
        if (!format.has_offset)
            return;
        vfloat offsets = add_times_word(scaler->offsets, s->offset, scaler->x_sums[segment / 4], segment % 4);
        scaler->offsets = (vfloat)in_register((vbits)offsets, SUM_REGISTERS);
    }
}

INLINE void add_groups(vfloat *total, vfloat *offsets, struct block_format format, struct band *band,
                       const struct input_chunk *x, size_t first_group, size_t n_groups)
{
    size_t n_segments = n_groups * group_segments(format);
    vbits sums[2 * CHUNK_GROUPS];
    struct scaler scaler = { x, first_group, .total = *total, .offsets = *offsets };
    sum_segments(sums, scaler.scalings[0].heads, format, band, x, first_group, n_groups);
    if (format.block_groups > 1)
        begin_block(&scaler, format, band);
#pragma GCC unroll 32
    for (size_t turn = 1; turn < n_segments + N_SCALING_STEPS; turn++) {
        UNROLL
        for (size_t step = 0; step < N_SCALING_STEPS; step++) {
            /* A small block's heads are loaded a turn ahead, between the steps of the others. */
            if (format.block_groups == 1 && turn < n_segments && step < 4)
                scaler.scalings[turn].heads[step] =
                    load_word_here(band->rows[step] + turn * format.block_bytes);
            if (turn > step && turn - step - 1 < n_segments)
                take_step(&scaler, format, sums, turn - step - 1, step);
        }
        if (turn >= n_segments && turn < n_segments + 4)
            prefetch_near(band->rows[turn - n_segments], AHEAD_BYTES + 64 * last_line(format, n_groups));
    }
    *total = scaler.total;
    *offsets = scaler.offsets;
    band_advance(band, n_groups / format.block_groups * format.block_bytes);
}

INLINE vfloat add_for_one(vfloat total, struct block_format format, struct band *band,
                          const struct input_chunk *x, size_t n_groups)
{
    vfloat offsets = { 0 };
    if (format.block_groups > 1 || __builtin_expect(n_groups == CHUNK_GROUPS, 1)) {
        add_groups(&total, &offsets, format, band, x, 0, CHUNK_GROUPS);
    } else {
        for (size_t g = 0; g < n_groups; g++) {
            band_advance(band, 0); /* or gcc works out the addresses of both cases ahead of the choice */
            add_groups(&total, &offsets, format, band, x, g, 1);
        }
    }
    return format.has_offset ? total + offsets : total;
}

#endif
