/* Opening the models together, and rounding vectors to bytes. */
#include "daemon/search/models.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#define PROBE "Before you open the pump, switch it off, close both valves and let the housing cool down."
/* Four bits for each weight leave a cosine of about 0.95, and two unrelated encoders have one of about 0. */
#define MIN_PROBE_COSINE 0.9

const char *const search_role_names[N_SEARCH_ROLES] = { "encoder", "reranker", "verifier" };

static int blame(enum search_role role, struct error *err)
{
    char key[32];
    snprintf(key, sizeof key, "search.%s", search_role_names[role]);
    return error_about(err, key);
}

static int open_model(struct encoder **model, enum search_role role,
                      const struct search_model_options *options, struct error *err)
{
    const char *path = options->paths[role];
    bool is_cross = role != SEARCH_ENCODER;
    if (role == SEARCH_VERIFIER && !options->paths[SEARCH_RERANKER])
        return error_set(err, ERR_INVALID, "a verifier works only with a reranker");
    if (encoder_open(model, path, is_cross ? options->n_cross_threads : options->n_encoder_threads, err) < 0)
        return -1;
    if (encoder_info(*model)->is_cross == is_cross)
        return 0;
    return is_cross ? error_set(err, ERR_INVALID, "%s is an encoder, and no %s (cross-encoder)", path,
                                search_role_names[role])
                    : error_set(err, ERR_INVALID, "%s is a reranker (cross-encoder), and no encoder", path);
}

int search_models_open(struct search_models **out, const struct search_model_options *options,
                       struct error *err)
{
    struct search_models *models = search_models_share(calloc(1, sizeof *models));
    *out = NULL;
    if (!models)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (enum search_role role = 0; role < N_SEARCH_ROLES; role++)
        if (options->paths[role] && open_model(&models->of[role], role, options, err) < 0) {
            search_models_close(models);
            return blame(role, err);
        }
    *out = models;
    return 0;
}

int search_models_load(struct search_models *models, bool lock, struct error *err)
{
    for (enum search_role role = 0; role < N_SEARCH_ROLES; role++)
        if (models->of[role] && encoder_load(models->of[role], lock, err) < 0)
            return blame(role, err);
    if (models->of[SEARCH_ENCODER] && search_models_encode(models, slice_of(PROBE), &models->probe, err) < 0)
        return blame(SEARCH_ENCODER, err);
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
    for (enum search_role role = 0; role < N_SEARCH_ROLES; role++)
        encoder_close(models->of[role]);
    free(models);
}

bool search_models_are_at(const struct search_models *models, const char *const paths[N_SEARCH_ROLES])
{
    for (enum search_role role = 0; models && role < N_SEARCH_ROLES; role++)
        if (models->of[role] && !encoder_is_at(models->of[role], paths[role]))
            return false;
    return true;
}

uint64_t search_models_bytes(const struct search_models *models)
{
    uint64_t n_bytes = sizeof *models;
    for (enum search_role role = 0; role < N_SEARCH_ROLES; role++)
        n_bytes += models->of[role] ? encoder_info(models->of[role])->n_bytes : 0;
    return n_bytes;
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
    size_t n_values = encoder_info(models->of[SEARCH_ENCODER])->n_values;
    for (size_t i = 0; i < n_texts; i++)
        inputs[i].first = slice_of(models->texts[i]);
    if (encoder_run(models->of[SEARCH_ENCODER], inputs, n_texts, values, err) < 0)
        return -1;
    for (size_t i = 0; i < n_texts; i++)
        round_vector(&vectors[i], values + i * n_values, n_values);
    return 0;
}

int search_models_encode(struct search_models *models, struct slice text, struct vector *vector,
                         struct error *err)
{
    float values[ENCODER_MAX_VALUES];
    if (encoder_run(models->of[SEARCH_ENCODER], &(struct encoder_input){ .first = text }, 1, values, err) < 0)
        return -1;
    round_vector(vector, values, encoder_info(models->of[SEARCH_ENCODER])->n_values);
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
