/* Checking and filling templates, both over one reader of their pieces. */
#include "daemon/config/template.h"

#include <ctype.h>

#include "base/util.h"
#include "daemon/config/keys.h"

#define PAYLOAD "payload"

static const struct {
    const char *name;
    bool has_fields;
} sources[N_SOURCES] = {
    [SOURCE_PAYLOAD] = { PAYLOAD, true },      [SOURCE_ITEM] = { "item", true },
    [SOURCE_KEY] = { "key", false },           [SOURCE_TOPIC] = { "topic", false },
    [SOURCE_NODE] = { "node", false },         [SOURCE_JSON] = { "json", true },
    [SOURCE_TEXT] = { "text", false },         [SOURCE_TOOL_CALLS] = { "tool_calls", true },
    [SOURCE_SOURCES] = { "sources", true },    [SOURCE_CERTAINTY] = { "certainty", false },
    [SOURCE_DOUBTFUL] = { "doubtful", false }, [SOURCE_ID] = { "id", false },
    [SOURCE_TIME] = { "time", false },         [SOURCE_REVISION] = { "revision", false },
};

/* The names that are of no source. */
enum { NAME_WILDCARD = N_SOURCES, NAME_QUOTED, NAME_UNKNOWN };

/* One of those in a placeholder. */
struct name {
    int kind;                /* a source, or one of the above */
    struct slice text, path; /* all of it, and what follows the source */
};

struct piece {
    enum { PIECE_TEXT, PIECE_PLACEHOLDER, PIECE_UNCLOSED } kind;
    struct slice text; /* the text itself, or what stands between the braces */
};

struct value value_of_payload(struct slice text)
{
    struct error ignored;
    return (struct value){ text, json_text_check(text, &ignored) == 0 };
}

static struct name classify(struct slice text)
{
    if (text.n_bytes == 1 && text.text[0] >= '1' && text.text[0] <= '9')
        return (struct name){ .kind = NAME_WILDCARD, .text = text };
    if (text.n_bytes >= 2 && text.text[0] == '\'' && text.text[text.n_bytes - 1] == '\'')
        return (struct name){ .kind = NAME_QUOTED, .text = text };
    for (int source = 0; source < N_SOURCES; source++) {
        size_t n = strlen(sources[source].name);
        if (n > text.n_bytes || memcmp(text.text, sources[source].name, n) != 0)
            continue;
        if (n == text.n_bytes || (sources[source].has_fields && strchr(".[", text.text[n])))
            return (struct name){ source, text, slice_from(text, n) };
    }
    return (struct name){ .kind = NAME_UNKNOWN, .text = text };
}

static bool starts_with_name(struct slice text)
{
    while (text.n_bytes > 0 && text.text[0] == ' ')
        text = slice_from(text, 1);
    return classify((struct slice){ text.text, slice_find(text, "|") }).kind != NAME_UNKNOWN;
}

/* Takes the next of a placeholder's names, if there is one. A bar before anything else is part of a field's.
 */
static bool next_name(struct slice *rest, struct name *name)
{
    if (!rest->text)
        return false;
    size_t n = slice_find(*rest, "|");
    while (n < rest->n_bytes && !starts_with_name(slice_from(*rest, n + 1)))
        n += 1 + slice_find(slice_from(*rest, n + 1), "|");
    *name = classify((struct slice){ rest->text, n });
    *rest = n < rest->n_bytes ? slice_from(*rest, n + 1) : (struct slice){ 0 };
    return true;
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
    return (struct piece){ is_closed ? PIECE_PLACEHOLDER : PIECE_UNCLOSED, name };
}

/* The length of a placeholder as Jinja and Mustache write it, "{{ msg.payload }}", or 0. */
static size_t foreign_placeholder_bytes(const char *text)
{
    if (!starts_with(text, "{{"))
        return 0;
    size_t n_bytes = strcspn(text + 2, "{}:\n"), n_blanks = strspn(text + 2, " ");
    struct slice word = { text + 2 + n_blanks, n_bytes - n_blanks };
    while (word.n_bytes > 0 && word.text[word.n_bytes - 1] == ' ')
        word.n_bytes--;
    bool is_spaced_word = n_blanks > 0 && isalpha((unsigned char)*word.text) && !slice_contains(word, " ");
    struct name name = classify(word); /* a plain word such as {{text}} is more likely meant as text */
    bool is_name = name.kind == SOURCE_TOPIC || name.kind == SOURCE_NODE || name.kind == NAME_WILDCARD ||
                   name.path.n_bytes > 0 || slice_contains(word, PAYLOAD) || is_spaced_word;
    return is_name && starts_with(text + 2 + n_bytes, "}}") ? n_bytes + 4 : 0;
}

static bool finds_nothing(struct slice path)
{
    return path.n_bytes > 0 && (path.n_bytes == 1 || strchr(" .", path.text[path.n_bytes - 1]) ||
                                slice_contains(path, "[*]") || slice_contains(path, "[-1]"));
}

/* False if the placeholder is not valid. */
static bool add_needs(struct slice placeholder, struct template_needs *needs)
{
    struct slice rest = placeholder;
    for (struct name name; next_name(&rest, &name);) {
        if (name.kind == NAME_UNKNOWN || finds_nothing(name.path) ||
            (name.kind == NAME_QUOTED && name.text.text == placeholder.text))
            return false;
        if (name.kind == NAME_WILDCARD)
            needs->n_wildcards = max_size(needs->n_wildcards, (size_t)(name.text.text[0] - '0'));
        if (name.kind >= N_SOURCES)
            continue;
        needs->uses[name.kind] = true;
        needs->payload |= name.kind <= SOURCE_KEY;
        needs->result |= name.kind >= SOURCE_JSON;
    }
    return true;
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
        if (piece.kind == PIECE_UNCLOSED ||
            (piece.kind == PIECE_PLACEHOLDER && !add_needs(piece.text, needs)))
            return error_set(
                err, ERR_INVALID,
                "%.*s is none of {payload}, {payload.FIELD}, {item}, {key}, {topic}, {node}, {1} to "
                "{9} and the parts of a result; write {{ for a brace",
                (int)min_size((size_t)(template - start), 40), start);
    }
    return 0;
}

int template_check_name(const char *name, struct template_needs *needs, struct error *err)
{
    *needs = (struct template_needs){ 0 };
    if (add_needs(slice_of(name), needs))
        return 0;
    return error_set(err, ERR_INVALID,
                     "%.40s is none of payload, payload.FIELD, item, item.FIELD, key, topic and 1 to 9",
                     name);
}

void template_list_names(const char *template, enum source source, json_t *object)
{
    while (*template) {
        struct piece piece = next_piece(&template);
        for (struct name name; piece.kind == PIECE_PLACEHOLDER && next_name(&piece.text, &name);) {
            json_t *key = name.kind == (int)source ? json_stringn(name.text.text, name.text.n_bytes) : NULL;
            if (key)
                json_object_set_new(object, json_string_value(key), json_null());
            json_decref(key);
        }
    }
}

static struct value find_name(struct name name, const struct template_values *values)
{
    if (name.kind == NAME_WILDCARD)
        return (struct value){ .text = values->captures.texts[name.text.text[0] - '1'] };
    if (name.kind == NAME_QUOTED)
        return (struct value){ .text = { name.text.text + 1, name.text.n_bytes - 2 } };
    if (values->extract.text && (name.kind == SOURCE_PAYLOAD || name.kind == SOURCE_KEY))
        return (struct value){ json_text_find(values->extract, name.text), true };
    struct value whole = values->sources[name.kind];
    if (name.path.n_bytes == 0)
        return whole;
    return (struct value){ whole.is_json ? json_text_find(whole.text, name.path) : (struct slice){ 0 },
                           true };
}

int template_find(struct slice placeholder, const struct template_values *values, struct value *value,
                  struct error *err)
{
    bool wants_field = false, has_null = false;
    for (struct name name; next_name(&placeholder, &name);) {
        *value = find_name(name, values);
        if (value->text.text && !(value->is_json && slice_is(value->text, "null")))
            return 0;
        has_null |= value->text.text != NULL;
        wants_field |= name.kind == SOURCE_PAYLOAD;
    }
    *value = (struct value){ .is_json = has_null };
    struct value payload = values->sources[SOURCE_PAYLOAD];
    if (wants_field && payload.text.text && !payload.is_json && json_text_check(payload.text, err))
        return error_prefix(err, "the task takes fields from a JSON payload");
    return 0;
}

void value_write_json(struct writer *writer, struct value value)
{
    if (!value.text.text)
        writer_add(writer, slice_of("null"));
    else if (value.is_json)
        json_text_write(writer, value.text);
    else
        writer_quote(writer, value.text);
}

static int write_value(struct writer *writer, struct slice placeholder, const struct template_values *values,
                       struct error *err)
{
    struct value value = values->raw_payload.text ? (struct value){ values->raw_payload, false }
                                                  : values->sources[SOURCE_PAYLOAD];
    bool is_whole = slice_is(placeholder, PAYLOAD) && !values->sources[SOURCE_ITEM].text.text;
    if (!is_whole && template_find(placeholder, values, &value, err))
        return -1;
    struct slice field =
        slice_from(placeholder, starts_with(placeholder.text, PAYLOAD ".") ? sizeof PAYLOAD : 0);
    if (!value.text.text)
        return error_set(err, ERR_INVALID, "the %s has no field %.*s",
                         classify(placeholder).kind == SOURCE_JSON ? "answer" : PAYLOAD, (int)field.n_bytes,
                         field.text);
    if (values->is_topic && value.is_json && json_text_is_container(value.text))
        return error_set(err, ERR_INVALID, "%.*s is a list or an object", (int)field.n_bytes, field.text);
    if (!value.is_json)
        writer_add(writer, value.text);
    else if (is_whole && !values->is_topic)
        json_text_unescape(writer, value.text);
    else if (!json_text_write_plain(writer, value.text))
        return error_set(err, ERR_INVALID, "%.*s has text on both sides of \\u0000", (int)field.n_bytes,
                         field.text);
    return 0;
}

static int write_level(struct writer *writer, struct slice placeholder, const struct template_values *values,
                       struct error *err)
{
    char text[NAME_SIZE];
    struct writer level = { .text = text, .capacity = sizeof text };
    if (write_value(&level, placeholder, values, err))
        return -1;
    const char *fault = topic_level_fault(text, level.n_bytes);
    if (fault)
        return error_set(err, ERR_INVALID, "%.*s must be usable as one topic level, but %s",
                         (int)placeholder.n_bytes, placeholder.text, fault);
    writer_add(writer, (struct slice){ text, level.n_bytes });
    return 0;
}

int template_write(struct writer *writer, const char *template, const struct template_values *values,
                   struct error *err)
{
    while (*template) {
        struct piece piece = next_piece(&template);
        struct template_needs needs = { 0 };
        if (piece.kind == PIECE_PLACEHOLDER)
            add_needs(piece.text, &needs);
        if (values->payload_only && !needs.payload)
            continue;
        if (piece.kind == PIECE_TEXT)
            writer_add(writer, piece.text);
        else if (needs.payload && values->stand_in)
            writer_add(writer, slice_of(values->stand_in));
        else if ((needs.payload && values->is_topic ? write_level : write_value)(writer, piece.text, values,
                                                                                 err))
            return -1;
        if (values->payload_only)
            writer_add(writer, slice_of("\n"));
    }
    return 0;
}

int template_fill(const char *template, const struct template_values *values, char *text, size_t capacity,
                  size_t *n_bytes, struct error *err)
{
    struct writer writer = { .text = text, .capacity = capacity };
    int result = template_write(&writer, template, values, err);
    if (capacity > 0)
        text[min_size(writer.n_bytes, capacity - 1)] = '\0';
    *n_bytes = writer.n_bytes;
    return result;
}

static int write_string(struct writer *writer, const char *template, const struct template_values *values,
                        struct error *err)
{
    const char *rest = template;
    struct piece first = *rest ? next_piece(&rest) : (struct piece){ .kind = PIECE_TEXT };
    if (first.kind == PIECE_PLACEHOLDER && !*rest) {
        struct value value;
        if (template_find(first.text, values, &value, err))
            return -1;
        value_write_json(writer, value);
        return 0;
    }
    writer_add(writer, slice_of("\""));
    writer->is_in_string = true;
    int result = template_write(writer, template, values, err);
    writer->is_in_string = false;
    writer_add(writer, slice_of("\""));
    return result;
}

int template_write_json(struct writer *writer, const json_t *tree, const struct template_values *values,
                        struct error *err)
{
    if (json_is_string(tree))
        return write_string(writer, json_string_value(tree), values, err);
    if (!json_is_object(tree) && !json_is_array(tree)) {
        char text[32]; /* 15 digits give a decimal back as it was written */
        size_t n_bytes = json_dumpb(tree, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        writer_add(writer, (struct slice){ text, n_bytes });
        return 0;
    }
    writer_add(writer, slice_of(json_is_array(tree) ? "[" : "{"));
    void *member = json_object_iter((json_t *)tree);
    for (size_t i = 0; member || i < json_array_size(tree); i++) {
        writer_add(writer, slice_of(i > 0 ? ", " : ""));
        if (member) {
            writer_quote(writer, slice_of(json_object_iter_key(member)));
            writer_add(writer, slice_of(": "));
        }
        if (template_write_json(writer, member ? json_object_iter_value(member) : json_array_get(tree, i),
                                values, err))
            return -1;
        member = json_object_iter_next((json_t *)tree, member);
    }
    writer_add(writer, slice_of(json_is_array(tree) ? "]" : "}"));
    return 0;
}
