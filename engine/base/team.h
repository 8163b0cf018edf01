/* Sharing phases of work among the threads of one parallel region. Every thread runs the same code:
 *
 *     for (struct share share = { 0 }; team_claim(member, n_items, &share);)
 *         work on items share.begin to share.end
 *
 * A phase ends when its items are done, not when every thread has arrived, so a thread that lost its core
 * between shares skips what it missed, and is waited for only at the region's end. It follows that a thread
 * may touch shared data only inside such a loop. */
#ifndef SLM_BASE_TEAM_H
#define SLM_BASE_TEAM_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Items are numbered through all phases. Zero the counters before each region. */
struct team {
    alignas(64) _Atomic uint32_t n_claimed;
    alignas(64) _Atomic uint32_t n_done;
    _Atomic uint32_t n_sleepers;
    alignas(64) _Atomic uint32_t n_left; /* threads that have come to the region's end */
};

struct team_member {
    struct team *team;
    uint32_t n_threads;   /* that work in this region */
    uint32_t phase_start; /* the number of the current phase's first item */
    uint32_t n_taken;     /* of the current phase's items */
    /* The part of a phase that this thread has lately done. Kept from region to region.
     */
    float pace;
    double own_ms; /* after team_finish: how long it ran in this region, or slept of its own accord */
};

/* Each thread that works calls this at the start of a region. */
void team_join(struct team_member *member, struct team *team, uint32_t n_threads);

struct share {
    size_t begin, end;
};

/* Reports *share as done and claims the next one. A first share is most of what the thread usually does, and
 * later ones shrink. Returns false once all n_items are done, by whichever threads. */
bool team_claim(struct team_member *member, size_t n_items, struct share *share);
/* And this when it is through. */
void team_finish(struct team_member *member);
/* All n_threads of a region, working or not, wait here for each other. OpenMP's own barrier spins for
 * milliseconds, on the very core that a late thread could use. */
void team_leave(struct team *team, uint32_t n_threads);

#endif
