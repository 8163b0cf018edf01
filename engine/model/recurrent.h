/* What a sequence keeps for its convolution and delta-rule layers: a state of fixed size, which sums up all
 * tokens before one position, and cannot be taken back.
 *
 * So tokens that may be undone leave it alone. Only their inputs are kept, and the next pass first applies
 * those of them that lie before its span. */
#ifndef SLM_MODEL_RECURRENT_H
#define SLM_MODEL_RECURRENT_H

#include <stdalign.h>

#include "model/model.h"

#define RECURRENT_MAX_PENDING 8 /* tokens after the state's position whose inputs are kept */

struct recurrent_state {
    uint32_t position;
    /* The model's n_state_values, and then a ring with its n_state_inputs for each of the n_conv_taps - 1
     * positions before `position` and the pending ones from there on. */
    alignas(64) float values[];
};

/* Both are 0 for a model without such layers. A snapshot is a state without the pending inputs. */
size_t recurrent_state_bytes(const struct model *model);
size_t recurrent_snapshot_bytes(const struct model *model);
void recurrent_save(const struct model *model, struct recurrent_state *state, float *snapshot);
/* `snapshot` was saved at `position`, or is NULL for position 0. */
void recurrent_restore(const struct model *model, struct recurrent_state *state, uint32_t position,
                       const float *snapshot);
/* The ring's row for a position, which is negative before the first token. */
float *recurrent_inputs(const struct model *model, struct recurrent_state *state, int64_t position);

#endif
