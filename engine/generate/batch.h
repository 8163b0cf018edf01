/* Decides which tokens of the running jobs go into the next forward pass. */
#ifndef SLM_GENERATE_BATCH_H
#define SLM_GENERATE_BATCH_H

#include "generate/job.h"

/* A pass has a row of logits for each job, and at least this many; drafts take those that are left. */
#define BATCH_MIN_LOGITS (1 + DRAFT_MAX_TOKENS)
/* What long prompts get of a pass while answers are streaming, and the most that is a short prompt. */
#define BATCH_CHUNK_TOKENS 64

struct batch {
    struct span spans[ENGINE_MAX_PARALLEL];
    struct engine_job *jobs[ENGINE_MAX_PARALLEL];
    /* After a job's own span may come the probes that it foresees. The caller closes their sequences. */
    struct batch_fork {
        struct kv_sequence *sequence; /* NULL for any other span */
        struct foreseen_probe probe;
    } forks[ENGINE_MAX_PARALLEL];
    size_t n_spans;
    uint32_t n_tokens, n_prompt_tokens, n_drafts; /* the first includes the others */
    uint32_t n_logits;
};

/* `jobs` are all that run, oldest first. Makes at least one span. */
void batch_fill(struct batch *batch, struct engine_job *const *jobs, size_t n_jobs,
                struct prefix_cache *cache);

#endif
