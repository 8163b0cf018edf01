/* Checking and filling templates, both over one reader of their pieces. */
#include "daemon/config/template.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/slice.h"
#include "base/util.h"
#include "daemon/config/keys.h"

#define PAYLOAD "payload"

enum piece_kind {
    PIECE_TEXT,
    PIECE_PAYLOAD,
    PIECE_FIELD,
    PIECE_TOPIC,
    PIECE_NODE,
    PIECE_WILDCARD,
    PIECE_BAD
};

struct piece {
    enum piece_kind kind;
    struct slice text; /* the text itself, or what stands between the braces */
};

struct writer {
    char *text;
    size_t capacity, n_bytes;
};

static enum piece_kind classify(struct slice name)
{
    if (name.n_bytes == 1 && name.text[0] >= '1' && name.text[0] <= '9')
        return PIECE_WILDCARD;
    if (name.n_bytes > strlen(PAYLOAD ".") &&
        (starts_with(name.text, PAYLOAD ".") || starts_with(name.text, PAYLOAD "["))) {
        char last = name.text[name.n_bytes - 1];
        bool finds_nothing =
            last == ' ' || last == '.' || slice_contains(name, "[*]") || slice_contains(name, "[-1]");
        return finds_nothing ? PIECE_BAD : PIECE_FIELD;
    }
    if (slice_is(name, PAYLOAD))
        return PIECE_PAYLOAD;
    if (slice_is(name, "topic"))
        return PIECE_TOPIC;
    return slice_is(name, "node") ? PIECE_NODE : PIECE_BAD;
}

/* Moves *at past the piece. */
static struct piece next_piece(const char **at)
{
    const char *start = *at;
    if (*start != '{' || start[1] == '{') {
        bool is_brace = *start == '{' || *start == '}';
        size_t n_bytes = is_brace ? 1 : strcspn(start, "{}");
        *at += n_bytes + (is_brace && start[1] == *start);
        return (struct piece){ PIECE_TEXT, { start, n_bytes } };
    }
    struct slice name = { start + 1, strcspn(start + 1, "{}\n") };
    bool is_closed = name.text[name.n_bytes] == '}';
    *at = name.text + name.n_bytes + is_closed;
    return (struct piece){ is_closed ? classify(name) : PIECE_BAD, name };
}

/* The length of a placeholder as Jinja and Mustache write it, "{{ msg.payload }}", or 0. */
static size_t foreign_placeholder_bytes(const char *text)
{
    if (!starts_with(text, "{{"))
        return 0;
    size_t n_bytes = strcspn(text + 2, "{}:\n"), n_blanks = strspn(text + 2, " ");
    struct slice name = { text + 2 + n_blanks, n_bytes - n_blanks };
    while (name.n_bytes > 0 && name.text[name.n_bytes - 1] == ' ')
        name.n_bytes--;
    bool is_spaced_word = n_blanks > 0 && isalpha((unsigned char)*name.text) && !slice_contains(name, " ");
    bool is_name = classify(name) != PIECE_BAD || slice_contains(name, PAYLOAD) || is_spaced_word;
    return is_name && starts_with(text + 2 + n_bytes, "}}") ? n_bytes + 4 : 0;
}

int template_check(const char *template, struct template_needs *needs, struct error *err)
{
    *needs = (struct template_needs){ 0 };
    while (*template) {
        const char *start = template;
        if (foreign_placeholder_bytes(start) > 0)
            return error_set(
                err, ERR_INVALID,
                "%.*s would stay as text; a placeholder has single braces and no spaces, as in {payload}",
                (int)min_size(foreign_placeholder_bytes(start), 40), start);
        struct piece piece = next_piece(&template);
        if (piece.kind == PIECE_BAD)
            return error_set(err, ERR_INVALID,
                             "%.*s is none of {payload}, {payload.FIELD}, {topic}, {node} and {1} to {9}; "
                             "write {{ for a brace",
                             (int)min_size((size_t)(template - start), 40), start);
        needs->payload |= piece.kind == PIECE_PAYLOAD || piece.kind == PIECE_FIELD;
        needs->fields |= piece.kind == PIECE_FIELD;
        needs->topic |= piece.kind == PIECE_TOPIC;
        if (piece.kind == PIECE_WILDCARD)
            needs->n_wildcards = max_size(needs->n_wildcards, (size_t)(piece.text.text[0] - '0'));
    }
    return 0;
}

/* Has the form of Jansson's dump callback. */
static int write_bytes(const char *bytes, size_t n_bytes, void *context)
{
    struct writer *writer = context;
    if (writer->n_bytes < writer->capacity && n_bytes > 0)
        memcpy(writer->text + writer->n_bytes, bytes, min_size(n_bytes, writer->capacity - writer->n_bytes));
    writer->n_bytes += n_bytes;
    return 0;
}

static const json_t *find_member(const json_t *value, const char *name, size_t n_bytes)
{
    if (json_is_array(value) && n_bytes > 0 && strspn(name, "0123456789") >= n_bytes)
        return json_array_get(value, strtoul(name, NULL, 10));
    /* Jansson looks up a key by its length only from 2.14 on, which Ubuntu 22.04 lacks. */
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member)
        if (strncmp(key, name, n_bytes) == 0 && key[n_bytes] == '\0')
            return member;
    return NULL;
}

/* The path is a row of ".name", ".0", "[0]" and "['name']". A name may hold dots and brackets itself, as the
 * tags of PLCs do, so the longest one that exists is taken. */
static const json_t *find_field(const json_t *value, struct slice path)
{
    if (!value || path.n_bytes == 0)
        return value;
    path = slice_from(path, path.text[0] == '.');
    for (size_t n = path.n_bytes; n > 0; n--) {
        bool ends_name = n == path.n_bytes || path.text[n] == '.' || path.text[n] == '[';
        const json_t *member = ends_name ? find_member(value, path.text, n) : NULL;
        if (member)
            return find_field(member, slice_from(path, n));
    }
    size_t end = slice_find(path, "]");
    if (end == path.n_bytes || path.text[0] != '[')
        return NULL;
    size_t n_quotes = end > 2 && (path.text[1] == '"' || path.text[1] == '\'');
    return find_field(find_member(value, path.text + 1 + n_quotes, end - 1 - 2 * n_quotes),
                      slice_from(path, end + 1));
}

static int write_field(struct writer *writer, const json_t *tree, struct slice name, struct error *err)
{
    struct slice path = slice_from(name, strlen(PAYLOAD) + (name.text[strlen(PAYLOAD)] == '.'));
    const json_t *value = find_field(tree, path);
    if (!value || json_is_null(value))
        return error_set(err, ERR_INVALID, "the payload has no field %.*s", (int)path.n_bytes, path.text);
    if (json_is_string(value))
        return write_bytes(json_string_value(value), json_string_length(value), writer);
    /* 15 digits give a decimal back as it was written. */
    if (json_dump_callback(value, write_bytes, writer, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)))
        return error_set(err, ERR_MEMORY, "out of memory");
    return 0;
}

static struct slice text_of(struct piece piece, const struct template_values *values)
{
    switch (piece.kind) {
    case PIECE_PAYLOAD:
    case PIECE_FIELD:
        return values->payload;
    case PIECE_TOPIC:
        return (struct slice){ values->topic, strlen(values->topic) };
    case PIECE_NODE:
        return (struct slice){ values->node, strlen(values->node) };
    case PIECE_WILDCARD:
        return values->captures.texts[piece.text.text[0] - '1'];
    default:
        return piece.text;
    }
}

int template_fill(const char *template, const struct template_values *values, char *text, size_t capacity,
                  size_t *n_bytes, struct error *err)
{
    struct writer writer = { text, capacity, 0 };
    while (*template) {
        struct piece piece = next_piece(&template);
        if (values->payload_only && piece.kind != PIECE_PAYLOAD && piece.kind != PIECE_FIELD)
            continue;
        if (piece.kind != PIECE_FIELD || !values->tree) {
            struct slice value = text_of(piece, values);
            write_bytes(value.text, value.n_bytes, &writer);
        } else if (write_field(&writer, values->tree, piece.text, err)) {
            return -1;
        }
        if (values->payload_only)
            write_bytes("\n", 1, &writer);
    }
    if (capacity > 0)
        text[min_size(writer.n_bytes, capacity - 1)] = '\0';
    *n_bytes = writer.n_bytes;
    return 0;
}
