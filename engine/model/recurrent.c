/* The layout of a recurrent state, and its snapshots. */
#include "model/recurrent.h"

#include <string.h>

static size_t ring_rows(const struct model *model)
{
    return model->n_conv_taps - 1 + RECURRENT_MAX_PENDING;
}

size_t recurrent_state_bytes(const struct model *model)
{
    size_t n_values = model->n_state_values + ring_rows(model) * model->n_state_inputs;
    return n_values ? sizeof(struct recurrent_state) + n_values * sizeof(float) : 0;
}

size_t recurrent_snapshot_bytes(const struct model *model)
{
    return (model->n_state_values + (model->n_conv_taps - 1) * model->n_state_inputs) * sizeof(float);
}

float *recurrent_inputs(const struct model *model, struct recurrent_state *state, int64_t position)
{
    size_t row = (size_t)(position + model->n_conv_taps) % ring_rows(model);
    return state->values + model->n_state_values + row * model->n_state_inputs;
}

void recurrent_save(const struct model *model, struct recurrent_state *state, float *snapshot)
{
    snapshot = mempcpy(snapshot, state->values, model->n_state_values * sizeof(float));
    for (int64_t back = 1; back < model->n_conv_taps; back++)
        snapshot = mempcpy(snapshot, recurrent_inputs(model, state, state->position - back),
                           model->n_state_inputs * sizeof(float));
}

void recurrent_restore(const struct model *model, struct recurrent_state *state, uint32_t position,
                       const float *snapshot)
{
    if (!snapshot) {
        memset(state, 0, recurrent_state_bytes(model));
        return;
    }
    state->position = position;
    memcpy(state->values, snapshot, model->n_state_values * sizeof(float));
    snapshot += model->n_state_values;
    for (int64_t back = 1; back < model->n_conv_taps; back++, snapshot += model->n_state_inputs)
        memcpy(recurrent_inputs(model, state, position - back), snapshot,
               model->n_state_inputs * sizeof(float));
}
