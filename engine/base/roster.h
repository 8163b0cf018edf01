/* How many of a team's threads work in the next region. A thread that shares its core with another program
 * keeps losing it in the middle of a share, and the waiting costs the others more than its help gains. So
 * threads are stood down while that happens, and tried again later. */
#ifndef SLM_BASE_ROSTER_H
#define SLM_BASE_ROSTER_H

#include <stdint.h>

/* Starts as zeros. */
struct roster {
    uint32_t n_resting;
    uint32_t n_strikes; /* disturbed regions in a row */
    double rest_ms, retry_at_ms;
};

/* After a region. `lost_share` is the largest part of it that a working thread spent waiting for a core. */
void roster_update(struct roster *roster, uint32_t n_threads, double lost_share, double now_ms);

#endif
