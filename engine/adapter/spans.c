/* The features of a span, and the probabilities that follow from them. Adapter files store weights by these
 * features' hashes, so a change here needs a new version of that format. */
#include "adapter/spans.h"

#include <math.h>

#include "base/hash.h"
#include "base/util.h"

struct slice spans_text(const struct word *words, struct word_span span)
{
    struct slice first = words[span.begin].text, last = words[span.end - 1].text;
    return (struct slice){ first.text, (size_t)(last.text - first.text) + last.n_bytes };
}

/* An index past either end of the text gives the zeroed word. */
static const struct word *word_at(const struct span_search *search, size_t index)
{
    return &search->words[min_size(index, search->n_words)];
}

static uint64_t hash_words(const struct span_search *search, struct word_span span)
{
    uint64_t hash = 0;
    for (size_t i = span.begin; i != span.end; i++)
        hash = hash_add(hash, word_at(search, i)->lower);
    return hash;
}

uint8_t *spans_lexicon_entry(const struct span_search *search, size_t field, struct word_span span,
                             size_t kind)
{
    uint64_t hash = kind == LEXICON_WHOLE
                        ? hash_words(search, span)
                        : word_at(search, kind == LEXICON_FIRST ? span.begin : span.end - 1)->lower;
    return &search->model->lexicon[hash_add(hash_add(field, hash), kind) & (search->model->table_size - 1)];
}

/* Never, seldom or often. */
static uint64_t how_known(const struct span_search *search, size_t field, size_t begin, size_t end,
                          size_t kind)
{
    uint8_t count = *spans_lexicon_entry(search, field, (struct word_span){ begin, end }, kind);
    return (count > 0) + (count > 2);
}

/* What is known of a word beside its spelling: the field that has taken it, or else whether values of this
 * field have begun or ended with it. */
static uint64_t role_of(const struct span_search *search, size_t field, size_t index)
{
    if (index >= search->n_words)
        return UINT8_MAX;
    for (size_t i = 0; i < field; i++)
        if (index >= search->taken[i].begin && index < search->taken[i].end)
            return UINT8_MAX + 1 + i;
    return 3 * how_known(search, field, index, index + 1, LEXICON_FIRST) +
           how_known(search, field, index, index + 1, LEXICON_LAST);
}

/* For each earlier field: whether it is empty, before the span or after it. */
static uint64_t placement(const struct span_search *search, size_t field, struct word_span span)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < field; i++)
        hash = hash_add(hash, search->taken[i].end == 0 ? 0 : search->taken[i].end <= span.begin ? 1 : 2);
    return hash;
}

size_t spans_features(const struct span_search *search, size_t field, struct word_span span,
                      uint32_t indexes[SPANS_MAX_FEATURES])
{
    uint32_t mask = search->model->table_size - 1;
    uint64_t place = placement(search, field, span), length = span.end - span.begin;
    if (length == 0) {
        indexes[0] = hash_add(hash_add(field, UINT16_MAX), search->shape) & mask;
        indexes[1] = hash_add(hash_add(field, UINT32_MAX), place) & mask;
        return 2;
    }
    size_t begin = span.begin, end = span.end;
    const struct word *first = word_at(search, begin), *last = word_at(search, end - 1);
    const struct word *before = word_at(search, begin - 1), *after = word_at(search, end);
    uint64_t whole = hash_words(search, span), known = how_known(search, field, begin, end, LEXICON_WHOLE);
    uint64_t first_role = role_of(search, field, begin), before_role = role_of(search, field, begin - 1);
    uint64_t last_role = role_of(search, field, end - 1), after_role = role_of(search, field, end);
    const uint64_t features[][2] = {
        { length, 0 },
        { place, 0 },
        { whole, 0 },
        { first->lower, 0 },
        { last->lower, 0 },
        { first->lower, length > 1 },
        { last->lower, length },
        { first->prefix, 0 },
        { last->prefix, 0 },
        { first->suffix, length > 1 },
        { last->suffix, 0 },
        { first->shape, last->shape },
        { before->lower, 0 },
        { after->lower, 0 },
        { before->prefix, 0 },
        { before->suffix, 0 },
        { after->suffix, 0 },
        { before->shape, first->shape },
        { after->shape, last->shape },
        { before->lower, search->shape },
        { after->lower, search->shape },
        { word_at(search, begin - 2)->lower, 0 },
        { word_at(search, end + 1)->lower, 0 },
        { before->lower, first->lower },
        { after->lower, last->lower },
        { before->lower, word_at(search, begin - 2)->lower },
        { known, length },
        { how_known(search, field, begin - 1, end, LEXICON_WHOLE), known },
        { how_known(search, field, begin, end + 1, LEXICON_WHOLE), known },
        { length > 1 ? how_known(search, field, begin + 1, end, LEXICON_WHOLE) : 3, known },
        { first_role, length > 1 },
        { last_role, length > 1 },
        { before_role, 0 },
        { after_role, 0 },
        { before_role, length },
        { after_role, last_role },
        { role_of(search, field, begin - 2), before_role > UINT8_MAX },
        { role_of(search, field, end + 1), after_role > UINT8_MAX },
    };
    _Static_assert(COUNT_OF(features) + SPANS_MAX_WORDS <= SPANS_MAX_FEATURES, "callers have room");
    size_t n = 0;
    for (; n < COUNT_OF(features); n++)
        indexes[n] = hash_add(hash_add(hash_add(field << 8, n), features[n][0]), features[n][1] << 1) & mask;
    for (size_t i = begin; i < end; i++)
        indexes[n++] = hash_add(hash_add(field << 8, UINT8_MAX), word_at(search, i)->lower) & mask;
    return n;
}

static struct span_choice score(const struct span_search *search, size_t field, struct word_span span)
{
    uint32_t indexes[SPANS_MAX_FEATURES];
    struct span_choice choice = { span, 0 };
    for (size_t i = 0, n = spans_features(search, field, span, indexes); i < n; i++)
        choice.probability += search->model->weights[indexes[i]];
    return choice;
}

size_t spans_rate(const struct span_search *search, size_t field, struct span_choice *choices)
{
    size_t n = 0;
    choices[n++] = score(search, field, (struct word_span){ 0 });
    for (size_t begin = 0; begin < min_size(search->n_words, SPANS_MAX_BEGIN); begin++)
        for (size_t end = begin + 1; end <= min_size(begin + search->model->max_words, search->n_words);
             end++)
            choices[n++] = score(search, field, (struct word_span){ begin, end });
    float top = -INFINITY, total = 0;
    for (size_t i = 0; i < n; i++)
        top = fmaxf(top, choices[i].probability);
    for (size_t i = 0; i < n; i++)
        total += choices[i].probability = expf(choices[i].probability - top);
    for (size_t i = 0; i < n; i++)
        choices[i].probability /= total;
    return n;
}
