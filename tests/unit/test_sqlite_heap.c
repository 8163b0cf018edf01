/* A reload's checking child opens indexes, while the backlog's thread works on its store. */
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/util/sqlite_heap.h"
#include "tests/support/support.h"

static atomic_bool is_locked;

static void *hold_lock(void *lock)
{
    sqlite3_mutex_enter(lock);
    is_locked = true;
    usleep(100000);
    sqlite3_mutex_leave(lock);
    return NULL;
}

static void test_a_child_inherits_no_held_lock(void **state)
{
    (void)state;
    static const int ids[] = { SQLITE_MUTEX_STATIC_MAIN, SQLITE_MUTEX_STATIC_MEM, SQLITE_MUTEX_STATIC_VFS1 };
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++) {
        sqlite3_mutex *lock = sqlite3_mutex_alloc(ids[i]);
        pthread_t thread;
        is_locked = false;
        assert_int_equal(pthread_create(&thread, NULL, hold_lock, lock), 0);
        while (!is_locked)
            usleep(100);
        pid_t child = sqlite_heap_fork();
        if (child == 0)
            _exit(sqlite3_mutex_try(lock));
        int status = -1;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        pthread_join(thread, NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_a_child_inherits_no_held_lock) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
