/* What the classifier is to learn: each answer as a shape, and the spans of its text that fill the shape. */
#ifndef SLMCTL_TRAIN_LABELS_H
#define SLMCTL_TRAIN_LABELS_H

#include "adapter/classifier.h"
#include "examples.h"

struct label {
    size_t shape; /* SIZE_MAX if there is no room for it */
    struct word *words;
    size_t n_words;
    struct word_span spans[SPANS_MAX_FIELDS];
};

struct labels {
    struct label *items; /* one for each example */
    size_t n_items;
    struct slice shapes[CLASSIFIER_MAX_SHAPES];   /* the commonest first */
    uint32_t shape_fields[CLASSIFIER_MAX_SHAPES]; /* a bit for each field that it has */
    uint32_t n_shapes;
    /* [n_shapes][n_shapes], from 0 to 1: how many labels two shapes have in common. NULL with too many
     * shapes. */
    float *likeness;
    size_t n_repeated;       /* examples whose shape is another's too */
    struct span_model spans; /* without its tables */
};

/* With `has_fields`, a member becomes a field if its values are many, and nearly all stand in the text.
 * Otherwise each answer is a shape. The labels start zeroed; call labels_free whatever the outcome. */
int labels_make(struct labels *labels, const struct examples *examples, bool has_fields, struct error *err);
void labels_free(struct labels *labels);

#endif
