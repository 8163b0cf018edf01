/* A deterministic automaton over the characters of a string, which guides the model through patterns and
 * formats. It may let pass what they forbid, so the finished string is still checked by PCRE2. */
#ifndef SLM_SCHEMA_AUTOMATON_H
#define SLM_SCHEMA_AUTOMATON_H

#include <stdint.h>

#include "base/slice.h"

#define AUTOMATON_MAX_PATTERNS 8
#define AUTOMATON_MAX_STATES 1024
#define AUTOMATON_MAX_RANGES 48 /* of characters above ASCII */
#define AUTOMATON_MAX_SYMBOLS (128 + AUTOMATON_MAX_RANGES)
#define AUTOMATON_HEAP_BYTES (768 << 10) /* that automaton_build takes, PCRE2's included */
#define AUTOMATON_ENDLESS UINT16_MAX

/* One block without pointers. State 0 is the start. */
struct automaton {
    uint32_t range_starts[AUTOMATON_MAX_RANGES];
    uint8_t classes[AUTOMATON_MAX_SYMBOLS]; /* symbols of one class lead to the same states */
    uint16_t n_ranges, n_classes;
    /* A row for each state: the fewest and the most characters to a valid end, and each class's next state.
     */
    uint16_t rows[];
};

enum { AUTOMATON_FEWEST, AUTOMATON_MOST, AUTOMATON_NEXT };

struct automaton_pattern {
    const char *text; /* that pattern_new has accepted */
    bool is_negated;
};

/* For the strings that meet all patterns. Counts *n_steps_left down. Returns its size, a multiple of four; or
 * 0 if there is none within the limits. */
size_t automaton_build(struct automaton *out, size_t max_bytes, const struct automaton_pattern *patterns,
                       size_t n_patterns, int64_t *n_steps_left);
uint16_t automaton_next(const struct automaton *automaton, uint16_t state, uint32_t code);
/* The state after a text of ASCII characters. */
uint16_t automaton_run(const struct automaton *automaton, uint16_t state, struct slice text);
/* Whether some character from `first` to `last` leads to a state for which automaton_can_end holds. */
bool automaton_can_go_on(const struct automaton *automaton, uint16_t state, uint32_t first, uint32_t last,
                         uint32_t min, uint32_t max);

static inline const uint16_t *automaton_row(const struct automaton *automaton, uint16_t state)
{
    return automaton->rows + (size_t)state * (AUTOMATON_NEXT + automaton->n_classes);
}

/* Whether the lengths of the ways to a valid end span any from min to max characters. */
static inline bool automaton_can_end(const struct automaton *automaton, uint16_t state, uint32_t min,
                                     uint32_t max)
{
    const uint16_t *row = automaton_row(automaton, state);
    return row[AUTOMATON_FEWEST] != AUTOMATON_ENDLESS && row[AUTOMATON_FEWEST] <= max &&
           (row[AUTOMATON_MOST] >= min || row[AUTOMATON_MOST] == AUTOMATON_ENDLESS);
}

#endif
