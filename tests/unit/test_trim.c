/* Cutting packets short, bare and inside WebSocket frames, however the bytes are split on their way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/mqtt/reframe.h"
#include "tests/support/support.h"

#define MAX_BYTES 40000 /* more than one new frame holds */
#define DRY (-1)

static const size_t lengths[] = { 0, 1,       2,   127, 128, MAX_BYTES - 1, MAX_BYTES, MAX_BYTES + 1,
                                  0, 3 * MIB, 125, 5 };
static const char ping[] = "\x89\x03png";

struct stream {
    char *data;
    size_t n_bytes, at;
    uint64_t random;
    bool was_dry;
};

/* Runs dry at random, and gives pieces of random length. */
static ssize_t read_stream(void *context, void *data, size_t n_bytes)
{
    struct stream *stream = context;
    stream->was_dry = stream->at == stream->n_bytes || support_random(&stream->random) % 3 == 0;
    if (stream->was_dry)
        return stream->at == stream->n_bytes ? 0 : DRY;
    n_bytes = min_size(1 + support_random(&stream->random) % n_bytes, stream->n_bytes - stream->at);
    memcpy(data, stream->data + stream->at, n_bytes);
    stream->at += n_bytes;
    return (ssize_t)n_bytes;
}

/* Of a packet that is longer than max_bytes, the start and the last byte. */
static struct stream make_packets(size_t max_bytes)
{
    struct stream stream = { 0 };
    FILE *out = open_memstream(&stream.data, &stream.n_bytes);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        size_t length = min_size(lengths[i], max_bytes), rest = length;
        fputc(0x30, out);
        for (; rest >= 128; rest /= 128)
            fputc((int)(rest % 128 + 128), out);
        fputc((int)rest, out);
        for (size_t at = 1; at <= length; at++)
            fputc((int)((at == length ? lengths[i] : at) % 251), out);
    }
    fclose(out);
    return stream;
}

/* Frames of all three sizes of header, without regard to packets, each after a ping. */
static struct stream make_frames(struct stream packets, uint64_t random)
{
    struct stream stream = { .random = random };
    FILE *out = open_memstream(&stream.data, &stream.n_bytes);
    for (size_t at = 0, length; at < packets.n_bytes; at += length) {
        length =
            min_size(support_random(&random) >> (15 + support_random(&random) % 16), packets.n_bytes - at);
        int n_digits = length > 65535 ? 8 : length > 125 ? 2 : 0;
        fprintf(out, "%s\x82%c", ping, n_digits == 8 ? 127 : n_digits == 2 ? 126 : (int)length);
        while (n_digits-- > 0)
            fputc((int)((uint64_t)length >> 8 * n_digits & 255), out);
        fwrite(packets.data + at, 1, length, out);
    }
    fclose(out);
    free(packets.data);
    return stream;
}

static void test_bare_packets(void **state)
{
    (void)state;
    struct stream in = make_packets(SIZE_MAX), expected = make_packets(MAX_BYTES);
    for (uint64_t seed = 0; seed < 50; seed++) {
        struct trim trim = { .max_bytes = MAX_BYTES };
        size_t n_packets = 0;
        in.at = expected.at = 0;
        for (char piece[5000]; expected.at < expected.n_bytes;) {
            size_t n_asked_bytes = seed % 2 ? sizeof piece : 1 + support_random(&in.random) % 3;
            ssize_t result = trim_read(&trim, (struct byte_source){ read_stream, &in }, piece, n_asked_bytes);
            assert_int_not_equal(result, 0);
            if (result == DRY) {
                assert_true(in.was_dry);
                continue;
            }
            assert_memory_equal(piece, expected.data + expected.at, (size_t)result);
            expected.at += (size_t)result;
            if (trim_is_between_packets(&trim)) {
                assert_int_equal(trim.n_cut_bytes,
                                 lengths[n_packets] - min_size(lengths[n_packets], MAX_BYTES));
                n_packets++;
            } else {
                assert_true((size_t)result == n_asked_bytes || in.was_dry);
            }
        }
        assert_int_equal(n_packets, COUNT_OF(lengths));
        assert_int_equal(in.at, in.n_bytes);
    }
    free(in.data);
    free(expected.data);
}

/* Once a frame has begun, all of it must be there. */
static bool read_framed(struct reframe *reframe, struct trim *trim, struct stream *in, uint8_t *data,
                        size_t n_bytes, bool may_be_dry)
{
    ssize_t result = reframe_read(reframe, trim, (struct byte_source){ read_stream, in }, data, n_bytes);
    if (may_be_dry && result == DRY && in->was_dry)
        return false;
    assert_int_equal(result, n_bytes);
    return true;
}

static void test_packets_in_frames(void **state)
{
    (void)state;
    static struct reframe reframe;
    static uint8_t data[REFRAME_DATA_BYTES];
    struct stream expected = make_packets(MAX_BYTES);
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct stream in = make_frames(make_packets(SIZE_MAX), seed);
        struct trim trim = { .max_bytes = MAX_BYTES };
        memset(&reframe, 0, sizeof reframe);
        size_t n_pings = 0;
        bool is_between = true;
        for (expected.at = 0; expected.at < expected.n_bytes;) {
            if (!read_framed(&reframe, &trim, &in, data, 2, true))
                continue;
            size_t length = data[1];
            bool is_ping = data[0] != 0x82;
            if (length == 126 && read_framed(&reframe, &trim, &in, data, 2, false))
                length = (size_t)data[0] << 8 | data[1];
            read_framed(&reframe, &trim, &in, data, length, false);
            assert_memory_equal(data, is_ping ? ping + 2 : expected.data + expected.at, length);
            assert_true(!is_ping || is_between);
            n_pings += is_ping;
            expected.at += is_ping ? 0 : length;
            is_between = is_ping || trim_is_between_packets(&trim);
        }
        assert_true(n_pings > 0);
        assert_int_equal(in.at, in.n_bytes);
        free(in.data);
    }
    free(expected.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bare_packets),
        cmocka_unit_test(test_packets_in_frames),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
