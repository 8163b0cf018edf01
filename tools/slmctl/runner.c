/* Sets up a model, a KV pool and a forward pass for a single sequence. */
#include "runner.h"

#include <stdlib.h>
#include <string.h>

#include "adapter/adapter.h"
#include "base/machine.h"
#include "base/util.h"

int runner_open(struct runner *runner, const char *path, struct error *err)
{
    bool bytes = runner->kv_type && strcasecmp(runner->kv_type, "q8_0") == 0;
    if (runner->kv_type && !bytes && strcasecmp(runner->kv_type, "f16") != 0)
        return error_set(err, ERR_SETTING, "--kv-type must be f16 or q8_0");
    if (cpu_choose_level(&runner->options.cpu, err) < 0 || gguf_open(&runner->file, path, err) < 0)
        return -1;
    if (model_open(&runner->model, runner->file, bytes ? QUANT_Q8_0 : QUANT_F16, err) < 0)
        return -1;
    return runner->adapter_path
               ? adapter_open(&runner->adapter, runner->model, runner->adapter_path, NULL, err)
               : 0;
}

int runner_load(struct runner *runner, uint32_t context, uint32_t n_threads, uint32_t max_logits,
                struct error *err)
{
    runner->context = context;
    runner->options.n_threads = n_threads ? n_threads : min_size(machine_cores(), ENGINE_MAX_THREADS);
    runner->options.max_logits = max_logits;
    struct kv_shape shape = kv_shape_for(runner->model, context, 1, 0);
    uint64_t n_bytes = runner->model->weight_bytes + kv_pool_bytes(runner->model, &shape) +
                       forward_bytes(runner->model, &runner->options) + runner->other_bytes;
    uint64_t limit_bytes = machine_memory_limit("");
    if (n_bytes > limit_bytes)
        return error_set(err, ERR_LIMIT,
                         "the model needs %.0f MiB for %u tokens; this machine allows %.0f MiB",
                         (double)n_bytes / MIB, context, (double)limit_bytes / MIB);
    gguf_close(runner->file); /* its header would count in the resident set */
    runner->file = NULL;
    if (model_load(runner->model, context, false, err) < 0 ||
        kv_pool_new(&runner->pool, runner->model, &shape, err) < 0 ||
        forward_new(&runner->forward, runner->model, &runner->options, err) < 0)
        return -1;
    runner_restart(runner);
    return 0;
}

void runner_close(struct runner *runner)
{
    forward_free(runner->forward);
    kv_pool_free(runner->pool);
    engine_adapter_close(runner->adapter);
    model_close(runner->model);
    gguf_close(runner->file);
}

void runner_restart(struct runner *runner)
{
    kv_sequence_close(runner->sequence);
    runner->sequence = kv_sequence_open(runner->pool, runner->context);
    runner->position = 0;
}

const float *runner_feed(struct runner *runner, const int32_t *ids, uint32_t n_ids, uint32_t n_logits,
                         bool is_prompt, struct error *err)
{
    for (;;) {
        uint32_t n_tokens = min_size(n_ids, FORWARD_MAX_TOKENS);
        struct span span = {
            .kv = kv_sequence_prepare(runner->sequence, runner->position, n_tokens),
            .ids = ids,
            .n_tokens = n_tokens,
            .first_position = runner->position,
            .n_logits = n_tokens == n_ids ? n_logits : 0,
            .is_prompt = is_prompt,
            .lora = runner->adapter ? &runner->adapter->lora : NULL,
        };
        const float *logits = forward_run(runner->forward, &span, 1);
        if (!logits)
            error_format(err, ERR_IO, "the model file can no longer be read");
        runner->position += n_tokens;
        if (!logits || n_tokens == n_ids)
            return logits;
        ids += n_tokens;
        n_ids -= n_tokens;
    }
}

/* Most texts have fewer tokens than bytes; any other is encoded again with the room that it turned out to
 * need. */
int runner_encode(struct tokenizer *tokenizer, const char *text, size_t n_bytes, enum encode_mode mode,
                  struct token_list *list, struct error *err)
{
    for (size_t capacity = n_bytes + 1; !list->ids || list->n_ids > list->capacity; capacity = list->n_ids) {
        free(list->ids);
        *list = (struct token_list){ .ids = calloc(capacity, sizeof *list->ids), .capacity = capacity };
        if (!list->ids)
            return error_set(err, ERR_MEMORY, "no memory for %zu token ids", capacity);
        if (tokenizer_encode(tokenizer, text, n_bytes, mode, list, err) < 0)
            return -1;
    }
    return 0;
}
