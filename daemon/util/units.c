/* Reading and writing sizes and durations. */
#include "daemon/util/units.h"

#include <ctype.h>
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
    { "d", 86400000 },    { "h", 3600000 },    { "min", 60000 },      { "s", 1000 },
    { "ms", 1 },          { "day", 86400000 }, { "hour", 3600000 },   { "hr", 3600000 },
    { "minute", 60000 },  { "m", 60000 },      { "second", 1000 },    { "sec", 1000 },
    { "millisecond", 1 }, { "msec", 1 },       { "week", 604800000 }, { "w", 604800000 },
    { NULL, 0 },
};

const struct unit token_units[] = { { "k", 1024 }, { NULL, 0 } };

/* 0 if there is no such unit. A name of several letters may have a plural's s, unless it ends with one. */
static int64_t find_factor(const struct unit *unit, const char *name, size_t n_bytes)
{
    for (; unit && unit->name; unit++) {
        size_t n = strlen(unit->name);
        bool is_plural =
            n > 1 && n + 1 == n_bytes && tolower((unsigned char)name[n]) == 's' && unit->name[n - 1] != 's';
        if ((n == n_bytes || is_plural) && strncasecmp(name, unit->name, n) == 0)
            return unit->factor;
    }
    return 0;
}

bool units_parse(const struct unit *units, const char *text, double *value)
{
    *value = 0;
    for (int64_t last_factor = INT64_MAX;;) {
        char *name;
        double number = strtod(text, &name);
        /* strtod also takes hexadecimal, "inf" and "nan". */
        if (name == text || strspn(text, "+-.0123456789eE") < (size_t)(name - text))
            return false;
        name += strspn(name, " ");
        size_t n_bytes = strcspn(name, " 0123456789");
        int64_t factor = find_factor(units, name, n_bytes);
        if (*name == '\0' && last_factor == INT64_MAX && (!units || number == 0))
            factor = 1;
        /* A further part has a smaller unit, and names it. */
        if (factor == 0 || factor >= last_factor || (n_bytes == 0 && (*name || last_factor != INT64_MAX)))
            return false;
        *value += number * (double)factor;
        text = name + n_bytes + strspn(name + n_bytes, " ");
        if (!isdigit((unsigned char)*text))
            return *text == '\0';
        last_factor = factor;
    }
}

void units_format(const struct unit *units, int64_t value, char text[UNITS_MAX_TEXT])
{
    while (value % units->factor != 0)
        units++;
    snprintf(text, UNITS_MAX_TEXT, "%" PRId64 "%s", value / units->factor, value ? units->name : "");
}
