/* Work claimed from a counter, waiting by a short spin followed by a futex, and resting threads on a busy
 * machine, with a growing pause before the next try. */
#include "base/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

/* Longer than the usual wait for a phase's last range, and short against a scheduler's time slice. */
#define SPIN_MS 0.2
#define SPINS_PER_CLOCK_READ 64
#define FIRST_RANGE 0.9f
#define PACE_WEIGHT 0.0625f /* of the latest phase */

#define DISTURBED_FRACTION 0.3 /* a core that is shared with one busy program gives about a half */
#define MAX_DISTURBED 2        /* so that one passing disturbance changes nothing */
#define SHORTEST_REST_MS 100
#define LONGEST_REST_MS 2000

struct team *team_lay_out(uint32_t n_threads, struct arena *arena)
{
    struct team *team = arena_take(arena, sizeof *team + n_threads * sizeof *team->members);
    if (team)
        team->n_threads = n_threads;
    return team;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_until(_Atomic uint32_t *count, uint32_t end)
{
    double give_up_ms = 0;
    for (;;) {
        for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
            if (atomic_load(count) >= end)
                return true;
            relax();
        }
        double now_ms = monotonic_ms();
        if (give_up_ms == 0)
            give_up_ms = now_ms + SPIN_MS;
        else if (now_ms > give_up_ms)
            return false;
    }
}

/* Returns the time spent asleep. */
static double wait_until(struct team *team, _Atomic uint32_t *count, uint32_t end)
{
    if (spin_until(count, end))
        return 0;
    double start_ms = monotonic_ms();
    atomic_fetch_add(&team->n_sleepers, 1);
    for (uint32_t seen; (seen = atomic_load(count)) < end;)
        syscall(SYS_futex, count, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    atomic_fetch_sub(&team->n_sleepers, 1);
    return monotonic_ms() - start_ms;
}

static void count_up(struct team *team, _Atomic uint32_t *count, uint32_t n, uint32_t end)
{
    if (atomic_fetch_add(count, n) + n == end && atomic_load(&team->n_sleepers))
        syscall(SYS_futex, count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static double thread_cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

static void join(struct team_member *member, struct team *team, uint32_t n_threads)
{
    float pace = member->n_threads == n_threads ? member->pace : 0.5f / (float)n_threads;
    *member = (struct team_member){ team, n_threads, .pace = pace, .own_ms = -thread_cpu_ms() };
}

/* Memory streams fastest in long runs, so ranges should be few. But a slow core, as beside fast ones on many
 * ARM boards, must not take a range that the others then wait for. */
static uint32_t range_size(const struct team_member *member, size_t n_items, uint32_t n_left)
{
    if (member->n_threads == 1)
        return n_left;
    float wanted = member->pace * (member->n_taken == 0 ? FIRST_RANGE * (float)n_items : (float)n_left);
    return (uint32_t)min_size(max_size((size_t)wanted, 1), n_left);
}

static void end_phase(struct team_member *member, size_t n_items)
{
    if (n_items >= 4 * (size_t)member->n_threads)
        member->pace += PACE_WEIGHT * (((float)member->n_taken + 0.01f) / (float)n_items - member->pace);
    member->phase_start += (uint32_t)n_items;
    member->n_taken = 0;
}

bool team_claim(struct team_member *member, size_t n_items, struct team_range *range)
{
    struct team *team = member->team;
    uint32_t phase_end = member->phase_start + (uint32_t)n_items;
    if (range->end > range->begin)
        count_up(team, &team->n_done, (uint32_t)(range->end - range->begin), phase_end);

    uint32_t next = atomic_load(&team->n_claimed);
    while (next < phase_end) {
        uint32_t n_taken = range_size(member, n_items, phase_end - next);
        if (atomic_compare_exchange_weak(&team->n_claimed, &next, next + n_taken)) {
            range->begin = next - member->phase_start;
            range->end = range->begin + n_taken;
            member->n_taken += n_taken;
            return true;
        }
    }
    member->own_ms += wait_until(team, &team->n_done, phase_end);
    end_phase(member, n_items);
    return false;
}

void team_throttle_update(struct team_throttle *throttle, uint32_t n_threads, double lost_fraction,
                          double now_ms)
{
    bool disturbed = lost_fraction > DISTURBED_FRACTION;
    throttle->n_disturbed = disturbed ? throttle->n_disturbed + 1 : 0;
    if (throttle->n_disturbed >= MAX_DISTURBED && throttle->n_resting + 1 < n_threads) {
        bool is_relapse = now_ms < throttle->retry_at_ms + LONGEST_REST_MS;
        throttle->rest_ms = is_relapse ? fmin(fmax(2 * throttle->rest_ms, SHORTEST_REST_MS), LONGEST_REST_MS)
                                       : SHORTEST_REST_MS;
        throttle->retry_at_ms = now_ms + throttle->rest_ms;
        throttle->n_resting++;
        throttle->n_disturbed = 0;
    } else if (!disturbed && throttle->n_resting > 0 && now_ms >= throttle->retry_at_ms) {
        throttle->retry_at_ms = now_ms + SHORTEST_REST_MS;
        throttle->n_resting--;
    }
}

static void review_threads(struct team *team, uint32_t n_working, double start_ms)
{
    double now_ms = monotonic_ms(), least_ms = INFINITY;
    for (uint32_t i = 0; i < n_working; i++)
        least_ms = fmin(least_ms, team->members[i].own_ms);
    team_throttle_update(&team->throttle, team->n_threads, 1 - least_ms / (now_ms - start_ms), now_ms);
}

void team_run(struct team *team, bool may_throttle, void (*work)(void *context, uint32_t index),
              void *context)
{
    atomic_store(&team->n_claimed, 0);
    atomic_store(&team->n_done, 0);
    atomic_store(&team->n_left, 0);
    uint32_t n_working = team->n_threads - (may_throttle ? team->throttle.n_resting : 0);
    double start_ms = monotonic_ms();
    /* Resting threads stay in the region: from a smaller one OpenMP would end them, and might fail to start
     * them again under the memory limit. */
#pragma omp parallel num_threads(team->n_threads) if (n_working > 1)
    {
        uint32_t index = (uint32_t)omp_get_thread_num(), n_threads = (uint32_t)omp_get_num_threads();
        if (index < n_working) {
            join(&team->members[index], team, min_size(n_working, n_threads));
            work(context, index);
            team->members[index].own_ms += thread_cpu_ms();
        }
        /* OpenMP's own barrier spins for milliseconds, on the very core that a late thread could use. */
        count_up(team, &team->n_left, 1, n_threads);
        wait_until(team, &team->n_left, n_threads);
    }
    if (may_throttle)
        review_threads(team, n_working, start_ms);
}
