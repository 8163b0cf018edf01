/* Models end a time with Z out of habit, and fill in a year from their training. Only the input can vouch for
 * either. */
#include "schema/date_check.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/schema.h"

#define DAY_SECONDS 86400

/* What the input says of the model's date. */
struct evidence {
    const struct date *date;
    bool has_time, has_year; /* of anything; Unix time has a year */
    bool has_near_year;      /* the model's, or one beside it */
    bool has_same_year;      /* with the same day */
    bool has_span_of_years;
    bool is_about_day;               /* it has the month or the day's number, or a word such as tomorrow */
    struct date same_day, same_time; /* zero if it has none */
    bool has_other_half;             /* 6:40 pm for the model's 06:40 */
    bool has_same_offset;            /* with the same time */
    struct zone lone_zone;           /* as in "all times are UTC" */
    struct zone common_zone;         /* of all times that have one */
};

/* Chat templates tell the model of these dates, and slmd gives them a fixed day for today. */
static const char *const template_lines[] = { "Cutting Knowledge Date:", "Knowledge Cutoff Date:",
                                              "Today Date: 26 Jul 2024", "Today Date: 26 July 2024",
                                              "Today's Date: July 26, 2024" };

static bool skip_template_line(const char **text)
{
    for (size_t i = 0; i < COUNT_OF(template_lines); i++) {
        if (strncmp(*text, template_lines[i], strlen(template_lines[i])) == 0) {
            *text += strcspn(*text, "\n");
            return true;
        }
    }
    return false;
}

static struct zone join_zones(struct zone a, struct zone b)
{
    if (a.kind == ZONE_NONE || b.kind == ZONE_NONE)
        return a.kind == ZONE_NONE ? b : a;
    return a.minutes == b.minutes && b.kind != ZONE_UNCLEAR ? a : (struct zone){ ZONE_UNCLEAR, 0 };
}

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
    found->has_same_year |= is_same_day && other->year == date->year;
    found->has_year |= other->year != 0 && !other->is_unclear; /* 1.2.10 may be a version */
    found->is_about_day |= other->has_day;
    found->has_time |= other->has_time;
    found->common_zone = join_zones(found->common_zone, other->zone);
    if (!other->has_time || !date->has_time || other->minute != date->minute ||
        (other->has_day && date->has_day && !is_same_day))
        return;
    found->has_other_half |= other->is_of_12_hours && abs(other->hour - date->hour) == 12;
    if (other->hour != date->hour)
        return;
    struct zone zone = join_zones(found->same_time.zone, other->zone);
    if (other->has_day || !found->same_time.has_day)
        found->same_time = *other;
    found->same_time.zone = zone;
    found->has_same_offset |= other->zone.kind == ZONE_KNOWN && other->zone.minutes == date->zone.minutes;
}

/* The first four digits may be a year, as in 20260503. */
static void note_number(struct evidence *found, struct slice digits)
{
    int number = 0;
    for (size_t i = 0; i < digits.n_bytes && i < 4; i++)
        number = number * 10 + digits.text[i] - '0';
    if (digits.n_bytes == strlen("YYYY") || digits.n_bytes == strlen("YYYYMMDD") ||
        digits.n_bytes == strlen("YYYYMMDDHHMMSS"))
        note_year(found, number);
    found->is_about_day |= number == found->date->day;
    if (digits.text[0] == '1' && (digits.n_bytes == 10 || digits.n_bytes == 13)) { /* Unix time */
        found->has_year = true;
        found->common_zone = join_zones(found->common_zone, (struct zone){ ZONE_KNOWN, 0 });
    }
}

/* A word ends where a capital follows a small letter, as in TimestampUtc. */
static const char *note_next(void *context, const char *text)
{
    struct evidence *found = context;
    struct slice digits = { text, strspn(text, "0123456789") };
    struct date other;
    int month;
    if (skip_template_line(&text))
        return text;
    if (date_read(&text, &other)) {
        other.zone = other.has_time && !other.zone.kind ? date_zone_of_range(text) : other.zone;
        note_date(found, &other);
    } else if (digits.n_bytes > 0) {
        note_number(found, digits);
        text += digits.n_bytes;
    } else if (date_read_lone_zone(&text, &found->lone_zone)) {
        return text;
    } else if ((month = date_read_month(&text))) {
        found->is_about_day |= month == found->date->month;
    } else if (date_read_years(&text)) {
        found->has_span_of_years = found->is_about_day = true;
    } else if (date_read_relative_day(&text)) {
        found->is_about_day = true;
    } else {
        do
            text++;
        while (isalpha((uint8_t)text[-1]) && isalpha((uint8_t)*text) &&
               !(islower((uint8_t)text[-1]) && isupper((uint8_t)*text)));
    }
    return text;
}

/* Where the input is about no day at all, the model was asked to know a date or to make one up. */
static const char *check_day(struct date *date, const struct evidence *found)
{
    int given = found->same_day.year;
    if (date->is_unclear)
        return "whose numbers may be in another order";
    if (date->year == 0) { /* "May 3, 1500 units" has none */
        date->year = !found->same_day.is_unclear && given >= 1900 && given < 2100 ? given : 0;
        return date->year == 0 ? "and the input gives that day no year" : NULL;
    }
    if (given != 0)
        return found->has_same_year || found->has_span_of_years ? NULL : "whose year is not the input's";
    bool is_meant =
        found->same_day.has_day || (!found->has_year && (found->is_about_day || found->same_time.has_time));
    return is_meant && !found->has_near_year ? "whose year the input does not give" : NULL;
}

static long local_offset(time_t moment)
{
    struct tm parts;
    return localtime_r(&moment, &parts) ? parts.tm_gmtoff : 0;
}

/* Without its file, the C library takes Europe/Berlin for UTC under the name Europe. */
static bool load_local_zone(void)
{
    tzset();
    const char *name = getenv("TZ");
    name = name ? name + (*name == ':') : "";
    size_t n_bytes = strlen(tzname[0]);
    return n_bytes == 0 || strncmp(name, tzname[0], n_bytes) != 0 || name[n_bytes] != '/';
}

/* When the clocks change, both the offset before and the one after fit an hour, or neither does. */
static const char *take_local_zone(struct date *date, time_t now)
{
    time_t clock;
    if (!load_local_zone())
        return "and the zone that TZ names is not installed";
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

/* The model's own offset is never changed, and may be that of a city. Its Z stands if it may have worked the
 * time out from one that has a zone. */
static const char *check_time(struct date *date, const struct evidence *found, time_t now)
{
    bool is_worked_out = !found->same_time.has_time;
    if (found->has_other_half && is_worked_out)
        return "which the input has in the other half of the day";
    struct zone zone = found->same_time.zone;
    if (date->zone.kind == ZONE_UNCLEAR)
        return "whose zone is unclear";
    if (date->zone.minutes != 0) {
        bool fits = found->has_same_offset || zone.kind != ZONE_KNOWN;
        return fits ? NULL : "whose zone is not the input's";
    }
    bool has_zone = found->lone_zone.kind || found->common_zone.kind;
    if (date->zone.kind && (found->has_same_offset || (is_worked_out && has_zone)))
        return NULL;
    zone = zone.kind ? zone : found->lone_zone;
    zone = zone.kind || !is_worked_out ? zone : found->common_zone;
    if (zone.kind == ZONE_NONE)
        return take_local_zone(date, now);
    date->zone = zone;
    return zone.kind == ZONE_UNCLEAR ? "whose zone is unclear in the input" : NULL;
}

/* A day alone is its midnight, unless the input has a time that the model may have left out. */
const char *date_check(struct date *date, unsigned formats, const struct input *input, time_t now)
{
    struct evidence found = { .date = date };
    input_scan(input, note_next, &found);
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
