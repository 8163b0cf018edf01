/* Reading and writing the frames of RFC 6455, section 5.2. A server's are never masked. */
#include "daemon/mqtt/reframe.h"

#include <string.h>

#include "base/util.h"

#define CONTROL_BIT 0x08
#define FINAL_BINARY_FRAME 0x82
#define LENGTH_IN_16_BITS 126
#define LENGTH_IN_64_BITS 127

/* As far as the bytes that have come can tell. */
static size_t head_size(const struct reframe *reframe)
{
    if (reframe->n_head_bytes < 2)
        return 2;
    size_t length = reframe->head[1] & 0x7f;
    if (reframe->head[0] & CONTROL_BIT)
        return min_size(2 + length, sizeof reframe->head);
    return length == LENGTH_IN_64_BITS ? 10 : length == LENGTH_IN_16_BITS ? 4 : 2;
}

static void take_head(struct reframe *reframe)
{
    if (reframe->head[0] & CONTROL_BIT) {
        memcpy(reframe->control, reframe->head, reframe->n_head_bytes);
        reframe->n_control_bytes = reframe->n_head_bytes;
    } else {
        reframe->n_left_bytes = reframe->n_head_bytes == 2 ? reframe->head[1] & 0x7f : 0;
        for (size_t i = 2; i < reframe->n_head_bytes; i++)
            reframe->n_left_bytes = reframe->n_left_bytes << 8 | reframe->head[i];
    }
    reframe->n_head_bytes = 0;
}

/* A byte_source of what the data frames hold. */
static ssize_t read_content(void *context, void *data, size_t n_bytes)
{
    struct reframe *reframe = context;
    struct byte_source source = reframe->source;
    while (reframe->n_left_bytes == 0) {
        ssize_t result = source.read(source.context, reframe->head + reframe->n_head_bytes,
                                     head_size(reframe) - reframe->n_head_bytes);
        if (result <= 0)
            return result;
        reframe->n_head_bytes += (size_t)result;
        if (reframe->n_head_bytes == head_size(reframe))
            take_head(reframe);
    }
    ssize_t result = source.read(source.context, data, min_size(n_bytes, reframe->n_left_bytes));
    if (result > 0)
        reframe->n_left_bytes -= (size_t)result;
    return result;
}

static void prepend(struct reframe *reframe, const uint8_t *data, size_t n_bytes)
{
    reframe->out_begin -= n_bytes;
    memcpy(reframe->out + reframe->out_begin, data, n_bytes);
}

/* paho frees the part of a packet that it has, if a ping comes before the rest. */
static ssize_t make_frames(struct reframe *reframe, struct trim *trim)
{
    bool may_ping = trim_is_between_packets(trim);
    reframe->out_begin = reframe->out_end = sizeof reframe->out - REFRAME_DATA_BYTES;
    ssize_t result = trim_read(trim, (struct byte_source){ read_content, reframe },
                               reframe->out + reframe->out_begin, REFRAME_DATA_BYTES);
    if (result > 0) {
        bool is_long = result >= LENGTH_IN_16_BITS;
        uint8_t head[] = { FINAL_BINARY_FRAME, is_long ? LENGTH_IN_16_BITS : (uint8_t)result,
                           (uint8_t)(result >> 8), (uint8_t)result };
        reframe->out_end += (size_t)result;
        prepend(reframe, head, is_long ? 4 : 2);
    }
    if (may_ping) {
        prepend(reframe, reframe->control, reframe->n_control_bytes);
        reframe->n_control_bytes = 0;
    }
    return reframe->out_begin < reframe->out_end ? 1 : result;
}

ssize_t reframe_read(struct reframe *reframe, struct trim *trim, struct byte_source source, void *data,
                     size_t n_bytes)
{
    reframe->source = source;
    ssize_t result = reframe->out_begin < reframe->out_end ? 1 : make_frames(reframe, trim);
    if (result <= 0)
        return result;
    n_bytes = min_size(n_bytes, reframe->out_end - reframe->out_begin);
    memcpy(data, reframe->out + reframe->out_begin, n_bytes);
    reframe->out_begin += n_bytes;
    return (ssize_t)n_bytes;
}
