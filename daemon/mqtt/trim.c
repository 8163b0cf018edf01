/* Following the packets in a stream of bytes, and rewriting the length of those that are too long. */
#include "daemon/mqtt/trim.h"

#include <string.h>

#include "base/util.h"

#define MORE_DIGITS 0x80

static void write_length(struct trim *trim, size_t length)
{
    trim->n_head_bytes = 1;
    for (; length >= MORE_DIGITS; length >>= 7)
        trim->head[trim->n_head_bytes++] = (uint8_t)(length | MORE_DIGITS);
    trim->head[trim->n_head_bytes++] = (uint8_t)length;
}

static ssize_t read_head(struct trim *trim, struct byte_source source)
{
    while (trim->n_head_bytes < 2 ||
           (trim->n_head_bytes < sizeof trim->head && (trim->head[trim->n_head_bytes - 1] & MORE_DIGITS))) {
        ssize_t result = source.read(source.context, trim->head + trim->n_head_bytes, 1);
        if (result <= 0)
            return result;
        trim->n_head_bytes++;
    }
    size_t length = 0;
    for (size_t i = trim->n_head_bytes - 1; i > 0; i--)
        length = length << 7 | (trim->head[i] & (MORE_DIGITS - 1));
    trim->n_left_bytes = min_size(length, trim->max_bytes);
    trim->n_cut_bytes = trim->n_skip_bytes = length - trim->n_left_bytes;
    write_length(trim, trim->n_left_bytes);
    trim->has_head = true;
    return 1;
}

static ssize_t skip(struct trim *trim, struct byte_source source)
{
    char waste[16 * KIB];
    while (trim->n_skip_bytes > 0) {
        ssize_t result = source.read(source.context, waste, min_size(trim->n_skip_bytes, sizeof waste));
        if (result <= 0)
            return result;
        trim->n_skip_bytes -= (size_t)result;
    }
    return 1;
}

/* The cut lies before the last byte. So the reader sees a packet that is slow to arrive, rather than a broker
 * that does not answer its pings. */
static ssize_t read_body(struct trim *trim, struct byte_source source, uint8_t *data, size_t n_bytes)
{
    ssize_t result = trim->n_left_bytes == 1 ? skip(trim, source) : 1;
    if (result > 0)
        result = source.read(source.context, data,
                             min_size(n_bytes, trim->n_left_bytes - (trim->n_skip_bytes > 0)));
    if (result > 0)
        trim->n_left_bytes -= (size_t)result;
    return result;
}

static ssize_t give_head(struct trim *trim, uint8_t *data, size_t n_bytes)
{
    n_bytes = min_size(n_bytes, trim->n_head_bytes - trim->n_given_head_bytes);
    memcpy(data, trim->head + trim->n_given_head_bytes, n_bytes);
    trim->n_given_head_bytes += n_bytes;
    return (ssize_t)n_bytes;
}

ssize_t trim_read(struct trim *trim, struct byte_source source, void *data, size_t n_bytes)
{
    ssize_t result = trim->has_head ? 1 : read_head(trim, source);
    size_t n_given_bytes = 0;
    while (result > 0 && n_given_bytes < n_bytes && trim->has_head) {
        uint8_t *rest = (uint8_t *)data + n_given_bytes;
        result = trim->n_given_head_bytes < trim->n_head_bytes
                     ? give_head(trim, rest, n_bytes - n_given_bytes)
                     : read_body(trim, source, rest, n_bytes - n_given_bytes);
        n_given_bytes += result > 0 ? (size_t)result : 0;
        if (trim->n_given_head_bytes == trim->n_head_bytes && trim->n_left_bytes == 0)
            *trim = (struct trim){ .max_bytes = trim->max_bytes, .n_cut_bytes = trim->n_cut_bytes };
    }
    return n_given_bytes > 0 ? (ssize_t)n_given_bytes : result;
}

bool trim_is_between_packets(const struct trim *trim)
{
    return trim->n_given_head_bytes == 0;
}
