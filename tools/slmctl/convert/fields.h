/* Checked access to the fields of a checkpoint's JSON files. */
#ifndef SLMCTL_CONVERT_FIELDS_H
#define SLMCTL_CONVERT_FIELDS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Unchecked members of what may be no object at all. JSON's null counts as absent. */
json_t *member(const json_t *object, const char *key);
const char *member_text(const json_t *object, const char *key); /* "" unless a string */
bool member_is(const json_t *object, const char *key, const char *text);
/* Whether `value` is a whole number from 0 to `max`. */
bool as_whole_number(const json_t *value, uint32_t max, uint32_t *out);

/* Reads many fields in a row. The first complaint lands in *err, whose code starts as ERR_NONE, and a bad
 * field yields a harmless value, so that one check at the end is enough. */
struct fields {
    const json_t *object;
    struct error *err;
};

void fields_complain(struct fields fields, enum error_code code, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));
/* From 1 to `max`. A `fallback` of 0 makes the field required, here and for field_positive. */
uint32_t field_size(struct fields fields, const char *key, uint32_t fallback, uint32_t max);
/* From 0 to `max`. */
uint32_t field_count(struct fields fields, const char *key, uint32_t fallback, uint32_t max);
double field_positive(struct fields fields, const char *key, double fallback);
bool field_flag(struct fields fields, const char *key, bool fallback);
const char *field_text(struct fields fields, const char *key, const char *fallback);
/* The fields of a nested object; none if it is absent. */
struct fields field_object(struct fields fields, const char *key);

#endif
