/* WebSocket frames (RFC 6455, section 5.2) and the packets in them (MQTT 5, sections 2 and 3). */
#include "daemon/mqtt/packet.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define MORE_DIGITS 0x80
#define SESSION_PRESENT 1
#define MALFORMED "the broker sent a malformed packet"

enum { FRAME_CONTROL_BIT = 0x08, FRAME_BINARY = 0x82, FRAME_CLOSE = 0x88, FRAME_PING = 0x89 };
enum { CONNACK = 2, PUBLISH = 3, PUBACK = 4, SUBACK = 9, UNSUBACK = 11, PINGRESP = 13, DISCONNECT = 14 };
enum { MESSAGE_EXPIRY = 2, RESPONSE_TOPIC = 8, CORRELATION_DATA = 9 };

/* By identifier: a number of so many bytes, a Variable length, a String, or a Pair of strings. */
static const char property_types[] = "-14S----SS-V-----4S2-SS141S-S--S-22211P4111";

/* Reading beyond the end gives zeros, and sets is_short. */
struct cursor {
    uint8_t *at;
    size_t n_bytes;
    bool is_short;
};

static ssize_t fail(struct packet_reader *reader, const char *fault)
{
    reader->fault = fault;
    return 0;
}

/* As far as the bytes that have come can tell. */
static size_t frame_head_size(const struct packet_reader *reader)
{
    if (reader->n_frame_head_bytes < 2)
        return 2;
    size_t length = reader->frame_head[1];
    if (reader->frame_head[0] & FRAME_CONTROL_BIT)
        return 2 + length;
    return length == 127 ? 10 : length == 126 ? 4 : 2;
}

static ssize_t read_frame_head(struct packet_reader *reader)
{
    uint8_t *head = reader->frame_head;
    for (size_t size; (size = frame_head_size(reader)) > reader->n_frame_head_bytes;) {
        if (size > sizeof reader->frame_head)
            return fail(reader, MALFORMED);
        ssize_t result = reader->read(reader->context, head + reader->n_frame_head_bytes,
                                      size - reader->n_frame_head_bytes);
        if (result <= 0)
            return result;
        reader->n_frame_head_bytes += (size_t)result;
    }
    if (head[1] > 127 || head[0] == FRAME_CLOSE) /* a server's frames are never masked */
        return fail(reader, head[0] == FRAME_CLOSE ? "the broker closed the WebSocket" : MALFORMED);
    if (head[0] == FRAME_PING) {
        reader->n_ping_bytes = reader->n_frame_head_bytes;
        memcpy(reader->ping, head, reader->n_ping_bytes);
    } else if (!(head[0] & FRAME_CONTROL_BIT)) {
        reader->n_frame_left_bytes = reader->n_frame_head_bytes == 2 ? head[1] : 0;
        for (size_t i = 2; i < reader->n_frame_head_bytes; i++)
            reader->n_frame_left_bytes = reader->n_frame_left_bytes << 8 | head[i];
    }
    reader->n_frame_head_bytes = 0;
    return 1;
}

/* The bytes of MQTT, out of their frames. */
static ssize_t read_stream(struct packet_reader *reader, uint8_t *data, size_t n_bytes)
{
    if (!reader->uses_websocket)
        return reader->read(reader->context, data, n_bytes);
    ssize_t result = 1;
    while (result > 0 && reader->n_frame_left_bytes == 0)
        result = read_frame_head(reader);
    if (n_bytes > reader->n_frame_left_bytes)
        n_bytes = (size_t)reader->n_frame_left_bytes;
    if (result > 0 && (result = reader->read(reader->context, data, n_bytes)) > 0)
        reader->n_frame_left_bytes -= (size_t)result;
    return result;
}

static ssize_t read_head(struct packet_reader *reader)
{
    while (!reader->has_head) {
        uint8_t byte;
        ssize_t result = read_stream(reader, &byte, 1);
        if (result <= 0)
            return result;
        if (reader->n_head_bytes++ == 0) {
            reader->type = byte;
            if (!reader->has_connack && byte >> 4 != CONNACK)
                return fail(reader, "what answers there is not MQTT; does it want TLS or WebSockets?");
            continue;
        }
        reader->length |= (size_t)(byte & ~MORE_DIGITS) << 7 * (reader->n_head_bytes - 2);
        reader->has_head = !(byte & MORE_DIGITS);
        if (!reader->has_head && reader->n_head_bytes == 5)
            return fail(reader, MALFORMED);
    }
    return 1;
}

static size_t kept_bytes(const struct packet_reader *reader)
{
    return min_size(reader->length, max_size(reader->max_bytes, PACKET_MIN_KEPT_BYTES));
}

static ssize_t read_body(struct packet_reader *reader)
{
    size_t n_kept_bytes = kept_bytes(reader);
    if (n_kept_bytes >= reader->body_size) {
        free(reader->body);
        reader->body_size = round_up(n_kept_bytes + 1, 4 * KIB);
        reader->body = malloc(reader->body_size);
        if (!reader->body)
            return fail(reader, "out of memory");
    }
    uint8_t waste[16 * KIB];
    for (size_t at; (at = reader->n_read_bytes) < reader->length;) {
        uint8_t *data = at < n_kept_bytes ? reader->body + at : waste;
        size_t n_bytes = at < n_kept_bytes ? n_kept_bytes - at : min_size(reader->length - at, sizeof waste);
        ssize_t result = read_stream(reader, data, n_bytes);
        if (result <= 0)
            return result;
        reader->n_read_bytes += (size_t)result;
        reader->last_byte = data[result - 1];
    }
    return 1;
}

/* The next n_bytes, or as many as there are. */
static struct cursor take(struct cursor *cursor, size_t n_bytes)
{
    struct cursor part = { cursor->at, min_size(n_bytes, cursor->n_bytes), false };
    cursor->is_short |= part.n_bytes < n_bytes;
    cursor->at += part.n_bytes;
    cursor->n_bytes -= part.n_bytes;
    return part;
}

static uint32_t take_number(struct cursor *cursor, size_t n_bytes)
{
    struct cursor digits = take(cursor, n_bytes);
    uint32_t number = 0;
    for (size_t i = 0; i < digits.n_bytes; i++)
        number = number << 8 | digits.at[i];
    return number;
}

static size_t take_length(struct cursor *cursor)
{
    size_t length = 0, digit = MORE_DIGITS;
    for (int shift = 0; shift < 28 && (digit & MORE_DIGITS); shift += 7) {
        digit = take_number(cursor, 1);
        length |= (digit & (MORE_DIGITS - 1)) << shift;
    }
    return length;
}

static struct cursor take_string(struct cursor *cursor)
{
    return take(cursor, take_number(cursor, 2));
}

static int property_type(uint32_t id)
{
    return id < sizeof property_types - 1 ? property_types[id] : '-';
}

/* Gives its identifier; or 0 at the end, and at one that is unknown or cut short. */
static uint32_t take_property(struct cursor *properties, struct cursor *value)
{
    uint32_t id = take_number(properties, 1);
    int type = property_type(id);
    if (type == 'V')
        take_length(properties);
    if (type == 'P')
        take_string(properties);
    bool is_string = type == 'S' || type == 'P', is_number = type >= '1' && type <= '4';
    *value = is_string ? take_string(properties) : take(properties, is_number ? (size_t)(type - '0') : 0);
    return type == '-' || properties->is_short ? 0 : id;
}

static void give(struct packet_reader *reader, uint8_t type, const uint8_t *body, size_t n_bytes)
{
    uint8_t head[] = { FRAME_BINARY, (uint8_t)(2 + n_bytes), type, (uint8_t)n_bytes };
    size_t n_head_bytes = reader->uses_websocket ? 4 : 2;
    memcpy(reader->out + reader->out_end, head + sizeof head - n_head_bytes, n_head_bytes);
    memcpy(reader->out + reader->out_end + n_head_bytes, body, n_bytes);
    reader->out_end += n_head_bytes + n_bytes;
}

/* With the topic "x", and neither properties nor a payload. An id of 0 means QoS 0. */
static void give_publish(struct packet_reader *reader, uint16_t id)
{
    int qos = id != 0;
    uint8_t body[] = { 0, 1, 'x', (uint8_t)(id >> 8), (uint8_t)id, 0 };
    give(reader, (uint8_t)(PUBLISH << 4 | qos << 1), body, (qos ? 5u : 3u) + reader->is_version_5);
}

static void read_message_properties(struct cursor properties, struct mqtt_message *message)
{
    struct cursor value;
    for (uint32_t id; (id = take_property(&properties, &value));) {
        if (id == MESSAGE_EXPIRY) {
            message->expires = true;
            message->expiry_s = take_number(&value, 4);
        } else if (id == RESPONSE_TOPIC) {
            message->response_topic = (char *)value.at;
            message->n_response_topic_bytes = value.n_bytes;
        } else if (id == CORRELATION_DATA) {
            message->correlation = (char *)value.at;
            message->n_correlation_bytes = value.n_bytes;
        }
    }
}

/* paho acknowledges a stand-in at QoS 1, which a deferred message gets only when it is due. */
static void deliver(struct packet_reader *reader, struct mqtt_message *message)
{
    if (message->qos && reader->ignores_qos_1) {
        give_publish(reader, 0);
    } else if (message->qos && reader->acks &&
               !(message->sequence = acks_add(reader->acks, message->packet_id))) {
        fail(reader, "the broker has sent more unacknowledged messages than there are packet ids");
    } else {
        reader->on_message(reader->context, message);
        give_publish(reader, message->sequence ? 0 : message->packet_id);
    }
}

/* No subscription asks for QoS 2. A payload that is cut keeps its last byte, which shows whether the rest may
 * have been padding. */
static void take_publish(struct packet_reader *reader, struct cursor body)
{
    struct mqtt_message message = { .qos = reader->type >> 1 & 3,
                                    .retained = reader->type & 1,
                                    .is_duplicate = reader->type & 8 };
    struct cursor topic = take_string(&body);
    message.packet_id = message.qos ? (uint16_t)take_number(&body, 2) : 0;
    size_t n_property_bytes = reader->is_version_5 ? take_length(&body) : 0;
    size_t n_left_bytes = reader->length - (size_t)(body.at - reader->body);
    if (body.is_short || message.qos > 1 || n_property_bytes > n_left_bytes) {
        fail(reader, MALFORMED);
        return;
    }
    read_message_properties(take(&body, n_property_bytes), &message);
    if (body.n_bytes > 0)
        body.at[body.n_bytes - 1] = reader->last_byte;
    message.payload = (char *)body.at;
    message.n_bytes = body.n_bytes;
    message.n_cut_bytes = n_left_bytes - n_property_bytes - body.n_bytes;
    message.topic = memmove(reader->body, topic.at, topic.n_bytes); /* which makes room for a terminator */
    reader->body[topic.n_bytes] = '\0';
    if (strlen(message.topic) == topic.n_bytes)
        deliver(reader, &message);
    else
        give_publish(reader, message.packet_id);
}

/* Of its properties paho gets the numbers, among which are the broker's limits. */
static void take_connack(struct packet_reader *reader, struct cursor body)
{
    uint8_t copy[PACKET_MAX_GIVEN_BYTES - 2] = { body.at[0] & SESSION_PRESENT, body.at[1] };
    size_t n_bytes = 3;
    take(&body, 2);
    struct cursor properties = take(&body, take_length(&body)), value;
    for (uint32_t id; (id = take_property(&properties, &value));) {
        if (property_type(id) <= '4' && n_bytes + 1 + value.n_bytes <= sizeof copy) {
            copy[n_bytes] = (uint8_t)id;
            memcpy(copy + n_bytes + 1, value.at, value.n_bytes);
            n_bytes += 1 + value.n_bytes;
        }
    }
    copy[2] = (uint8_t)(n_bytes - 3);
    reader->has_connack = true;
    reader->connack_code = copy[1];
    give(reader, CONNACK << 4, copy, reader->is_version_5 ? n_bytes : 2);
}

/* An acknowledgement keeps its packet id and its reason code, which is the last byte of a SUBACK for one
 * filter. */
static void take_packet(struct packet_reader *reader)
{
    uint8_t *body = reader->body, type = reader->type >> 4;
    size_t length = reader->length;
    bool v5 = reader->is_version_5;
    if (type == PUBLISH)
        take_publish(reader, (struct cursor){ body, kept_bytes(reader), false });
    else if (type == CONNACK && length >= 2 && !reader->has_connack)
        take_connack(reader, (struct cursor){ body, kept_bytes(reader), false });
    else if (type == PUBACK && length >= 2)
        give(reader, PUBACK << 4, (uint8_t[]){ body[0], body[1], length > 2 ? body[2] : 0, 0 }, v5 ? 4 : 2);
    else if ((type == SUBACK || type == UNSUBACK) && length >= 2)
        give(reader, (uint8_t)(type << 4),
             (uint8_t[]){ body[0], body[1], v5 ? 0 : reader->last_byte, reader->last_byte },
             v5 ? 4 : 2u + (type == SUBACK));
    else if (type == DISCONNECT && v5)
        give(reader, DISCONNECT << 4, (uint8_t[]){ length > 0 ? body[0] : 0, 0 }, 2);
    else if (type == PINGRESP)
        give(reader, PINGRESP << 4, body, 0);
    else
        fail(reader, MALFORMED);
    reader->has_head = false;
    reader->n_head_bytes = reader->length = reader->n_read_bytes = 0;
}

/* While a long packet arrives paho gets empty messages, or it would take the broker for dead. */
static ssize_t refill(struct packet_reader *reader)
{
    if (reader->acks && acks_are_due(reader->acks)) {
        reader->out_begin = reader->out_end = 0;
        give_publish(reader, acks_take(reader->acks));
        return 1;
    }
    size_t n_earlier_bytes = reader->n_read_bytes;
    ssize_t result = read_head(reader);
    if (result > 0)
        result = read_body(reader);
    memcpy(reader->out, reader->ping, reader->n_ping_bytes);
    reader->out_begin = 0;
    reader->out_end = reader->n_ping_bytes;
    reader->n_ping_bytes = 0;
    if (result > 0)
        take_packet(reader);
    else if (result < 0 && reader->has_connack && reader->n_read_bytes > n_earlier_bytes)
        give_publish(reader, 0);
    return result;
}

ssize_t packet_read(struct packet_reader *reader, void *data, size_t n_bytes)
{
    ssize_t result = !reader->fault && reader->out_begin == reader->out_end ? refill(reader) : 0;
    if (reader->fault)
        return 0;
    n_bytes = min_size(n_bytes, reader->out_end - reader->out_begin);
    memcpy(data, reader->out + reader->out_begin, n_bytes);
    reader->out_begin += n_bytes;
    return n_bytes > 0 ? (ssize_t)n_bytes : result;
}
