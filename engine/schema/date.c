/* Each reader works on a copy of the position, so that one that fails has read nothing. */
#include "schema/date.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/util.h"

#define DIGITS "0123456789"
#define MIN_NAME_BYTES 3
#define N_MONTHS 12

static const char *const names[] = {
    "january",   "february",  "march",   "april",    "may",      "june",   "july",
    "august",    "september", "october", "november", "december", "monday", "tuesday",
    "wednesday", "thursday",  "friday",  "saturday", "sunday",
};

/* Those after the first N_LONE_ZONES are also a plant's own abbreviations, as PDT is a transmitter. */
#define N_LONE_ZONES 6
static const struct named_zone {
    const char *name;
    struct zone zone;
} zones[] = {
    { "UTC", { ZONE_KNOWN, 0 } },    { "GMT", { ZONE_KNOWN, 0 } },    { "CET", { ZONE_KNOWN, 60 } },
    { "CEST", { ZONE_KNOWN, 120 } }, { "EET", { ZONE_KNOWN, 120 } },  { "EEST", { ZONE_KNOWN, 180 } },
    { "BST", { ZONE_KNOWN, 60 } },   { "MEZ", { ZONE_KNOWN, 60 } },   { "MESZ", { ZONE_KNOWN, 120 } },
    { "MSK", { ZONE_KNOWN, 180 } },  { "SGT", { ZONE_KNOWN, 480 } },  { "JST", { ZONE_KNOWN, 540 } },
    { "KST", { ZONE_KNOWN, 540 } },  { "AEST", { ZONE_KNOWN, 600 } }, { "AEDT", { ZONE_KNOWN, 660 } },
    { "EST", { ZONE_KNOWN, -300 } }, { "EDT", { ZONE_KNOWN, -240 } }, { "CDT", { ZONE_KNOWN, -300 } },
    { "MST", { ZONE_KNOWN, -420 } }, { "MDT", { ZONE_KNOWN, -360 } }, { "PST", { ZONE_KNOWN, -480 } },
    { "PDT", { ZONE_KNOWN, -420 } }, { "CST", { ZONE_UNCLEAR, 0 } },  { "IST", { ZONE_UNCLEAR, 0 } },
    { "Zulu", { ZONE_KNOWN, 0 } },   { "HKT", { ZONE_KNOWN, 480 } },  { "AWST", { ZONE_KNOWN, 480 } },
    { "NZST", { ZONE_KNOWN, 720 } }, { "NZDT", { ZONE_KNOWN, 780 } }, { "SAST", { ZONE_KNOWN, 120 } },
    { "BRT", { ZONE_KNOWN, -180 } }, { "ET", { ZONE_UNCLEAR, 0 } },
};

/* --- Words and numbers --- */

static bool skip_byte(const char **text, char byte)
{
    bool is_there = **text == byte;
    *text += is_there;
    return is_there;
}

/* A hyphen, an en dash or a minus sign. */
static bool skip_dash(const char **text)
{
    bool is_long = strncmp(*text, "\u2013", 3) == 0 || strncmp(*text, "\u2212", 3) == 0;
    *text += is_long ? 3 : 0;
    return is_long || skip_byte(text, '-');
}

static void skip_any(const char **text, const char *bytes)
{
    *text += strspn(*text, bytes);
}

/* One of the whole words, each of which a space follows in the list. In any case. */
static bool skip_word(const char **text, const char *words)
{
    for (size_t n_bytes; (n_bytes = strcspn(words, " ")) > 0; words += n_bytes + 1) {
        if (strncasecmp(*text, words, n_bytes) == 0 && !isalpha((uint8_t)(*text)[n_bytes])) {
            *text += n_bytes;
            return true;
        }
    }
    return false;
}

/* A whole run of digits. */
static bool read_number(const char **text, size_t min_digits, size_t max_digits, int *number)
{
    size_t n_digits = strspn(*text, DIGITS);
    if (n_digits < min_digits || n_digits > max_digits)
        return false;
    for (*number = 0; n_digits > 0; n_digits--)
        *number = *number * 10 + *(*text)++ - '0';
    return true;
}

/* Two digits after a colon. */
static bool read_sixtieths(const char **text, int *number)
{
    const char *at = *text;
    if (!skip_byte(&at, ':') || !read_number(&at, 2, 2, number))
        return false;
    *text = at;
    return true;
}

/* The place in `names`, from 1, of the first that starts with the text; or 0. */
static int find_name(struct slice text)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strlen(names[i]) >= text.n_bytes && strncasecmp(names[i], text.text, text.n_bytes) == 0)
            return (int)i + 1;
    return 0;
}

static int read_name(const char **text, bool is_month)
{
    struct slice word = { *text, 0 };
    while (isalpha((uint8_t)word.text[word.n_bytes]))
        word.n_bytes++;
    int place = word.n_bytes >= MIN_NAME_BYTES ? find_name(word) : 0;
    if (place == 0 || is_month != (place <= N_MONTHS))
        return 0;
    *text += word.n_bytes;
    return place;
}

int date_read_month(const char **text)
{
    return read_name(text, true);
}

bool date_read_relative_day(const char **text)
{
    return read_name(text, false) ||
           skip_word(text, "today tonight tomorrow yesterday ago days week weeks month ");
}

bool date_read_years(const char **text)
{
    return skip_word(text, "year years yearly annual annually months ");
}

bool date_begins_name(struct slice text)
{
    return find_name(text) > 0;
}

/* --- Days --- */

static bool read_year_first(const char **text, struct date *date)
{
    const char *at = *text;
    if (!read_number(&at, 4, 4, &date->year) || !*at || !strchr("-/.", *at))
        return false;
    char separator = *at++;
    if (!read_number(&at, 1, 2, &date->month) || !skip_byte(&at, separator) ||
        !read_number(&at, 1, 2, &date->day) || date->year == 0)
        return false;
    *text = at;
    return true;
}

static bool read_short_year(const char **text, struct date *date)
{
    if (!read_number(text, 2, 2, &date->year))
        return false;
    date->year += date->year < 69 ? 2000 : 1900; /* as strptime does */
    date->is_unclear = true;
    return true;
}

/* With full stops the day comes first. With other separators, only its size can tell. */
static bool read_year_last(const char **text, struct date *date)
{
    const char *at = *text;
    int first, second;
    if (!read_number(&at, 1, 2, &first) || !*at || !strchr("-/.", *at))
        return false;
    char separator = *at++;
    if (!read_number(&at, 1, 2, &second) || !skip_byte(&at, separator))
        return false;
    if (!read_number(&at, 4, 4, &date->year) && !read_short_year(&at, date) && isdigit((uint8_t)*at))
        return false;
    bool is_day_first = separator == '.' || first > N_MONTHS;
    date->day = is_day_first ? first : second;
    date->month = is_day_first ? second : first;
    date->is_unclear |= !is_day_first && second <= N_MONTHS && first != second;
    *text = at;
    return true;
}

static bool read_ordinal(const char **text, int *day)
{
    const char *at = *text;
    skip_word(&at, "the ");
    skip_any(&at, " ");
    if (!read_number(&at, 1, 2, day) || *at == ':')
        return false;
    skip_word(&at, "st nd rd th ");
    *text = at;
    return true;
}

static bool read_named_day(const char **text, struct date *date)
{
    const char *at = *text;
    bool is_day_first = read_ordinal(&at, &date->day);
    if (is_day_first) {
        skip_any(&at, ".- ");
        skip_word(&at, "of ");
        skip_any(&at, " ");
    }
    if (!(date->month = date_read_month(&at)))
        return false;
    skip_byte(&at, '.');
    if (!is_day_first && !(skip_byte(&at, ' ') && read_ordinal(&at, &date->day)))
        return false;
    *text = at;
    skip_any(&at, ",-' ");
    if (read_number(&at, 4, 4, &date->year) || (strchr("-'", at[-1]) && read_short_year(&at, date)))
        *text = at;
    return true;
}

static bool read_day(const char **text, struct date *date)
{
    static bool (*const readers[])(const char **, struct date *) = { read_year_first, read_year_last,
                                                                     read_named_day };
    const char *at = *text;
    if (read_name(&at, false))
        skip_any(&at, "., ");
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        struct date read = *date;
        if (readers[i](&at, &read)) {
            *date = read;
            date->has_day = true;
            *text = at;
            return true;
        }
    }
    return false;
}

/* --- Zones --- */

/* Hours alone count only if `may_be_short`. */
static bool read_offset(const char **text, bool may_be_short, int *offset)
{
    const char *at = *text;
    int sign = skip_byte(&at, '+') ? 1 : skip_dash(&at) ? -1 : 0, hours, minutes = 0;
    if (read_number(&at, 4, 4, &hours)) {
        minutes = hours % 100;
        hours /= 100;
    } else if (!read_number(&at, 1, 2, &hours) || !(read_sixtieths(&at, &minutes) || may_be_short)) {
        return false;
    }
    if (sign == 0 || hours > 14 || minutes > 45 || minutes % 15 != 0 ||
        (*at == ':' && isdigit((uint8_t)at[1])))
        return false;
    *offset = sign * (hours * 60 + minutes);
    *text = at;
    return true;
}

/* Whether a word or a unit follows, as in "-5 °C" or "Z axis". */
static bool goes_on(const char *text)
{
    skip_byte(&text, ' ');
    return isalnum((uint8_t)*text) || (uint8_t)*text >= 0x80 || (*text && strchr("%=:-+", *text));
}

/* An offset after a space, which may instead be a reading. */
static bool read_spaced_offset(const char **text, bool may_be_short, struct zone *zone)
{
    const char *at = *text;
    if (!skip_byte(&at, ' ') || !read_offset(&at, may_be_short, &zone->minutes))
        return false;
    bool is_certain = at[-3] == ':' || (*text)[2] == '0' || !goes_on(at);
    zone->kind = is_certain ? ZONE_KNOWN : ZONE_UNCLEAR;
    *text = at;
    return true;
}

/* UTC and GMT may be in any case, and have an offset. PDT-101 is no zone. */
static bool read_named_zone(const char **text, size_t n_zones, struct zone *zone)
{
    for (const struct named_zone *named = zones; named < zones + n_zones; named++) {
        bool is_utc = named->zone.kind == ZONE_KNOWN && named->zone.minutes == 0;
        size_t n_bytes = strlen(named->name);
        if ((is_utc ? strncasecmp : strncmp)(*text, named->name, n_bytes) != 0)
            continue;
        const char *at = *text + n_bytes;
        if (isalnum((uint8_t)*at) || (!is_utc && (*at == '-' || *at == '_')))
            continue;
        *zone = named->zone;
        if (is_utc && !read_offset(&at, true, &zone->minutes))
            read_spaced_offset(&at, true, zone);
        if (zone->minutes != 0 && *at == '.' && isdigit((uint8_t)at[1]))
            zone->kind = ZONE_UNCLEAR;
        *text = at;
        return true;
    }
    return false;
}

bool date_read_lone_zone(const char **text, struct zone *zone)
{
    return read_named_zone(text, N_LONE_ZONES, zone);
}

/* After a time without seconds or a T, the sign in 08:00-12:00 or 08:00 +1000 rpm starts no offset, and that
 * in 08:00 -12:00 may. */
static void read_zone(const char **text, bool is_stamp, struct zone *zone)
{
    const char *at = *text;
    bool is_attached = !skip_byte(&at, ' '), is_plus = *at == '+';
    bool has_colon = strcspn(at, ":") == strlen("+00");
    if (skip_word(&at, "Z ")) {
        if (!is_attached && goes_on(at))
            return;
        zone->kind = ZONE_KNOWN;
        *text = at;
    } else if (is_attached && (is_stamp || (is_plus && has_colon)) &&
               read_offset(text, is_stamp, &zone->minutes)) {
        zone->kind = ZONE_KNOWN;
    } else if ((is_stamp || has_colon) && read_spaced_offset(text, false, zone)) {
        zone->kind = is_stamp || is_plus ? zone->kind : ZONE_UNCLEAR;
    } else {
        bool has_bracket = skip_byte(&at, '(');
        if (read_named_zone(&at, COUNT_OF(zones), zone))
            *text = at + (has_bracket && *at == ')');
    }
}

/* --- Times --- */

static bool read_half_of_day(const char **text, struct date *date)
{
    const char *at = *text;
    skip_byte(&at, ' ');
    bool is_pm = skip_word(&at, "pm p.m. ");
    if (!(is_pm || skip_word(&at, "am a.m. ")) || date->hour == 0 || date->hour > 12)
        return false;
    date->hour = date->hour % 12 + (is_pm ? 12 : 0);
    date->is_of_12_hours = true;
    *text = at;
    return true;
}

static bool read_time(const char **text, struct date *date)
{
    const char *at = *text;
    struct date read = *date;
    bool is_stamp = skip_byte(&at, 'T') || skip_byte(&at, 't');
    if (!read_number(&at, 1, 2, &read.hour))
        return false;
    bool has_minutes = read_sixtieths(&at, &read.minute), has_seconds = read_sixtieths(&at, &read.second);
    if (has_seconds && (*at == '.' || *at == ',') && isdigit((uint8_t)at[1])) {
        size_t n_digits = strspn(++at, DIGITS);
        snprintf(read.fraction, sizeof read.fraction, ".%.*s", (int)n_digits, at);
        at += n_digits;
    }
    if (!read_half_of_day(&at, &read) && !has_minutes)
        return false;
    read_zone(&at, is_stamp || has_seconds, &read.zone);
    *date = read;
    date->has_time = true;
    *text = at;
    return true;
}

/* As in 20260503T140500Z. */
static bool read_compact(const char **text, struct date *date)
{
    const char *at = *text;
    int day, time;
    if (!read_number(&at, 8, 8, &day) || day < 10000 || !skip_byte(&at, 'T') ||
        !read_number(&at, 6, 6, &time))
        return false;
    *date = (struct date){ true,
                           true,
                           day / 10000,
                           day / 100 % 100,
                           day % 100,
                           .hour = time / 10000,
                           .minute = time / 100 % 100,
                           .second = time % 100 };
    read_zone(&at, true, &date->zone);
    *text = at;
    return true;
}

struct zone date_zone_of_range(const char *text)
{
    struct date end = { 0 };
    skip_byte(&text, ' ');
    if (skip_dash(&text) || skip_word(&text, "to until till and bis ")) {
        skip_byte(&text, ' ');
        read_time(&text, &end);
    }
    return end.zone;
}

bool date_read(const char **text, struct date *date)
{
    *date = (struct date){ 0 };
    if (read_compact(text, date))
        return true;
    if (!read_day(text, date) && !read_time(text, date))
        return false;
    const char *at = *text;
    skip_any(&at, ", ");
    skip_word(&at, "at on ");
    skip_any(&at, " ");
    if (date->has_day ? read_time(&at, date) : read_day(&at, date))
        *text = at;
    return true;
}

/* --- Spelling --- */

bool date_to_seconds(const struct date *date, time_t *seconds)
{
    struct tm parts = { .tm_year = date->has_day ? date->year - 1900 : 70,
                        .tm_mon = date->has_day ? date->month - 1 : 0,
                        .tm_mday = date->has_day ? date->day : 1,
                        .tm_hour = date->hour,
                        .tm_min = date->minute,
                        .tm_sec = date->second },
              settled = parts;
    *seconds = timegm(&settled);
    return settled.tm_mon == parts.tm_mon && settled.tm_mday == parts.tm_mday &&
           settled.tm_hour == parts.tm_hour && settled.tm_min == parts.tm_min;
}

bool date_spell(const struct date *date, size_t index, char *out)
{
    bool in_utc = index & 1, has_milliseconds = index & 2;
    time_t seconds;
    struct tm parts;
    if (index > (date->has_time ? 3 : 0) || !date_to_seconds(date, &seconds))
        return false;
    int offset = in_utc ? 0 : date->zone.minutes;
    seconds += (time_t)(offset - date->zone.minutes) * 60;
    gmtime_r(&seconds, &parts);
    if (date->has_day)
        out += sprintf(out, "%04d-%02d-%02d%s", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,
                       date->has_time ? "T" : "");
    if (date->has_time)
        out += sprintf(out, "%02d:%02d:%02d%s%s", parts.tm_hour, parts.tm_min, parts.tm_sec,
                       has_milliseconds && !*date->fraction ? ".000" : date->fraction, offset ? "" : "Z");
    if (date->has_time && offset)
        sprintf(out, "%c%02d:%02d", offset < 0 ? '-' : '+', abs(offset) / 60, abs(offset) % 60);
    return true;
}
