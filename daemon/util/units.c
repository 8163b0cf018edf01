/* Reading and writing sizes and durations. */
#include "daemon/util/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const struct unit size_units[] = {
    { "TiB", 1LL << 40 }, { "GiB", 1 << 30 }, { "MiB", 1 << 20 }, { "KiB", 1 << 10 }, { "B", 1 },
    { "Ti", 1LL << 40 },  { "Gi", 1 << 30 },  { "Mi", 1 << 20 },  { "Ki", 1 << 10 },  { "", 1 },
    { "T", 1LL << 40 },   { "G", 1 << 30 },   { "M", 1 << 20 },   { "K", 1 << 10 },   { "TB", 1000000000000 },
    { "GB", 1000000000 }, { "MB", 1000000 },  { "kB", 1000 },     { NULL, 0 },
};

const struct unit duration_units[] = {
    { "d", 86400000 }, { "h", 3600000 }, { "min", 60000 }, { "s", 1000 },
    { "ms", 1 },       { "m", 60000 },   { "sec", 1000 },  { NULL, 0 },
};

bool units_parse(const struct unit *units, const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    /* strtod also takes hexadecimal, "inf" and "nan". */
    if (end == text || strspn(text, "+-.0123456789eE") < (size_t)(end - text))
        return false;
    end += strspn(end, " ");
    for (const struct unit *unit = units; unit && unit->name; unit++) {
        if (strcasecmp(end, unit->name) == 0) {
            *value *= (double)unit->factor;
            return true;
        }
    }
    return *end == '\0' && (!units || *value == 0);
}

void units_format(const struct unit *units, int64_t value, char text[UNITS_MAX_TEXT])
{
    while (value % units->factor != 0)
        units++;
    snprintf(text, UNITS_MAX_TEXT, "%" PRId64 "%s", value / units->factor, value ? units->name : "");
}
