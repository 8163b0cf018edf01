/* A team of threads that share phases of work, in one parallel region. Every thread runs the same code:
 *
 *     for (struct team_range range = { 0 }; team_claim(member, n_items, &range);)
 *         work on items range.begin to range.end
 *
 * A phase ends when its items are done, not when every thread has arrived, so a thread that lost its core
 * between ranges skips what it missed, and is waited for only at the region's end. It follows that a thread
 * may touch shared data only inside such a loop. */
#ifndef SLM_BASE_TEAM_H
#define SLM_BASE_TEAM_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

struct team_member {
    alignas(64) struct team *team;
    uint32_t n_threads;   /* that work in this region */
    uint32_t phase_start; /* the number of the current phase's first item */
    uint32_t n_taken;     /* of the current phase's items */
    float pace;           /* the part of a phase that it has lately done; kept from region to region */
    double own_ms;        /* after a region: how long it ran there, or slept of its own accord */
};

/* A thread that shares its core with another program keeps losing it in the middle of a range, and the
 * waiting costs the others more than its help gains. So threads rest while that happens, and are tried again
 * later. */
struct team_throttle {
    uint32_t n_resting;
    uint32_t n_disturbed; /* regions in a row */
    double rest_ms, retry_at_ms;
};

/* Items are numbered through all phases of a region. */
struct team {
    alignas(64) _Atomic uint32_t n_claimed;
    alignas(64) _Atomic uint32_t n_done;
    _Atomic uint32_t n_sleepers;
    alignas(64) _Atomic uint32_t n_left; /* threads that have come to the region's end */
    uint32_t n_threads;
    struct team_throttle throttle;
    struct team_member members[]; /* [n_threads] */
};

struct team_range {
    size_t begin, end;
};

/* Takes a team from `arena`; NULL while that only measures. */
struct team *team_lay_out(uint32_t n_threads, struct arena *arena);
/* One region: each working thread calls `work` with the index of its member. may_throttle is for phases that
 * are short against a scheduler's time slice. */
void team_run(struct team *team, bool may_throttle, void (*work)(void *context, uint32_t index),
              void *context);
/* Reports *range as done and claims the next one. A first range is most of what the thread usually does, and
 * later ones shrink. Returns false once all n_items are done, by whichever threads. */
bool team_claim(struct team_member *member, size_t n_items, struct team_range *range);

/* After a region. lost_fraction is the largest part of it that a working thread spent waiting for a core. */
void team_throttle_update(struct team_throttle *throttle, uint32_t n_threads, double lost_fraction,
                          double now_ms);

#endif
