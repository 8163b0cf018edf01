/* From a text to a shape, and from that to an answer. */
#include "adapter/classifier.h"

#include <math.h>
#include <stdlib.h>

/* Where a field stands in a shape. */
struct member {
    json_t *object; /* NULL if the shape lacks it */
    const char *key;
};

static int compare_keys(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Only runs of characters tell how strange a text is, since most pairs of words are new in any text. */
struct classifier_input classifier_weigh(const struct classifier *classifier, struct ngrams ngrams)
{
    struct ngram *items = ngrams.items;
    size_t n_known = 0, n_keys = classifier->n_ngrams;
    float known_square = 0, run_square = 0, known_run_square = 0;
    for (size_t i = 0; n_keys > 0 && i < ngrams.n_items; i++) {
        const uint32_t *key = bsearch(&items[i].key, classifier->keys, n_keys, sizeof *key, compare_keys);
        size_t row = key ? (size_t)(key - classifier->keys) : n_keys;
        float value = items[i].value * classifier->idf[row];
        if (key && value > 0) {
            known_square += value * value;
            items[n_known++] = (struct ngram){ (uint32_t)row, value };
        }
        if (i < ngrams.n_runs) {
            run_square += value * value;
            known_run_square = known_square;
        }
    }
    for (size_t i = 0; i < n_known; i++)
        items[i].value /= sqrtf(known_square);
    return (struct classifier_input){ items, n_known,
                                      run_square > 0 ? sqrtf(known_run_square / run_square) : 1 };
}

void classifier_rate(const struct classifier *classifier, const struct classifier_input *input,
                     float *probabilities)
{
    size_t n = classifier->n_shapes;
    memcpy(probabilities, classifier->weights + classifier->n_ngrams * n, n * sizeof *probabilities);
    for (const struct ngram *ngram = input->ngrams; ngram < input->ngrams + input->n_ngrams; ngram++) {
        const float *row = classifier->weights + ngram->key * n, value = ngram->value;
#pragma omp simd
        for (size_t i = 0; i < n; i++)
            probabilities[i] += value * row[i];
    }
    float top = -INFINITY, total = 0;
    for (size_t i = 0; i < n; i++)
        top = fmaxf(top, probabilities[i]);
    for (size_t i = 0; i < n; i++)
        total += probabilities[i] = expf(input->known_share * (probabilities[i] - top));
    for (size_t i = 0; i < n; i++)
        probabilities[i] /= total;
}

static bool choose_shape(const struct classifier *classifier, struct slice text, size_t *shape,
                         double *probability)
{
    struct ngrams ngrams = ngrams_count(text);
    if (!ngrams.items)
        return false;
    float probabilities[CLASSIFIER_MAX_SHAPES];
    struct classifier_input input = classifier_weigh(classifier, ngrams);
    classifier_rate(classifier, &input, probabilities);
    free(ngrams.items);
    *shape = 0;
    for (size_t i = 1; i < classifier->n_shapes; i++)
        *shape = probabilities[i] > probabilities[*shape] ? i : *shape;
    *probability = probabilities[*shape];
    return true;
}

static void find_fields(json_t *value, struct member *fields, size_t n_fields)
{
    const char *key;
    json_t *child;
    size_t index;
    json_object_foreach (value, key, child) {
        const json_t *field = json_object_get(child, SHAPE_SPAN);
        if (!field)
            find_fields(child, fields, n_fields);
        else if ((size_t)json_integer_value(field) < n_fields)
            fields[json_integer_value(field)] = (struct member){ value, key };
    }
    json_array_foreach (value, index, child)
        find_fields(child, fields, n_fields);
}

static json_t *value_of(struct slice text, uint8_t flags)
{
    json_t *number =
        flags & SPAN_IS_NUMBER ? json_loadb(text.text, text.n_bytes, JSON_DECODE_ANY, NULL) : NULL;
    if (json_is_number(number))
        return number;
    json_decref(number);
    return json_stringn(text.text, text.n_bytes);
}

static int fill_field(struct span_search *search, size_t field, struct member member,
                      struct span_choice *choices, double *probability)
{
    const struct span_choice *best = choices;
    for (size_t i = 1, n = spans_rate(search, field, choices); i < n; i++)
        best = choices[i].probability > best->probability ? &choices[i] : best;
    *probability *= best->probability;
    search->taken[field] = best->span;
    uint8_t flags = search->model->flags[field];
    if (best->span.end == 0 && flags & SPAN_MAY_BE_ABSENT)
        return json_object_del(member.object, member.key);
    return json_object_set_new(member.object, member.key,
                               best->span.end ? value_of(spans_text(search->words, best->span), flags)
                                              : json_null());
}

static int fill_fields(struct span_search *search, json_t *shape, struct slice text, double *probability)
{
    struct member fields[SPANS_MAX_FIELDS] = { 0 };
    find_fields(shape, fields, search->model->n_fields);
    struct word *words = words_split(text, &search->n_words);
    struct span_choice *choices = words ? malloc(SPANS_MAX_CHOICES * sizeof *choices) : NULL;
    search->words = words;
    int result = choices ? 0 : -1;
    for (size_t i = 0; result == 0 && i < search->model->n_fields; i++)
        if (fields[i].object)
            result = fill_field(search, i, fields[i], choices, probability);
    free(choices);
    free(words);
    return result;
}

json_t *classifier_answer(const struct classifier *classifier, struct slice text, double *probability)
{
    struct span_search search = { .model = &classifier->spans };
    if (!choose_shape(classifier, text, &search.shape, probability))
        return NULL;
    struct slice stored = classifier->shapes[search.shape];
    json_t *shape = json_loadb(stored.text, stored.n_bytes, 0, NULL), *answer = NULL;
    if (shape && (classifier->spans.n_fields == 0 || fill_fields(&search, shape, text, probability) == 0))
        answer = json_object_get(shape, SHAPE_ANSWER) ? json_incref(json_object_get(shape, SHAPE_ANSWER))
                                                      : json_null();
    json_decref(shape);
    return answer;
}
