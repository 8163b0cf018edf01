/* A pattern, a NUL, and a text. The automaton must take each string that PCRE2 takes, and that of the negated
 * pattern each string that PCRE2 refuses: the text, and one that the text steers through the automaton. */
#include <stdlib.h>

#include "base/utf8.h"
#include "tests/fuzz/harness.h"
#include "tests/support/automata.h"

static void check(const struct automaton *automaton, struct pattern *pattern, bool is_negated,
                  struct slice text)
{
    int found = pattern_search(pattern, text, &(int64_t){ 100000 });
    REQUIRE(found < 0 || found == is_negated || automata_accept(automaton, text),
            "a valid string is ruled out");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    char *text = strndup((const char *)data, utf8_valid_bytes((const char *)data, n_bytes));
    size_t n_skipped = strlen(text) + (strlen(text) < n_bytes), n_walked = 0;
    struct slice rest = { (const char *)data + n_skipped, n_bytes - n_skipped };
    struct pattern *pattern = NULL;
    struct error err = { 0 };
    if (pattern_new(&pattern, slice_of(text), false, &err) < 0)
        harness_check_refusal(&err);
    char walked[64];
    for (int is_negated = 0; pattern && is_negated < 2; is_negated++) {
        const struct automaton *automaton = automata_build(text, is_negated);
        if (!automaton || strstr(text, "[]")) /* PCRE2 10.42 lets []? fail */
            continue;
        /* What was walked through the first automaton is likely to match, and so tests the second. */
        for (uint16_t state = 0; !is_negated && n_walked < rest.n_bytes && n_walked < sizeof walked;
             n_walked++) {
            uint8_t code = (uint8_t)rest.text[n_walked];
            for (int i = 0;
                 i < 127 &&
                 !automaton_can_end(automaton, automaton_next(automaton, state, 1 + code % 127), 0, 64);
                 i++)
                code++;
            walked[n_walked] = (char)(1 + code % 127);
            state = automaton_next(automaton, state, (uint32_t)walked[n_walked]);
        }
        check(automaton, pattern, is_negated, (struct slice){ walked, n_walked });
        check(automaton, pattern, is_negated,
              (struct slice){ rest.text, utf8_valid_bytes(rest.text, strnlen(rest.text, rest.n_bytes)) });
    }
    pattern_free(pattern);
    free(text);
    return 0;
}
