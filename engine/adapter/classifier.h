/* Answers without the language model. A logistic regression on the text's n-grams chooses among the shapes of
 * answer that it has seen, and the span model fills their open fields with words of the text. */
#ifndef SLM_ADAPTER_CLASSIFIER_H
#define SLM_ADAPTER_CLASSIFIER_H

#include <jansson.h>

#include "adapter/spans.h"

#define CLASSIFIER_MAX_SHAPES 1024
#define CLASSIFIER_MAX_SHAPE_BYTES 8192
/* A shape is {"answer": ...} as JSON text, in which a member may be {"$span": <index of a field>}. */
#define SHAPE_ANSWER "answer"
#define SHAPE_SPAN "$span"

struct classifier {
    uint32_t n_shapes, n_ngrams;
    struct slice *shapes;
    uint32_t *keys; /* [n_ngrams], ascending */
    float *idf;     /* [n_ngrams + 1]: the inverse document frequency; the last is an unknown n-gram's */
    float *weights; /* [n_ngrams + 1][n_shapes]; the last row is the bias */
    struct span_model spans;
};

/* The regression's input: the known n-grams of a text, each with a row of the weights as its key. */
struct classifier_input {
    struct ngram *ngrams;
    size_t n_ngrams;
    float known_share; /* of the length that all the text's runs of characters have */
};

/* Makes that input, of length 1, in the place of the n-grams. */
struct classifier_input classifier_weigh(const struct classifier *classifier, struct ngrams ngrams);
/* Fills probabilities[n_shapes]. The stranger the text, the more even they are; their order is the same. */
void classifier_rate(const struct classifier *classifier, const struct classifier_input *input,
                     float *probabilities);
/* The likeliest answer for a text of valid UTF-8, as a new reference; NULL without memory. Words that should
 * be a number and are none stay a string, for the schema to refuse. */
json_t *classifier_answer(const struct classifier *classifier, struct slice text, double *probability);

#endif
