/* The scheduler. Each pass takes one token from every decoding job, and fills the rest of the batch with
 * prompts, oldest first. */
#include "scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "base/util.h"
#include "job.h"
#include "sample/sampler.h"

#define UNREADABLE_MODEL "the model file can no longer be read"

static_assert(ENGINE_MAX_PARALLEL < FORWARD_MAX_TOKENS, "decoding jobs must leave room for a prompt");

struct scheduler {
    struct scheduler_setup setup;
    struct forward *forward;
    struct kv_pool *pool;
    struct arena arena;
    struct sampler sampler;
    struct token_list prompt; /* of the request checked last */
    struct engine_job jobs[ENGINE_MAX_PARALLEL];
    struct engine_job *running[ENGINE_MAX_PARALLEL]; /* oldest first */
    size_t n_running;
};

struct batch {
    struct span spans[ENGINE_MAX_PARALLEL];
    struct engine_job *jobs[ENGINE_MAX_PARALLEL];
    size_t n_spans;
    uint32_t n_tokens;
};

static void lay_out(struct scheduler *scheduler, struct arena *arena)
{
    const struct tokenizer *tokenizer = scheduler->setup.encoder.tokenizer;
    const struct kv_shape *kv = &scheduler->setup.kv;
    scheduler->prompt.ids = arena_take(arena, kv->context * sizeof(int32_t));
    scheduler->prompt.capacity = kv->context;
    for (size_t i = 0; i < kv->n_sequences; i++)
        job_lay_out(&scheduler->jobs[i], tokenizer, kv->context, arena);
    uint32_t n_choices = min_size(tokenizer_used_size(tokenizer), scheduler->setup.model->n_vocab);
    sampler_lay_out(&scheduler->sampler, n_choices, arena);
}

static size_t arena_bytes(const struct scheduler_setup *setup)
{
    struct scheduler scheduler = { .setup = *setup };
    lay_out(&scheduler, &scheduler.arena);
    return scheduler.arena.used_bytes;
}

void scheduler_plan(const struct scheduler_setup *setup, struct plan *plan)
{
    plan_add(plan, "kv_pool", kv_pool_bytes(setup->model, &setup->kv));
    plan_add(plan, "scratch", forward_bytes(setup->model, &setup->forward));
    plan_add(plan, "sampling", sizeof(struct scheduler) + arena_bytes(setup));
}

static int warm_up(struct scheduler *scheduler, struct error *err)
{
    static const int32_t id = 0;
    struct kv_sequence *sequence = kv_sequence_open(scheduler->pool, 1);
    struct span span = {
        .kv = kv_sequence_prepare(sequence, 0, 1), .ids = &id, .n_tokens = 1, .n_logits = 1
    };
    const float *logits = forward_run(scheduler->forward, &span, 1);
    kv_sequence_close(sequence);
    return logits ? 0 : error_set(err, ERR_IO, UNREADABLE_MODEL);
}

int scheduler_new(struct scheduler **out, const struct scheduler_setup *setup, struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler)
        return error_set(err, ERR_MEMORY, "out of memory for the scheduler");
    scheduler->setup = *setup;
    if (arena_open(&scheduler->arena, arena_bytes(setup), err) < 0 ||
        kv_pool_new(&scheduler->pool, setup->model, &setup->kv, err) < 0 ||
        forward_new(&scheduler->forward, setup->model, &setup->forward, err) < 0 ||
        warm_up(scheduler, err) < 0) {
        scheduler_free(scheduler);
        return -1;
    }
    lay_out(scheduler, &scheduler->arena);
    *out = scheduler;
    return 0;
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    forward_free(scheduler->forward);
    kv_pool_free(scheduler->pool);
    arena_close(&scheduler->arena);
    free(scheduler);
}

int scheduler_validate(struct scheduler *scheduler, const struct engine_request *request, struct error *err)
{
    scheduler->prompt.n_ids = 0;
    return prompt_encode(&scheduler->setup.encoder, request, &scheduler->prompt, err);
}

int scheduler_submit(struct scheduler *scheduler, const struct engine_request *request,
                     engine_listener *listener, struct engine_job **out, struct error *err)
{
    if (scheduler_validate(scheduler, request, err) < 0)
        return -1;
    if (scheduler->n_running == scheduler->setup.kv.n_sequences)
        return error_set(err, ERR_BUSY, "as many requests are running as may run together");
    struct engine_job *job = scheduler->jobs;
    while (job->sequence)
        job++;
    if (!job_start(job, &scheduler->setup.encoder, request, &scheduler->prompt, listener, scheduler->pool))
        return error_set(err, ERR_BUSY, "the running requests leave too little of the KV pool");
    scheduler->running[scheduler->n_running++] = job;
    if (out)
        *out = job;
    return 0;
}

static void forget_ended_jobs(struct scheduler *scheduler)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < scheduler->n_running; i++)
        if (scheduler->running[i]->sequence)
            scheduler->running[n_kept++] = scheduler->running[i];
    scheduler->n_running = n_kept;
}

static void add_spans(const struct scheduler *scheduler, bool of_prompts, struct batch *batch)
{
    for (size_t i = 0; i < scheduler->n_running && batch->n_tokens < FORWARD_MAX_TOKENS; i++) {
        struct engine_job *job = scheduler->running[i];
        if (job_is_prefilling(job) != of_prompts)
            continue;
        struct span span = job_next_span(job, FORWARD_MAX_TOKENS - batch->n_tokens);
        batch->jobs[batch->n_spans] = job;
        batch->spans[batch->n_spans++] = span;
        batch->n_tokens += span.n_tokens;
    }
}

static void sample(struct scheduler *scheduler, struct engine_job *job, float *logits)
{
    int32_t id = sampler_pick(&scheduler->sampler, logits, &job->sampling, job->ids, job->n_ids);
    if (id < 0)
        job_end(job, FINISH_FAILED, "the model's output is not a number; its file may be damaged");
    else
        job_add_token(job, id);
}

size_t scheduler_step(struct scheduler *scheduler)
{
    if (scheduler->n_running == 0)
        return 0;
    struct batch batch = { 0 };
    add_spans(scheduler, false, &batch);
    add_spans(scheduler, true, &batch);
    float *logits = forward_run(scheduler->forward, batch.spans, batch.n_spans);
    for (size_t i = 0; i < batch.n_spans; i++) {
        if (!logits) {
            job_end(batch.jobs[i], FINISH_FAILED, UNREADABLE_MODEL);
        } else if (batch.spans[i].n_logits > 0) {
            sample(scheduler, batch.jobs[i], logits);
            logits += scheduler->setup.model->n_vocab;
        }
    }
    forget_ended_jobs(scheduler);
    return scheduler->n_running;
}

void scheduler_cancel(struct scheduler *scheduler, struct engine_job *job)
{
    assert(job->sequence);
    job_end(job, FINISH_CANCELLED, NULL);
    forget_ended_jobs(scheduler);
}

uint64_t scheduler_kv_used_bytes(const struct scheduler *scheduler)
{
    return kv_used_bytes(scheduler->pool);
}
