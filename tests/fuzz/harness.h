/* What the fuzz targets share. They run from the repository's root. */
#ifndef TESTS_FUZZ_HARNESS_H
#define TESTS_FUZZ_HARNESS_H

#include "text/chat.h"

/* libFuzzer calls the first once, the second for each input and the third to make one. The second must be
 * there. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t n_bytes, size_t max_bytes, unsigned seed);

/* For the last of those: a change to the JSON from data[start] up to a NUL, or now and then to any bytes. */
size_t harness_mutate_json(uint8_t *data, size_t n_bytes, size_t max_bytes, size_t start, unsigned seed);

/* A property that must hold. If it does not, libFuzzer keeps the input. */
#define REQUIRE(condition, detail)                                                                           \
    ((condition) ? (void)0 : harness_fail(__FILE__, __LINE__, #condition, detail))
_Noreturn void harness_fail(const char *file, int line, const char *condition, const char *detail);
/* That a failure came with a code and a sentence, and did not blame the machine's memory for the input. */
void harness_check_refusal(const struct error *err);

/* The path of a file in memory that holds the data and then n_zeros zeros, until the next call. */
const char *harness_file(const void *data, size_t n_bytes, size_t n_zeros);

/* The tiny models that seeds.py makes beside the program, one of each family. */
#define HARNESS_N_MODELS 14
#define HARNESS_QWEN3 11 /* its index */
const char *harness_model_name(size_t index);
const char *harness_model_path(size_t index);
/* A model's tokenizer and chat format, which stay open. */
struct harness_text {
    struct tokenizer *tokenizer;
    struct chat *chat;
};
struct harness_text harness_open_text(size_t index, size_t max_text_bytes);

#endif
