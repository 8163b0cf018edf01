/* Standing threads down on a busy machine, with a growing pause before the next try. */
#include "base/roster.h"

#include <math.h>
#include <stdbool.h>

#define DISTURBED_SHARE 0.3 /* a core that is shared with one busy program gives about a half */
#define MAX_STRIKES 2       /* so that one passing disturbance changes nothing */
#define SHORTEST_REST_MS 100
#define LONGEST_REST_MS 2000

void roster_update(struct roster *roster, uint32_t n_threads, double lost_share, double now_ms)
{
    bool disturbed = lost_share > DISTURBED_SHARE;
    roster->n_strikes = disturbed ? roster->n_strikes + 1 : 0;
    if (roster->n_strikes >= MAX_STRIKES && roster->n_resting + 1 < n_threads) {
        bool is_relapse = now_ms < roster->retry_at_ms + LONGEST_REST_MS;
        roster->rest_ms = is_relapse ? fmin(fmax(2 * roster->rest_ms, SHORTEST_REST_MS), LONGEST_REST_MS)
                                     : SHORTEST_REST_MS;
        roster->retry_at_ms = now_ms + roster->rest_ms;
        roster->n_resting++;
        roster->n_strikes = 0;
    } else if (!disturbed && roster->n_resting > 0 && now_ms >= roster->retry_at_ms) {
        roster->retry_at_ms = now_ms + SHORTEST_REST_MS;
        roster->n_resting--;
    }
}
