/* The subset construction, over all patterns at once: a state is the set of the NFA's states that the text so
 * far leads to. */
#include "schema/automaton.h"

#include <assert.h>
#include <stdlib.h>

#include "base/util.h"
#include "schema/nfa.h"

#define MAX_WORDS (NFA_MAX_STATES / 64)
#define N_BUCKETS (2 * AUTOMATON_MAX_STATES)
#define ATTEMPT_STEPS 1000000 /* some milliseconds */

struct builder {
    struct nfa nfa;
    struct automaton *out;
    size_t max_states, n_states, n_words;
    int64_t n_steps_left;
    uint8_t symbols[AUTOMATON_MAX_SYMBOLS]; /* one of each class */
    uint16_t buckets[N_BUCKETS];            /* a state plus one, by the hash of its subset */
    uint16_t stack[NFA_MAX_STATES];
    uint64_t subsets[(AUTOMATON_MAX_STATES + 1) * MAX_WORDS]; /* n_words each; then the one in the making */
};

static_assert(sizeof(struct builder) + (128 << 10) <= AUTOMATON_HEAP_BYTES, "with room to compile an atom");

static bool has(const uint64_t *subset, size_t index)
{
    return subset[index / 64] >> index % 64 & 1;
}

static void put(uint64_t *subset, size_t index)
{
    subset[index / 64] |= (uint64_t)1 << index % 64;
}

/* The first member from `index` on, or n_words * 64. */
static size_t next_member(const struct builder *builder, const uint64_t *subset, size_t index)
{
    for (; index < builder->n_words * 64; index = (index / 64 + 1) * 64)
        if (subset[index / 64] >> index % 64)
            return index + __builtin_ctzll(subset[index / 64] >> index % 64);
    return builder->n_words * 64;
}

#define FOR_MEMBERS(index, builder, subset)                                                                  \
    for (size_t(index) = next_member(builder, subset, 0); (index) < (builder)->nfa.n_states;                 \
         (index) = next_member(builder, subset, (index) + 1))

static uint16_t *row_of(const struct builder *builder, size_t state)
{
    return (uint16_t *)automaton_row(builder->out, state);
}

/* Each set splits the classes that it cuts through. */
static void find_classes(struct builder *builder)
{
    struct automaton *out = builder->out;
    const struct nfa *nfa = &builder->nfa;
    *out = (struct automaton){ .n_ranges = nfa->n_ranges, .n_classes = 1 };
    memcpy(out->range_starts, nfa->range_starts, nfa->n_ranges * sizeof *nfa->range_starts);
    for (const struct nfa_set *set = nfa->sets; set < nfa->sets + nfa->n_sets; set++) {
        uint8_t halves[AUTOMATON_MAX_SYMBOLS][2] = { 0 }; /* the new class plus one */
        out->n_classes = 0;
        for (size_t symbol = 0; symbol < 128 + nfa->n_ranges; symbol++) {
            uint8_t *half = &halves[out->classes[symbol]][set->has[symbol]];
            *half = *half ? *half : ++out->n_classes;
            out->classes[symbol] = *half - 1;
            builder->symbols[*half - 1] = symbol;
        }
    }
}

/* Adds all that is reached without a character, and keeps the states that wait for one or for the end. */
static void close_subset(struct builder *builder, uint64_t *subset, bool is_start, bool is_end)
{
    uint64_t seen[MAX_WORDS];
    size_t n_stacked = 0, n_bytes = builder->n_words * sizeof *subset;
    FOR_MEMBERS (index, builder, subset)
        builder->stack[n_stacked++] = index;
    memcpy(seen, subset, n_bytes);
    memset(subset, 0, n_bytes);
    for (; n_stacked > 0; builder->n_steps_left--) {
        int index = builder->stack[--n_stacked];
        struct nfa_state state = builder->nfa.states[index];
        if (state.kind == NFA_SYMBOL || state.kind == NFA_MATCH || (state.kind == NFA_AT_END && !is_end)) {
            put(subset, index);
            continue;
        }
        int targets[] = { state.kind == NFA_JUMP ? state.operand : 1,
                          state.kind == NFA_FORK ? state.operand : 0 };
        for (size_t i = 0; i < COUNT_OF(targets) && (state.kind != NFA_AT_START || is_start); i++) {
            if (!has(seen, index + targets[i]))
                builder->stack[n_stacked++] = index + targets[i];
            put(seen, index + targets[i]);
        }
    }
}

/* Once a pattern has matched, its other states no longer matter. */
static void drop_matched(const struct builder *builder, uint64_t *subset)
{
    for (const struct nfa_part *part = builder->nfa.parts; part < builder->nfa.parts + builder->nfa.n_parts;
         part++)
        for (size_t i = part->first;
             has(subset, part->match) && (i = next_member(builder, subset, i)) < part->match;)
            subset[i / 64] ^= (uint64_t)1 << i % 64;
}

static bool may_end(struct builder *builder, const uint64_t *subset, bool is_start)
{
    uint64_t ended[MAX_WORDS];
    close_subset(builder, memcpy(ended, subset, builder->n_words * sizeof *subset), is_start, true);
    for (const struct nfa_part *part = builder->nfa.parts; part < builder->nfa.parts + builder->nfa.n_parts;
         part++)
        if (has(ended, part->match) == part->is_negated)
            return false;
    return true;
}

static uint64_t *begin_subset(struct builder *builder)
{
    builder->n_steps_left -= (int64_t)builder->n_words;
    return memset(builder->subsets + builder->n_states * builder->n_words, 0,
                  builder->n_words * sizeof(uint64_t));
}

/* The state for the subset in the making, or -1. The start is never shared, since only there ^ holds. */
static int end_subset(struct builder *builder, uint64_t *subset)
{
    bool is_start = builder->n_states == 0;
    close_subset(builder, subset, is_start, false);
    drop_matched(builder, subset);
    uint64_t hash = 0;
    for (size_t i = 0; i < builder->n_words; i++)
        hash = (hash ^ hash >> 32 ^ subset[i]) * 0x9e3779b97f4a7c15;
    size_t bucket = (hash >> 48) % N_BUCKETS;
    for (; builder->buckets[bucket]; bucket = (bucket + 1) % N_BUCKETS, builder->n_steps_left--) {
        int state = builder->buckets[bucket] - 1;
        if (memcmp(builder->subsets + state * builder->n_words, subset, builder->n_words * sizeof *subset) ==
            0)
            return state;
    }
    if (builder->n_states == builder->max_states)
        return -1;
    builder->buckets[bucket] = is_start ? 0 : builder->n_states + 1;
    uint16_t *row = row_of(builder, builder->n_states);
    row[AUTOMATON_FEWEST] = may_end(builder, subset, is_start) ? 0 : AUTOMATON_ENDLESS;
    row[AUTOMATON_MOST] = 0;
    return (int)builder->n_states++;
}

static int follow(struct builder *builder, size_t from, size_t symbol)
{
    uint64_t *subset = begin_subset(builder);
    FOR_MEMBERS (index, builder, builder->subsets + from * builder->n_words) {
        struct nfa_state state = builder->nfa.states[index];
        if (state.kind == NFA_MATCH && symbol > 0)
            put(subset, index);
        else if (state.kind == NFA_SYMBOL && builder->nfa.sets[state.operand].has[symbol])
            put(subset, index + 1);
        builder->n_steps_left--;
    }
    return end_subset(builder, subset);
}

static bool add_states(struct builder *builder)
{
    builder->n_states = 0;
    builder->n_words = div_up(builder->nfa.n_states, 64);
    memset(builder->buckets, 0, sizeof builder->buckets);
    uint64_t *start = begin_subset(builder);
    for (size_t i = 0; i < builder->nfa.n_parts; i++)
        put(start, builder->nfa.parts[i].first);
    int next = end_subset(builder, start);
    for (size_t state = 0; state < builder->n_states; state++) {
        for (size_t i = 0; i < builder->out->n_classes; i++) {
            next = follow(builder, state, builder->symbols[i]);
            if (next < 0 || builder->n_steps_left < 0)
                return false;
            row_of(builder, state)[AUTOMATON_NEXT + i] = next;
        }
    }
    return next >= 0;
}

/* States are numbered outwards from the start, so going backwards settles most in the first round. */
static void measure_fewest(struct builder *builder)
{
    for (bool has_changed = true; has_changed && builder->n_steps_left >= 0;) {
        has_changed = false;
        for (size_t state = builder->n_states; state-- > 0;) {
            uint16_t *row = row_of(builder, state);
            for (size_t i = 0; i < builder->out->n_classes; i++) {
                int n_characters = row_of(builder, row[AUTOMATON_NEXT + i])[AUTOMATON_FEWEST] + 1;
                has_changed |= n_characters < row[AUTOMATON_FEWEST];
                row[AUTOMATON_FEWEST] = min_size(row[AUTOMATON_FEWEST], n_characters);
            }
        }
        builder->n_steps_left -= (int64_t)(builder->n_states * builder->out->n_classes);
    }
}

/* A state counts as endless while it is being measured, which is what a loop back to it finds. */
static size_t measure_most(struct builder *builder, uint64_t *seen, size_t state)
{
    uint16_t *row = row_of(builder, state);
    if (has(seen, state))
        return row[AUTOMATON_MOST];
    put(seen, state);
    row[AUTOMATON_MOST] = AUTOMATON_ENDLESS;
    size_t most = 0;
    for (const uint16_t *next = row + AUTOMATON_NEXT; next < row + AUTOMATON_NEXT + builder->out->n_classes;
         next++)
        if (row_of(builder, *next)[AUTOMATON_FEWEST] != AUTOMATON_ENDLESS)
            most = max_size(most, measure_most(builder, seen, *next) + 1);
    return row[AUTOMATON_MOST] = min_size(most, AUTOMATON_ENDLESS);
}

static size_t build(struct builder *builder, size_t max_bytes)
{
    find_classes(builder);
    size_t row_bytes = (AUTOMATON_NEXT + builder->out->n_classes) * sizeof(uint16_t);
    builder->max_states =
        min_size((max_bytes / 4 * 4 - sizeof *builder->out) / row_bytes, AUTOMATON_MAX_STATES);
    if (builder->nfa.n_parts == 0 || !add_states(builder))
        return 0;
    measure_fewest(builder);
    measure_most(builder, (uint64_t[AUTOMATON_MAX_STATES / 64]){ 0 }, 0);
    return builder->n_steps_left < 0 ? 0 : round_up(sizeof *builder->out + builder->n_states * row_bytes, 4);
}

/* Counts are what makes an automaton large, so a second attempt follows only small ones. */
size_t automaton_build(struct automaton *out, size_t max_bytes, const struct automaton_pattern *patterns,
                       size_t n_patterns, int64_t *n_steps_left)
{
    static const size_t max_repeats[] = { 256, 8 };
    struct builder *builder = max_bytes > sizeof *out ? malloc(sizeof *builder) : NULL;
    size_t n_bytes = 0;
    for (size_t i = 0; builder && i < COUNT_OF(max_repeats) && n_bytes == 0 && *n_steps_left > 0; i++) {
        builder->out = out;
        builder->n_steps_left = ATTEMPT_STEPS;
        if (nfa_build(&builder->nfa, patterns, n_patterns, max_repeats[i], &builder->n_steps_left))
            n_bytes = build(builder, max_bytes);
        *n_steps_left -= ATTEMPT_STEPS - builder->n_steps_left;
    }
    free(builder);
    return n_bytes;
}

static size_t symbol_of(const struct automaton *automaton, uint32_t code)
{
    size_t n_ranges = 0;
    while (n_ranges < automaton->n_ranges && automaton->range_starts[n_ranges] <= code)
        n_ranges++;
    return code < 128 ? code : 127 + n_ranges;
}

uint16_t automaton_next(const struct automaton *automaton, uint16_t state, uint32_t code)
{
    return automaton_row(automaton, state)[AUTOMATON_NEXT + automaton->classes[symbol_of(automaton, code)]];
}

uint16_t automaton_run(const struct automaton *automaton, uint16_t state, struct slice text)
{
    for (size_t i = 0; i < text.n_bytes; i++)
        state = automaton_row(automaton, state)[AUTOMATON_NEXT + automaton->classes[(uint8_t)text.text[i]]];
    return state;
}

bool automaton_can_go_on(const struct automaton *automaton, uint16_t state, uint32_t first, uint32_t last,
                         uint32_t min, uint32_t max)
{
    const uint16_t *next = automaton_row(automaton, state) + AUTOMATON_NEXT;
    for (size_t symbol = symbol_of(automaton, first), end = symbol_of(automaton, last); symbol <= end;
         symbol++)
        if (automaton_can_end(automaton, next[automaton->classes[symbol]], min, max))
            return true;
    return false;
}
