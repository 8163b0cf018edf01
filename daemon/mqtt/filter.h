/* MQTT topic filters: matching one, and finding out whether two sets of topics meet. */
#ifndef SLMD_MQTT_FILTER_H
#define SLMD_MQTT_FILTER_H

#include "base/slice.h"
#include "daemon/mqtt/topic.h"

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
/* Whether any topic matches both. */
bool filter_meets_pattern(const char *filter, const char *pattern);
bool filter_overlaps(const char *a, const char *b);
/* The narrowest filter that matches all that either of two overlapping ones does. */
void filter_cover(const char *a, const char *b, char cover[2 * FILTER_MAX_BYTES]);

#endif
