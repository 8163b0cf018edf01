/* Choosing, on cases that no method has seen, who is to answer, and calibrating the certainty on them. */
#ifndef SLMCTL_TRAIN_SELECTION_H
#define SLMCTL_TRAIN_SELECTION_H

#include "adapter/adapter.h"
#include "examples.h"

#define THRESHOLD_NEVER 2 /* no probability reaches it */

/* A model's answers to the first held-out cases. */
struct trial {
    struct verdict *verdicts;
    size_t n_verdicts;
};

struct evidence {
    const struct verdict *classifier; /* of all held-out cases */
    size_t n_cases;
    struct trial plain, tuned; /* the model as it is, and with LoRA */
    bool are_labels;           /* the answers copy nothing from the text */
};

/* The classifier answers from the threshold up, and the trial's model below it. */
struct selection {
    const struct trial *trial;
    float threshold;
};

/* Chooses what is shown to do no worse than the classifier alone, and than the model as it is. False if the
 * trial of that model is too short to tell. */
bool selection_choose(const struct evidence *evidence, struct selection *selection);
/* Whether the model as it is has gained nothing so far, and could no longer catch up with the classifier. */
bool selection_is_plain_beaten(const struct evidence *evidence);
/* On those of the verdicts whose example the classifier gave a probability from `low` to below `high`. With
 * few of them it stays near CALIBRATION_NONE. */
struct calibration selection_calibrate(const struct verdict *verdicts, const struct verdict *classifier,
                                       size_t n, float low, float high);

#endif
