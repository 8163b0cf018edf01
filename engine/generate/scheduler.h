/* Runs jobs together: admits them, fills each forward pass with their tokens, and samples from its logits.
 * It owns all memory that changes while the engine runs.
 *
 * A request's logits are the same bits whatever the batch, the chunks, the cache, the drafts or the threads:
 * a quantized matrix's kernels agree for any number of tokens, a float matrix's kernel follows the token's
 * role, only what was computed as a prompt is cached, no sum is ordered by the batch or the threads, and a
 * draw is a hash of the seed and the position. */
#ifndef SLM_GENERATE_SCHEDULER_H
#define SLM_GENERATE_SCHEDULER_H

#include "generate/prepared.h"
#include "model/kv.h"

struct scheduler_setup {
    const struct model *model;
    struct prompt_encoder encoder;
    struct forward_options forward; /* with the rows of logits that batch.h asks for */
    struct kv_shape kv;             /* with a sequence per job */
};

struct scheduler;

/* Adds to `plan` all that the next two allocate. */
void scheduler_plan(const struct scheduler_setup *setup, struct plan *plan);
/* Enough for scheduler_prepare; the weights are not touched. */
int scheduler_new(struct scheduler **out, const struct scheduler_setup *setup, struct error *err);
/* The model is loaded. Runs one token through it, so that the first request finds everything warm. */
int scheduler_load(struct scheduler *scheduler, struct error *err);
void scheduler_free(struct scheduler *scheduler);

/* These do what engine.h says of the functions with the same verbs. */
int scheduler_prepare(struct scheduler *scheduler, const struct engine_request *request,
                      struct engine_prepared **out, struct error *err);
/* Without a listener, as engine_start_warm. */
int scheduler_start(struct scheduler *scheduler, const struct engine_prepared *prepared,
                    engine_listener *listener, void *user, struct engine_job **out, struct error *err);
size_t scheduler_step(struct scheduler *scheduler);
void scheduler_cancel(struct scheduler *scheduler, struct engine_job *job);
uint64_t scheduler_kv_used_bytes(const struct scheduler *scheduler);

#endif
