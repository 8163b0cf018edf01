/* What the daemon counts for its telemetry. The caller does the locking. */
#ifndef SLMD_CORE_STATS_H
#define SLMD_CORE_STATS_H

#include "engine.h"

#define STATS_WINDOW 100

enum reply_code {
    CODE_BAD_REQUEST,
    CODE_TOO_LARGE,
    CODE_CONTEXT_OVERFLOW,
    CODE_UNKNOWN_TASK,
    CODE_FORBIDDEN_TOPIC,
    CODE_NO_SOURCES,
    CODE_BUSY,
    CODE_EXPIRED,
    CODE_CANCELLED,
    CODE_SHUTTING_DOWN,
    CODE_INTERNAL,
    N_REPLY_CODES,
};

struct stats {
    uint64_t n_requests, n_errors[N_REPLY_CODES], n_dropped, n_replayed, n_reconnects;
    uint64_t n_prompt_tokens, n_cached_tokens, n_completion_tokens;
    uint64_t kv_used_bytes;
    uint64_t n_drafted_tokens, n_accepted_tokens;
    double step_ms; /* inside engine_step */
    double sampling_ms, missed_draft_ms;
    double publish_ms; /* CPU time: the worker's for writing replies, and all of the link's and paho's */
    uint64_t n_answers;
    struct sample {
        double ttft_ms;
        struct engine_usage usage;
    } recent[STATS_WINDOW]; /* a ring of the latest answers */
};

struct speeds {
    double ttft_p50_ms, ttft_p95_ms, prefill_tok_s, decode_tok_s;
};

void stats_add_tokens(struct stats *stats, const struct engine_usage *usage);
void stats_add_answer(struct stats *stats, const struct sample *sample);
/* By nearest rank, of at least one value. It sorts them. */
double stats_percentile(double *values, size_t n_values, size_t percent);
/* Of from 1 to STATS_WINDOW answers. */
struct speeds stats_speeds(const struct sample *samples, size_t n_samples);

#endif
