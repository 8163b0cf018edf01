/* Which of the inputs that are in work at a crash gets the blame. */
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/crashes.h"
#include "tests/support/support.h"

enum { POISON = 1, ALARM, OTHER_ALARM };

/* A run that ends with these in work. 0 stands for none. */
static void crash(uint64_t message, uint64_t job, uint64_t second_job)
{
    const char *directory = support_scratch("");
    pid_t child = fork();
    if (child == 0) {
        struct crashes *crashes = crashes_open(directory);
        crashes_enter(crashes, PLACE_INTAKE, message);
        crashes_enter(crashes, PLACE_PREPARE, job);
        crashes_enter(crashes, PLACE_FIRST_STREAM, second_job);
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
}

static void expect_only_barred(uint64_t barred)
{
    struct crashes *crashes = crashes_open(support_scratch(""));
    for (uint64_t key = POISON; key <= OTHER_ALARM; key++)
        assert_int_equal(crashes_is_barred(crashes, key), key == barred);
    crashes_close(crashes);
}

static void test_a_flood_of_messages_does_not_hide_a_job(void **state)
{
    (void)state;
    crash(0, 0, 0);
    crash(ALARM, POISON, 0);
    crash(OTHER_ALARM, POISON, 0);
    expect_only_barred(POISON);
}

static void test_a_message_that_comes_back_with_a_job_is_spared(void **state)
{
    (void)state;
    crash(0, 0, 0);
    crash(ALARM, POISON, 0);
    crash(ALARM, POISON, 0);
    crash(0, POISON, 0);
    expect_only_barred(POISON);
}

static void test_a_job_beside_a_message_that_crashes_is_spared(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++)
        crash(POISON, ALARM, 0);
    expect_only_barred(POISON);
}

static void test_jobs_in_a_batch_are_not_barred(void **state)
{
    (void)state;
    for (int i = 0; i < 6; i++)
        crash(0, POISON, ALARM);
    expect_only_barred(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_flood_of_messages_does_not_hide_a_job),
        cmocka_unit_test(test_a_message_that_comes_back_with_a_job_is_spared),
        cmocka_unit_test(test_a_job_beside_a_message_that_crashes_is_spared),
        cmocka_unit_test(test_jobs_in_a_batch_are_not_barred),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
