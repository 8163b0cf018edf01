/* Training the classifier, and judging it by cross-validation. */
#ifndef SLMCTL_TRAIN_REGRESSION_H
#define SLMCTL_TRAIN_REGRESSION_H

#include "labels.h"

struct regression {
    struct labels labels;
    struct classifier classifier; /* trained on all examples */
    /* Of the first n_verdicts examples, each by a classifier that was trained without its fold. They are
     * whole folds. */
    struct verdict *verdicts;
    size_t n_verdicts, n_right;
};

/* For the memory plan: the most that it takes while it trains, and what a result holds. */
uint64_t regression_peak_bytes(const struct examples *examples);
uint64_t regression_kept_bytes(const struct examples *examples);
/* From hurry_ms or an interrupt on it begins no further fold. At the deadline or a second interrupt it gives
 * up, and leaves no verdicts. Free *out whatever the outcome. */
int regression_train(struct regression **out, const struct examples *examples, double hurry_ms,
                     double deadline_ms, struct error *err);
void regression_free(struct regression *regression);

#endif
