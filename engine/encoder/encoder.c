/* Describing an encoder's file, and sharing inputs out among threads that live for one call. */
#include "encoder.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "encoder/bert.h"
#include "encoder/wordpiece.h"
#include "model/loader.h"
#include "model/storage.h"

#define MIN_TOKENS 16
#define STACK_BYTES (64 * KIB) /* that a thread touches */

struct encoder {
    struct encoder_info info;
    struct stat status; /* of the file when it was opened */
    struct wordpiece vocab;
    struct bert bert;
    struct arena arena;

    /* The call that is under way. */
    const struct encoder_input *inputs;
    float *results;
    size_t n_inputs;
    atomic_size_t n_taken;
    atomic_bool has_failed;

    uint32_t n_threads;
    struct encoder_thread {
        struct encoder *encoder;
        pthread_t id;
        struct bert_buffers buffers;
    } threads[];
};

static const float *describe_vector(struct loader *loader, const char *name, const char *suffix, uint32_t n)
{
    char whole[64];
    snprintf(whole, sizeof whole, "%s.%s", name, suffix);
    return loader_vector(loader, whole, n);
}

static void describe_linear(struct loader *loader, struct bert_linear *linear, const char *name,
                            uint32_t n_cols, uint32_t n_rows)
{
    char whole[64];
    snprintf(whole, sizeof whole, "%s.weight", name);
    loader_matrix(loader, &linear->w, whole, n_cols, n_rows);
    linear->bias = describe_vector(loader, name, "bias", n_rows);
}

static void describe_norm(struct loader *loader, struct bert_norm *norm, const char *name, uint32_t n)
{
    norm->weight = describe_vector(loader, name, "weight", n);
    norm->bias = describe_vector(loader, name, "bias", n);
}

static void describe_layer(struct loader *loader, const struct bert *bert, struct bert_layer *layer)
{
    uint32_t n = bert->n_embd;
    describe_linear(loader, &layer->q, "attn_q", n, n);
    describe_linear(loader, &layer->k, "attn_k", n, n);
    describe_linear(loader, &layer->v, "attn_v", n, n);
    describe_linear(loader, &layer->output, "attn_output", n, n);
    describe_norm(loader, &layer->attention_norm, "attn_output_norm", n);
    describe_linear(loader, &layer->up, "ffn_up", n, bert->n_ff);
    describe_linear(loader, &layer->down, "ffn_down", bert->n_ff, n);
    describe_norm(loader, &layer->output_norm, "layer_output_norm", n);
}

static void describe_pooling(struct loader *loader, struct bert *bert)
{
    if (!loader_peek(loader, "cls.output.weight")) {
        bert->pooling = loader_count(loader, "pooling_type", BERT_MEAN, BERT_MEAN, BERT_FIRST);
        return;
    }
    if (!loader_peek(loader, "cls.weight"))
        loader_fail(loader, ERR_INVALID,
                    "this cross-encoder has lost its pooler, and would give wrong scores; convert its "
                    "checkpoint with `slmctl convert`");
    bert->pooling = BERT_SCORE;
    describe_linear(loader, &bert->pooler, "cls", bert->n_embd, bert->n_embd);
    describe_linear(loader, &bert->classifier, "cls.output", bert->n_embd, 1);
}

static int describe(struct loader *loader, struct bert *bert, uint32_t n_vocab)
{
    uint32_t n = bert->n_embd =
        loader_count(loader, "embedding_length", LOADER_REQUIRED, 1, ENCODER_MAX_VALUES);
    bert->n_layers = loader_count(loader, "block_count", LOADER_REQUIRED, 1, BERT_MAX_LAYERS);
    bert->n_ff = loader_count(loader, "feed_forward_length", LOADER_REQUIRED, 1, BERT_MAX_FF);
    bert->n_heads = loader_count(loader, "attention.head_count", LOADER_REQUIRED, 1, n);
    bert->norm_epsilon = loader_number(loader, "attention.layer_norm_epsilon", -1);
    uint32_t n_positions = loader_count(loader, "context_length", LOADER_REQUIRED, MIN_TOKENS, 1 << 20);
    bert->max_tokens = (uint32_t)min_size(
        loader_count(loader, "max_seq_length", n_positions, MIN_TOKENS, n_positions), ENCODER_MAX_TOKENS);
    uint32_t n_rows = loader_rows(loader, "token_embd.weight", WORDPIECE_MAX_TOKENS);
    if (n % bert->n_heads != 0 || n_rows < n_vocab)
        loader_fail(loader, ERR_INVALID, "the heads or the vocabulary do not fit the embeddings");
    loader_lookup(loader, &bert->tokens, "token_embd.weight", n, n_rows);
    loader_lookup(loader, &bert->positions, "position_embd.weight", n, n_positions);
    bert->types = loader_floats(loader, loader_tensor(loader, "token_types.weight", n, 2), false);
    describe_norm(loader, &bert->embedding_norm, "token_embd_norm", n);
    describe_pooling(loader, bert);
    for (loader->layer = 0; loader->layer < bert->n_layers; loader->layer++)
        describe_layer(loader, bert, &bert->layers[loader->layer]);
    loader_refuse_unclaimed(loader);
    return loader->failed ? -1 : 0;
}

static int read_weights(struct encoder *encoder, const struct gguf *file, struct error *err)
{
    static const struct family family = { .name = "bert" };
    struct bert *bert = &encoder->bert;
    if (storage_new(&bert->storage, file, err) < 0)
        return -1;
    struct loader loader = {
        .file = file, .family = &family, .storage = bert->storage, .layer = LOADER_GLOBAL, .err = err
    };
    loader.claimed = calloc(gguf_tensor_count(file) + 1, sizeof *loader.claimed);
    int status = loader.claimed ? describe(&loader, bert, encoder->vocab.n_tokens)
                                : error_set(err, ERR_MEMORY, "out of memory");
    free(loader.claimed);
    return status < 0 ? -1 : storage_map(bert->storage, err);
}

static void lay_out(struct encoder *encoder)
{
    for (struct encoder_thread *t = encoder->threads; t < encoder->threads + encoder->n_threads; t++) {
        t->encoder = encoder;
        bert_lay_out(&t->buffers, &encoder->bert, &encoder->arena);
    }
}

static int read_file(struct encoder *encoder, const struct gguf *file, struct error *err)
{
    struct gguf_string architecture = { "", 0 };
    if (gguf_get_string(file, "general.architecture", &architecture, err) < 0)
        return -1;
    if (!gguf_string_is(architecture, "bert"))
        return error_set(err, ERR_UNSUPPORTED,
                         "its architecture is \"%s\", and that of an encoder is \"bert\"",
                         gguf_label(architecture).text);
    if (wordpiece_open(&encoder->vocab, file, err) < 0 || read_weights(encoder, file, err) < 0)
        return -1;
    fstat(gguf_fd(file), &encoder->status);
    lay_out(encoder);
    struct encoder_info *info = &encoder->info;
    model_read_name(file, info->name, sizeof info->name);
    info->is_cross = encoder->bert.pooling == BERT_SCORE;
    info->n_values = info->is_cross ? 1 : encoder->bert.n_embd;
    info->max_tokens = encoder->bert.max_tokens;
    info->n_bytes = sizeof *encoder + encoder->vocab.n_bytes + storage_resident_bytes(encoder->bert.storage) +
                    encoder->arena.used_bytes + encoder->n_threads * STACK_BYTES;
    return 0;
}

int encoder_open(struct encoder **out, const char *path, uint32_t n_threads, struct error *err)
{
    enum cpu_level level;
    struct gguf *file;
    *out = NULL;
    if (cpu_choose_level(&level, err) < 0 || gguf_open(&file, path, err) < 0)
        return -1;
    n_threads = (uint32_t)min_size(max_size(n_threads, 1), ENCODER_MAX_THREADS);
    struct encoder *encoder = calloc(1, sizeof *encoder + n_threads * sizeof *encoder->threads);
    if (encoder) {
        encoder->n_threads = n_threads;
        encoder->bert.kernels = kernels_get(level);
    }
    int status = encoder ? read_file(encoder, file, err) : error_set(err, ERR_MEMORY, "out of memory");
    gguf_close(file);
    if (status < 0) {
        encoder_close(encoder);
        return error_prefix(err, "%s", path);
    }
    *out = encoder;
    return 0;
}

int encoder_load(struct encoder *encoder, bool lock, struct error *err)
{
    if (storage_load(encoder->bert.storage, lock, err) < 0 ||
        arena_open(&encoder->arena, encoder->arena.used_bytes, err) < 0)
        return -1;
    lay_out(encoder);
    return 0;
}

void encoder_close(struct encoder *encoder)
{
    if (!encoder)
        return;
    arena_close(&encoder->arena);
    storage_free(encoder->bert.storage);
    wordpiece_close(&encoder->vocab);
    free(encoder);
}

const struct encoder_info *encoder_info(const struct encoder *encoder)
{
    return &encoder->info;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool encoder_is_at(const struct encoder *encoder, const char *path)
{
    struct stat now;
    return stat(path, &now) == 0 && is_same_file(&now, &encoder->status);
}

static bool is_intact(const struct encoder *encoder)
{
    struct stat now;
    return fstat(storage_fd(encoder->bert.storage), &now) == 0 && is_same_file(&now, &encoder->status);
}

static size_t tokenize(const struct encoder *encoder, struct encoder_input input, int32_t *ids,
                       size_t *n_first)
{
    const struct wordpiece *vocab = &encoder->vocab;
    size_t max_ids = encoder->info.max_tokens, n_ids = 0;
    ids[n_ids++] = (int32_t)vocab->cls_id;
    n_ids +=
        wordpiece_encode(vocab, input.first, ids + 1, encoder->info.is_cross ? max_ids / 4 : max_ids - 2);
    ids[n_ids++] = (int32_t)vocab->sep_id;
    *n_first = n_ids;
    if (encoder->info.is_cross) {
        n_ids += wordpiece_encode(vocab, input.second, ids + n_ids, max_ids - n_ids - 1);
        ids[n_ids++] = (int32_t)vocab->sep_id;
    }
    return n_ids;
}

size_t encoder_tokenize(const struct encoder *encoder, struct encoder_input input,
                        int32_t ids[ENCODER_MAX_TOKENS])
{
    size_t n_first;
    return tokenize(encoder, input, ids, &n_first);
}

static void *take_inputs(void *argument)
{
    const struct encoder_thread *thread = argument;
    struct encoder *encoder = thread->encoder;
    for (size_t i; (i = atomic_fetch_add(&encoder->n_taken, 1)) < encoder->n_inputs;) {
        int32_t ids[ENCODER_MAX_TOKENS];
        size_t n_first, n_ids = tokenize(encoder, encoder->inputs[i], ids, &n_first);
        if (!bert_forward(&encoder->bert, &thread->buffers, ids, n_ids, n_first,
                          encoder->results + i * encoder->info.n_values))
            encoder->has_failed = true;
    }
    return NULL;
}

int encoder_run(struct encoder *encoder, const struct encoder_input *inputs, size_t n_inputs, float *results,
                struct error *err)
{
    encoder->inputs = inputs;
    encoder->results = results;
    encoder->n_taken = 0;
    encoder->has_failed = !is_intact(encoder);
    encoder->n_inputs = encoder->has_failed ? 0 : n_inputs;
    /* A thread that cannot be started leaves its share to the others. */
    struct encoder_thread *threads = encoder->threads;
    size_t n_running = 1;
    while (n_running < min_size(encoder->n_threads, encoder->n_inputs) &&
           pthread_create(&threads[n_running].id, NULL, take_inputs, &threads[n_running]) == 0)
        n_running++;
    take_inputs(&threads[0]);
    while (--n_running > 0)
        pthread_join(threads[n_running].id, NULL);
    if (encoder->has_failed || !is_intact(encoder))
        return error_set(err, ERR_IO, "the file of %s has been written over, or can no longer be read",
                         encoder->info.name);
    return 0;
}
