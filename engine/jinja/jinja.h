/* The part of Jinja that chat templates use, set up as transformers sets it up: trim_blocks, lstrip_blocks,
 * loop controls, and no changing of lists. A template comes from a file that is not trusted, so it runs in a
 * fixed block of memory for a bounded number of steps. Each byte of its output is known to be the template's
 * own or to have come from outside. */
#ifndef SLM_JINJA_JINJA_H
#define SLM_JINJA_JINJA_H

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define JINJA_MAX_SOURCE_BYTES (256 << 10)
#define JINJA_REAL_BYTES 48

enum jinja_kind {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INTEGER,
    JINJA_REAL,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_MACRO,
};

struct jinja_value {
    enum jinja_kind kind;
    union {
        int64_t integer; /* of a bool, too */
        double real;
        struct slice string; /* valid UTF-8 */
        struct {
            struct jinja_value *items; /* of a dict: each key, and then its value */
            size_t n_items;
        };
        struct jinja_scope *scope;
        const struct jinja_node *macro;
    };
};

struct jinja;

/* `work_bytes` is the room for the values and the output of one rendering. Syntax that is wrong or not known
 * fails with ERR_UNSUPPORTED. */
int jinja_open(struct jinja **out, struct slice source, size_t work_bytes, struct error *err);
void jinja_close(struct jinja *j);
uint64_t jinja_bytes(const struct jinja *j);

/* `define` sets the variables. The output lasts until the next rendering. Fails with ERR_INVALID where the
 * template raises an exception, and else with ERR_UNSUPPORTED. Allocates nothing. */
int jinja_render(struct jinja *j, void (*define)(struct jinja *j, const void *context), const void *context,
                 struct slice *output, struct error *err);
/* Whether a byte of the output stems from the template or from jinja_own. */
bool jinja_is_own(const struct jinja *j, const char *byte);
/* The string literals of the template, by index; the text is NULL past the last. */
struct slice jinja_literal(const struct jinja *j, size_t index);
/* The fewest digits that read back as the same finite number, with an exponent where Python has one. */
void jinja_format_real(char text[JINJA_REAL_BYTES], double value);

/* The rest is for `define` alone. Without memory, these do not return. */

void jinja_define(struct jinja *j, const char *name, struct jinja_value value);
/* A copy that counts as the template's own. */
struct jinja_value jinja_own(struct jinja *j, struct slice text);
struct jinja_value jinja_concatenate(struct jinja *j, struct jinja_value left, struct jinja_value right);
/* An empty list or dict with room for so many items or pairs. */
struct jinja_value jinja_container(struct jinja *j, enum jinja_kind kind, size_t capacity);

/* Borrows the text, which counts as coming from outside unless it is part of a string that does not. */
static inline struct jinja_value jinja_string(struct slice text)
{
    return (struct jinja_value){ JINJA_STRING, .string = text };
}

static inline struct jinja_value jinja_integer(int64_t integer)
{
    return (struct jinja_value){ JINJA_INTEGER, .integer = integer };
}

static inline struct jinja_value jinja_bool(bool is_true)
{
    return (struct jinja_value){ JINJA_BOOL, .integer = is_true };
}

static inline void jinja_add(struct jinja_value *container, struct jinja_value item)
{
    container->items[container->n_items++] = item;
}

static inline void jinja_put(struct jinja_value *dict, const char *key, struct jinja_value value)
{
    jinja_add(dict, jinja_string(slice_of(key)));
    jinja_add(dict, value);
}

#endif
