/* The file has llama.cpp's layout, and also keeps a cross-encoder's pooler, as `cls`. */
#include "tools/slmctl/convert/bert.h"

#include <stdlib.h>

#include "encoder/bert.h"
#include "encoder/wordpiece.h"

#define TENSORS_PER_LAYER 16
#define GLOBAL_TENSORS 9
#define TOKEN_NORMAL 1
#define TOKEN_CONTROL 3

struct description {
    uint32_t n_layers, n_embd, n_ff, n_heads, n_positions, n_vocab, max_tokens;
    uint32_t cls_id, sep_id, unknown_id;
    float norm_epsilon;
    enum bert_pooling pooling;
    bool lowers_case, strips_accents;
    json_t *tokenizer;
};

struct planner {
    struct checkpoint *checkpoint;
    struct tensor_list list;
    char layer[32], source_layer[32]; /* before the names of the tensors */
    struct fields complaints;
};

bool bert_is_checkpoint(const struct checkpoint *checkpoint)
{
    return member_is(checkpoint->config, "model_type", "bert");
}

static void require(struct fields fields, const char *key, const char *fallback, const char *wanted)
{
    const char *value = field_text(fields, key, fallback);
    if (strcmp(value, wanted) != 0)
        fields_complain(fields, ERR_UNSUPPORTED, "%s is \"%.40s\"; an encoder must have \"%s\"", key, value,
                        wanted);
}

static void read_config(struct description *d, struct fields config)
{
    d->n_layers = field_size(config, "num_hidden_layers", 0, BERT_MAX_LAYERS);
    d->n_embd = field_size(config, "hidden_size", 0, ENCODER_MAX_VALUES);
    d->n_ff = field_size(config, "intermediate_size", 0, BERT_MAX_FF);
    d->n_heads = field_size(config, "num_attention_heads", 0, d->n_embd);
    d->max_tokens = d->n_positions = field_size(config, "max_position_embeddings", 512, 1 << 20);
    d->n_vocab = field_size(config, "vocab_size", 0, WORDPIECE_MAX_TOKENS);
    d->norm_epsilon = (float)field_positive(config, "layer_norm_eps", 1e-12);
    require(config, "hidden_act", "gelu", "gelu");
    require(config, "position_embedding_type", "absolute", "absolute");
    const char *class = json_string_value(json_array_get(member(config.object, "architectures"), 0));
    d->pooling = class && strcmp(class, "BertForSequenceClassification") == 0 ? BERT_SCORE : BERT_MEAN;
    if ((d->pooling != BERT_SCORE && class && strcmp(class, "BertModel") != 0) ||
        field_flag(config, "is_decoder", false))
        fields_complain(config, ERR_UNSUPPORTED,
                        "this BERT model is neither an encoder (BertModel) nor a cross-encoder "
                        "(BertForSequenceClassification)");
}

static void read_modules(struct description *d, struct fields modules)
{
    (void)d;
    for (size_t i = 0; i < json_array_size(modules.object); i++) {
        const json_t *module = json_array_get(modules.object, i);
        const char *type = member_text(module, "type"), *dot = strrchr(type, '.'),
                   *name = dot ? dot + 1 : type;
        if (strcmp(name, "Transformer") != 0 && strcmp(name, "Normalize") != 0 &&
            (strcmp(name, "Pooling") != 0 || !member_is(module, "path", "1_Pooling")))
            fields_complain(modules, ERR_UNSUPPORTED, "the module \"%.80s\" is not supported", type);
    }
}

static void read_settings(struct description *d, struct fields settings)
{
    d->max_tokens =
        (uint32_t)min_size(field_size(settings, "max_seq_length", d->n_positions, 1 << 20), d->n_positions);
}

/* Later releases of sentence-transformers name the mode, and earlier ones have a flag for each. */
static void read_pooling(struct description *d, struct fields pooling)
{
    const char *key, *mode = field_text(pooling, "pooling_mode", "");
    json_t *value;
    json_object_foreach ((json_t *)pooling.object, key, value)
        if (strncmp(key, "pooling_mode_", strlen("pooling_mode_")) == 0 && json_is_true(value))
            mode = *mode ? "several" : key + strlen("pooling_mode_");
    if (strcmp(mode, "cls") == 0 || strcmp(mode, "cls_token") == 0)
        d->pooling = BERT_FIRST;
    else if (strcmp(mode, "mean") != 0 && strcmp(mode, "mean_tokens") != 0)
        fields_complain(pooling, ERR_UNSUPPORTED,
                        "the pooling is \"%.40s\", and must be by the mean or by cls", mode);
}

static void read_tokenizer(struct description *d, struct fields tokenizer)
{
    struct fields model = field_object(tokenizer, "model"),
                  normalizer = field_object(tokenizer, "normalizer");
    d->tokenizer = json_incref((json_t *)tokenizer.object);
    require(model, "type", "WordPiece", "WordPiece");
    require(model, "continuing_subword_prefix", "##", "##");
    require(normalizer, "type", "", "BertNormalizer");
    require(field_object(tokenizer, "pre_tokenizer"), "type", "", "BertPreTokenizer");
    if (!field_flag(normalizer, "clean_text", true) ||
        !field_flag(normalizer, "handle_chinese_chars", true) ||
        field_size(model, "max_input_chars_per_word", WORDPIECE_MAX_WORD, INT32_MAX) != WORDPIECE_MAX_WORD)
        fields_complain(
            tokenizer, ERR_UNSUPPORTED,
            "clean_text, handle_chinese_chars and max_input_chars_per_word must be as BERT has them");
    d->lowers_case = field_flag(normalizer, "lowercase", true);
    d->strips_accents = field_flag(normalizer, "strip_accents", d->lowers_case);
    const json_t *added = member(tokenizer.object, "added_tokens"), *vocab = member(model.object, "vocab");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (!json_is_true(member(json_array_get(added, i), "special")))
            fields_complain(tokenizer, ERR_UNSUPPORTED, "the added word \"%.40s\" is not supported",
                            member_text(json_array_get(added, i), "content"));
    if (!as_whole_number(member(vocab, "[CLS]"), d->n_vocab - 1, &d->cls_id) ||
        !as_whole_number(member(vocab, "[SEP]"), d->n_vocab - 1, &d->sep_id) ||
        !as_whole_number(member(vocab, member_text(model.object, "unk_token")), d->n_vocab - 1,
                         &d->unknown_id))
        fields_complain(tokenizer, ERR_INVALID, "the vocabulary lacks [CLS], [SEP] or the unknown token");
}

/* Not every file is an object, so this does not use checkpoint_read_json. */
static int read_file(struct description *d, const struct checkpoint *checkpoint, const char *name,
                     void (*read)(struct description *, struct fields), struct error *err)
{
    char *text = NULL;
    json_error_t fault;
    if (checkpoint_read_text(checkpoint, name, &text, err) < 0) {
        free(text);
        return -1;
    }
    json_t *root = json_loads(text, JSON_DECODE_INT_AS_REAL, &fault);
    err->code = ERR_NONE;
    if (root)
        read(d, (struct fields){ root, err });
    else
        error_format(err, ERR_INVALID, "line %d: %s", fault.line, fault.text);
    json_decref(root);
    free(text);
    return err->code == ERR_NONE ? 0 : error_prefix(err, "%s", name);
}

/* The caller releases d->tokenizer, after a failure too. */
static int describe(struct description *d, const struct checkpoint *checkpoint, struct error *err)
{
    *d = (struct description){ 0 };
    if (read_file(d, checkpoint, "config.json", read_config, err) < 0 ||
        read_file(d, checkpoint, "tokenizer.json", read_tokenizer, err) < 0)
        return -1;
    if (checkpoint_has(checkpoint, BERT_MODULES) &&
        read_file(d, checkpoint, BERT_MODULES, read_modules, err) < 0)
        return -1;
    if (checkpoint_has(checkpoint, BERT_SETTINGS) &&
        read_file(d, checkpoint, BERT_SETTINGS, read_settings, err) < 0)
        return -1;
    bool has_pooling = d->pooling != BERT_SCORE && checkpoint_has(checkpoint, BERT_POOLING);
    return has_pooling ? read_file(d, checkpoint, BERT_POOLING, read_pooling, err) : 0;
}

int bert_check(const struct checkpoint *checkpoint, struct error *err)
{
    struct description d;
    int status = describe(&d, checkpoint, err);
    json_decref(d.tokenizer);
    return status;
}

static void put_keys(const struct description *d, struct gguf_writer *writer)
{
    gguf_put_u32(writer, "bert.block_count", d->n_layers);
    gguf_put_u32(writer, "bert.context_length", d->n_positions);
    gguf_put_u32(writer, "bert.max_seq_length", d->max_tokens);
    gguf_put_u32(writer, "bert.embedding_length", d->n_embd);
    gguf_put_u32(writer, "bert.feed_forward_length", d->n_ff);
    gguf_put_u32(writer, "bert.attention.head_count", d->n_heads);
    gguf_put_f32(writer, "bert.attention.layer_norm_epsilon", d->norm_epsilon);
    gguf_put_bool(writer, "bert.attention.causal", false);
    gguf_put_u32(writer, "bert.pooling_type", d->pooling);
    gguf_put_string(writer, "tokenizer.ggml.model", "bert");
    gguf_put_u32(writer, "tokenizer.ggml.token_type_count", 2);
    gguf_put_u32(writer, "tokenizer.ggml.bos_token_id", d->cls_id);
    gguf_put_u32(writer, "tokenizer.ggml.seperator_token_id", d->sep_id);
    gguf_put_u32(writer, "tokenizer.ggml.unknown_token_id", d->unknown_id);
    gguf_put_bool(writer, "tokenizer.ggml.normalizer.lowercase", d->lowers_case);
    gguf_put_bool(writer, "tokenizer.ggml.normalizer.strip_accents", d->strips_accents);
}

/* Returns a list of the tokens as GGUF spells them, with fillers for the ids that have none. */
static json_t *respell_tokens(const struct description *d, struct error *err)
{
    json_t *tokens = json_array(), *value;
    const char *token;
    uint32_t id;
    for (id = 0; id < d->n_vocab; id++)
        json_array_append_new(tokens, json_sprintf("[PAD%u]", id));
    json_object_foreach (member(member(d->tokenizer, "model"), "vocab"), token, value) {
        bool is_marker = token[0] == '[' && token[strlen(token) - 1] == ']';
        bool goes_on = strncmp(token, "##", 2) == 0;
        if (!as_whole_number(value, d->n_vocab - 1, &id) ||
            json_array_set_new(tokens, id,
                               json_sprintf("%s%s", is_marker || goes_on ? "" : WORDPIECE_START,
                                            goes_on ? token + 2 : token)) < 0) {
            error_format(err, ERR_INVALID, "tokenizer.json: the id of \"%.40s\" is not below vocab_size",
                         token);
            json_decref(tokens);
            return NULL;
        }
    }
    return tokens;
}

static int put_vocabulary(const struct description *d, struct gguf_writer *writer, struct error *err)
{
    json_t *tokens = respell_tokens(d, err);
    struct gguf_string *texts = calloc(d->n_vocab, sizeof *texts);
    int32_t *types = calloc(d->n_vocab, sizeof *types);
    int status = !tokens ? -1 : texts && types ? 0 : error_set(err, ERR_MEMORY, "out of memory");
    for (uint32_t id = 0; status == 0 && id < d->n_vocab; id++) {
        const json_t *token = json_array_get(tokens, id);
        texts[id] = (struct gguf_string){ json_string_value(token), json_string_length(token) };
        types[id] = texts[id].n_bytes > 2 && texts[id].text[0] == '[' ? TOKEN_CONTROL : TOKEN_NORMAL;
    }
    if (status == 0) {
        gguf_put_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, texts, d->n_vocab);
        gguf_put_array(writer, "tokenizer.ggml.token_type", GGUF_I32, types, d->n_vocab);
    }
    free(texts);
    free(types);
    json_decref(tokens);
    return status;
}

/* A model with a head has "bert." before the other names, and an old one calls a norm's parts gamma and beta.
 */
static const struct weight *claim(struct planner *p, const char *source, const char *part)
{
    const char *const parts[] = { part, strcmp(part, "bias") == 0 ? "beta" : "gamma" };
    const struct weight *weight = NULL;
    for (size_t i = 0; !weight && i < 4; i++) {
        char name[128];
        snprintf(name, sizeof name, "%s%s%s.%s", i % 2 ? "bert." : "", p->source_layer, source, parts[i / 2]);
        weight = checkpoint_claim(p->checkpoint, name);
    }
    return weight;
}

/* With no rows, it is a vector. */
static struct tensor *plan_tensor(struct planner *p, const char *name, const char *source, const char *part,
                                  uint32_t n_cols, uint32_t n_rows)
{
    struct tensor *tensor = &p->list.items[p->list.n_items++];
    *tensor = (struct tensor){ .n_dims = n_rows ? 2 : 1,
                               .n_cols = n_cols,
                               .n_rows = n_rows ? n_rows : 1,
                               .weight = claim(p, source, part),
                               .scale = 1 };
    snprintf(tensor->name, sizeof tensor->name, "%s%s.%s", p->layer, name, part);
    const struct safetensors_tensor *found = tensor->weight ? tensor->weight->tensor : NULL;
    if (!found)
        fields_complain(p->complaints, ERR_INVALID, "tensor %s%s.%s is missing", p->source_layer, source,
                        part);
    else if (found->type == QUANT_COUNT || found->n_dims != tensor->n_dims ||
             found->shape[found->n_dims - 1] != n_cols || (n_rows && found->shape[0] != n_rows))
        fields_complain(p->complaints, ERR_UNSUPPORTED, "tensor %s must be %u by %u floats", found->name,
                        tensor->n_rows, n_cols);
    return tensor;
}

static struct tensor *plan_pair(struct planner *p, const char *name, const char *source, uint32_t n_cols,
                                uint32_t n_rows)
{
    struct tensor *weight = plan_tensor(p, name, source, "weight", n_cols, n_rows);
    plan_tensor(p, name, source, "bias", n_rows ? n_rows : n_cols, 0);
    return weight;
}

static void plan_layer(struct planner *p, const struct description *d, uint32_t layer)
{
    uint32_t n = d->n_embd;
    snprintf(p->layer, sizeof p->layer, "blk.%u.", layer);
    snprintf(p->source_layer, sizeof p->source_layer, "encoder.layer.%u.", layer);
    plan_pair(p, "attn_q", "attention.self.query", n, n);
    plan_pair(p, "attn_k", "attention.self.key", n, n);
    plan_pair(p, "attn_v", "attention.self.value", n, n);
    plan_pair(p, "attn_output", "attention.output.dense", n, n);
    plan_pair(p, "attn_output_norm", "attention.output.LayerNorm", n, 0);
    plan_pair(p, "ffn_up", "intermediate.dense", n, d->n_ff);
    plan_pair(p, "ffn_down", "output.dense", d->n_ff, n);
    plan_pair(p, "layer_output_norm", "output.LayerNorm", n, 0);
}

static void refuse_unclaimed(struct planner *p)
{
    for (size_t i = 0; i < p->checkpoint->n_weights; i++) {
        const struct weight *weight = &p->checkpoint->weights[i];
        if (!weight->claimed && !strstr(weight->name, "embeddings.position_ids") &&
            !strstr(weight->name, "pooler.dense."))
            fields_complain(p->complaints, ERR_UNSUPPORTED, "tensor %s is not supported in an encoder",
                            weight->tensor->name);
    }
}

/* The small tables and the head are never quantized, as the kernel of a convolution is not. */
static int plan_tensors(struct planner *p, const struct description *d, const struct mix *mix,
                        struct error *err)
{
    uint32_t n = d->n_embd;
    p->list.items = calloc(GLOBAL_TENSORS + TENSORS_PER_LAYER * (size_t)d->n_layers, sizeof *p->list.items);
    if (!p->list.items)
        return error_set(err, ERR_MEMORY, "out of memory");
    err->code = ERR_NONE;
    plan_tensor(p, "token_embd", "embeddings.word_embeddings", "weight", n, d->n_vocab)->role =
        TENSOR_EMBEDDING;
    plan_tensor(p, "position_embd", "embeddings.position_embeddings", "weight", n, d->n_positions)->role =
        TENSOR_KERNEL;
    plan_tensor(p, "token_types", "embeddings.token_type_embeddings", "weight", n, 2)->role = TENSOR_KERNEL;
    plan_pair(p, "token_embd_norm", "embeddings.LayerNorm", n, 0);
    if (d->pooling == BERT_SCORE) {
        plan_pair(p, "cls", "pooler.dense", n, n)->role = TENSOR_KERNEL;
        plan_pair(p, "cls.output", "classifier", n, 1)->role = TENSOR_KERNEL;
    }
    for (uint32_t layer = 0; layer < d->n_layers; layer++)
        plan_layer(p, d, layer);
    refuse_unclaimed(p);
    mix_choose_types(mix, &p->list);
    return err->code == ERR_NONE ? 0 : -1;
}

int bert_convert(struct checkpoint *checkpoint, const struct mix *mix, struct gguf_writer *writer,
                 const char *progress, struct error *err)
{
    struct description d;
    struct planner planner = { .checkpoint = checkpoint, .complaints = { .err = err } };
    int status = -1;
    if (describe(&d, checkpoint, err) == 0 && checkpoint_open_weights(checkpoint, err) == 0 &&
        plan_tensors(&planner, &d, mix, err) == 0 && put_vocabulary(&d, writer, err) == 0) {
        put_keys(&d, writer);
        status = tensors_write(&planner.list, NULL, writer, progress, err);
    }
    free(planner.list.items);
    json_decref(d.tokenizer);
    return status;
}
