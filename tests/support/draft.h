/* Drafts: scratch copies of the tiny checkpoints, for tests to alter. JSON here is written with ' for ". */
#ifndef TESTS_SUPPORT_DRAFT_H
#define TESTS_SUPPORT_DRAFT_H

#include <jansson.h>

#include "format/safetensors.h"

/* The directory of a new copy. */
const char *draft_new(const char *fixture);
const char *draft_quotes(const char *json);
/* Lays `patch` over a JSON file, object by object. */
void draft_patch(const char *draft, const char *file, const char *patch);

/* A tensor of model.safetensors. */
struct draft_tensor {
    const char *name, *dtype, *shape; /* the shape in JSON */
    void *data;
    size_t n_bytes;
};

/* All of them, with room for a few more; the list ends with an entry that has no name. */
struct draft_tensor *draft_read_tensors(const char *draft);
/* The entry of that name, which is added, empty, if there is none. */
struct draft_tensor *draft_tensor(struct draft_tensor *tensors, const char *name);
/* Leaves out those without data. */
void draft_write_tensors(const char *draft, const struct draft_tensor *tensors);

#endif
