/* Opening an encoder and a reranker together, and rounding vectors to bytes. */
#include "daemon/search/models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#define PROBE "Before you open the pump, switch it off, close both valves and let the housing cool down."
/* Four bits for each weight leave a cosine of about 0.95, and two unrelated encoders have one of about 0. */
#define MIN_PROBE_COSINE 0.9

static int open_model(struct encoder **model, const char *path, bool is_cross, uint32_t n_threads,
                      struct error *err)
{
    if (!path)
        return 0;
    if (encoder_open(model, path, n_threads, err) == 0) {
        if (encoder_info(*model)->is_cross == is_cross)
            return 0;
        error_format(err, ERR_INVALID, "%s is %s", path,
                     is_cross ? "an encoder, and no reranker (cross-encoder)"
                              : "a reranker (cross-encoder), and no encoder");
    }
    return error_about(err, is_cross ? "search.reranker" : "search.encoder");
}

int search_models_open(struct search_models **out, const struct search_model_options *options,
                       struct error *err)
{
    struct search_models *models = search_models_share(calloc(1, sizeof *models));
    *out = NULL;
    if (!models)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (open_model(&models->encoder, options->encoder, false, options->n_encoder_threads, err) < 0 ||
        open_model(&models->reranker, options->reranker, true, options->n_reranker_threads, err) < 0) {
        search_models_close(models);
        return -1;
    }
    *out = models;
    return 0;
}

int search_models_load(struct search_models *models, bool lock, struct error *err)
{
    if (models->reranker && encoder_load(models->reranker, lock, err) < 0)
        return error_about(err, "search.reranker");
    if (models->encoder && (encoder_load(models->encoder, lock, err) < 0 ||
                            search_models_encode(models, slice_of(PROBE), &models->probe, err) < 0))
        return error_about(err, "search.encoder");
    return 0;
}

struct search_models *search_models_share(struct search_models *models)
{
    if (models)
        models->n_users++;
    return models;
}

void search_models_close(struct search_models *models)
{
    if (!models || --models->n_users > 0)
        return;
    encoder_close(models->encoder);
    encoder_close(models->reranker);
    free(models);
}

bool search_models_are_at(const struct search_models *models, const char *encoder, const char *reranker)
{
    return !models || ((!models->encoder || encoder_is_at(models->encoder, encoder)) &&
                       (!models->reranker || encoder_is_at(models->reranker, reranker)));
}

uint64_t search_models_bytes(const struct search_models *models)
{
    return sizeof *models + (models->encoder ? encoder_info(models->encoder)->n_bytes : 0) +
           (models->reranker ? encoder_info(models->reranker)->n_bytes : 0);
}

void search_models_set_text(struct search_models *models, size_t i, const char *section, const char *text)
{
    snprintf(models->texts[i], sizeof models->texts[i], "%s\n%s", section, text);
}

static void round_vector(struct vector *vector, const float *values, size_t n_values)
{
    float largest = 1e-20f;
    for (size_t i = 0; i < n_values; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    for (size_t i = 0; i < n_values; i++)
        vector->values[i] = (int8_t)lrintf(values[i] / largest * 127);
    vector->n_values = n_values;
}

int search_models_encode_texts(struct search_models *models, size_t n_texts, struct vector *vectors,
                               struct error *err)
{
    struct encoder_input inputs[MODELS_MAX_PASSAGES] = { 0 };
    float values[MODELS_MAX_PASSAGES * ENCODER_MAX_VALUES];
    size_t n_values = encoder_info(models->encoder)->n_values;
    for (size_t i = 0; i < n_texts; i++)
        inputs[i].first = slice_of(models->texts[i]);
    if (encoder_run(models->encoder, inputs, n_texts, values, err) < 0)
        return -1;
    for (size_t i = 0; i < n_texts; i++)
        round_vector(&vectors[i], values + i * n_values, n_values);
    return 0;
}

int search_models_encode(struct search_models *models, struct slice text, struct vector *vector,
                         struct error *err)
{
    float values[ENCODER_MAX_VALUES];
    if (encoder_run(models->encoder, &(struct encoder_input){ .first = text }, 1, values, err) < 0)
        return -1;
    round_vector(vector, values, encoder_info(models->encoder)->n_values);
    return 0;
}

bool search_models_match(const struct search_models *models, const void *probe, size_t n_bytes)
{
    return vector_cosine(&models->probe, probe, n_bytes) >= MIN_PROBE_COSINE;
}

double vector_cosine(const struct vector *vector, const void *stored, size_t n_bytes)
{
    const int8_t *a = vector->values, *b = stored;
    int32_t ab = 0, aa = 0, bb = 0;
    if (n_bytes != vector->n_values)
        return -1;
#pragma omp simd reduction(+ : ab, aa, bb)
    for (size_t i = 0; i < n_bytes; i++) {
        ab += a[i] * b[i];
        aa += a[i] * a[i];
        bb += b[i] * b[i];
    }
    return ab / sqrt(fmax((double)aa * bb, 1));
}
