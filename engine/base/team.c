/* Work claimed from a counter, and waiting by a short spin followed by a futex. */
#include "base/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

/* Longer than the usual wait for a phase's last share, and short against a scheduler's time slice. */
#define SPIN_MS 0.2
#define SPINS_PER_CLOCK_READ 64
#define FIRST_SHARE 0.9f
#define PACE_WEIGHT 0.0625f /* of the latest phase */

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

void team_join(struct team_member *member, struct team *team, uint32_t n_threads)
{
    float pace = member->n_threads == n_threads ? member->pace : 0.5f / (float)n_threads;
    *member = (struct team_member){ team, n_threads, .pace = pace, .own_ms = -thread_cpu_ms() };
}

/* Memory streams fastest in long runs, so shares should be few. But a slow core, as beside fast ones on many
 * ARM boards, must not take a share that the others then wait for. */
static uint32_t share_size(const struct team_member *member, size_t n_items, uint32_t n_left)
{
    if (member->n_threads == 1)
        return n_left;
    float wanted = member->pace * (member->n_taken == 0 ? FIRST_SHARE * (float)n_items : (float)n_left);
    return (uint32_t)min_size(max_size((size_t)wanted, 1), n_left);
}

static void end_phase(struct team_member *member, size_t n_items)
{
    if (n_items >= 4 * (size_t)member->n_threads)
        member->pace += PACE_WEIGHT * (((float)member->n_taken + 0.01f) / (float)n_items - member->pace);
    member->phase_start += (uint32_t)n_items;
    member->n_taken = 0;
}

bool team_claim(struct team_member *member, size_t n_items, struct share *share)
{
    struct team *team = member->team;
    uint32_t phase_end = member->phase_start + (uint32_t)n_items;
    if (share->end > share->begin)
        count_up(team, &team->n_done, (uint32_t)(share->end - share->begin), phase_end);

    uint32_t next = atomic_load(&team->n_claimed);
    while (next < phase_end) {
        uint32_t n_taken = share_size(member, n_items, phase_end - next);
        if (atomic_compare_exchange_weak(&team->n_claimed, &next, next + n_taken)) {
            share->begin = next - member->phase_start;
            share->end = share->begin + n_taken;
            member->n_taken += n_taken;
            return true;
        }
    }
    member->own_ms += wait_until(team, &team->n_done, phase_end);
    end_phase(member, n_items);
    return false;
}

void team_finish(struct team_member *member)
{
    member->own_ms += thread_cpu_ms();
}

void team_leave(struct team *team, uint32_t n_threads)
{
    count_up(team, &team->n_left, 1, n_threads);
    wait_until(team, &team->n_left, n_threads);
}
