/* BERT-style models, for searching. An encoder turns a text into a vector of unit length, and a cross-encoder
 * gives a pair of texts a score. One thread at a time uses either. It shares nothing with an engine, and no
 * result depends on the other texts of a call or on the number of threads. */
#ifndef SLM_ENCODER_H
#define SLM_ENCODER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

#define ENCODER_MAX_TOKENS 512
#define ENCODER_MAX_VALUES 1024
#define ENCODER_MAX_THREADS 64

struct encoder_info {
    char name[96];
    bool is_cross;
    uint32_t n_values;   /* of one result; 1 for a cross-encoder */
    uint32_t max_tokens; /* of one input, with its markers; the rest is not read */
    uint64_t n_bytes;    /* the most that it keeps resident */
};

/* Any bytes, none of which can become a marker. Only a cross-encoder reads `second`, and of `first` it reads
 * no more than a quarter of max_tokens. */
struct encoder_input {
    struct slice first, second;
};

struct encoder;

/* Reads and checks the file, without touching the weights. Errors name the path. */
int encoder_open(struct encoder **out, const char *path, uint32_t n_threads, struct error *err);
/* Makes the weights resident. Once, before the first run. */
int encoder_load(struct encoder *encoder, bool lock, struct error *err);
void encoder_close(struct encoder *encoder);
const struct encoder_info *encoder_info(const struct encoder *encoder);
/* Whether the file at the path is still the one that was opened, and unchanged. */
bool encoder_is_at(const struct encoder *encoder, const char *path);

/* Returns the number of ids, markers included. */
size_t encoder_tokenize(const struct encoder *encoder, struct encoder_input input,
                        int32_t ids[ENCODER_MAX_TOKENS]);
/* Writes n_values for each input. Each thread takes whole inputs, so none spins while it waits for another.
 * Fails with ERR_IO once the file has been written over. */
int encoder_run(struct encoder *encoder, const struct encoder_input *inputs, size_t n_inputs, float *results,
                struct error *err);

#endif
