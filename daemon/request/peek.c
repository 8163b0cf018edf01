/* Unwrapping a payload and finding what admission needs of it. */
#include "daemon/request/peek.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/bom.h"
#include "base/utf8.h"
#include "base/util.h"
#include "daemon/util/json_pool.h"

#define MAX_ID_SOURCE_BYTES (6 * TOPIC_MAX_LEVEL_BYTES + 64) /* every character written as \uXXXX */
#define VALUE_POOL_BYTES (4 * KIB)

struct slice payload_unwrap(const char *data, size_t n_bytes)
{
    struct slice payload = { data, n_bytes };
    while (payload.n_bytes > 0 && !payload.text[0])
        payload = slice_from(payload, 1);
    /* Behind the text's terminator, a buffer may also be filled with blanks, or erased to 0xff. */
    for (size_t i = payload.n_bytes; i > 0 && strchr(" \r\n\xff", payload.text[i - 1]); i--)
        payload.n_bytes = payload.text[i - 1] ? payload.n_bytes : i - 1;
    return slice_from(payload, bom_bytes(payload.text, payload.n_bytes));
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct slice payload_trim(struct slice payload)
{
    while (payload.n_bytes > 0 && is_blank(payload.text[0])) {
        payload.text++;
        payload.n_bytes--;
    }
    while (payload.n_bytes > 0 && is_blank(payload.text[payload.n_bytes - 1]))
        payload.n_bytes--;
    return payload;
}

int payload_check_text(struct slice payload, bool is_for_task, struct error *err)
{
    const char *advice =
        is_for_task ? "; the task's key encoding names another, such as windows-1252 or UTF-16BE" : "";
    const char *nul = memchr(payload.text, '\0', payload.n_bytes);
    if (nul)
        return error_set(
            err, ERR_INVALID,
            "the request has text on both sides of a NUL at offset %zu; clear a buffer before it is "
            "filled, and send UTF-8, not UTF-16%s",
            (size_t)(nul - payload.text), advice);
    size_t n_valid_bytes = utf8_valid_bytes(payload.text, payload.n_bytes);
    if (n_valid_bytes != payload.n_bytes)
        return error_set(err, ERR_INVALID, "the request is not valid UTF-8: byte 0x%02x at offset %zu%s",
                         (unsigned char)payload.text[n_valid_bytes], n_valid_bytes, advice);
    return payload_trim(payload).n_bytes > 0 ? 0 : error_set(err, ERR_INVALID, "the request is empty");
}

bool payload_is_object(struct slice payload)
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

/* The value that the text begins with, whatever follows it; NULL if it is broken or long. */
static const json_t *read_value(struct json_pool *pool, const char *start, const char *end)
{
    struct slice rest = payload_trim((struct slice){ start, (size_t)(end - start) });
    json_pool_empty(pool);
    return json_pool_parse(pool, rest.text, min_size(rest.n_bytes, MAX_ID_SOURCE_BYTES),
                           JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
}

/* Whether the quoted string is that name, however it is escaped. */
static bool spells(struct json_pool *pool, const char *start, const char *end, const char *name)
{
    size_t n_bytes = (size_t)(end - start);
    if (!memchr(start, '\\', n_bytes))
        return n_bytes == strlen(name) + 2 && memcmp(start + 1, name, strlen(name)) == 0;
    const char *text =
        n_bytes <= 6 * strlen(name) + 2 ? json_string_value(read_value(pool, start, end)) : NULL;
    return text && strcmp(text, name) == 0;
}

/* The value of a member of the outermost object, or NULL. */
static const json_t *find_member(struct json_pool *pool, struct slice payload, const char *name)
{
    if (!payload_is_object(payload))
        return NULL;
    const char *at = payload.text, *end = payload.text + payload.n_bytes;
    bool after_name = false;
    for (long depth = 0; at < end;) {
        if (*at == '"') {
            const char *start = at;
            at = skip_string(at, end);
            after_name = depth == 1 && spells(pool, start, at, name);
            continue;
        }
        char c = *at++;
        if (c == ':' && after_name)
            return read_value(pool, at, end);
        after_name = after_name && is_blank(c);
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
    return NULL;
}

bool payload_find_id(struct slice payload, char id[NAME_SIZE])
{
    _Alignas(void *) char room[VALUE_POOL_BYTES];
    const json_t *value =
        find_member(&(struct json_pool){ .data = room, .n_bytes = sizeof room }, payload, "id");
    struct error unusable;
    return value && payload_read_id(value, id, &unusable) == 0;
}

int payload_find_priority(struct slice payload, int otherwise)
{
    _Alignas(void *) char room[VALUE_POOL_BYTES];
    const json_t *value =
        find_member(&(struct json_pool){ .data = room, .n_bytes = sizeof room }, payload, "priority");
    double priority = json_is_number(value) ? json_number_value(value) : -1;
    return priority >= 0 && priority <= MAX_PRIORITY ? (int)priority : otherwise;
}

uint64_t payload_digest(struct slice payload)
{
    unsigned char sha256[SHA256_DIGEST_LENGTH] = { 0 };
    uint64_t digest;
    SHA256((const unsigned char *)payload.text, payload.n_bytes, sha256);
    memcpy(&digest, sha256, sizeof digest);
    return digest;
}
