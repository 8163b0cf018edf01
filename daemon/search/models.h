/* The two optional models of a search, and the vectors that an index keeps. */
#ifndef SLMD_SEARCH_MODELS_H
#define SLMD_SEARCH_MODELS_H

#include "daemon/search/documents.h"
#include "encoder.h"

#define MODELS_MAX_PASSAGES 32 /* of one call */

struct search_model_options {
    const char *encoder, *reranker; /* paths, or NULL */
    uint32_t n_encoder_threads, n_reranker_threads;
};

/* Only its direction counts. Its bytes are what the index stores. */
struct vector {
    int8_t values[ENCODER_MAX_VALUES];
    size_t n_values;
};

/* One thread at a time uses them. */
struct search_models {
    struct encoder *encoder, *reranker; /* or NULL */
    /* Of a fixed sentence. It tells an encoder from others, whatever its file's name and quantization. */
    struct vector probe;
    size_t n_users;
    /* The passages of the next call, as the models read them. */
    char texts[MODELS_MAX_PASSAGES][PASSAGE_SECTION_BYTES + PASSAGE_TEXT_BYTES];
};

/* Touches no weights. An error records the key search.encoder or search.reranker. */
int search_models_open(struct search_models **out, const struct search_model_options *options,
                       struct error *err);
int search_models_load(struct search_models *models, bool lock, struct error *err);
/* Adds a user, who closes them too. Both accept NULL. */
struct search_models *search_models_share(struct search_models *models);
void search_models_close(struct search_models *models);
/* False if one of them is no longer the file at its path. Accepts NULL. */
bool search_models_are_at(const struct search_models *models, const char *encoder, const char *reranker);
/* The most that they keep resident. */
uint64_t search_models_bytes(const struct search_models *models);

/* Fills in texts[i]. What the encoder reads of a passage is part of the index's format. */
void search_models_set_text(struct search_models *models, size_t i, const char *section, const char *text);
/* The vectors of the first n_texts. */
int search_models_encode_texts(struct search_models *models, size_t n_texts, struct vector *vectors,
                               struct error *err);
int search_models_encode(struct search_models *models, struct slice text, struct vector *vector,
                         struct error *err);
/* Whether that is the probe of this encoder. */
bool search_models_match(const struct search_models *models, const void *probe, size_t n_bytes);

/* With a stored vector; -1 if that has another length. */
double vector_cosine(const struct vector *vector, const void *stored, size_t n_bytes);

#endif
