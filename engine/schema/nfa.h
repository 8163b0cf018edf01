/* Patterns as a nondeterministic automaton over symbols: each ASCII character is one, and the others are
 * grouped in ranges that the patterns do not tell apart. */
#ifndef SLM_SCHEMA_NFA_H
#define SLM_SCHEMA_NFA_H

#include "schema/automaton.h"

#define NFA_MAX_STATES 4096
#define NFA_MAX_SETS 256

/* A state leads to the next one, unless it says otherwise. */
struct nfa_state {
    enum { NFA_SYMBOL, NFA_FORK, NFA_JUMP, NFA_AT_START, NFA_AT_END, NFA_MATCH } kind;
    int operand; /* the index of a set of symbols, or how far to jump */
};

struct nfa {
    struct nfa_state states[NFA_MAX_STATES];
    struct nfa_set {
        struct slice atom; /* as the pattern spells it */
        bool is_caseless, is_exact;
        bool has[AUTOMATON_MAX_SYMBOLS];
    } sets[NFA_MAX_SETS];
    uint32_t range_starts[AUTOMATON_MAX_RANGES]; /* ascending, from 128 */
    /* Each pattern's states end with its one NFA_MATCH. */
    struct nfa_part {
        size_t first, match;
        bool is_negated;
    } parts[AUTOMATON_MAX_PATTERNS];
    size_t n_states, n_sets, n_ranges, n_parts;
};

/* What it cannot follow, such as a lookahead or a count above max_repeat, it lets pass. Counts *n_steps_left
 * down. False past a limit, or for a syntax that it does not know. */
bool nfa_build(struct nfa *nfa, const struct automaton_pattern *patterns, size_t n_patterns,
               size_t max_repeat, int64_t *n_steps_left);

#endif
