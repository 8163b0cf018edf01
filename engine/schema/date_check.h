/* Holds a date or time that the model wrote against the input, so that it has no year or zone that is made
 * up. */
#ifndef SLM_SCHEMA_DATE_CHECK_H
#define SLM_SCHEMA_DATE_CHECK_H

#include "schema/date.h"
#include "schema/input.h"

/* Leaves the date with just the parts of one of the formats, which are bits of `enum respelt_format`. A time
 * gets the zone that the input gives it, or else the process's. `now` is as in engine_request. Returns NULL,
 * or why there is no such value, in words that follow the model's text. */
const char *date_check(struct date *date, unsigned formats, const struct input *input, time_t now);

/* Whether the model's own text still says all that `checked` does. */
static inline bool date_has_kept_zone(const struct date *written, const struct date *checked)
{
    return written->zone.minutes == checked->zone.minutes || !checked->has_time;
}

#endif
