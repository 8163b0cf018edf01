/* Trimming the MQTT packets inside a broker's WebSocket frames, by taking those apart and making new ones. A
 * new frame is short and holds part of one packet only, and pings wait for the end of a packet. */
#ifndef SLMD_MQTT_REFRAME_H
#define SLMD_MQTT_REFRAME_H

#include "daemon/mqtt/trim.h"

#define REFRAME_CONTROL_BYTES (2 + 125) /* the longest ping or close, by RFC 6455, section 5.5 */
#define REFRAME_DATA_BYTES (32 << 10)

/* Zero it, between two frames. */
struct reframe {
    struct byte_source source;
    uint8_t head[REFRAME_CONTROL_BYTES]; /* of the frame that is arriving; the whole of a control frame */
    size_t n_head_bytes;
    uint64_t n_left_bytes;                  /* of its data */
    uint8_t control[REFRAME_CONTROL_BYTES]; /* the latest control frame, until it is passed on */
    size_t n_control_bytes;
    uint8_t out[REFRAME_CONTROL_BYTES + 4 + REFRAME_DATA_BYTES];
    size_t out_begin, out_end;
};

/* Like trim_read, but up to the end of one new frame. */
ssize_t reframe_read(struct reframe *reframe, struct trim *trim, struct byte_source source, void *data,
                     size_t n_bytes);

#endif
