/* A checkpoint directory: its configuration, and its weights by name, whichever shard holds them. */
#ifndef SLMCTL_CONVERT_CHECKPOINT_H
#define SLMCTL_CONVERT_CHECKPOINT_H

#include "format/safetensors.h"
#include "tools/slmctl/convert/fields.h"

/* The weights are this one file, or else the shards that the index names in its "weight_map". */
#define CHECKPOINT_WEIGHTS "model.safetensors"
#define CHECKPOINT_INDEX "model.safetensors.index.json"

struct weight {
    const struct safetensors *file;
    const struct safetensors_tensor *tensor;
    const char *name; /* without "model." and "language_model.": "layers.0.mlp.up_proj.weight" */
    bool claimed;     /* something was decided about it; the rest are unknown tensors */
};

struct checkpoint {
    const char *directory;
    json_t *config;     /* config.json, with the keys of its text_config laid over the others */
    json_t *generation; /* generation_config.json; NULL if there is none */
    json_t *index;      /* of the shards; NULL until checkpoint_list_shards */
    struct safetensors **shards;
    size_t n_shards;
    struct weight *weights; /* sorted by name */
    size_t n_weights;
};

/* Both fill a zeroed struct, which is to be closed whatever the outcome. The weights come second, so that a
 * model that we cannot run is refused as such, in whatever form they are. */
int checkpoint_read_config(struct checkpoint *checkpoint, const char *directory, struct error *err);
int checkpoint_open_weights(struct checkpoint *checkpoint, struct error *err);
/* Part of checkpoint_open_weights. Adds the name of each shard to the object `names`, as a key. */
int checkpoint_list_shards(struct checkpoint *checkpoint, json_t *names, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint);
/* Finds a weight and marks it claimed; NULL if there is none. */
const struct weight *checkpoint_claim(struct checkpoint *checkpoint, const char *name);

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name);
/* UTF-8 with no BOM and no CRLF, however it was saved. The caller frees *text, after a failure too. */
int checkpoint_read_text(const struct checkpoint *checkpoint, const char *name, char **text,
                         struct error *err);
/* An object, whose numbers are all reals. The caller releases *out, after a failure too. */
int checkpoint_read_json(const struct checkpoint *checkpoint, const char *name, json_t **out,
                         struct error *err);

#endif
