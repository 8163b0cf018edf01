/* What slmctl load measures, and its report. */
#ifndef SLMCTL_LOAD_TALLY_H
#define SLMCTL_LOAD_TALLY_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct tally {
    size_t n_done, n_failed, n_retries;
    double start_ms, end_ms;
    double n_prompt_tokens, n_cached_tokens, n_completion_tokens, peak_rss_bytes;
    double *ttft_ms, *latency_ms, *decode_start_ms, *decode_end_ms; /* each [n_done] */
    json_t *errors, *nodes; /* counts by code, and of answers by node */
    char first_failure[200];
};

int tally_open(struct tally *tally, size_t n_requests, struct error *err);
void tally_close(struct tally *tally);
/* A request has ended now. `final` is NULL after a timeout, and first_token_ms 0 without a stream. */
void tally_add(struct tally *tally, const json_t *final, double start_ms, double first_token_ms);
/* To standard output. It sorts the series. */
void tally_report(struct tally *tally, bool as_json);

#endif
