/* A tiny model that never stops by itself, for tests that need a request to be running. */
#ifndef TESTS_SUPPORT_ENDLESS_H
#define TESTS_SUPPORT_ENDLESS_H

#include <stdbool.h>

/* With these, an answer of ENDLESS_REQUEST takes many minutes on any machine. */
#define ENDLESS_CONFIG "model.context: 1048576\ngeneration.top_k: 8\n"
#define ENDLESS_REQUEST "\"prompt\": \"go\", \"max_tokens\": 500000"

/* The qwen3 fixture, with a context of a million tokens. Its likeliest tokens are always lower-case letters,
 * or with `thinks` also the two markers around a thought. Each call makes a new file. */
const char *support_endless_model(bool thinks);

#endif
