/* Unwrapping a payload and finding its id. */
#include "daemon/payload.h"

#include <stdio.h>
#include <string.h>

#include "base/bom.h"
#include "base/util.h"
#include "daemon/json_pool.h"

#define MAX_ID_SOURCE_BYTES (6 * TOPIC_MAX_LEVEL_BYTES + 64) /* every character written as \uXXXX */

struct payload payload_unwrap(const char *data, size_t n_bytes)
{
    size_t n_mark_bytes = bom_bytes(data, n_bytes);
    return (struct payload){ data + n_mark_bytes, strnlen(data + n_mark_bytes, n_bytes - n_mark_bytes) };
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct payload payload_trim(struct payload payload)
{
    while (payload.n_bytes > 0 && is_blank(payload.text[0])) {
        payload.text++;
        payload.n_bytes--;
    }
    while (payload.n_bytes > 0 && is_blank(payload.text[payload.n_bytes - 1]))
        payload.n_bytes--;
    return payload;
}

bool payload_is_object(struct payload payload)
{
    payload = payload_trim(payload);
    return payload.n_bytes > 0 && payload.text[0] == '{';
}

int payload_read_id(const json_t *value, char id[NAME_SIZE], struct error *err)
{
    if (json_is_integer(value)) {
        snprintf(id, NAME_SIZE, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return 0;
    }
    if (!json_is_string(value))
        return error_set(err, ERR_INVALID, "id must be a string or an integer");
    const char *fault = topic_level_fault(json_string_value(value), json_string_length(value));
    if (fault)
        return error_set(err, ERR_INVALID, "id must be usable as one topic level, but %s", fault);
    snprintf(id, NAME_SIZE, "%s", json_string_value(value));
    return 0;
}

/* From an opening quote to just past the closing one, or to the end. */
static const char *skip_string(const char *at, const char *end)
{
    for (at++; at < end && *at != '"'; at++) {
        if (*at == '\\' && at + 1 < end)
            at++;
    }
    return at < end ? at + 1 : end;
}

static bool spells_id(const char *start, const char *end)
{
    static const char *const spellings[] = { "\"id\"", "\"\\u0069d\"", "\"i\\u0064\"", "\"\\u0069\\u0064\"" };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if ((size_t)(end - start) == strlen(spellings[i]) &&
            memcmp(start, spellings[i], strlen(spellings[i])) == 0)
            return true;
    }
    return false;
}

/* Where the value of the outermost object's "id" begins, or NULL. */
static const char *find_id_value(const char *at, const char *end)
{
    bool after_id = false;
    for (long depth = 0; at < end;) {
        if (*at == '"') {
            const char *start = at;
            at = skip_string(at, end);
            after_id = depth == 1 && spells_id(start, at);
            continue;
        }
        char c = *at++;
        if (c == ':' && after_id)
            return at;
        after_id = after_id && is_blank(c);
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
    return NULL;
}

bool payload_find_id(struct payload payload, char id[NAME_SIZE])
{
    const char *end = payload.text + payload.n_bytes;
    const char *start = payload_is_object(payload) ? find_id_value(payload.text, end) : NULL;
    if (!start)
        return false;
    struct payload rest = payload_trim((struct payload){ start, (size_t)(end - start) });
    _Alignas(void *) char room[4 * KIB];
    struct json_pool pool = { .data = room, .n_bytes = sizeof room };
    const json_t *value = json_pool_parse(&pool, rest.text, min_size(rest.n_bytes, MAX_ID_SOURCE_BYTES),
                                          JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
    struct error unusable;
    return value && payload_read_id(value, id, &unusable) == 0;
}
