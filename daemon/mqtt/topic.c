/* Topics and filters, by the rules of MQTT 5, section 4.7. */
#include "daemon/mqtt/topic.h"

#include <stdint.h>
#include <string.h>

#include "base/utf8.h"

#define MAX_LEVELS 32 /* Mosquitto disconnects past 200 */

const char *const topic_leaves[N_LEAVES] = {
    [LEAF_REQUEST] = "request", [LEAF_CANCEL] = "cancel", [LEAF_RESPONSE] = "response",
    [LEAF_STATUS] = "status",   [LEAF_INFO] = "info",     [LEAF_TELEMETRY] = "telemetry",
};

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

void topic_replace(char *topic, const char *characters)
{
    while ((topic = strpbrk(topic, characters)))
        *topic++ = TOPIC_STAND_IN;
}

static bool match_loosely(const char *filter, char *topic, bool restores)
{
    for (; *filter && *filter != '#' && (*topic || strcmp(filter, "/#") != 0); filter++) {
        if (*filter == '+') {
            topic += strcspn(topic, "/");
            continue;
        }
        if (*topic != *filter && !(*topic == '/' && *filter == '.') &&
            !(*topic == TOPIC_STAND_IN && strchr(TOPIC_AWKWARD, *filter)))
            return false;
        if (restores)
            *topic = *filter;
        topic++;
    }
    return *filter || !*topic;
}

bool filter_restore(const char *filter, char *topic)
{
    return match_loosely(filter, topic, false) && match_loosely(filter, topic, true);
}

static size_t level_bytes(const char *text)
{
    return strcspn(text, "/");
}

/* NULL after the last level. */
static const char *next_level(const char *text)
{
    const char *slash = strchr(text, '/');
    return slash ? slash + 1 : NULL;
}

struct slice topic_level(const char *topic, size_t index)
{
    for (; index > 0; index--)
        topic = next_level(topic) ? next_level(topic) : topic + strlen(topic);
    return (struct slice){ topic, level_bytes(topic) };
}

static bool is_wildcard(char c)
{
    return c == '+' || c == '#';
}

static bool is_same_level(const char *a, const char *b)
{
    return level_bytes(a) == level_bytes(b) && memcmp(a, b, level_bytes(a)) == 0;
}

size_t filter_count_wildcards(const char *filter)
{
    size_t count = 0;
    for (; *filter; filter++)
        count += is_wildcard(*filter);
    return count;
}

const char *filter_fault(const char *filter)
{
    char topic[FILTER_MAX_BYTES] = "";
    size_t n_bytes = strlen(filter);
    if (n_bytes >= sizeof topic)
        return "is longer than 511 bytes";
    if (strncmp(filter, "$share/", 7) == 0)
        return "is a shared subscription; set mqtt.pool, which shares them all";
    for (size_t i = 0; i < n_bytes; i++) {
        topic[i] = is_wildcard(filter[i]) ? 'x' : filter[i];
        if (is_wildcard(filter[i]) && ((i > 0 && filter[i - 1] != '/') || level_bytes(filter + i) > 1))
            return "has a wildcard (+ or #) that is not a whole level";
        if (filter[i] == '#' && i + 1 < n_bytes)
            return "goes on after #";
    }
    if (filter_count_wildcards(filter) > FILTER_MAX_WILDCARDS)
        return "has more than 9 wildcards";
    return topic_fault(topic, n_bytes);
}

/* A wildcard at the start does not match the broker's own topics. */
static bool hides(const char *filter, const char *topic)
{
    return is_wildcard(filter[0]) && topic[0] == '$';
}

bool filter_match(const char *filter, const char *topic, struct captures *captures)
{
    captures->n_texts = 0;
    if (hides(filter, topic))
        return false;
    for (; filter; filter = next_level(filter), topic = next_level(topic)) {
        if (*filter == '#') { /* it matches its parent too */
            captures->texts[captures->n_texts++] =
                (struct slice){ topic ? topic : "", topic ? strlen(topic) : 0 };
            return true;
        }
        if (!topic || (*filter != '+' && !is_same_level(filter, topic)))
            return false;
        if (*filter == '+')
            captures->texts[captures->n_texts++] = (struct slice){ topic, level_bytes(topic) };
    }
    return !topic;
}

bool filter_overlaps(const char *a, const char *b)
{
    if (hides(a, b) || hides(b, a))
        return false;
    for (; a && b; a = next_level(a), b = next_level(b)) {
        if (*a == '#' || *b == '#')
            return true;
        if (*a != '+' && *b != '+' && !is_same_level(a, b))
            return false;
    }
    return (!a || *a == '#') && (!b || *b == '#');
}

void filter_cover(const char *a, const char *b, char cover[2 * FILTER_MAX_BYTES])
{
    for (; a || b; a = next_level(a), b = next_level(b)) {
        if (!a || !b || *a == '#' || *b == '#') {
            memcpy(cover, "#", 2);
            return;
        }
        cover = is_same_level(a, b) ? mempcpy(cover, a, level_bytes(a)) : stpcpy(cover, "+");
        *cover++ = '/';
    }
    cover[-1] = '\0';
}

static bool is_open(char c)
{
    return is_wildcard(c) || c == *PATTERN_IN_LEVEL || c == *PATTERN_ANY_LEVELS;
}

/* Whether `open` stands for any text, and that text can take in c. */
static bool absorbs(char open, char c)
{
    return c && is_open(open) && (c != '/' || open == '#' || open == *PATTERN_ANY_LEVELS);
}

/* Spells both out together. row[j]: some text takes the filter to j and the pattern to where it stands. */
bool filter_meets_pattern(const char *filter, const char *pattern)
{
    if (hides(filter, pattern))
        return false;
    /* Most pairs part before the first wildcard. A filter's last slash stays, as a/# matches a too. */
    for (; *filter == *pattern && *filter && !is_open(*filter) && filter[1] != '#'; filter++)
        pattern++;
    if (*filter && *pattern && *filter != *pattern && !is_open(*filter) && !is_open(*pattern) &&
        filter[1] != '#')
        return false;
    size_t n = strlen(filter);
    bool row[2 * FILTER_MAX_BYTES + 1] = { true };
    for (;; pattern++) {
        bool next[2 * FILTER_MAX_BYTES + 1] = { false };
        for (size_t j = 0; j <= n; j++) {
            if (!row[j])
                continue;
            row[j + 1] |= is_open(filter[j]) || absorbs(*pattern, filter[j]);
            next[j] |= is_open(*pattern) || absorbs(filter[j], *pattern);
            next[j + 1] |= filter[j] == *pattern;
        }
        if (!*pattern)
            return row[n] || (n >= 2 && filter[n - 1] == '#' && row[n - 2]);
        memcpy(row, next, sizeof row);
    }
}
