/* Where a model's weights live. Matrices stay in the file, and only their pages are mapped: no fault, however
 * much the kernel maps around it, can make anything else resident. Vectors are copied out as floats. */
#ifndef SLM_MODEL_STORAGE_H
#define SLM_MODEL_STORAGE_H

#include "model/model.h"

/* Keeps its own descriptor of the file. */
int storage_new(struct model_storage **out, const struct gguf *file, struct error *err);
void storage_free(struct model_storage *storage);
int storage_fd(const struct model_storage *storage);

/* storage_map will set matrix->data. At most three views of any one tensor. */
void storage_add_matrix(struct model_storage *storage, struct matrix *matrix, uint64_t file_offset);
/* The offset with which the matrix was added. */
uint64_t storage_matrix_offset(const struct model_storage *storage, const struct matrix *matrix);
/* Room for the tensor's values, which storage_load fills; NULL if out of memory. Once per tensor. */
const float *storage_add_vector(struct model_storage *storage, const struct gguf_tensor *tensor,
                                bool by_columns);
/* The same for a tensor of one value, with the caller's room. */
void storage_add_scalar(struct model_storage *storage, const struct gguf_tensor *tensor, float *value);
/* Decodes a whole tensor now. */
int storage_read(const struct model_storage *storage, const struct gguf_tensor *tensor, float *dst,
                 struct error *err);

/* Of a vector's values as the file has them, whether or not they are loaded. */
int storage_hash_vector(const struct model_storage *storage, const float *values, uint64_t *hash,
                        struct error *err);

/* Maps the matrices without touching them. */
int storage_map(struct model_storage *storage, struct error *err);
/* After storage_map: the most that is ever resident. */
uint64_t storage_resident_bytes(const struct model_storage *storage);
int storage_load(struct model_storage *storage, bool lock, struct error *err);
/* Reads nothing: a page that is not resident is locked when it is next used. */
int storage_set_locked(struct model_storage *storage, bool is_locked, struct error *err);

#endif
