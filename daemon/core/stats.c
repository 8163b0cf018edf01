/* Totals, and speeds over the latest answers. */
#include "daemon/core/stats.h"

#include <stdlib.h>

#include "base/util.h"

void stats_add_tokens(struct stats *stats, const struct engine_usage *usage)
{
    stats->n_prompt_tokens += usage->n_prompt_tokens;
    stats->n_cached_tokens += usage->n_cached_tokens;
    stats->n_completion_tokens += usage->n_completion_tokens;
    stats->n_drafted_tokens += usage->n_drafted_tokens;
    stats->n_accepted_tokens += usage->n_accepted_tokens;
    stats->sampling_ms += usage->sampling_ms;
    stats->missed_draft_ms += usage->missed_draft_ms;
}

void stats_add_answer(struct stats *stats, const struct sample *sample)
{
    stats->recent[stats->n_answers++ % STATS_WINDOW] = *sample;
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double stats_percentile(double *values, size_t n_values, size_t percent)
{
    qsort(values, n_values, sizeof *values, compare_doubles);
    return values[div_up(n_values * percent, 100) - 1];
}

static double per_second(double n_tokens, double ms)
{
    return ms > 0 ? n_tokens * 1e3 / ms : 0;
}

struct speeds stats_speeds(const struct sample *samples, size_t n_samples)
{
    double ttft_ms[STATS_WINDOW], n_prefilled = 0, prefill_ms = 0, n_decoded = 0, decode_ms = 0;
    for (size_t i = 0; i < n_samples; i++) {
        const struct engine_usage *usage = &samples[i].usage;
        ttft_ms[i] = samples[i].ttft_ms;
        n_prefilled += usage->n_prompt_tokens - usage->n_cached_tokens;
        prefill_ms += usage->prefill_ms;
        /* The first token comes out of the prefill. */
        n_decoded += usage->n_completion_tokens > 0 ? usage->n_completion_tokens - 1 : 0;
        decode_ms += usage->decode_ms;
    }
    return (struct speeds){
        .ttft_p50_ms = stats_percentile(ttft_ms, n_samples, 50),
        .ttft_p95_ms = stats_percentile(ttft_ms, n_samples, 95),
        .prefill_tok_s = per_second(n_prefilled, prefill_ms),
        .decode_tok_s = per_second(n_decoded, decode_ms),
    };
}
