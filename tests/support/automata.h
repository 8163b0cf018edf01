/* The automaton of one pattern, for the tests and the fuzzer. */
#ifndef TESTS_SUPPORT_AUTOMATA_H
#define TESTS_SUPPORT_AUTOMATA_H

#include <stdalign.h>

#include "base/utf8.h"
#include "schema/automaton.h"
#include "schema/pattern.h"

/* Valid until the next call; NULL if there is none. */
static inline const struct automaton *automata_build(const char *text, bool is_negated)
{
    static alignas(struct automaton) char room[48 << 10];
    struct automaton *automaton = (struct automaton *)room;
    struct automaton_pattern pattern = { text, is_negated };
    return automaton_build(automaton, sizeof room, &pattern, 1, &(int64_t){ INT32_MAX }) > 0 ? automaton
                                                                                             : NULL;
}

/* Also holds each state to the length of the rest. */
static inline bool automata_accept(const struct automaton *automaton, struct slice text)
{
    uint32_t n_left = 0;
    for (size_t i = 0; i < text.n_bytes; i += utf8_char_bytes(text.text[i]))
        n_left++;
    uint16_t state = 0;
    for (size_t i = 0; i < text.n_bytes && automaton_can_end(automaton, state, n_left, n_left);
         i += utf8_char_bytes(text.text[i])) {
        state = automaton_next(automaton, state, (uint32_t)utf8_decode(text.text + i));
        n_left--;
    }
    return automaton_can_end(automaton, state, n_left, n_left);
}

#endif
