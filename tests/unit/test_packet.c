/* Random packets, bare and inside WebSocket frames, however the bytes are split on their way: messages arrive
 * whole or rightly cut, and paho gets only short, well-formed packets, even from a damaged stream. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "daemon/mqtt/packet.h"
#include "tests/support/support.h"

#define MAX_BYTES 150000
#define N_MESSAGES 12
#define DRY (-1)
#define PUT(out, literal) fwrite(literal, 1, sizeof(literal) - 1, out)

static const char ping[] = "\x89\x03png";

struct sent {
    size_t n_topic_bytes, n_correlation_bytes, n_payload_bytes;
    size_t n_head_bytes; /* all that stands before the payload */
    int qos;
};

struct stream {
    char *data;
    size_t n_bytes, at;
    uint64_t random;
    bool v5, is_damaged, was_dry;
    struct sent sent[N_MESSAGES];
    size_t n_received;
};

static char text[4 * MAX_BYTES]; /* topics, correlation data and payloads are starts of this */

/* Every order of magnitude below 2^n_bits is about as likely. */
static size_t random_size(struct stream *stream, unsigned n_bits)
{
    size_t end = (size_t)2 << support_random(&stream->random) % n_bits;
    return support_random(&stream->random) % end;
}

static void put_length(FILE *out, size_t length)
{
    for (; length >= 128; length /= 128)
        fputc((int)(length % 128 + 128), out);
    fputc((int)length, out);
}

static void put_text(FILE *out, size_t n_bytes)
{
    fprintf(out, "%c%c%.*s", (int)(n_bytes >> 8), (int)(n_bytes & 255), (int)n_bytes, text);
}

static void put_publish(FILE *out, struct stream *stream, struct sent *sent, int id)
{
    size_t n_pairs = random_size(stream, 16), n_bytes;
    sent->n_topic_bytes = random_size(stream, 16);
    sent->n_correlation_bytes = random_size(stream, 16);
    sent->n_payload_bytes = random_size(stream, 19);
    sent->qos = (int)(support_random(&stream->random) % 2);
    char *data;
    FILE *body = open_memstream(&data, &n_bytes);
    put_text(body, sent->n_topic_bytes);
    if (sent->qos)
        fprintf(body, "%c%c", 0, id);
    if (stream->v5) {
        put_length(body, 7 * n_pairs + 18 + sent->n_correlation_bytes);
        for (size_t i = 0; i < n_pairs; i++)
            PUT(body, "\x26\0\1k\0\1v");
        PUT(body, "\1\1\x0b\x81\1\2\xf0\0\0\7\x08\0\2to\x09");
        put_text(body, sent->n_correlation_bytes);
    }
    sent->n_head_bytes = (size_t)ftell(body);
    fwrite(text, 1, sent->n_payload_bytes, body);
    fclose(body);
    fputc(0x30 | sent->qos << 1, out);
    put_length(out, n_bytes);
    fwrite(data, 1, n_bytes, out);
    free(data);
}

/* Frames of all three sizes of header, without regard to packets, each after a ping. */
static void put_in_frames(struct stream *stream)
{
    char *packets = stream->data;
    size_t n_bytes = stream->n_bytes;
    FILE *out = open_memstream(&stream->data, &stream->n_bytes);
    for (size_t at = 0, length; at < n_bytes; at += length) {
        length = min_size(random_size(stream, 18), n_bytes - at);
        int n_digits = length > 65535 ? 8 : length > 125 ? 2 : 0;
        fprintf(out, "%s\x82%c", ping, n_digits == 8 ? 127 : n_digits == 2 ? 126 : (int)length);
        while (n_digits-- > 0)
            fputc((int)((uint64_t)length >> 8 * n_digits & 255), out);
        fwrite(packets + at, 1, length, out);
    }
    fclose(out);
    free(packets);
}

/* Runs dry at random, and gives pieces of random length. Damage falls on short reads, which hold lengths. */
static ssize_t read_stream(void *context, void *data, size_t n_bytes)
{
    struct stream *stream = context;
    stream->was_dry = stream->at == stream->n_bytes || support_random(&stream->random) % 3 == 0;
    if (stream->was_dry)
        return stream->at == stream->n_bytes ? 0 : DRY;
    n_bytes = min_size(min_size(1 + random_size(stream, 17), n_bytes), stream->n_bytes - stream->at);
    memcpy(data, stream->data + stream->at, n_bytes);
    if (stream->is_damaged && support_random(&stream->random) % 32 == 0)
        *(uint8_t *)data = (uint8_t)support_random(&stream->random);
    stream->at += n_bytes;
    return (ssize_t)n_bytes;
}

static void check_message(void *context, const struct mqtt_message *message)
{
    struct stream *stream = context;
    assert_true(strlen(message->topic) + message->n_bytes <= MAX_BYTES);
    assert_true(message->n_correlation_bytes + message->n_response_topic_bytes <= MAX_BYTES);
    if (stream->is_damaged)
        return;
    assert_true(stream->n_received < N_MESSAGES);
    const struct sent *sent = &stream->sent[stream->n_received++];
    size_t n_kept_bytes =
        min_size(sent->n_payload_bytes, MAX_BYTES - min_size(sent->n_head_bytes, MAX_BYTES));
    assert_int_equal(strlen(message->topic), sent->n_topic_bytes);
    assert_memory_equal(message->topic, text, sent->n_topic_bytes);
    assert_int_equal(message->qos, sent->qos);
    assert_int_equal(message->n_bytes, n_kept_bytes);
    assert_int_equal(message->n_cut_bytes, sent->n_payload_bytes - n_kept_bytes);
    if (n_kept_bytes > 0) {
        assert_memory_equal(message->payload, text, n_kept_bytes - 1);
        assert_int_equal(message->payload[n_kept_bytes - 1], text[sent->n_payload_bytes - 1]);
    }
    assert_int_equal(message->correlation != NULL, stream->v5 && sent->n_head_bytes <= MAX_BYTES);
    if (message->correlation) {
        assert_int_equal(message->n_correlation_bytes, sent->n_correlation_bytes);
        assert_memory_equal(message->correlation, text, sent->n_correlation_bytes);
        assert_memory_equal(message->response_topic, "to", 2);
        assert_int_equal(message->expiry_s, 0xf0000007);
    }
}

/* Two bytes of head and a short body, which is the form of both a packet and a frame. Once it has begun, all
 * of it must be there. False at the end of the stream. */
static bool read_unit(struct packet_reader *reader, uint8_t unit[2 + 127])
{
    ssize_t result;
    while ((result = packet_read(reader, unit, 2)) == DRY)
        assert_true(((struct stream *)reader->context)->was_dry);
    if (result == 0)
        return false;
    assert_int_equal(result, 2);
    assert_in_range(unit[1], 0, 125);
    if (unit[1] > 0)
        assert_int_equal(packet_read(reader, unit + 2, unit[1]), unit[1]);
    return true;
}

static struct packet_reader new_reader(struct stream *stream, bool uses_websocket)
{
    return (struct packet_reader){ .is_version_5 = stream->v5,
                                   .uses_websocket = uses_websocket,
                                   .max_bytes = MAX_BYTES,
                                   .context = stream,
                                   .read = read_stream,
                                   .on_message = check_message };
}

static void run(uint64_t seed, bool is_damaged)
{
    struct stream stream = { .random = seed, .v5 = seed & 1, .is_damaged = is_damaged };
    struct packet_reader reader = new_reader(&stream, seed & 2);
    FILE *out = open_memstream(&stream.data, &stream.n_bytes);
    PUT(out, "\x20\2\0\0");
    int n_unacknowledged = 0, n_pings = 0;
    for (int i = 0; i < N_MESSAGES; i++) {
        put_publish(out, &stream, &stream.sent[i], i + 1);
        n_unacknowledged += stream.sent[i].qos;
    }
    fclose(out);
    if (reader.uses_websocket)
        put_in_frames(&stream);
    for (uint8_t unit[2 + 127]; read_unit(&reader, unit);) {
        const uint8_t *packet = reader.uses_websocket ? unit + 2 : unit;
        if (reader.uses_websocket && unit[0] == 0x89) {
            n_pings++;
            continue;
        }
        assert_true(!reader.uses_websocket || (unit[0] == 0x82 && unit[1] == 2 + packet[1]));
        if (packet[0] >> 4 == 3) {
            assert_int_equal(packet[1], 3 + (packet[0] & 6) + stream.v5);
            assert_memory_equal(packet + 2, "\0\1x", 3);
        }
        if (packet[0] == 0x32 && !is_damaged)
            assert_int_equal(packet[6], stream.n_received);
        n_unacknowledged -= packet[0] == 0x32;
    }
    assert_in_range(reader.body_size, 0, MAX_BYTES + 4 * KIB);
    if (!is_damaged) {
        assert_null(reader.fault);
        assert_int_equal(stream.n_received, N_MESSAGES);
        assert_int_equal(n_unacknowledged, 0);
        assert_int_equal(n_pings > 0, reader.uses_websocket);
    }
    free(reader.body);
    free(stream.data);
}

static void test_random_streams(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)('0' + i % 73);
    print_message("seeds 0 to 599, damaged from 100 on\n");
    for (uint64_t seed = 0; seed < 600; seed++)
        run(seed, seed >= 100);
}

static void test_what_paho_gets(void **state)
{
    (void)state;
#define BYTES(literal)                                                                                       \
    {                                                                                                        \
        literal, sizeof(literal) - 1                                                                         \
    }
    static const struct {
        const char *data;
        size_t n_bytes;
    } cases[][2] = {
        { BYTES("\x20\x12\0\0\x0f\x26\0\1k\0\1v\x21\0\5\x27\0\0\1\0"),
          BYTES("\x20\x0b\0\0\x08\x21\0\5\x27\0\0\1\0") },
        { BYTES("\x40\x08\0\7\x87\4\x1f\0\1r"), BYTES("\x40\4\0\7\x87\0") },
        { BYTES("\x90\x08\0\7\4\x1f\0\1r\x87"), BYTES("\x90\4\0\7\0\x87") },
        { BYTES("\xe0\6\x8e\4\x1f\0\1r"), BYTES("\xe0\2\x8e\0") },
        { BYTES("\x30\xff\xff\xff\xff\1"), BYTES("") }, /* five digits of length */
        { BYTES("\x30\4\0\3ab"), BYTES("") },           /* a topic longer than its packet */
        { BYTES("\x30\5\0\1a\2\1"), BYTES("") },        /* and properties */
        { BYTES("\x40\1\0"), BYTES("") },
        { BYTES("\xf0\0"), BYTES("") },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct stream stream = { (char *)cases[i][0].data, cases[i][0].n_bytes, .v5 = true };
        struct packet_reader reader = new_reader(&stream, false);
        reader.has_connack = i > 0;
        uint8_t unit[2 + 127] = { 0 };
        bool has_packet;
        do
            has_packet = read_unit(&reader, unit);
        while (has_packet && unit[0] == 0x30); /* signs of life */
        assert_int_equal(has_packet, cases[i][1].n_bytes > 0);
        assert_int_equal(has_packet, reader.fault == NULL);
        assert_memory_equal(unit, cases[i][1].data, cases[i][1].n_bytes);
        free(reader.body);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_streams),
        cmocka_unit_test(test_what_paho_gets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
