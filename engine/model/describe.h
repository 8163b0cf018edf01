/* From a file's keys and tensors to a model's description. */
#ifndef SLM_MODEL_DESCRIBE_H
#define SLM_MODEL_DESCRIBE_H

#include "model/loader.h"

/* Bounds that keep every product of two sizes within 32 bits, or of three within 64. */
#define MODEL_MAX_LAYERS 256
#define MODEL_MAX_WIDTH 32768
#define MODEL_MAX_HEADS 256
#define MODEL_MAX_FFN_WIDTH 131072
#define MODEL_MAX_LAYER_INPUT 2048
#define MODEL_MAX_VOCAB (1u << 20)
#define MODEL_MAX_CONTEXT (1u << 24)

/* Indexes of model.ropes: only a family with WINDOW_BY_PATTERN has the second, or one with
 * UNROTATED_LAYERS, where it has no pairs. */
enum { ROPE_GLOBAL, ROPE_LOCAL };

/* Fills model->layers, the window and the page layout. Needs the model's own sizes. */
void describe_layers(struct loader *loader, struct model *model);
/* Fills the ropes that the layers name, and the model's long_rope. */
void describe_ropes(struct loader *loader, struct model *model);

#endif
