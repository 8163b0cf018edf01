/* The tiny random checkpoints under tests/fixtures, as models. */
#ifndef TESTS_SUPPORT_TINY_H
#define TESTS_SUPPORT_TINY_H

#include <stdbool.h>

#define TINY_VOCAB 384
/* In nats. Nearly all that remains of an F32 model is the rounding of the KV cache to F16. */
#define TINY_MAX_FLOAT_KL 2e-5

/* The names of the fixtures, and NULL. Each has a tokenizer and a chat template of its family's kind. */
extern const char *const support_tiny_names[];

/* Whether it has convolution or delta-rule layers, and so can reuse a prompt only up to a snapshot. */
bool support_tiny_is_recurrent(const char *name);

/* Converts a fixture ("llama", "qwen3", ...) to `type` ("f32", "q8_0", ...) in the scratch directory, unless
 * that was done already, and returns the path. The model is named "tiny-<name>". */
const char *support_tiny_model(const char *name, const char *type);

/* KL(expected || actual) between two rows of TINY_VOCAB logits, in nats. */
double support_tiny_kl(const float *expected, const float *actual);

#endif
