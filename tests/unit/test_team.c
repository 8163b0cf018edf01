/* The number of working threads, on simulated machines. */
#include "base/team.h"
#include "tests/support/support.h"

#define REGION_MS 20.0

struct machine {
    struct team_throttle throttle;
    uint32_t n_threads;
    double now_ms;
};

/* Returns in how many regions the threads at work were as many as the free cores. */
static size_t run(struct machine *m, uint32_t n_free_cores, size_t n_regions)
{
    size_t n_matched = 0;
    for (size_t i = 0; i < n_regions; i++) {
        uint32_t n_working = m->n_threads - m->throttle.n_resting;
        assert_in_range(n_working, 1, m->n_threads);
        n_matched += n_working == n_free_cores;
        m->now_ms += REGION_MS;
        team_throttle_update(&m->throttle, m->n_threads, n_working > n_free_cores ? 0.5 : 0.01, m->now_ms);
    }
    return n_matched;
}

static void threads_follow_the_free_cores(void **state)
{
    (void)state;
    struct machine m = { .n_threads = 8, .now_ms = 1e6 };
    assert_int_equal(run(&m, 8, 1000), 1000);
    assert_in_range(run(&m, 3, 1000), 950, 999);
    assert_in_range(run(&m, 8, 1000), 850, 999);
    run(&m, 0, 100);
    assert_int_equal(m.throttle.n_resting, 7);
}

static void a_passing_or_slight_disturbance_stands_nobody_down(void **state)
{
    (void)state;
    static const double regions[] = { 0.9, 0, 0.9, 0.2, 0.2, 0.2 };
    struct team_throttle throttle = { 0 };
    for (size_t i = 0; i < sizeof regions / sizeof *regions; i++) {
        team_throttle_update(&throttle, 2, regions[i], 1e6 + REGION_MS * (double)i);
        assert_int_equal(throttle.n_resting, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_the_free_cores),
        cmocka_unit_test(a_passing_or_slight_disturbance_stands_nobody_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
