/* The regular expressions of `pattern` and `patternProperties`, which PCRE2 runs, and the named formats. */
#ifndef SLM_SCHEMA_PATTERN_H
#define SLM_SCHEMA_PATTERN_H

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define PATTERN_MAX_BYTES 4096
#define PATTERN_HEAP_BYTES (1 << 20) /* the most that PCRE2 takes for one search */

struct pattern;

/* ERR_INVALID, with the cause, for a text that is no regular expression or is too large. */
int pattern_new(struct pattern **out, struct slice text, bool is_caseless, struct error *err);
void pattern_free(struct pattern *pattern);
/* 1 if it matches anywhere in the valid UTF-8, and else 0. Counts *n_steps_left down, and returns -1 when
 * they or the memory run out. */
int pattern_search(struct pattern *pattern, struct slice subject, int64_t *n_steps_left);
/* All three, for a text that pattern_new has accepted before. */
int pattern_search_once(struct slice text, struct slice subject, int64_t *n_steps_left);

/* A value of the keyword `format`. One with only a name restricts nothing. */
struct format {
    const char *name;
    const char *pattern;   /* of a string */
    const char *min, *max; /* of a number, as JSON */
    bool is_regex;         /* the string is itself a pattern */
    uint8_t respelt;       /* its respelt_format, or 0 */
};

extern const struct format formats[];
/* NULL if it is unknown. */
const struct format *format_find(const char *name);

#endif
