/* Scratch copies of the tiny checkpoints, for tests to alter. JSON here is written with ' for ". */
#ifndef TESTS_SUPPORT_CHECKPOINT_COPY_H
#define TESTS_SUPPORT_CHECKPOINT_COPY_H

#include <jansson.h>

#include "format/safetensors.h"

/* The directory of a new copy. */
const char *checkpoint_copy_new(const char *fixture);
const char *double_quotes(const char *json);
/* Lays `patch` over a JSON file, object by object. */
void checkpoint_copy_patch(const char *copy, const char *file, const char *patch);

/* A tensor of model.safetensors. */
struct checkpoint_copy_tensor {
    const char *name, *dtype, *shape; /* the shape in JSON */
    void *data;
    size_t n_bytes;
};

/* All of them, with room for a few more; the list ends with an entry that has no name. */
struct checkpoint_copy_tensor *checkpoint_copy_read_tensors(const char *copy);
/* The entry of that name, which is added, empty, if there is none. */
struct checkpoint_copy_tensor *checkpoint_copy_tensor(struct checkpoint_copy_tensor *tensors,
                                                      const char *name);
/* Leaves out those without data. */
void checkpoint_copy_write_tensors(const char *copy, const struct checkpoint_copy_tensor *tensors);

#endif
