#include "tests/support/sparkplug.h"

#include <jansson.h>
#include <stdlib.h>

#include "tests/support/support.h"

struct recorded_sparkplug sparkplug_recorded(const char *name)
{
    json_t *recording = json_load_file("tests/recorded/sparkplug.json", 0, NULL);
    const char *hex, *json;
    assert_int_equal(json_unpack(recording, "{s{ss ss}}", name, "hex", &hex, "json", &json), 0);
    char *bytes = support_format("%s", hex);
    struct recorded_sparkplug recorded = { { bytes, strlen(hex) / 2 }, support_format("%s", json) };
    for (size_t i = 0; i < recorded.payload.n_bytes; i++)
        bytes[i] = (char)strtol((char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);
    json_decref(recording);
    return recorded;
}
