/* What may stand in a topic. */
#include "daemon/mqtt/topic.h"

#include <stdint.h>
#include <string.h>

#include "base/utf8.h"

#define MAX_LEVELS 32 /* Mosquitto disconnects past 200 */

/* The code point at text[*at], which is valid UTF-8; moves *at past it. */
static uint32_t next_code_point(const char *text, size_t *at)
{
    uint32_t code = (uint8_t)text[(*at)++];
    int n_more = (code >= 0xc0) + (code >= 0xe0) + (code >= 0xf0);
    if (n_more > 0)
        code &= 0x3fu >> n_more;
    while (n_more-- > 0)
        code = code << 6 | ((uint8_t)text[(*at)++] & 0x3f);
    return code;
}

const char *topic_fault(const char *text, size_t n_bytes)
{
    if (n_bytes == 0)
        return "is empty";
    if (n_bytes > TOPIC_MAX_BYTES)
        return "is longer than 1024 bytes";
    if (utf8_valid_bytes(text, n_bytes) != n_bytes)
        return "is not valid UTF-8";
    int n_levels = 1;
    for (size_t at = 0; at < n_bytes;) {
        uint32_t code = next_code_point(text, &at);
        if (code == '+' || code == '#')
            return "holds a wildcard (+ or #)";
        /* MQTT 5, section 1.5.4, lets a broker treat these two kinds as a malformed packet. */
        if (code < 0x20 || (code >= 0x7f && code <= 0x9f))
            return "holds a control character";
        if ((code >= 0xfdd0 && code <= 0xfdef) || (code & 0xfffe) == 0xfffe)
            return "holds a Unicode non-character";
        if (code == '/' && ++n_levels > MAX_LEVELS)
            return "has more than 32 levels";
    }
    return NULL;
}

const char *topic_level_fault(const char *text, size_t n_bytes)
{
    if (n_bytes > TOPIC_MAX_LEVEL_BYTES)
        return "is longer than 128 bytes";
    if (memchr(text, '/', n_bytes))
        return "holds a slash";
    return topic_fault(text, n_bytes);
}
