/* What the linear models see of a text: its words, and its n-grams. Adapter files store hashes of them, so a
 * change to one needs a new version of that format. */
#ifndef SLM_ADAPTER_FEATURES_H
#define SLM_ADAPTER_FEATURES_H

#include <stdint.h>

#include "base/slice.h"

#define FEATURES_MAX_BYTES 8192 /* of a text; the rest is not read */

/* A run of letters, a number with its sign and separators, or any other character that is not a space. */
struct word {
    struct slice text;
    uint64_t lower, prefix, suffix, shape; /* hashes; only the last depends on case */
};

/* The words of as much as is read, and one more that is zeroed. The caller frees them. NULL without memory.
 */
struct word *words_split(struct slice text, size_t *n_words);

struct ngram {
    uint32_t key;
    float value;
};

/* The distinct ones of a text, in lower case: first the runs of 2 to 5 characters between spaces, and then
 * the words and pairs of words. Each value is 1 + log(count). */
struct ngrams {
    struct ngram *items; /* for the caller to free; NULL without memory */
    size_t n_items, n_runs;
};

struct ngrams ngrams_count(struct slice text);

#endif
