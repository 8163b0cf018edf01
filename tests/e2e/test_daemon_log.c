/* The daemon goes on when nobody reads its standard error. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/process.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

#define SHELL_FD 9 /* the shell knows no descriptor of two digits */

/* Returns how many bytes that took. The descriptor blocks afterwards, as the daemon will find it. */
static size_t fill(int fd)
{
    size_t n_bytes = 0;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    while (write(fd, "x", 1) == 1)
        n_bytes++;
    fcntl(fd, F_SETFL, 0);
    return n_bytes;
}

static void await_text(int fd, const char *text)
{
    char log[8192] = "";
    for (size_t n_bytes = 0; !strstr(log, text); n_bytes++) {
        assert_true(n_bytes < sizeof log - 1);
        assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PATIENCE_MS), 1);
        assert_int_equal(read(fd, log + n_bytes, 1), 1);
    }
}

static void assert_full_log_is_harmless(struct rig *rig, int fds[2])
{
    size_t n_filled_bytes = fill(fds[1]);
    assert_in_range(fds[1], 3, SHELL_FD);
    const char *config = daemon_configure(support_tiny_model("qwen3", "f32"), rig->broker.url, "");
    rig->daemon.log_path = process_new_file("unused.log");
    rig->daemon.pid = process_spawn(support_format("%s -c %s 2>&%d", support_program("slmd"), config, fds[1]),
                                    rig->daemon.log_path);
    daemon_await_status(&rig->broker, "up");
    rig_assert_serving(rig);
    assert_false(fcntl(fds[1], F_GETFL) & O_NONBLOCK);

    for (char byte; n_filled_bytes > 0; n_filled_bytes--)
        assert_int_equal(read(fds[0], &byte, 1), 1);
    kill(rig->daemon.pid, SIGHUP);
    await_text(fds[0], "lines were left out of the log");

    fill(fds[1]);
    daemon_stop(&rig->daemon);
    close(fds[0]);
    close(fds[1]);
}

static void test_full_pipe(void **state)
{
    int fds[2];
    assert_int_equal(pipe(fds), 0);
    assert_full_log_is_harmless(rig_start_broker(state, NULL), fds);
}

static void test_full_socket(void **state)
{
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    assert_full_log_is_harmless(rig_start_broker(state, NULL), fds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_full_pipe),
        RIG_TEST(test_full_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
