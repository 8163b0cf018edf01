/* One sequence of token ids through a model, with no tokenizer and no sampling: what logits, bench and eval
 * share. */
#ifndef SLMCTL_RUNNER_H
#define SLMCTL_RUNNER_H

#include "cli.h"
#include "engine.h"
#include "model/kv.h"
#include "text/tokenizer.h"

/* Rows of an option table, for every command that runs a model. */
/* clang-format off */
#define RUNNER_MODEL_OPTION(path) { 'm', "model", CLI_STRING, path, "FILE", "the GGUF model", .required = true }
#define RUNNER_THREADS_OPTION(count) \
    { 't', "threads", CLI_U32, count, "N", "threads (default: the physical cores)", .min = 1, .max = ENGINE_MAX_THREADS }
#define RUNNER_KV_TYPE_OPTION(name) \
    { 0, "kv-type", CLI_STRING, name, "TYPE", .help = "the KV cache's type: f16 (default) or q8_0" }
#define RUNNER_ADAPTER_OPTION(path) { 0, "adapter", CLI_STRING, path, "FILE", .help = "apply this adapter's LoRA" }
/* clang-format on */

struct runner {
    const char *kv_type;      /* the caller's to set before opening; NULL: f16 */
    const char *adapter_path; /* likewise; or NULL */
    uint64_t other_bytes;     /* likewise: what it needs of the machine's memory besides */
    struct engine_adapter *adapter;
    struct gguf *file; /* until runner_load */
    struct model *model;
    struct forward_options options;
    struct forward *forward;
    struct kv_pool *pool;
    struct kv_sequence *sequence;
    uint32_t context, position;
};

/* Describes the model, in a zeroed runner that is to be closed even if this fails. */
int runner_open(struct runner *runner, const char *path, struct error *err);
/* Loads the weights and starts a sequence. With n_threads 0, there is one per physical core. */
int runner_load(struct runner *runner, uint32_t context, uint32_t n_threads, uint32_t max_logits,
                struct error *err);
void runner_close(struct runner *runner);

/* Starts again from position 0. */
void runner_restart(struct runner *runner);
/* Appends any number of tokens, in full batches. Returns the logits of the last n_logits, which must lie in
 * the last batch, or NULL on failure. */
const float *runner_feed(struct runner *runner, const int32_t *ids, uint32_t n_ids, uint32_t n_logits,
                         bool is_prompt, struct error *err);
/* The ids of a whole text. The caller frees list->ids, after a failure too. */
int runner_encode(struct tokenizer *tokenizer, const char *text, size_t n_bytes, enum encode_mode mode,
                  struct token_list *list, struct error *err);

#endif
