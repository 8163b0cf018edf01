/* The thread that judges progress and reports it to the service manager. */
#include "daemon/core/watchdog.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/util/log.h"
#include "daemon/util/system.h"
#include "daemon/util/wake.h"

#define LOOKS_PER_PERIOD 4
#define LONGEST_LOOK_MS 10000
#define LOADING_PATIENCE_MS 120000 /* without a read from storage */
#define LOOP_PATIENCE_MS 300000    /* far more than a resolver takes to give up on all its servers */

struct watchdog {
    pthread_t thread;
    int stop_fd;
    double period_ms; /* 0 if systemd wants no pings */
    double look_ms;
    atomic_bool has_advanced, is_loading;
    _Atomic double turn_ms, read_ms; /* when the main loop last turned, and a load last made progress */
    long n_reads;
};

/* Children inherit the variables, so systemd names the process that it means. */
static double read_period_ms(void)
{
    const char *period_us = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");
    if (!period_us || (pid && strtol(pid, NULL, 10) != getpid()))
        return 0;
    return (double)strtoull(period_us, NULL, 10) / 1e3;
}

static bool load_advances(struct watchdog *watchdog)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    long n_reads = usage.ru_majflt + usage.ru_inblock;
    if (n_reads != watchdog->n_reads)
        watchdog->read_ms = monotonic_ms();
    watchdog->n_reads = n_reads;
    return watchdog->is_loading && monotonic_ms() - watchdog->read_ms < LOADING_PATIENCE_MS;
}

static void *run(void *argument)
{
    struct watchdog *watchdog = argument;
    double ping_ms = monotonic_ms(), next_log_ms = 0;
    struct pollfd stop = { watchdog->stop_fd, POLLIN, 0 };
    while (poll(&stop, 1, (int)ceil(watchdog->look_ms)) <= 0) {
        bool loads = load_advances(watchdog);
        bool works = atomic_exchange(&watchdog->has_advanced, false) || loads;
        bool turns = monotonic_ms() - watchdog->turn_ms < LOOP_PATIENCE_MS;
        if (loads)
            system_notify("EXTEND_TIMEOUT_USEC=%d", LOADING_PATIENCE_MS * 1000);
        if (watchdog->period_ms == 0)
            continue;
        if (works && turns) {
            system_notify("WATCHDOG=1");
            ping_ms = monotonic_ms();
        } else if (monotonic_ms() - ping_ms > watchdog->period_ms * 0.7) {
            log_seldom(&next_log_ms, "%s makes no progress, so the watchdog is not fed",
                       works ? "the main loop" : "inference");
        }
    }
    return NULL;
}

int watchdog_start(struct watchdog **out, struct error *err)
{
    *out = NULL;
    if (!getenv("NOTIFY_SOCKET"))
        return 0;
    struct watchdog *watchdog = calloc(1, sizeof *watchdog);
    if (!watchdog)
        return error_set(err, ERR_MEMORY, "out of memory for the watchdog");
    watchdog->period_ms = read_period_ms();
    watchdog->look_ms = watchdog->period_ms > 0
                            ? fmin(watchdog->period_ms / LOOKS_PER_PERIOD, LONGEST_LOOK_MS)
                            : LONGEST_LOOK_MS;
    watchdog->turn_ms = monotonic_ms();
    watchdog->stop_fd = wake_open();
    int code = watchdog->stop_fd < 0 ? errno : pthread_create(&watchdog->thread, NULL, run, watchdog);
    if (code == 0) {
        *out = watchdog;
        return 0;
    }
    if (watchdog->stop_fd >= 0)
        close(watchdog->stop_fd);
    free(watchdog);
    return error_set(err, ERR_MEMORY, "cannot start the watchdog: %s", strerror(code));
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (!watchdog)
        return;
    wake_signal(watchdog->stop_fd);
    pthread_join(watchdog->thread, NULL);
    close(watchdog->stop_fd);
    free(watchdog);
}

void watchdog_note_round(struct watchdog *watchdog)
{
    if (watchdog)
        watchdog->has_advanced = true;
}

double watchdog_round_ms(const struct watchdog *watchdog)
{
    return watchdog ? watchdog->look_ms / 2 : INFINITY;
}

void watchdog_note_loading(struct watchdog *watchdog, bool is_loading)
{
    if (!watchdog)
        return;
    watchdog->read_ms = monotonic_ms();
    watchdog->has_advanced = true;
    watchdog->is_loading = is_loading;
}

void watchdog_note_turn(struct watchdog *watchdog)
{
    if (watchdog)
        watchdog->turn_ms = monotonic_ms();
}
