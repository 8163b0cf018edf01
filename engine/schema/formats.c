/* The formats of JSON Schema, OpenAPI and Pydantic. Where common readers refuse a form that the standard
 * allows, such as a leap second or a quoted mailbox, it is left out. What stands in a lookahead is not
 * enforced while the model writes, which keeps the automata small. */
#include "schema/pattern.h"
#include "schema/schema.h"

#define HEX "[0-9A-Fa-f]"

/* RFC 3339 */
#define LEAP_YEAR "(?:\\d\\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
#define DAY "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
#define DATE "(?!0000)(?:\\d{4}-" DAY "|" LEAP_YEAR "-02-29)"
#define MINUTE "(?:[01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(?:\\.\\d{1,9})?(?:[Zz]|[+-]" MINUTE ")"

/* ISO 8601 */
#define COUNT "\\d{1,9}"
#define SECONDS COUNT "(?:\\.\\d{1,9})?S"
#define UNITS(large, middle, small)                                                                          \
    "(?:" large "(?:" middle ")?(?:" small ")?|" middle "(?:" small ")?|" small ")"
#define PERIOD "T" UNITS(COUNT "H", COUNT "M", SECONDS)
#define DURATION "P(?:" COUNT "W|" PERIOD "|" UNITS(COUNT "Y", COUNT "M", COUNT "D") "(?:" PERIOD ")?)"

/* RFC 1123 and RFC 5321 */
#define LABEL "(?![A-Za-z0-9-]{64})[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
#define HOST "(?!.{254})" LABEL "(?:\\." LABEL ")*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(?:\\." ATOM ")*@" HOST "\\.[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])"

/* RFC 3986, and RFC 3987 with WIDE as `more` */
#define OCTET "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(?:\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define UP_TO(n) "(?:" GROUP "(?::" GROUP "){0," #n "})?"
#define GROUPS(n) "(?:" GROUP ":){" #n "}" GROUP
#define AROUND_GAP(n_more, n_last) GROUPS(n_more) "::" UP_TO(n_last) "|"
#define WITH_EARLY_GAP "::" UP_TO(6) "|" AROUND_GAP(0, 5) AROUND_GAP(1, 4) AROUND_GAP(2, 3)
#define WITH_LATE_GAP AROUND_GAP(3, 2) AROUND_GAP(4, 1) AROUND_GAP(5, 0) GROUPS(6) "::"
#define BEFORE_IPV4 "(?:" GROUPS(5) ":|" UP_TO(3) "::(?:" GROUP ":)?)"
#define IPV6 "(?:" GROUPS(7) "|" WITH_EARLY_GAP WITH_LATE_GAP "|" BEFORE_IPV4 IPV4 ")"
#define WIDE "\\u00a0-\\ud7ff\\uf900-\\ufdcf\\u{10000}-\\u{dfffd}"
#define PART(more) "(?:[A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY(more)                                                                                      \
    "//(?:" PART(":" more) "*@)?(?:\\[(?=" IPV6 "\\])[0-9A-Fa-f:.]+\\]|" PART(more) "*)(?::\\d*)?"
#define PATH(more) "(?:/" PART(":@/" more) "*)?"
#define HIERARCHY(first, more)                                                                               \
    "(?:" AUTHORITY(more) PATH(more) "|/?" PART(first more) "+" PATH(                                        \
        more) "|/?)"                                                                                         \
              "(?:\\?" PART(":@/?" more) "*)?(?:#" PART(":@/?" more) "*)?"
#define URI(more) "[A-Za-z][A-Za-z0-9+.-]*:" HIERARCHY(":@", more)
#define URI_REFERENCE(more) "(?:" URI(more) "|" HIERARCHY("@", more) ")"

#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define JSON_POINTER "(?:/(?:[^~]|~[01])*)?"
#define VARIABLE "\\w+(?:\\.\\w+)*(?:\\*|:[1-9]\\d{0,3})?" /* RFC 6570 */
#define SEXTET "[A-Za-z0-9+/]"
#define BASE64 "(?:" SEXTET "{4})*(?:" SEXTET "{2}==|" SEXTET "{3}=)?"

#define STRING(key, text)                                                                                    \
    {                                                                                                        \
        .name = (key), .pattern = "^" text "$"                                                               \
    }
#define RESPELT(key, text, format)                                                                           \
    {                                                                                                        \
        .name = (key), .pattern = "^" text "$", .respelt = (format)                                          \
    }
#define RANGE(key, first, last)                                                                              \
    {                                                                                                        \
        .name = (key), .min = #first, .max = #last                                                           \
    }

const struct format formats[] = {
    RESPELT("date", DATE, FORMAT_DATE),
    RESPELT("time", TIME, FORMAT_TIME),
    RESPELT("date-time", DATE "[Tt]" TIME, FORMAT_DATE_TIME),
    RESPELT("duration", DURATION, FORMAT_DURATION),
    STRING("email", EMAIL),
    STRING("idn-email", EMAIL),
    STRING("hostname", HOST),
    STRING("idn-hostname", HOST),
    STRING("ipv4", IPV4),
    STRING("ipv6", IPV6),
    STRING("ipvanyaddress", "(?:" IPV4 "|" IPV6 ")"),
    STRING("uri", URI("")),
    STRING("uri-reference", URI_REFERENCE("")),
    STRING("iri", URI(WIDE)),
    STRING("iri-reference", URI_REFERENCE(WIDE)),
    STRING("uri-template",
           "(?:" PART(":@/?#\\[\\]" WIDE) "|\\{[+#./;?&]?" VARIABLE "(?:," VARIABLE ")*\\})*"),
    STRING("uuid", UUID(HEX, HEX)),
    STRING("uuid1", UUID("1", "[89ABab]")),
    STRING("uuid4", UUID("4", "[89ABab]")),
    STRING("uuid5", UUID("5", "[89ABab]")),
    STRING("uuid7", UUID("7", "[89ABab]")),
    STRING("json-pointer", JSON_POINTER),
    STRING("relative-json-pointer", "(?:0|[1-9]\\d*)(?:#|" JSON_POINTER ")"),
    STRING("byte", BASE64),
    STRING("base64", BASE64),
    { .name = "regex", .is_regex = true },
    RANGE("int8", -128, 127),
    RANGE("int16", -32768, 32767),
    RANGE("int32", -2147483648, 2147483647),
    RANGE("int64", -9223372036854775808, 9223372036854775807),
    RANGE("int", -9223372036854775808, 9223372036854775807),
    RANGE("uint8", 0, 255),
    RANGE("uint16", 0, 65535),
    RANGE("uint32", 0, 4294967295),
    RANGE("uint64", 0, 18446744073709551615),
    RANGE("uint", 0, 18446744073709551615),
    RANGE("float", -3.4028235e38, 3.4028235e38),
    { .name = "double" },
    { .name = "binary" },
    { .name = "password" },
    { .name = NULL },
};

const struct format *format_find(const char *name)
{
    const struct format *format = formats;
    while (format->name && strcmp(format->name, name) != 0)
        format++;
    return format->name ? format : NULL;
}
