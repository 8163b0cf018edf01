/* Comparing two configurations, and keeping from the running one what a reload cannot change. */
#include <string.h>

#include "base/util.h"
#include "daemon/config/keys.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The others name the daemon, make its connection, or size the queue. */
static bool is_reloadable(const struct key *key)
{
    static const char *const starts[] = { "model.",        "memory.",    "generation.",
                                          "queue.timeout", "telemetry.", "mqtt.response_prefixes" };
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (starts_with(key->name, starts[i]))
            return true;
    }
    return key->field->type == FIELD_SECTION;
}

static bool is_text(const struct key *key)
{
    enum field_type type = key->field->type;
    return type == FIELD_TEXT || type == FIELD_PATH || type == FIELD_BROKER;
}

static size_t number_bytes(const struct key *key)
{
    return key->field->type == FIELD_FLAG ? sizeof(bool) : sizeof(int64_t);
}

static const void *value_of(const struct config *config, const struct key *key)
{
    return (const char *)config + key->offset;
}

static bool is_same(const struct config *a, const struct config *b, const struct key *key)
{
    if (!is_text(key))
        return memcmp(value_of(a, key), value_of(b, key), number_bytes(key)) == 0;
    const char *x = *(const char *const *)value_of(a, key), *y = *(const char *const *)value_of(b, key);
    return x && y ? strcmp(x, y) == 0 : x == y;
}

bool config_same_section(const struct config *a, const struct config *b, const char *start)
{
    for (size_t i = 0; i < key_count(); i++) {
        struct key key = key_at(i);
        if (starts_with(key.name, start) && !is_same(a, b, &key))
            return false;
    }
    return true;
}

static bool copy_value(struct config *config, const struct config *from, const struct key *key)
{
    void *target = (char *)config + key->offset;
    if (!is_text(key)) {
        memcpy(target, value_of(from, key), number_bytes(key));
        return true;
    }
    const char *text = *(const char *const *)value_of(from, key);
    const char *copy = text ? config_keep(config, "%s", text) : NULL;
    *(const char **)target = copy;
    return copy || !text;
}

int config_keep_fixed(struct config *config, const struct config *running, struct error *err)
{
    for (size_t i = 0; i < key_count(); i++) {
        struct key key = key_at(i);
        if (is_reloadable(&key) || is_same(config, running, &key))
            continue;
        const char *before = config->kept_keys;
        config->kept_keys = config_keep(config, "%s%s%s", before ? before : "", before ? ", " : "", key.name);
        if (!config->kept_keys || !copy_value(config, running, &key))
            return error_set(err, ERR_MEMORY, "out of memory");
    }
    return 0;
}
