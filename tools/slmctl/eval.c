/* slmctl eval: what quantization cost. Two models read a text side by side, in windows that each start
 * afresh, and every token but a window's first is predicted by both. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "generate/prompt.h"
#include "runner.h"

#define MAX_TEXT_BYTES (16 * MIB)
#define DEFAULT_WINDOW 512
#define CHUNK_TOKENS 32 /* bounds the logits that are in memory */

enum { MODEL, REFERENCE, SIDES };

struct side {
    const char *path;
    struct runner runner;
    struct tokenizer *tokenizer;
    double surprisal; /* summed over the predicted tokens, in nats */
};

struct eval {
    struct side sides[SIDES];
    const char *text_path;
    uint32_t window, max_tokens, n_threads;
    bool json;
    struct token_list tokens;
    int32_t *window_ids;
    size_t n_predicted, n_agreed;
    double divergence; /* summed likewise */
};

static int open_side(struct side *side, size_t n_text_bytes, struct error *err)
{
    if (runner_open(&side->runner, side->path, err) < 0)
        return -1;
    return tokenizer_open(&side->tokenizer, side->runner.file, n_text_bytes, err);
}

/* Tokens without text are passed over: converters differ in which markers they hide, and in naming padding.
 */
static int check_vocabularies(const struct side *a, const struct side *b, struct error *err)
{
    uint32_t n_a = a->runner.model->n_vocab, n_b = b->runner.model->n_vocab;
    if (n_a != n_b)
        return error_set(err, ERR_INVALID, "the vocabularies differ: %s has %u tokens and %s has %u", a->path,
                         n_a, b->path, n_b);
    int32_t n_ids = min_size(tokenizer_vocab_size(a->tokenizer), tokenizer_vocab_size(b->tokenizer));
    for (int32_t id = 0; id < n_ids; id++) {
        size_t n_a_bytes, n_b_bytes;
        const char *a_piece = tokenizer_piece(a->tokenizer, id, &n_a_bytes);
        const char *b_piece = tokenizer_piece(b->tokenizer, id, &n_b_bytes);
        if (n_a_bytes > 0 && n_b_bytes > 0 &&
            (n_a_bytes != n_b_bytes || memcmp(a_piece, b_piece, n_a_bytes) != 0))
            return error_set(err, ERR_INVALID, "the vocabularies of %s and %s differ at token %d", a->path,
                             b->path, id);
    }
    return 0;
}

static int encode(struct eval *eval, const char *text, struct error *err)
{
    const struct side *reference = &eval->sides[REFERENCE];
    struct token_list *tokens = &eval->tokens;
    if (runner_encode(reference->tokenizer, text, strlen(text), ENCODE_TEXT, tokens, err) < 0)
        return error_prefix(err, "%s", eval->text_path);
    if (tokens->n_ids < 2)
        return error_set(err, ERR_INVALID, "%s: the text must have at least 2 tokens", eval->text_path);
    tokens->n_ids = min_size(tokens->n_ids, eval->max_tokens);
    return prompt_check_ids(tokens->ids, tokens->n_ids, reference->runner.model->n_vocab, err);
}

static int read_inputs(struct eval *eval, struct error *err)
{
    char *text = cli_read_text(eval->text_path, MAX_TEXT_BYTES, err);
    bool failed = !text || open_side(&eval->sides[MODEL], 1, err) < 0 ||
                  open_side(&eval->sides[REFERENCE], strlen(text) + 1, err) < 0 ||
                  check_vocabularies(&eval->sides[MODEL], &eval->sides[REFERENCE], err) < 0 ||
                  encode(eval, text, err) < 0;
    free(text);
    return failed ? -1 : 0;
}

static int load(struct eval *eval, struct error *err)
{
    uint32_t trained = eval->sides[REFERENCE].runner.model->trained_context;
    if (eval->window == 0)
        eval->window = max_size(2, min_size(DEFAULT_WINDOW, trained));
    if (eval->window > trained)
        return error_set(err, ERR_SETTING,
                         "a window of %u tokens is more than the %u that the model was trained for",
                         eval->window, trained);
    for (struct side *side = eval->sides; side < eval->sides + SIDES; side++)
        if (runner_load(&side->runner, eval->window, eval->n_threads, CHUNK_TOKENS, err) < 0)
            return error_prefix(err, "%s", side->path);
    eval->window_ids = calloc(eval->window, sizeof *eval->window_ids);
    return eval->window_ids ? 0 : error_set(err, ERR_MEMORY, "out of memory for a window");
}

/* A row of logits, with what makes log probabilities of them. */
struct prediction {
    const float *logits;
    size_t best;
    double log_total;
};

static struct prediction predict(const float *logits, size_t n_vocab)
{
    size_t best = 0;
    for (size_t id = 1; id < n_vocab; id++)
        best = logits[id] > logits[best] ? id : best;
    double total = 0;
    for (size_t id = 0; id < n_vocab; id++)
        total += exp((double)logits[id] - logits[best]);
    return (struct prediction){ logits, best, logits[best] + log(total) };
}

static double log_probability(const struct prediction *prediction, size_t id)
{
    return prediction->logits[id] - prediction->log_total;
}

static int score(struct eval *eval, const float *const logits[SIDES], size_t row, int32_t next,
                 struct error *err)
{
    size_t n_vocab = eval->sides[MODEL].runner.model->n_vocab;
    struct prediction predictions[SIDES];
    for (size_t i = 0; i < SIDES; i++) {
        predictions[i] = predict(logits[i] + row * n_vocab, n_vocab);
        if (!isfinite(predictions[i].log_total))
            return error_set(err, ERR_INVALID, "%s: the model's output is not a number", eval->sides[i].path);
        eval->sides[i].surprisal -= log_probability(&predictions[i], next);
    }
    for (size_t id = 0; id < n_vocab; id++) {
        double expected = log_probability(&predictions[REFERENCE], id);
        eval->divergence += exp(expected) * (expected - log_probability(&predictions[MODEL], id));
    }
    eval->n_agreed += predictions[MODEL].best == predictions[REFERENCE].best;
    eval->n_predicted++;
    return 0;
}

static int score_window(struct eval *eval, size_t n_ids, struct error *err)
{
    const int32_t *ids = eval->window_ids;
    for (size_t i = 0; i < SIDES; i++)
        runner_restart(&eval->sides[i].runner);
    for (size_t first = 0; first + 1 < n_ids; first += CHUNK_TOKENS) {
        uint32_t n_rows = min_size(n_ids - 1 - first, CHUNK_TOKENS);
        const float *logits[SIDES];
        for (size_t i = 0; i < SIDES; i++) {
            logits[i] = runner_feed(&eval->sides[i].runner, ids + first, n_rows, n_rows, true, err);
            if (!logits[i])
                return error_prefix(err, "%s", eval->sides[i].path);
        }
        for (size_t row = 0; row < n_rows; row++)
            if (score(eval, logits, row, ids[first + row + 1], err) < 0)
                return -1;
    }
    return 0;
}

/* A model that takes a BOS gets one at the start of every window. */
static int score_text(struct eval *eval, struct error *err)
{
    int32_t bos = tokenizer_bos(eval->sides[REFERENCE].tokenizer);
    size_t n_bos = (uint32_t)bos < eval->sides[REFERENCE].runner.model->n_vocab,
           n_tokens = eval->tokens.n_ids;
    bool shows_progress = isatty(STDERR_FILENO);
    int result = 0;
    for (size_t first = 0; first < n_tokens && result == 0; first += eval->window - n_bos) {
        if (shows_progress)
            fprintf(stderr, "\r%zu of %zu tokens", first, n_tokens);
        size_t n_ids = min_size(n_tokens - first, eval->window - n_bos);
        eval->window_ids[0] = bos;
        memcpy(eval->window_ids + n_bos, eval->tokens.ids + first, n_ids * sizeof *eval->window_ids);
        result = score_window(eval, n_bos + n_ids, err);
    }
    if (shows_progress)
        fputs("\r\033[K", stderr);
    return result;
}

static void report(const struct eval *eval)
{
    double n_predicted = (double)eval->n_predicted;
    /* JSON has no infinity, which a broken model's perplexity could reach. */
    double perplexity = fmin(exp(eval->sides[MODEL].surprisal / n_predicted), 1e300);
    double reference_perplexity = fmin(exp(eval->sides[REFERENCE].surprisal / n_predicted), 1e300);
    double mean_kl = eval->divergence / n_predicted, agreement = (double)eval->n_agreed / n_predicted;
    if (eval->json) {
        printf("{\"tokens\": %zu, \"window\": %u, \"perplexity\": %.8g, \"reference_perplexity\": %.8g, "
               "\"mean_kl\": %.8g, \"top1_agreement\": %.8g}\n",
               eval->n_predicted, eval->window, perplexity, reference_perplexity, mean_kl, agreement);
        return;
    }
    printf("tokens           %zu, in windows of %u\n", eval->n_predicted, eval->window);
    printf("perplexity       %.4f (reference %.4f, %+.2f%%)\n", perplexity, reference_perplexity,
           100 * (perplexity / reference_perplexity - 1));
    printf("mean KL          %.4g\n", mean_kl);
    printf("top-1 agreement  %.2f%%\n", 100 * agreement);
}

int eval_main(int argc, char **argv)
{
    struct eval eval = { .max_tokens = UINT32_MAX };
    const struct cli_option options[] = {
        RUNNER_MODEL_OPTION(&eval.sides[MODEL].path),
        { 0, "reference", CLI_STRING, &eval.sides[REFERENCE].path, "FILE", "the same model in F16 or F32",
          .required = true },
        { 0, "text", CLI_STRING, &eval.text_path, "FILE", "UTF-8 text of up to 16 MiB; - is standard input",
          .required = true },
        { 0, "window", CLI_U32, &eval.window, "N", "tokens that are read together (default: 512)", .min = 2,
          .max = ENGINE_MAX_CONTEXT },
        { 'n', "max-tokens", CLI_U32, &eval.max_tokens, "N", "use only the text's first N tokens", .min = 2,
          .max = UINT32_MAX },
        RUNNER_KV_TYPE_OPTION(&eval.sides[MODEL].runner.kv_type),
        RUNNER_THREADS_OPTION(&eval.n_threads),
        { 0, "json", CLI_FLAG, &eval.json, .help = "print one JSON object" },
    };
    const struct cli_syntax syntax = {
        .synopsis = "eval -m FILE --reference FILE --text FILE [OPTION]...",
        .about = "Compares a quantized model with its reference: perplexity, mean KL divergence and top-1 "
                 "agreement.",
        .options = options,
        .n_options = COUNT_OF(options),
    };
    cli_parse(&syntax, argc, argv);
    struct error err;
    bool failed = read_inputs(&eval, &err) < 0 || load(&eval, &err) < 0 || score_text(&eval, &err) < 0;
    if (!failed)
        report(&eval);
    for (size_t i = 0; i < SIDES; i++) {
        runner_close(&eval.sides[i].runner);
        tokenizer_close(eval.sides[i].tokenizer);
    }
    free(eval.tokens.ids);
    free(eval.window_ids);
    return failed ? cli_fail(&err) : EXIT_SUCCESS;
}
