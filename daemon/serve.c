/* The main loop: it reads signals, runs the link, and keeps the service manager informed. */
#include "daemon/serve.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/util.h"
#include "daemon/link.h"
#include "daemon/log.h"
#include "daemon/system.h"
#include "daemon/wake.h"
#include "daemon/worker.h"

/* How long a stopping daemon tries to reach the broker: with finals to deliver, and with none. */
#define DELIVERY_MS 15000
#define FAREWELL_MS 2000

/* Threads inherit the mask, so these signals reach the descriptor alone. */
static int open_signals(int *fd, struct error *err)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    *fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd < 0 ? error_set(err, ERR_IO, "signalfd: %s", strerror(errno)) : 0;
}

/* One turn of the loop. Returns whether a signal asked to stop. */
static bool turn(struct service *service, struct link *link, int signal_fd)
{
    struct pollfd fds[] = { { signal_fd, POLLIN, 0 },
                            { service->wake_fd, POLLIN, 0 },
                            { link_fd(link), POLLIN, 0 } };
    poll(fds, COUNT_OF(fds), link_run(link));
    wake_clear(service->wake_fd);
    watchdog_note_turn(service->watchdog);
    struct signalfd_siginfo info;
    if (!fds[0].revents || read(signal_fd, &info, sizeof info) != sizeof info)
        return false;
    if (info.ssi_signo == SIGHUP)
        log_line(LEVEL_WARNING, "SIGHUP is ignored; restart the daemon to apply a new configuration");
    return info.ssi_signo != SIGHUP;
}

/* Readiness does not wait for the broker, or its outage would become a failed start. */
static void announce_ready(const struct service *service)
{
    uint64_t rss_bytes, peak_rss_bytes;
    engine_read_rss(&rss_bytes, &peak_rss_bytes);
    log_line(LEVEL_INFO, "ready after %.0f ms, with %.0f MiB resident", service->ready_ms,
             (double)rss_bytes / MIB);
    system_notify("READY=1");
}

static size_t count_undelivered(struct service *service)
{
    service_lock(service);
    size_t count = outbox_count_finals(&service->outbox);
    service_unlock(service);
    return count;
}

/* A second signal cuts the wait for the broker short. */
static void wind_down(struct service *service, struct link *link, int signal_fd)
{
    log_line(LEVEL_INFO, "stopping");
    system_notify("STOPPING=1");
    bool impatient = false;
    while (service_phase(service) != PHASE_STOPPED)
        impatient |= turn(service, link, signal_fd);
    double end_ms = monotonic_ms() + (count_undelivered(service) > 0 ? DELIVERY_MS : FAREWELL_MS);
    while (!impatient && monotonic_ms() < end_ms && !link_has_signed_off(link)) {
        watchdog_note_round(service->watchdog); /* the worker has ended */
        impatient = turn(service, link, signal_fd);
    }
    size_t n_lost = count_undelivered(service);
    if (n_lost > 0)
        log_line(LEVEL_WARNING, "%zu finals could not be delivered to the broker", n_lost);
}

static void run(struct service *service, struct link *link, int signal_fd)
{
    bool announced = false;
    for (enum phase phase; (phase = service_phase(service)) < PHASE_STOPPING;) {
        if (phase == PHASE_SERVING && !announced) {
            announce_ready(service);
            announced = true;
        }
        if (turn(service, link, signal_fd))
            service_stop(service, NULL);
    }
    wind_down(service, link, signal_fd);
}

int serve(const struct config *config, const struct bounds *bounds, struct translator *translator,
          double start_ms, struct error *err)
{
    struct service service;
    struct link *link = NULL;
    struct worker *worker = NULL;
    int signal_fd = -1, result = -1;
    if (service_open(&service, config, bounds, engine_info(translator->engine), err))
        goto done;
    service.start_ms = start_ms;
    if (open_signals(&signal_fd, err) || link_open(&link, &service, err) ||
        watchdog_start(&service.watchdog, err) || worker_start(&worker, &service, translator, err))
        goto done;
    run(&service, link, signal_fd);
    *err = service.failure;
    result = err->code ? -1 : 0;
done:
    link_close(link);
    worker_join(worker);
    watchdog_stop(service.watchdog);
    service_close(&service);
    if (signal_fd >= 0)
        close(signal_fd);
    return result;
}
