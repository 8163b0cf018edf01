/* When a requester sends a request again: after a retryable error, or after a silence. The id stays the same,
 * so a node that has the request joins the two, and one that has answered it replays the answer. */
#ifndef SLMCTL_RETRY_H
#define SLMCTL_RETRY_H

#include <jansson.h>

#include "cli.h"

#define RETRY_N_OPTIONS 2

struct retry_policy {
    uint32_t max_retries;
    float silence_s;
};

struct retry {
    const struct retry_policy *policy;
    uint32_t n_errors, n_silences; /* the retries so far, by cause */
    bool is_pausing;               /* after an error */
    double due_ms;                 /* of the next retry, on the clock of monotonic_ms; infinite for none */
};

/* Fills RETRY_N_OPTIONS entries, and the policy with its defaults. */
void retry_describe_flags(struct retry_policy *policy, struct cli_option *options);
/* For a request that has just been sent for the first time. */
struct retry retry_begin(const struct retry_policy *policy);
/* A token has come, so the silence begins anew. */
void retry_note_life(struct retry *retry);
/* Whoever had the request is gone: the silence need not be waited out. */
void retry_note_loss(struct retry *retry);
/* Whether the request is to be sent again in spite of this final. */
bool retry_after(struct retry *retry, const json_t *final);
/* The request has been sent again, as was due. */
void retry_note_resent(struct retry *retry);

#endif
