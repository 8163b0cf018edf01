/* Writing an adapter, in the format that engine/adapter/adapter.h describes. */
#ifndef SLMCTL_TRAIN_ADAPTER_FILE_H
#define SLMCTL_TRAIN_ADAPTER_FILE_H

#include "../output.h"
#include "adapter/adapter.h"
#include "tuning.h"

struct adapter_content {
    const char *task, *family;
    char model_name[128];
    uint32_t model_digest;
    enum answer_kind kind;
    struct calibration model_calibration, classifier_calibration;
    float threshold;
    const struct classifier *classifier; /* or NULL */
    const struct tuned_pairs *pairs;     /* or NULL */
};

/* Writes over what the output holds so far, and adds that many zeros, so that a disk which is too full fails
 * now. The file is an adapter, and does not shrink. */
int adapter_file_draft(struct output *output, const struct adapter_content *content, uint64_t n_spare_bytes,
                       struct error *err);
/* Writes the file to its exact length, and puts it in place. */
int adapter_file_commit(struct output *output, const struct adapter_content *content, struct error *err);

#endif
