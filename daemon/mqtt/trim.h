/* Cutting MQTT packets down to a size while they arrive. A packet that is too long keeps its start, with the
 * topic and usually the id, so that its sender can be told; the rest is read and thrown away. */
#ifndef SLMD_MQTT_TRIM_H
#define SLMD_MQTT_TRIM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* `read` does not block, and gives the count of bytes, or 0 or less if there are none. */
struct byte_source {
    ssize_t (*read)(void *context, void *data, size_t n_bytes);
    void *context;
};

/* Zero it and set max_bytes, between two packets. */
struct trim {
    size_t max_bytes; /* after the fixed header */
    uint8_t head[5];  /* the fixed header: the type, and one to four digits of the length */
    size_t n_head_bytes, n_given_head_bytes;
    bool has_head;
    size_t n_left_bytes, n_skip_bytes; /* of this packet, to pass on and to throw away */
    size_t n_cut_bytes;                /* all that the latest packet has lost */
};

/* Reads up to the end of one packet. It gives less than that, or than n_bytes, only if the source has run
 * dry; and if it has nothing to give, what the source said last. */
ssize_t trim_read(struct trim *trim, struct byte_source source, void *data, size_t n_bytes);
/* Whether nothing of the next packet has been given out. */
bool trim_is_between_packets(const struct trim *trim);

#endif
