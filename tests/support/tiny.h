/* The tiny random checkpoints under tests/fixtures, as models. */
#ifndef TESTS_SUPPORT_TINY_H
#define TESTS_SUPPORT_TINY_H

#define TINY_VOCAB 384

/* The names of the fixtures, and NULL. Each has a tokenizer and a chat template of its family's kind. */
extern const char *const support_tiny_names[];

/* Converts a fixture ("llama", "qwen3", ...) to `type` ("f32", "q8_0", ...) in the scratch directory, unless
 * that was done already, and returns the path. The model is named "tiny-<name>". */
const char *support_tiny_model(const char *name, const char *type);

#endif
