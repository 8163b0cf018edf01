/* What may stand in a topic. A broker disconnects whoever publishes to a bad one. */
#ifndef SLMD_MQTT_TOPIC_H
#define SLMD_MQTT_TOPIC_H

#include <stddef.h>

#define TOPIC_MAX_LEVEL_BYTES 128 /* a node, a client or an id */
#define TOPIC_MAX_BYTES 1024
#define NAME_SIZE (TOPIC_MAX_LEVEL_BYTES + 1) /* of a client's name or an id */
#define TOPIC_SIZE (TOPIC_MAX_BYTES + 1)

/* Each returns NULL if the text will do, or the end of a sentence about it: "holds a wildcard (+ or #)". */
const char *topic_fault(const char *text, size_t n_bytes);
const char *topic_level_fault(const char *text, size_t n_bytes);

#endif
