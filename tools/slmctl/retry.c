/* Waits that double, with jitter, so that requesters who were refused together do not return together. */
#include "retry.h"

#include <math.h>

#include "base/util.h"
#include "daemon/util/system.h"

#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 5000
#define MAX_DOUBLINGS 16

void retry_describe_flags(struct retry_policy *policy, struct cli_option *options)
{
    *policy = (struct retry_policy){ .max_retries = 20, .silence_s = 10 };
    options[0] = (struct cli_option){ 0,
                                      "retries",
                                      CLI_U32,
                                      &policy->max_retries,
                                      "N",
                                      "send a request again at most so often (20)",
                                      .max = UINT32_MAX };
    options[1] = (struct cli_option){ 0,           "silence",
                                      CLI_FLOAT,   &policy->silence_s,
                                      "SECONDS",   "retry after so long without a reply; doubles (10)",
                                      .min = 0.01, .max = 1e6 };
}

static double doubled(double ms, uint32_t count)
{
    return ldexp(ms, (int)min_size(count, MAX_DOUBLINGS));
}

/* Lengthened by up to a half. */
static void wait_for(struct retry *retry, double ms)
{
    bool may_retry = retry->n_errors + retry->n_silences < retry->policy->max_retries;
    retry->due_ms = may_retry ? monotonic_ms() + ms * (1 + (double)(system_random() % 512) / 1024) : INFINITY;
}

struct retry retry_begin(const struct retry_policy *policy)
{
    struct retry retry = { .policy = policy };
    retry_note_life(&retry);
    return retry;
}

void retry_note_life(struct retry *retry)
{
    retry->is_pausing = false;
    wait_for(retry, doubled(1e3 * retry->policy->silence_s, retry->n_silences));
}

void retry_note_loss(struct retry *retry)
{
    if (!retry->is_pausing)
        wait_for(retry, FIRST_PAUSE_MS);
}

bool retry_after(struct retry *retry, const json_t *final)
{
    if (!json_is_true(json_object_get(json_object_get(final, "error"), "retryable")))
        return false;
    retry->is_pausing = true;
    wait_for(retry, fmin(doubled(FIRST_PAUSE_MS, retry->n_errors), LONGEST_PAUSE_MS));
    return isfinite(retry->due_ms);
}

void retry_note_resent(struct retry *retry)
{
    if (retry->is_pausing)
        retry->n_errors++;
    else
        retry->n_silences++;
    retry_note_life(retry);
}
