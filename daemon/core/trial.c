/* The child that opens a model for a trial, and the wait for its verdict. */
#include "daemon/core/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/core/stage.h"
#include "daemon/util/log.h"

#define PATIENCE_S 60
#define LOOK_MS 100

/* The daemon's bound on its heap is not meant for this process; but if memory runs out, it should die first.
 */
static void set_apart(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    log_mute(); /* the tasks' warnings are logged when they take effect */
    struct rlimit limit;
    if (getrlimit(RLIMIT_DATA, &limit) == 0)
        setrlimit(RLIMIT_DATA, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
}

static _Noreturn void run_child(struct edition *edition, const struct bounds *bounds, int verdict_fd)
{
    set_apart();
    struct stage stage = { .edition = edition, .bounds = *bounds };
    struct error verdict = { 0 };
    if (stage_open_engine(&stage, edition->config.model.path, &verdict) == 0 &&
        engine_set_locked(stage.engine, true, &verdict) == 0)
        verdict.code = ERR_NONE;
    _exit(write(verdict_fd, &verdict, sizeof verdict) == sizeof verdict ? EXIT_SUCCESS : EXIT_FAILURE);
}

static int await_verdict(struct service *service, int fd, struct error *err)
{
    double end_ms = monotonic_ms() + PATIENCE_S * 1e3;
    while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, LOOK_MS) <= 0) {
        watchdog_note_round(service->watchdog);
        if (service_phase(service) >= PHASE_STOPPING)
            return error_set(err, ERR_IO, "the daemon is stopping");
        if (monotonic_ms() > end_ms)
            return error_set(err, ERR_IO, "the model could not be checked within %d s", PATIENCE_S);
    }
    if (read(fd, err, sizeof *err) != sizeof *err)
        return error_set(err, ERR_MEMORY, "the process that checks the model died; is memory short?");
    return err->code ? -1 : 0;
}

int trial_run(struct service *service, struct edition *edition, const struct bounds *bounds,
              struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) != 0)
        return error_set(err, ERR_IO, "cannot check the model: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0)
        run_child(edition, bounds, fds[1]);
    int result = child < 0 ? error_set(err, ERR_MEMORY, "cannot check the model: %s", strerror(errno)) : 0;
    close(fds[1]);
    if (child > 0) {
        result = await_verdict(service, fds[0], err);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    close(fds[0]);
    return result;
}
