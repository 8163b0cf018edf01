/* The templates of prompts, topics and outputs: text with placeholders such as {payload.field} and {1}. One
 * may name several values, of which the first that is there counts: {item.Text|item.Message|'none'}. */
#ifndef SLMD_CONFIG_TEMPLATE_H
#define SLMD_CONFIG_TEMPLATE_H

#include <jansson.h>

#include "daemon/mqtt/topic.h"
#include "engine/base/json_text.h"

/* What a placeholder's name starts with. */
enum source {
    SOURCE_PAYLOAD,
    SOURCE_ITEM,
    SOURCE_KEY,
    SOURCE_TOPIC,
    SOURCE_NODE,
    /* Of a result. */
    SOURCE_JSON,
    SOURCE_TEXT,
    SOURCE_TOOL_CALLS,
    SOURCE_SOURCES,
    SOURCE_CERTAINTY,
    SOURCE_DOUBTFUL,
    SOURCE_ID,
    SOURCE_TIME,
    SOURCE_REVISION,
    N_SOURCES
};

/* What a template refers to. */
struct template_needs {
    bool uses[N_SOURCES];
    bool payload;       /* whole, in part or an item of it */
    bool result;        /* any part of it */
    size_t n_wildcards; /* the highest number */
};

struct value {
    struct slice text; /* NULL if it is not there */
    bool is_json;      /* by json_text_check; otherwise it is plain text */
};

struct template_values {
    struct value sources[N_SOURCES];
    struct captures captures;
    struct slice
        extract; /* if set, it stands for the payload and the key: an object of placeholders' values */
    struct slice raw_payload; /* if set, {payload} is exactly this */
    const char *stand_in;     /* if set, it stands for all that comes from the payload */
    bool payload_only;        /* leave all else out, and follow each part of the payload with a line end */
    bool is_topic;            /* each part of the payload must be usable as one level */
};

static inline struct value value_of_text(const char *text)
{
    return (struct value){ .text = text ? slice_of(text) : (struct slice){ 0 } };
}

/* JSON if it is that, and else plain text. */
struct value value_of_payload(struct slice text);

/* Checks the syntax. The error continues the key's name. */
int template_check(const char *template, struct template_needs *needs, struct error *err);
/* The same for what stands between the braces of one placeholder. */
int template_check_name(const char *name, struct template_needs *needs, struct error *err);
/* Makes each name of that source in a checked template a key of the object. */
void template_list_names(const char *template, enum source source, json_t *object);

/* These take checked templates and names. What the values hold is never read as a template. */

/* The value of a placeholder. A null is not there, though it leaves is_json set. It fails only for a field of
 * a payload that is not JSON.
 */
int template_find(struct slice placeholder, const struct template_values *values, struct value *value,
                  struct error *err);
/* Adds the value as JSON; null if it is not there. */
void value_write_json(struct writer *writer, struct value value);
/* Fails if a value is not there. */
int template_write(struct writer *writer, const char *template, const struct template_values *values,
                   struct error *err);
/* Writes as snprintf does, and sets *n_bytes to the whole length. */
int template_fill(const char *template, const struct template_values *values, char *text, size_t capacity,
                  size_t *n_bytes, struct error *err);
/* Adds JSON of the tree's shape, whose strings are templates. One that is just a placeholder is that value.
 */
int template_write_json(struct writer *writer, const json_t *tree, const struct template_values *values,
                        struct error *err);

#endif
