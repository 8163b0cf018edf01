/* The scheduler: admits jobs, runs the pass that batch.c fills, and turns its logits into tokens. */
#include "generate/scheduler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "generate/batch.h"
#include "sample/sampler.h"

#define UNREADABLE_MODEL "the model file can no longer be read"

static_assert(SCHEMA_COMPILER_BYTES <= ENGINE_HEAP_BYTES, "only the compiler allocates");

struct scheduler {
    struct scheduler_setup setup;
    struct forward *forward;
    struct kv_pool *pool;
    struct arena arena;
    struct prefix_cache cache;
    struct sampler sampler;
    struct constraint_work work;
    /* Held to prepare a request, and by a job that needs what that uses: the working memory of the tokenizer
     * and of the constraints, or the ENGINE_HEAP_BYTES for parsing JSON. */
    pthread_mutex_t work_lock;
    struct engine_job *jobs;                         /* [kv.n_sequences] */
    struct engine_job *running[ENGINE_MAX_PARALLEL]; /* oldest first */
    size_t n_running;
    double plain_pass_ms[BATCH_MIN_LOGITS]; /* of late, by its tokens, with no prompt or draft; 0: unknown */
};

static void lay_out(struct scheduler *scheduler, struct arena *arena)
{
    struct tokenizer *tokenizer = scheduler->setup.encoder.tokenizer;
    const struct kv_shape *kv = &scheduler->setup.kv;
    prefix_cache_lay_out(&scheduler->cache, scheduler->setup.model, kv, scheduler->pool, arena);
    scheduler->jobs = arena_take(arena, kv->n_sequences * sizeof *scheduler->jobs);
    for (size_t i = 0; i < kv->n_sequences; i++) {
        struct engine_job job = { .work_lock = &scheduler->work_lock };
        job_lay_out(&job, tokenizer, kv->context, arena);
        if (scheduler->jobs)
            scheduler->jobs[i] = job;
    }
    uint32_t n_choices = min_size(tokenizer_used_size(tokenizer), scheduler->setup.model->n_vocab);
    sampler_lay_out(&scheduler->sampler, n_choices, arena);
    constraint_lay_out(&scheduler->work, tokenizer, &scheduler->sampler, arena);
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
    uint64_t snapshot_bytes = setup->kv.n_snapshots * recurrent_snapshot_bytes(setup->model);
    if (snapshot_bytes > 0)
        plan_add(plan, "snapshots", snapshot_bytes);
    plan_add(plan, "scratch", forward_bytes(setup->model, &setup->forward));
    plan_add(plan, "sampling",
             sizeof(struct scheduler) + arena_bytes(setup) - snapshot_bytes +
                 prepared_max_bytes(setup->kv.context) + ENGINE_HEAP_BYTES);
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
    pthread_mutex_init(&scheduler->work_lock, NULL);
    if (arena_open(&scheduler->arena, arena_bytes(setup), err) < 0 ||
        kv_pool_new(&scheduler->pool, setup->model, &setup->kv, err) < 0) {
        scheduler_free(scheduler);
        return -1;
    }
    lay_out(scheduler, &scheduler->arena);
    *out = scheduler;
    return 0;
}

int scheduler_load(struct scheduler *scheduler, struct error *err)
{
    assert(!scheduler->forward);
    if (forward_new(&scheduler->forward, scheduler->setup.model, &scheduler->setup.forward, err) < 0)
        return -1;
    return warm_up(scheduler, err);
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    forward_free(scheduler->forward);
    kv_pool_free(scheduler->pool);
    arena_close(&scheduler->arena);
    pthread_mutex_destroy(&scheduler->work_lock);
    free(scheduler);
}

int scheduler_prepare(struct scheduler *scheduler, const struct engine_request *request,
                      struct engine_prepared **out, struct error *err)
{
    const struct scheduler_setup *setup = &scheduler->setup;
    pthread_mutex_lock(&scheduler->work_lock);
    int result = prepared_new(out, request, &setup->encoder, setup->kv.context, &scheduler->work, err);
    pthread_mutex_unlock(&scheduler->work_lock);
    return result;
}

int scheduler_start(struct scheduler *scheduler, const struct engine_prepared *prepared,
                    engine_listener *listener, void *user, struct engine_job **out, struct error *err)
{
    if (scheduler->n_running == scheduler->setup.kv.n_sequences)
        return error_set(err, ERR_BUSY, "as many requests are running as may run together");
    struct engine_job *job = scheduler->jobs;
    while (job->sequence)
        job++;
    if (!job_start(job, prepared, scheduler->setup.encoder.chat, listener, user, &scheduler->cache))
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

/* What one draft added to a pass of pass_ms, by comparison with the latest passes that had none. Each is
 * priced as the last, which is the dearest. */
static double time_draft(struct scheduler *scheduler, const struct batch *batch, double pass_ms)
{
    uint32_t n_tokens = batch->n_tokens, n_plain = n_tokens - batch->n_drafts;
    if (batch->n_prompt_tokens > 0 || n_plain >= COUNT_OF(scheduler->plain_pass_ms))
        return 0;
    double *plain_ms = &scheduler->plain_pass_ms[n_plain];
    if (batch->n_drafts == 0) {
        *plain_ms = *plain_ms > 0 ? (*plain_ms + pass_ms) / 2 : pass_ms;
        return 0;
    }
    if (*plain_ms == 0)
        return pass_ms / n_tokens;
    float cost = draft_pass_cost(n_tokens);
    return fmax(pass_ms - *plain_ms, 0) * (cost - draft_pass_cost(n_tokens - 1)) /
           (cost - draft_pass_cost(n_plain));
}

/* The settings for the job's next token. No penalty acts within a value or a call, which it would bend. */
static struct engine_sampling prepare_row(struct scheduler *scheduler, struct engine_job *job, float *logits)
{
    struct engine_sampling sampling = job->sampling;
    uint32_t n_vocab = scheduler->sampler.n_vocab, n_prompt = job->usage.n_prompt_tokens;
    bool is_fixed = job->fallback == FALLBACK_WAITING && row_open(scheduler->work.row, logits, n_vocab) &&
                    job_choose_fallback(job, scheduler->work.row);
    if (is_fixed)
        sampling.temperature = 0;
    if (is_fixed || job->calls.phase == TOOL_CALLS_INSIDE ||
        (job->is_constrained && job->constraint->phase >= PHASE_VALUE))
        sampling.repeat_penalty = 1;
    else
        sampler_penalize_answer(&scheduler->sampler, logits, &sampling, job->ids + n_prompt,
                                job->n_ids - n_prompt);
    tool_calls_mask(&job->calls, logits, n_vocab);
    return sampling;
}

/* Puts the tokens that follow from a row after the job's ids: one, or under a constraint any number. */
static struct token_list pick(struct scheduler *scheduler, struct engine_job *job, float *logits)
{
    double start_ms = monotonic_ms();
    struct token_list ids = { job->ids, job->max_ids, job->n_ids };
    struct engine_sampling sampling = prepare_row(scheduler, job, logits);
    if (job->is_constrained) {
        pthread_mutex_lock(&scheduler->work_lock);
        bool is_free = job->constraint->phase == PHASE_FREE;
        constraint_take(job->constraint, &scheduler->work, logits, &sampling, &ids);
        /* A call in an unusual form, where the constraint has let the model go. */
        if (is_free && job->calls.phase == TOOL_CALLS_INSIDE && ids.n_ids > job->n_ids)
            job->certainty *= row_probability(scheduler->work.row, job->ids[job->n_ids]);
        pthread_mutex_unlock(&scheduler->work_lock);
    } else {
        int32_t id = sampler_pick(&scheduler->sampler, logits, &sampling, job->ids, job->n_ids);
        if (id >= 0)
            token_list_add(&ids, id);
    }
    if (job->usage.n_completion_tokens > 0)
        job->usage.sampling_ms += monotonic_ms() - start_ms;
    job->logits = ids.n_ids > job->n_ids ? logits : NULL;
    job->n_logits = job->logits ? scheduler->sampler.n_vocab : 0;
    return ids;
}

static void add_picked(struct engine_job *job, const struct token_list *ids)
{
    if (job->is_constrained)
        job_follow_constraint(job, ids);
    else if (ids->n_ids > job->n_ids)
        job_add_token(job, job->ids[job->n_ids]);
    else
        job_end(job, FINISH_FAILED, SAMPLER_FAILURE);
}

/* Picks each token as it would without drafts. One that equals its draft has been computed already, so the
 * next row holds its logits. The next pass overwrites what the other drafts left in the KV cache. */
static void take_tokens(struct scheduler *scheduler, const struct batch *batch, struct engine_job *job,
                        float *logits, double draft_ms)
{
    uint32_t n_drafts = job->n_drafts, drafts_end = job->n_ids + n_drafts + job->n_ahead, n_useful = 0;
    bool has_drafts = n_drafts > 0;
    double missed_before_ms = job->usage.missed_draft_ms;
    job->usage.n_drafted_tokens += job->n_drafts;
    job->n_drafts = job->n_ahead = 0;
    for (bool has_row = true; has_row; logits += scheduler->setup.model->n_vocab) {
        int32_t draft = job->n_ids < drafts_end ? job->ids[job->n_ids] : -1;
        struct token_list ids = pick(scheduler, job, logits);
        bool is_accepted = ids.n_ids > job->n_ids && job->ids[job->n_ids] == draft;
        job->n_computed += is_accepted;
        job->usage.n_accepted_tokens += is_accepted && has_drafts;
        if (has_drafts)
            job->usage.missed_draft_ms = missed_before_ms + draft_ms * (drafts_end - job->n_computed);
        add_picked(job, &ids);
        has_row = is_accepted && job->sequence && job->n_computed == job->n_ids;
        n_useful += has_row && has_drafts;
    }
    drafter_note_pass(&job->drafter, batch->n_tokens - batch->n_drafts, n_drafts, n_useful);
}

/* Only the last row can settle the choice, and so add tokens. */
static void take_probe(struct scheduler *scheduler, struct engine_job *job, float *logits, uint32_t n_rows)
{
    for (size_t row = 0; row < n_rows; row++) {
        struct token_list ids = pick(scheduler, job, logits + row * scheduler->setup.model->n_vocab);
        job_follow_constraint(job, &ids);
    }
}

/* The rows are of use if the job has indeed come to this probe. */
static void take_foreseen_probe(struct scheduler *scheduler, struct engine_job *job, const struct span *span,
                                float *logits)
{
    const struct choice *choice = &job->constraint->choice;
    if (job->sequence && job_is_probing(job) && job->n_ids == span->first_position &&
        choice->n_probe == span->n_tokens &&
        memcmp(choice->probe, span->ids, span->n_tokens * sizeof *span->ids) == 0)
        take_probe(scheduler, job, logits + (choice->depth - 1) * scheduler->setup.model->n_vocab,
                   span->n_tokens - (choice->depth - 1));
}

static void use_pass(struct scheduler *scheduler, const struct batch *batch, float *logits, double pass_ms)
{
    double draft_ms = time_draft(scheduler, batch, pass_ms);
    for (size_t i = 0; i < batch->n_spans; i++) {
        const struct span *span = &batch->spans[i];
        struct engine_job *job = batch->jobs[i];
        if (span->is_prompt) {
            prefix_cache_add(&scheduler->cache, job->key, job->ids, job->n_computed, span->kv);
            drafter_note_prompt(&job->drafter, span->n_tokens);
        } else if (!batch->forks[i].sequence) {
            job->usage.forward_ms += pass_ms;
        }
        if (span->is_prompt && job->n_computed == job->next_snapshot) {
            prefix_cache_save(&scheduler->cache, job->key, job->ids, span->kv);
            job->last_snapshot = job->n_computed;
        }
        if (batch->forks[i].sequence) {
            take_foreseen_probe(scheduler, job, span, logits);
        } else if (job_is_probing(job)) {
            kv_sequence_rewind(job->sequence);
            job->n_ahead = 0;
            take_probe(scheduler, job, logits, span->n_logits);
        } else if (span->n_logits > 0) {
            take_tokens(scheduler, batch, job, logits, draft_ms);
        }
        logits += (size_t)span->n_logits * scheduler->setup.model->n_vocab;
    }
}

size_t scheduler_step(struct scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->n_running; i++)
        if (scheduler->running[i]->n_known_ids)
            job_give_known_answer(scheduler->running[i]);
    forget_ended_jobs(scheduler);
    if (scheduler->n_running == 0)
        return 0;
    struct batch batch;
    batch_fill(&batch, scheduler->running, scheduler->n_running, &scheduler->cache);
    double start_ms = monotonic_ms();
    float *logits = forward_run(scheduler->forward, batch.spans, batch.n_spans);
    for (size_t i = 0; i < batch.n_spans; i++)
        kv_sequence_close(batch.forks[i].sequence);
    if (logits)
        use_pass(scheduler, &batch, logits, monotonic_ms() - start_ms);
    for (size_t i = 0; !logits && i < batch.n_spans; i++)
        if (batch.jobs[i]->sequence)
            job_end(batch.jobs[i], FINISH_FAILED, UNREADABLE_MODEL);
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
