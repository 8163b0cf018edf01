/* Named, typed and bounded settings, as rows of a table. The configuration and requests share the rows of
 * struct generation. */
#ifndef SLMD_CONFIG_FIELD_H
#define SLMD_CONFIG_FIELD_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum field_type {
    FIELD_FLAG,     /* bool */
    FIELD_INTEGER,  /* int64_t */
    FIELD_REAL,     /* double */
    FIELD_SIZE,     /* int64_t, bytes */
    FIELD_DURATION, /* int64_t, milliseconds */
    FIELD_TEXT,     /* const char * */
    FIELD_PATH,     /* const char * */
    FIELD_LIST,     /* struct string_list; one text stands for a list of one */
    FIELD_VERSION,  /* int64_t, an enum mqtt_version */
    FIELD_BROKER,   /* const char *, a URL */
    FIELD_JSON,     /* const json_t * */
    FIELD_SECTION,  /* holds other fields */
};

struct field {
    const char *name;
    enum field_type type;
    size_t offset;
    double min, max;                                   /* of a number; of a text, its length in bytes */
    bool automatic;                                    /* `auto` stands for 0 or NULL */
    int (*check)(const char *text, struct error *err); /* a further rule for a text, or NULL */
};

#define N_GENERATION_FIELDS 20
/* Offsets are into struct generation. */
extern const struct field generation_fields[N_GENERATION_FIELDS];

struct generation;
/* After a request or a task has been read over `below`, its defaults: turns a response_format into a schema,
 * and drops the defaults that cannot go with its own choices. */
int generation_settle(struct generation *settings, const struct generation *below, struct error *err);

/* The texts of these errors continue the field's name: "must be from 0 to 9". */
int field_check_number(const struct field *field, double value, struct error *err);
int field_check_text(const struct field *field, const char *text, struct error *err);

#endif
