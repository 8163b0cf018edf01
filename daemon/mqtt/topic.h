/* Topics and topic filters: what may stand in one, matching, and whether two sets of topics meet. A broker
 * disconnects whoever publishes to a bad topic. */
#ifndef SLMD_MQTT_TOPIC_H
#define SLMD_MQTT_TOPIC_H

#include <stdbool.h>
#include <stddef.h>

#include "base/slice.h"

#define TOPIC_MAX_LEVEL_BYTES 128 /* a node, a client or an id */
#define TOPIC_MAX_BYTES 1024
#define NAME_SIZE (TOPIC_MAX_LEVEL_BYTES + 1) /* of a client's name or an id */
#define TOPIC_SIZE (TOPIC_MAX_BYTES + 1)

/* The level after <prefix>/<node> in the daemon's own topics. */
enum topic_leaf {
    LEAF_REQUEST,
    LEAF_CANCEL,
    LEAF_RESPONSE,
    LEAF_STATUS,
    LEAF_INFO,
    LEAF_TELEMETRY,
    N_LEAVES
};
extern const char *const topic_leaves[N_LEAVES];

/* Each returns NULL if the text will do, or the end of a sentence about it: "holds a wildcard (+ or #)". */
const char *topic_fault(const char *text, size_t n_bytes);
const char *topic_level_fault(const char *text, size_t n_bytes);
/* A level of a topic or a filter, counted from 0; past the last, the empty text at its end. */
struct slice topic_level(const char *topic, size_t index);

/* Characters that some brokers take in no topic, and what stands in for them there. */
#define TOPIC_AWKWARD ". "
#define TOPIC_STAND_IN '_'

void topic_replace(char *topic, const char *characters);

#define FILTER_MAX_BYTES 512
#define FILTER_MAX_WILDCARDS 9 /* {1} to {9} */

/* A pattern is a topic in which these stand for any text. No topic holds a control character. */
#define PATTERN_IN_LEVEL "\1"   /* without a slash */
#define PATTERN_ANY_LEVELS "\2" /* with or without */

/* What each wildcard matched, within the topic. */
struct captures {
    struct slice texts[FILTER_MAX_WILDCARDS];
    size_t n_texts;
};

/* NULL if it is a valid filter, or the end of a sentence about it. The rest take valid filters only. */
const char *filter_fault(const char *filter);
size_t filter_count_wildcards(const char *filter);
bool filter_match(const char *filter, const char *topic, struct captures *captures);
/* If the topic matches but for stand-ins, or for slashes in place of dots as RabbitMQ has them, puts the
 * filter's characters back. */
bool filter_restore(const char *filter, char *topic);
/* Whether any topic matches both. */
bool filter_meets_pattern(const char *filter, const char *pattern);
bool filter_overlaps(const char *a, const char *b);
/* The narrowest filter that matches all that either of two overlapping ones does. */
void filter_cover(const char *a, const char *b, char cover[2 * FILTER_MAX_BYTES]);

#endif
