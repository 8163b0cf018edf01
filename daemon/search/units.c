#include "daemon/search/units.h"

#include <ctype.h>
#include <strings.h>

#include "base/util.h"

/* A spelling with a capital must match exactly, and the others in any case. A name may add an "s". "Degrees"
 * alone is no unit, since it agrees with several. */
static const char *const units[] = {
    "bar|barg",
    "mbar|millibar|hpa",
    "psi|psig|pounds per square inch",
    "pa|pascal",
    "kpa|kilopascal",
    "mpa|megapascal",
    "°c|° c|ºc|˚c|℃|\\u00b0c|C|oC|deg c|deg. c|degrees c|celsius|degrees celsius|degrees centigrade",
    "°f|° f|ºf|˚f|℉|\\u00b0f|F|oF|deg f|deg. f|degrees f|fahrenheit|degrees fahrenheit",
    "µm|μm|um|micron|micrometre|micrometer",
    "mm|millimetre|millimeter",
    "cm|centimetre|centimeter",
    "m|metre|meter",
    "km|kilometre|kilometer",
    "in|inch|inches",
    "ft|foot|feet",
    "mile",
    "mm²|mm2|mm^2|square millimetre|square millimeter",
    "m²|m2|m^2|square metre|square meter",
    "m³|m3|m^3|cubic metre|cubic meter",
    "ml|millilitre|milliliter",
    "l|litre|liter",
    "qt|quart",
    "gal|gallon",
    "g|gram",
    "kg|kilogram",
    "ton|tonne",
    "oz|ounce",
    "lb|lbs|pound",
    "N|newton",
    "kn|kilonewton",
    "Nm|NM|n m|n-m|n.m|n·m|newton metre|newton meter|newton-metre|newton-meter",
    "ft-lb|ft lb|ft·lb|ft.lb|ft. lb|ft/lb|lb/ft|lb-ft|lb ft|lbf ft|lbf·ft|foot-pound|foot pound|pound-feet",
    "in-lb|in lb|in·lb|in.lb|in. lb|in/lb|lb/in|lb-in|lbf in|lbf·in|inch-pound|inch pound",
    "ns|nanosecond",
    "µs|μs|us|usec|microsecond",
    "ms|msec|millisecond",
    "s|sec|second",
    "min|minute",
    "h|hr|hrs|hour",
    "day",
    "week",
    "month",
    "year",
    "hz|hertz",
    "khz|kilohertz",
    "mhz|megahertz",
    "rpm|r/min|rev/min|revolutions per minute",
    "mV|millivolt",
    "v|vac|vdc|volt",
    "kv|kilovolt",
    "ma|milliamp|milliampere",
    "A|amp|ampere",
    "ka|kiloampere",
    "mW|milliwatt",
    "w|watt",
    "kw|kilowatt",
    "MW|megawatt",
    "kva",
    "kwh|kilowatt-hour|kilowatt hour",
    "hp|horsepower",
    "mΩ|milliohm",
    "Ω|Ω|ohm",
    "kΩ|KΩ|kohm|k ohm|kilohm|kiloohm",
    "MΩ|megohm|megaohm",
    "kb|kilobyte",
    "mb|megabyte",
    "gb|gigabyte",
    "db|dba|decibel",
    "%|percent|per cent",
};

static bool has_at(struct slice text, size_t at, const char *part)
{
    return slice_starts_with(slice_from(text, at), slice_of(part));
}

/* Where the spelling ends if it stands at `at`, or else 0. */
static size_t match(struct slice text, size_t at, struct slice spelling)
{
    bool is_exact = false;
    size_t end = at + spelling.n_bytes;
    if (end > text.n_bytes || strncasecmp(text.text + at, spelling.text, spelling.n_bytes) != 0)
        return 0;
    for (size_t i = 0; i < spelling.n_bytes; i++)
        is_exact |= isupper((unsigned char)spelling.text[i]) != 0;
    if (is_exact && memcmp(text.text + at, spelling.text, spelling.n_bytes) != 0)
        return 0;
    end += spelling.n_bytes > 2 && (has_at(text, end, "s") || has_at(text, end, "S"));
    bool is_preposition = slice_is(spelling, "in") && has_at(text, end, " ") && is_letter_at(text, end + 1);
    return is_letter_at(text, end) || is_preposition ? 0 : end;
}

static size_t match_any(struct slice text, size_t at, const char *spellings)
{
    size_t end = 0;
    for (size_t n_bytes; *spellings; spellings += n_bytes + (spellings[n_bytes] == '|')) {
        n_bytes = strcspn(spellings, "|");
        end = max_size(end, match(text, at, (struct slice){ spellings, n_bytes }));
    }
    return end;
}

/* The longest spelling wins, so that "ft lb" is no length. */
static struct unit read_simple(struct slice text, size_t at)
{
    struct unit unit = { 0 };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        size_t end = match_any(text, at, units[i]);
        if (end > unit.end)
            unit = (struct unit){ .of = i + 1, .end = end };
    }
    return unit;
}

static size_t skip(struct slice text, size_t at, const char *const *marks)
{
    for (; *marks; marks++)
        if (has_at(text, at, *marks))
            return at + strlen(*marks);
    return at;
}

struct unit unit_read(struct slice text, size_t at)
{
    static const char *const gaps[] = { " ", "-", "\u00a0", "\u202f", NULL };
    static const char *const dividers[] = { "/", " per ", NULL };
    struct unit unit = read_simple(text, skip(text, at, gaps));
    if (!unit.of)
        return (struct unit){ .end = at };
    size_t below = skip(text, unit.end, dividers);
    struct unit divisor = below > unit.end ? read_simple(text, below) : (struct unit){ 0 };
    return divisor.of ? (struct unit){ unit.of, divisor.of, divisor.end } : unit;
}

bool unit_agrees(struct unit a, struct unit b)
{
    return a.of == b.of && (a.per == b.per || !a.per || !b.per);
}

bool unit_is_named(struct slice text, struct unit unit)
{
    for (size_t at = 0; at < text.n_bytes; at++)
        if (!is_letter_at(text, at - 1) && (at == 0 || text.text[at - 1] != '\'') &&
            match_any(text, at, units[unit.of - 1]) && unit_agrees(unit_read(text, at), unit))
            return true;
    return false;
}
