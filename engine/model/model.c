/* Opening, loading and closing a model, and the parts of it that lie outside the layers. */
#include "model/model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "model/describe.h"
#include "model/storage.h"

/* Keys that announce maths which the forward pass lacks, unless they have their neutral value. */
static const struct {
    const char *key;
    float neutral;
    const char *feature;
    enum family_trait unless; /* a family with this trait has the maths */
} foreign_keys[] = {
    { "expert_count", 0, "a mixture of experts", 0 },
    { "attention.causal", 1, "non-causal attention", 0 },
    { "pooling_type", 0, "an embedding or reranking model", 0 },
    { "attn_logit_softcapping", 0, "a cap on attention scores", 0 },
    { "attention.clamp_kqv", 0, "clamping of queries, keys and values", 0 },
    { "attention.max_alibi_bias", 0, "ALiBi", 0 },
    { "attention.scale", 0, "a custom attention scale", MULTIPLIERS },
    { "nextn_predict_layers", 0, "a model with draft layers", DRAFT_LAYERS },
};

static void refuse_foreign_keys(struct loader *loader)
{
    if (loader_find(loader, "decision.type"))
        loader_fail(loader, ERR_UNSUPPORTED, "a decision model, which writes no text, is not supported");
    for (size_t i = 0; i < COUNT_OF(foreign_keys); i++)
        if (!loader_has_trait(loader, foreign_keys[i].unless) &&
            loader_number(loader, foreign_keys[i].key, foreign_keys[i].neutral) != foreign_keys[i].neutral)
            loader_fail(loader, ERR_UNSUPPORTED, "%s is not supported (key %s.%s)", foreign_keys[i].feature,
                        loader->family->name, foreign_keys[i].key);
}

static void describe_sizes(struct loader *loader, struct model *model)
{
    loader->n_layers = loader_count(loader, "block_count", LOADER_REQUIRED, 1, MODEL_MAX_LAYERS);
    model->n_layers =
        loader->n_layers - loader_count(loader, "nextn_predict_layers", 0, 0, loader->n_layers - 1);
    model->n_embd = loader_count(loader, "embedding_length", LOADER_REQUIRED, 1, MODEL_MAX_WIDTH);
    model->trained_context = loader_count(loader, "context_length", LOADER_REQUIRED, 1, MODEL_MAX_CONTEXT);
    model->n_vocab = loader_rows(loader, "token_embd.weight", MODEL_MAX_VOCAB);
    float epsilon = loader->family->default_epsilon;
    model->norm_epsilon =
        loader_number(loader, "attention.layer_norm_rms_epsilon", epsilon > 0 ? epsilon : -1);
    model->logit_scale = 1;
    model->logit_cap = loader_number(loader, "final_logit_softcapping", 0);
    model->activation = loader->family->activation;
    if (loader_has_trait(loader, LAYER_INPUT))
        model->n_layer_input =
            loader_count(loader, "embedding_length_per_layer_input", 0, 0, MODEL_MAX_LAYER_INPUT);
}

/* The embedding is mapped only where it is the output matrix too: no key says so, only the lack of one. */
static void describe_ends(struct loader *loader, struct model *model)
{
    bool is_tied = !loader_peek(loader, "output.weight");
    loader_lookup(loader, &model->embedding, "token_embd.weight", model->n_embd, model->n_vocab);
    if (is_tied)
        loader_matrix(loader, &model->embedding.rows, "token_embd.weight", model->n_embd, model->n_vocab);
    if (loader_has_trait(loader, EMBED_SCALE))
        model->embedding.scale = sqrtf((float)model->n_embd);
    loader_matrix(loader, &model->output, is_tied ? "token_embd.weight" : "output.weight", model->n_embd,
                  model->n_vocab);
    const char *norm = loader->family->output_norm_name;
    model->output_norm =
        loader_vector(loader, norm && loader_peek(loader, norm) ? norm : "output_norm.weight", model->n_embd);
}

/* As in llama.cpp, 0 stands for an absent key. */
static float read_multiplier(struct loader *loader, const char *key)
{
    float multiplier = loader_number(loader, key, 0);
    return multiplier > 0 ? multiplier : 1;
}

/* Granite scales every branch before it joins the stream. Only norms read the stream, so it comes to the same
 * to keep the stream divided by that scale, and their epsilon by its square. */
static void describe_multipliers(struct loader *loader, struct model *model)
{
    float branch_scale = read_multiplier(loader, "residual_scale");
    model->embedding.scale = read_multiplier(loader, "embedding_scale") / branch_scale;
    model->norm_epsilon /= branch_scale * branch_scale;
    model->logit_scale = 1 / read_multiplier(loader, "logit_scale");
    if (loader_number(loader, "rope.scaling.finetuned", 1) == 0)
        loader_fail(loader, ERR_UNSUPPORTED, "a %s model without rope is not supported", model->family);
}

static void describe_layer_input(struct loader *loader, struct model *model)
{
    uint32_t n_values = model->n_layers * model->n_layer_input;
    loader_lookup(loader, &model->layer_embedding, "per_layer_token_embd.weight", n_values, model->n_vocab);
    model->layer_embedding.scale = sqrtf((float)model->n_layer_input);
    loader_matrix(loader, &model->layer_projection, "per_layer_model_proj.weight", model->n_embd, n_values);
    model->layer_input_norm = loader_vector(loader, "per_layer_proj_norm.weight", model->n_layer_input);
}

static int describe(struct loader *loader, struct model *model)
{
    refuse_foreign_keys(loader);
    describe_sizes(loader, model);
    model->layers = calloc(model->n_layers, sizeof *model->layers);
    if (!model->layers)
        loader_fail(loader, ERR_MEMORY, "out of memory");
    if (loader->failed)
        return -1;
    describe_ends(loader, model);
    if (loader_has_trait(loader, MULTIPLIERS))
        describe_multipliers(loader, model);
    if (model->n_layer_input)
        describe_layer_input(loader, model);
    describe_layers(loader, model);
    describe_ropes(loader, model);
    loader_refuse_unclaimed(loader);
    return loader->failed ? -1 : 0;
}

static int read_model(struct loader *loader, struct model *model, struct error *err)
{
    const struct gguf *file = loader->file;
    if (storage_new(&model->storage, file, err) < 0)
        return -1;
    loader->storage = model->storage;
    model->family = loader->family->name;
    model->file_bytes = gguf_file_bytes(file);
    model->sampling = model_read_sampling(file);
    model_read_name(file, model->name, sizeof model->name);
    snprintf(model->quantization, sizeof model->quantization, "%s", model_read_quantization(file));
    if (describe(loader, model) < 0 || storage_map(model->storage, err) < 0)
        return -1;
    model->weight_bytes =
        storage_resident_bytes(model->storage) + sizeof *model + model->n_layers * sizeof *model->layers;
    return 0;
}

int model_open(struct model **out, const struct gguf *file, enum quant_type kv_type, struct error *err)
{
    *out = NULL;
    struct loader loader = { .file = file, .layer = LOADER_GLOBAL, .err = err };
    if (family_find(&loader.family, file, err) < 0)
        return -1;
    if (gguf_tensor_count(file) == 0)
        return error_set(err, ERR_INVALID, "the file has no weights, only metadata such as a vocabulary");
    struct model *model = calloc(1, sizeof *model);
    if (model)
        model->kv_type = kv_type;
    loader.claimed = calloc(gguf_tensor_count(file), sizeof *loader.claimed);
    int status = model && loader.claimed ? read_model(&loader, model, err)
                                         : error_set(err, ERR_MEMORY, "out of memory");
    free(loader.claimed);
    if (status < 0)
        model_close(model);
    else
        *out = model;
    return status;
}

void model_close(struct model *model)
{
    if (!model)
        return;
    storage_free(model->storage);
    free(model->layers);
    free(model);
}

int model_load(struct model *model, uint32_t context, bool lock, struct error *err)
{
    if (model->short_context > 0 && context > model->short_context)
        model->ropes[ROPE_GLOBAL] = model->long_rope;
    if (storage_load(model->storage, lock, err) < 0)
        return -1;
    for (uint32_t i = 0; i < model->n_embd; i++)
        ((float *)model->output_norm)[i] *= model->logit_scale;
    return 0;
}

bool model_lookup(const struct model *model, const struct lookup *table, int32_t id, void *buffer, float *dst)
{
    const struct matrix *rows = &table->rows;
    if (id < 0 || (uint32_t)id >= rows->n_rows)
        return false;
    size_t offset = (size_t)id * rows->row_bytes;
    if (!rows->data &&
        !gguf_read_at(storage_fd(model->storage), buffer, rows->row_bytes, table->file_offset + offset))
        return false;
    quant_decode(rows->type, rows->data ? rows->data + offset : buffer, dst, rows->n_cols);
    for (uint32_t i = 0; table->scale != 1 && i < rows->n_cols; i++)
        dst[i] *= table->scale;
    return true;
}
