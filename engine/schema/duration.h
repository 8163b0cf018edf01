/* Durations as people write them. */
#ifndef SLM_SCHEMA_DURATION_H
#define SLM_SCHEMA_DURATION_H

#include "schema/shortest.h"

/* Appends PT2H30M for "2 hours and 30 minutes" or "2h30m". False if the text has anything but numbers with
 * their units. Whether ISO 8601 allows their order and their fractions is left to the format. */
bool duration_respell(struct slice text, struct shortest_text *out);

#endif
