/* One admitted request: its tokens so far, and what becomes of each new one. */
#ifndef SLM_GENERATE_JOB_H
#define SLM_GENERATE_JOB_H

#include <pthread.h>

#include "generate/detokenizer.h"
#include "generate/drafter.h"
#include "generate/prepared.h"
#include "generate/tool_calls.h"

struct engine_job {
    struct kv_sequence *sequence; /* NULL while the job is not running */
    int32_t *ids;                 /* [context]: the prompt, the generated tokens, and drafts */
    uint32_t n_ids, max_ids, context;
    struct prefix_key key;
    uint32_t n_computed; /* positions that the KV cache holds; the other ids go into the next pass */
    /* With a recurrent state: where the job took or left its last snapshot, and where it is to leave the
     * next. */
    uint32_t last_snapshot, next_snapshot;
    uint32_t n_drafts;                    /* in the pass at hand, after the n_ids */
    const struct engine_adapter *adapter; /* or NULL */
    uint32_t n_known_ids;                 /* if not 0, `ids` has just the answer, and the job needs no pass */
    double known_certainty;
    bool speculates;
    struct drafter drafter;

    struct schema *schema; /* of the constraint, or of the tools */
    size_t n_answer_bytes; /* of an answer under a schema, which is kept in the room that the schema leaves */
    /* With both tools and a schema, the schema waits in that room until the answer begins without a call. */
    enum { FALLBACK_NONE, FALLBACK_WAITING, FALLBACK_DROPPED } fallback;
    int64_t now; /* of the request, for the fallback */
    bool is_constrained;
    struct constraint *constraint;
    uint32_t n_ahead;     /* like n_drafts, for tokens of the constraint's: its guess, or more of its probe */
    uint32_t n_final_ids; /* with which the constraint ends the answer; 0 until it does */
    double certainty;     /* of what is written without the constraint; negative without a schema or tools */

    const struct tokenizer *tokenizer;
    struct engine_sampling sampling;
    struct chat_thinking thinking;
    struct detokenizer detokenizer;
    struct tool_calls calls;
    pthread_mutex_t *work_lock; /* the scheduler's */

    engine_listener *listener; /* NULL: the job only warms the cache */
    void *user;
    struct engine_usage usage;
    double first_step_ms, first_token_ms;
    const float *logits; /* for the next event */
    size_t n_logits;
};

/* Takes the buffers from `arena`. */
void job_lay_out(struct engine_job *job, const struct tokenizer *tokenizer, uint32_t context,
                 struct arena *arena);
/* False if the pool has no room for the uncached prompt and the longest answer that the request allows. */
bool job_start(struct engine_job *job, const struct engine_prepared *prepared, const struct chat *chat,
               engine_listener *listener, void *user, struct prefix_cache *cache);
/* Hands out all of a known answer, and ends the job. */
void job_give_known_answer(struct engine_job *job);
bool job_is_prefilling(const struct engine_job *job);
/* Whether its next span is a probe, which is all taken back after the pass. */
bool job_is_probing(const struct engine_job *job);
/* The tokens that its spans must hold before it gets logits. A probe's must be in one span. */
uint32_t job_count_pending(const struct engine_job *job);
/* How many tokens after those the constraint would like logits for. */
uint32_t job_count_ahead(const struct engine_job *job);
/* Skips what the cache has gained of the prompt since the job was admitted. */
void job_catch_up(struct engine_job *job, struct prefix_cache *cache);
void job_update_drafter(struct engine_job *job);
/* That one more draft would be accepted, and all before it; 0 if the job can have no more. */
float job_next_draft_chance(const struct engine_job *job);
/* The job's part of the next pass: at most max_tokens, which then count as computed, and its drafts, which
 * do not. It asks for the logits of the job's last token, if it gets that far, and of each draft. */
struct span job_next_span(struct engine_job *job, uint32_t max_tokens);
/* Appends a generated token and tells the listener. The job ends if that was its last. */
void job_add_token(struct engine_job *job, int32_t id);
/* While the fallback waits: decides between calls and the schema, by how the model would begin. True if the
 * next token must be the row's best for that decision to hold. */
bool job_choose_fallback(struct engine_job *job, const struct row *row);
/* Adds the tokens that constraint_take has put into `ids`, a view of the job's, and ends the job if it says.
 */
void job_follow_constraint(struct engine_job *job, const struct token_list *ids);
/* Tells the listener, and gives the job's pages back. */
void job_end(struct engine_job *job, enum engine_finish finish, const char *failure);

#endif
