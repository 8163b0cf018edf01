/* A checkpoint directory: its configuration, and its weights by name, whichever shard holds them. */
#ifndef SLMCTL_CONVERT_CHECKPOINT_H
#define SLMCTL_CONVERT_CHECKPOINT_H

#include "format/safetensors.h"
#include "tools/slmctl/convert/documents.h"

struct weight {
    const struct safetensors *file;
    const struct safetensors_tensor *tensor;
    const char *name; /* without "model." and "language_model.": "layers.0.mlp.up_proj.weight" */
    bool claimed;     /* something was decided about it; the rest are unknown tensors */
};

struct checkpoint {
    const char *directory;
    json_t *config;     /* config.json, with the keys of its text_config laid over the others */
    json_t *generation; /* generation_config.json; may be empty */
    struct safetensors **shards;
    size_t n_shards;
    struct weight *weights; /* sorted by name */
    size_t n_weights;
};

/* Both fill a zeroed struct, which is to be closed whatever the outcome. The weights come second, so that a
 * model that we cannot run is refused as such, in whatever form they are. */
int checkpoint_read_config(struct checkpoint *checkpoint, const char *directory, struct error *err);
int checkpoint_open_weights(struct checkpoint *checkpoint, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint);
/* Finds a weight and marks it claimed; NULL if there is none. */
const struct weight *checkpoint_claim(struct checkpoint *checkpoint, const char *name);

#endif
