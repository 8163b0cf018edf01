/* Named, typed and bounded settings, as rows of a table. The configuration and requests share the rows of
 * struct generation. */
#ifndef SLMD_CONFIG_FIELD_H
#define SLMD_CONFIG_FIELD_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "daemon/util/units.h"

enum field_type {
    FIELD_FLAG,     /* bool */
    FIELD_INTEGER,  /* int64_t */
    FIELD_REAL,     /* double */
    FIELD_SIZE,     /* int64_t, bytes */
    FIELD_DURATION, /* int64_t, milliseconds */
    FIELD_TEXT,     /* const char * */
    FIELD_PATH,     /* const char * */
    FIELD_LIST,     /* struct string_list; one text stands for a list of one */
    FIELD_CHOICE,   /* int64_t */
    FIELD_BROKER,   /* const char *, a URL */
    FIELD_JSON,     /* const json_t * */
    FIELD_SECTION,  /* holds other fields */
    FIELD_TASKS,    /* holds tasks, which have a table of their own */
    FIELD_REFUSED,  /* a key that does not belong here */
};

struct choices {
    const char *description;
    struct choice {
        const char *name; /* NULL ends the list */
        int value;
    } items[8];
};

struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    double min, max;                                   /* of a number; of a text, its length in bytes */
    int (*check)(const char *text, struct error *err); /* a further rule for a text, or NULL */
    const struct choices *choices;
    const struct unit *units; /* for a number that the units of its type do not read, or NULL */
    const char *other_names;  /* what people may guess that it is called, parted by spaces; or NULL */
    const char *advice;       /* for those who guess so, or for a key that is refused */
    bool automatic;           /* `auto` stands for 0 or NULL */
    bool may_be_none;         /* a path, for which `none` stands for "" */
    bool needs_restart;       /* a reload cannot change it; no list or JSON */
    bool needs_value;         /* a list whose default is not what an empty one means */
    bool holds_names;         /* a list of names or topics, in which a comma is more likely a mistake */
    bool is_free_text;        /* a text in which "#3" is more likely meant than a comment */
    bool is_data;             /* JSON whose keys are the user's own, and no schema's or message's */
    bool holds_conditions;    /* a map in which a key without a value is more likely a slip than null */
    bool is_credential;       /* a path that systemd's LoadCredential= may supply */
};

#define MAX_EXACT_INTEGER 9007199254740991.0 /* 2^53 - 1: what every JSON reader keeps intact */

/* The rows that a request, a task and the section `generation` share, for a struct generation at `base`. */
#define GENERATION_FIELD(prefix, base, name, type)                                                           \
    prefix #name, type, .offset = (base) + offsetof(struct generation, name)
/* clang-format off */
#define GENERATION_FIELDS(prefix, base) \
    { GENERATION_FIELD(prefix, base, system, FIELD_TEXT), .max = 64 * MIB, .is_free_text = true }, \
    { GENERATION_FIELD(prefix, base, raw, FIELD_FLAG) }, \
    { GENERATION_FIELD(prefix, base, max_tokens, FIELD_INTEGER), .min = 1, .max = INT32_MAX, \
      .units = token_units }, \
    { GENERATION_FIELD(prefix, base, stop, FIELD_LIST), .min = 1, .max = ENGINE_MAX_STOP_BYTES }, \
    { GENERATION_FIELD(prefix, base, temperature, FIELD_REAL), .max = 10 }, \
    { GENERATION_FIELD(prefix, base, top_k, FIELD_INTEGER), .max = INT32_MAX }, \
    { GENERATION_FIELD(prefix, base, top_p, FIELD_REAL), .max = 1 }, \
    { GENERATION_FIELD(prefix, base, min_p, FIELD_REAL), .max = 1 }, \
    { GENERATION_FIELD(prefix, base, repeat_penalty, FIELD_REAL), .min = 0.1, .max = 10 }, \
    { GENERATION_FIELD(prefix, base, presence_penalty, FIELD_REAL), .min = -2, .max = 2 }, \
    { GENERATION_FIELD(prefix, base, frequency_penalty, FIELD_REAL), .min = -2, .max = 2 }, \
    { GENERATION_FIELD(prefix, base, seed, FIELD_INTEGER), .min = -1, .max = MAX_EXACT_INTEGER }, \
    { GENERATION_FIELD(prefix, base, stream, FIELD_FLAG) }, \
    { GENERATION_FIELD(prefix, base, think, FIELD_FLAG) }, \
    { GENERATION_FIELD(prefix, base, speculate, FIELD_FLAG) }, \
    { GENERATION_FIELD(prefix, base, timeout_ms, FIELD_INTEGER), .min = 1, .max = MAX_EXACT_INTEGER, \
      .units = duration_units }, \
    { GENERATION_FIELD(prefix, base, priority, FIELD_INTEGER), .max = MAX_PRIORITY }, \
    { GENERATION_FIELD(prefix, base, schema, FIELD_JSON) }, \
    { GENERATION_FIELD(prefix, base, response_format, FIELD_JSON) }, \
    { GENERATION_FIELD(prefix, base, tools, FIELD_JSON) }, \
    { GENERATION_FIELD(prefix, base, parallel_tool_calls, FIELD_FLAG) }, \
    { GENERATION_FIELD(prefix, base, tool_choice, FIELD_JSON) }
/* clang-format on */

#define N_GENERATION_FIELDS 24
/* Those of a request. Offsets are into struct generation. */
extern const struct field generation_fields[N_GENERATION_FIELDS];

struct generation;
/* After a request or a task has been read over `below`, its defaults: turns a response_format into a schema,
 * and drops the defaults that cannot go with its own choices. */
int generation_settle(struct generation *settings, const struct generation *below, struct error *err);

/* The texts of these errors continue the field's name: "must be from 0 to 9". */
int field_check_number(const struct field *field, double value, struct error *err);
int field_check_text(const struct field *field, const char *text, struct error *err);

#endif
