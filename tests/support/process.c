/* Starting and ending background processes. */
#include "tests/support/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"

pid_t process_spawn(const char *command, const char *log_path)
{
    const char *line = support_format("exec %s", command);
    int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    assert_true(log >= 0);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", line, (char *)NULL);
        _exit(127);
    }
    close(log);
    return pid;
}

int process_end(pid_t pid, int signal_number)
{
    assert_true(pid > 0);
    kill(pid, signal_number);
    int status = 0;
    for (double start_ms = monotonic_ms(); waitpid(pid, &status, WNOHANG) == 0;) {
        if (!process_keep_waiting(start_ms))
            fail_msg("process %d does not end", (int)pid);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool process_keep_waiting(double start_ms)
{
    usleep(5000);
    return monotonic_ms() - start_ms < PATIENCE_MS;
}

const char *process_new_file(const char *suffix)
{
    static int n_files;
    return support_scratch(support_format("%d-%s", ++n_files, suffix));
}
