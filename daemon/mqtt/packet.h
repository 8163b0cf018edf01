/* Reading the broker's packets in paho's place. paho allocates whatever length a packet announces, and
 * several times its size for its properties, and it trusts the lengths inside. So each packet is read here
 * first. A message goes straight to its handler, and paho gets a few well-formed bytes: enough to acknowledge
 * it. */
#ifndef SLMD_MQTT_PACKET_H
#define SLMD_MQTT_PACKET_H

#include <sys/types.h>

#include "daemon/mqtt/acks.h"
#include "daemon/mqtt/client.h"

#define PACKET_MAX_BYTES 268435455        /* the protocol's limit */
#define PACKET_MIN_KEPT_BYTES (65535 + 8) /* so that no cut falls inside a topic or a packet id */
#define PACKET_MAX_GIVEN_BYTES 64         /* what paho gets for one packet */
#define PACKET_MAX_PING_BYTES (2 + 125)   /* of a WebSocket, by RFC 6455, section 5.5 */

/* Set the first group of fields and zero the rest. The caller frees `body`. */
struct packet_reader {
    bool is_version_5, uses_websocket;
    size_t max_bytes;   /* after the fixed header. The rest of a longer packet is thrown away */
    bool ignores_qos_1; /* neither delivers nor acknowledges them */
    struct acks *acks;  /* or NULL, to acknowledge each message at once */
    void *context;
    /* Does not block. Gives the count of bytes, 0 at the end, or less if there are none now. */
    ssize_t (*read)(void *context, void *data, size_t n_bytes);
    void (*on_message)(void *context, const struct mqtt_message *message);

    bool has_connack;
    int connack_code;
    const char *fault; /* why the reader has ended the stream, or NULL */

    uint8_t
        frame_head[PACKET_MAX_PING_BYTES]; /* of the frame that is arriving; the whole of a control frame */
    uint8_t ping[PACKET_MAX_PING_BYTES];   /* the latest, until it is passed on */
    size_t n_frame_head_bytes, n_ping_bytes;
    uint64_t n_frame_left_bytes;

    uint8_t type, last_byte; /* of the packet that is arriving */
    size_t n_head_bytes, length, n_read_bytes;
    bool has_head;
    uint8_t *body;
    size_t body_size;

    uint8_t out[PACKET_MAX_PING_BYTES + 2 + PACKET_MAX_GIVEN_BYTES];
    size_t out_begin, out_end;
};

/* Gives paho its bytes, never beyond the end of a packet. If there are none, the result is what `read` said
 * last, or 0 after a fault. */
ssize_t packet_read(struct packet_reader *reader, void *data, size_t n_bytes);

#endif
