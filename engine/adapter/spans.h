/* Picks the words of a text that fill a field of the answer, with a linear model over every run of words. The
 * fields take turns, and each sees what the earlier ones took. */
#ifndef SLM_ADAPTER_SPANS_H
#define SLM_ADAPTER_SPANS_H

#include "adapter/features.h"

#define SPANS_MAX_FIELDS 16
#define SPANS_MAX_WORDS 16   /* in one span */
#define SPANS_MAX_BEGIN 1024 /* a span begins among the first so many words */
#define SPANS_MAX_CHOICES (1 + SPANS_MAX_BEGIN * SPANS_MAX_WORDS)
#define SPANS_MAX_FEATURES (48 + SPANS_MAX_WORDS)

enum span_field_flag {
    SPAN_IS_NUMBER = 1,
    SPAN_MAY_BE_ABSENT = 2, /* if no words fill it; otherwise it is then null */
};

struct span_model {
    uint32_t n_fields, max_words;
    uint8_t flags[SPANS_MAX_FIELDS];
    /* Both are indexed by the low bits of a hash. The lexicon counts in how many cases a field had a value,
     * or one that began or ended with a word. */
    uint32_t table_size; /* a power of two */
    float *weights;
    uint8_t *lexicon;
};

/* Words from `begin` to before `end`. With none, both are 0. */
struct word_span {
    size_t begin, end;
};

/* A text, and how far its answer has got. */
struct span_search {
    const struct span_model *model;
    const struct word *words;
    size_t n_words;
    size_t shape; /* the class of the answer */
    struct word_span taken[SPANS_MAX_FIELDS];
};

struct span_choice {
    struct word_span span;
    float probability;
};

/* Lists what the field could be, the empty span first, in room for SPANS_MAX_CHOICES. Returns how many. */
size_t spans_rate(const struct span_search *search, size_t field, struct span_choice *choices);
/* The indexes of the weights whose sum is the span's score. Returns how many. */
size_t spans_features(const struct span_search *search, size_t field, struct word_span span,
                      uint32_t indexes[SPANS_MAX_FEATURES]);
/* The entries of the lexicon that count a case in which the field has this span, which is not empty. */
enum { LEXICON_WHOLE, LEXICON_FIRST, LEXICON_LAST, LEXICON_KINDS };
uint8_t *spans_lexicon_entry(const struct span_search *search, size_t field, struct word_span span,
                             size_t kind);
struct slice spans_text(const struct word *words, struct word_span span);

#endif
