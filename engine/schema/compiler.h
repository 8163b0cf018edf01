/* The state of making the graph from the rules. compile.c takes the alternatives apart; compile_types.c and
 * compile_object.c make nodes of what is left. The graph may let through what the rules forbid, since the
 * finished value is checked against them. */
#ifndef SLM_SCHEMA_COMPILER_H
#define SLM_SCHEMA_COMPILER_H

#include "schema/automaton.h"
#include "schema/rules.h"

#define MAX_SUBSCHEMAS 24
#define MAX_EXCLUDED 12
#define MAX_AUTOMATA 256
#define COMPARISONS_PER_STEP 16        /* in a tight loop; a step is some 10 ns */
#define MAX_AUTOMATON_BYTES (48 << 10) /* of all together */

/* The subschemas that one value must all satisfy, and those of which it must satisfy none. With neither, any
 * value will do. What finds no room here is left to the check. */
struct conjunction {
    uint16_t subschemas[MAX_SUBSCHEMAS], excluded[MAX_EXCLUDED];
    uint8_t n_subschemas, n_excluded;
    bool is_impossible;
};

#define FOR_ALL_RULES(rule, compiler, all)                                                                   \
    for (const uint16_t *part = (all)->subschemas; part < (all)->subschemas + (all)->n_subschemas; part++)   \
        FOR_RULES (rule, (compiler)->schema, *part)

struct pattern_list {
    struct automaton_pattern patterns[AUTOMATON_MAX_PATTERNS];
    size_t n_patterns;
};

struct compiler {
    struct schema *schema; /* whose graph is in the tables below until it is packed */
    struct error *err;
    bool is_plain;       /* a second attempt, which leaves conditions and exclusions to the check */
    bool has_exclusions; /* so that a second attempt would differ */
    int64_t n_steps_left;
    struct slice constants; /* null, true and false, as a JSON array in the schema's text */

    struct schema_node nodes[SCHEMA_MAX_NODES];
    struct conjunction conjunctions[SCHEMA_MAX_NODES]; /* of the unions for values */
    struct schema_edge edges[SCHEMA_MAX_EDGES];
    alignas(struct automaton) char automata[MAX_AUTOMATON_BYTES];
    /* Until compiler_add_automata, a string's `automaton` is an index into these, plus one. */
    struct wanted_automaton {
        struct pattern_list list;
        uint64_t hash; /* of the patterns */
    } wanted[MAX_AUTOMATA];
    size_t n_wanted;
    uint8_t chain_lengths[SCHEMA_MAX_RULES];

    /* Of the union that is being filled. */
    uint16_t alternatives[SCHEMA_MAX_ALTERNATIVES];
    struct schema_edge literals[SCHEMA_MAX_LITERALS];
    size_t n_alternatives, n_literals;
    bool is_scored;
};

/* These count their work, which compiler_check_steps looks at. */

/* Adds a subschema, and those that hold with it. */
void compiler_conjoin(struct compiler *compiler, struct conjunction *all, size_t subschema);
void compiler_exclude(struct compiler *compiler, struct conjunction *all, size_t subschema);
/* The first of this kind, or NULL. */
const struct rule *compiler_find_rule(struct compiler *compiler, const struct conjunction *all,
                                      enum rule_kind kind);
/* The JSON array of its first enum or const; its text is NULL if it has none. */
struct slice compiler_listed(struct compiler *compiler, const struct conjunction *all);
unsigned compiler_types(struct compiler *compiler, const struct conjunction *all);
bool compiler_allows(struct compiler *compiler, const struct conjunction *all, struct slice value);
/* A node with the counts that the rules allow, which wants an automaton of their patterns and `more`. */
struct schema_node compiler_string(struct compiler *compiler, const struct conjunction *all,
                                   struct pattern_list more);
void compiler_narrow_count(struct compiler *compiler, const struct conjunction *all, enum rule_kind min_kind,
                           struct schema_node *node);
void pattern_list_add(struct pattern_list *list, const char *text, bool is_negated);
/* Builds the automata that the strings want, as far as max_bytes and a number of steps suffice. */
void compiler_add_automata(struct compiler *compiler, size_t max_bytes);

/* Each returns -1 after setting the error. */

int compiler_too_large(struct compiler *compiler, int limit, const char *what);
int compiler_check_steps(struct compiler *compiler);
int compiler_add_node(struct compiler *compiler, const struct schema_node *node);
int compiler_add_edge(struct compiler *compiler, struct schema_edge edge);
int compiler_add_alternative(struct compiler *compiler, const struct schema_node *node);
/* The union for this conjunction, which is filled later if it is new. */
int compiler_find_union(struct compiler *compiler, const struct conjunction *all);

/* Both add the alternatives of a conjunction in which nothing is left to decide. */
int compiler_add_types(struct compiler *compiler, const struct conjunction *all);
int compiler_add_objects(struct compiler *compiler, const struct conjunction *all);

#endif
