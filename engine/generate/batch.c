/* Every decoding job is in every pass, unless its probe has to wait for room. The rest of it goes to prompts
 * or, if none is waiting, to drafts; and what is still left to the probes that are foreseen. */
#include "generate/batch.h"

#include <assert.h>

#include "adapter/adapter.h"
#include "base/util.h"

#define OLDEST_PROMPT_TOKENS 32 /* in every pass, so that shorter prompts cannot starve it */
#define MIN_SHARED_TOKENS 16    /* fewer are computed twice, rather than waited for */
#define MIN_CONFIGURED_GAIN 4
#define MIN_GUESSED_GAIN 64
#define MAX_GENERATED_TOKENS (FORWARD_MAX_TOKENS - OLDEST_PROMPT_TOKENS)

static_assert(ENGINE_MAX_PARALLEL <= MAX_GENERATED_TOKENS, "decoding jobs must leave room for a prompt");
static_assert(CHOICE_MAX_PROBE + ENGINE_MAX_PARALLEL <= MAX_GENERATED_TOKENS, "the oldest job's probe fits");
static_assert(DRAFT_MAX_TOKENS <= KV_MAX_UNDO, "all drafts may be wrong");

/* Jobs that all decode, or all read their prompts, oldest first, and how many known tokens each gets into the
 * pass. */
struct group {
    struct engine_job *jobs[ENGINE_MAX_PARALLEL];
    uint32_t n_tokens[ENGINE_MAX_PARALLEL];
    size_t n_jobs;
};

/* A snapshot ends a span, which may cost a pass. So it must lie at least min_gain tokens after the last. */
static void want_snapshot(struct engine_job *job, uint32_t position, uint32_t min_gain)
{
    if (position > job->n_computed && position < job->n_ids && position >= job->last_snapshot + min_gain)
        job->next_snapshot = min_size(job->next_snapshot, position);
}

/* The position of the last token before `end` that ends a message; 0 if there is none. */
static uint32_t find_message_end(const struct engine_job *job, uint32_t end)
{
    while (end > 0 && !tokenizer_is_end(job->tokenizer, job->ids[--end]))
        continue;
    return end;
}

/* Snapshots go where other prompts are likely to part from this one: after the configuration's text, where an
 * earlier prompt did, and at the end of the last message, less a token that could merge with more text. The
 * configuration's own prompt may have a placeholder anywhere in that message, so it has one before it too. */
static void plan_snapshot(struct engine_job *job, const struct prefix_cache *cache)
{
    job->next_snapshot = UINT32_MAX;
    if (cache->n_snapshots == 0)
        return;
    uint32_t text_end = find_message_end(job, job->n_ids);
    want_snapshot(job, job->key.n_shared, MIN_CONFIGURED_GAIN);
    want_snapshot(job, cache->n_paged, MIN_SHARED_TOKENS);
    want_snapshot(job, (text_end ? text_end : job->n_ids) - 1,
                  job->listener ? MIN_GUESSED_GAIN : MIN_SHARED_TOKENS);
    if (!job->listener)
        want_snapshot(job, find_message_end(job, text_end) + 1, MIN_CONFIGURED_GAIN);
}

/* Whether an older job is yet to compute a stretch that jobs[index] needs too. If so, it is asked for a
 * snapshot there, which must be waited for to the last token. */
static bool should_wait(struct engine_job *const *jobs, size_t index, const struct prefix_cache *cache)
{
    const struct engine_job *job = jobs[index];
    for (size_t i = 0; i < index; i++) {
        if (!job_is_prefilling(jobs[i]))
            continue;
        uint32_t n_shared = prefix_cache_overlap(job->key, job->ids, jobs[i]->key, jobs[i]->ids,
                                                 min_size(job->n_ids - 1, jobs[i]->n_ids));
        if (n_shared < job->n_computed + MIN_SHARED_TOKENS ||
            n_shared < jobs[i]->n_computed + (cache->n_snapshots ? 1 : MIN_SHARED_TOKENS))
            continue;
        if (cache->n_snapshots)
            want_snapshot(jobs[i], n_shared, MIN_SHARED_TOKENS);
        return true;
    }
    return false;
}

/* A job has more than one token pending where some were known without a pass. Returns the total. */
static uint32_t allot_to_answers(struct group *group)
{
    uint32_t n_tokens = group->n_jobs;
    for (size_t i = 0; i < group->n_jobs; i++) {
        uint32_t n_pending = job_count_pending(group->jobs[i]), room = 1 + MAX_GENERATED_TOKENS - n_tokens;
        group->n_tokens[i] = n_pending <= room ? n_pending : job_is_probing(group->jobs[i]) ? 0 : room;
        n_tokens += max_size(group->n_tokens[i], 1) - 1;
    }
    return n_tokens;
}

/* Gives spare rows of logits to the constraints, each of which saves a pass. Returns the new total. */
static uint32_t allot_rows(const struct group *group, size_t n_rows, uint32_t n_tokens)
{
    for (size_t i = 0; i < group->n_jobs && n_rows < BATCH_MIN_LOGITS; i++) {
        struct engine_job *job = group->jobs[i];
        if (group->n_tokens[i] < job_count_pending(job))
            continue;
        uint32_t room = min_size(BATCH_MIN_LOGITS - n_rows, MAX_GENERATED_TOKENS - n_tokens);
        job->n_ahead = min_size(job_count_ahead(job), room);
        n_rows += job->n_ahead;
        n_tokens += job->n_ahead;
    }
    return n_tokens;
}

/* Of the prompts that have not been served, the one nearest its end. */
static size_t find_shortest(const struct group *group, const bool *is_served)
{
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < group->n_jobs; i++)
        if (!is_served[i] &&
            (best == SIZE_MAX || job_count_pending(group->jobs[i]) < job_count_pending(group->jobs[best])))
            best = i;
    return best;
}

/* Short prompts may fill the pass: they soon add streams, with which all decoding gets cheaper. */
static void allot_to_prompts(struct group *group, uint32_t room, bool has_streams)
{
    uint32_t long_room = has_streams ? BATCH_CHUNK_TOKENS : room;
    bool is_served[ENGINE_MAX_PARALLEL] = { false };
    group->n_tokens[0] = min_size(job_count_pending(group->jobs[0]), OLDEST_PROMPT_TOKENS);
    room -= group->n_tokens[0];
    if (job_count_pending(group->jobs[0]) > BATCH_CHUNK_TOKENS)
        long_room -= group->n_tokens[0];
    for (size_t rank = 0; rank < group->n_jobs; rank++) {
        size_t i = find_shortest(group, is_served);
        uint32_t n_pending = job_count_pending(group->jobs[i]);
        uint32_t n_tokens = min_size(n_pending - group->n_tokens[i], room);
        if (n_pending > BATCH_CHUNK_TOKENS) {
            n_tokens = min_size(n_tokens, long_room);
            long_room -= n_tokens;
        }
        group->n_tokens[i] += n_tokens;
        room -= n_tokens;
        is_served[i] = true;
    }
}

/* Draft by draft, the likeliest first, for as long as they pay. */
static void add_drafts(const struct group *group, uint32_t n_tokens)
{
    struct draft_pass pass = { n_tokens, (float)n_tokens };
    if (n_tokens >= BATCH_MIN_LOGITS)
        return;
    for (size_t i = 0; i < group->n_jobs; i++)
        job_update_drafter(group->jobs[i]);
    while (pass.n_tokens < BATCH_MIN_LOGITS) {
        struct engine_job *best = NULL;
        float best_chance = 0;
        for (size_t i = 0; i < group->n_jobs; i++) {
            float chance = job_next_draft_chance(group->jobs[i]);
            if (chance > best_chance) {
                best = group->jobs[i];
                best_chance = chance;
            }
        }
        if (!best || !draft_pass_add(&pass, best_chance))
            return;
        best->n_drafts++;
    }
}

static void add_span(struct batch *batch, struct engine_job *job, struct span span)
{
    span.lora = job->key.adapter ? &job->adapter->lora : NULL;
    batch->jobs[batch->n_spans] = job;
    batch->spans[batch->n_spans++] = span;
    batch->n_tokens += span.n_tokens;
    batch->n_prompt_tokens += span.is_prompt ? span.n_tokens : 0;
    batch->n_logits += span.n_logits;
}

static void add_spans(struct batch *batch, const struct group *group)
{
    for (size_t i = 0; i < group->n_jobs; i++) {
        if (group->n_tokens[i] == 0)
            continue;
        struct engine_job *job = group->jobs[i];
        uint32_t room = job_is_prefilling(job) ? job->next_snapshot - job->n_computed : UINT32_MAX;
        add_span(batch, job, job_next_span(job, min_size(group->n_tokens[i], room)));
        batch->n_drafts += job->n_drafts;
    }
}

/* Each saves the job a pass, and borrows the place of a request that is not there. */
static void add_foreseen_probes(struct batch *batch, struct engine_job *job)
{
    const struct choice *choice = &job->constraint->choice;
    for (const struct foreseen_probe *probe = choice->foreseen; probe < choice->foreseen + choice->n_foreseen;
         probe++) {
        bool fits = batch->n_logits + probe->n_ids <= BATCH_MIN_LOGITS &&
                    batch->n_tokens + probe->n_ids <= FORWARD_MAX_TOKENS;
        struct kv_sequence *fork =
            fits ? kv_sequence_fork(job->sequence, job->n_ids, job->n_ids + probe->n_ids) : NULL;
        if (!fork)
            return;
        batch->forks[batch->n_spans] = (struct batch_fork){ fork, *probe };
        add_span(batch, job,
                 (struct span){ .kv = kv_sequence_prepare(fork, job->n_ids, probe->n_ids),
                                .ids = batch->forks[batch->n_spans].probe.ids,
                                .n_tokens = probe->n_ids,
                                .first_position = job->n_ids,
                                .n_logits = probe->n_ids });
    }
}

void batch_fill(struct batch *batch, struct engine_job *const *jobs, size_t n_jobs,
                struct prefix_cache *cache)
{
    struct group answers = { 0 }, prompts = { 0 };
    /* Before any span is made, since that lets go of sliding pages that a waiting job may need. */
    for (size_t i = 0; i < n_jobs; i++) {
        if (!job_is_prefilling(jobs[i])) {
            answers.jobs[answers.n_jobs++] = jobs[i];
        } else if (!should_wait(jobs, i, cache)) {
            job_catch_up(jobs[i], cache);
            plan_snapshot(jobs[i], cache);
            prompts.jobs[prompts.n_jobs++] = jobs[i];
        }
    }
    uint32_t n_generated = allot_rows(&answers, answers.n_jobs + prompts.n_jobs, allot_to_answers(&answers));
    if (prompts.n_jobs > 0)
        allot_to_prompts(&prompts, FORWARD_MAX_TOKENS - n_generated, answers.n_jobs > 0);
    else
        add_drafts(&answers, n_generated);
    *batch = (struct batch){ 0 };
    add_spans(batch, &answers);
    add_spans(batch, &prompts);
    for (size_t i = 0; i < answers.n_jobs; i++)
        if (answers.n_tokens[i] > 0 && job_is_probing(answers.jobs[i]))
            add_foreseen_probes(batch, answers.jobs[i]);
}
