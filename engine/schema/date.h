/* Dates and times as people write them, and as RFC 3339 does. */
#ifndef SLM_SCHEMA_DATE_H
#define SLM_SCHEMA_DATE_H

#include <time.h>

#include "base/slice.h"

#define DATE_MAX_BYTES 64

/* ZONE_UNCLEAR is a name such as IST, which several zones have, or what may be no zone at all. */
enum zone_kind { ZONE_NONE, ZONE_KNOWN, ZONE_UNCLEAR };

struct zone {
    enum zone_kind kind;
    int minutes; /* ahead of UTC */
};

/* The numbers are as they were written, and need not exist in the calendar. */
struct date {
    bool has_day, has_time;
    int year, month, day; /* the year is 0 if there is none */
    bool is_unclear;      /* its numbers may be in another order, as in 5/3/2026 or 03.05.26 */
    int hour, minute, second;
    char fraction[sizeof ".123456789"];
    bool is_of_12_hours;
    struct zone zone;
};

/* These read from the start of a terminated text, and move it on if they succeed. Names are English. */

/* A day, a time or both, as in "May 3rd, 2026 at 2:05 pm CET" or "24.12.2025". */
bool date_read(const char **text, struct date *date);
/* The name of a zone that can be nothing else, even where it follows no time. */
bool date_read_lone_zone(const char **text, struct zone *zone);
/* From 1; or 0. */
int date_read_month(const char **text);
/* A word that tells a day only from the present one, such as tomorrow or Friday. */
bool date_read_relative_day(const char **text);
/* A word for a span that can lead to the same day of another year. */
bool date_read_years(const char **text);

/* For the text after a time: the zone in " to 4 pm EST", if there is one. */
struct zone date_zone_of_range(const char *text);
/* Whether the text may go on to the name of a month or a weekday. */
bool date_begins_name(struct slice text);
/* What a clock in UTC would show as this date, in seconds from 1970. False if there is no such day or time.
 */
bool date_to_seconds(const struct date *date, time_t *seconds);
/* Writes one of the spellings that mean the same to out[DATE_MAX_BYTES], the plainest at index 0. The others
 * are for patterns that want UTC or milliseconds. False past the last. */
bool date_spell(const struct date *date, size_t index, char *out);

#endif
