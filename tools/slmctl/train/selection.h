/* Choosing, on cases that no method has seen, who is to answer, and calibrating the certainty on them. */
#ifndef SLMCTL_TRAIN_SELECTION_H
#define SLMCTL_TRAIN_SELECTION_H

#include "adapter/adapter.h"
#include "examples.h"

#define THRESHOLD_NEVER 2 /* no probability reaches it */

/* The classifier answers from the threshold up, and the model below it. */
struct selection {
    float threshold;
    size_t gain; /* answers that are right beyond the classifier's */
};

/* The threshold is 0 unless the model gains. With mere labels, at which the classifier is hard to beat, it
 * must gain more than chance easily gives. */
struct selection selection_make(const struct verdict *classifier, const struct verdict *model, size_t n,
                                bool are_labels);
/* On those of the verdicts whose example the classifier gave a probability from `low` to below `high`. With
 * few of them it stays near CALIBRATION_NONE. */
struct calibration selection_calibrate(const struct verdict *verdicts, const struct verdict *classifier,
                                       size_t n, float low, float high);

#endif
