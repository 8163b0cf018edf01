/* Models end a time with Z out of habit, and fill in a year from their training. Only the input can vouch for
 * either. */
#include "schema/date_check.h"

#include <ctype.h>
#include <stdlib.h>

#include "schema/schema.h"

#define DAY_SECONDS 86400

/* What the input says of the model's date. */
struct evidence {
    const struct date *date;
    bool has_time, has_year, has_zone; /* of anything; Unix time has the last two */
    bool has_near_year;                /* the model's, or one beside it */
    bool is_about_day;                 /* it has the month or the day's number, or a word such as tomorrow */
    struct date same_day, same_time;   /* zero if it has none */
    bool has_other_half;               /* 6:40 pm for the model's 06:40 */
    struct zone lone_zone;             /* as in "all times are UTC" */
    struct zone line_zone;             /* named after a time of this line, as in "from 2 pm to 4 pm EST" */
    bool is_on_line;                   /* the same time is */
};

static void note_year(struct evidence *found, int year)
{
    found->has_near_year |= abs(year - found->date->year) <= 1;
}

static void note_date(struct evidence *found, const struct date *other)
{
    const struct date *date = found->date;
    bool is_same_day =
        other->has_day && ((other->month == date->month && other->day == date->day) ||
                           (other->is_unclear && other->month == date->day && other->day == date->month));
    if (is_same_day && (other->year != 0 || !found->same_day.has_day))
        found->same_day = *other;
    if (other->year != 0)
        note_year(found, other->year);
    found->has_year |= other->year != 0 && !other->is_unclear; /* 1.2.10 may be a version */
    found->is_about_day |= other->has_day;
    found->has_time |= other->has_time;
    found->has_zone |= other->zone.kind != ZONE_NONE;
    if (other->zone.kind >= ZONE_NAME)
        found->line_zone = other->zone;
    if (!other->has_time || !date->has_time || other->minute != date->minute ||
        (other->has_day && date->has_day && !is_same_day))
        return;
    found->has_other_half |= other->is_of_12_hours && abs(other->hour - date->hour) == 12;
    found->is_on_line |= other->hour == date->hour;
    if (other->hour == date->hour && (other->zone.kind || !found->same_time.zone.kind))
        found->same_time = *other;
}

/* The first four digits may be a year, as in 20260503. */
static void note_number(struct evidence *found, struct slice digits)
{
    int number = 0;
    for (size_t i = 0; i < digits.n_bytes && i < 4; i++)
        number = number * 10 + digits.text[i] - '0';
    if (digits.n_bytes >= 4)
        note_year(found, number);
    found->is_about_day |= number == found->date->day;
    bool is_unix_time = digits.text[0] == '1' && (digits.n_bytes == 10 || digits.n_bytes == 13);
    found->has_year |= is_unix_time;
    found->has_zone |= is_unix_time;
}

static void end_line(struct evidence *found)
{
    if (found->is_on_line && !found->same_time.zone.kind)
        found->same_time.zone = found->line_zone;
    found->line_zone = (struct zone){ 0 };
    found->is_on_line = false;
}

/* A word ends where a capital follows a small letter, as in TimestampUtc. */
static const char *note_next(void *context, const char *text)
{
    struct evidence *found = context;
    struct slice digits = { text, strspn(text, "0123456789") };
    struct date other;
    int month;
    if (date_read(&text, &other)) {
        note_date(found, &other);
    } else if (digits.n_bytes > 0) {
        note_number(found, digits);
        text += digits.n_bytes;
    } else if (date_read_lone_zone(&text, &found->lone_zone)) {
        found->has_zone = true;
    } else if ((month = date_read_month(&text))) {
        found->is_about_day |= month == found->date->month;
    } else if (date_read_relative_day(&text)) {
        found->is_about_day = true;
    } else if (*text++ == '\n') {
        end_line(found);
    } else {
        while (isalpha((uint8_t)text[-1]) && isalpha((uint8_t)*text) &&
               !(islower((uint8_t)text[-1]) && isupper((uint8_t)*text)))
            text++;
    }
    return text;
}

/* Where the input is about no day at all, the model was asked to know a date or to make one up. */
static const char *check_day(struct date *date, const struct evidence *found)
{
    if (date->is_unclear)
        return "whose numbers may be in another order";
    if (date->year == 0) {
        date->year = found->same_day.is_unclear ? 0 : found->same_day.year;
        return date->year == 0 ? "and the input gives that day no year" : NULL;
    }
    bool is_meant =
        found->same_day.has_day || (!found->has_year && (found->is_about_day || found->same_time.has_time));
    return is_meant && !found->has_near_year ? "whose year the input does not give" : NULL;
}

static long local_offset(time_t moment)
{
    struct tm parts;
    return localtime_r(&moment, &parts) ? parts.tm_gmtoff : 0;
}

/* When the clocks change, both the offset before and the one after fit an hour, or neither does. */
static const char *take_local_zone(struct date *date, time_t now)
{
    time_t clock;
    tzset();
    if (!date->has_day) {
        date->zone.minutes = (int)(local_offset(now) / 60);
        return now == 0 ? "which has neither a date nor a zone" : NULL;
    }
    if (!date_to_seconds(date, &clock))
        return "which is not in the calendar";
    long before = local_offset(clock - DAY_SECONDS), after = local_offset(clock + DAY_SECONDS);
    bool fits_before = local_offset(clock - before) == before,
         fits_after = local_offset(clock - after) == after;
    if (before != after && fits_before == fits_after)
        return fits_before ? "which the local clocks show twice, and the input gives no zone"
                           : "which the local clocks skip, and the input gives no zone";
    date->zone.minutes = (int)((fits_before ? before : after) / 60);
    return NULL;
}

/* The model's own offset stands, since it may know that of a city. So does its Z, if it may have worked the
 * time out from one that has a zone. */
static const char *check_time(struct date *date, const struct evidence *found, time_t now)
{
    if (found->has_other_half && !found->same_time.has_time)
        return "which the input has in the other half of the day";
    struct zone stated = found->same_time.zone;
    bool is_own = date->zone.minutes != 0 || date->zone.kind == ZONE_UNCLEAR ||
                  (date->zone.kind && found->has_zone && !found->same_time.has_time);
    if (stated.kind == ZONE_NONE || (stated.kind == ZONE_UNCLEAR && is_own))
        stated = is_own ? date->zone : found->lone_zone;
    if (stated.kind == ZONE_NONE)
        return take_local_zone(date, now);
    date->zone = stated;
    return stated.kind == ZONE_UNCLEAR ? "in a zone whose name has several meanings" : NULL;
}

/* A day alone is its midnight, unless the input has a time that the model may have left out. */
const char *date_check(struct date *date, unsigned formats, const struct input *input, time_t now)
{
    struct evidence found = { .date = date };
    input_scan(input, note_next, &found);
    end_line(&found);
    if (!date->has_day || !(formats & (FORMAT_DATE | FORMAT_DATE_TIME))) {
        if (!date->has_time || !(formats & FORMAT_TIME))
            return date->has_time ? "which has no date" : "which has no time";
        const struct date *day = &found.same_time;
        date->has_day = day->year != 0 && !day->is_unclear;
        date->year = day->year, date->month = day->month, date->day = day->day;
        const char *fault = check_time(date, &found, now);
        date->has_day = false;
        return fault;
    }
    bool needs_time = formats & FORMAT_DATE_TIME && (date->has_time || !(formats & FORMAT_DATE));
    if (needs_time && !date->has_time && found.has_time)
        return "which has no time";
    date->has_time = needs_time;
    const char *fault = check_day(date, &found);
    return fault || !needs_time ? fault : check_time(date, &found, now);
}
